"""Where a fleet's recordings are, and how a ranking is shown."""

import csv
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

RANK = Path(__file__).with_name("rank.sql").read_text()
# The recordings that have waits, and yet no row in the ranking.
UNRANKED = """
    SELECT trace, 'it shows no container. Record cgroups, as perf does with --all-cgroups'
    FROM fleet WHERE wait_ns IS NOT NULL
    GROUP BY trace HAVING count(CASE WHEN cgroup <> '/' THEN 1 END) = 0
"""


def find(folder: Path) -> list[tuple[str, str, str | None]]:
    """The host, the trace and the kernel's symbols, if they are there, of FOLDER/HOST/perf.data*."""
    found = []
    for trace in sorted(folder.resolve().glob("*/perf.data*")):
        # perf keeps the recording before the latest under this name.
        if ".old" in trace.suffixes:
            continue
        symbols = trace.with_name("kallsyms.txt")
        found.append((trace.parent.name, str(trace), str(symbols) if symbols.exists() else None))
    if not found:
        sys.exit(f"there is no {folder}/HOST/perf.data")
    return found


def leave_out(traces_and_reasons: Iterable[Sequence[object]]) -> None:
    for trace, why in traces_and_reasons:
        print(f"left out {trace}: {why}", file=sys.stderr)


def show(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    csv.writer(sys.stdout, lineterminator="\n").writerows([columns, *rows])
