//! Lists each group's longer stalls, for the methods that have no timer to go by.

use tracemill_model::Result;

use super::groups::Groups;
use super::stalls::{self, Release, Stall, State, Watcher};
use crate::sched::timeline::Timeline;

/// Shorter stalls are many, and hold next to none of the throttling.
const MIN_STALL_NS: u64 = 2_000_000;
/// When more than this many are held, the least length doubles.
const MAX_STALLS: usize = 1 << 16;
/// On each CPU, this many preempted neighbours are watched for their return.
const WATCHED: usize = 16;

#[derive(Clone, Copy, Debug)]
pub(super) struct LongStall {
    pub begin: Stall,
    pub end_ns: u64,
    /// The group's CPU time up to the end.
    pub used_ns: u64,
    pub release: Release,
    /// Whether its CPU became idle while the group was queued there. Little but a quota does that.
    pub saw_cpu_go_idle: bool,
    /// Whether a neighbour ended it by leaving, or real-time threads had the CPU for most of it.
    pub is_a_neighbours: bool,
    /// For how long those had it.
    pub realtime_ns: u64,
    /// If it preempted a neighbour, when that had the CPU again.
    pub neighbour_back_ns: Option<u64>,
}

impl LongStall {
    pub fn length_ns(&self) -> u64 {
        self.end_ns - self.begin.start_ns
    }
}

pub(super) struct LongStalls<'a> {
    groups: &'a Groups<'a>,
    /// By group, in the order of their ends.
    pub of: Vec<Vec<LongStall>>,
    /// By group: the time of all its stalls, short ones too, but for those that are a neighbour's.
    pub stalled_ns: Vec<u64>,
    min_ns: u64,
    count: usize,
    /// By CPU: a culprit that was preempted, and the group and index of the stall that did that.
    watched: Vec<Vec<(u32, usize, usize)>>,
}

impl<'a> LongStalls<'a> {
    pub fn of(groups: &'a Groups<'a>, timeline: &Timeline) -> Result<Self> {
        let mut all = Self {
            groups,
            of: vec![Vec::new(); groups.paths.len()],
            stalled_ns: vec![0; groups.paths.len()],
            min_ns: MIN_STALL_NS,
            count: 0,
            watched: vec![Vec::new(); timeline.queues()],
        };
        if !groups.paths.is_empty() {
            stalls::follow(groups, timeline, Some(&[]), &mut all)?;
        }
        Ok(all)
    }

    #[cold]
    fn thin_out(&mut self) {
        self.min_ns *= 2;
        self.of.iter_mut().for_each(|of| of.retain(|stall| stall.length_ns() >= self.min_ns));
        self.count = self.of.iter().map(Vec::len).sum();
        self.watched.iter_mut().for_each(Vec::clear);
    }
}

impl Watcher for LongStalls<'_> {
    #[inline(always)]
    fn runs(&mut self, state: &State, cpu: u32, entity: u32) {
        let watched = &mut self.watched[cpu as usize];
        if !watched.is_empty() {
            let culprit = self.groups.blockers.culprit_of(entity);
            for (_, group, index) in watched.extract_if(.., |(of, ..)| *of == culprit) {
                self.of[group][index].neighbour_back_ns = Some(state.now_ns);
            }
        }
    }

    #[inline]
    fn resumed(&mut self, state: &State, group: usize, begin: Stall, release: Release) {
        let (end_ns, cpu) = (state.now_ns, begin.cpu as usize);
        let realtime_ns = state.cpus[cpu].realtime_ns(end_ns) - begin.realtime_ns;
        let is_a_neighbours =
            release == Release::Neighbour || realtime_ns > (end_ns - begin.start_ns) / 4 * 3;
        if !is_a_neighbours {
            self.stalled_ns[group] = self.stalled_ns[group].saturating_add(end_ns - begin.start_ns);
        }
        if end_ns - begin.start_ns < self.min_ns {
            return;
        }
        if let Release::Preempted(entity) = release {
            let watched = &mut self.watched[cpu];
            watched.truncate(WATCHED);
            watched
                .insert(0, (self.groups.blockers.culprit_of(entity), group, self.of[group].len()));
        }
        self.of[group].push(LongStall {
            begin,
            end_ns,
            used_ns: state.groups[group].used_ns(end_ns),
            release,
            saw_cpu_go_idle: state.cpus[cpu].idled_ns(end_ns) >= begin.start_ns,
            is_a_neighbours,
            realtime_ns,
            neighbour_back_ns: matches!(release, Release::Preempted(_)).then_some(u64::MAX),
        });
        self.count += 1;
        while self.count > MAX_STALLS {
            self.thin_out();
        }
    }
}
