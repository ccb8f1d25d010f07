//! What the scheduler did, told an event at a time, for a writer that needs the events as well.

use tracemill_model::{Batch, Event, Item, Result, TraceInfo, View, until_nul};

use super::grouping::{Group, text};
use crate::sched::decode::decoder::Extras;
use crate::sched::decode::dialect::id;
use crate::sched::decode::event::State;
use crate::sched::state::driver::Driver;
use crate::sched::state::tracker::{Machine, Observer, Run, Switch, ThreadId, Wait, WaitKind};
use crate::slot;

/// Something that the latest item has shown. It is the same in every format.
#[derive(Clone, Copy, Debug)]
pub enum Fact {
    /// A run has ended, or is as long as it is known to be.
    Ran(Run),
    /// A wait has ended, or can be followed no further, and this began it.
    Woken(Wakeup),
    /// A CPU has changed hands. The run and the wait that this ends have been told.
    Switched(Switch),
    /// The interrupts in progress on this CPU are no longer the same.
    Interrupted(u32),
}

/// The start of a wait that no preemption began.
#[derive(Clone, Copy, Debug, Default)]
pub struct Wakeup {
    /// The thread that was woken.
    pub thread: ThreadId,
    /// Who woke it, if that is known. The idle task stands for an interrupt.
    pub waker: Option<ThreadId>,
    /// When its wait began.
    pub time_ns: u64,
    /// The CPU on which that was recorded. Where the thread left or got a CPU in the same
    /// nanosecond, it is that one, since only one CPU's events have an order.
    pub cpu: u32,
    /// The CPU that it was queued on.
    pub target_cpu: u32,
}

/// A thread, as it was last known.
#[derive(Clone, Debug)]
pub struct ThreadInfo {
    /// Who it is.
    pub who: Group,
    /// The name of its process.
    pub process: Option<String>,
    /// When and on which CPU it ended, if its tid has passed to another.
    pub succeeded: Option<(u64, u32)>,
}

/// Follows the scheduler through all the items of some traces.
pub struct SchedTracker {
    driver: Driver,
    notes: Notes,
}

#[derive(Default)]
struct Notes {
    facts: Vec<Fact>,
    /// The CPU of the latest event.
    cpu: u32,
    /// By thread: the CPU on which it was last queued, and the CPU that it was queued for.
    queuings: Vec<(u32, u32)>,
    /// By thread: the CPU that it last left.
    left: Vec<u32>,
    /// By CPU: how many interrupts were in progress.
    depths: Vec<usize>,
}

impl SchedTracker {
    /// A tracker for these traces, which has been told nothing.
    pub fn new(infos: &[TraceInfo]) -> Self {
        Self { driver: Driver::new(infos, Extras::default()), notes: Notes::default() }
    }

    /// Comes before the items of each batch.
    pub fn begin_batch(&mut self, batch: &Batch) {
        self.driver.begin_batch(batch);
    }

    /// Takes the next event, and says whether it is a kernel's.
    #[inline(always)]
    pub fn take_event(&mut self, event: &Event<'_>) -> Result<bool> {
        self.notes.facts.clear();
        self.notes.cpu = event.cpu().unwrap_or(0);
        self.driver.take_event(event, &mut self.notes)
    }

    /// The tid that was running at the latest event, as the kernel numbers it.
    #[inline(always)]
    pub fn running(&self, event: &Event<'_>) -> Option<u32> {
        let field = self.driver.decoders[event.trace()].rule(event).and_then(|rule| rule.running);
        let own = field.and_then(|field| id(field, event.payload()));
        own.or_else(|| event.tid().or_else(|| self.current(event.cpu()?)))
    }

    /// Takes the next loss or update, which is of the trace with this index.
    pub fn take_sideband(&mut self, time_ns: u64, item: Item<'_>, trace: usize) {
        self.notes.facts.clear();
        if self.driver.decoders[trace].view != View::Program {
            self.driver.take_sideband(time_ns, item, &mut self.notes);
        }
    }

    /// Ends whatever is still open.
    pub fn finish(&mut self) {
        self.notes.facts.clear();
        self.driver.tracker.finish(0, &mut self.notes);
    }

    /// What the latest call has shown, in order.
    #[inline(always)]
    pub fn facts(&self) -> &[Fact] {
        &self.notes.facts
    }

    /// The time of the latest event. It never steps back.
    #[inline(always)]
    pub fn now_ns(&self) -> u64 {
        self.machine().now_ns
    }

