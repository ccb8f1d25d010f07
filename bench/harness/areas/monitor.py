"""`monitor`, fed a recording. It has one thread, so its wall time is its CPU time."""

from .. import inputs
from ..row import Row, Target
from .latency import PERF

OURS = "monitor --input {}"

ROWS = [
    Row("monitor, recorded", inputs.RECORDED, OURS, PERF, Target(times_faster=3, peak_mib=64)),
    Row("monitor, 10x long", inputs.LONG, OURS, PERF, Target(times_faster=3, peak_mib=64)),
    Row("monitor, 256 CPUs", inputs.WIDE, OURS, PERF, Target(times_faster=2)),
]
