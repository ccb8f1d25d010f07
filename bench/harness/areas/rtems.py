"""RTEMS event records. No package has their peer, so it is timed only if it is on the PATH."""

import shutil
from pathlib import Path

from ..build import call
from ..inputs import Input
from ..row import Row, Target


def simulated(name: str, items: int, *flags: str | int) -> Input:
    def make(folder: Path) -> None:
        generate = ("cargo", "run", "--quiet", "--example", "generate_rtems", "--")
        call(*generate, folder / "records", "--items", items, *flags)

    return Input(name, make, "records")


def peer(flags: str) -> str | None:
    """It writes only to a folder that exists."""
    script = f'mkdir "$0" && exec rtems-record-lttng {flags} -o "$0" "$1"'
    return f"sh -c '{script}' {{out}} {{}}" if shutil.which("rtems-record-lttng") else None


STREAM = simulated("rtems", 10_000_000)
WIDE = simulated("rtems-wide", 10_000_000, "--cpus", 24)
DUMP = simulated("rtems-dump", 4_000_000, "--dump")
LONG = simulated("rtems-long", 50_000_000)
CONVERT = "convert {} -o {out}"
TWICE = Target(times_faster=2, peak_mib=64)
SMALL = Target(peak_mib=64)

ROWS = [
    Row("rtems convert", STREAM, CONVERT, peer(""), TWICE),
    Row("rtems convert, 24 CPUs", WIDE, CONVERT, peer(""), TWICE),
    Row("rtems convert, zlib dump", DUMP, CONVERT, peer("-t"), TWICE),
    Row("rtems convert, 5x long", LONG, CONVERT, None, SMALL),
    Row("rtems latency", STREAM, "sched latency {}", None, SMALL),
    Row("rtems top", STREAM, "sched top {}", None, SMALL),
    Row("rtems print", STREAM, "print {}", None, SMALL),
]
