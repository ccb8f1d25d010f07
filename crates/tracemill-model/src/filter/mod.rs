//! Choosing events, threads and times.

mod cgroup;
mod expression;
mod subject;
mod time;

pub use cgroup::{ancestors, is_within, resolve_cgroup};
pub use expression::Expression;
pub use subject::{Matcher, Subject};
pub use time::{Time, parse_duration};

pub use crate::context::Identity;
pub use crate::window::Window;
use crate::{Error, Result, TraceInfo, View};

/// Which events are wanted. The default is all of them.
#[derive(Clone, Debug, Default)]
pub struct Query {
    /// Only events whose names match one of these globs, with or without their subsystem, unless
    /// there are none.
    pub events: Vec<String>,
    /// Only events that meet this.
    pub condition: Option<Expression>,
    /// Only these times, CPUs and running threads.
    pub selection: Selection,
}

impl Query {
    /// Whether the trace must be able to rewind: a cgroup that is named by a part of its path
    /// takes a first pass to find.
    pub fn reads_twice(&self) -> bool {
        self.selection.subject.cgroups.iter().any(|cgroup| !cgroup.starts_with('/'))
    }
}

impl From<Selection> for Query {
    fn from(selection: Selection) -> Self {
        Self { selection, ..Self::default() }
    }
}

/// The part of a trace that a command looks at. The default is all of it.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// The first moment.
    pub from: Option<Time>,
    /// The last moment.
    pub to: Option<Time>,
    /// Only these CPUs, unless there are none.
    pub cpus: Vec<u32>,
    /// Only these threads.
    pub subject: Subject,
}

#[doc(hidden)]
impl Selection {
    /// The times from `from` to `to` in traces whose first event is at `start_ns`.
    pub fn window(&self, start_ns: Option<u64>, infos: &[TraceInfo]) -> Result<Window> {
        let window = self.unchecked_window(start_ns, infos)?;
        window.check_begun(start_ns.unwrap_or(0)).map(|()| window)
    }

    /// The same, though it may end before the first event.
    pub fn unchecked_window(&self, start_ns: Option<u64>, infos: &[TraceInfo]) -> Result<Window> {
        let clock = infos.first().map(|info| info.clock.clone()).unwrap_or_default();
        Window::resolve(self.from, self.to, start_ns.unwrap_or(0), &clock)
    }

    /// Fails if a chosen CPU was not recorded. `highest` is the last that the events show. One with
    /// no events may have been idle, and so is refused only if the machine has no such CPU.
    pub fn check_cpus(&self, highest: Option<u32>, infos: &[TraceInfo]) -> Result<()> {
        let online = infos.iter().filter_map(|info| info.machine.cpus?.checked_sub(1));
        let streams = infos.iter().flat_map(|info| info.stream_spans.keys().copied());
        let highest = online.chain(streams).chain(highest).max();
        let is_recorded = |cpu: &u32| {
            let has_it =
                |info: &TraceInfo| !matches!(&info.view, View::Cpus(cpus) if !cpus.contains(cpu));
            infos.iter().any(has_it)
        };
        let problem = match (self.cpus.iter().find(|&&cpu| Some(cpu) > highest), highest) {
            (Some(_), None) => "the trace does not say on which CPUs its events happened".into(),
            (Some(cpu), Some(last)) => {
                format!("the trace has no CPU {cpu}: its last is CPU {last}")
            }
            (None, _) => match self.cpus.iter().find(|cpu| !is_recorded(cpu)) {
                Some(cpu) => format!("CPU {cpu} is not among those that were recorded"),
                None => return Ok(()),
            },
        };
        Err(Error::Unanswerable(problem))
    }

    /// Whether `cpu` is among those chosen.
    #[inline]
    pub fn has_cpu(&self, cpu: Option<u32>) -> bool {
        self.cpus.is_empty() || cpu.is_some_and(|cpu| self.cpus.contains(&cpu))
    }
}
