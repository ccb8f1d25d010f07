//! What to try next.

use std::fmt;

use tracemill_model::printable;
use tracemill_model::words::percent;

use super::blocked::calls;
use super::names::{cgroup, name};
use crate::sched::causes::blocked::class::{BlockedOn, is_remote};
use crate::sched::causes::blocked::roots::{Root, RootCause};
use crate::sched::causes::quota::Basis;
use crate::sched::findings::finding::{Activity, Advice, Finding, Owner, Target, Undecided};

impl Finding<'_> {
    /// Its advice in sentences.
    pub(super) fn next(&self) -> String {
        let clauses: Vec<_> = self.advice.iter().map(Advice::to_string).collect();
        let mut text = clauses.join(", or ");
        if let Some(first) = text.get_mut(..1) {
            first.make_ascii_uppercase();
        }
        // A command that is to be copied has no full stop after it.
        if !matches!(
            self.advice.last(),
            Some(Advice::RecordWakeups(_) | Advice::RecordInterrupts(_) | Advice::RecordStacks)
        ) {
            text.push('.');
        }
        text + &match &self.then {
            Some((step, Some(share))) => {
                format!(" To save up to {} more, {step}.", percent(*share, 0))
            }
            Some((step, None)) => format!(" After that, {step}."),
            None => String::new(),
        }
    }
}

