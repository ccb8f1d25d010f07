"""What the tests on a real kernel share."""

import contextlib
import json
import os
import re
import shlex
import signal
import subprocess
import tempfile
import time
import unittest
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CGROUPS = Path("/sys/fs/cgroup")
# A file for each test with that result, which outlasts the guest.
PASSED, FAILED = Path("/out/passed"), Path("/out/failed")
# This only ends a test that hangs. No test has a deadline, since a busy host would miss it.
MAX_TEST_S = 900
KERNEL = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
SPIN = 'taskset -c 1 sh -c "while :; do :; done"'
NOBODY = "setpriv --reuid 65534 --regid 65534 --clear-groups"

if not Path("/run/guest").exists():
    raise SystemExit("these tests change cgroups and kernel settings: run tests/guest/run")


def until(holds):
    while not (result := holds()):
        time.sleep(0.05)
    return result


def run_for(seconds):
    """Sleeps until the guest has run that long. A CPU that the host holds back stops the count."""

    def sleep_on_each_cpu():
        cpus = os.sched_getaffinity(0)
        for _ in range(round(seconds / 0.01 / len(cpus))):
            for cpu in cpus:
                os.sched_setaffinity(0, [cpu])
                time.sleep(0.01)

    with ThreadPoolExecutor() as pool:
        pool.submit(sleep_on_each_cpu).result()


def kill_members(top):
    """Says whether `top` is empty. cgroup.kill would need Linux 5.14."""
    for members in top.rglob("cgroup.procs"):
        for pid in members.read_text().split():
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGKILL)
    return "populated 0" in (top / "cgroup.events").read_text()


def remove_cgroups():
    for top in filter(Path.is_dir, CGROUPS.iterdir()):
        until(lambda top=top: kill_members(top))
        for folder, _, _ in os.walk(top, topdown=False):
            os.rmdir(folder)


class GuestTest(unittest.TestCase):
    """Each test has a folder of its own, and leaves no process, cgroup or setting behind."""

    def run(self, result):
        before = len(result.failures + result.errors)
        self.has_failed = lambda: len(result.failures + result.errors) > before
        with tempfile.TemporaryDirectory(dir="/run") as folder:
            os.chdir(folder)
            os.chmod(".", 0o777)
            super().run(result)
            ((FAILED if self.has_failed() else PASSED) / self.id()).touch()
            if self.has_failed() and os.listdir():
                subprocess.call(["tar", "-czf", f"/out/{self.id()}.tar.gz", "."])

    def setUp(self):
        self.assertFalse((FAILED / self.id()).exists(), "it failed in an earlier guest")
        if (PASSED / self.id()).exists():
            self.skipTest("passed in an earlier guest")
        signal.signal(signal.SIGALRM, lambda *_: self.fail("it is stuck"))
        signal.alarm(MAX_TEST_S)
        self.started = time.monotonic()
        self.addCleanup(remove_cgroups)

    def tearDown(self):
        # The guest may die in the cleanups, which must not earn a failure another try.
        if self.has_failed():
            (FAILED / self.id()).touch()
        signal.alarm(MAX_TEST_S)
        print(f"{time.monotonic() - self.started:.0f} s ", end="", flush=True)

    def sh(self, script, status=0):
        done = subprocess.run(["bash", "-c", script], capture_output=True, text=True, check=False)
        self.assertEqual(done.returncode, status, f"{script}\n{done.stdout}{done.stderr}")
        return done

    def json(self, arguments, status=0):
        return json.loads(self.sh(f"exec tracemill {arguments} --json", status).stdout)

    def start(self, command):
        process = subprocess.Popen(shlex.split(command), stderr=subprocess.PIPE, text=True)
        self.enterContext(process)
        self.addCleanup(process.kill)
        return process

    def start_saying(self, command, words):
        """Starts a command, and waits until it says `words`. Returns it, and what it has said."""
        process, said = self.start(command), ""
        while words not in said:
            said += (line := process.stderr.readline())
            self.assertTrue(line, said)
        return process, said

    def recorder(self, arguments):
        return self.start_saying(f"tracemill record {arguments}", "tracemill: recording")[0]

    def finish(self, process, number=signal.SIGINT):
        process.send_signal(number)
        said = process.stderr.read()
        self.assertEqual(process.wait(), 0, said)
        return said

    def set(self, path, value):
        self.addCleanup(Path(path).write_text, Path(path).read_text())
        Path(path).write_text(str(value))

    def member(self, cgroup, command):
        """Starts a command in a cgroup, which is made if need be."""
        (CGROUPS / cgroup).mkdir(exist_ok=True)
        members = CGROUPS / cgroup / "cgroup.procs"
        process = self.start(f"sh -c 'echo $$ >{members}; exec {command}'")
        until(lambda: str(process.pid) in members.read_text().split())
        return process

    def monitor(self, prefix=""):
        """Starts a monitor on a free port. Returns it, its address, and what it has said."""
        process, said = self.start_saying(f"{prefix} tracemill monitor --listen 0", "serving")
        return process, said.split()[-1], said


def scrape(address):
    with urllib.request.urlopen(address) as answer:
        return answer.read().decode()


def samples(text, cgroup):
    """The values of a cgroup's metrics, each by its short name and its other labels' values."""
    found = re.findall(
        rf'^tracemill_cgroup_(\w+){{(.*)id="{re.escape(cgroup)}"}} (.*)', text, re.MULTILINE
    )
    return {(name, *re.findall('"(.*?)"', rest)): float(value) for name, rest, value in found}
