"""Planted causes: `record` then `explain` finds them, and `monitor` agrees with the kernel."""

import json
import os
import re
import shutil
import subprocess
from collections import Counter
from pathlib import Path

from support import ROOT, GuestTest, samples

CORPUS = Path(os.environ["SHARED"], "corpus/scenarios")
# Those that run without ALL=1, to keep the run short.
QUICK = [
    *("interrupt-storm", "quota-and-neighbour"),
    *("noisy-neighbour", "throttled", "throttled-busy", "two-quotas", "limits-everywhere"),
]
CORPUS_CAUSES = {
    "noisy-neighbour": ("neighbour", "/batch"),
    "limits-everywhere": ("neighbour", "/batch"),
    "partial-views": ("neighbour", "/batch"),
    "throttled": ("throttled", "/shop/api"),
    "throttled-busy": ("throttled", "/shop/api"),
    "two-quotas": ("throttled", "/shop/api"),
    "jvm": ("neighbour", "/shop/batch"),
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


class Scenario(GuestTest):
    def play(self, folder, addition="", **variables):
        """Runs a scenario here. Returns its victim, and the planted cause with its culprit."""
        truth = json.loads((folder / "truth.json").read_text())
        rig, demo = CORPUS / "_rig", "corpus-demo"
        planted = CORPUS_CAUSES.get(folder.name)
        if "planted" in truth and folder.parent != CORPUS:
            rig, demo = ROOT / "tools/rig", "demo"
            planted = truth["planted"]["cause"] or "none", truth["planted"]["by"]
        shutil.copy(f"/run/kit/{demo}", "demo")
        for file in [folder / "record.sh", *rig.glob("*.jfc"), *Path("/run/kit").glob("classes/*")]:
            shutil.copy(file, ".")
        Path("lib.sh").write_text(f"{(rig / 'lib.sh').read_text()}\n{addition}\n")
        self.set("/sys/class/net/lo/queues/rx-0/rps_cpus", 0)
        path = f"/run/kit/stand-in:/run/guest:{os.environ['PATH']}"
        with open("log", "w") as log:
            environment = os.environ | {"PATH": path} | variables
            status = subprocess.call(["bash", "record.sh"], env=environment, stdout=log, stderr=log)
        self.assertEqual(status, 0, Path("log").read_text())
        return truth["victim_cgroup"], planted


def for_each_scenario(tests):
    """Gives a class a test for each scenario that fits this guest, which calls its `check`."""
    ours = (ROOT / "tests/scenarios").iterdir()
    for folder in [*ours, *(CORPUS / name for name in CORPUS_CAUSES)]:
        script = folder / "record.sh"
        if script.exists() and (folder.name in QUICK or os.environ["ALL"]):
            cpus = int(re.match(r"# (\d+) CPU", script.read_text())[1])
            if max(cpus, 2) == os.cpu_count():
                name = f"test_{folder.name.replace('-', '_')}"
                setattr(tests, name, lambda self, folder=folder: self.check(folder))
    return tests


@for_each_scenario
class Scenarios(Scenario):
    def check(self, folder):
        _, address, _ = self.monitor("taskset -c 0")
        # The counters of the kernel and of the monitor are read while the workloads rest.
        read = f"sleep 1.4; busybox wget -q {address} -O"
        wrapper = f'perf() {{ {read} res/before; command perf "$@"; {read} res/after; }}'
        victim, planted = self.play(folder, wrapper)
        theirs = kernel_counts("res/after.txt", victim)
        theirs.subtract(kernel_counts("res/before.txt", victim))
        # Which of two planted causes is the larger depends on the kernel's scheduler.
        is_quota_minor = theirs[victim, "throttled_usec"] < theirs["wait"] / 2
        if folder.name == "quota-and-neighbour" and is_quota_minor:
            planted = "neighbour", "/batch"

        explained = self.json(f"explain res/perf.data --cgroup {victim}")
        self.sh("tracemill convert res/perf.data -o copy")
        of_copy = self.json(f"explain copy --cgroup {victim}")
        self.assertEqual(of_copy["quotas"], explained["quotas"])
        verdict = explained["verdict"]
        self.assertTrue(verdict, explained["reason"])
        if folder.name == "jvm":
            verdict = next(share for share in explained["causes"] if share["cause"] != "self")
        self.assertEqual((verdict["cause"], planted[1] and verdict["by"]), planted)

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
        if planted[0] == "throttled":
            shares = (share["ns"] for share in explained["causes"] if share["cause"] == "throttled")
            pairs["explain"] = causes["throttled"], sum(shares) / 1e9
            if planted[1] == victim and explained["threads"] == 1:
                pairs["throttled"] = causes["throttled"], theirs[victim, "throttled_usec"]
        print(*(f"{name} {a / b - 1:+.1%}" for name, (a, b) in pairs.items()), end=" ")
        # In an emulator the kernel's clock for waits starts tens of microseconds later.
        late = 1e-4 * theirs["waits"] if planted[0] == "none" else 0
        for name, (a, b) in pairs.items():
            # When the host delays a refill's wakeup, explain sees idle and the monitor throttling.
            share = 0.1 if name == "explain" else 0.03
            self.assertAlmostEqual(a, b, delta=share * b + late, msg=name)
        if planted[0] != "none" and folder.name != "jvm":
            self.assertEqual(max(causes, key=causes.get), planted[0])
        if planted[1]:
            self.assertGreater(ours["culprit_seconds_total", planted[1], planted[0]], 0)
