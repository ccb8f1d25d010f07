"""The stored throttle events and timers agree with `cpu.stat`, and `explain` blames the quota."""

import json
import unittest
from collections import Counter
from pathlib import Path

import notes
from notes import Notes
from support import CGROUPS, KERNEL
from test_scenarios import Scenario

# It is innocent: it gets the CPU when the victim is throttled, and hardly otherwise.
HOG = "load batch 1 ./demo hog hog 1; weight batch 5"
BUSY = f"load shop/api 1 ./demo periodic victim 1 20000 18000; {HOG}; quota shop/api 20000 100000"
HIDE_BTF = "mount -t tmpfs none /sys/kernel/btf"


def events(printed, *names):
    return [event for event in map(json.loads, printed) if event.get("name") in names]


class Throttling(Scenario):
    def check(self, script, quota="/shop/api", has_probes=True, has_timers=True):
        counts = self.stage(script)
        printed = self.sh("tracemill print res/perf.data --format json").stdout.splitlines()
        symbols = {note.text: note.words[0] for note in Notes("res/perf.data").tagged(notes.SYMBOL)}
        timers = events(printed, "timer:hrtimer_expire_entry")
        function = symbols.get("sched_cfs_period_timer")
        refills = [timer["time_ns"] for timer in timers if timer["fields"]["function"] == function]
        periods, throttled = (
            round(1e6 * counts[quota, key]) for key in ("nr_periods", "nr_throttled")
        )
        self.assertGreater(throttled, 0)
        self.assertEqual(bool(refills), has_timers)
        self.assertLessEqual(len(refills), periods)

        spans = self.spans(printed, quota)
        self.assertEqual(bool(spans), has_probes)
        if has_probes:
            ours, theirs = sum(b - a for a, b in spans) / 1e9, counts[quota, "throttled_usec"]
            print(f"events {ours / theirs - 1:+.1%} ", end="")
            self.assertGreater(ours, 0.97 * theirs - 0.02)
            # From 6.18, cpu.stat counts only from when a thread has stopped.
            if KERNEL < (6, 18):
                self.assertLess(ours, 1.03 * theirs + 0.02)
        if has_probes and has_timers:
            # A timer that the host has delayed fires once for several periods.
            inside = sum(any(a < at < b for a, b in spans) for at in refills)
            self.assertTrue(inside - 1 <= throttled <= inside + 1 + periods - len(refills), inside)

        verdict = self.json("explain res/perf.data --cgroup /shop/api")["verdict"]
        self.assertEqual((verdict["cause"], verdict["by"]), ("throttled", quota))
        self.assertEqual(verdict["advice"], ["raise_quota"])

    def spans(self, printed, cgroup):
        """Each stretch for which `cgroup` was throttled on some CPU."""
        wanted, starts, spans = (CGROUPS / cgroup[1:]).stat().st_ino, {}, []
        for event in events(printed, "tracemill:throttle", "tracemill:unthrottle"):
            cpu = event["fields"]["rq_cpu"]
            if event["fields"]["cgroup_id"] != wanted:
                continue
            self.assertEqual(cpu in starts, event["name"] == "tracemill:unthrottle", event)
            if cpu in starts:
                spans.append((starts.pop(cpu), event["time_ns"]))
            else:
                starts[cpu] = event["time_ns"]
        return spans

    def test_many_threads_wake_while_throttled(self):
        self.check(
            f"load shop/api 1 ./demo periodic victim 12 30000 2000; {HOG}; quota shop/api 20000 100000"
        )

    def test_a_parents_quota_on_two_cpus(self):
        self.check(
            f"load shop/api 0,1 ./demo periodic victim 6 30000 3000; {HOG}; quota shop 30000 100000",
            "/shop",
        )
        printed = self.sh("tracemill print res/perf.data --format json").stdout.splitlines()
        self.assertEqual(len(self.spans(printed, "/shop/api")), len(self.spans(printed, "/shop")))

    @unittest.skipIf(KERNEL < (5, 14), "it needs cpu.max.burst")
    def test_a_burst(self):
        self.check("""
            load shop/api 1 ./demo periodic victim 1 100000 5000 4 120000
            quota shop/api 25000 100000; echo 15000 >$CG/shop/api/cpu.max.burst""")
        self.assertEqual(Notes("res/perf.data").settings("/shop/api")["burst_ns"], "15000000")

    def test_hidden_addresses(self):
        self.set("/proc/sys/kernel/kptr_restrict", 2)
        self.check(BUSY, has_timers=KERNEL >= (6, 4))
        theirs = self.sh("perf script -i res/perf.data -F event").stdout.splitlines()
        self.assertEqual(
            Counter(line.strip(" :") for line in theirs), self.json("info res/perf.data")["counts"]
        )

    def test_hidden_addresses_and_no_probes(self):
        self.set("/proc/sys/kernel/kptr_restrict", 2)
        self.sh(HIDE_BTF)
        self.addCleanup(self.sh, "umount /sys/kernel/btf")
        self.check(BUSY, has_probes=False, has_timers=KERNEL >= (6, 4))
        self.assertIn("no BTF" if KERNEL >= (6, 4) else "kptr_restrict=1", Path("log").read_text())

    @unittest.skipIf(KERNEL >= (6, 12), "Debian's kernel has no such timer")
    def test_the_real_time_limit_has_its_timer(self):
        self.stage("load shop/api 1 chrt -f 1 ./demo periodic mixer 1 10000 1000")
        (function,) = (
            n.words[0] for n in Notes("res/perf.data").tagged(notes.SYMBOL, "sched_rt_period_timer")
        )
        self.assertIn(
            f'"function":{function}', self.sh("tracemill print res/perf.data --format json").stdout
        )
