"""Runs a row's commands in turn, for their wall time and peak memory."""

import json
import shlex
import shutil
import statistics
import subprocess
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from .build import Failure, example
from .inputs import CACHE
from .row import Row

# Quick commands are repeated until a row has taken this long, to steady their median.
SHORTEST_ROW_S = 1.0
# A file or a folder, in a folder that each run starts without.
OUTPUT = CACHE / "scratch/output"


@dataclass(frozen=True)
class Cost:
    wall_s: float
    peak_mib: float


@dataclass(frozen=True)
class Result:
    events: int
    ours: Cost
    peer: Cost | None


def measure(row: Row, tracemill: str, runs: int) -> Result:
    trace = "-" if row.is_piped else str(row.input.path)
    program = str(example(row.example)) if row.example else tracemill
    program = str(row.program()) if row.program else program
    words = {"{out}": str(OUTPUT)} | (row.words(tracemill, row.input.path) if row.words else {})
    lines = [f"{shlex.quote(program)} {row.ours}", *([row.peer] if row.peer else [])]
    commands = [
        [words.get(word, word).replace("{}", trace) for word in shlex.split(line)] for line in lines
    ]
    feed = row.input.path if row.is_piped else None

    # These runs also fill the page cache.
    peaks = [peak_mib(command, feed) for command in commands]
    rounds: list[list[float]] = []
    while len(rounds) < runs or sum(map(sum, rounds)) < SHORTEST_ROW_S:
        rounds.append([wall_s(command, feed) for command in commands])
    medians = map(statistics.median, zip(*rounds, strict=True))
    ours, *peer = map(Cost, medians, peaks)
    return Result(count_events(tracemill, row.input.path), ours, peer[0] if peer else None)


def wall_s(command: list[str], feed: Path | None) -> float:
    with ExitStack() as stack:
        errors = stack.enter_context(tempfile.TemporaryFile())
        shutil.rmtree(OUTPUT.parent, ignore_errors=True)
        OUTPUT.parent.mkdir()
        stack.callback(shutil.rmtree, OUTPUT.parent)
        start = time.perf_counter()
        cat = feed and stack.enter_context(subprocess.Popen(["cat", feed], stdout=subprocess.PIPE))
        stdin = cat.stdout if cat else subprocess.DEVNULL
        status = subprocess.call(command, stdin=stdin, stdout=subprocess.DEVNULL, stderr=errors)
        elapsed = time.perf_counter() - start
        if status != 0:
            errors.seek(0)
            message = errors.read(2000).decode(errors="replace")
            raise Failure(f"{shlex.join(command)} exited with {status}: {message}")
    return elapsed


def peak_mib(command: list[str], feed: Path | None) -> float:
    """Linux starts a child's peak at its parent's size, so a tiny parent must do the asking."""
    gnu_time = shutil.which("time")
    if gnu_time is None:
        raise Failure("install the Debian package time")
    with tempfile.NamedTemporaryFile("r") as kib:
        wall_s([gnu_time, "--format=%M", f"--output={kib.name}", *command], feed)
        return int(kib.read()) / 1024


def count_events(tracemill: str, trace: Path) -> int:
    return int(json.loads(subprocess.check_output([tracemill, "info", "--json", trace]))["events"])
