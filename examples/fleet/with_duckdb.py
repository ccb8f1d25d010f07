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
    for host, trace, symbols in recordings.find(arguments.recordings):
        folder = arguments.tables / f"{host}-{Path(trace).name}"
        tracemill.open(trace, kallsyms=symbols, host=host).to_parquet(folder, force=True)

    for table in ("waits", "traces"):
        duckdb.read_parquet(f"{arguments.tables}/*/{table}.parquet").create_view(table)
    unusable = "SELECT trace, why_no_waits FROM traces WHERE why_no_waits IS NOT NULL"
    for trace, why in duckdb.sql(unusable).fetchall():
        print(f"left out {trace}: {why}", file=sys.stderr)
    duckdb.sql("""
        CREATE VIEW fleet AS
        SELECT waits.*, to_ns - from_ns AS recorded_ns, covered
        FROM waits JOIN traces USING (host, trace)
    """)
    ranking = duckdb.sql(recordings.RANK)
    recordings.show(ranking.columns, ranking.fetchall())


if __name__ == "__main__":
    main()
