//! Off-CPU time summed by stack, as a flame graph shows it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tracemill_model::{Error, Result, Trace};

use super::{ExplainOptions, SleepState, SleepTime, Sleeps, perf_off_cpu};
use crate::sched::causes::blockers::{stem, unnamed};
use crate::sched::state::coverage::Coverage;

/// Where the chosen threads slept.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct OffCpuProfile {
    /// No two are alike. They are sorted by cgroup, thread, state and frames.
    pub stacks: Vec<OffCpuStack>,
    /// Whether any kernel frame has a name. Without those, most blocked time looks idle.
    pub has_kernel_names: bool,
    /// What the sleeps cover. It is `None` for the sums of `perf record --off-cpu`, which are all
    /// undecided, and which include the waits for a CPU.
    pub coverage: Option<Coverage>,
}

/// The sleep of one pool of threads in one stack.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct OffCpuStack {
    /// Their cgroup, if the trace has cgroups.
    pub cgroup: Option<String>,
    /// Their name. Those that differ only in a number at the end go together, as `worker*`.
    pub thread: String,
    /// What the sleep means for them.
    pub state: SleepState,
    /// The outermost first.
    pub frames: Vec<Arc<str>>,
    /// How many of the last are the kernel's.
    pub kernel_frames: usize,
    /// The time.
    pub ns: u64,
}

impl OffCpuProfile {
    /// Reads `trace` from its start. It fails, with the reason, if no sleep in it has a stack.
    pub fn of(trace: &mut Trace, options: &ExplainOptions) -> Result<Self> {
        let ExplainOptions { selection, symbols, symfs, .. } = options;
        if perf_off_cpu::is_all_there_is(trace) {
            let sums = perf_off_cpu::read(trace, options)?;
            let stacks = fold(sums.iter().map(perf_off_cpu::Sum::time).collect());
            return Ok(Self { stacks, has_kernel_names: false, coverage: None });
        }
        let sleeps = Sleeps::of(trace, selection, symbols, symfs.as_deref())?;
        if sleeps.states.stacks.is_empty() {
            return Err(Error::Unanswerable(
                "the trace has no stacks. Record with `tracemill record`, `perf sched record -g` or \
                 `trace-cmd record -e sched -T`"
                    .into(),
            ));
        }
        Ok(Self {
            stacks: fold(sleeps.by_stack().collect()),
            has_kernel_names: sleeps.has_stacks(),
            coverage: Some(sleeps.coverage().clone()),
        })
    }
}

fn fold(times: Vec<SleepTime<'_>>) -> Vec<OffCpuStack> {
    // The frames of alike stacks are shared, so most times are summed without reading them.
    let (mut sums, mut pools) = (FxHashMap::default(), FxHashMap::<_, BTreeSet<_>>::default());
    for time in times {
        let (cgroup, name) = (time.thread.cgroup.as_deref(), time.thread.name.as_deref());
        let pool = (cgroup, name.map(|name| stem(name.as_bytes())).ok_or(time.thread.tid));
        pools.entry(pool).or_default().extend(name);
        let key = (pool, time.state, time.frames.as_ptr());
        let sum = sums.entry(key).or_insert(SleepTime { ns: 0, ..time });
        sum.ns = sum.ns.saturating_add(time.ns);
    }
    let mut stacks = BTreeMap::<_, u64>::new();
    for ((pool, state, _), SleepTime { thread, frames, kernel_frames, ns, .. }) in sums {
        let stack = OffCpuStack {
            cgroup: thread.cgroup.clone(),
            thread: match pool.1 {
                Ok(stem) if pools[&pool].len() > 1 => format!("{stem}*"),
                _ => thread.name.clone().unwrap_or_else(|| unnamed(thread.tid)),
            },
            state,
            frames: frames.iter().rev().cloned().collect(),
            kernel_frames,
            ns: 0,
        };
        let sum = stacks.entry(stack).or_default();
        *sum = sum.saturating_add(ns);
    }
    stacks.into_iter().map(|(stack, ns)| OffCpuStack { ns, ..stack }).collect()
}
