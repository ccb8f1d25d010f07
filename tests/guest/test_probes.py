"""`record` leaves no kprobe behind, and touches none that is in use or is not its own."""

import signal
from pathlib import Path

from support import CGROUPS, SPIN, GuestTest, run_for, until

KPROBES = Path("/sys/kernel/tracing/kprobe_events")
OURS = ["p:tracemill/throttle", "p:tracemill/unthrottle"]


def defined():
    return [line.split()[0] for line in KPROBES.read_text().splitlines()]


class Probes(GuestTest):
    def setUp(self):
        super().setUp()
        KPROBES.write_text("")
        self.addCleanup(KPROBES.write_text, "")

    def test_each_ending_removes_them(self):
        self.sh("mkfifo unread")
        for arguments, status in [
            ("-- true", 0),
            ("--keep 1s --trigger 'wait>1h' -d 0.1", 0),
            ("-- /nowhere", 1),
            ("-o /dev/full", 1),
        ]:
            self.sh(f"tracemill record {arguments}", status)
            self.assertEqual(defined(), [], arguments)
        for arguments, number, status in [
            ("", signal.SIGTERM, 0),
            ("--keep 1s", signal.SIGUSR1, 0),
            ("", signal.SIGQUIT, -signal.SIGQUIT),
            ("--keep 1s --trigger wait>1h", signal.SIGXCPU, -signal.SIGXCPU),
            ("-o unread", signal.SIGINT, -signal.SIGINT),
        ]:
            command = f"env --default-signal tracemill record {arguments}"
            recorder, _ = self.start_saying(command, "tracemill: recording")
            self.assertEqual(defined(), OURS)
            recorder.send_signal(number)
            while "unread" in arguments and recorder.poll() is None:
                run_for(0.2)
                recorder.send_signal(number)
            self.assertEqual((recorder.wait(), defined()), (status, []), number)

    def test_the_next_run_removes_only_what_a_killed_one_left(self):
        KPROBES.write_text(
            "p:tracemill/theirs tg_throttle_down\np:theirs/throttle tg_throttle_down"
        )
        theirs = defined()
        for arguments in "-- true", "-e sched_process_exec -- true":
            killed = self.recorder("-o killed")
            killed.kill()
            killed.wait()
            self.assertEqual(defined(), theirs + OURS)
            self.sh(f"tracemill record {arguments}")
            self.assertEqual(defined(), theirs)

    def test_recorders_share_them_even_across_pid_namespaces(self):
        self.member("limited", SPIN)
        first, second = self.recorder("-o first"), self.recorder("")
        self.sh("unshare --pid --fork --mount-proc tracemill record -o third -- true")
        self.finish(first)
        self.assertEqual(defined(), OURS)
        (CGROUPS / "limited/cpu.max").write_text("10000 100000")
        until(lambda: "nr_throttled 0" not in (CGROUPS / "limited/cpu.stat").read_text())
        self.finish(second)
        self.assertIn("tracemill:throttle", self.json("info")["counts"])
        self.assertEqual(defined(), [])

    def test_a_stranger_with_the_same_name_is_left_alone(self):
        KPROBES.write_text("p:tracemill/unthrottle schedule")
        self.assertIn("another kprobe", self.sh("tracemill record -- true").stderr)
        self.assertEqual(KPROBES.read_text(), "p:tracemill/unthrottle schedule\n")
        self.assertNotIn(b"tracemill:throttle", Path("perf.data").read_bytes())
