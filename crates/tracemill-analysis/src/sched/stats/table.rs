//! Totals of running and waiting, kept finely enough to be grouped and filtered afterwards, when
//! each thread's last name and every cgroup's path are known.

use std::num::NonZeroU32;

use rustc_hash::FxHashMap;
use tracemill_model::filter::{Selection, Window};

use crate::histogram::Histogram;
use crate::sched::state::coverage::Coverage;
use crate::sched::state::tracker::{Machine, Observer, Run, Switch, ThreadId, Wait, WaitKind};
use crate::slot;

/// The waits of one kind.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Waits {
    pub count: u64,
    pub total_ns: u64,
}

impl Waits {
    #[inline(always)]
    pub fn and(self, other: Self) -> Self {
        let total_ns = self.total_ns.saturating_add(other.total_ns);
        Self { count: self.count + other.count, total_ns }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Totals {
    pub run_ns: u64,
    /// How often it left a CPU.
    pub switches: u64,
    /// By [`WaitKind`].
    pub waits: [Waits; 2],
    /// The longest of either kind, and when that began.
    pub max_ns: u64,
    pub max_at_ns: u64,
    pub histogram: Histogram,
    pub discarded: u64,
    pub lacking_wakeup: u64,
}

impl Totals {
    /// The run time. A thread whose runs are all hidden has not run for 0 ns.
    pub fn known_run_ns(&self, coverage: &Coverage) -> Option<u64> {
        let is_known = self.run_ns > 0 || (self.switches == 0 && coverage.hidden_ns == 0);
        (coverage.absent.run_time.is_none() && is_known).then_some(self.run_ns)
    }

    pub fn merge(&mut self, other: &Self) {
        if other.all_waits().count > 0 {
            self.note_longest(other.max_ns, other.max_at_ns);
        }
        self.run_ns = self.run_ns.saturating_add(other.run_ns);
        self.switches += other.switches;
        self.waits = [0, 1].map(|kind| self.waits[kind].and(other.waits[kind]));
        self.histogram.merge(&other.histogram);
        self.discarded += other.discarded;
        self.lacking_wakeup += other.lacking_wakeup;
    }

    #[inline(always)]
    pub fn all_waits(&self) -> Waits {
        self.waits[0].and(self.waits[1])
    }

    /// Comes before the wait is counted.
    #[inline(always)]
    fn note_longest(&mut self, length_ns: u64, start_ns: u64) {
        if length_ns > self.max_ns || self.all_waits().count == 0 {
            (self.max_ns, self.max_at_ns) = (length_ns, start_ns);
        }
    }
}

/// A thread while it is in one cgroup and, if the table tells CPUs apart, on one CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct EntityKey {
    pub thread: ThreadId,
    /// 0 unless the table tells CPUs apart.
    pub cpu: u32,
    pub cgroup: u64,
}

#[derive(Debug)]
pub(crate) struct Entity {
    pub key: EntityKey,
    pub totals: Totals,
}

/// A wait that the start or the end of the trace cuts off.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cut {
    pub entity: usize,
    pub cpu: u32,
    pub wait: Wait,
    pub end_ns: u64,
}

pub(crate) struct ThreadStats<'a> {
    pub entities: Vec<Entity>,
    pub cuts: Vec<Cut>,
    pub selection: &'a Selection,
    pub window: Window,
    pub splits_cpus: bool,
    /// Only waits of this kind are counted, if one is given.
    pub kind: Option<WaitKind>,
    /// Whether to fill the histograms.
    pub keeps_lengths: bool,
    /// By thread: the entity that it used last.
    latest: Vec<Option<NonZeroU32>>,
    /// The other entities.
    earlier: FxHashMap<EntityKey, u32>,
}

impl<'a> ThreadStats<'a> {
    pub fn new(selection: &'a Selection, window: Window) -> Self {
        let (entities, cuts, latest, earlier) = Default::default();
        let (splits_cpus, kind, keeps_lengths) = (false, None, true);
        Self {
            entities,
            cuts,
            selection,
            window,
            splits_cpus,
            kind,
            keeps_lengths,
            latest,
            earlier,
        }
    }

