"""Writes each host's recording as Parquet, and ranks the fleet's containers with DuckDB."""

import argparse
import sys
from pathlib import Path

import duckdb
import recordings
import tracemill


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", type=Path, help="a folder for each host")
    parser.add_argument("tables", type=Path, help="where to write the Parquet")
    arguments = parser.parse_args()

    # In production each host does this itself: tracemill convert --format parquet
    arguments.tables.mkdir(exist_ok=True)
    written = []
    for host, trace, symbols in recordings.find(arguments.recordings):
        folder = arguments.tables / f"{host}-{Path(trace).name}"
        try:
            tracemill.open(trace, kallsyms=symbols, host=host).to_parquet(folder, force=True)
            written.append(folder)
        except (tracemill.Error, OSError) as error:
            recordings.leave_out([(trace, error)])

    def create_view(table: str) -> None:
        files = [str(file) for folder in written for file in folder.glob(f"{table}.parquet")]
        if not files:
            sys.exit("no recording shows waits")
        duckdb.read_parquet(files).create_view(table)

    create_view("traces")
    unusable = "SELECT trace, why_no_waits FROM traces WHERE why_no_waits IS NOT NULL"
    recordings.leave_out(duckdb.sql(unusable).fetchall())
    create_view("waits")
    duckdb.sql("""
        CREATE VIEW fleet AS
        SELECT waits.*, to_ns - from_ns AS recorded_ns, covered
        FROM waits JOIN traces USING (host, trace)
    """)
    recordings.leave_out(duckdb.sql(recordings.UNRANKED).fetchall())
    ranking = duckdb.sql(recordings.RANK)
    recordings.show(ranking.columns, ranking.fetchall())


if __name__ == "__main__":
    main()
