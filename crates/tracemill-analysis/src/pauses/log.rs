//! All that a runtime's recording says about its pauses.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use tracemill_model::filter::Window;
use tracemill_model::{Context, Error, Event, Item, Loss, Losses, PerType, Result, Trace, View};

use super::dialect::{EventKind, JvmEvent, takes_two_ids};
use super::identity::Identity;
use super::{Goal, Pause};

/// A collection is one pause if this much of it is.
const MIN_PAUSED_SHARE: f64 = 0.95;

/// The collector's own figure for the slice that ends at `time_ns`.
#[derive(Clone, Copy)]
pub(crate) struct G1Reading {
    pub time_ns: u64,
    pub goal: Goal,
    pub gc_time_ns: u64,
}

#[derive(Clone)]
struct Collection {
    duration_ns: u64,
    pause_ns: u64,
    collector: Arc<str>,
    cause: Option<Arc<str>>,
}

/// Every list is in order of time. A pair is a start and a length.
#[derive(Default)]
pub(crate) struct Log {
    pub pauses: Vec<Pause>,
    pub readings: Vec<G1Reading>,
    pub configured_goal: Option<Goal>,
    pub times_to_safepoint: Vec<(u64, u64)>,
    pub safepoints: Vec<(u64, u64)>,
    /// Those that ran at a safepoint.
    pub vm_operations: Vec<(u64, u64)>,
    /// From a safepoint's start to the end of its operation. The presets leave out its own end.
    pub safepoints_until_operation: Vec<(u64, u64)>,
    pub allocation_stalls: Vec<(u64, u64)>,
    /// Pause time of collections that do not say when their pauses were.
    pub unplaced_ns: u64,
    /// The thread that the pauses were recorded by, and the names of all.
    pub pausing_tid: Option<u32>,
    pub context: Context,
    pub losses: Vec<Loss>,
    pub span: Option<Window>,
    /// By id and start: ids repeat where recordings of several runs have been joined.
    collections: BTreeMap<(u64, u64), Collection>,
    /// Its id and its start.
    open_safepoint: Option<(Option<u64>, u64)>,
    identity: Identity,
    names: HashSet<Arc<str>>,
    kinds: PerType<Option<EventKind>>,
}

/// Finds the pauses among the events of one runtime, for a caller that does its own reading.
#[derive(Default)]
pub struct PauseFinder(Log);

impl PauseFinder {
    /// Takes the next event, of any type.
    pub fn take(&mut self, event: &Event<'_>) {
        self.0.take(event);
    }

    /// The pauses in the order of their starts.
    pub fn finish(mut self) -> Vec<Pause> {
        self.0.join_collections();
        self.0.pauses
    }
}

impl Log {
    /// The indices of the traces that are recordings of programs.
    pub fn recordings(trace: &Trace) -> Vec<usize> {
        (0..trace.infos().len())
            .filter(|&index| trace.infos()[index].view == View::Program)
            .collect()
    }

    pub fn read(trace: &mut Trace) -> Result<Self> {
        let [index] = Self::recordings(trace)[..] else {
            return Err(Error::Usage(
                "give one JVM's recording at a time. For the files of one JVM, name their folder"
                    .into(),
            ));
        };
        trace.rewind()?;
        trace.narrow(|event_type| EventKind::of(event_type).is_some());
        let mut log = Self::default();
        for batch in &mut *trace {
            let batch = batch?;
            for (_, item) in
                batch.items_with_blocks().filter(|&(block, _)| batch.block(block).0 == index)
            {
                match item {
                    Item::Event(event) => log.take(&event),
                    Item::Loss(loss) => log.losses.push(loss),
                    Item::Update { update, .. } => log.context.apply(update),
                }
            }
        }
        if let Some(sign) = log.identity.conflict {
            return Err(Error::Usage(format!(
                "{} holds recordings of more than one JVM: their {sign}. Give one JVM's recording at a time",
                trace.infos()[index].path
            )));
        }
        trace.infos()[index].passed_over.span.into_iter().for_each(|span| log.cover(span));
        log.join_collections();
        Ok(log)
    }

    /// The losses that may have taken events within `window`.
    pub fn losses_in(&self, window: Window) -> Losses {
        let mut losses = Losses::default();
        self.touching(window).for_each(|loss| losses.add(loss));
        losses
    }

    /// Whether one of those may have taken a pause.
    pub fn may_lack_pauses(&self, window: Window) -> bool {
        self.touching(window).any(|loss| !loss.spares_switches)
    }

    /// Whether such losses cover all of `window`.
    pub fn has_lost_all(&self, window: Window) -> bool {
        let reach = |end_ns: Option<u64>, loss: &Loss| match end_ns.unwrap_or(window.from_ns) {
            ns if loss.from_ns <= ns && !loss.spares_switches => Some(ns.max(loss.to_ns)),
            _ => end_ns,
        };
        self.touching(window).fold(None, reach) >= Some(window.to_ns)
    }

    fn touching(&self, window: Window) -> impl Iterator<Item = &Loss> {
        let all = self.losses.iter();
        all.filter(move |loss| loss.from_ns <= window.to_ns && loss.to_ns >= window.from_ns)
    }

