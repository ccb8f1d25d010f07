//! The facts that are given for a verdict, a phrase each.

use std::fmt;

use tracemill_model::words::{counted, duration, grouped, percent};
use tracemill_model::{CpuSet, Policy, Resource, printable};

use super::blocked::calls;
use super::names::{cgroup, name};
use crate::sched::causes::blocked::roots::RootCause;
use crate::sched::causes::cause::Cause;
use crate::sched::findings::finding::{Evidence, UnknownCpu};

fn cpus(set: &CpuSet) -> String {
    format!("CPU{} {set}", if set.len() == 1 { "" } else { "s" })
}

/// The victim, or one of its threads.
fn its(thread: Option<&[u8]>) -> String {
    thread.map_or("it".into(), |thread| format!("its thread {}", name(thread)))
}

/// A kernel priority as `chrt` shows it.
fn realtime(prio: i16) -> String {
    match prio {
        -1 => "a SCHED_DEADLINE thread".into(),
        _ => format!("a real-time thread of priority {}", 99 - prio),
    }
}

impl fmt::Display for Evidence<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&match *self {
            Self::Quota(quota) => format!(
                "{} runs {} per {} period, then stops, in {} of {}",
                cgroup(&quota.cgroup),
                duration(quota.quota_ns),
                duration(quota.period_ns),
                quota.throttled_periods,
                counted(quota.periods, "period")
            ),
            Self::CpuStat(ns) => {
                format!("its cpu.stat counts {} throttled, summed over CPUs", duration(ns))
            }
            Self::QuotaUser(path, share) => {
                format!("{} used {} of that quota", cgroup(path), percent(share, 0))
            }
            Self::Burst(ns) => format!("its cpu.max.burst lets it save up {}", duration(ns)),
            Self::Held(held, None) => held.to_string(),
            Self::Held(held, Some(caused)) => format!("{held} but caused {}", percent(caused, 0)),
            Self::NotThrottled => "no CPU quota stopped it".into(),
            Self::NoQuota => "no CPU quota was active on the machine".into(),
            Self::NoRefills(timers) => format!(
                "its waits do not end when a quota is refilled ({} fired)",
                counted(timers as u64, "quota timer")
            ),
            Self::NoPattern => "its waits do not have the pattern of a CPU quota".into(),
            Self::SchedExt(scheduler) => {
                format!("the sched_ext scheduler {} chose who ran", printable(scheduler))
            }
            Self::Realtime(holder, prio) => format!("{} is {}", name(holder), realtime(prio)),
            Self::OwnRealtime(prio, limit) => {
                let limit = limit.filter(|_| prio >= 0).map(|limit| {
                    format!(
                        ", and those may run for {} in each {}",
                        duration(limit.quota_ns),
                        duration(limit.period_ns)
                    )
                });
                format!("it is {}{}", realtime(prio), limit.unwrap_or_default())
            }
            Self::Policy(thread, Policy::Idle) => {
                format!("{} is SCHED_IDLE, so nearly any other thread runs first", its(thread))
            }
            Self::Policy(thread, _) => {
                format!("{} is SCHED_BATCH, so it preempts nobody when it wakes", its(thread))
            }
            Self::Nice(thread, own, holder, other) => {
                format!("{} runs at nice {own}, and {} at {other}", its(thread), name(holder))
            }
            Self::Weights([(own, weight), (other, others)]) => {
                format!(
                    "{} has a cpu.weight of {weight}, and {} of {others}",
                    cgroup(own),
                    cgroup(other)
                )
            }
            Self::IdleCgroup(path) => {
                format!("{} has cpu.idle set, so nearly any other cgroup runs first", cgroup(path))
            }
            Self::Pinned(_, set, Some(path)) => {
                format!("it is pinned to {} by the cpuset of {}", cpus(set), cgroup(path))
            }
            Self::Pinned(thread, set, None) => {
                format!("{} is pinned to {}", its(thread), cpus(set))
            }
            Self::IdleElsewhere(share, ref only) => {
                let only =
                    only.as_ref().map(|set| format!("it waited only for {}, and ", cpus(set)));
                format!(
                    "{}another CPU was idle for {} of its waiting",
                    only.unwrap_or_default(),
                    percent(share, 0)
                )
            }
            Self::Steal(cpu, share) => {
                format!("the hypervisor took {} of CPU {cpu}", percent(share, 0))
            }
            Self::Pressure(path, resource, ns) => {
                let file = if resource == Resource::Memory { "memory" } else { "io" };
                format!("the {file}.pressure of {} counts {} stalled", cgroup(path), duration(ns))
            }
            Self::MemoryLimit(path, file, bytes) => {
                format!("{} has a {file} of {} MiB", cgroup(path), grouped(bytes.div_ceil(1 << 20)))
            }
            Self::IoLimit(path, of, name) => {
                let limits = [("rbps", of.read_bps), ("wbps", of.write_bps), ("riops", of.read_iops), ("wiops", of.write_iops)];
                let limits: String = limits.iter().filter_map(|(key, most)| Some(format!(" {key}={}", (*most)?))).collect();
                let device = name.map_or(format!("{}:{}", of.device.0, of.device.1), printable);
                format!("the io.max of {} for {device} is{limits}", cgroup(path))
            }
            Self::Stacks(ref stacks) => {
                let place = stacks[0].stack.place();
                let alike = stacks.iter().filter(|it| it.stack.place() == place);
                let ns = alike.fold(0u64, |sum, it| sum.saturating_add(it.ns));
                format!("it was blocked for {} in {}", duration(ns), place.unwrap_or_default())
            }
            Self::Gil => "that lock is Python's GIL".into(),
            Self::RootsCode(root) => {
                let verb = if root.cause == RootCause::Running { "ran" } else { "slept" };
                format!("{} mostly {verb} in {}", printable(root.via.as_deref().unwrap_or_default()), calls(&root.frames))
            }
            Self::Root(root, share) => format!("for another {}, {}", percent(share, 0), root.clause()),
            Self::IdleDevice => "the device had no request for most of that time, as under an io.max".into(),
            Self::AlsoBlocked(ns, on, root) => {
                let why = root.map(|root| format!(": {}", root.clause())).unwrap_or_default();
                format!("it was also blocked {} for {}{why}", on.phrase(), duration(ns))
            }
            Self::AlsoWaited(ns, top) => {
                let by = top.culprit().unwrap_or_default();
                let why = match top.cause {
                    Cause::Own => ", most of all behind its own threads".into(),
                    Cause::Neighbour | Cause::Realtime | Cause::Interrupt => format!(", most of all behind {by}"),
                    Cause::Throttled | Cause::RtThrottled => ", most of all while throttled".into(),
                    _ => String::new(),
                };
                format!("it also waited {} for a CPU{why}", duration(ns))
            }
            Self::Undecided(undecided) => undecided.to_string(),
            Self::NoStacks => "the trace does not show where it slept, so only state D and the order of the wakeups tell that it was blocked".into(),
            Self::Unknown(share, why) => {
                format!("{} of its waiting has no known cause: {why}", percent(share, 0))
            }
            Self::AlwaysRunnable => {
                "it hardly ever sleeps, so it would use any CPU time that it got".into()
            }
            Self::SmallWaits(waits) => format!("it waited {waits}"),
            Self::NoWakeups(remedy) => {
                format!("the trace has no wakeups, so it may have waited more. {remedy}")
            }
        })
    }
}

impl fmt::Display for UnknownCpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Unplaced => "no wakeup or migration says on which CPU it was queued",
            Self::Unshown => "no switch says what its CPU was running",
        })
    }
}
