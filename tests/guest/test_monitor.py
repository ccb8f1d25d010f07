"""`monitor` as a service. test_scenarios.py checks its figures."""

import re
import socket
import statistics
import time
from pathlib import Path
from urllib.parse import urlsplit

from support import CGROUPS, NOBODY, ROOT, GuestTest, run_for, samples, scrape, until

# Cgroups. Their 5,000 threads fill the table of tasks to the size at which it is renewed.
BURST = 1000
# Keeping as little as its id would cost eight bytes for each cgroup.
MAX_BYTES = 4


class Monitor(GuestTest):
    def test_memory_is_flat_while_cgroups_and_threads_come_and_go_and_a_client_is_stuck(self):
        # The threads' caches of freed blocks would count as in use.
        preload = "env LD_PRELOAD=/run/kit/heap.so GLIBC_TUNABLES=glibc.malloc.tcache_count=0"
        _, address, _ = self.monitor(preload)
        stuck = self.enterContext(socket.create_connection(("127.0.0.1", urlsplit(address).port)))
        stuck.send(b"GET /met")
        (CGROUPS / "churn").mkdir()
        (CGROUPS / "churn/cgroup.subtree_control").write_text("+cpu")

        # Tables keep the size that the fastest churn has needed. So the later bursts go at half
        # the first one's pace, or a host that becomes less busy would look like a leak.
        pace_us = 0

        def heap_after(bursts):
            nonlocal pace_us
            for _ in range(bursts):
                began = time.monotonic()
                self.sh(f"demo churn {CGROUPS}/churn {BURST} {pace_us}")
                pace_us = pace_us or round(2e6 * (time.monotonic() - began) / BURST)
                text = until(lambda: "/churn/" in (text := scrape(address)) and text)
                Path("/out/metrics").write_text(text)
                self.assertIn("tracemill_lost_events_total 0\n", text)
                while "/churn/" in scrape(address):
                    run_for(0.5)
            # A removed cgroup is held for up to two seconds longer than it is shown.
            run_for(3)
            return statistics.median(map(int, Path("heap").read_text().split("\n")[-10:-1]))

        # Each phase has as many cgroups as all before it. So a leak grows in every phase, even in
        # a table that doubles, while a buffer that a slow host has enlarged grows in one.
        # The heap varies by tens of KB, so it takes thousands of cgroups to measure a few bytes.
        before, growth = heap_after(2), []
        for bursts in 2, 4, 8:
            after = heap_after(bursts)
            growth.append((after - before) / (bursts * BURST))
            before = after
            if growth[-1] < MAX_BYTES:
                break
        print(f"{growth} bytes a cgroup ", end="")
        self.assertLess(min(growth), MAX_BYTES, growth)

    def test_it_works_with_the_rights_and_mounts_of_the_deployment_files(self):
        self.member("service", 'sh -c "while sleep 0.1; do :; done"')
        unit = (ROOT / "deploy/tracemill-monitor.service").read_text()
        names = re.search("AmbientCapabilities=(.*)", unit)[1].lower().split()
        capabilities = ",".join(name.replace("cap_", "+") for name in names)
        as_unit = f"{NOBODY} --inh-caps {capabilities} --ambient-caps {capabilities}"
        Path("pod").write_text(f"""
            mkdir host {CGROUPS}/pod; mount -o bind,ro {CGROUPS} host
            echo $$ >{CGROUPS}/pod/cgroup.procs
            exec unshare --cgroup --pid --fork --kill-child --mount-proc sh -c '
                umount {CGROUPS}; mount -t cgroup2 none {CGROUPS}
                exec setpriv --bounding-set -all,+perfmon,+sys_admin,+ipc_lock "$@"' - "$@"
        """)
        for prefix in as_unit, "unshare --mount sh pod":
            _, address, said = self.monitor(prefix)
            self.assertEqual(len(said.splitlines()), 1, said)
            until(lambda a=address: samples(scrape(a), "/service").get(("run_seconds_total",)))

    def test_without_a_port_it_prints_tables(self):
        self.member("busy", 'sh -c "while :; do :; done"')
        printed = self.sh("tracemill monitor --interval 1s -d 1.5s --cgroup busy").stdout
        self.assertEqual(len(re.findall("^/busy ", printed, re.MULTILINE)), 2, printed)

    def test_a_removed_cgroups_throttling_is_not_taken_for_an_idle_cpu(self):
        _, address, _ = self.monitor()
        (CGROUPS / "brief").mkdir()
        (CGROUPS / "brief/cpu.max").write_text("10000 100000")
        spin = f"echo $$ >{CGROUPS}/brief/cgroup.procs; while :; do :; done"
        stat = self.sh(
            f"timeout 1.9 sh -c '{spin}'; echo \"$(<{CGROUPS}/brief/cpu.stat)\"; rmdir {CGROUPS}/brief"
        ).stdout
        kernel = int(re.search(r"throttled_usec (\d+)", stat)[1]) / 1e6
        # The last scrape that has the row gives its final figures.
        series = until(lambda: samples(scrape(address), "/brief"))
        while latest := samples(scrape(address), "/brief"):
            series = latest
            run_for(0.1)
        throttled, unknown = (
            series["waiting_seconds_total", cause] for cause in ("throttled", "unknown")
        )
        print(f"{throttled=:.2f} {unknown=:.2f} {kernel=:.2f} ", end="")
        self.assertGreater(kernel, 0)
        self.assertGreater(throttled + unknown, 0.95 * kernel)
