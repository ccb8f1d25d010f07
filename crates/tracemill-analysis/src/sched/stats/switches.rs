//! Each context switch as it happens, with what led up to it.

use std::io;

use tracemill_model::filter::{Identity, Matcher, Selection, Window};
use tracemill_model::{Error, Loss, Result, Trace, View};

use crate::sched::state::coverage::Coverage;
use crate::sched::state::driver::Driver;
use crate::sched::state::tracker;
use crate::sched::state::tracker::{Machine, Observer, Run, ThreadId, Wait};

/// One thing in the history of the CPUs.
#[derive(Clone, Copy)]
pub enum Moment<'a> {
    /// A CPU changes hands.
    Switch(&'a Switch<'a>),
    /// Events are missing.
    Loss(&'a Loss),
}

/// A context switch. Its durations are about `prev`, and are `None` where the trace cannot tell.
#[non_exhaustive]
pub struct Switch<'a> {
    /// When it happened.
    pub time_ns: u64,
    /// Where, if the trace says.
    pub cpu: Option<u32>,
    /// Who left. A recording of some threads has only one of the two.
    pub prev: Option<Thread<'a>>,
    /// Who came.
    pub next: Option<Thread<'a>>,
    /// The producer's letter for the state in which `prev` left, such as `R` or `S`.
    pub state: u8,
    /// From its previous switch-out to the switch-in that began this run.
    pub off_ns: Option<u64>,
    /// The part of that in which it waited for a CPU.
    pub delay_ns: Option<u64>,
    /// The length of the run that ends here.
    pub run_ns: Option<u64>,
    /// Who woke it for that run. The idle task stands for an interrupt.
    pub waker: Option<Thread<'a>>,
    /// If it goes to sleep with a call chain: a small number that stands for that chain.
    pub stack: Option<usize>,
    history: &'a History<'a>,
    pub(crate) machine: &'a Machine,
}

impl<'a> Switch<'a> {
    /// Who holds each CPU after the switch, where that is known.
    pub fn holders(&self) -> impl Iterator<Item = Option<Thread<'a>>> {
        let machine = self.machine;
        machine.cpus.iter().map(move |cpu| cpu.current.map(|id| Thread { machine, id }))
    }

    /// Whether `thread` is of the chosen subject. With no subject, even the idle task is.
    #[inline]
    pub fn is_chosen(&self, thread: Thread<'_>) -> bool {
        self.history.selection.subject.is_everyone()
            || self.history.matches(self.machine, thread.id)
    }
}

/// A thread, as it is known at one moment.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Thread<'a> {
    machine: &'a Machine,
    id: ThreadId,
}

impl<'a> Thread<'a> {
    /// A small number that no other thread of the trace has. It is 0 for the idle task.
    #[inline]
    pub fn serial(&self) -> usize {
        self.id.index()
    }

    /// Its ids, name and cgroup.
    #[inline]
    pub fn identity(&self) -> Identity<'a> {
        self.machine.identity(self.id)
    }

    /// Changes whenever its identity may have, so that text made from that can be kept.
    #[inline]
    pub fn revision(&self) -> u64 {
        self.machine.revision(self.id)
    }
}

/// What led up to a thread's present run.
#[derive(Clone, Copy, Default)]
struct BeforeRun {
    left_ns: Option<u64>,
    off_ns: Option<u64>,
    delay_ns: Option<u64>,
    waker: Option<ThreadId>,
}

struct History<'a> {
    selection: &'a Selection,
    window: Window,
    matcher: Matcher,
    /// The context's revision when the subject's cgroups last could not be found in it.
    unresolved: Option<u64>,
    before_runs: Vec<BeforeRun>,
    /// The run and the wait that the tracker has told of for the switch in progress.
    run: Option<Run>,
    wait: Option<Wait>,
    /// Whether a thread may have run where nothing was recorded.
    is_partial: bool,
}

impl History<'_> {
    fn matches(&self, machine: &Machine, id: ThreadId) -> bool {
        id != ThreadId::IDLE && self.matcher.matches(machine.identity(id))
    }

    /// A cgroup can be named by a part of its path only once the trace has told of it.
    #[cold]
    fn resolve(&mut self, machine: &Machine) {
        let resolved = machine.resolve(&self.selection.subject);
        self.unresolved = resolved.is_err().then(|| machine.context.revision());
        self.matcher = resolved.as_ref().unwrap_or(&self.selection.subject).matcher();
    }
}

struct SwitchVisitor<'a, F> {
    history: History<'a>,
    visit: F,
    result: io::Result<()>,
}

