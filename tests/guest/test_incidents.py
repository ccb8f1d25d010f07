"""Real programs, healthy and then with a planted fault: `explain` must name the fault."""

import contextlib
import os
import socket
from collections import Counter
from pathlib import Path

from support import CGROUPS, NOBODY, ROOT, SPIN, GuestTest, remove_cgroups, run_for, until

INCIDENTS = ROOT / "tests/guest/incidents"
ACTOR = f"python3 -BIS {INCIDENTS}/actors.py"
# Advice for a thread that waits for a CPU, which is no help to one that does not.
CPU_ADVICE = {"add_cpus", "widen_affinity", "raise_weight", "limit_idle_states", "spread_load"}
# With less waiting than this, `explain` must blame nothing.
SMALL_WAIT_NS = 20_000_000


def waited_ns(cgroup):
    """How long each thread of a cgroup has waited for a CPU, by the kernel's count."""
    threads = (CGROUPS / cgroup.lstrip("/") / "cgroup.threads").read_text().split()
    waits = {}
    for tid in threads:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            waits[tid] = int(Path(f"/proc/{tid}/schedstat").read_text().split()[1])
    return Counter(waits)


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Incident(GuestTest):
    def setUp(self):
        super().setUp()
        # A server has CPU 1 to itself. Beside the load and the recorder it would not be healthy.
        self.addCleanup(os.sched_setaffinity, 0, os.sched_getaffinity(0))
        os.sched_setaffinity(0, [0])

    def ready(self, cgroup, command):
        """Starts a command in a cgroup, and waits until it says that it is ready."""
        process = self.member(cgroup, command)
        self.assertEqual(process.stderr.readline(), "ready\n")
        return process

    def serve(self, cgroup, command, is_up):
        process = self.member(cgroup, f"taskset -c 1 {command} >{cgroup}.log 2>&1")
        until(lambda: process.poll() is not None or is_up())
        self.assertIsNone(process.poll(), Path(f"{cgroup}.log").read_text())

    def stop(self, process):
        process.kill()
        process.wait()

    def record(self, name):
        self.sh(f"tracemill record -d 3s -o {name}.data")

    def explain(self, name, cgroup):
        """The documents for a cgroup, and for no subject."""
        return [self.json(f"explain {name}.data {it}") for it in (f"--cgroup {cgroup}", "")]

    def assert_healthy(self, cgroup):
        before = waited_ns(cgroup)
        self.record("healthy")
        waited = (waited_ns(cgroup) - before).total()
        print(f"waited {waited / 1e6:.0f} ms ", end="")
        own, machine = self.explain("healthy", cgroup)
        listed = [victim for victim in machine["victims"] if victim["cgroup"] == cgroup]
        with self.subTest("healthy"):
            for verdict in (document["verdict"] for document in [own, *listed]):
                self.assertIsNotNone(verdict)
                self.assertNotEqual(verdict["cause"], "blocked", verdict)
                # A busy host adds real waits for a CPU, which the kernel counts too.
                if waited < SMALL_WAIT_NS:
                    self.assertEqual(verdict["cause"], "none", verdict)

    def assert_blocked(self, cgroup, on, advice, **root):
        """`on` has the classes that are true. Only the load may rank above the victim."""
        self.record("incident")
        own, machine = self.explain("incident", cgroup)

        def check(verdict):
            self.assertIsNotNone(verdict)
            self.assertEqual(verdict["cause"], "blocked", verdict)
            self.assertEqual({key: verdict["root"].get(key) for key in root}, root, verdict)
            self.assertIn(verdict["on"], on, verdict)
            self.assertEqual(verdict["advice"][:1], [advice], verdict)
            self.assertFalse(CPU_ADVICE.intersection(verdict["advice"]), verdict)

        with self.subTest("by cgroup"):
            check(own["verdict"])
        with self.subTest("with no subject"):
            ranked = [victim for victim in machine["victims"] if victim["cgroup"] != "/load"]
            names = [victim["subject"] for victim in machine["victims"]]
            self.assertEqual([victim["cgroup"] for victim in ranked[:1]], [cgroup], names)
            check(ranked[0]["verdict"])


