//! Which waiting was throttling, by the kernel's counters.
//!
//! A cgroup is stalled on a CPU while it has threads queued there and none of its threads holds it.
//! `cpu.stat` says for how long, summed over CPUs, a quota stopped its cgroup since the last
//! reading, but not when. A quota stops it for the rest of a period, while a neighbour does so for
//! a time slice. So that time is laid over the stalls below the quota, the longest first.
//! A stall that no reading follows, as when its cgroup is removed, may be either and is unknown.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tracemill_model::Update;
use tracemill_model::filter::{ancestors, is_within};

use super::queues::{Blocker, CgroupKey, Charge, Sums};
use crate::sched::state::tracker::Machine;

/// Shorter stalls are many, and hold next to none of the throttling.
const MIN_STALL_NS: u64 = 200_000;
/// When this many charges are held, the least length of a stall doubles; and so on.
const CHARGES_A_STEP: usize = 20_000;

pub(super) struct Stall {
    cgroup: CgroupKey,
    cpu: u32,
    time_ns: Range<u64>,
    charges: Vec<Charge>,
    /// The quota that accounts for most of it, and for what share.
    throttled: Option<(u32, f64)>,
}

impl Stall {
    pub fn new(cgroup: CgroupKey, cpu: u32, time_ns: Range<u64>, charges: Vec<Charge>) -> Self {
        Self { cgroup, cpu, time_ns, charges, throttled: None }
    }
}

/// One cgroup's counter.
#[derive(Default)]
struct Counter {
    read_ns: u64,
    /// Its growth since the last round.
    fresh_ns: u64,
    /// What no stall took in the last round, as when the stall had not yet ended.
    carried_ns: u64,
    /// When it was last known to be up to date.
    current_at_ns: u64,
    /// Whether no later reading will come.
    has_ended: bool,
}

#[derive(Default)]
pub(super) struct Quotas {
    counters: HashMap<Arc<str>, Counter>,
    stalls: Vec<Stall>,
    charges: usize,
}

impl Quotas {
    pub fn take(&mut self, machine: &Machine, update: &Update) {
        match update {
            Update::Throttling { path, throttled_ns, .. } => {
                let first = Counter { read_ns: *throttled_ns, ..Counter::default() };
                let counter = self.counters.entry(path.clone()).or_insert(first);
                // A counter that goes back is that of a new cgroup with the same path.
                let before_ns = std::mem::replace(&mut counter.read_ns, *throttled_ns);
                counter.fresh_ns =
                    counter.fresh_ns.saturating_add(throttled_ns.saturating_sub(before_ns));
                if !counter.has_ended {
                    counter.current_at_ns = machine.now_ns;
                }
            }
            Update::CgroupRemoved { id } => {
                let path = machine.context.cgroup_path(*id);
                if let Some(counter) = path.and_then(|path| self.counters.get_mut(path)) {
                    counter.has_ended = true;
                }
            }
            _ => {}
        }
    }

    /// Whether a stall of this length must wait for the next readings.
    #[inline(always)]
    pub fn wants(&self, length_ns: u64) -> bool {
        length_ns >= MIN_STALL_NS << (self.charges / CHARGES_A_STEP).min(32)
            && !self.counters.is_empty()
    }

    pub fn add(&mut self, stall: Stall) {
        self.charges += stall.charges.len();
        self.stalls.push(stall);
    }