/// Reads `trace` from its start, and calls `visit` for each switch and loss at the chosen times
/// on the chosen CPUs. Stops at its first error.
pub fn each_switch(
    trace: &mut Trace,
    selection: &Selection,
    visit: impl FnMut(Moment<'_>) -> io::Result<()>,
) -> Result<Coverage> {
    let is_partial =
        trace.infos().iter().any(|info| matches!(info.view, View::Cpus(_) | View::Filtered));
    let visitor = |window| {
        let (matcher, unresolved) = (selection.subject.matcher(), Some(u64::MAX));
        let (before_runs, run, wait) = Default::default();
        let history =
            History { selection, window, matcher, unresolved, before_runs, run, wait, is_partial };
        SwitchVisitor { history, visit, result: Ok(()) }
    };
    let (visitor, machine, coverage) = Driver::run(trace, selection, visitor)?;
    visitor.result.map_err(Error::Output)?;
    super::grouping::choose(&machine, &[], &selection.subject, &coverage)?;
    Ok(coverage)
}

impl<F: FnMut(Moment<'_>) -> io::Result<()>> Observer for SwitchVisitor<'_, F> {
    const SHOWS_WAKERS: bool = true;
    const SHOWS_STACKS: bool = true;

    #[inline(always)]
    fn ran(&mut self, _: &Machine, run: Run) {
        self.history.run = Some(run);
    }

    #[inline(always)]
    fn waited(&mut self, machine: &Machine, wait: Wait) {
        self.history.wait = Some(wait);
        self.history.before_runs.resize(machine.threads.len(), BeforeRun::default());
        self.history.before_runs[wait.thread.index()].waker =
            machine[wait.thread].waker().filter(|_| wait.kind == Some(tracker::WaitKind::Wakeup));
    }

    fn lost(&mut self, loss: &Loss) {
        let History { window, selection, .. } = &self.history;
        if loss.to_ns >= window.from_ns
            && (loss.cpu.is_none() || selection.has_cpu(loss.cpu))
            && self.result.is_ok()
        {
            self.result = (self.visit)(Moment::Loss(loss));
        }
    }

    #[inline(always)]
    fn switched(
        &mut self,
        machine: &Machine,
        tracker::Switch { cpu, prev, next, letter }: tracker::Switch,
    ) {
        let (history, time_ns) = (&mut self.history, machine.now_ns);
        history.before_runs.resize(machine.threads.len(), BeforeRun::default());
        if history.unresolved.is_some_and(|revision| revision != machine.context.revision()) {
            history.resolve(machine);
        }
        let (run, wait) = (history.run.take(), history.wait.take());
        let is_idle = prev == Some(ThreadId::IDLE);
        let before = prev.filter(|_| !is_idle).map_or(BeforeRun::default(), |prev| {
            let left = BeforeRun { left_ns: Some(time_ns), ..BeforeRun::default() };
            std::mem::replace(&mut history.before_runs[prev.index()], left)
        });
        // A run that the start of the trace or a loss cuts is longer than it shows.
        let is_whole =
            |run: &Run| Some(run.thread) == prev && run.end_ns == time_ns && run.is_from_switch;
        let run_ns = run.filter(is_whole).map(|run| time_ns - run.start_ns);
        let before = if run_ns.is_some() { before } else { BeforeRun::default() };
        if let Some(next) = next {
            let before_run = &mut history.before_runs[next.index()];
            let wait = wait
                .filter(|wait| wait.thread == next && wait.kind.is_some() && !history.is_partial);
            let left_ns = before_run
                .left_ns
                .take()
                .filter(|&left_ns| left_ns >= machine.blind_ns() && !history.is_partial);
            (before_run.off_ns, before_run.delay_ns) = (
                left_ns.map(|left_ns| time_ns - left_ns),
                wait.map(|wait| time_ns - wait.start_ns),
            );
            before_run.waker = before_run.waker.filter(|_| wait.is_some());
        }
        let cpu = machine.known_cpu(cpu);
        if time_ns >= history.window.from_ns
            && history.selection.has_cpu(cpu)
            && self.result.is_ok()
        {
            let stack = prev.and_then(|prev| machine[prev].stack).map(usize::from);
            let thread = |id: Option<ThreadId>| id.map(|id| Thread { machine, id });
            let (prev, next, waker) = (thread(prev), thread(next), thread(before.waker));
            let BeforeRun { off_ns, delay_ns, .. } = before;
            let switch = Switch {
                time_ns,
                cpu,
                prev,
                next,
                state: letter,
                off_ns,
                delay_ns,
                run_ns,
                waker,
                stack,
                history,
                machine,
            };
            self.result = (self.visit)(Moment::Switch(&switch));
        }
    }

    fn is_done(&self) -> bool {
        self.result.is_err()
    }
}
