"""`report`. The nearest that perf has is `perf sched timehist --summary`, which draws nothing."""

from .. import inputs
from ..row import Row, Target

OURS = "report {} -o {out}"
PERF = "perf sched timehist --summary --force --input {}"

ROWS = [
    Row("report, recorded", inputs.RECORDED, OURS, PERF, Target(times_faster=2, peak_mib=256)),
    Row("report, 10x long", inputs.LONG, OURS, None, Target(peak_mib=256)),
    Row("report, 256 CPUs, deep queues", inputs.DEEP, OURS, None, Target(peak_mib=256)),
]
