//! Follows cgroups through the timeline: what they use, and when they are stalled.
//!
//! A cgroup is stalled on a CPU while it has threads queued there and none of its threads holds it.
//! Real-time threads are under no quota, and do not count. Nor does a run that is preempted almost
//! at once, since from Linux 6.18 a throttled thread runs on until it returns to user space.

use rustc_hash::FxHashMap;
use tracemill_model::Result;

use super::groups::Groups;
use crate::sched::timeline::replay::{Cpus, Exit, Queued, Transition};
use crate::sched::timeline::{BRIEF_RUN_NS, Current, OnCpu, Timeline};

/// Nearly every quota has this period.
pub(super) const USUAL_PERIOD_NS: u64 = 100_000_000;

#[derive(Clone, Copy, Debug)]
pub(super) struct Stall {
    pub cpu: u32,
    pub start_ns: u64,
    /// [`Group::used_ns`] at the start.
    pub used_ns: u64,
    /// Its CPU time in the one or two usual periods before.
    pub recent_ns: u64,
    /// [`Cpu::realtime_ns`] at the start.
    pub realtime_ns: u64,
}

/// What lets a stalled group go on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Release {
    /// The CPU was idle.
    Idle,
    /// This entity is made to give it up.
    Preempted(u32),
    /// A thread that had it for nearly all the stall goes to sleep, or is a real-time one.
    Neighbour,
    /// The trace ends.
    Cut,
    /// Any other way, such as a migration.
    #[default]
    Other,
}

#[derive(Clone, Default)]
pub(super) struct Group {
    /// On how many CPUs it is running.
    pub running: u64,
    /// How many of its threads are waiting.
    pub queued: u32,
    pub stalls: Vec<Stall>,
    /// When it last began or ceased to run on a CPU, and its CPU time up to then.
    pub changed_ns: u64,
    used_ns: u64,
    /// Its CPU time at two earlier moments, and when the later was.
    marks_ns: [u64; 2],
    marked_ns: u64,
}

impl Group {
    /// Its CPU time from the start of the trace.
    pub fn used_ns(&self, now_ns: u64) -> u64 {
        self.used_ns.saturating_add(self.running.saturating_mul(now_ns - self.changed_ns))
    }

