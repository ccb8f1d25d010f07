//! The one pass through the trace: it keeps the ledger, the journal, and where each thread's time
//! went.

use tracemill_model::Result;

use super::journal::{Journal, Line};
use super::report::TimeSplit;
use crate::sched::ledger::Ledger;
use crate::sched::tracker::{Machine, Observer, Run, State, Switch, ThreadId, Wait, WaitKind};

/// What an account did besides what the ledger has.
#[derive(Clone, Copy, Default)]
pub(super) struct Habits {
    pub time: TimeSplit,
    /// How often it went to sleep of its own accord.
    pub sleeps: u64,
}

#[derive(Clone, Copy, Default)]
struct Progress {
    /// The number in the journal of its latest wait.
    wait: u64,
    /// Its time is accounted for up to here, or not at all yet if 0.
    until_ns: u64,
}

pub(super) struct Recorder<'a> {
    pub ledger: Ledger<'a>,
    pub journal: Journal,
    /// By account.
    pub habits: Vec<Habits>,
    /// The index of each trace that has switches, after the time from which it is followed.
    pub traces: Vec<(u64, usize)>,
    /// By thread.
    progress: Vec<Progress>,
    start_ns: Option<u64>,
    records_wakers: bool,
}

impl<'a> Recorder<'a> {
    pub fn new(mut ledger: Ledger<'a>, records_wakers: bool) -> Self {
        // The journal has them.
        ledger.keeps_lengths = false;
        let (journal, habits, traces, progress, start_ns) = Default::default();
        Self { ledger, journal, habits, traces, progress, start_ns, records_wakers }
    }

    #[inline(always)]
    fn account(&mut self, machine: &Machine, thread: ThreadId) -> usize {
        let account = self.ledger.account(machine, thread, 0);
        if account >= self.habits.len() || thread.index() >= self.progress.len() {
            self.make_room(machine);
        }
        account
    }

    #[cold]
    fn make_room(&mut self, machine: &Machine) {
        self.start_ns.get_or_insert(machine.now_ns);
        self.habits.resize(self.ledger.accounts.len(), Habits::default());
        self.progress.resize(machine.threads.len(), Progress::default());
    }

    /// Accounts for a thread's time up to `end_ns`: from `start_ns` under `part`, and before that
    /// as unknown.
    #[inline(always)]
    fn spend(
        &mut self,
        machine: &Machine,
        thread: ThreadId,
        (start_ns, end_ns): (u64, u64),
        part: fn(&mut TimeSplit) -> &mut u64,
    ) -> usize {
        let account = self.account(machine, thread);
        let until_ns = &mut self.progress[thread.index()].until_ns;
        let from_ns = match std::mem::replace(until_ns, end_ns.max(*until_ns)) {
            0 => machine[thread].born_ns.or(self.start_ns).unwrap_or(0).min(start_ns),
            until_ns => until_ns,
        };
        let (time, window) = (&mut self.habits[account].time, self.ledger.window);
        time.unknown_ns += window.overlap(from_ns, start_ns);
        *part(time) += window.overlap(start_ns.max(from_ns), end_ns);
        account
    }

    /// Accounts for what is left of each thread's time, and ends the journal.
    pub fn close(&mut self, machine: &Machine) -> Result<()> {
        for thread in machine.thread_ids() {
            let end_ns = machine[thread].ended_ns().unwrap_or(machine.now_ns);
            self.spend(machine, thread, (end_ns, end_ns), |time| &mut time.unknown_ns);
        }
        self.make_room(machine);
        self.progress = Vec::new();
        self.journal.close(self.habits.len(), machine.cpus.len(), machine.now_ns)
    }
}

impl Observer for Recorder<'_> {
    #[inline(always)]
    fn ran(&mut self, machine: &Machine, run: Run) {
        self.ledger.ran(machine, run);
        if run.thread != ThreadId::IDLE && self.ledger.selection.has_cpu(Some(run.cpu)) {
            self.spend(machine, run.thread, (run.start_ns, run.end_ns), |time| {
                &mut time.running_ns
            });
        }
    }

    #[inline(always)]
    fn queued(&mut self, machine: &Machine, thread: ThreadId) {
        let account = self.account(machine, thread) as u32;
        let kind = machine[thread].wait().map_or(WaitKind::Wakeup, |(kind, _)| kind);
        self.progress[thread.index()].wait =
            self.journal.queue(machine.now_ns, machine[thread].cpu, account, kind);
    }

    fn misplaced(&mut self, thread: ThreadId) {
        self.journal.misplace(self.progress[thread.index()].wait);
    }

    fn moved(&mut self, machine: &Machine, thread: ThreadId) {
        let account = self.account(machine, thread) as u32;
        self.journal.write(machine.now_ns, machine[thread].cpu, Line::Moved(account));
    }

    #[inline(always)]
    fn waited(&mut self, machine: &Machine, wait: Wait) {
        self.ledger.waited(machine, wait);
        let cpu = machine[wait.thread].cpu;
        let is_chosen = self.ledger.selection.has_cpu(Some(cpu));
        let account = match is_chosen {
            true => self.spend(machine, wait.thread, (wait.start_ns, machine.now_ns), |time| {
                &mut time.waiting_ns
            }),
            false => self.account(machine, wait.thread),
        };
        match wait.kind {
            Some(_) => self.journal.confirm(self.progress[wait.thread.index()].wait, is_chosen),
            None => self.journal.confirm_unannounced(wait.start_ns, cpu, account as u32, is_chosen),
        }
    }

    fn discarded(&mut self, machine: &Machine, thread: ThreadId, lacks_wakeup: bool) {
        self.ledger.discarded(machine, thread, lacks_wakeup);
    }

    #[inline(always)]
    fn slept(
        &mut self,
        machine: &Machine,
        thread: ThreadId,
        state: State,
        start_ns: u64,
        end_ns: u64,
    ) {
        let account = match state {
            State::Uninterruptible => {
                self.spend(machine, thread, (start_ns, end_ns), |time| &mut time.uninterruptible_ns)
            }
            _ => self.spend(machine, thread, (start_ns, end_ns), |time| &mut time.sleeping_ns),
        };
        self.habits[account].sleeps += u64::from(state == State::Sleeping);
        if self.records_wakers
            && self.ledger.window.contains(end_ns)
            && let Some(waker) = machine[thread].waker()
        {
            self.journal.write(
                self.ledger.window.overlap(start_ns, end_ns),
                waker.0,
                Line::Slept(account as u32),
            );
        }
    }

    #[inline(always)]
    fn changed(&mut self, machine: &Machine, cpu: u32) {
        let state = &machine.cpus[cpu as usize];
        let line = match state.interrupts.last() {
            Some(&source) => Line::Interrupted { source },
            None => Line::Held(state.holder.map(|holder| self.account(machine, holder) as u32)),
        };
        self.journal.write(machine.now_ns, cpu, line);
    }

    #[inline(always)]
    fn switched(&mut self, machine: &Machine, switch: Switch) {
        self.ledger.switched(machine, switch);
    }

    fn entered(&mut self, machine: &Machine, trace: usize) {
        self.traces.push((machine.now_ns, trace));
    }

    fn timer(&mut self, machine: &Machine, cpu: u32, timer: u32) {
        self.journal.write(machine.now_ns, cpu, Line::Fired { timer });
    }
}
