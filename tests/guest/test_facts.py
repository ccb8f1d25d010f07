"""What `record` stores about threads, cgroups and the machine equals what the test has set."""

import os
import re
import signal
import time
from pathlib import Path

import notes
from notes import Notes
from support import CGROUPS, KERNEL, SPIN, GuestTest, run_for, until

TICK = 'sh -c "while :; do read line </proc/uptime; sleep 0.05; done"'


def pressure_ns(cgroup):
    return 1000 * int(re.search(r"total=(\d+)", (CGROUPS / cgroup / "cpu.pressure").read_text())[1])


class Facts(GuestTest):
    def ticker(self, prefix):
        process = self.start(f"{prefix} {TICK}")
        until(lambda: Path(f"/proc/{process.pid}/comm").read_text() == "sh\n")
        return process.pid

    def test_threads_that_were_there_that_come_and_that_change(self):
        idle = self.ticker("taskset -c 1 chrt -i 0")
        fifo = self.ticker("taskset -c 0 chrt -f 42")
        changed = self.ticker("nice -n -7")
        recorder = self.recorder("")
        late = self.ticker("taskset -c 1 nice -n 5 chrt -b 0")
        run_for(0.5)
        os.sched_setaffinity(changed, [0])
        os.sched_setscheduler(changed, os.SCHED_RR, os.sched_param(3))
        run_for(0.5)
        self.finish(recorder)

        stored = Notes()
        self.assertEqual(stored.thread(idle), [(os.SCHED_IDLE, 0, 0, 0, "1")])
        self.assertEqual(stored.thread(fifo), [(os.SCHED_FIFO, 0, 42, 0, "0")])
        self.assertEqual(stored.thread(late)[-1], (os.SCHED_BATCH, 5, 0, 0, "1"))
        first, *_, last = stored.thread(changed)
        self.assertEqual(first, (os.SCHED_OTHER, -7, 0, 0, f"0-{os.cpu_count() - 1}"))
        self.assertEqual(last, (os.SCHED_RR, 0, 3, 0, "0"))
        tids = {note.words[0] for note in stored.tagged(notes.THREAD)}
        kernel = set(map(int, Path("/proc/2/task/2/children").read_text().split())) & tids
        self.assertEqual({stored.thread(tid)[-1][3] for tid in kernel}, {1})
        self.assertEqual([note.words[0] for note in stored.tagged(notes.RECORDER)], [recorder.pid])

    def test_cgroups_that_were_there_that_come_and_that_change(self):
        self.sh("/run/guest/busybox insmod /run/guest/modules/*/kernel/drivers/block/brd.ko*")
        files = {
            "cpu.weight": ("7", "weight", "7"),
            "cpuset.cpus": ("1", "cpuset", "1"),
            "memory.high": ("64M", "memory_high", str(64 << 20)),
            "io.max": ("1:0 wbps=4096 riops=9", "io_max", "1:0 max 4096 9 max"),
        }
        if KERNEL >= (5, 15):
            files["cpu.max.burst"] = "1500", "burst_ns", "1500000"

        def set_up(cgroup):
            (CGROUPS / cgroup).mkdir(exist_ok=True)
            for file, (value, _, _) in files.items():
                (CGROUPS / cgroup / file).write_text(value)

        set_up("early")
        for cgroup in "changed", "plain", "plain/leaf":
            (CGROUPS / cgroup).mkdir()
        recorder = self.recorder("")
        set_up("late")
        set_up("changed")
        if KERNEL >= (5, 15):
            (CGROUPS / "plain/cpu.idle").write_text("1")
        self.finish(recorder)

        stored, idle = Notes(), {"idle": "0"} if KERNEL >= (5, 15) else {}
        wanted = {key: value for _, key, value in files.values()} | {"memory_max": "max"} | idle
        for cgroup in "/early", "/late", "/changed":
            self.assertEqual(stored.settings(cgroup), wanted, cgroup)
        self.assertEqual(stored.settings("/plain").get("idle"), "1" if idle else None)
        # It has no controllers, so nothing is said.
        self.assertEqual(stored.tagged(notes.SETTINGS, "/plain/leaf"), [])

    def test_a_flight_recording_has_readings_from_both_its_ends(self):
        victim = self.member("victim", SPIN)
        self.member("other", SPIN)
        (CGROUPS / "victim/cpu.max").write_text("20000 100000")
        recorder = self.recorder("--keep 0.3s")
        run_for(1)
        early = pressure_ns("victim")
        run_for(1.5)
        late, asked_ns = pressure_ns("victim"), time.monotonic_ns()
        self.finish(recorder, signal.SIGUSR1)

        stored = Notes()
        self.assertEqual(stored.thread(victim.pid)[-1], (os.SCHED_OTHER, 0, 0, 0, "1"))
        self.assertEqual(stored.settings("/victim")["weight"], "100")
        self.assertTrue(stored.tagged(notes.RECORDER) and stored.tagged(notes.RT_LIMIT))
        first, *_, last = stored.tagged(notes.CPU_PRESSURE, "/victim")
        readings = [early, first.words[0], late, last.words[0], pressure_ns("victim")]
        self.assertEqual(readings, sorted(readings))
        self.assertLess(first.time_ns, asked_ns)

        first, *_, last = stored.tagged(notes.CPU_STAT, "/victim")
        self.assertGreater(last.words[0], first.words[0])
        for tag in notes.MEMORY_PRESSURE, notes.IO_PRESSURE:
            self.assertTrue(stored.tagged(tag, "/victim"))

    def test_steal_time_sched_ext_and_the_real_time_limit(self):
        self.set("/proc/sys/kernel/sched_rt_runtime_us", 900000)
        self.sh("tracemill record -- true")
        stored = Notes()
        self.assertEqual([n.words[:2] for n in stored.tagged(notes.RT_LIMIT)], [(9e8, 1e9)])
        # The emulator reports no steal time, which is not the same as none.
        self.assertEqual(stored.tagged(notes.STEAL) + stored.tagged(notes.SCHED_EXT), [])

        line = "cpu{} 1 2 3 4 5 6 7 {} 0 0\n".format
        Path("stat").write_text(line(" ", 8) + line(0, 3) + line(1, 5) + "intr 0\n")
        Path("later").write_text(line(" ", 48) + line(0, 3) + line(1, 45) + "intr 0\n")
        Path("mock").write_text("""
            mount --bind stat /proc/stat
            mount -t tmpfs none /run/guest/modules; cd /run/guest/modules
            mkdir -p tracing sched_ext/root; mount -t tracefs none tracing
            echo enabled >sched_ext/state; echo lavd >sched_ext/root/ops
            mount --rbind . /sys/kernel; cd -
            tracemill record -- dd if=later of=stat conv=notrunc
        """)
        self.sh("unshare --mount sh -e mock")
        stored = Notes()
        steal = [note.words[:2] for note in stored.tagged(notes.STEAL)]
        self.assertEqual(steal[:2] + steal[-2:], [(0, 3e7), (1, 5e7), (0, 3e7), (1, 45e7)])
        self.assertEqual([note.text for note in stored.tagged(notes.SCHED_EXT)], ["lavd"])
