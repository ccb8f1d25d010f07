//! What really happened in a simulation, whether or not the recording lost it.

use crate::{Loss, State};

/// The history of a simulation.
#[derive(Clone, Debug, Default)]
pub struct Truth {
    /// Every thread that ever lived, in order of birth.
    pub threads: Vec<Thread>,
    /// The waits that ended, in the order in which they did.
    pub waits: Vec<Wait>,
    /// The waits still open at the end. Their `end_ns` is [`last_ns`](Self::last_ns).
    pub open_waits: Vec<Wait>,
    /// Who held each CPU, idle included, in order of ending. They tile `first_ns..last_ns`.
    pub slices: Vec<Slice>,
    /// The interrupts, in order of ending. A hard one may lie within a soft one.
    pub interrupts: Vec<Interrupt>,
    /// What the rings dropped. Each has its LOST record.
    pub losses: Vec<Loss>,
    /// How many samples the file holds.
    pub samples: u64,
    /// The time of the first event, even if that was lost or its tracepoint undeclared.
    pub first_ns: u64,
    /// The time of the last event, likewise.
    pub last_ns: u64,
}

/// What any format can record of a history.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Record {
    Switch { prev: u32, state: State, next: u32 },
    Wakeup { tid: u32, target: u32 },
}

impl Truth {
    /// The switches and the wakeups in order, each after its time and CPU.
    pub(crate) fn records(&self) -> Vec<(u64, u32, Record)> {
        let (mut all, mut latest) = (Vec::new(), std::collections::HashMap::new());
        for slice in &self.slices {
            if let Some(&Slice { tid: prev, end_state: Some(state), .. }) =
                latest.insert(slice.cpu, slice)
            {
                all.push((
                    slice.start_ns,
                    slice.cpu,
                    Record::Switch { prev, state, next: slice.tid },
                ));
            }
        }
        let woken =
            self.waits.iter().chain(&self.open_waits).filter(|wait| wait.kind == WaitKind::Wakeup);
        all.extend(woken.map(|wait| {
            (
                wait.start_ns,
                wait.event_cpu,
                Record::Wakeup { tid: wait.tid, target: wait.first_cpu },
            )
        }));
        all.sort_by_key(|&(time_ns, ..)| time_ns);
        all
    }
}

/// One life of a tid.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Thread {
    /// Its global tid.
    pub tid: u32,
    /// How many threads had that tid before it.
    pub incarnation: u32,
    /// Its process.
    pub pid: u32,
    /// Its last name.
    pub name: String,
    /// Its cgroup's path, which never changes.
    pub cgroup: String,
    /// When it was forked, unless it was there from the start.
    pub forked_ns: Option<u64>,
    /// The time of its `sched_process_exit`, which its last switch follows.
    pub exited_ns: Option<u64>,
}

/// What began a wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitKind {
    /// A wakeup, a new thread's included.
    Wakeup,
    /// A switch-out in state `R` or `R+`.
    Preemption,
}

/// A time in which a thread was runnable and not running.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wait {
    /// Who waited.
    pub tid: u32,
    /// Which life of that tid.
    pub incarnation: u32,
    /// What began it.
    pub kind: WaitKind,
    /// The time of `sched_wakeup`, `sched_wakeup_new` or the switch-out. In a waking-only trace,
    /// `sched_waking` stands in for the first; if that came early, the switch-out after it does.
    pub start_ns: u64,
    /// The time of the switch-in.
    pub end_ns: u64,
    /// The CPU of the event that began it.
    pub event_cpu: u32,
    /// The CPU on which it began.
    pub first_cpu: u32,
    /// The CPU on which it ended.
    pub cpu: u32,
    /// The moves between the two. One at wakeup counts only in a waking-only trace, since it comes
    /// after `sched_waking` and before `sched_wakeup`.
    pub migrations: Vec<Migration>,
}

/// A waiting thread's move to another run queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Migration {
    /// When.
    pub time_ns: u64,
    /// Where to.
    pub cpu: u32,
}

/// The time between two switches of a CPU, interrupts included.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Slice {
    /// Where.
    pub cpu: u32,
    /// Who ran; 0 is idle.
    pub tid: u32,
    /// Which life of that tid.
    pub incarnation: u32,
    /// The switch-in, or the start of the trace for a CPU's first slice, which is idle.
    pub start_ns: u64,
    /// The switch-out, or the end of the trace.
    pub end_ns: u64,
    /// The state it left in, or `None` if it still ran at the end.
    pub end_state: Option<State>,
}

/// Which pair of tracepoints marks an interrupt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InterruptKind {
    /// A device's hard interrupt, with its irq.
    Hard(u32),
    /// The local timer's hard interrupt.
    LocalTimer,
    /// A soft interrupt, with its vector.
    Soft(u32),
}

/// The time from an interrupt's entry to its exit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interrupt {
    /// Where.
    pub cpu: u32,
    /// What.
    pub kind: InterruptKind,
    /// The entry.
    pub start_ns: u64,
    /// The exit.
    pub end_ns: u64,
}
