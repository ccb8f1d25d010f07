"""A sched_ext scheduler need not enforce quotas or weights, so `explain` must not blame them."""

import unittest
from pathlib import Path

from support import until
from test_scenarios import Scenario

STATE = Path("/sys/kernel/sched_ext/state")


@unittest.skipUnless(STATE.exists(), "this kernel has no sched_ext")
class SchedExt(Scenario):
    def test_the_scheduler_is_named_and_a_quota_that_it_ignores_is_not(self):
        self.addCleanup(until, lambda: STATE.read_text() == "disabled\n")
        self.start_saying("bare-scheduler", "loaded")
        counts = self.stage("""
            load shop/api 1 ./demo periodic victim 1 20000 10000; quota shop/api 10000 100000
            load batch 1 ./demo hog hog 4""")
        self.assertEqual(STATE.read_text(), "enabled\n")
        self.assertEqual(counts["/shop/api", "nr_throttled"], 0)

        command = "explain res/perf.data --cgroup /shop/api"
        self.assertIn("sched_ext scheduler bare", self.sh(f"tracemill {command}").stdout)
        explained = self.json(command)
        verdict = explained["verdict"]
        self.assertEqual((verdict["cause"], verdict["by"]), ("neighbour", "/batch"))
        self.assertFalse({"raise_quota", "raise_weight"} & set(verdict["advice"]), verdict)
        self.assertNotIn("throttled", [share["cause"] for share in explained["causes"]])
