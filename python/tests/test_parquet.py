"""The Parquet files, as DuckDB, PyArrow, Polars and fastparquet read them."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import duckdb
import fastparquet
import polars
import pyarrow.parquet
import tracemill
from support import CORPUS, EXAMPLE, PROGRAM, SCENARIOS, Case, recording, report, run

# Of each table, so many rows are compared value by value.
ROWS = 200
SAMPLES = [
    "perf/*.data.zst",
    "foreign/*.zst",
    "ftrace/*.dat.zst",
    "ltt/v2.[56]*.tar.zst",
    "rtems/real/*",
    "ctf/valid/lttng-ref/picotrace.tar.zst",
    "ctf/valid/barectf/*",
    "ctf/valid/actf/*",
    "jfr/jdk17-[dk]*",
    "jfr/jmc-flush*",
    "jfr/jfr-analytics-data-types*",
]
# A vendor's own variant of the format.
REFUSED = "ppc64be-3.3-pipe-vendor.perf.data.zst"


def readable(scratch: Path) -> Iterator[tracemill.Trace]:
    yield from map(tracemill.open, [EXAMPLE, recording()])
    for path in sorted(path for glob in SAMPLES if CORPUS for path in CORPUS.glob(glob)):
        if path.name.endswith(".tar.zst"):
            run("tar", "--zstd", "-xf", path, f"--one-top-level={path.name}", cwd=scratch)
            path = scratch / path.name
        if path.name != REFUSED:
            yield tracemill.open(path)


def is_same(cell: Any, value: Any) -> bool:
    """Whether a cell holds what iteration gives. An entry of a pool is text in a table."""
    if isinstance(value, dict) and isinstance(cell, dict):
        # A variant's other options are null, and its own may have no name.
        return is_same(*([it for it in each.values() if it is not None] for each in (cell, value)))
    if isinstance(value, list) and isinstance(cell, list):
        return len(cell) == len(value) and all(map(is_same, cell, value))
    if isinstance(value, dict | list):
        return isinstance(cell, str)
    return bool(
        cell == value or isinstance(value, float) and math.isnan(value) and math.isnan(cell)
    )


class Files(Case):
    def test_four_readers_find_every_event(self) -> None:
        for index, trace in enumerate(readable(self.folder)):
            with self.subTest(trace):
                trace.to_parquet(out := self.folder / str(index))
                tables = dict(map(self.read, out.glob("events/*.parquet")))
                counts = {name: count for name, (count, _) in tables.items()}
                self.assertEqual(counts, trace.info()["counts"])
                if (waits := out / "waits.parquet").exists():
                    self.compare_fastparquet(waits)
                    whole = polars.read_parquet(waits).filter(is_cut=False)["wait_ns"]
                    total = trace.latency().report["total"]
                    self.assertEqual((len(whole), whole.sum()), (total["waits"], total["wait_ns"]))
                seen: Counter[str] = Counter()
                for event in itertools.islice(trace, 20 * ROWS):
                    seen[event.name] += 1
                    if seen[event.name] <= ROWS:
                        self.compare(tables[event.name][1][seen[event.name] - 1], event)

    def read(self, file: Path) -> tuple[str, tuple[int, list[dict[str, Any]]]]:
        table = pyarrow.parquet.read_table(file)
        rows = table[:ROWS].to_pylist()
        for other in (duckdb.read_parquet(str(file)), polars.read_parquet(file)):
            other = pyarrow.table(other)
            self.assertEqual((len(other), repr(other[:ROWS].to_pylist())), (len(table), repr(rows)))
        self.compare_fastparquet(file)
        return rows[0]["event"], (len(table), rows)

    def compare_fastparquet(self, file: Path) -> None:
        """Checks each column of integers or text. It reads lists and structures in its own way."""
        table = pyarrow.parquet.read_table(file)
        kinds = (pyarrow.int64(), pyarrow.uint64(), pyarrow.string())
        fields = [field for field in table.schema if field.type in kinds]
        with file.open("rb") as stream:
            frame = fastparquet.ParquetFile(stream).to_pandas([field.name for field in fields])
        for field in fields:
            theirs = pyarrow.chunked_array([pyarrow.array(frame[field.name], field.type)])
            self.assertTrue(theirs.equals(table[field.name]), (file.name, field.name))

    def compare(self, row: dict[str, Any], event: tracemill.Event) -> None:
        self.assertEqual(
            [row[name] for name in ("time_ns", "cpu", "thread_id", "thread_name", "cgroup")],
            [event.time_ns, event.cpu, event.tid, event.comm, event.cgroup],
        )
        for name, value in event.fields.items():
            cells = [row[key] for key in row if key.removeprefix("field_").startswith(name)]
            self.assertTrue(any(is_same(cell, value) for cell in cells), (name, value, cells))

    def test_the_sums_of_waits_are_those_of_latency_and_explain(self) -> None:
        for scenario in sorted(SCENARIOS.glob("*/perf.data.zst")):
            out, symbols = self.folder / scenario.parent.name, scenario.with_name("kallsyms.txt")
            run(PROGRAM, "convert", scenario, "-f", "parquet", "-o", out, "--kallsyms", symbols)
            waits = duckdb.read_parquet(str(out / "waits.parquet"))
            rows = report("sched", "latency", scenario)["rows"]
            figures = ("tid", "waits", "wait_ns", "max_ns")
            sums = waits.filter("NOT is_cut").aggregate("tid, count(*), sum(wait_ns), max(wait_ns)")
            self.assertCountEqual(
                sums.fetchall(), [tuple(map(row.get, figures)) for row in rows if row["waits"]]
            )
            parts = waits.select("cgroup, unnest(causes, recursive := true)").filter("ns > 0")
            sums = parts.aggregate("cgroup, cause, culprit, sum(ns)").fetchall()
            for victim in report("explain", scenario, "--kallsyms", symbols)["victims"]:
                if victim["cgroup"] not in ("/", None):
                    self.assertCountEqual(
                        [row[1:] for row in sums if row[0] == victim["cgroup"]],
                        [(it["cause"], it["by"], it["ns"]) for it in victim["causes"]],
                    )

    def test_the_sum_of_pauses_is_that_of_pauses(self) -> None:
        run(PROGRAM, "convert", recording(), "-f", "parquet", "-o", self.folder, "--host", "app-1")
        table, printed = self.folder / "pauses.parquet", report("pauses", recording())
        sums = duckdb.read_parquet(str(table)).aggregate("host, count(*), sum(duration_ns)")
        self.assertEqual(
            sums.fetchall(), [("app-1", len(printed["pauses"]), printed["gc_pause_ns"])]
        )
