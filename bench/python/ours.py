"""ours.py pandas|polars|iterate TRACE: every event into a DataFrame, or the sum of one field."""

import sys

import tracemill

job, path = sys.argv[1:]
trace = tracemill.open(path)
if job == "pandas":
    print(trace.events().to_pandas())
elif job == "polars":
    print(trace.events().to_polars())
else:
    print(sum(event["seq"] for event in trace))
