"""`monitor` as a service. test_scenarios.py checks its figures."""

import re
import socket
import time
from itertools import pairwise
from pathlib import Path
from urllib.parse import urlsplit

from support import CGROUPS, NOBODY, ROOT, GuestTest, samples, scrape, until


class Monitor(GuestTest):
    def test_memory_is_flat_while_cgroups_come_and_go_and_a_client_is_stuck(self):
        monitor, address, _ = self.monitor()
        stuck = self.enterContext(socket.create_connection(("127.0.0.1", urlsplit(address).port)))
        stuck.send(b"GET /met")
        (CGROUPS / "churn").mkdir()
        (CGROUPS / "churn/cgroup.subtree_control").write_text("+cpu")

        def resident_kib():
            return int(
                re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{monitor.pid}/status").read_text())[1]
            )

        sizes = []
        for _ in range(10):
            began = time.monotonic()
            self.sh(f"demo churn {CGROUPS}/churn 2000")
            # A removed cgroup is kept for up to seven seconds, so the pace sets how many are held.
            time.sleep(max(0, began + 2 - time.monotonic()))
            sizes.append(resident_kib())
        text = scrape(address)
        self.assertTrue(10 < text.count('run_seconds_total{id="/churn/') <= 1000)
        Path("/out/metrics").write_text(text)
        self.assertIn("tracemill_lost_events_total 0\n", text)
        print(f"{sizes} KiB ", end="")
        # A leak grows in every round. A faster pace only raises the peak now and then.
        self.assertLess(min(after - before for before, after in pairwise(sizes[3:])), 32, sizes)
        self.assertLess(sizes[-1] - sizes[4], 1024, sizes)
        until(lambda: "/churn/" not in scrape(address))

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
        self.member("busy", 'timeout 20 sh -c "while :; do :; done"')
        printed = self.sh("tracemill monitor --interval 1s -d 1.5s --cgroup busy").stdout
        self.assertEqual(len(re.findall("^/busy ", printed, re.MULTILINE)), 2, printed)

    def test_a_removed_cgroups_throttling_is_not_taken_for_an_idle_cpu(self):
        _, address, _ = self.monitor()
        (CGROUPS / "brief").mkdir()
        (CGROUPS / "brief/cpu.max").write_text("10000 100000")
        spin = f"echo $$ >{CGROUPS}/brief/cgroup.procs; while :; do :; done"
        self.sh(f"timeout 1.9 sh -c '{spin}'; rmdir {CGROUPS}/brief")
        # The next reading of the counters is within a second, and the row stays for four more.
        time.sleep(2.5)
        series = samples(scrape(address), "/brief")
        throttled, unknown, idle = (
            series["waiting_seconds_total", cause] for cause in ("throttled", "unknown", "idle")
        )
        print(f"{throttled=:.2f} {unknown=:.2f} {idle=:.2f} ", end="")
        self.assertGreater(throttled + unknown, 1.2)
        self.assertLess(idle, 0.1)
