//! Random hosts, shaped like a Kubernetes node: pods of containers, with quotas on either.

use super::{Cgroup, Host, Load, MS, Policy, Quota, Task};
use crate::simulator::random::Random;

impl Host {
    /// The host of `seed`.
    pub fn seeded(seed: u64) -> Self {
        let random = &mut Random(seed);
        let (has_cpu_max, has_cpu_stat) =
            random.pick(&[(false, false), (false, false), (true, true), (true, false)]);
        let mut host = Self {
            seed,
            cpus: random.pick(&[1, 2, 2, 4]),
            tick_ns: random.pick(&[MS, 4 * MS, 4 * MS, 10 * MS]),
            duration_ns: 2_000 * MS,
            cgroups: Vec::new(),
            tasks: Vec::new(),
            has_cpu_max,
            has_cpu_stat,
        };
        let has_offsets = random.one_in(2);
        for pod in 0..2 + random.below(2) {
            let pod = format!("/pod-{pod}");
            let quota = random.one_in(4).then(|| quota(random, has_offsets));
            host.add_cgroup(random, &pod, quota);
            for container in 0..random.pick(&[1, 1, 2]) {
                let path = format!("{pod}/app-{container}");
                let quota = random.one_in(2).then(|| self::quota(random, has_offsets));
                host.add_cgroup(random, &path, quota);
                host.add_tasks(random, &path);
            }
        }
        if random.one_in(5) {
            // Its period may be that of a quota, which makes its bursts look like throttling.
            let period_ns = random.pick(&[10, 50, 100]) * MS;
            let load = Load::Periodic { run_ns: period_ns * (1 + random.below(6)) / 10, period_ns };
            host.add_cgroup(random, "/audio", None);
            let policy = Policy::Fifo(1 + random.below(99) as u32);
            host.tasks.push(Task { cgroup: "/audio".into(), policy, cpu: Some(0), load });
        }
        host
    }

    fn add_cgroup(&mut self, random: &mut Random, path: &str, quota: Option<Quota>) {
        let weight = random.pick(&[10, 40, 100, 100, 100, 400]);
        self.cgroups.push(Cgroup { path: path.into(), weight, quota });
    }

    fn add_tasks(&mut self, random: &mut Random, cgroup: &str) {
        let cpu = random.one_in(3).then(|| random.below(self.cpus.into()) as u32);
        let (run_ns, rest_ns) = ((2 + random.below(20)) * MS, (10 + random.below(60)) * MS);
        let load = random.pick(&[
            Load::Hog,
            Load::Periodic { run_ns, period_ns: run_ns + rest_ns },
            Load::Bursty { run_ns, sleep_ns: rest_ns },
        ]);
        for _ in 0..random.pick(&[1, 1, 2, 4]) {
            let policy = Policy::Nice(random.pick(&[0, 0, 0, 0, -5, 10]));
            self.tasks.push(Task { cgroup: cgroup.into(), policy, cpu, load });
        }
    }
}

fn quota(random: &mut Random, has_offset: bool) -> Quota {
    let period_ns = random.pick(&[50, 100, 100, 100, 100, 200]) * MS;
    let quota_ns = period_ns * random.pick(&[10, 20, 20, 30, 50, 80, 150]) / 100;
    Quota { quota_ns, period_ns, offset_ns: if has_offset { random.below(period_ns) } else { 0 } }
}
