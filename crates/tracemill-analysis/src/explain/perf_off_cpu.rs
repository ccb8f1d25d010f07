//! The samples of `perf record --off-cpu`. Each is one thread's time off the CPUs in one user stack,
//! which perf has mostly summed already. They have no states, no wakers and no real times.

use rustc_hash::FxHashMap;
use tracemill_model::filter::Identity;
use tracemill_model::{Context, Error, Event, EventType, Item, Result, Trace};

use super::{ExplainOptions, SleepState, SleepTime};
use crate::sched::causes::blocked::stacks::{NamedStack, StackNamer};
use crate::sched::decode::dialect::is_off_cpu_sample;
use crate::sched::decode::tables::{FutexWait, Stack};
use crate::sched::stats::grouping::Group;

pub(super) struct Sum {
    thread: Group,
    stack: NamedStack,
    ns: u64,
}

impl Sum {
    pub fn time(&self) -> SleepTime<'_> {
        let Self { thread, stack: NamedStack { frames, kernel, .. }, ns } = self;
        SleepTime { thread, state: SleepState::Undecided, frames, kernel_frames: *kernel, ns: *ns }
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Key {
    pid: u32,
    tid: u32,
    cgroup: Option<u64>,
    addresses: Box<[u64]>,
}

/// Whether `trace` has such samples, and no switches with stacks, which say more.
pub(super) fn is_all_there_is(trace: &Trace) -> bool {
    let has_stacks =
        |of: &EventType| of.name == "sched:sched_switch" && of.roles.call_chain.is_some();
    let types = trace.types();
    types.iter().any(|of| is_off_cpu_sample(of)) && !types.iter().any(|of| has_stacks(of))
}

pub(super) fn read(trace: &mut Trace, options: &ExplainOptions) -> Result<Vec<Sum>> {
    let ExplainOptions { selection, symbols, symfs, .. } = options;
    if selection.from.or(selection.to).is_some() || !selection.cpus.is_empty() {
        let problem =
            "perf sums off-CPU time over the whole recording, so no times or CPUs can be chosen";
        return Err(Error::Usage(problem.into()));
    }
    let (mut context, mut sums) = (Context::with_mappings(), FxHashMap::<_, u64>::default());
    trace.rewind()?;
    for batch in &mut *trace {
        for (entry, item) in batch?.items_with_entries() {
            match item {
                Item::Update { update, .. } => context.apply_at(entry.time_ns, update),
                Item::Event(event) if is_off_cpu_sample(event.event_type()) => {
                    let Some((key, ns)) = embedded(&event).or_else(|| plain(&event)) else {
                        continue;
                    };
                    let sum = sums.entry(key).or_default();
                    *sum = sum.saturating_add(ns);
                }
                _ => {}
            }
        }
    }

    let who = |key: &Key| Identity {
        tid: Some(key.tid),
        pid: Some(key.pid),
        name: context.name(key.tid),
        cgroup: key.cgroup.and_then(|id| context.cgroup_path(id)).map(|path| &**path),
    };
    let subject = selection.subject.resolved(context.cgroup_paths().collect::<Vec<_>>())?;
    if !subject.is_everyone() && !subject.matches_any(sums.keys().map(who)) {
        return Err(subject.unmatched(sums.keys().map(who)));
    }
    let (matcher, mut namer) = (subject.matcher(), StackNamer::new(symbols, symfs.as_deref()));
    let chosen = sums.iter().filter(|(key, _)| matcher.matches(who(key)));
    let sum = |(key, &ns): (&Key, _)| {
        let (addresses, futex) = (key.addresses.clone(), FutexWait::Unrecorded);
        let stack = Stack { addresses, pid: Some(key.pid), time_ns: u64::MAX, futex };
        Sum { thread: Group::of_thread(who(key)), stack: namer.name(&context, &stack), ns }
    };
    Ok(chosen.map(sum).collect())
}

/// A sample of perf 6.15 or older.
fn plain(event: &Event<'_>) -> Option<(Key, u64)> {
    let addresses = event.call_chain().into_iter().flatten().collect();
    let key = Key { pid: event.pid()?, tid: event.tid()?, cgroup: event.cgroup_id(), addresses };
    Some((key, event.get("period")?.as_u64()?))
}

/// A later one has it all in its payload: the ids, the time, the chain after its length, the cgroup.
fn embedded(event: &Event<'_>) -> Option<(Key, u64)> {
    let mut words = event.payload().as_chunks().0.iter().map(|&bytes| u64::from_le_bytes(bytes));
    let (ids, ns, length) = (words.next()?, words.next()?, words.next()?);
    let addresses = words.by_ref().take(length as usize).collect();
    let cgroup = Some(words.next()?).filter(|&id| id != 0);
    Some((Key { pid: ids as u32, tid: (ids >> 32) as u32, cgroup, addresses }, ns))
}