    /// Books all the stalls that are held. The counters have just been read, unless `is_last`.
    pub fn settle(&mut self, machine: &Machine, sums: &mut Sums, is_last: bool) {
        self.counters.retain(|path, _| machine.context.throttling(path).is_some());
        self.stalls.sort_by_key(|stall| Reverse(stall.time_ns.end - stall.time_ns.start));
        let mut below = BTreeMap::<_, Vec<_>>::new();
        for (index, stall) in self.stalls.iter().enumerate() {
            let has_grown = |path: &&str| {
                self.counters.get(*path).is_some_and(|of| of.fresh_ns > 0 || of.carried_ns > 0)
            };
            let over = stall.cgroup.path(machine).into_iter().flat_map(ancestors);
            over.filter(has_grown).for_each(|path| below.entry(path).or_default().push(index));
        }
        // Backwards, an inner quota comes before an outer one, and so wins a tie.
        let mut left_ns = HashMap::new();
        for (path, indices) in below.into_iter().rev() {
            let Counter { fresh_ns, carried_ns, .. } = self.counters[path];
            let mut spread = Spread {
                left_ns: fresh_ns.saturating_add(carried_ns),
                taken: FxHashMap::default(),
            };
            for index in indices {
                let stall = &mut self.stalls[index];
                let outside =
                    stall.charges.iter().filter(|charge| is_outside(machine, charge, path));
                let open_ns = outside.map(|charge| charge.wall_ns).sum();
                let share = spread.take(stall, open_ns) as f64 / open_ns.max(1) as f64;
                if share > stall.throttled.map_or(0.0, |(_, most)| most) {
                    stall.throttled = Some((sums.quotas.len() as u32, share));
                }
            }
            sums.quotas.push(path.into());
            left_ns.insert(path, spread.left_ns);
        }
        for stall in &self.stalls {
            let is_unread = |path: &&str| {
                self.counters.get(*path).is_some_and(|of| {
                    (is_last || of.has_ended)
                        && of.current_at_ns < stall.time_ns.end
                        && machine.context.quota(path) != Some(None)
                })
            };
            let unread =
                stall.cgroup.path(machine).and_then(|path| ancestors(path).rfind(is_unread));
            book(stall, unread, machine, sums);
        }
        for (path, counter) in &mut self.counters {
            (counter.current_at_ns, counter.has_ended) = (machine.now_ns, false);
            let fresh_ns = std::mem::take(&mut counter.fresh_ns);
            counter.carried_ns =
                left_ns.get(&**path).map_or(fresh_ns, |&left_ns| left_ns.min(fresh_ns));
        }
        self.charges = 0;
        self.stalls.clear();
    }
}

/// Whether the cgroup `quota` may have been stopped during `charge`, since it did not hold the CPU.
fn is_outside(machine: &Machine, charge: &Charge, quota: &str) -> bool {
    !matches!(charge.blocker, Blocker::Thread(holder) if holder.path(machine).is_some_and(|path| is_within(path, quota)))
}

/// `unread` is a cgroup whose quota may have stopped it, and whose counter was not read afterwards.
fn book(stall: &Stall, unread: Option<&str>, machine: &Machine, sums: &mut Sums) {
    for charge in &stall.charges {
        let mut rest_ns = charge.wait_ns;
        if let Some((quota, share)) = stall.throttled
            && is_outside(machine, charge, &sums.quotas[quota as usize])
        {
            let throttled_ns = ((rest_ns as f64 * share).round() as u64).min(rest_ns);
            sums.blame(stall.cgroup, Blocker::Quota(quota), throttled_ns);
            rest_ns -= throttled_ns;
        }
        let is_unknown = unread.is_some_and(|quota| is_outside(machine, charge, quota))
            && !matches!(charge.blocker, Blocker::Interrupt(_));
        sums.blame(
            stall.cgroup,
            if is_unknown { Blocker::Unknown } else { charge.blocker },
            rest_ns,
        );
    }
}

/// One quota's throttled time, as it is laid over stalls.
struct Spread {
    left_ns: u64,
    /// By CPU, the stretches that have been laid.
    taken: FxHashMap<u32, Vec<Range<u64>>>,
}

impl Spread {
    /// How much of the `open_ns` of a stall was throttling. Cgroups that one quota stops on one CPU
    /// stall together, and the kernel counts that once.
    fn take(&mut self, stall: &Stall, open_ns: u64) -> u64 {
        let (taken, Range { start, end }) =
            (self.taken.entry(stall.cpu).or_default(), stall.time_ns.clone());
        let overlaps =
            taken.iter().map(|other| other.end.min(end).saturating_sub(other.start.max(start)));
        let shared_ns = overlaps.sum::<u64>().min(open_ns);
        let own_ns = self.left_ns.min(open_ns - shared_ns);
        if own_ns > 0 {
            self.left_ns -= own_ns;
            let laid = end - open_ns..end - open_ns + shared_ns + own_ns;
            // Stretches stay apart, so that no overlap counts twice.
            let touching =
                taken.extract_if(.., |other| other.start <= laid.end && laid.start <= other.end);
            let merged = touching.fold(laid.clone(), |all, other| {
                all.start.min(other.start)..all.end.max(other.end)
            });
            taken.push(merged);
        }
        shared_ns + own_ns
    }
}