/// A clause, mostly in the imperative.
impl fmt::Display for Advice<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&match self {
            Self::RaiseQuota(owner, by, quota) => {
                let now = quota.map(|quota| {
                    let about = if quota.basis == Basis::Inferred { "about " } else { "" };
                    let cpus = quota.quota_ns as f64 / quota.period_ns.max(1) as f64;
                    // Without cgroups, other programs may be under the same limit.
                    let now = if *owner == Owner::Unknown { "it gets" } else { "now" };
                    format!(" ({now} {about}{cpus:.2} CPU)")
                });
                let whose = match *owner {
                    Owner::OrAncestor(path) => format!("whichever of {} and {} has nr_throttled growing in its cpu.stat", cgroup(by), cgroup(path)),
                    Owner::Unknown => "its cgroup or container".into(),
                    Owner::Own | Owner::Other => cgroup(by),
                };
                format!("raise or remove the CPU limit of {whose}{}", now.unwrap_or_default())
            }
            Self::LimitNeighbour(targets) => format!("limit or move {}", list(targets)),
            Self::MoveRealtime(targets) => format!("move {} to other CPUs or to a normal policy (no weight or nice value holds against a real-time thread)", list(targets)),
            Self::SpreadLoad => "spread the load of its overcommitted CPUs".into(),
            Self::RaiseWeight(path) => format!("give {} more weight (cpu.weight, or its CPU request)", cgroup(path)),
            Self::RaiseUnknownWeight(subject, may_be_idle) => {
                let idle = if *may_be_idle { "; it gets so little that it may be SCHED_IDLE, which chrt -p shows" } else { "" };
                format!("give {} more weight (cpu.weight if it has its own cgroup, else nice{idle})", printable(subject))
            }
            Self::RaisePriority(subject) => format!("give {} a higher priority (nice)", printable(subject)),
            Self::LowerNice(target, nice) => format!("lower the nice value of {target} from {nice}"),
            Self::ChangePolicy(target) => format!("take {target} out of SCHED_IDLE (chrt --other)"),
            Self::ClearCpuIdle(path) => format!("set the cpu.idle of {} to 0", cgroup(path)),
            Self::WidenAffinity(Some(path)) => format!("add the idle CPUs to the cpuset of {}", cgroup(path)),
            Self::WidenAffinity(None) => "let it run on the idle CPUs too (taskset)".into(),
            Self::AddCpus => "give it more CPUs, or run fewer of its threads at once".into(),
            Self::RaiseRtLimit { is_deadline: true } => "raise its SCHED_DEADLINE runtime, unless it yields on purpose".into(),
            Self::RaiseRtLimit { .. } => "make it sleep for part of each second, or, if no normal thread needs its CPU, raise the real-time limit (kernel.sched_rt_runtime_us; from Linux 6.12, the fair_server in debugfs)".into(),
            Self::SteerInterrupts => "steer those interrupts to other CPUs (/proc/irq/*/smp_affinity, RPS)".into(),
            Self::AddMemory => "free or add memory, which the kernel is reclaiming".into(),
            Self::ReduceCompaction => "have the kernel compact memory less (vm.compaction_proactiveness, transparent_hugepage/defrag)".into(),
            Self::ProfileKernel => "profile the kernel on those CPUs to see what its work is for (perf record -a -g)".into(),
            Self::MoveRecorder => "record again with the recorder, which is the main cause, on other CPUs (taskset)".into(),
            Self::RecordInterrupts(remedy) => format!("it may be an interrupt, a deep idle state or a hypervisor. {remedy}"),
            Self::RecordWakeups(remedy) => format!("its waits after wakeups are not in this trace. {remedy}"),
            Self::ReduceSteal => "give this virtual machine dedicated CPUs or a less busy host".into(),
            Self::LimitIdleStates { knows_steal } => {
                let steal = if *knows_steal { "" } else { ", or in a virtual machine look at the steal time" };
                format!("keep its CPUs out of deep idle states (/dev/cpu_dma_latency){steal}")
            }
            Self::RaiseMemoryLimit(path) => format!("raise the memory limit of {}", cgroup(path)),
            Self::RaiseIoLimit(path) => format!("raise the io.max of {}", cgroup(path)),
            Self::ShortenCriticalSection(Some(root)) => match root.cause {
                RootCause::Running => format!("have {} do less while it holds the lock{}", via(root), code(root)),
                RootCause::Runnable(_) => format!("do not share this lock with {}", via(root)),
                RootCause::Timer => format!("have {} release the lock before it sleeps{}", via(root), code(root)),
                _ => format!("change {} so that it does not hold the lock meanwhile{}", via(root), code(root)),
            },
            Self::ShortenCriticalSection(None) => "hold that lock for less time, or split it".into(),
            Self::ShareGil(root) => format!("move the work of {} to another process, or lower sys.setswitchinterval", via(root)),
            Self::LookAtUndecided(Undecided(_, most)) => {
                let waker = most.and_then(|most| most.waker.as_ref()).map_or("whoever wakes it".into(), printable);
                format!("if that undecided sleep is for a lock or a reply, look at what holds up {waker}")
            }
            Self::ProfileWaker(root) => format!("profile {} and make it faster{}", via(root), code(root)),
            Self::LookAtWaker(Some(root)) => format!("look at why {} sleeps before it answers{}", via(root), code(root)),
            Self::LookAtWaker(None) => "look at the other end, which may be on another machine".into(),
            Self::CheckDevice(_, Some(name)) if is_remote(name) => format!("look at the server of its {name} file system, or keep those files on a local one"),
            Self::CheckDevice(on, device) => {
                let less = if *on == BlockedOn::Fault { "give it the memory to keep its files cached" } else { "make fewer synchronous requests" };
                let device = device.map_or("its storage".into(), printable);
                format!("look at the latency and the load of {device} (iostat -x), or {less}")
            }
            Self::StopFreezing(root) => {
                let who = root.thawed_by.as_ref().map(|thread| format!(", starting from {}", printable(thread)));
                format!("find what freezes or stops it (cgroup.freeze, docker pause, SIGSTOP){}", who.unwrap_or_default())
            }
            Self::RecordStacks => "to see where it sleeps, record with stacks: sudo tracemill record -d 5s".into(),
            Self::LookAt(Activity::Sleeping) => "if it is slow, look at what it waits for (locks, timers, other services), starting from who wakes it".into(),
            Self::LookAt(Activity::Running) => "it is busy computing: profile it".into(),
            Self::LookAt(Activity::Uninterruptible) => "look at its disk and network storage, its memory limit and its page faults".into(),
            Self::LookAtAllCpus => "leave out --cpu, to see its waits for the others".into(),
            Self::LookAtLongerTime => "look at a longer time, in which it runs".into(),
        })
    }
}

impl fmt::Display for Target<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&match self {
            Self::Thread(thread) => name(thread),
            Self::Process(first) => format!("the process {}", printable(first)),
            Self::Group(by) => cgroup(by),
        })
    }
}

fn via(root: &Root) -> String {
    root.waited_for().unwrap_or_default()
}

/// The function in which `root` ran or slept, after a space, if that is known.
fn code(root: &Root) -> String {
    let innermost = root.frames.first().filter(|frame| !frame.starts_with("0x"));
    innermost.map(|frame| format!(" (in {})", calls([frame]))).unwrap_or_default()
}

fn list(targets: &[Target<'_>]) -> String {
    let mut names: Vec<_> = targets.iter().map(Target::to_string).collect();
    let last = names.pop().unwrap_or_default();
    if names.is_empty() { last } else { format!("{} and {last}", names.join(", ")) }
}