    /// Whether runs are recorded from start to end. Some recordings have only their ends.
    #[inline(always)]
    pub fn shows_runs(&self) -> bool {
        self.driver.tracker.seen.switches + self.driver.tracker.seen.switch_ins > 0
    }

    /// The tid of the thread that holds `cpu`, if that is known.
    pub fn current(&self, cpu: u32) -> Option<u32> {
        Some(self.tid(self.machine().cpus.get(cpu as usize)?.current?))
    }

    /// The tid of `thread`.
    #[inline(always)]
    pub fn tid(&self, thread: ThreadId) -> u32 {
        self.machine()[thread].tid
    }

    /// A number that changes whenever the tid or the name of `thread` may have.
    #[inline(always)]
    pub fn revision(&self, thread: ThreadId) -> (u32, u64) {
        (self.tid(thread), self.machine().revision(thread))
    }

    /// The present name of `thread`; empty if it has none.
    pub fn name(&self, thread: ThreadId) -> &[u8] {
        until_nul(self.machine().identity(thread).name.unwrap_or_default())
    }

    /// Whether `thread`, which has just left its CPU, lost it and did not give it up.
    #[inline(always)]
    pub fn was_preempted(&self, thread: ThreadId) -> bool {
        self.machine()[thread].state == State::Preempted
    }

    /// The names of the interrupts in progress on `cpu`, the innermost last.
    pub fn interrupts(&self, cpu: u32) -> impl ExactSizeIterator<Item = &str> {
        let Machine { cpus, tables, .. } = self.machine();
        cpus[cpu as usize].interrupts.iter().map(|&source| &*tables.interrupts[source as usize])
    }

    /// Every thread but the idle task.
    pub fn threads(&self) -> impl Iterator<Item = ThreadInfo> {
        let machine = self.machine();
        machine.thread_ids().map(|id| {
            let (who, thread) = (machine.identity(id), &machine[id]);
            let process = who.pid.and_then(|pid| machine.process_name(pid));
            ThreadInfo {
                who: Group::of_thread(who),
                process: process.map(text),
                succeeded: (machine.owner(thread.tid) != Some(id))
                    .then_some((thread.since_ns, thread.cpu)),
            }
        })
    }

    #[inline(always)]
    fn machine(&self) -> &Machine {
        &self.driver.tracker.machine
    }
}

impl Notes {
    #[inline(always)]
    fn note_wakeup(&mut self, machine: &Machine, id: ThreadId, time_ns: u64) {
        let Some(&(cpu, target_cpu)) = self.queuings.get(id.index()) else { return };
        let thread = &machine[id];
        let cpu = match self.left.get(id.index()) {
            _ if time_ns == machine.now_ns => self.cpu,
            Some(&left) if time_ns == thread.since_ns && thread.state != State::New => left,
            _ => cpu,
        };
        let wakeup = Wakeup { thread: id, waker: thread.waker(), time_ns, cpu, target_cpu };
        self.facts.push(Fact::Woken(wakeup));
    }
}

impl Observer for Notes {
    #[inline(always)]
    fn ran(&mut self, _: &Machine, run: Run) {
        self.facts.push(Fact::Ran(run));
    }

    #[inline(always)]
    fn queued(&mut self, machine: &Machine, thread: ThreadId) {
        *slot(&mut self.queuings, thread.index()) = (self.cpu, machine[thread].cpu);
    }

    #[inline(always)]
    fn waited(&mut self, machine: &Machine, wait: Wait) {
        if wait.kind == Some(WaitKind::Wakeup) {
            self.note_wakeup(machine, wait.thread, wait.start_ns);
        }
    }

    fn discarded(&mut self, machine: &Machine, thread: ThreadId, _: bool) {
        if let Some((WaitKind::Wakeup, start_ns)) = machine[thread].wait() {
            self.note_wakeup(machine, thread, start_ns);
        }
    }

    #[inline(always)]
    fn changed(&mut self, machine: &Machine, cpu: u32) {
        let depth = machine.cpus[cpu as usize].interrupts.len();
        if std::mem::replace(slot(&mut self.depths, cpu as usize), depth) != depth {
            self.facts.push(Fact::Interrupted(cpu));
        }
    }

    #[inline(always)]
    fn switched(&mut self, _: &Machine, switch: Switch) {
        if let Some(prev) = switch.prev {
            *slot(&mut self.left, prev.index()) = switch.cpu;
        }
        self.facts.push(Fact::Switched(switch));
    }
}
