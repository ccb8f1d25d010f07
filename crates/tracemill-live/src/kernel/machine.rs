//! What takes CPU time from every cgroup: a hypervisor, real-time threads and sched_ext.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};

use tracemill_model::Quota;

/// Each online CPU's steal time since the machine started, in nanoseconds.
pub fn steal() -> Vec<(u32, u64)> {
    let Ok(file) = File::open("/proc/stat") else { return Vec::new() };
    let tick_ns = 1_000_000_000 / rustix::param::clock_ticks_per_second();
    let lines = BufReader::new(file).lines().map_while(Result::ok);
    let lines = lines.take_while(|line| line.starts_with("cpu"));
    lines.filter_map(|line| parse_steal(&line, tick_ns)).collect()
}

fn parse_steal(line: &str, tick_ns: u64) -> Option<(u32, u64)> {
    let (cpu, times) = line.strip_prefix("cpu")?.split_once(' ')?;
    Some((cpu.parse().ok()?, times.split(' ').nth(7)?.parse::<u64>().ok()?.checked_mul(tick_ns)?))
}

/// The limit on real-time threads: `None` if it cannot be read, `Some(None)` if there is none.
pub fn rt_limit() -> Option<Option<Quota>> {
    let read = |name| fs::read_to_string(format!("/proc/sys/kernel/sched_rt_{name}_us")).ok();
    parse_rt_limit(&read("runtime")?, &read("period")?)
}

fn parse_rt_limit(runtime: &str, period: &str) -> Option<Option<Quota>> {
    let [runtime, period] = [runtime, period].map(|text| text.trim().parse::<i32>().ok());
    let (runtime, period) = (runtime?, period?);
    let ns = |us| us as u64 * 1000;
    Some(
        (0..period)
            .contains(&runtime)
            .then(|| Quota { quota_ns: ns(runtime), period_ns: ns(period) }),
    )
}

/// The name of the sched_ext scheduler that is loaded.
pub fn sched_ext() -> Option<String> {
    let read = |name| fs::read_to_string(format!("/sys/kernel/sched_ext/{name}")).ok();
    read("state").filter(|state| state.trim() == "enabled")?;
    Some(read("root/ops")?.trim().into())
}

#[test]
fn the_line_for_all_cpus_is_no_cpu() {
    let lines = ["cpu  1 2 3 4 5 6 7 8 9 10", "cpu12 1 2 3 4 5 6 7 8 9 10"];
    assert_eq!(lines.map(|line| parse_steal(line, 10)), [None, Some((12, 80))]);
}

#[test]
fn a_runtime_as_long_as_its_period_is_no_limit() {
    let limits = ["950\n", "1000\n", "-1\n", ""].map(|runtime| parse_rt_limit(runtime, "1000\n"));
    let limit = Quota { quota_ns: 950_000, period_ns: 1_000_000 };
    assert_eq!(limits, [Some(Some(limit)), Some(None), Some(None), None]);
}
