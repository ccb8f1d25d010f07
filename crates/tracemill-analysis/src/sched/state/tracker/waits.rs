//! A thread's time off the CPUs: sleeps, wakeups, migrations and waits.

use super::thread::Wake;
use super::{Observer, ThreadId, Tracker, Wait};
use crate::sched::decode::dialect::Stage;
use crate::sched::decode::event::{Prio, State};
use crate::sched::decode::tables::{StackId, TaskId};

impl Tracker {
    /// A thread is woken by whoever runs on `waker_cpu`, to be queued on `cpu` if that is recorded.
    #[inline(always)]
    pub(super) fn wake(
        &mut self,
        stage: Stage,
        (waker_cpu, is_in_interrupt, stack): (u32, bool, Option<StackId>),
        (task_id, prio): (TaskId, Option<Prio>),
        cpu: Option<u32>,
        observer: &mut impl Observer,
    ) {
        let id = match stage {
            Stage::QueuedNew if self.machine.tid(task_id) != 0 => {
                self.new_thread(task_id, false, observer)
            }
            _ => self.machine.find(task_id),
        };
        if id == ThreadId::IDLE {
            return;
        }
        self.seen.wakeups += u64::from(stage != Stage::QueuedNew);
        let (now_ns, is_waking) = (self.machine.now_ns, stage == Stage::Waking);
        let wake = if is_waking { Wake::Begun(now_ns) } else { Wake::Queued(now_ns) };
        let here = &self.machine.cpus[waker_cpu as usize];
        let waker = if is_in_interrupt || !here.interrupts.is_empty() {
            Some(ThreadId::IDLE)
        } else {
            here.current
        };

        // The enqueue alone may be done in an interrupt on behalf of a waker elsewhere.
        let waker = waker.filter(|&waker| is_waking || waker != ThreadId::IDLE);
        if let Some(stack) = stack {
            observer.waking(&self.machine, id, here.current, stack);
        }

        let thread = &mut self.machine[id];
        thread.prio = prio;
        let is_unwoken = matches!(thread.wake, Wake::None | Wake::Early);
        let is_second_stage = !is_waking && matches!(thread.wake, Wake::Early | Wake::Begun(_));
        // The enqueue may be done on another CPU, so the waker is taken from the first stage.
        if !is_second_stage {
            thread.waker = waker;
        }
        match thread.state {
            State::Running => {
                return thread.wake = if is_waking { Wake::Early } else { Wake::None };
            }
            // It lost its CPU on its way to sleep, and has been on its queue all along.
            State::Preempted if is_unwoken => return thread.wake = wake,
            State::Preempted | State::Runnable if is_second_stage => return thread.wake = wake,
            _ if thread.is_waiting() && !is_second_stage => self.restart(id, observer),
            _ => {}
        }
        let thread = &mut self.machine[id];
        let cpu = cpu.unwrap_or(thread.cpu);
        (thread.wake, thread.cpu, thread.is_in_doubt) = (wake, cpu, false);
        self.enqueue(cpu, !is_waking, observer);
        observer.queued(&self.machine, id);
    }

    /// Makes room for `cpu`, on which a thread is queued, or may be if not `is_sure`.
    #[inline(always)]
    fn enqueue(&mut self, cpu: u32, is_sure: bool, observer: &mut impl Observer) {
        let (now_ns, state) = (self.machine.now_ns, self.cpu(cpu));
        if state.latest_ns.is_none() && is_sure {
            state.first_queued_ns.get_or_insert(now_ns);
        } else if state.has_ended && is_sure {
            self.go_silent(cpu, observer);
        }
    }

    /// A waiting thread is woken again, so it has run and slept unseen.
    #[cold]
    fn restart(&mut self, id: ThreadId, observer: &mut impl Observer) {
        let (cpu, now_ns) = (self.machine[id].cpu, self.machine.now_ns);
        let is_heard = self.cpu(cpu).latest_ns.is_some();
        let began_ns = self.machine[id].wait().map_or(0, |(_, start_ns)| start_ns);
        // A waker records only where the thread last ran. It stays there unless it migrates.
        let is_placed =
            !self.machine[id].is_on_former_cpu() || self.machine.tables.has_migrations || !is_heard;
        if is_placed && began_ns >= self.machine.lost_until_ns {
            self.note_unseen_run(cpu, observer);
        }
        // A CPU that has only not begun recording has missed nothing.
        if is_heard || self.cpu(cpu).is_silent {
            observer.discarded(&self.machine, id, false);
        }
        self.machine[id].forget(now_ns);
    }

    #[inline(always)]
    pub(super) fn migrate(&mut self, task_id: TaskId, cpu: u32, observer: &mut impl Observer) {
        if self.machine.tid(task_id) != 0 {
            let id = self.machine.find(task_id);
            self.machine[id].moved_ns = self.machine.now_ns;
            self.place(id, cpu, observer);
        }
    }

    /// Puts a thread that is not running on the queue of `cpu`.
    #[inline(always)]
    fn place(&mut self, id: ThreadId, cpu: u32, observer: &mut impl Observer) {
        let thread = &self.machine[id];
        // Until it is enqueued, a new thread's CPU is only its parent's.
        let is_guessed = thread.state == State::New && !thread.was_enqueued();
        if (thread.cpu == cpu && !is_guessed) || thread.state == State::Running {
            return;
        }
        let start_ns = thread.wait().map(|(_, start_ns)| start_ns);
        self.machine[id].is_in_doubt =
            start_ns.is_some_and(|start_ns| self.is_in_doubt(id, start_ns));
        self.machine[id].cpu = cpu;
        self.enqueue(cpu, true, observer);
        if start_ns.is_some() {
            observer.moved(&self.machine, id);
        }
    }

