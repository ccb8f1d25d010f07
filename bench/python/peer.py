"""peer.py pandas|polars|iterate TRACE: what ours.py does, with Babeltrace's bindings."""

import importlib
import sys
from collections.abc import Iterator
from typing import Any

import bt2

job, path = sys.argv[1:]


def messages() -> Iterator[Any]:
    for message in bt2.TraceCollectionMessageIterator(path):
        if type(message) is bt2._EventMessageConst:
            yield message


def row(message: Any) -> dict[str, Any]:
    """Its time, name and payload. Ours has the CPU, the thread and the contexts too."""
    event = message.event
    fields = {name: field._value for name, field in event.payload_field.items()}
    return {"time_ns": message.default_clock_snapshot.ns_from_origin, "event": event.name, **fields}


if job != "iterate":
    print(importlib.import_module(job).DataFrame(list(map(row, messages()))))
else:
    print(sum(int(message.event.payload_field["seq"]) for message in messages()))
