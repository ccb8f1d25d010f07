//! What the tracker tells an analysis.

use tracemill_model::{Loss, Update};

use super::{Machine, ThreadId, WaitKind};
use crate::sched::decode::event::State;
use crate::sched::decode::tables::StackId;

/// A stretch in which a thread, or the idle task, surely held a CPU.
#[derive(Clone, Copy, Debug)]
pub struct Run {
    /// The thread.
    pub thread: ThreadId,
    /// The CPU.
    pub cpu: u32,
    /// Its start.
    pub start_ns: u64,
    /// Its end.
    pub end_ns: u64,
    /// Whether it starts at its switch-in, and not where the trace began or resumed.
    pub is_from_switch: bool,
}

/// A stretch in which a thread surely waited for a CPU. It ends now.
#[derive(Clone, Copy, Debug)]
pub struct Wait {
    pub thread: ThreadId,
    /// `None` if it began before the trace did, and so is longer than it shows.
    pub kind: Option<WaitKind>,
    pub start_ns: u64,
    /// False if the trace ends first.
    pub has_ended: bool,
}

/// A CPU passing from one thread to another. Either is `None` if only the other is recorded.
#[derive(Clone, Copy, Debug)]
pub struct Switch {
    /// The CPU.
    pub cpu: u32,
    /// Who leaves it.
    pub prev: Option<ThreadId>,
    /// Who gets it.
    pub next: Option<ThreadId>,
    /// The producer's letter for the state in which `prev` left, such as `S`.
    pub letter: u8,
}

/// An analysis of scheduling. Each call is about the moment [`Machine::now_ns`].
#[allow(unused_variables)]
pub trait Observer {
    /// Whether a waker's process and cgroup are needed at once. Otherwise they may be learnt only
    /// when it leaves its CPU, which is quicker.
    const SHOWS_WAKERS: bool = false;
    /// Whether each thread's `stack` is needed. Otherwise call chains are not read.
    const SHOWS_STACKS: bool = false;

    /// A run has ended, or is as long as it is known to be.
    fn ran(&mut self, machine: &Machine, run: Run) {}

    /// A thread is queued on its `cpu` and may be waiting from now on. That holds only if
    /// [`Observer::waited`] follows before the next such call for the thread.
    fn queued(&mut self, machine: &Machine, thread: ThreadId) {}

    /// The CPU in the latest [`Observer::queued`] of a thread was only a guess: the trace does not
    /// show where it was queued until it moved.
    fn misplaced(&mut self, thread: ThreadId) {}

    /// A thread that was queued is on its `cpu` from now on.
    fn moved(&mut self, machine: &Machine, thread: ThreadId) {}

    /// A wait has ended, on the thread's `cpu`.
    fn waited(&mut self, machine: &Machine, wait: Wait) {}

    /// A thread has waited, but for how long cannot be known. If `lacks_wakeup`, it is because
    /// no wakeup was recorded.
    fn discarded(&mut self, machine: &Machine, thread: ThreadId, lacks_wakeup: bool) {}

    /// A thread was surely asleep in `state` for this stretch. Its `waker` ended that.
    fn slept(
        &mut self,
        machine: &Machine,
        thread: ThreadId,
        state: State,
        start_ns: u64,
        end_ns: u64,
    ) {
    }

    /// A wakeup of `thread` begins, with this `stack` on a CPU that `running` holds.
    fn waking(
        &mut self,
        machine: &Machine,
        thread: ThreadId,
        running: Option<ThreadId>,
        stack: StackId,
    ) {
    }

    /// The profiler finds the holder of `cpu` in this `stack`.
    fn sampled(&mut self, machine: &Machine, cpu: u32, stack: StackId) {}

    /// A block device takes the request for `sector`, or has finished it.
    fn requested(&mut self, machine: &Machine, device: u32, sector: u32, is_done: bool) {}

    /// The holder of a CPU, or its innermost interrupt, is about to change.
    fn changing(&mut self, machine: &Machine, cpu: u32) {}

    /// It has changed. After a switch, this comes last but for [`Observer::switched`].
    fn changed(&mut self, machine: &Machine, cpu: u32) {}

    /// A switch is done, and its run and wait have been told of.
    fn switched(&mut self, machine: &Machine, switch: Switch) {}

    /// The kernel timer with this index in the tables fires.
    fn timer(&mut self, machine: &Machine, cpu: u32, timer: u32) {}

    /// A quota, its own or an ancestor's, stops the cgroup with this id on `cpu`, or lets it go on.
    fn throttled(&mut self, machine: &Machine, cpu: u32, cgroup: u64, is_throttled: bool) {}

    /// The context has taken in an update.
    fn updated(&mut self, machine: &Machine, update: &Update) {}

    /// The trace with this index is about to have its first switch.
    fn entered(&mut self, machine: &Machine, trace: usize) {}

    /// Any waiting thread may run unseen, until [`Machine::blind_ns`].
    fn went_blind(&mut self, machine: &Machine) {}

    /// The trace records that events are missing from now on.
    fn lost(&mut self, loss: &Loss) {}

    /// A thread will soon be told of, so now is the time to bring its figures into the cache.
    fn prefetch(&self, thread: ThreadId) {}

    /// Whether the rest of the trace need not be read.
    fn is_done(&self) -> bool {
        false
    }
}

impl Observer for () {}
