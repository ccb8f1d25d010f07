//! What an aggregator shows, and the bounds on how much of it there is.

use std::collections::{BTreeMap, HashMap, HashSet};

use rustc_hash::FxHashMap;
use serde::Serialize;
use tracemill_model::filter::{ancestors, is_within};
use tracemill_model::{Context, Losses};

use super::backend::Round;
use crate::sched::causes::cause::Cause;
use crate::sched::causes::classifier::Blocker;
use crate::sched::stats::cgroup_names::whole_container;

const BOUNDS: usize = Figures::BOUNDS_NS.len();
const CULPRITS_FOLLOWED: usize = 8;
/// What is left of a culprit's weight after a round: half after half a minute.
const FADING: f64 = 0.977;

/// Which cgroups have figures of their own.
#[derive(Clone, Debug)]
pub struct MeterOptions {
    /// Only these, each by its path or a unique part of that, and those below them. With none, all.
    pub cgroups: Vec<String>,
    /// Count a cgroup that is deeper than this with its ancestor at this depth. One that is inside
    /// a container counts with the container in any case.
    pub depth: Option<usize>,
    /// Beyond this many, further cgroups count together as [`Figures::OTHER`].
    pub most_cgroups: usize,
}

impl Default for MeterOptions {
    fn default() -> Self {
        Self { cgroups: Vec::new(), depth: None, most_cgroups: 1000 }
    }
}

/// Totals from the start of a stream.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Figures {
    /// The start, on the stream's clock.
    pub from_ns: u64,
    /// The end so far.
    pub to_ns: u64,
    /// The context switches that were followed.
    pub switches: u64,
    /// Those that are missing though no loss is recorded.
    pub missed_switches: u64,
    /// Waits of any cgroup that are left out, since their length is unknown.
    pub discarded_waits: u64,
    /// The time in which some CPU's events are missing, whether or not a loss is recorded.
    pub uncovered_ns: u64,
    /// What the stream says was lost.
    #[serde(flatten)]
    pub losses: Losses,
    /// By path. A cgroup appears when it first runs or waits, and goes soon after it is removed.
    pub cgroups: BTreeMap<String, CgroupFigures>,
}

/// The totals of one cgroup, without those below it that have their own.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct CgroupFigures {
    /// Its threads' time on CPUs.
    pub run_ns: u64,
    /// The sum of the waits that have ended.
    pub wait_ns: u64,
    /// How many of them were no longer than each of [`Figures::BOUNDS_NS`], and longer than the
    /// one before; and last, how many were longer still.
    pub buckets: [u64; BOUNDS + 1],
    /// Waits that are left out, since their length is unknown.
    pub discarded_waits: u64,
    /// Waiting by cause, whether it has ended or not. Where the quotas over the cgroup are not
    /// known, `Throttled` is absent, and all waiting that may be throttling is `Unknown`.
    pub causes: BTreeMap<Cause, u64>,
    /// Those that have caused most of its waiting lately, the worst first.
    pub culprits: Vec<Culprit>,
    /// Likewise the cgroups that held the CPU during that unknown waiting.
    pub held_by: Vec<Culprit>,
    /// When these totals began.
    pub since_ns: u64,
}

/// A neighbour, a quota or an interrupt that makes a cgroup wait.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Culprit {
    /// What it is to that cgroup; `Unknown` in [`CgroupFigures::held_by`].
    pub cause: Cause,
    /// The cgroup, or the interrupt.
    pub by: String,
    /// The waiting that it has caused since it came to be among the worst.
    pub ns: u64,
    #[serde(skip)]
    weight: f64,
}

/// What one cgroup did in a round, as in [`CgroupFigures`].
#[derive(Default)]
#[allow(missing_docs)]
pub struct Tally {
    pub run_ns: u64,
    pub discarded_waits: u64,
    pub wait_ns: u64,
    pub buckets: [u64; BOUNDS + 1],
}

impl Tally {
    #[inline(always)]
    pub(super) fn add_wait(&mut self, length_ns: u64) {
        self.wait_ns = self.wait_ns.saturating_add(length_ns);
        self.buckets
            [Figures::BOUNDS_NS.iter().filter(|&&bound_ns| length_ns > bound_ns).count()] += 1;
    }
}

impl Figures {
    /// The upper bounds of the buckets of waits.
    pub const BOUNDS_NS: [u64; 11] = [
        10_000,
        100_000,
        1_000_000,
        2_500_000,
        5_000_000,
        10_000_000,
        25_000_000,
        50_000_000,
        100_000_000,
        250_000_000,
        1_000_000_000,
    ];
    /// Stands for the cgroups for which there was no room.
    pub const OTHER: &str = "(other)";
    /// Stands for the threads whose cgroups the stream does not name.
    pub const UNKNOWN: &str = "(unknown)";

