"""`record`: its files, its endings, and machines that are out of the ordinary."""

import json
import re
import signal
import time
from collections import Counter
from pathlib import Path

from support import CGROUPS, NOBODY, SPIN, GuestTest, run_for, until

PINGPONG = "demo pingpong ball 1"


class Files(GuestTest):
    def test_perf_reads_them_and_they_hold_no_secrets(self):
        self.start("env TOKEN=hush-hush sh -c 'while sleep 0.1; do : hush-hush; done'")
        Path("perf.data").write_text("earlier")
        said = self.sh(f"umask 0; tracemill record -- {PINGPONG} 200").stderr
        self.assertIn("whole machine", said)
        self.assertEqual(Path("perf.data.old").read_text(), "earlier")
        self.assertEqual(Path("perf.data").stat().st_mode & 0o777, 0o600)
        self.assertNotIn(b"hush-hush", Path("perf.data").read_bytes())
        self.sh(f"tracemill record -z -o packed.data -- {PINGPONG} 2000")
        for file in "perf.data", "packed.data":
            theirs = self.sh(f"perf script -i {file} -F event")
            counts = Counter(line.strip(" :") for line in theirs.stdout.splitlines())
            self.assertEqual((counts, theirs.stderr), (self.json(f"info {file}")["counts"], ""))
        self.assertIn("ball:(", self.sh("perf sched latency").stdout)

    def test_a_killed_recorder_leaves_all_but_the_last_moment(self):
        recorder = self.recorder("-z")
        self.sh("/bin/echo")
        run_for(0.5)
        recorder.kill()
        printed = self.sh("tracemill print -e sched_process_exec", status=3).stdout
        self.assertIn("filename=/bin/echo", printed)

    def test_a_hangup_finishes_the_file_but_for_nohup(self):
        self.finish(self.recorder(""), signal.SIGHUP)
        self.assertTrue(self.json("info")["complete"])
        recorder, _ = self.start_saying("nohup tracemill record", "tracemill: recording")
        recorder.send_signal(signal.SIGHUP)
        run_for(0.5)
        self.sh("/bin/echo")
        self.finish(recorder)
        self.assertIn("filename=/bin/echo", self.sh("tracemill print").stdout)

    def test_a_later_interrupt_gives_up_on_a_stuck_output(self):
        self.sh("mkfifo unread")
        recorder = self.recorder("-o unread")

        def has_given_up():
            recorder.send_signal(signal.SIGINT)
            return recorder.poll() is not None

        until(has_given_up)
        self.assertEqual(recorder.returncode, -signal.SIGINT)

    def test_a_low_soft_limit_on_descriptors_is_raised(self):
        self.sh(f"ulimit -Sn 12; tracemill record -- {PINGPONG} 10")
        self.assertTrue(self.json("sched latency --name ball")["rows"])

    def test_a_full_disk_or_the_size_limit_ends_it(self):
        self.sh("mkdir small; mount -t tmpfs -o size=1m none small")
        self.addCleanup(self.sh, "umount small")
        # timeout passes the recorder's signal on to both players.
        endless = f"-m 256K -- timeout 900 {PINGPONG} 1000000"
        said = self.sh(f"tracemill record -o small/a {endless}", status=1).stderr
        self.assertIn("No space left", said)
        self.assertGreater(
            self.json("info small/a", status=3)["counts"]["sched:sched_switch"], 1000
        )
        # A round is written whole or not at all, and with stacks the first can be over the limit.
        said = self.sh(f"tracemill record --no-stacks --max-size 500K {endless}").stderr
        self.assertIn("stopped at", said)
        self.assertTrue(300 << 10 < Path("perf.data").stat().st_size <= 500 << 10)
        self.assertTrue(self.json("info")["complete"])

    def test_read_and_lost_add_up(self):
        writes = "dd if=/dev/zero of=/dev/null bs=1 count=20000 status=none"
        self.sh(f"taskset -c 0 tracemill record -e sys_enter_write -m 4K -- {writes}")
        info = self.json("info")
        self.assertGreater(info["lost_events"], 0)
        self.assertEqual(info["events"] + info["lost_events"], 20000)

    def test_a_running_process_is_followed_with_its_children(self):
        self.sh("mkfifo go")
        shell = self.start("sh -c '(read line <go; /bin/true); /bin/true'")
        recorder = self.recorder(f"-e sched:sched_process_exec -p {shell.pid}")
        self.sh("/bin/false; echo >go")
        self.assertEqual((recorder.wait(), self.json("info")["events"]), (0, 2))

    def test_ones_own_process_needs_no_privilege(self):
        self.set("/proc/sys/kernel/perf_event_paranoid", 2)
        self.sh(f"ulimit -l 0; {NOBODY} tracemill record --own-only -- {PINGPONG} 100")
        (row,) = (row for row in self.json("sched top")["rows"] if row["name"] == "ball")
        self.assertTrue(row["switches"] >= 100 and row["run_ns"] > 0, row)
        self.assertIn("wakeup_waits", self.json("sched latency")["absent"])


