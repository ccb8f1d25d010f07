"""The stacks that `record` takes, and the names that it stores for them."""

import json
import re
import signal
from collections import Counter
from pathlib import Path

from support import GuestTest, run_for, until

# The functions of libc between these differ with its version.
NAP = r"__schedule;.*do_nanosleep;.*;shop::nap;main;"


class StacksTest(GuestTest):
    def stacks(self, name="sleeper", event="sched_switch", file="perf.data", status=0):
        """The functions of each call chain of a thread, innermost first, each before a `;`."""
        printed = self.sh(f"tracemill print {file} -e {event} --name {name}", status).stdout
        events = re.split(r"\n(?!\t)", printed)
        frames = (re.findall(r"\n\t *\w+ (.*?)(?:\+0x\w+)? \(", event) for event in events)
        return [";".join(names) + ";" for names in frames if names]

    def assert_stacks(self, pattern, at_least, stacks):
        found = sum(bool(re.search(pattern, stack)) for stack in stacks)
        self.assertGreaterEqual(found, at_least, Counter(stacks))

    def sleeping(self, command):
        """Starts a sleeper, and waits until it is in its loop."""
        process = self.start(command)
        status = Path(f"/proc/{process.pid}/status")
        until(lambda: re.search(r"\nvoluntary_ctxt_switches:\t\d\d\d", status.read_text()))
        return process


class Unwinding(StacksTest):
    def test_sleeps_have_stacks_through_libc_and_only_futexes_have_registers(self):
        modes = "nap 10; sleeper mutex 10; sleeper condition 10; sleeper burn 20"
        said = self.sh(f"tracemill record -- sh -c 'sleeper {modes}'").stderr
        self.assertIn("none lost", said)
        stacks = self.stacks()
        # A sleep of 5 ms can end before it has begun, if the host holds the guest back.
        self.assert_stacks(NAP + ".*_start;$", 1, stacks)
        self.assert_stacks("futex_wait;.*;pthread_cond_timedwait;await_work;main;", 1, stacks)
        self.assert_stacks("futex_wait;.*;pthread_mutex_lock;lock_index;", 1, stacks)
        self.assert_stacks("(^|;)burn;main;", 1, self.stacks(event="cpu-clock"))
        self.assert_stacks("try_to_wake_up;.*futex_wake;", 1, self.stacks(event="sched_waking"))

        printed = self.sh("tracemill print -e sched_switch --name sleeper --all-fields").stdout
        values = set()
        for event in re.split(r"\n(?!\t)", printed.strip()):
            registers = re.findall(r"\w+", re.search(r"regs_user=\[(.*?)\]", event)[1])
            is_preempted = int(re.search(r"prev_state=(\d+)", event)[1]) & 255 == 0
            self.assertEqual(is_preempted, "\n" not in event, event)
            self.assertEqual(bool(registers), "_sys_futex+" in event, event)
            if caller := re.search(r"futex_wait.*(lock_index|await_work)", event, re.DOTALL):
                value, _, address = (int(register, 0) for register in registers)
                values.add((caller[1], value, address))
        self.assertEqual(values, {("lock_index", 2, 0), ("await_work", 0, 0)})

        theirs = self.sh("perf script --comms sleeper")
        self.assertRegex(theirs.stdout, r"do_nanosleep(.*\n\t)+.*shop::nap.*\n\t.* main")
        self.assertRegex(theirs.stdout, r"cpu-clock: *(\n\t.*)*\n\t.* burn")
        self.assertEqual(theirs.stderr, "")
        # perf 6.1 shows call chains here only if every event has them.
        self.assertIn("sleeper[", self.sh("perf sched timehist").stdout)

    def test_nothing_of_the_stack_or_of_other_registers_is_stored(self):
        self.sh("tracemill record -- sleeper secret 20")
        self.assert_stacks("do_select;.*;keep_secret;", 1, self.stacks())
        self.assertNotIn(b"hush", Path("perf.data").read_bytes())
        # perf's own recordings show that there was something to leave out.
        for method in "fp", "dwarf":
            options = f"-N -o perf.data -e sched:sched_switch --call-graph {method}"
            self.sh(f"perf record {options} sleeper secret 20")
            self.assertIn(b"hushhush", Path("perf.data").read_bytes())

    def test_frame_pointers_take_over_where_the_copy_ends(self):
        self.sh("tracemill record -- sh -c 'deep-sleeper deep 10; deep-sleeper jit 10'")
        stacks = self.stacks("deep-sleeper")
        self.assert_stacks(";shop::nap;(descend;){20}deep;main;", 1, stacks)
        self.assert_stacks(";shop::nap;JS:serve app.js:3;interpret;main;", 1, stacks)

    def test_no_stacks_gives_the_light_recording(self):
        self.sh("tracemill record --no-stacks -- sleeper nap 10")
        self.assertEqual(self.stacks(), [])
        counts = self.json("info")["counts"]
        self.assertTrue("sched:sched_switch" in counts and "sched:sched_waking" not in counts)


