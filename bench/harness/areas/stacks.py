"""`explain`, `flame` and `sched timehist` on a trace with stacks."""

from .. import inputs
from ..row import Row, Target

OPTIONS = f"--force --input {{}} --kallsyms {inputs.STACKS.path.with_name('kallsyms.txt')}"
PERF_TIMEHIST = f"perf sched timehist {OPTIONS}"
PERF_SCRIPT = f"perf script {OPTIONS}"
MEMORY = Target(peak_mib=128)

ROWS = [
    Row("explain, stacks", inputs.STACKS, "explain {}", PERF_TIMEHIST, Target(10, peak_mib=128)),
    Row("explain, stacks, 10x long", inputs.LONG_CALL_CHAINS, "explain {}", None, MEMORY),
    Row("flame, stacks", inputs.STACKS, "flame {} -o -", PERF_SCRIPT, Target(20, peak_mib=128)),
    Row("timehist, stacks", inputs.STACKS, "sched timehist {}", PERF_TIMEHIST, Target(2)),
]
