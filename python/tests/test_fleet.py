"""The example in examples/fleet, with each committed scenario as a host."""

import csv
import os
import runpy
import shutil
import struct
import sys
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path
from unittest import mock

import duckdb
import tracemill
from pyspark.sql import SparkSession
from support import ROOT, SCENARIOS, Case, recording, report

FLEET = ROOT / "examples/fleet"
PLAIN = """/* CTF 1.8 */
    typealias integer { size = 32; align = 8; signed = true; } := int;
    trace { major = 1; minor = 8; byte_order = le; };
    env { domain = "kernel"; tracer_name = "lttng-modules"; };
    clock { name = monotonic; };
    stream {
        packet.context := struct { integer { size = 32; align = 8; } cpu_id; };
        event.header := struct {
            integer { size = 8; align = 8; } id;
            integer { size = 64; align = 8; map = clock.monotonic.value; } timestamp;
        };
    };
    event {
        name = sched_switch; id = 0;
        fields := struct { int prev_tid; int prev_state; int next_tid; };
    };
"""


def example(script: str, *arguments: Path) -> tuple[list[dict[str, str]], str]:
    """Its rows and its messages. It runs in this process, so that Spark starts only once."""
    with (
        mock.patch.object(sys, "argv", [script, *map(str, arguments)]),
        mock.patch.object(sys, "path", [str(FLEET), *sys.path]),
        redirect_stdout(StringIO()) as out,
        redirect_stderr(StringIO()) as messages,
    ):
        runpy.run_path(str(FLEET / script), run_name="__main__")
    return list(csv.DictReader(out.getvalue().splitlines())), messages.getvalue()


class Fleet(Case):
    def test_duckdb_and_spark_agree_with_explain(self) -> None:
        hosts, tables = self.folder / "hosts", self.folder / "tables"
        shutil.copytree(SCENARIOS, hosts)
        (hosts / "partial").mkdir()
        shutil.copy(ROOT / "tests/partial-views/cgroup.data.zst", hosts / "partial/perf.data")
        shutil.copy(hosts / "healthy/perf.data.zst", hosts / "partial/perf.data.old")
        (hosts / "empty").mkdir()
        (hosts / "empty/perf.data").touch()
        # A trace with a wait and no cgroups. Its format is told by its content.
        plain = hosts / "plain/perf.data"
        plain.mkdir(parents=True)
        (plain / "metadata").write_text(PLAIN)
        events = [(0, 1000, 7, 0, 8), (0, 2000, 8, 0, 7), (0, 3000, 7, 0, 8)]
        packed = (struct.pack("<BQ3i", *event) for event in events)
        (plain / "stream").write_bytes(bytes(4) + b"".join(packed))

        ranking, messages = example("with_duckdb.py", hosts, tables)
        self.assert_left_out(messages)
        self.assertEqual(len({row["host"] for row in ranking}), len(list(SCENARIOS.glob("*/"))))
        healthy = [index for index, row in enumerate(ranking) if row["host"] == "healthy"]
        self.assertGreater(min(healthy), len(ranking) / 2)
        for row in ranking[:5]:
            host = hosts / row["host"]
            flags = ("--kallsyms", host / "kallsyms.txt", "--cgroup", row["cgroup"])
            explained = report("explain", host / "perf.data.zst", *flags)
            throttled = [it["ns"] for it in explained["causes"] if it["cause"] == "throttled"]
            self.assertEqual(int(row["wait_ns"]), explained["wait_ns"])
            self.assertEqual(int(row["throttled_ns"]), sum(throttled))

        spark = self.local_spark()
        on_spark, messages = example("with_spark.py", hosts)
        self.assertEqual(on_spark, ranking)
        self.assert_left_out(messages)

        tracemill.open(recording()).to_parquet(tables / "jvm")
        for table, query in {
            "waits": "host, cause, count(*), sum(wait_ns), sum(causes[1].ns), count(culprit)",
            "pauses": "name, sum(duration_ns), max(start_ns)",
            "traces": "host, complete, sum(events), sum(covered)",
            "losses": "count(*)",
            "events/sched.sched_switch": "next_comm, sum(time_ns), sum(next_pid), max(ip)",
            "events/jdk.SystemGC": "stackTrace, sum(duration), max(time_ns)",
        }.items():
            files = f"{tables}/*/{table}.parquet"
            ours = duckdb.sql(f"SELECT {query} FROM '{files}' GROUP BY ALL").fetchall()
            spark.read.parquet(files).createOrReplaceTempView("files")
            # DuckDB counts from 1, and Spark from 0.
            theirs = spark.sql(f"SELECT {query.replace('[1]', '[0]')} FROM files GROUP BY ALL")
            self.assertCountEqual(map(tuple, theirs.collect()), ours)

    def assert_left_out(self, messages: str) -> None:
        for words in ("partial.*only a cgroup was", "empty.*it is empty", "plain.*no container"):
            self.assertRegex(messages, f"left out .*{words}")

    def local_spark(self) -> SparkSession:
        environment = {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
        self.enterContext(
            mock.patch.dict(os.environ, environment, SPARK_LOCAL_HOSTNAME="localhost")
        )
        settings = {
            "spark.ui.enabled": False,
            "spark.ui.showConsoleProgress": False,
            "spark.log.level": "ERROR",
            "spark.sql.shuffle.partitions": 2,
            "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",
        }
        spark = SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()
        self.addCleanup(spark.stop)
        return spark
