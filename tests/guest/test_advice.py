"""Each step that `explain` advises is taken, and the kernel's schedstat shows the waits fall."""

import re

from test_scenarios import Scenario

# For each code, the words of the advice that name a cgroup, and what an operator would do to it.
STEPS = {
    "raise_quota": (r"CPU limit of /(\S+)", "echo max >$CG/{}/cpu.max"),
    "limit_neighbour": (r"imit or move /([\w/]+)", "quota {} 5000 100000"),
    "raise_weight": (r"ive /(\S+) more weight", "weight {} 10000"),
    "widen_affinity": (r"idle CPUs", "taskset -apc 0,1 $(<$CG/shop/api/cgroup.procs)"),
}
# Its work outlasts a time slice, so it waits on any scheduler, however late the host wakes it.
SERVICE = "load shop/api 1 ./demo periodic victim 1 50000 30000"


class Advice(Scenario):
    def check(self, incident, codes):
        before = self.stage(incident)
        verdict = self.json("explain res/perf.data --cgroup /shop/api")["verdict"]
        self.assertEqual(verdict["advice"], codes, verdict)
        for code in codes:
            words, step = STEPS[code]
            self.assertRegex(verdict["next"], words)
            step = step.format(*re.search(words, verdict["next"]).groups())
            after = self.stage(f"{incident}\n{step}")
            # For each second of work, since a thread that waits less also gets more done.
            old, new = (counts["wait"] / counts["run"] for counts in (before, after))
            print(f"{code} {old:.2f} to {new:.2f} ", end="")
            self.assertLess(new, old / 2, step)

    def test_a_parents_quota(self):
        self.check(f"{SERVICE}; quota shop 20000 100000", ["raise_quota"])

    def test_a_pinned_service_with_little_weight_beside_a_hog(self):
        self.check(
            f"{SERVICE}; load batch 1 ./demo hog hog 1; weight shop 30",
            ["raise_weight", "widen_affinity", "limit_neighbour"],
        )
