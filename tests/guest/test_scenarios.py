"""Planted causes: `record` then `explain` finds them, and `monitor` agrees with the kernel."""

import json
import math
import os
import re
import shutil
import statistics
import subprocess
import time
import unittest
from collections import Counter, defaultdict
from itertools import pairwise
from pathlib import Path, PurePosixPath

from support import KERNEL, ROOT, GuestTest, remove_cgroups, samples

CORPUS = Path(os.environ["SHARED"], "corpus/scenarios")
# Those that run without ALL=1, to keep the run short.
QUICK = [
    *("interrupt-storm", "quota-and-neighbour"),
    *("noisy-neighbour", "throttled-busy", "two-quotas", "limits-everywhere"),
]
MAX_JITTER_S = 0.002
# Each planted cause with its culprit.
CORPUS_CAUSES = {
    "noisy-neighbour": [("neighbour", "/batch")],
    "limits-everywhere": [("neighbour", "/batch")],
    "partial-views": [("neighbour", "/batch")],
    "throttled": [("throttled", "/shop/api")],
    "throttled-busy": [("throttled", "/shop/api")],
    "two-quotas": [("throttled", "/shop/api")],
    "jvm": [("neighbour", "/shop/batch"), ("self", None)],
}


def kernel_counts(file, victim):
    """The victim's sums of schedstat, and each cgroup's cpu.stat, in seconds."""
    counts, cgroup = Counter(), victim
    for words in map(str.split, Path(file).read_text().splitlines()):
        if words[0] == "group":
            cgroup = words[1]
        elif words[0] == "thread" and cgroup == victim:
            counts.update(run=int(words[2]) / 1e9, wait=int(words[3]) / 1e9, waits=int(words[4]))
        elif words[0] == "cpu.stat":
            counts[cgroup, words[1]] = int(words[2]) / 1e6
    return counts


def growth(victim):
    """What those counts have grown by in the recording."""
    counts = kernel_counts("res/after.txt", victim)
    counts.subtract(kernel_counts("res/before.txt", victim))
    return counts


def timer_jitter(lines):
    """The mean distance in seconds by which the quotas' timers missed their period."""
    expiries, misses = defaultdict(list), []
    for event in map(json.loads, lines):
        if event.get("name") == "timer:hrtimer_expire_entry":
            expiries[event["fields"]["hrtimer"]].append(event["time_ns"] / 1e9)
    for times in expiries.values():
        gaps = [after - before for before, after in pairwise(times)]
        misses += (abs(math.remainder(gap, statistics.median(gaps))) for gap in gaps)
    return statistics.fmean(misses or [0])


class Scenario(GuestTest):
    def play(self, folder, addition="", **variables):
        """Runs a scenario here. Returns its victim, and each planted cause with its culprit."""
        truth = json.loads((folder / "truth.json").read_text())
        rig, demo = CORPUS / "_rig", "corpus-demo"
        planted = CORPUS_CAUSES.get(folder.name)
        if "planted" in truth and folder.parent != CORPUS:
            rig, demo = ROOT / "tools/rig", "demo"
            causes = filter(None, [truth["planted"], truth["also"]])
            planted = [(one["cause"] or "none", one["by"]) for one in causes]
        for file in [folder / "record.sh", *rig.glob("*.jfc"), *Path("/run/kit").glob("classes/*")]:
            shutil.copy(file, ".")
        self.run_script(rig, demo, addition, variables)
        return truth["victim_cgroup"], planted

    def stage(self, script, victim="/shop/api"):
        """Records the workloads that `script` starts afresh. Returns the kernel's counts."""
        remove_cgroups()
        self.sh("rm -rf gate ready res")
        Path("record.sh").write_text(f". ./lib.sh\n{script}\nscenario 2000\n")
        self.run_script(ROOT / "tools/rig", "demo", "", {})
        return growth(victim)

    def run_script(self, rig, demo, addition, variables):
        shutil.copy(f"/run/kit/{demo}", "demo")
        library = (rig / "lib.sh").read_text()
        if KERNEL < (5, 14):
            library = library.replace(" cpu.max.burst", "")
        Path("lib.sh").write_text(f"{library}\n{addition}\n")
        self.set("/sys/class/net/lo/queues/rx-0/rps_cpus", 0)
        path = f"/run/kit/stand-in:/run/guest:{os.environ['PATH']}"
        with open("log", "w") as log:
            environment = os.environ | {"PATH": path} | variables
            status = subprocess.call(["bash", "record.sh"], env=environment, stdout=log, stderr=log)
        self.assertEqual(status, 0, Path("log").read_text())


def for_each_scenario(tests):
    """Gives a class a test for each scenario that fits this guest, which calls its `check`."""
    ours = filter(Path.is_dir, (ROOT / "tests/scenarios").iterdir())
    folders = [*ours, *(CORPUS / name for name in CORPUS_CAUSES)]
    assert {folder.name for folder in folders} >= set(QUICK)
    for folder in folders:
        if folder.name in QUICK or os.environ["ALL"]:
            name = f"test_{folder.name.replace('-', '_')}"
            if folder.parent == CORPUS and not Path(os.environ["SHARED"]).exists():
                setattr(tests, name, unittest.skip(f"there is no {folder}")(lambda self: None))
                continue
            cpus = int(re.match(r"# (\d+) CPU", (folder / "record.sh").read_text())[1])
            if max(cpus, 2) == os.cpu_count():
                setattr(tests, name, lambda self, folder=folder: self.check(folder))
    return tests


