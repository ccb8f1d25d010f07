"""ours.py frame|iterate TRACE: every event into a DataFrame, or the sum of one field."""

import sys

import tracemill

job, path = sys.argv[1:]
trace = tracemill.open(path)
if job == "frame":
    print(trace.events().to_pandas())
else:
    print(sum(event["seq"] for event in trace))