    fn mark(&mut self, now_ns: u64) {
        if now_ns - self.marked_ns > USUAL_PERIOD_NS {
            let has_rested = self.running == 0 && now_ns - self.changed_ns > USUAL_PERIOD_NS;
            let before_ns = if has_rested { self.used_ns } else { self.marks_ns[1] };
            (self.marks_ns, self.marked_ns) = ([before_ns, self.used_ns(now_ns)], now_ns);
        }
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Cpu {
    on_cpu: OnCpu,
    since_ns: u64,
    /// The start of its latest idle time of some length that has ended.
    idled_ns: u64,
    realtime_ns: u64,
    /// Who last had it for more than a moment, since when, and how that ended.
    left: (Current, u64, Release),
    /// A thread whose run here is brief, and since when that has run.
    brief: Option<(u32, u64)>,
}

impl Cpu {
    pub fn idle_since_ns(&self) -> Option<u64> {
        (self.on_cpu.current == Current::Idle).then_some(self.since_ns)
    }

    /// When it last became idle for more than a moment.
    pub fn idled_ns(&self, now_ns: u64) -> u64 {
        self.idle_since_ns().filter(|ns| now_ns - ns >= BRIEF_RUN_NS).unwrap_or(self.idled_ns)
    }

    /// For how long it has run real-time threads.
    pub fn realtime_ns(&self, now_ns: u64) -> u64 {
        self.realtime_ns + (now_ns - self.since_ns) * u64::from(self.on_cpu.prio.is_realtime())
    }

    /// The thread that it runs, if a quota can apply to that.
    fn fair_thread(&self) -> Option<u32> {
        self.on_cpu.current.thread().filter(|_| !self.on_cpu.prio.is_realtime())
    }

    fn run(&mut self, next: OnCpu, now_ns: u64) {
        let length_ns = now_ns - self.since_ns;
        let release = match self.on_cpu.current {
            Current::Idle => Release::Idle,
            Current::Unknown => Release::Other,
            Current::Thread(entity) if next.has_preempted => Release::Preempted(entity),
            Current::Thread(_) => Release::Neighbour,
        };
        if length_ns >= BRIEF_RUN_NS || release == Release::Idle {
            let since_ns =
                if self.left.0 == self.on_cpu.current { self.left.1 } else { self.since_ns };
            let release = if self.on_cpu.prio.is_realtime() { Release::Neighbour } else { release };
            self.left = (self.on_cpu.current, since_ns, release);
        }
        (self.idled_ns, self.realtime_ns) = (self.idled_ns(now_ns), self.realtime_ns(now_ns));
        (self.on_cpu, self.since_ns) = (next, now_ns);
    }
}

pub(super) struct State {
    pub now_ns: u64,
    pub groups: Vec<Group>,
    pub cpus: Vec<Cpu>,
}

#[allow(unused_variables)]
pub(super) trait Watcher {
    fn fired(&mut self, state: &State, timer: u32) {}

    /// `entity` gets `cpu`.
    fn runs(&mut self, state: &State, cpu: u32, entity: u32) {}

    /// A stall of `group` ends now.
    fn resumed(&mut self, state: &State, group: usize, stall: Stall, release: Release);

    /// The trace ends. The stalls that it cuts off are told of after this.
    fn ended(&mut self, state: &State) {}
}

#[derive(Clone, Copy, Default)]
struct Presence {
    queued: u32,
    running: u32,
}

impl Presence {
    fn is_stalled(self) -> bool {
        self.queued > 0 && self.running == 0
    }
}

struct Follower<'a, W> {
    groups: &'a Groups<'a>,
    state: State,
    presence: FxHashMap<(usize, u32), Presence>,
    /// The thread whose wait the next run ends, and its queue.
    entering: Option<(u32, u32)>,
    watcher: &'a mut W,
}

/// Tells `watcher` what happens to `groups`. `firings`, which are times and timers in order, take
/// the place of the trace's own timers if they are given.
pub(super) fn follow(
    groups: &Groups<'_>,
    timeline: &Timeline,
    mut firings: Option<&[(u64, u32)]>,
    watcher: &mut impl Watcher,
) -> Result<()> {
    let state = State {
        now_ns: 0,
        groups: vec![Group::default(); groups.paths.len()],
        cpus: vec![Cpu::default(); timeline.queues()],
    };
    let mut it =
        Follower { groups, state, presence: FxHashMap::default(), entering: None, watcher };
    let counts = |queued: Queued| queued.cpu != timeline.nowhere() && !queued.prio.is_realtime();
    let is_followed = |entity| !groups.over(entity).is_empty();
    timeline.replay(
        Cpus::All,
        is_followed,
        #[inline(always)]
        |time_ns, transition| {
            while let Some([(fired_ns, timer), later @ ..]) = firings
                && *fired_ns <= time_ns
            {
                (it.state.now_ns, firings) = (it.state.now_ns.max(*fired_ns), Some(later));
                it.watcher.fired(&it.state, *timer);
            }
            it.state.now_ns = it.state.now_ns.max(time_ns);
            match transition {
                Transition::Run { cpu, on_cpu } => {
                    it.run(cpu, on_cpu);
                    if let Some((entity, cpu)) = it.entering.take() {
                        it.update(entity, cpu, false, |presence| presence.queued -= 1);
                    }
                }
                Transition::Enqueue(queued) if counts(queued) => it.enqueue(queued),
                Transition::Dequeue(queued, exit) if counts(queued) => it.dequeue(queued, exit),
                Transition::Timer(timer) if firings.is_none() => it.watcher.fired(&it.state, timer),
                _ => {}
            }
        },
    )?;
    it.state.now_ns = it.state.now_ns.max(timeline.end_ns);
    it.watcher.ended(&it.state);
    for (index, group) in it.state.groups.iter().enumerate() {
        for &stall in &group.stalls {
            it.watcher.resumed(&it.state, index, stall, Release::Cut);
        }
    }
    Ok(())
}

impl<W: Watcher> Follower<'_, W> {
    #[inline(always)]
    fn run(&mut self, cpu: u32, next: OnCpu) {
        let here = &mut self.state.cpus[cpu as usize];
        if let Some((entity, _)) = here.brief {
            if next.current == Current::Thread(entity) {
                return;
            }
            // The wait that followed its run is not certain.
            here.brief = None;
            self.update(entity, cpu, false, |presence| presence.queued -= 1);
        }
        let here = &mut self.state.cpus[cpu as usize];
        if here.on_cpu.current == next.current {
            return;
        }
        let before = here.fair_thread();
        here.run(next, self.state.now_ns);
        // The newcomer first, so that a switch within a cgroup is no stall.
        if let Some(entity) = here.fair_thread() {
            self.watcher.runs(&self.state, cpu, entity);
            self.update(entity, cpu, true, |presence| presence.running += 1);
        }
        if let Some(entity) = before {
            self.update(entity, cpu, false, |presence| presence.running -= 1);
        }
    }

