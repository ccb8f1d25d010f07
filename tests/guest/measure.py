"""The part of bench/live that needs tracepoints. It prints figures, and checks none."""

import os
import re
import statistics
import time
from pathlib import Path

from test_scenarios import Scenario, for_each_scenario

# Enough that the rest of a recorder's start does not count.
LOOPS = 25_000
PIPE = f"taskset -c 1 perf bench sched pipe -l {LOOPS}"
OURS = "taskset -c 0 tracemill record -a --no-stacks"
PERF = "taskset -c 0 perf sched record -N -o theirs.data"


def medians(measure, *recorders, runs=3):
    rounds = [[measure(recorder) for recorder in recorders] for _ in range(runs)]
    return [statistics.median(values) for values in zip(*rounds, strict=True)]


def show(what, ours, theirs):
    print(f"\n{what}: ours {ours:.5g}, perf {theirs:.5g}, ratio {ours / theirs:.3f}", flush=True)


class Emulated(Scenario):
    def test_slowdown(self):
        def loop_us(recorder):
            return float(re.search(r"(\S+) usecs/op", self.sh(f"{recorder} {PIPE}").stdout)[1])

        bare, theirs, ours = medians(loop_us, "", f"{PERF} --", f"{OURS} --", runs=5)
        show(f"a loop of perf bench sched pipe (alone {bare:.1f}), us", ours, theirs)
        events = self.json("info")["events"]
        print(f"added for each of our events, us: {(ours - bare) * LOOPS / events:.2f}")

    def test_start(self):
        def start_s(recorder):
            began = time.time()
            return float(self.sh(f"{recorder} date +%s.%N").stdout) - began

        bare, ours, theirs = medians(
            start_s, "", "tracemill record --no-stacks --", "perf sched record -N -o theirs.data --"
        )
        show("until the command starts, s", ours - bare, theirs - bare)

    def test_recorder_time(self):
        def cpu_s(recorder):
            workload = self.start("sh -c 'sleep 3; exec taskset -c 1 demo pingpong ball 1 15000'")
            events = "sched:sched_switch,sched:sched_wakeup"
            process = self.start(f"{recorder} -e {events} -m 4M -p {workload.pid}")
            workload.wait()
            usage = os.wait4(process.pid, 0)[2]
            return usage.ru_utime + usage.ru_stime

        show(
            "recorder's CPU time, s",
            *medians(cpu_s, "tracemill record", "perf record -N -o theirs.data", runs=1),
        )


class Counted(Scenario):
    """With GUEST_ICOUNT=1 and CPUS=1, a nanosecond is an instruction."""

    def test_a_switch_with_stacks(self):
        self.sh("tracemill record -- true")
        names = (name for name in self.json("info")["counts"] if name.startswith(("sched", "irq")))
        events = ",".join({*names, "sched:sched_waking"} - {"sched:sched_switch"})
        # As ours, only the switches have user stacks.
        stacks = "-e sched:sched_switch/call-graph=dwarf/"
        perf = f"perf record -N -a -m 16M -o perf.data {stacks} -e {events} --"

        def cost(recorder):
            def run(rounds):
                began = time.monotonic_ns()
                self.sh(f"rm -f perf.data*; {recorder} demo pingpong ball 1 {rounds}")
                size = Path("perf.data").stat().st_size if recorder else 0
                return time.monotonic_ns() - began, size

            # The difference leaves out the start and the end. A round has two switches.
            return [
                (more - less) / 20_000 for more, less in zip(run(12_000), run(2_000), strict=True)
            ]

        (bare, _), ours, theirs = map(cost, ("", "tracemill record --", perf))
        show(f"instructions added to a switch (alone {bare:.0f})", ours[0] - bare, theirs[0] - bare)
        show("bytes a switch", ours[1], theirs[1])


@for_each_scenario
class Size(Scenario):
    def check(self, folder):
        self.play(folder, BESIDE_PERF="1", LIGHT="1")
        files = "res/perf.data", "res/theirs.data"
        show(f"{folder.name}, events", *(self.json(f"info {file}")["events"] for file in files))
        show(f"{folder.name}, bytes with our zstd", *(Path(file).stat().st_size for file in files))
