"""Ranks a fleet's containers with Spark. The executors read the recordings themselves."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import pyarrow
import recordings
import tracemill
from pyspark.sql import SparkSession
from pyspark.sql.pandas.types import from_arrow_schema

TEXTS = ["host", "trace", "cgroup", "why_no_waits"]
NUMBERS = ["wait_ns", "self_ns", "throttled_ns", "neighbour_ns", "recorded_ns"]
SCHEMA = pyarrow.schema(
    dict.fromkeys(TEXTS, pyarrow.string())
    | dict.fromkeys(NUMBERS, pyarrow.int64())
    | {"covered": pyarrow.float64()}
)


def waits_of(host: str, trace: str, symbols: str | None) -> pyarrow.Table:
    """The waits of one recording, or one row that says why it has none."""
    try:
        waits = tracemill.open(trace, kallsyms=symbols, host=host).waits()
    except (tracemill.Error, OSError) as error:
        return pyarrow.Table.from_pylist([{"trace": trace, "why_no_waits": str(error)}], SCHEMA)
    table, report = pyarrow.table(waits), waits.report
    for name, value in {
        "why_no_waits": None,
        "recorded_ns": report["to_ns"] - report["from_ns"],
        "covered": report["covered"],
    }.items():
        table = table.append_column(name, pyarrow.repeat(value, len(table)))
    return table.select(SCHEMA.names).cast(SCHEMA)


def read(batches: Iterator[pyarrow.RecordBatch]) -> Iterator[pyarrow.RecordBatch]:
    """Runs on an executor, which needs the tracemill package and must see the same paths."""
    for batch in batches:
        for recording in batch.to_pylist():
            yield from waits_of(**recording).to_batches()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", type=Path, help="a folder for each host")
    found = recordings.find(parser.parse_args().recordings)

    spark = SparkSession.builder.appName("worst containers").getOrCreate()
    paths = spark.createDataFrame(found, "host string, trace string, symbols string")
    fleet = paths.mapInArrow(read, from_arrow_schema(SCHEMA)).cache()
    unusable = fleet.where("why_no_waits IS NOT NULL").select("trace", "why_no_waits")
    recordings.leave_out(unusable.collect())
    fleet.createOrReplaceTempView("fleet")
    recordings.leave_out(spark.sql(recordings.UNRANKED).collect())
    ranking = spark.sql(recordings.RANK)
    recordings.show(ranking.columns, ranking.collect())


if __name__ == "__main__":
    main()
