"""`print` on perf.data, in each format."""

from .. import inputs
from ..row import Row, Target

OURS = "print --format perf {}"
PERF = "perf script --force --input {}"
MAIN = Target(times_faster=20, peak_mib=64)
OTHER = Target(times_faster=2, peak_mib=64)

ROWS = [
    Row("print text, recorded", inputs.RECORDED, "print {}", PERF, MAIN),
    Row("print json, recorded", inputs.RECORDED, "print --format json {}", PERF, MAIN),
    Row("print perf, recorded", inputs.RECORDED, OURS, PERF, MAIN),
    # perf would take minutes over these two.
    Row("print perf, 10x long", inputs.LONG, OURS, None, OTHER),
    Row("print perf, 256 CPUs", inputs.WIDE, OURS, None, Target()),
    Row("print perf, call chains", inputs.CALL_CHAINS, OURS, PERF, OTHER),
    Row("print perf, piped", inputs.PIPE, OURS, PERF, OTHER, is_piped=True),
    Row("print perf, small", inputs.SMALL, OURS, PERF, Target(times_faster=2, wall_ms=10)),
]
