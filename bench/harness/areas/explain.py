"""`explain`, `sched timehist` and `sched map`."""

from .. import inputs
from ..row import Row, Target

EXPLAIN = "explain {}"
TIMEHIST = "sched timehist {}"
MAP = "sched map {}"
PERF_LATENCY = "perf sched latency --force --input {}"
PERF_TIMEHIST = "perf sched timehist --force --input {}"
PERF_MAP = "perf sched map --force --input {}"
MAIN = Target(times_faster=5, peak_mib=64)
OTHER = Target(times_faster=2, peak_mib=64)
# Memory grows with the number of threads.
LARGE = Target(times_faster=2)

ROWS = [
    Row("explain, recorded", inputs.RECORDED, EXPLAIN, PERF_LATENCY, MAIN),
    # From here down, "ns an event" should stay nearly the same.
    Row("explain, simulated", inputs.SIMULATED, EXPLAIN, PERF_LATENCY, OTHER),
    Row("explain, 10x long", inputs.LONG, EXPLAIN, PERF_LATENCY, OTHER),
    Row("explain, 256 CPUs", inputs.WIDE, EXPLAIN, PERF_LATENCY, LARGE),
    Row("explain, 256 CPUs, deep queues", inputs.DEEP, EXPLAIN, PERF_LATENCY, LARGE),
    Row("explain a cgroup, 256 CPUs", inputs.DEEP, "explain {} --cgroup /slice-0", None, LARGE),
    Row("timehist, recorded", inputs.RECORDED, TIMEHIST, PERF_TIMEHIST, MAIN),
    Row("timehist, 10x long", inputs.LONG, TIMEHIST, None, OTHER),
    Row("timehist, 256 CPUs, deep queues", inputs.DEEP, TIMEHIST, PERF_TIMEHIST, LARGE),
    Row("map, recorded", inputs.RECORDED, MAP, PERF_MAP, MAIN),
    Row("map, 10x long", inputs.LONG, MAP, None, OTHER),
    # A line has a column for each CPU, so its cost cannot be flat. perf would take minutes.
    Row("map, 256 CPUs", inputs.WIDE, MAP, None, LARGE),
]
