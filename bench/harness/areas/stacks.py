"""`explain`, `flame` and `sched timehist` on traces with stacks."""

from .. import inputs
from ..row import Row, Target

KALLSYMS = f"--kallsyms {inputs.STACKS.path.with_name('kallsyms.txt')}"
PERF_TIMEHIST = f"perf sched timehist --force --input {{}} {KALLSYMS}"
PERF_SCRIPT = f"perf script --force --input {{}} {KALLSYMS}"
OURS, PERFS = inputs.STACKS, inputs.PERF_STACKS

ROWS = [
    Row(
        "explain, stacks, perf -g",
        PERFS,
        f"explain {{}} {KALLSYMS}",
        PERF_TIMEHIST,
        Target(10, peak_mib=128),
    ),
    Row("explain, stacks", OURS, "explain {}", PERF_TIMEHIST, Target(2, peak_mib=128)),
    Row(
        "explain, stacks, 10x long",
        inputs.LONG_CALL_CHAINS,
        "explain {}",
        "perf sched timehist --force --input {}",
        Target(10, peak_mib=128),
    ),
    Row(
        "flame, stacks, perf -g",
        PERFS,
        f"flame {{}} -o - {KALLSYMS}",
        PERF_SCRIPT,
        Target(20, peak_mib=128),
    ),
    Row("flame, stacks", OURS, "flame {} -o -", PERF_SCRIPT, Target(20, peak_mib=128)),
    Row(
        "timehist, stacks, perf -g",
        PERFS,
        f"sched timehist {{}} {KALLSYMS}",
        PERF_TIMEHIST,
        Target(2),
    ),
]
