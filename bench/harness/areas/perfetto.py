"""`convert --format perfetto`."""

from .. import inputs
from ..row import Row, Target

OURS = "convert --format perfetto {} -o {out}"
PERF = "perf script --force --input {}"
LEAN = Target(peak_mib=256)

ROWS = [
    Row("perfetto, recorded", inputs.RECORDED, OURS, PERF, Target(times_faster=20, peak_mib=256)),
    Row("perfetto, 10x long", inputs.LONG, OURS, None, LEAN),
    Row("perfetto, 256 CPUs", inputs.WIDE, OURS, None, LEAN),
]