class Flight(GuestTest):
    def test_a_stall_triggers_it(self):
        victim = self.member("victim", SPIN)
        recorder = self.recorder("--cgroup victim --keep 1s --trigger wait>700ms")
        run_for(2.5)
        is_quiet = (recorder.poll(), list(Path().iterdir())) == (None, [])
        # Only a host that stalls the guest can have made the victim wait so far.
        waited_ns = int(Path(f"/proc/{victim.pid}/schedstat").read_text().split()[1])
        self.assertTrue(is_quiet or waited_ns > 700e6, waited_ns)
        limited_ns = time.monotonic_ns()
        # The wait must be noticed before it ends.
        (CGROUPS / "victim/cpu.max").write_text("1000 1000000")
        self.assertEqual(recorder.wait(), 0)
        self.assertIn("triggered: sh", recorder.stderr.read())
        latency = self.json("sched latency --cgroup /victim")
        self.assertGreaterEqual(latency["to_ns"] - latency["from_ns"], 1e9, latency)
        self.assertTrue(latency["from_ns"] > limited_ns - 1.7e9 or not is_quiet, latency)

    def test_a_signal_triggers_it_and_nothing_else_does(self):
        self.finish(self.recorder("--keep 1s --trigger wait>1h"), signal.SIGUSR2)
        self.assertTrue(self.json("info")["complete"])
        said = self.sh("tracemill record --keep 1s --trigger 'wait>1h' -d 0.1 -o quiet").stderr
        self.assertTrue("nothing was written" in said and not Path("quiet").exists())

    def test_the_past_is_saved_elsewhere_if_its_file_cannot_be_made(self):
        recorder = self.recorder("--keep 1s")
        self.sh("mkdir -p perf.data.old/taken; touch perf.data")
        recorder.send_signal(signal.SIGUSR1)
        saved = re.search(r"recording is in (\S+) instead", recorder.stderr.read())[1]
        self.assertEqual((recorder.wait(), self.json(f"info {saved}")["complete"]), (1, True))


class Machines(GuestTest):
    def test_cpus_may_be_offline_and_come_and_go(self):
        online = Path("/sys/devices/system/cpu/cpu1/online")
        self.set(online, 0)
        recorder = self.recorder("-e sched:sched_process_exec")
        for states in "1", "01":
            for state in states:
                online.write_text(state)
            run_for(0.6)
            self.sh("taskset -c 1 /bin/echo")
        self.finish(recorder)
        lines = self.sh("tracemill print --format json").stdout.splitlines()
        items = [json.loads(line) for line in lines]
        echoes = [i["cpu"] for i in items if i.get("fields", {}).get("filename") == "/bin/echo"]
        self.assertEqual(echoes, [1, 1])
        self.assertEqual({item["cpu"] for item in items if "lost" in item}, {1})

    def test_own_only_locks_memory_for_online_cpus_and_follows_a_late_one(self):
        self.set("/proc/sys/kernel/perf_event_paranoid", 2)
        # That is room for one ring of this size for each CPU that is online.
        self.set("/proc/sys/kernel/perf_event_mlock_kb", 68)
        folders = sorted(Path("/sys/devices/system/cpu").glob("cpu[1-9]*"))
        for folder in folders:
            self.set(folder / "online", 0)
        self.sh("mkfifo -m 666 go")
        Path("work").write_text(f"read line <go; taskset -c 1 {PINGPONG} 100")
        record = f"ulimit -l 0; exec {NOBODY} tracemill record --own-only -m 64K -- sh work"
        recorder = self.start_saying(f"bash -c '{record}'", "tracemill: recording")[0]
        (folders[0] / "online").write_text("1")
        run_for(0.6)
        Path("go").write_text("\n")
        self.assertEqual(recorder.wait(), 0)
        (row,) = (row for row in self.json("sched top")["rows"] if row["name"] == "ball")
        self.assertGreaterEqual(row["switches"], 100)
        lines = self.sh("tracemill print --format json").stdout.splitlines()
        self.assertEqual({item["cpu"] for item in map(json.loads, lines) if "lost" in item}, {1})

    def test_it_works_inside_a_pid_namespace(self):
        inside = "unshare --pid --fork --mount-proc tracemill record"
        self.assertIn("pid namespace", self.sh(f"{inside} -- {PINGPONG} 100").stderr)
        rows = self.json("sched latency --name ball")["rows"]
        self.assertTrue(sum(row["waits"] for row in rows) >= 100, rows)

    def test_each_refusal_names_its_remedy(self):
        self.set("/proc/sys/kernel/perf_event_paranoid", 2)
        capable = f"{NOBODY} --inh-caps +perfmon --ambient-caps +perfmon"
        bare = "umount /sys/kernel/tracing; umount -R /sys/kernel/debug"
        for script, words in [
            (f"{NOBODY} tracemill record", "perf_event_paranoid is 2.*CAP_PERFMON"),
            (f"{capable} tracemill record", "cannot read tracefs.*CAP_DAC_READ_SEARCH"),
            (f"unshare -m sh -c '{bare}; tracemill record'", "not mounted.*mount -t tracefs"),
            (f"ulimit -l 0; {NOBODY} tracemill record --own-only -m 8M -- true", "locked memory"),
            ("ulimit -n 12; tracemill record", "descriptors.*ulimit -n"),
            ("tracemill record -e sched:sched_swich", "Nearest: sched:sched_switch"),
            ("tracemill record -e sched_switch --filter 'nobody == 1'", "refuses the filter"),
            ("tracemill record --cgroup /nowhere", "no cgroup matches"),
            ("tracemill record -p 999999", "no process 999999"),
            ("tracemill record -o /nowhere/a", "/nowhere/a: No such file"),
        ]:
            with self.subTest(script):
                self.assertRegex(self.sh(script, status=1).stderr, words)
        self.assertEqual(list(Path().iterdir()), [])
        self.assertIn("sched:sched_switch", self.sh("tracemill record --list").stdout.split())