    pub(super) fn add(&mut self, round: Round<'_>, options: &MeterOptions) {
        let Round { counters, context, tallies, blocked, interrupts, quotas } = round;
        let paths = context.cgroup_paths().map(|path| options.label(path));
        let existing: HashSet<_> = paths.chain([Self::OTHER, Self::UNKNOWN]).collect();
        self.cgroups.retain(|path, _| existing.contains(path.as_str()));

        let path = |id: u64| context.cgroup_path(id).map(|path| &**path);
        let mut labels = FxHashMap::default();
        let mut label = |id: u64| {
            let label = || path(id).map_or(Self::UNKNOWN, |path| options.label(path));
            *labels.entry(id).or_insert_with(label)
        };
        for (cgroup, tally) in tallies {
            self.discarded_waits += tally.discarded_waits;
            self.row(label(cgroup), context, options).into_iter().for_each(|row| row.add(&tally));
        }
        // The root can have no quota. But with cgroup v1, every thread may seem to be there.
        let has_cgroups = context.cgroup_paths().any(|path| path != "/");
        let knows_quotas =
            |path: &str| context.quota(path).is_some() || (path == "/" && has_cgroups);
        let mut blamed = HashMap::<_, u64>::new();
        for (victim, blocker, ns) in blocked.into_iter().filter(|&(.., ns)| ns > 0) {
            let (own, mut is_inside) = (label(victim), false);
            let by = match blocker {
                Blocker::Quota(index) => Some(&*quotas[index as usize]),
                Blocker::Interrupt(source) => Some(&*interrupts[source as usize]),
                Blocker::Thread(holder) => {
                    let paths = path(holder).zip(path(victim)).filter(|_| has_cgroups);
                    is_inside = paths.is_some_and(|(holder, victim)| is_within(holder, victim));
                    Some(label(holder))
                }
                Blocker::Realtime(holder) => Some(label(holder)),
                _ => None,
            };
            let (cause, by) = match blocker.cause(|_| by == Some(own) && own != Self::UNKNOWN) {
                cause
                    if cause.may_be_throttling(is_inside)
                        && !path(victim).is_some_and(knows_quotas) =>
                {
                    (Cause::Unknown, by)
                }
                cause => (cause, by.filter(|_| cause.has_culprit())),
            };
            let sum = blamed.entry((own, cause, by)).or_default();
            *sum = sum.saturating_add(ns);
        }
        for ((victim, cause, by), ns) in blamed {
            self.row(victim, context, options).into_iter().for_each(|row| row.blame(cause, by, ns));
        }
        for list in self.cgroups.values_mut().flat_map(|row| [&mut row.culprits, &mut row.held_by])
        {
            rank(list, |by| existing.contains(by));
        }
        let (cgroups, discarded_waits) = (std::mem::take(&mut self.cgroups), self.discarded_waits);
        *self = Self { cgroups, discarded_waits, ..counters };
    }

    /// The row in which the cgroup `label` counts, if it is among those chosen.
    fn row(
        &mut self,
        label: &str,
        context: &Context,
        options: &MeterOptions,
    ) -> Option<&mut CgroupFigures> {
        let is_related = |top: &String| {
            is_within(label, top) || is_within(top, label) && options.label(top) == label
        };
        if !options.cgroups.is_empty() && !options.cgroups.iter().any(is_related) {
            return None;
        }
        let is_full =
            self.cgroups.len() >= options.most_cgroups && !self.cgroups.contains_key(label);
        let label = if is_full { Self::OTHER } else { label };
        if !self.cgroups.contains_key(label) {
            let mut causes = vec![Cause::Unknown, Cause::Interrupt, Cause::Own];
            if context.quota(label).is_some() {
                causes.extend([Cause::Throttled, Cause::Neighbour, Cause::Idle]);
            }
            let causes = causes.into_iter().map(|cause| (cause, 0)).collect();
            self.cgroups.insert(
                label.into(),
                CgroupFigures { causes, since_ns: self.to_ns, ..CgroupFigures::default() },
            );
        }
        self.cgroups.get_mut(label)
    }

