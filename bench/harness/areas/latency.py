"""`sched latency` on perf.data of every size and shape."""

from .. import inputs
from ..row import Row, Target

OURS = "sched latency {}"
PERF = "perf sched latency --force --input {}"
MAIN = Target(times_faster=10, peak_mib=64)
OTHER = Target(times_faster=2, peak_mib=64)

ROWS = [
    Row("latency, recorded", inputs.RECORDED, OURS, PERF, MAIN),
    Row("latency, simulated", inputs.SIMULATED, OURS, PERF, OTHER),
    Row("latency, 10x long", inputs.LONG, OURS, PERF, OTHER),
    Row("latency, 256 CPUs", inputs.WIDE, OURS, PERF, Target(times_faster=2)),
    Row("latency, call chains", inputs.CALL_CHAINS, OURS, PERF, OTHER),
    Row("latency, zstd records", inputs.ZSTD_RECORDS, OURS, PERF, OTHER),
    Row("latency, zstd records, 10x long", inputs.LONG_ZSTD_RECORDS, OURS, PERF, OTHER),
    Row("latency, .zst", inputs.packed(inputs.RECORDED), OURS, None, OTHER),
    Row("latency, .zst, 10x long", inputs.packed(inputs.LONG), OURS, None, OTHER),
    # From a pipe, `perf sched` 6.1 finds no samples and prints an empty table.
    Row("latency, piped", inputs.PIPE, OURS, None, OTHER, is_piped=True),
    Row("latency, piped, 10x long", inputs.LONG_PIPE, OURS, None, OTHER, is_piped=True),
    Row("latency, small", inputs.SMALL, OURS, PERF, Target(times_faster=2, wall_ms=10)),
    Row("top, recorded", inputs.RECORDED, "sched top {}", PERF, OTHER),
]