    /// The index of the account for `thread` on `cpu`.
    #[inline(always)]
    pub fn entity(&mut self, machine: &Machine, thread: ThreadId, cpu: u32) -> usize {
        let cpu = if self.splits_cpus { cpu } else { 0 };
        let key = EntityKey { thread, cpu, cgroup: machine[thread].cgroup };
        let is_same = |held: &EntityKey| (held.cgroup == key.cgroup) & (held.cpu == cpu);
        match self.latest(thread) {
            Some(latest) if is_same(&self.entities[latest].key) => latest,
            _ => self.open(key),
        }
    }

    #[inline(always)]
    pub fn latest(&self, thread: ThreadId) -> Option<usize> {
        Some((*self.latest.get(thread.index())?)?.get() as usize - 1)
    }

    #[inline(never)]
    fn open(&mut self, key: EntityKey) -> usize {
        if let Some(latest) = self.latest(key.thread) {
            self.earlier.insert(self.entities[latest].key, latest as u32);
        }
        // A thread's cgroup is not seen until it runs, so its first wait is booked without one.
        let known = [key, EntityKey { cgroup: 0, ..key }];
        let index =
            known.iter().find_map(|known| self.earlier.remove(known)).unwrap_or_else(|| {
                crate::reserve(&mut self.entities, 1);
                self.entities.push(Entity { key, totals: Totals::default() });
                self.entities.len() as u32 - 1
            });
        self.entities[index as usize].key = key;
        *slot(&mut self.latest, key.thread.index()) = NonZeroU32::new(index + 1);
        index as usize
    }

    /// The sum of some entities.
    pub fn sum(&self, entities: &[usize]) -> Totals {
        let mut totals = Totals::default();
        entities.iter().for_each(|&entity| totals.merge(&self.entities[entity].totals));
        totals
    }

    /// The account for `thread` on `cpu`, if the present moment and that CPU are chosen.
    #[inline(always)]
    pub fn chosen(&mut self, machine: &Machine, thread: ThreadId, cpu: u32) -> Option<usize> {
        (machine.now_ns >= self.window.from_ns && self.selection.has_cpu(Some(cpu)))
            .then_some(())?;
        Some(self.entity(machine, thread, cpu))
    }

    #[inline(always)]
    fn totals(&mut self, machine: &Machine, thread: ThreadId, cpu: u32) -> Option<&mut Totals> {
        let entity = self.chosen(machine, thread, cpu)?;
        Some(&mut self.entities[entity].totals)
    }
}

impl Observer for ThreadStats<'_> {
    #[inline(always)]
    fn prefetch(&self, thread: ThreadId) {
        if let Some(Entity { key, totals }) = self.entities.get(self.latest(thread).unwrap_or(0)) {
            std::hint::black_box((key.cgroup, totals.max_ns, totals.histogram.is_exact()));
        }
    }

    #[inline(always)]
    fn ran(&mut self, machine: &Machine, run: Run) {
        let length_ns = self.window.overlap(run.start_ns, run.end_ns);
        if let Some(totals) = self.totals(machine, run.thread, run.cpu) {
            totals.run_ns = totals.run_ns.saturating_add(length_ns);
        }
    }

    #[inline(always)]
    fn waited(&mut self, machine: &Machine, wait: Wait) {
        let (cpu, end_ns) = (machine[wait.thread].cpu, machine.now_ns);
        if self.kind.is_some_and(|kind| wait.kind != Some(kind)) {
            return;
        }
        let Some(entity) = self.chosen(machine, wait.thread, cpu) else { return };
        let Some(kind) = wait.kind.filter(|_| wait.has_ended) else {
            return self.cuts.push(Cut { entity, cpu, wait, end_ns });
        };
        let (totals, length_ns) = (&mut self.entities[entity].totals, end_ns - wait.start_ns);
        totals.note_longest(length_ns, wait.start_ns);
        let waits = &mut totals.waits[kind as usize];
        *waits = waits.and(Waits { count: 1, total_ns: length_ns });
        if self.keeps_lengths {
            totals.histogram.add(length_ns);
        }
    }

    fn discarded(&mut self, machine: &Machine, thread: ThreadId, lacks_wakeup: bool) {
        if let Some(totals) = self.totals(machine, thread, machine[thread].cpu) {
            totals.discarded += 1;
            totals.lacking_wakeup += u64::from(lacks_wakeup);
        }
    }

    #[inline(always)]
    fn switched(&mut self, machine: &Machine, switch: Switch) {
        if let Some(totals) = switch.prev.and_then(|prev| self.totals(machine, prev, switch.cpu)) {
            totals.switches += 1;
        }
    }
}