    #[inline(always)]
    pub(super) fn leave(&mut self, id: ThreadId, state: State, observer: &mut impl Observer) {
        if id == ThreadId::IDLE {
            return;
        }
        let now_ns = self.machine.now_ns;
        let thread = &mut self.machine[id];
        (thread.state, thread.since_ns, thread.is_in_doubt) = (state, now_ns, false);
        if thread.wait().is_some() {
            observer.queued(&self.machine, id);
        }
        if state == State::Dead {
            self.machine.retire(id);
        }
    }

    #[inline(always)]
    pub(super) fn enter(&mut self, id: ThreadId, cpu: u32, observer: &mut impl Observer) {
        if id == ThreadId::IDLE {
            return;
        }
        let has_escaped = self.release(id, cpu, observer);
        if self.machine[id].cpu != cpu && self.machine[id].is_on_former_cpu() {
            observer.misplaced(id);
        }
        self.place(id, cpu, observer);
        if self.machine[id].wait().is_some() {
            self.end_wait(id, true, observer);
        } else if !has_escaped {
            self.enter_unannounced(id, observer);
        }
        let now_ns = self.machine.now_ns;
        let thread = &mut self.machine[id];
        (thread.state, thread.since_ns, thread.wake, thread.cpu) =
            (State::Running, now_ns, Wake::None, cpu);
    }

    /// A thread gets a CPU, though it was not known to want one.
    #[inline(never)]
    fn enter_unannounced(&mut self, id: ThreadId, observer: &mut impl Observer) {
        let thread = &self.machine[id];
        let may_be_new = self.hides_births && self.seen.wakeups > 0;
        if thread.is_stranger()
            && !may_be_new
            && self.machine.blind_ns() == 0
            && !self.is_in_doubt(id, 0)
        {
            let wait = Wait {
                thread: id,
                kind: None,
                start_ns: self.all_recording_ns.max(thread.moved_ns),
                has_ended: true,
            };
            return observer.waited(&self.machine, wait);
        }
        let lacks_wakeup = thread.state != State::Unknown;
        self.seen.missed_wakeups += u64::from(lacks_wakeup);
        observer.discarded(&self.machine, id, lacks_wakeup);
    }

    #[inline(always)]
    pub(super) fn end_wait(&mut self, id: ThreadId, has_ended: bool, observer: &mut impl Observer) {
        let Some((kind, start_ns)) = self.machine[id].wait() else { return };
        self.end_sleep(id, start_ns, observer);
        if start_ns < self.machine.blind_ns() || self.is_in_doubt(id, start_ns) {
            observer.discarded(&self.machine, id, false);
        } else {
            observer
                .waited(&self.machine, Wait { thread: id, kind: Some(kind), start_ns, has_ended });
        }
    }

    /// The threads that are surely waiting now, and since when.
    pub fn open_waits(&self) -> impl Iterator<Item = (ThreadId, u64)> {
        self.machine.thread_ids().filter_map(|id| Some((id, self.waiting_since(id)?)))
    }

    /// Since when a thread has surely been waiting, if it is.
    pub fn waiting_since(&self, id: ThreadId) -> Option<u64> {
        let thread = &self.machine[id];
        let (_, start_ns) = thread.wait().filter(|_| thread.is_waiting())?;
        // A wakeup of a thread that was never seen to stop may have found it running.
        let current = self.machine.cpus.get(thread.cpu as usize).and_then(|cpu| cpu.current);
        let is_off_cpu = thread.state != State::Unknown || current.is_some();
        (is_off_cpu && start_ns >= self.machine.blind_ns() && !self.is_in_doubt(id, start_ns))
            .then_some(start_ns)
    }

    /// A sleeping thread's only event is the switch that put it to sleep, so `stack` is of that.
    #[inline(never)]
    pub(super) fn take_stack(&mut self, task_id: TaskId, stack: Option<StackId>) {
        let id = self.machine.find(task_id);
        let thread = &mut self.machine[id];
        if matches!(thread.state, State::Sleeping | State::Uninterruptible) {
            thread.stack = thread.stack.or(stack);
        }
    }

    /// The threads that are surely asleep now, and have not been woken.
    pub fn open_sleeps(&self) -> impl Iterator<Item = ThreadId> {
        self.machine.thread_ids().filter(|&id| {
            let thread = &self.machine[id];
            matches!(thread.state, State::Sleeping | State::Uninterruptible)
                && thread.wake == Wake::None
                && thread.since_ns >= self.machine.blind_ns()
        })
    }

    /// Tells of a thread's sleep, if it was asleep.
    #[inline(always)]
    pub(super) fn end_sleep(&self, id: ThreadId, end_ns: u64, observer: &mut impl Observer) {
        let thread = &self.machine[id];
        if matches!(thread.state, State::Sleeping | State::Uninterruptible)
            && thread.since_ns >= self.machine.blind_ns()
        {
            observer.slept(&self.machine, id, thread.state, thread.since_ns, end_ns);
        }
    }

    /// Whether a switch has gone missing, since `start_ns`, on a CPU where the thread was queued.
    #[inline(always)]
    fn is_in_doubt(&self, id: ThreadId, start_ns: u64) -> bool {
        let thread = &self.machine[id];
        thread.is_in_doubt
            || self.machine.cpus.get(thread.cpu as usize).is_some_and(|cpu| start_ns < cpu.doubt_ns)
    }
}
