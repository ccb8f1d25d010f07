//! Which sleeps are blocked time, on what, and because of whom.
//!
//! `stacks` names the call chains, and `class` says what each sleeps on. Where that leaves it open
//! whether the thread is blocked or idle, `requests` looks at the wakeups, and `sites` judges the
//! sleeps at each place together. Then `chains` follows the wakers of blocked threads to the
//! `roots`.

pub mod chains;
pub mod class;
mod requests;
pub mod roots;
pub mod sites;
pub mod stacks;
pub mod watch;

use rustc_hash::FxHashMap;
use tracemill_model::Result;
use tracemill_model::filter::Window;

use self::class::{BlockedOn, WakeSource};
use self::requests::{Requests, Sign};
use self::sites::{Role, Site, Sites, SleepState};
use self::stacks::NamedStack;
use super::blockers::BlockerTable;
use crate::sched::state::tracker::ThreadId;
use crate::sched::timeline::builder::{LONG_WAIT_NS, TimeSplit};
use crate::sched::timeline::{Sleep, Timeline};

/// Of some threads' sleep, the parts that are not idle.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct SleepTimes {
    pub blocked_ns: u64,
    pub undecided_ns: u64,
    /// The blocked time that comes to over 10 ms between two idle sleeps.
    pub stalled_ns: u64,
    /// That which is spent on another thread's reply or on a child, as a healthy program's is too.
    pub asked_ns: u64,
    pub child_ns: u64,
}

impl SleepTimes {
    /// The rest of the sleep in `time`.
    pub fn idle_ns(&self, time: TimeSplit) -> u64 {
        let asleep_ns = time.sleeping_ns.saturating_add(time.uninterruptible_ns);
        asleep_ns.saturating_sub(self.blocked_ns).saturating_sub(self.undecided_ns)
    }
}

impl std::iter::Sum for SleepTimes {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |a, b| Self {
            blocked_ns: a.blocked_ns.saturating_add(b.blocked_ns),
            undecided_ns: a.undecided_ns.saturating_add(b.undecided_ns),
            stalled_ns: a.stalled_ns.saturating_add(b.stalled_ns),
            asked_ns: a.asked_ns.saturating_add(b.asked_ns),
            child_ns: a.child_ns.saturating_add(b.child_ns),
        })
    }
}

/// What each sleep of a timeline means.
#[derive(Default)]
pub(crate) struct SleepStates {
    pub stacks: Vec<NamedStack>,
    pub sites: Sites,
    /// A bit for each sleep: whether it seemed to await a reply.
    asked: Vec<u64>,
    /// By entity, for those that have any.
    times: FxHashMap<u32, SleepTimes>,
}

impl SleepStates {
    pub fn of(
        blockers: &BlockerTable<'_>,
        timeline: &Timeline,
        stacks: Vec<NamedStack>,
        window: Window,
    ) -> Result<Self> {
        let who = |entity: u32| (blockers.who(entity as usize), blockers.kind(entity as usize));
        let (mut sites, mut asked) = (Sites::default(), Vec::new());
        if !stacks.is_empty() {
            timeline.sleeps.for_each(|sleep| {
                if !sleep.is_birth {
                    let site = sites.add(sleep, &stacks, who);
                    site.sleeps = site.sleeps.saturating_add(1);
                }
            })?;
            sites.compare(&stacks);
        }

        let has_sure_wakers = blockers.machine.tables.has_wakeup_flags;
        // By entity: its blocked time since its last idle sleep, and that of its earlier stalls.
        let (mut requests, mut stalls, mut count) =
            (Requests::default(), Vec::<[u64; 2]>::new(), 0);
        let ended = |[ns, before_ns]: [u64; 2]| before_ns + if ns > LONG_WAIT_NS { ns } else { 0 };
        timeline.sleeps.for_each(
            #[inline(always)]
            |sleep| {
                let (thread, waker) =
                    (blockers.thread(sleep.entity as usize), waker(&stacks, sleep));
                if sleep.is_birth {
                    return requests.fork(thread, waker);
                }
                let site = sites.add(sleep, &stacks, who);
                let sign = requests.take(thread, waker.filter(|_| has_sure_wakers), sleep, site);
                let ns = window.overlap(sleep.start_ns, sleep.end_ns);
                site.count(sleep, ns, sign, waker);
                let stall = crate::slot(&mut stalls, sleep.entity as usize);
                match (site.role, sign) {
                    (Role::Blocks(_), _) | (_, Sign::Reply) => stall[0] += ns,
                    _ => *stall = [0, ended(*stall)],
                }
                *crate::slot(&mut asked, count / 64) |=
                    u64::from(sign == Sign::Reply) << (count % 64);
                count += 1;
            },
        )?;

        let mut times = FxHashMap::<_, SleepTimes>::default();
        for site in &sites.all {
            for (state, ns) in site.times().filter(|&(state, _)| state != SleepState::Idle) {
                let times = times.entry(site.entity).or_default();
                let Some(on) = state.on() else {
                    times.undecided_ns += ns;
                    continue;
                };
                times.blocked_ns += ns;
                times.asked_ns += if site.role == Role::Awaits { ns } else { 0 };
                times.child_ns += if on == BlockedOn::Child { ns } else { 0 };
                times.stalled_ns = ended(stalls[site.entity as usize]).min(times.blocked_ns);
            }
        }
        Ok(Self { stacks, sites, asked, times })
    }