class Names(StacksTest):
    def container(self, arguments):
        """A command that runs a sleeper which the host has at no path, as pid 1."""
        Path("contain").write_text(
            "mkdir root; mount -t tmpfs none root; mkdir root/tmp\n"
            "cp -L --parents $(ldd /run/kit/sleeper | grep -o '/[^ ]*') root\n"
            f"cp /run/kit/sleeper root; exec chroot root /sleeper {arguments}\n"
        )
        return "unshare --mount --pid --kill-child sh contain"

    def test_a_container_is_named_from_its_own_files(self):
        recorder = self.recorder("")
        self.sh(self.container("jit 400"))
        self.finish(recorder)
        self.assert_stacks(";shop::nap;JS:serve app.js:3;interpret;main;", 100, self.stacks())

    def test_a_containers_link_does_not_lead_to_a_file_of_the_host(self):
        outer = self.start(self.container("jit 0"))
        children = Path(f"/proc/{outer.pid}/task/{outer.pid}/children")
        own = Path(f"/proc/{until(children.read_text).strip()}/root/tmp/perf-1.map")
        line = until(lambda: own.exists() and own.read_text())
        Path("hosts.map").write_text(line.replace("JS:serve", "hush"))
        own.unlink()
        own.symlink_to(Path("hosts.map").resolve())
        self.sh("tracemill record -- sleeper nap 50")
        self.assert_stacks(r";shop::nap;\[unknown\];interpret;", 1, self.stacks())
        self.assertNotIn(b"hush", Path("perf.data").read_bytes())

    def test_a_deleted_program_and_one_that_ends_at_once_have_names(self):
        self.sh("cp /run/kit/sleeper deleted; cp /run/kit/deep-sleeper brief")
        self.sleeping("./deleted nap 0")
        Path("deleted").unlink()
        self.sh("tracemill record -- sh -c './brief nap 3; sleeper nap 50'")
        Path("brief").unlink()
        self.assert_stacks(NAP, 1, self.stacks("deleted"))
        self.assert_stacks(NAP, 1, self.stacks("brief"))

    def test_a_killed_recorder_has_stored_its_names(self):
        recorder = self.recorder("")
        self.sh("sleeper nap 10")
        until(lambda: Path("perf.data").exists() and b"4shop3nap" in Path("perf.data").read_bytes())
        run_for(0.5)
        recorder.kill()
        self.assert_stacks(NAP, 1, self.stacks(status=3))

    def test_the_flight_recorder_keeps_names_that_it_learnt_long_before(self):
        recorder = self.recorder("--keep 500ms --trigger wait>1h")
        self.sleeping("sleeper nap 0")
        run_for(3)
        self.assertIn("the trigger never fired", self.finish(recorder, signal.SIGUSR1))
        self.assertNotIn("/sleeper pid=", self.sh("tracemill print").stdout)
        sleeps = self.stacks()
        self.assert_stacks(NAP, max(len(sleeps), 1), sleeps)

    def test_a_block_device_is_named(self):
        self.sh("/run/guest/busybox insmod /run/guest/modules/*/kernel/drivers/block/loop.ko*")
        self.sh("truncate -s 1M disk")
        self.addCleanup(self.sh, "losetup -D; /run/guest/busybox rmmod loop")
        device = self.sh("losetup -f --show disk").stdout.strip()
        self.sh(f"tracemill record -- dd if={device} of=/dev/null iflag=direct count=5")
        lines = self.sh("tracemill print -e 'block:*' --json").stdout.splitlines()
        names = Counter(json.loads(line)["name"] for line in lines)
        for name in "bio_queue", "rq_issue", "rq_complete":
            self.assertGreaterEqual(names[f"block:block_{name}"], 5, names)
        self.assertIn(Path(device).name.encode() + b"\0", Path("perf.data").read_bytes())


class OtherTools(StacksTest):
    def test_perfs_registers_tell_a_mutex(self):
        self.sh("perf sched record -N -o perf.data --call-graph dwarf,512 sleeper mutex 10")
        stacks = self.json("explain --kallsyms /proc/kallsyms --name sleeper")["stacks"]
        locks = [stack["frames"] for stack in stacks if stack["on"] == "lock"]
        self.assertIn("futex_wait", locks[0], stacks)

    def test_perfs_call_chains_are_named_from_symfs(self):
        self.sh("perf sched record -N -o perf.data -g deep-sleeper deep 10")
        names = "--kallsyms /proc/kallsyms --symfs /"
        folded = self.sh(f"tracemill flame {names} --state idle -f folded -o -").stdout
        self.assertRegex(folded, r"deep-sleeper;\[idle\];.*main;deep;descend;.*do_nanosleep")

    def test_trace_cmd_with_stack_traces(self):
        self.sh("touch held")
        wait = "flock held sleep 1 & until ! flock -n held true; do :; done; flock held true"
        self.sh(f"trace-cmd record -b 20000 -e sched_switch -T -e sched_waking sh -c '{wait}'")
        stacks = self.json("explain trace.dat --name flock")["stacks"]
        locks = [stack["frames"] for stack in stacks if stack["on"] == "lock"]
        self.assertIn("locks_lock_inode_wait", locks[0], stacks)
