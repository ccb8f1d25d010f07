"""The package, against what the program prints."""

import contextlib
import json
import os
import re
import signal
import struct
import subprocess
import sys
import threading
from pathlib import Path

import duckdb
import pandas
import polars
import pyarrow
import tracemill
from support import (
    EXAMPLE,
    KALLSYMS,
    PROGRAM,
    ROOT,
    ROW_LOCK,
    SCENARIOS,
    TIMEOUT_S,
    Case,
    recording,
    report,
    run,
)


class Installed(Case):
    def test_it_is_not_the_checkout(self) -> None:
        self.assertNotIn(ROOT, Path(tracemill.__file__).parents)
        self.assertEqual(run(PROGRAM, "--version").split(), ["tracemill", tracemill.__version__])

    def test_the_examples_in_the_manual_run(self) -> None:
        (self.folder / "examples").symlink_to(ROOT / "examples")
        for page in ("README.md", "docs/python.md"):
            blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
            self.assertIn("/batch", run(sys.executable, "-c", "".join(blocks), cwd=self.folder))

    def test_the_types_are_those_of_the_module(self) -> None:
        run(sys.executable, "-m", "mypy.stubtest", "tracemill._native", cwd=self.folder)
        self.assertTrue(Path(tracemill.__file__).with_name("py.typed").exists())

    def test_the_command_has_the_exit_statuses_of_the_program(self) -> None:
        run(PROGRAM, "info", "missing", statuses=(1,))
        run(PROGRAM, "mistyped", statuses=(2,))


class Events(Case):
    def test_each_is_what_print_shows(self) -> None:
        for path, glob in ((EXAMPLE, "*"), (recording(), "jdk.G*"), (recording(), "SystemGC")):
            lines = run(PROGRAM, "print", "-f", "json", "-e", glob, path).splitlines()
            self.assertTrue(lines)
            for event, line in zip(tracemill.open(path).select(glob), lines, strict=True):
                printed = json.loads(line)
                for key in ("name", "time_ns", "cpu", "tid", "pid", "comm", "cgroup", "fields"):
                    self.assertEqual(getattr(event, key), printed.get(key))

    def test_fields_are_found_by_name(self) -> None:
        trace = tracemill.open(EXAMPLE)
        chosen = list(trace.select("sched_switch", where='next_comm ~ "hog*"', cpu=[0, 1]))
        event = chosen[0]
        self.assertEqual({each["next_comm"][:3] for each in chosen}, {"hog"})
        self.assertEqual((event["common_pid"], event.get("absent", 7)), (event.tid, 7))
        self.assertTrue("next_pid" in event and "absent" not in event)
        self.assertRaises(KeyError, lambda: event["absent"])

    def test_readings_are_independent(self) -> None:
        trace = tracemill.open(EXAMPLE)
        pairs = [(a.time_ns, b.time_ns) for a, b in zip(trace, trace, strict=True)]
        self.assertTrue(all(a == b for a, b in pairs))
        self.assertEqual(len(pairs), trace.info()["events"])