    /// The growth from the `earlier` figures of the same aggregator to these.
    pub fn since(&self, earlier: &Self) -> Self {
        let row = |(path, row): (&String, &CgroupFigures)| {
            let before = earlier.cgroups.get(path).filter(|before| before.since_ns == row.since_ns);
            (path.clone(), before.map_or_else(|| row.clone(), |before| row.since(before)))
        };
        Self {
            from_ns: self.from_ns.max(earlier.to_ns),
            to_ns: self.to_ns,
            switches: self.switches - earlier.switches,
            missed_switches: self.missed_switches - earlier.missed_switches,
            discarded_waits: self.discarded_waits - earlier.discarded_waits,
            uncovered_ns: self.uncovered_ns.saturating_sub(earlier.uncovered_ns),
            losses: self.losses.since(&earlier.losses),
            cgroups: self.cgroups.iter().map(row).collect(),
        }
    }
}

impl MeterOptions {
    /// The cgroup with which `path` counts.
    fn label<'a>(&self, path: &'a str) -> &'a str {
        let path = whole_container(path);
        self.depth.and_then(|depth| ancestors(path).nth(depth)).unwrap_or(path)
    }
}

impl CgroupFigures {
    /// How many waits have ended.
    pub fn waits(&self) -> u64 {
        self.buckets.iter().sum()
    }

    /// All its waiting, whether it has ended or not.
    pub fn waiting_ns(&self) -> u64 {
        self.causes.values().fold(0, |sum, &ns| sum.saturating_add(ns))
    }

    fn add(&mut self, tally: &Tally) {
        self.run_ns = self.run_ns.saturating_add(tally.run_ns);
        self.wait_ns = self.wait_ns.saturating_add(tally.wait_ns);
        self.discarded_waits += tally.discarded_waits;
        self.buckets.iter_mut().zip(tally.buckets).for_each(|(sum, count)| *sum += count);
    }

    fn blame(&mut self, cause: Cause, by: Option<&str>, ns: u64) {
        let sum = self.causes.entry(cause).or_default();
        *sum = sum.saturating_add(ns);
        let Some(by) = by else { return };
        let list = if cause == Cause::Unknown { &mut self.held_by } else { &mut self.culprits };
        // A round has each culprit once, so only those of earlier rounds need be searched.
        let known = list
            .iter_mut()
            .take(CULPRITS_FOLLOWED)
            .find(|known| known.cause == cause && known.by == by);
        match known {
            Some(known) => {
                (known.ns, known.weight) = (known.ns.saturating_add(ns), known.weight + ns as f64)
            }
            None => list.push(Culprit { cause, by: by.into(), ns, weight: ns as f64 }),
        }
    }

    fn since(&self, earlier: &Self) -> Self {
        let cause =
            |(&cause, &ns): (&Cause, &u64)| (cause, ns - earlier.causes.get(&cause).unwrap_or(&0));
        Self {
            run_ns: self.run_ns - earlier.run_ns,
            wait_ns: self.wait_ns - earlier.wait_ns,
            buckets: std::array::from_fn(|index| self.buckets[index] - earlier.buckets[index]),
            discarded_waits: self.discarded_waits - earlier.discarded_waits,
            causes: self.causes.iter().map(cause).collect(),
            culprits: growth(&self.culprits, &earlier.culprits),
            held_by: growth(&self.held_by, &earlier.held_by),
            since_ns: self.since_ns,
        }
    }
}

/// Keeps the worst of `culprits`, without the cgroups that no longer exist.
fn rank(culprits: &mut Vec<Culprit>, exists: impl Fn(&str) -> bool) {
    culprits.retain(|one| {
        !matches!(one.cause, Cause::Neighbour | Cause::Realtime | Cause::Unknown) || exists(&one.by)
    });
    culprits.sort_by(|a, b| b.weight.total_cmp(&a.weight).then_with(|| a.by.cmp(&b.by)));
    culprits.truncate(CULPRITS_FOLLOWED);
    culprits.shrink_to(CULPRITS_FOLLOWED);
    culprits.iter_mut().for_each(|culprit| culprit.weight *= FADING);
}

/// What each of `culprits` has added since `earlier`, the most first.
fn growth(culprits: &[Culprit], earlier: &[Culprit]) -> Vec<Culprit> {
    let grown = |culprit: &Culprit| {
        let before =
            earlier.iter().find(|other| (other.cause, &other.by) == (culprit.cause, &culprit.by));
        let ns = before.and_then(|before| culprit.ns.checked_sub(before.ns)).unwrap_or(culprit.ns);
        (ns > 0).then(|| Culprit { ns, ..culprit.clone() })
    };
    let mut culprits: Vec<_> = culprits.iter().filter_map(grown).collect();
    culprits.sort_by_key(|culprit| std::cmp::Reverse(culprit.ns));
    culprits
}
