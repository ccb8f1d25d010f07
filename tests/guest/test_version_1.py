"""cgroup v1. It takes controllers from v2 for good, so this file's name puts it last."""

import re
import subprocess
from pathlib import Path

import notes
from notes import Notes
from support import CGROUPS, SPIN, GuestTest, run_for, until

JOIN = "echo $$ | tee {cpu,perf_event}/box/cgroup.procs"


class Version1(GuestTest):
    def setUp(self):
        super().setUp()
        (CGROUPS / "cgroup.subtree_control").write_text("-cpu")
        for controller in "perf_event", "cpu":
            Path(controller).mkdir()
            mount = ["mount", "-t", "cgroup", "-o", controller, "none", controller]
            until(lambda m=mount: subprocess.call(m, stderr=subprocess.DEVNULL) == 0)
            self.addCleanup(self.sh, f"umount {controller}")
            Path(controller, "box").mkdir(exist_ok=True)
        Path("cpu/box/cpu.cfs_quota_us").write_text("20000")

    def test_a_perf_event_cgroup_is_captured_and_the_limits_are_said(self):
        command = "tracemill record -e sched_process_exec --cgroup /box"
        recorder, said = self.start_saying(command, "tracemill: recording")
        self.assertIn("cgroup v1", said)
        self.sh(f"/bin/false; {JOIN}; exec /bin/true")
        self.finish(recorder)
        printed = self.sh("tracemill print --cgroup /box").stdout
        self.assertTrue("/bin/true" in printed and "/bin/false" not in printed, printed)

    def test_a_quota_is_found_by_its_timers(self):
        Path("cpu/box/cpu.shares").write_text("512")
        Path("spin").write_text(f"{JOIN} >&2; exec {SPIN}")
        victim = self.start("bash spin")
        victim.stderr.readline()
        recorder, said = self.start_saying("tracemill record", "tracemill: recording")
        self.assertIn("no exact events: they need cgroup v2", said)
        run_for(2)
        self.finish(recorder)
        stat = Path("cpu/box/cpu.stat").read_text()

        stored = Notes()
        self.assertEqual(stored.settings("/box")["weight"], "50")
        self.assertEqual(stored.tagged(notes.QUOTA, "/box")[0].words[:2], (20e6, 100e6))
        first, *_, last = (note.words[2] for note in stored.tagged(notes.CPU_STAT, "/box"))
        self.assertTrue(first < last <= int(re.search(r"throttled_time (\d+)", stat)[1]))
        self.assertIn("timer:hrtimer_expire_entry", self.json("info")["counts"])
        verdict = self.json("explain --cgroup /box")["verdict"]
        self.assertEqual((verdict["cause"], verdict["by"]), ("throttled", "/box"))
