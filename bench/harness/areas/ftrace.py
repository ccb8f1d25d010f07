"""trace.dat and legacy LTT. `sched latency` should cost at most 1.5 times as much an event as in
the row "latency, recorded"."""

from pathlib import Path

from .. import inputs
from ..build import call, generator
from ..inputs import Input
from ..row import Row, Target


def simulated(name: str, member: str, events: int, *flags: str) -> Input:
    """Only switches and wakeups, which cost an analysis the most."""

    def make(folder: Path) -> None:
        call(generator(), folder / member, "--events", events, *flags)

    return Input(name, make, member)


def compress(folder: Path) -> None:
    files = ("-i", RECORDED.prepare(), "-o", folder / "trace.dat")
    call("trace-cmd", "convert", *files, "--file-version", 7, "--compression", "zstd")


RECORDED = Input(inputs.RECORDED.folder, inputs.RECORDED.make, "trace.dat")
ZSTD = Input("recorded-zstd", compress, "trace.dat")
LONG = simulated("ftrace-long", "trace.dat", 10 * inputs.EVENTS, "--trace-dat")
LTT = simulated("ltt", "trace", 2 * inputs.EVENTS, "--ltt")
LONG_LTT = simulated("ltt-long", "trace", 10 * inputs.EVENTS, "--ltt")
REPORT = "trace-cmd report -i {}"
MAIN = Target(times_faster=20, peak_mib=64)
SMALL = Target(peak_mib=64)

ROWS = [
    Row("ftrace print", RECORDED, "print {}", REPORT, MAIN),
    Row("ftrace print json", RECORDED, "print --json {}", REPORT, MAIN),
    Row("ftrace print, zstd", ZSTD, "print {}", REPORT, Target(times_faster=2, peak_mib=64)),
    Row("ftrace print, long", LONG, "print {}", None, SMALL),
    Row("ftrace latency", RECORDED, "sched latency {}", None, SMALL),
    Row("ftrace latency, zstd", ZSTD, "sched latency {}", None, SMALL),
    Row("ftrace latency, long", LONG, "sched latency {}", None, SMALL),
    Row("ltt print", LTT, "print {}", None, SMALL),
    Row("ltt convert", LTT, "convert {} -o {out}", None, SMALL),
    Row("ltt latency", LTT, "sched latency {}", None, SMALL),
    Row("ltt latency, long", LONG_LTT, "sched latency {}", None, SMALL),
]