class Postgres(Incident):
    # Making a cluster is slow under emulation, so the tests copy one.
    TEMPLATE = Path("/run/cluster")
    ADDRESS = "-h 127.0.0.1 -U nobody postgres"

    def setUp(self):
        super().setUp()
        self.bin = max(Path("/usr/lib/postgresql").glob("*/bin"))
        if not self.TEMPLATE.exists():
            self.sh(f"{NOBODY} {self.bin}/initdb --no-sync --no-locale --wal-segsize 1 data")
            self.sh(f"mv data {self.TEMPLATE}")
        self.sh(f"cp -a {self.TEMPLATE} data")

    def sql(self, statement):
        return self.sh(f'{self.bin}/psql -Atc "{statement}" {self.ADDRESS}').stdout.strip()

    def start_database(self):
        settings = "-h 127.0.0.1 -k $PWD -c shared_buffers=16MB -c jit=off -c autovacuum=off"
        state = Path("data/postmaster.pid")
        self.serve(
            "db",
            f"{NOBODY} {self.bin}/postgres -D data {settings}",
            lambda: state.exists() and "ready" in state.read_text(),
        )
        self.sql("CREATE TABLE stock AS SELECT generate_series(0, 3) id, 0 sold")

    def start_clients(self, clients, pause_ms):
        """Each updates a row of its own."""
        self.sql("UPDATE stock SET sold = 0")
        Path("sell.sql").write_text(
            f"UPDATE stock SET sold = sold + 1 WHERE id = :client_id;\n\\sleep {pause_ms} ms\n"
        )
        options = f"-n -M prepared -f sell.sql -c {clients} -T 3600"
        load = self.member("load", f"{self.bin}/pgbench {options} {self.ADDRESS} >/dev/null")
        # The first statements of a session are slow, as they fill its caches.
        until(lambda: self.sql("SELECT count(*) FROM stock WHERE sold > 2") == str(clients))
        return load

    def mount_slow_disk(self):
        """Mounts ./disk, on a device that takes 50 ms a request."""
        ext4 = "lib/**/crc16", "crypto/crc32c_generic", "fs/mbcache", "fs/jbd2/jbd2", "fs/ext4/ext4"
        null_blk = "drivers/block/null_blk/null_blk memory_backed=1 gb=1 irqmode=2"
        for module in *ext4, "fs/configfs/configfs", f"{null_blk} completion_nsec=50000000":
            path, _, options = module.partition(" ")
            # Some kernels have some of them built in.
            for file in Path("/run/guest/modules").glob(f"*/kernel/{path}.ko*"):
                if f"\n{Path(path).name} " not in "\n" + Path("/proc/modules").read_text():
                    self.sh(f"/run/guest/busybox insmod {file} {options}")
        self.addCleanup(self.sh, "/run/guest/busybox rmmod null_blk")
        self.sh("mkfs.ext4 -q -b 4096 -E nodiscard,lazy_itable_init=0 /dev/nullb0 32M")
        self.sh("mkdir disk; mount /dev/nullb0 disk")
        self.addCleanup(self.sh, "umount disk")
        self.addCleanup(remove_cgroups)

    def test_a_slow_disk(self):
        self.mount_slow_disk()
        self.sh("mv data/pg_wal disk; ln -s ../disk/pg_wal data; sync -f disk")
        self.start_database()
        self.start_clients(1, pause_ms=50)
        self.assert_blocked("/db", ["disk"], "check_storage", cause="disk", by="nullb0", limit=None)

    def test_a_row_lock_whose_holder_is_throttled(self):
        self.start_database()
        load = self.start_clients(1, pause_ms=400)
        self.assert_healthy("/db")
        self.stop(load)
        self.start_clients(4, pause_ms=50)
        Path("restock.sql").write_text(
            "DO $$ BEGIN LOOP UPDATE stock SET sold = sold + 1;"
            " PERFORM count(*) FROM generate_series(1, 40000);"
            " COMMIT; PERFORM pg_sleep(0.1); END LOOP; END $$"
        )
        self.member("load", f"{self.bin}/psql -f restock.sql {self.ADDRESS}")
        holder = until(lambda: self.sql("SELECT pid FROM pg_stat_activity WHERE query ~ '^DO'"))
        (jobs := CGROUPS / "jobs").mkdir()
        (jobs / "cpu.max").write_text("10000 100000")
        (jobs / "cgroup.procs").write_text(holder)
        self.assert_blocked(
            "/db", ["lock"], "raise_quota", cause="throttled", by="/jobs", thread="postgres"
        )


