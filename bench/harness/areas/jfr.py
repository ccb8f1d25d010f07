"""Java Flight Recorder files, beside the JDK's own tools."""

from pathlib import Path

from ..build import ROOT, call
from ..inputs import CACHE, Input
from ..row import Row, Target


def recording(name: str, events: int) -> Input:
    def make(folder: Path) -> None:
        call(ROOT / "tools/make-jfr", events, folder / "app.jfr")
        call("javac", "-d", folder, ROOT / "bench/EveryField.java")

    return Input(name, make, "app.jfr")


JFR = recording("jfr", 4_000_000)
LONG = recording("jfr-long", 20_000_000)
# The JDK's JSON is 30 kB an event.
SHORT = recording("jfr-short", 20_000)
EVERY_FIELD = f"java -cp '{CACHE / JFR.folder}' EveryField {{}}"

ROWS = [
    Row("jfr info", JFR, "info {}", "jfr summary {}", Target(4, peak_mib=64)),
    Row("jfr every field", JFR, "{}", EVERY_FIELD, Target(5, peak_mib=96), example="fields"),
    Row("jfr every field, 5x long", LONG, "{}", None, Target(peak_mib=96), example="fields"),
    Row("jfr print", JFR, "print {}", "jfr print {}", Target(30, peak_mib=128)),
    Row(
        "jfr print json",
        SHORT,
        "print --json {}",
        "jfr print --json --stack-depth 64 {}",
        Target(30),
    ),
    Row(
        "jfr print one type",
        JFR,
        "print {} -e GCPhasePause",
        "jfr print --events GCPhasePause {}",
        Target(2),
    ),
    Row("jfr pauses", JFR, "pauses {}", "jfr print --events GCPhasePause,G1MMU {}", Target(2)),
    # It makes up its pauses, and reads nothing.
    Row("mmu, a million pauses", SHORT, "", None, Target(wall_ms=1000), example="mmu"),
]