    pub fn times(&self, entity: usize) -> SleepTimes {
        self.times.get(&(entity as u32)).copied().unwrap_or_default()
    }

    /// Whether the trace shows where threads sleep.
    pub fn has_stacks(&self) -> bool {
        self.stacks.iter().any(|stack| stack.is_named)
    }

    pub fn stack(&self, site: &Site) -> Option<&NamedStack> {
        Some(&self.stacks[site.stack? as usize])
    }

    /// Calls `take` with each sleep, which is marked if it seemed to await a reply.
    pub fn each<'a>(
        &'a self,
        timeline: &Timeline,
        mut take: impl FnMut(Sleep, &'a Site),
    ) -> Result<()> {
        let mut count = 0;
        timeline.sleeps.for_each(|sleep| {
            if !sleep.is_birth {
                let is_marked = self.asked[count / 64] >> (count % 64) & 1 != 0;
                take(Sleep { is_marked, ..*sleep }, self.sites.of(sleep));
                count += 1;
            }
        })
    }

    /// The thread that ended `sleep`, unless an interrupt did or that is not known.
    pub fn waker(&self, sleep: &Sleep) -> Option<ThreadId> {
        waker(&self.stacks, sleep)
    }
}

#[inline(always)]
fn waker(stacks: &[NamedStack], sleep: &Sleep) -> Option<ThreadId> {
    let sender = sleep.waking.filter(|it| stacks[it.stack as usize].source == WakeSource::Loopback);
    sender.map(|it| it.running).or(sleep.waker).filter(|&waker| waker != ThreadId::IDLE)
}

impl Site {
    /// Counts a sleep, of which `ns` is within the chosen times.
    #[inline(always)]
    fn count(&mut self, sleep: &Sleep, ns: u64, sign: Sign, waker: Option<ThreadId>) {
        (self.sleeps, self.ns) = (self.sleeps.saturating_add(1), self.ns + ns);
        match sign {
            Sign::Reply => {
                (self.asked, self.asked_ns) = (self.asked.saturating_add(1), self.asked_ns + ns);
                self.longest_asked_ns = self.longest_asked_ns.max(sleep.length_ns());
                self.packets = self.packets.saturating_add(u32::from(waker != sleep.waker));
            }
            Sign::Suspect => self.suspect_ns += ns,
            Sign::None => {}
        }
        // Boyer and Moore's vote, which finds a majority if there is one.
        let ((leader, lead_ns), waker) = (self.waker, waker.unwrap_or(ThreadId::IDLE));
        self.waker = match leader == waker {
            true => (leader, lead_ns + ns),
            false => (if ns > lead_ns { waker } else { leader }, lead_ns.abs_diff(ns)),
        };
    }
}
