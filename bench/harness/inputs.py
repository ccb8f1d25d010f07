"""The traces that rows read. Each is made once, and kept under target/bench."""

import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from .build import ROOT, TARGET, call, generator, tracemill

CACHE = TARGET / "bench"


@dataclass(frozen=True)
class Input:
    """The trace `member` of the cached folder `folder`, which `make` fills."""

    folder: str
    make: Callable[[Path], None]
    member: str = "perf.data"

    @property
    def path(self) -> Path:
        return CACHE / self.folder / self.member

    def prepare(self) -> Path:
        if not self.path.exists():
            print(f"making {self.path}", file=sys.stderr)
            # An interrupted run must leave nothing that looks finished.
            partial = CACHE / f"{self.folder}.partial"
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir(parents=True)
            self.make(partial)
            partial.rename(CACHE / self.folder)
        return self.path


def simulated(name: str, events: int, *flags: str | int) -> Input:
    """A perf.data from the testkit's `generate`, with the events of `perf sched record`."""

    def make(folder: Path) -> None:
        call(generator(), folder / "perf.data", "--waking-only", "--events", events, *flags)

    return Input(name, make)


def packed(plain: Input) -> Input:
    """The same trace as a .zst file."""
    member = f"{plain.member}.zst"

    def make(folder: Path) -> None:
        call("zstd", "--quiet", plain.prepare().resolve(), "-o", folder / member)

    return Input(f"{plain.folder}-{member}", make, member)


EVENTS = 1_200_000

RECORDED = Input("recorded", lambda folder: call(ROOT / "tools/make-sched-trace", folder))
STACKS = Input("stacks", lambda folder: call(ROOT / "tools/make-stack-trace", tracemill(), folder))
PERF_STACKS = Input(STACKS.folder, STACKS.make, "perf-g.data")
SMALL = simulated("small", 10_000)
SIMULATED = simulated("simulated", EVENTS)
LONG = simulated("long", 10 * EVENTS)
LARGE_MACHINE: tuple[str | int, ...] = ("--cpus", 256, "--threads", 50_000, "--cgroups", 2_000)
WIDE = simulated("wide", 4 * EVENTS, *LARGE_MACHINE)
DEEP = simulated("deep", 4 * EVENTS, *LARGE_MACHINE, "--queue-depth", 1_000)
CALL_CHAINS = simulated("call-chains", EVENTS, "--call-chains")
LONG_CALL_CHAINS = simulated("long-call-chains", 10 * EVENTS, "--call-chains")
ZSTD_RECORDS = simulated("zstd-records", EVENTS, "--zstd")
LONG_ZSTD_RECORDS = simulated("long-zstd-records", 10 * EVENTS, "--zstd")
PIPE = simulated("pipe", EVENTS, "--pipe")
LONG_PIPE = simulated("long-pipe", 10 * EVENTS, "--pipe")
