"""cgroup v1. It takes controllers from v2 for good, so this file's name puts it last."""

import subprocess
from pathlib import Path

from support import CGROUPS, GuestTest, until


class Version1(GuestTest):
    def test_a_perf_event_cgroup_is_captured_and_the_limits_are_said(self):
        (CGROUPS / "cgroup.subtree_control").write_text("-cpu")
        for controller in "perf_event", "cpu":
            Path(controller).mkdir()
            mount = ["mount", "-t", "cgroup", "-o", controller, "none", controller]
            until(lambda m=mount: subprocess.call(m, stderr=subprocess.DEVNULL) == 0)
            self.addCleanup(self.sh, f"umount {controller}")
            Path(controller, "box").mkdir()
        Path("cpu/box/cpu.cfs_quota_us").write_text("20000")
        join = "echo $$ | tee {cpu,perf_event}/box/cgroup.procs"

        command = "tracemill record -e sched_process_exec --cgroup /box"
        recorder, said = self.start_saying(command, "tracemill: recording")
        self.assertIn("cgroup v1", said)
        self.sh(f"/bin/false; {join}; exec /bin/true")
        self.finish(recorder)
        printed = self.sh("tracemill print --cgroup /box").stdout
        self.assertTrue("/bin/true" in printed and "/bin/false" not in printed, printed)