def possible_verdicts(planted, counts, victim, threads):
    """The planted causes, with throttling ruled in or out by the kernel's counters of this run.

    The host can add to it or hide it, since the time that it takes counts against a quota.
    """
    paths = [victim, *map(str, PurePosixPath(victim).parents)]
    quota = max(paths, key=lambda path: counts[path, "throttled_usec"])
    # The counter has the time on each CPU, in which any number of the threads may have waited.
    if counts[victim, "throttled_usec"] > 0.55 * counts["wait"]:
        return [("throttled", victim)]
    if threads * counts[quota, "throttled_usec"] > 0.45 * counts["wait"]:
        return [*planted, ("throttled", quota)]
    return [one for one in planted if one[0] != "throttled"]


@for_each_scenario
class Scenarios(Scenario):
    @unittest.skipUnless(CORPUS.exists(), f"there is no {CORPUS}")
    def test_with_stacks_a_main_thread_that_awaits_its_workers_hides_no_quota(self):
        victim, planted = self.play(CORPUS / "throttled", WORK_US="6000")
        verdict = self.json(f"explain res/perf.data --cgroup {victim}")["verdict"]
        self.assertEqual([(verdict["cause"], verdict["by"])], planted, verdict)

    def check(self, folder):
        launched = time.monotonic()
        _, address, _ = self.monitor("taskset -c 0")
        # The counters are read while the workloads rest, once the monitor has followed the rest
        # for over a second, in which it reads cpu.stat.
        wrapper = f"""
            scrape() {{
                local goal=$(awk '{{print $1 - {launched} + 1.2}}' /proc/uptime)
                until sleep 0.4; busybox wget -q {address} -O $1 || exit
                    awk "/^tracemill_observed_seconds_total/ {{exit \\$2 < $goal}}" $1
                do :; done
            }}
            perf() {{ scrape res/before; command perf "$@"; scrape res/after; }}"""
        # The kernel reads its clock tens of microseconds before a switch's event, so a comparison
        # within 3% needs runs of several milliseconds, and no stack to be copied in between.
        victim, planted = self.play(folder, wrapper, WORK_US="6000", LIGHT="1")
        theirs = growth(victim)

        explained = self.json(f"explain res/perf.data --cgroup {victim}")
        self.sh("tracemill convert res/perf.data -o copy")
        of_copy = self.json(f"explain copy --cgroup {victim}")
        self.assertEqual(of_copy["quotas"], explained["quotas"])
        # A busy host, which shows in the timers' rhythm, adds waits that nobody planted. The verdict
        # and the monitor are held to the kernel's counters regardless.
        jitter = timer_jitter(
            self.sh("tracemill print res/perf.data --format json").stdout.splitlines()
        )
        verdict, is_steady = explained["verdict"], jitter < MAX_JITTER_S
        self.assertTrue(verdict, explained["reason"])
        possible = possible_verdicts(planted, theirs, victim, explained["threads"])
        cause, by = verdict["cause"], verdict["by"]
        self.assertTrue({(cause, by), (cause, None)} & set(possible), (verdict, possible, theirs))
        if is_steady:
            for one in filter(all, planted):
                shares = ((share["cause"], share["by"]) for share in explained["causes"])
                self.assertEqual(next((it for it in shares if it[0] == one[0]), None), one)

        ours = Counter(samples(Path("res/after").read_text(), victim))
        ours.subtract(samples(Path("res/before").read_text(), victim))
        causes = {key[1]: ours[key] for key in ours if key[0] == "waiting_seconds_total"}
        pairs = {
            "run": (ours["run_seconds_total",], theirs["run"]),
            "usage": (ours["run_seconds_total",], theirs[victim, "usage_usec"]),
            "waits": (ours["wait_seconds_count",], theirs["waits"]),
            "wait": (ours["wait_seconds_sum",], theirs["wait"]),
            "causes": (sum(causes.values()), theirs["wait"]),
        }
        if ("throttled", victim) in possible and explained["threads"] == 1:
            pairs["throttled"] = causes["throttled"], theirs[victim, "throttled_usec"]
        if is_steady and verdict["cause"] == "throttled":
            shares = (share["ns"] for share in explained["causes"] if share["cause"] == "throttled")
            pairs["explain"] = causes["throttled"], sum(shares) / 1e9
        errors = (f"{name} {a / b - 1:+.1%}" for name, (a, b) in pairs.items())
        print(f"jitter {jitter * 1e3:.1f} ms", *errors, end=" ")
        is_healthy = ("none", None) in planted
        # In an emulator the kernel's clock for waits starts tens of microseconds later.
        late = 1e-4 * theirs["waits"] if is_healthy else 0
        for name, (a, b) in pairs.items():
            # When the host delays a refill's wakeup, explain sees idle and the monitor throttling.
            share = 0.1 if name == "explain" else 0.03
            self.assertAlmostEqual(a, b, delta=share * b + late, msg=name)
        if not is_healthy:
            self.assertIn(max(causes, key=causes.get), [one[0] for one in possible])
        for one in filter(all, planted):
            self.assertGreater(ours["culprit_seconds_total", one[1], one[0]], 0)
