"""Reads traces from any machine, and says why a thread was not running.

trace = tracemill.open("perf.data")
for event in trace.select("sched_switch"):
    print(event.time_ns, event["next_comm"])
frame = trace.explain().to_pandas()
"""

from ._native import (
    VERSION,
    DamageWarning,
    Error,
    Event,
    Events,
    InvalidTraceError,
    LossWarning,
    Table,
    Trace,
    TraceWarning,
    UnanswerableError,
    open,
)

__version__ = VERSION
__all__ = [
    "DamageWarning",
    "Error",
    "Event",
    "Events",
    "InvalidTraceError",
    "LossWarning",
    "Table",
    "Trace",
    "TraceWarning",
    "UnanswerableError",
    "open",
]