    #[inline(always)]
    fn enqueue(&mut self, Queued { entity, cpu, .. }: Queued) {
        let here = &mut self.state.cpus[cpu as usize];
        let Some((_, since_ns)) = here.brief.take_if(|(brief, _)| *brief == entity) else {
            return self.update(entity, cpu, false, |presence| presence.queued += 1);
        };
        let holders =
            here.fair_thread().map_or(&[][..], |holder| self.groups.over(holder as usize));
        for group in self.groups.over(entity as usize).iter().filter(|it| !holders.contains(it)) {
            self.state.groups[*group].used_ns += self.state.now_ns - since_ns;
        }
    }

    #[inline(always)]
    fn dequeue(&mut self, Queued { entity, cpu, runs_briefly, .. }: Queued, exit: Exit) {
        let here = &mut self.state.cpus[cpu as usize];
        match exit {
            Exit::Ran if runs_briefly && here.brief.is_none() => {
                here.brief = Some((entity, self.state.now_ns))
            }
            // It stays queued until its run is told of, which comes next.
            Exit::Ran => self.entering = Some((entity, cpu)),
            Exit::Migrated => self.update(entity, cpu, false, |presence| presence.queued -= 1),
            Exit::Cut => {}
        }
    }

    /// Changes the presence on `cpu` of the groups of `entity`, which `gets_cpu` or not.
    #[inline(always)]
    fn update(&mut self, entity: u32, cpu: u32, gets_cpu: bool, change: impl Fn(&mut Presence)) {
        for &index in self.groups.over(entity as usize) {
            let presence = self.presence.entry((index, cpu)).or_default();
            let before = *presence;
            change(presence);
            let (after, now_ns) = (*presence, self.state.now_ns);
            let group = &mut self.state.groups[index];
            group.mark(now_ns);
            let used_ns = group.used_ns(now_ns);
            group.queued = group.queued + after.queued - before.queued;
            if (before.running > 0) != (after.running > 0) {
                group.running =
                    if after.running > 0 { group.running + 1 } else { group.running - 1 };
                (group.used_ns, group.changed_ns) = (used_ns, now_ns);
            }
            if after.is_stalled() && !before.is_stalled() {
                let recent_ns = used_ns - group.marks_ns[0];
                let realtime_ns = self.state.cpus[cpu as usize].realtime_ns(now_ns);
                group.stalls.push(Stall { cpu, start_ns: now_ns, used_ns, recent_ns, realtime_ns });
            } else if before.is_stalled()
                && !after.is_stalled()
                && let Some(place) = group.stalls.iter().position(|stall| stall.cpu == cpu)
            {
                let stall = group.stalls.swap_remove(place);
                let release = match self.state.cpus[cpu as usize].left {
                    (_, since_ns, Release::Neighbour)
                        if since_ns > stall.start_ns + (now_ns - stall.start_ns) / 4 =>
                    {
                        Release::Other
                    }
                    (.., release) if gets_cpu => release,
                    _ => Release::Other,
                };
                self.watcher.resumed(&self.state, index, stall, release);
            }
        }
    }
}
