"""The table, in Markdown."""

import os
import platform
import re
from itertools import takewhile
from pathlib import Path

from .measure import Cost, Result
from .row import Row, Target

HEADER = (
    "| Row | Events | ms | ns an event | MiB | Peer | ms | ns an event | MiB | Ratio | Target |\n"
    "|---|--:|--:|--:|--:|---|--:|--:|--:|--:|---|"
)


def machine() -> str:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}"


def line(row: Row, result: Result) -> str:
    ratio = result.peer.wall_s / result.ours.wall_s if result.peer else None
    peer = " ".join(takewhile(lambda word: word[0] not in "-{", (row.peer or "").split()))
    cells = [
        row.name,
        f"{result.events:,}",
        *figures(result.ours, result.events),
        peer and f"`{peer}`",
        *figures(result.peer, result.events),
        f"{ratio:.1f}x" if ratio else "",
        verdict(row.target, result.ours, ratio),
    ]
    return f"| {' | '.join(cells)} |"


def figures(cost: Cost | None, events: int) -> list[str]:
    if cost is None:
        return ["", "", ""]
    ns_an_event = cost.wall_s * 1e9 / max(events, 1)
    return [f"{cost.wall_s * 1e3:,.1f}", f"{ns_an_event:,.0f}", f"{cost.peak_mib:,.0f}"]


def verdict(target: Target, ours: Cost, ratio: float | None) -> str:
    bounds = []
    if target.times_faster and ratio:
        bounds.append((f"{target.times_faster:g}x", ratio >= target.times_faster))
    if target.peak_mib:
        bounds.append((f"{target.peak_mib:g} MiB", ours.peak_mib <= target.peak_mib))
    if target.wall_ms:
        bounds.append((f"{target.wall_ms:g} ms", ours.wall_s * 1e3 <= target.wall_ms))
    return ", ".join(bound if is_met else f"**{bound} missed**" for bound, is_met in bounds)
