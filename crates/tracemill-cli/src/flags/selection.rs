//! Which times, CPUs and threads.

use std::ops::RangeInclusive;

use clap::Args;
use tracemill::filter::{self, Subject, Time};
use tracemill::sched::Coverage;

#[derive(Args, Clone)]
pub struct Selection {
    /// From this time: seconds as printed, +1.5s from the start, or wall-clock time
    #[arg(long, value_name = "TIME", help_heading = "Selection")]
    from: Option<Time>,
    /// Up to this time
    #[arg(long, value_name = "TIME", help_heading = "Selection")]
    to: Option<Time>,
    /// Only these CPUs, such as 0,4-7
    #[arg(short = 'C', long, value_name = "CPUS", value_delimiter = ',', value_parser = cpu_range, help_heading = "Selection")]
    cpu: Vec<RangeInclusive<u16>>,
    /// Only this cgroup and those below it, by its path or a unique part of that
    #[arg(long, value_name = "PATH", help_heading = "Selection")]
    cgroup: Vec<String>,
    /// Only these processes
    #[arg(short, long, value_delimiter = ',', help_heading = "Selection")]
    pid: Vec<u32>,
    /// Only these threads
    #[arg(short, long, value_delimiter = ',', value_parser = thread_id, help_heading = "Selection")]
    tid: Vec<u32>,
    /// Only threads with this name, in which * and ? are wildcards
    #[arg(long, value_name = "GLOB", help_heading = "Selection")]
    name: Vec<String>,
}

impl Selection {
    pub fn has_cpus(&self) -> bool {
        !self.cpu.is_empty()
    }

    /// The chosen times and CPUs again, each after a space, for a command that a report suggests.
    pub fn scope(&self, coverage: &Coverage) -> String {
        let from = self.from.iter().map(|_| format!(" --from {}ns", coverage.from_ns));
        let to = self.to.iter().map(|_| format!(" --to {}ns", coverage.to_ns));
        let cpus = self.cpu.iter().map(|cpus| format!(" --cpu {}-{}", cpus.start(), cpus.end()));
        from.chain(to).chain(cpus).collect()
    }
}

impl From<Selection> for filter::Selection {
    fn from(flags: Selection) -> Self {
        let Selection { from, to, cpu, cgroup: cgroups, pid: pids, tid: tids, name: names } = flags;
        let cpus = cpu.into_iter().flatten().map(u32::from).collect();
        Self { from, to, cpus, subject: Subject { tids, pids, names, cgroups } }
    }
}

/// RTEMS ids are printed in hexadecimal.
fn thread_id(text: &str) -> Result<u32, std::num::ParseIntError> {
    text.strip_prefix("0x").map_or_else(|| text.parse(), |digits| u32::from_str_radix(digits, 16))
}

fn cpu_range(text: &str) -> Result<RangeInclusive<u16>, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let range =
        first.trim().parse().ok().zip(last.trim().parse().ok()).map(|(first, last)| first..=last);
    range.filter(|range| !range.is_empty()).ok_or("write CPUs as in 0,4-7")
}