    /// How many collections have no event, though earlier and later ones do. Their ids count up.
    pub fn skipped_collections(&self) -> u64 {
        let mut ids: BTreeSet<_> = self.pauses.iter().filter_map(|pause| pause.gc_id).collect();
        for (&(id, _), Collection { collector, .. }) in &self.collections {
            ids.extend([id.saturating_sub(takes_two_ids(collector).into()), id]);
        }
        ids.last().zip(ids.first()).map_or(0, |(last, first)| last - first - (ids.len() as u64 - 1))
    }

    fn take(&mut self, event: &Event<'_>) {
        let Some(time_ns) = event.time_ns() else { return };
        let kind = *self.kinds.get(event, EventKind::of);
        let decoded = kind.and_then(|kind| kind.read(event));
        let end_ns = time_ns.saturating_add(decoded.as_ref().map_or(0, |decoded| decoded.1));
        self.cover(Window { from_ns: time_ns, to_ns: end_ns });
        decoded
            .into_iter()
            .for_each(|(decoded, _)| self.add(decoded, time_ns, end_ns - time_ns, event.tid()));
    }

    fn cover(&mut self, more: Window) {
        self.span = Some(self.span.map_or(more, |span| span.hull(more)));
    }

    fn shared(&mut self, name: String) -> Arc<str> {
        self.names.get(&*name).cloned().unwrap_or_else(|| {
            let name = Arc::<str>::from(name);
            self.names.insert(name.clone());
            name
        })
    }

    fn add(&mut self, decoded: JvmEvent, start_ns: u64, duration_ns: u64, tid: Option<u32>) {
        self.identity.check(&decoded, tid);
        let since = |from_ns| (from_ns, (start_ns + duration_ns).saturating_sub(from_ns));
        match decoded {
            JvmEvent::Pause { gc_id, name } => {
                let name = self.shared(name);
                self.pauses.push(Pause { gc_id, ..Pause::new(start_ns, duration_ns, name) });
                // G1's marking thread reports Remark and Cleanup later, and does not run them.
                if self.pausing_tid.and_then(|tid| self.context.name(tid)) != Some(b"VM Thread") {
                    self.pausing_tid = tid.or(self.pausing_tid);
                }
            }
            JvmEvent::Collection { gc_id, collector, cause, pause_ns } => {
                let (collector, cause) =
                    (self.shared(collector), cause.map(|cause| self.shared(cause)));
                self.collections.insert(
                    (gc_id, start_ns),
                    Collection { duration_ns, pause_ns, collector, cause },
                );
            }
            JvmEvent::Mmu { goal, gc_time_ns } => {
                self.readings.push(G1Reading { time_ns: start_ns, goal, gc_time_ns })
            }
            JvmEvent::Goal(goal) => self.configured_goal = Some(goal),
            JvmEvent::SafepointBegin(id) => {
                self.times_to_safepoint.push((start_ns, duration_ns));
                self.open_safepoint = Some((id, start_ns));
            }
            JvmEvent::SafepointEnd(id) => {
                let open = self.open_safepoint.take().filter(|open| open.0 == id);
                self.safepoints.extend(open.map(|open| since(open.1)));
            }
            JvmEvent::VmOperation(id) => {
                self.vm_operations.push((start_ns, duration_ns));
                let open = self.open_safepoint.filter(|open| id.is_some() && open.0 == id);
                self.safepoints_until_operation.extend(open.map(|open| since(open.1)));
            }
            JvmEvent::Identity(_) => {}
            JvmEvent::AllocationStall => self.allocation_stalls.push((start_ns, duration_ns)),
        }
    }

    /// Gives each pause its collector, and lets a collection stand for pauses that have no events.
    fn join_collections(&mut self) {
        let mut with_pauses = HashSet::new();
        for pause in &mut self.pauses {
            let Some(gc_id) = pause.gc_id else { continue };
            let latest = self.collections.range((gc_id, 0)..=(gc_id, pause.end_ns())).next_back();
            if let Some((&key, whole)) = latest {
                (pause.collector, pause.cause) =
                    (Some(whole.collector.clone()), whole.cause.clone());
                with_pauses.insert(key);
            }
        }
        let name = self.shared("GC Pause".into());
        for (&(gc_id, start_ns), whole) in &self.collections {
            let Collection { duration_ns, pause_ns, collector, cause } = whole.clone();
            if with_pauses.contains(&(gc_id, start_ns)) {
                continue;
            } else if pause_ns > 0 && pause_ns as f64 >= MIN_PAUSED_SHARE * duration_ns as f64 {
                let pause = Pause::new(start_ns, pause_ns.min(duration_ns), name.clone());
                self.pauses.push(Pause {
                    gc_id: Some(gc_id),
                    collector: Some(collector),
                    cause,
                    ..pause
                });
            } else {
                self.unplaced_ns = self.unplaced_ns.saturating_add(pause_ns);
            }
        }
        self.pauses.sort_by_key(|pause| pause.start_ns);
    }
}