class Tables(Case):
    def test_each_library_takes_them(self) -> None:
        trace = tracemill.open(EXAMPLE)
        events = trace.events()
        expected = (len(list(trace)), sum(event.get("next_pid", 0) for event in trace))
        for frame in (
            events.to_pandas(),
            events.to_polars(),
            polars.DataFrame(events),
            pandas.DataFrame.from_arrow(events),
        ):
            self.assertEqual((len(frame), frame["next_pid"].sum()), expected)
        self.assertEqual(
            duckdb.sql("SELECT count(*), sum(next_pid) FROM events").fetchall(), [expected]
        )

    def test_pandas_rounds_no_integer(self) -> None:
        trace = tracemill.open(EXAMPLE)
        functions = trace.events().to_pandas()["function"].dropna()
        self.assertEqual(list(functions), [it["function"] for it in trace if "function" in it])
        self.assertGreater(functions.min(), 2**53)

    def assert_rows(self, table: tracemill.Table, rows: list[dict[str, object]]) -> None:
        self.assertTrue(rows)
        self.assertEqual(pyarrow.table(table).drop(["host", "trace"]).to_pylist(), rows)

    def test_latency(self) -> None:
        table = tracemill.open(EXAMPLE).latency(by="cgroup", start="+1s", end=9_000_000_000)
        printed = report("sched", "latency", EXAMPLE, "--by=cgroup", "--from=+1s", "--to=9")
        self.assert_rows(table, printed["rows"])
        self.assertEqual(table.report["covered"], printed["covered"])

    def test_pauses(self) -> None:
        table = tracemill.open(recording()).pauses(windows="5 ms", goal="1ms/10ms")
        printed = report("pauses", recording(), "--window=5ms", "--goal=1ms/10ms")
        self.assert_rows(table, printed["pauses"])
        self.assertEqual(table.report, printed)
        gc_only = tracemill.open(recording()).pauses(gc_only=True).report
        self.assertEqual(gc_only, report("pauses", recording(), "--gc-only"))
        self.assertEqual(gc_only["pause_ns"], printed["gc_pause_ns"])

    def test_tables_are_no_more_readable_than_the_symbols(self) -> None:
        symbols, out = self.folder / "kallsyms", self.folder / "fleet/web-1"
        symbols.write_bytes(KALLSYMS.read_bytes())
        symbols.chmod(0o600)
        trace = tracemill.open(EXAMPLE, kallsyms=symbols)
        trace.to_parquet(out)
        self.assertEqual({path.stat().st_mode & 0o077 for path in (out, *out.rglob("*"))}, {0})
        with self.assertRaisesRegex(tracemill.Error, "destroy the input"):
            trace.to_parquet(symbols, force=True)

    def test_nobody_is_blamed_in_too_few_periods_to_tell_a_quota(self) -> None:
        trace = tracemill.open(SCENARIOS / "many-threads/perf.data.zst")
        with self.assertWarnsRegex(tracemill.TraceWarning, "CPU quota"):
            explained, waits = (
                ask(cgroup="/batch", end="+400ms") for ask in (trace.explain, trace.waits)
            )
        self.assertNotIn("neighbour", explained.to_polars()["cause"])
        self.assertEqual(waits.to_polars()["neighbour_ns"].count(), 0)
        held = duckdb.from_arrow(waits).select("unnest(held_by, recursive := true)")
        most = held.aggregate("holder, sum(ns) AS ns").order("ns DESC").fetchall()[0]
        self.assertEqual(most, explained.to_polars()["holder", "ns"].row(0))

    def test_explain_and_waits(self) -> None:
        trace = tracemill.open(EXAMPLE, kallsyms=KALLSYMS)
        printed = report("explain", EXAMPLE, "--kallsyms", KALLSYMS, "--cgroup=web")
        expected = {(share["cause"], share["by"], share["ns"]) for share in printed["causes"]}
        explained, waits = trace.explain(cgroup="web"), trace.waits(cgroup="web")
        self.assertEqual(explained.report["verdict"], printed["verdict"])
        self.assertEqual(set(explained.to_polars()["cause", "culprit", "ns"].rows()), expected)
        parts = duckdb.from_arrow(waits).select("unnest(causes, recursive := true)")
        sums = parts.filter("ns > 0").aggregate("cause, culprit, sum(ns)")
        self.assertEqual(set(sums.fetchall()), expected)

    def test_blocked_time(self) -> None:
        trace, printed = tracemill.open(ROW_LOCK), report("explain", ROW_LOCK, "--cgroup=/db")
        trace.to_parquet(self.folder / "out", cgroup="/db")
        file = duckdb.read_parquet(str(self.folder / "out/blocked.parquet"))
        for sleeps in file, duckdb.from_arrow(trace.blocked(cgroup="/db")):
            sums = sleeps.filter("state = 'blocked'").aggregate("blocked_on, sum(sleep_ns)")
            self.assertEqual(
                dict(sums.fetchall()), {it["on"]: it["ns"] for it in printed["blocked"]}
            )
            longest = sleeps.order("sleep_ns DESC").select("waker_name, stack").fetchall()[0]
            self.assertEqual(longest[0], "postgres")
            self.assertIn("ProcSleep", longest[1].splitlines())
        first = trace.explain().to_polars()["blocked_on", "root_cause", "root_by"].row(0)
        self.assertEqual(first, ("lock", "throttled", "/jobs"))


