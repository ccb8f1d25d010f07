"""Where a fleet's recordings are, and how a ranking is shown."""

import csv
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

RANK = Path(__file__).with_name("rank.sql").read_text()


def find(folder: Path) -> list[tuple[str, str, str | None]]:
    """The host, the trace and the kernel's symbols, if they are there, of FOLDER/HOST/perf.data*."""
    found = []
    for trace in sorted(folder.resolve().glob("*/perf.data*")):
        symbols = trace.with_name("kallsyms.txt")
        found.append((trace.parent.name, str(trace), str(symbols) if symbols.exists() else None))
    if not found:
        sys.exit(f"there is no {folder}/HOST/perf.data")
    return found


def show(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    csv.writer(sys.stdout, lineterminator="\n").writerows([columns, *rows])