class Redis(Incident):
    def start_cache(self, value_size):
        # Pages count against the cgroup that reads them first, and it could free those.
        self.sh(
            "cat /usr/bin/redis-server $(ldd /usr/bin/redis-server | grep -o '/[^ ]*') >/dev/null"
        )
        self.serve("cache", 'redis-server --bind 127.0.0.1 --save ""', lambda: is_listening(6379))
        self.ready("load", f"{ACTOR} producer 6379 {value_size}")

    def test_memory_high(self):
        self.start_cache(value_size=262144)
        # The penalty grows with the share by which it is over. Ballast keeps that steady.
        self.sh(f"redis-cli SETRANGE ballast {128 << 20} x")
        self.assert_healthy("/cache")
        used = int((CGROUPS / "cache/memory.current").read_text())
        (CGROUPS / "cache/memory.high").write_text(str(used * 92 // 100))
        self.assert_blocked(
            "/cache",
            ["reclaim"],
            "raise_memory_limit",
            cause="reclaim",
            by="/cache",
            limit="memory.high",
        )

    def test_a_frozen_cgroup(self):
        self.start_cache(value_size=10)
        self.ready("backup", f"{ACTOR} snapshot {CGROUPS}/cache/cgroup.freeze")
        self.assert_blocked(
            "/cache", ["frozen"], "stop_freezing", cause="frozen", by="/cache", thawed_by="snapshot"
        )


class Others(Incident):
    def test_nginx_in_front_of_a_slow_backend(self):
        self.ready("backend", f"{ACTOR} backend 8081")
        nginx = f"nginx -e stderr -p $PWD -c {INCIDENTS}/nginx.conf"
        self.serve("proxy", nginx, lambda: is_listening(8080))
        browser = self.ready("load", f"{ACTOR} browser 8080 /0")
        self.assert_healthy("/proxy")
        self.stop(browser)
        self.ready("load", f"{ACTOR} browser 8080 /300")
        self.assert_blocked(
            "/proxy",
            ["socket", "reply"],
            "check_wakers",
            cause="timer",
            by="/backend",
            thread="backend",
        )

    def test_the_gil(self):
        app = self.ready("app", f"taskset -c 1 {ACTOR} app")
        self.assert_healthy("/app")
        self.stop(app)
        self.ready("app", f"taskset -c 0,1 {ACTOR} app report")
        self.assert_blocked(
            "/app",
            ["lock"],
            "shorten_critical_section",
            cause="running",
            by="/app",
            thread="report",
        )

    def test_a_mutex_whose_holder_is_starved(self):
        indexer = self.ready("api", "indexer 1")
        self.assert_healthy("/api")
        self.stop(indexer)
        # Its work must outlast a time slice, or it never waits while it holds the lock.
        self.ready("api", "indexer 100")
        self.member("batch", SPIN)
        (CGROUPS / "batch/cpu.weight").write_text("500")
        self.assert_blocked(
            "/api", ["lock"], "limit_neighbour", cause="neighbour", by="/batch", thread="sh"
        )


class Trigger(Incident):
    def test_blocked_time_fires_it_and_idle_time_does_not(self):
        # Its threads sleep for longer than the trigger's time, and never meet at the lock.
        self.ready("api", "indexer 0")
        recorder = self.recorder("--cgroup /api --keep 1s --trigger blocked>100ms")
        run_for(2)
        self.assertIsNone(recorder.poll())
        # This one never lets go, so the sleep must be noticed before it ends.
        self.ready("api", "indexer 1e9")
        self.assertIn("triggered: worker", recorder.stderr.read())
        self.assertEqual(recorder.wait(), 0)
        explained = self.json("explain --cgroup /api")
        self.assertEqual([part["on"] for part in explained["blocked"][:1]], ["lock"], explained)
        self.assertGreaterEqual(explained["blocked_ns"], 100e6)
        self.assertIn("add_entry", explained["stacks"][0]["frames"])
        self.assertEqual(explained["verdict"]["cause"], "blocked", explained["verdict"])