class Trouble(Case):
    def test_exceptions_have_types_and_say_why(self) -> None:
        trace = tracemill.open(EXAMPLE)
        for kind, words, call in (
            (FileNotFoundError, "missing", lambda: tracemill.open("missing")),
            (tracemill.InvalidTraceError, "not a trace", lambda: tracemill.open(__file__)),
            (tracemill.UnanswerableError, "sched_switch", lambda: trace.events("sched_swich")),
            (
                tracemill.UnanswerableError,
                "sched_switch",
                lambda: list(trace.select("sched_swich")),
            ),
            (tracemill.UnanswerableError, "/shop/web", lambda: trace.explain(cgroup="/shop/wob")),
            (ValueError, "", lambda: trace.events(where="next_pid ==")),
            (ValueError, "cgroup", lambda: trace.latency(by="colour")),
            (ValueError, "nothing", lambda: trace.waits(tid=[])),
            (TypeError, "colour", lambda: trace.waits(colour=1)),
            (TypeError, "6.8 is not a time.*nanoseconds", lambda: trace.waits(start=6.8)),
            (tracemill.Error, "--from is `start`.* nano", lambda: trace.waits(start=10**12)),
            (tracemill.Error, "nobody.*--name is `name`", lambda: trace.waits(name="nobody")),
            (tracemill.Error, "exists.*`force=True`", lambda: trace.to_parquet(__file__)),
        ):
            with self.subTest(words), self.assertRaisesRegex(kind, words):
                call()

    def test_damage_is_a_warning_beside_what_is_intact(self) -> None:
        run(PROGRAM, "convert", EXAMPLE, "-o", self.folder)
        stream = max(self.folder.iterdir(), key=lambda path: path.stat().st_size)
        os.truncate(stream, stream.stat().st_size - 1000)
        trace = tracemill.open(self.folder)
        for read in (trace.events, trace.latency, lambda: list(trace)):
            with self.assertWarnsRegex(tracemill.DamageWarning, stream.name):
                self.assertGreater(len(read()), 0)
        with self.assertWarns(tracemill.LossWarning):
            self.assertGreater(len(trace.losses()), 0)
        self.assertFalse(trace.events().report["complete"])

    def test_undecoded_records_are_a_warning(self) -> None:
        # A perf.data in pipe mode: its header, an ATTR record, and a record of no known type.
        attr = struct.pack("<IHHII56xQ", 64, 0, 80, 1, 64, 1)
        unknown = struct.pack("<IHH8x", 200, 0, 16)
        path = self.folder / "perf.data"
        path.write_bytes(b"PERFILE2" + struct.pack("<Q", 16) + attr + unknown)
        trace = tracemill.open(path)
        for read in (trace.info, lambda: list(trace)):
            with self.assertWarnsRegex(tracemill.TraceWarning, "1 type 200 record not decoded"):
                read()

    def test_waits_that_are_left_out_are_a_warning(self) -> None:
        some_switches = "next_pid != 0 or cpu != 0 or prev_state != 1"
        run(PROGRAM, "convert", EXAMPLE, "-o", self.folder, "--where", some_switches)
        # Without this line it is like a recording whose tracer missed those switches unawares.
        metadata = self.folder / "metadata"
        metadata.write_text(metadata.read_text().replace('recorded = "some events";', ""))
        trace = tracemill.open(self.folder)
        with self.assertWarnsRegex(tracemill.TraceWarning, "missing though no loss"):
            trace.explain()
        for read in (trace.waits, trace.latency):
            for words in (r"left out [\d,]+ waits?", "missing though no loss"):
                with self.assertWarnsRegex(tracemill.TraceWarning, words):
                    read()

    def test_a_folder_is_still_read_from_another_directory(self) -> None:
        run(PROGRAM, "convert", EXAMPLE, "-o", self.folder / "ctf")
        with contextlib.chdir(self.folder):
            trace = tracemill.open("ctf")
            before = trace.info()
        self.assertEqual(trace.info(), before)
        trace.to_parquet(self.folder / "out")
        names = polars.read_parquet(self.folder / "out/traces.parquet")["trace"]
        self.assertEqual(list(names), ["ctf"])

    def test_other_threads_run_meanwhile(self) -> None:
        """With the lock held, nobody could feed the pipe."""
        os.mkfifo(pipe := self.folder / "pipe")

        def feed() -> None:
            with pipe.open("wb", buffering=0) as out:
                for line in EXAMPLE.read_bytes().splitlines(keepends=True):
                    out.write(line)

        threading.Thread(target=feed, daemon=True).start()
        self.assertEqual(len(tracemill.open(pipe).events()), report("info", EXAMPLE)["events"])

    def test_ctrl_c_ends_a_call_and_the_command(self) -> None:
        os.mkfifo(pipe := self.folder / "pipe")
        code = f"import tracemill\ntry: tracemill.open({str(pipe)!r})\nexcept KeyboardInterrupt: exit(7)"
        # In a shell's background job the signal is ignored, and a child would inherit that.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        for command, status in (
            ([sys.executable, "-c", code], 7),
            ([PROGRAM, "info", pipe], -signal.SIGINT),
        ):
            child = subprocess.Popen(command)
            self.addCleanup(child.kill)
            # This returns once the child is reading, which it would do for ever.
            with pipe.open("wb"):
                child.send_signal(signal.SIGINT)
                self.assertEqual(child.wait(TIMEOUT_S), status)
