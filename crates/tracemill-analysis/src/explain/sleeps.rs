//! Every sleep, each with its state and its stack.

use std::path::Path;
use std::sync::Arc;

use tracemill_model::filter::Selection;
use tracemill_model::{Result, Symbols, Trace};

use super::analysis::{Analysis, Detail};
use super::named;
use crate::sched::causes::blocked::SleepStates;
use crate::sched::causes::blocked::sites::{Site, SleepState};
use crate::sched::state::coverage::Coverage;
use crate::sched::stats::grouping::Group;

/// The sleeps of the chosen threads, ready to be listed. Their states are those of an
/// [`Explanation`](super::Explanation).
pub struct Sleeps<'a> {
    pub(super) analysis: Analysis<'a>,
    pub(super) states: SleepStates,
    /// Both by entity.
    pub(super) threads: Vec<Group>,
    pub(super) is_chosen: Vec<bool>,
}

/// One sleep, or the part of it that is within the chosen times.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Sleep<'a> {
    /// The index of the trace that it is in.
    pub trace: usize,
    /// When it began.
    pub start_ns: u64,
    /// Whether the end of the trace, or an end of the chosen times, cuts it.
    pub is_cut: bool,
    /// Whether it was in state D.
    pub is_uninterruptible: bool,
    /// The thread that ended it, unless an interrupt did or the trace does not show that.
    pub waker: Option<&'a Group>,
    /// Its thread, state, stack and length.
    pub time: SleepTime<'a>,
}

/// Some of one thread's sleep in one stack.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct SleepTime<'a> {
    /// The thread, with the cgroup that it was in.
    pub thread: &'a Group,
    /// What the sleep means for it.
    pub state: SleepState,
    /// The innermost first, as in [`Frames`](super::Frames). It is empty if none were recorded.
    pub frames: &'a [Arc<str>],
    /// How many of them are the kernel's.
    pub kernel_frames: usize,
    /// The time.
    pub ns: u64,
}

impl<'a> Sleeps<'a> {
    /// Reads `trace` from its start. It fails, with the reason, if the trace cannot show waits.
    /// `symbols` and `symfs` name the frames, as in [`ExplainOptions`](super::ExplainOptions).
    pub fn of(
        trace: &mut Trace,
        selection: &'a Selection,
        symbols: &Symbols,
        symfs: Option<&Path>,
    ) -> Result<Self> {
        let mut analysis = Analysis::read(trace, selection, Detail::Sleeps)?;
        analysis.builder.times = Vec::new();
        analysis.coverage.absent.require_waits()?;
        let (blockers, subject) = (analysis.blockers(), &selection.subject);
        let states = analysis.sleeps(&blockers, symbols, symfs)?;
        let threads: Vec<_> = blockers.everyone().map(Group::of_thread).collect();
        let mut is_chosen = vec![subject.is_everyone(); threads.len()];
        if !subject.is_everyone() {
            named(&analysis, subject)?.entities.into_iter().for_each(|one| is_chosen[one] = true);
        }
        analysis.machine.context = Default::default();
        Ok(Self { analysis, states, threads, is_chosen })
    }

    /// What the sleeps cover.
    pub fn coverage(&self) -> &Coverage {
        &self.analysis.coverage
    }

    /// Whether the trace has call chains whose kernel frames have names. Without those, only state D
    /// and the order of the wakeups show that a thread is blocked.
    pub fn has_stacks(&self) -> bool {
        self.states.has_stacks()
    }

    /// Their sums by thread, state and call chain. Two may have the same names in their frames.
    pub fn by_stack(&self) -> impl Iterator<Item = SleepTime<'_>> {
        let sites =
            self.states.sites.all.iter().filter(|site| self.is_chosen[site.entity as usize]);
        sites.flat_map(|site| site.times().map(|(state, ns)| self.time(site, state, ns)))
    }

    /// Calls `take` with each sleep, in the order in which their threads ran again, until it fails.
    pub fn each<'s>(&'s self, mut take: impl FnMut(&Sleep<'s>) -> Result<()>) -> Result<()> {
        let (builder, window, mut result) =
            (&self.analysis.builder, self.analysis.window(), Ok(()));
        self.states.each(&builder.timeline, |sleep, site| {
            let ns = window.overlap(sleep.start_ns, sleep.end_ns);
            if ns > 0 && self.is_chosen[site.entity as usize] && result.is_ok() {
                let waker = self.states.waker(&sleep).and_then(|it| builder.stats.latest(it));
                result = take(&Sleep {
                    trace: builder.trace_at(sleep.end_ns),
                    start_ns: sleep.start_ns.max(window.from_ns),
                    is_cut: sleep.start_ns < window.from_ns || sleep.end_ns >= window.to_ns,
                    is_uninterruptible: sleep.is_uninterruptible,
                    waker: waker.map(|entity| &self.threads[entity]),
                    time: self.time(site, site.state(sleep.is_marked), ns),
                });
            }
        })?;
        result
    }

    fn time(&self, site: &Site, state: SleepState, ns: u64) -> SleepTime<'_> {
        let stack = self.states.stack(site);
        let (frames, kernel_frames) = stack.map_or((&[][..], 0), |it| (&it.frames, it.kernel));
        SleepTime { thread: &self.threads[site.entity as usize], state, frames, kernel_frames, ns }
    }
}
