//! Sites: the places at which each thread sleeps. The sleeps at one site are judged together.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use tracemill_model::filter::Identity;

use super::class::{BlockedOn, Class};
use super::stacks::NamedStack;
use crate::sched::causes::blockers::stem;
use crate::sched::causes::thread_kind::ThreadKind;
use crate::sched::decode::tables::FutexWait;
use crate::sched::state::tracker::ThreadId;
use crate::sched::timeline::Sleep;

/// A futex is a mutex if this share of the sleeps at its place wait for a mutex's value.
const MUTEX_SHARE: f64 = 0.9;
/// Fewer waits than this for that value may be a condition variable's, by chance.
const MIN_BITSET_WAITS: u64 = 3;
/// Up to this share of a site's sleeps may seem to await replies by chance.
const CHANCE_OF_A_REPLY: f64 = 0.2;

/// Programs whose job is to wait for the commands that they run.
const LAUNCHERS: &str = "sh bash dash ash zsh ksh fish busybox make gmake ninja xargs flock timeout \
    time sudo su runuser watch tini dumb-init";

/// What a sleep means for its thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum SleepState {
    /// It is in the middle of work, and sleeps until something else is done.
    Blocked(BlockedOn),
    /// The trace does not show which of the other two it is.
    Undecided,
    /// It sleeps until there is work, or by choice.
    Idle,
}

impl SleepState {
    /// Its name, as in the tables.
    pub fn name(self) -> &'static str {
        match self {
            Self::Blocked(_) => "blocked",
            Self::Undecided => "undecided",
            Self::Idle => "idle",
        }
    }

    /// What it is blocked on, if it is.
    pub fn on(self) -> Option<BlockedOn> {
        if let Self::Blocked(on) = self { Some(on) } else { None }
    }
}

/// What is known of a site before the wakeups are looked at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Blocks(BlockedOn),
    /// It is blocked here if it has asked for something.
    Awaits,
    /// It sleeps by choice, in the middle of its work.
    Pauses,
    Idles,
}

pub(crate) struct Site {
    pub entity: u32,
    pid: u32,
    pub stack: Option<u32>,
    pub class: Class,
    pub(super) role: Role,
    /// Whether the thread has another place, nearer to its main loop, to wait for work.
    is_inner: bool,
    /// Whether its stack has no names, which would have told what it sleeps on.
    is_unnamed: bool,
    /// The same for the sites at which the threads of one pool sleep.
    pub(super) pool: u32,
    pub(super) sleeps: u32,
    /// Those that await a reply, the longest of them, and those whose reply is a packet.
    pub(super) asked: u32,
    pub(super) longest_asked_ns: u64,
    pub(super) packets: u32,
    /// Its time within the chosen times: all, awaiting replies, and with signs of being blocked.
    pub(super) ns: u64,
    pub(super) asked_ns: u64,
    pub(super) suspect_ns: u64,
    /// The thread that has ended most of that time, if one has, and by how much it leads.
    pub(super) waker: (ThreadId, u64),
}

impl Site {
    /// The state of a sleep here that seemed to await a reply, or did not.
    pub fn state(&self, is_asked: bool) -> SleepState {
        let is_habit = f64::from(self.asked) > CHANCE_OF_A_REPLY * f64::from(self.sleeps);
        match (self.role, self.class) {
            (Role::Blocks(on), _) => SleepState::Blocked(on),
            (Role::Awaits, class) if is_asked && is_habit => SleepState::Blocked(match class {
                Class::Receive(on) => on,
                Class::Child => BlockedOn::Child,
                _ if 2 * self.packets > self.asked => BlockedOn::Socket,
                _ => BlockedOn::Reply,
            }),
            (Role::Awaits, Class::Futex | Class::Receive(_) | Class::Other)
                if self.is_inner || self.suspect_ns > (self.ns - self.asked_ns) / 2 =>
            {
                SleepState::Undecided
            }
            (Role::Awaits, _) if self.is_unnamed && self.main_waker().is_some() => {
                SleepState::Undecided
            }
            _ => SleepState::Idle,
        }
    }

    /// Its time by state.
    pub fn times(&self) -> impl Iterator<Item = (SleepState, u64)> + use<> {
        let parts =
            [(self.state(true), self.asked_ns), (self.state(false), self.ns - self.asked_ns)];
        parts.into_iter().filter(|&(_, ns)| ns > 0)
    }

    /// The thread that ended most of its time, if one did.
    pub fn main_waker(&self) -> Option<ThreadId> {
        Some(self.waker.0).filter(|&waker| waker != ThreadId::IDLE)
    }
}

#[derive(Default)]
pub(crate) struct Sites {
    pub all: Vec<Site>,
    indices: FxHashMap<(u32, u32), u32>,
}

#[inline(always)]
fn key(sleep: &Sleep) -> (u32, u32) {
    let stack = sleep.stack.map_or(0, |stack| stack + 1);
    (sleep.entity, stack << 1 | u32::from(sleep.is_uninterruptible))
}

impl Sites {
    /// The site of a sleep that has been [added](Self::add).
    #[inline(always)]
    pub fn of(&self, sleep: &Sleep) -> &Site {
        &self.all[self.indices[&key(sleep)] as usize]
    }

    #[inline(always)]
    pub(super) fn add<'a>(
        &mut self,
        sleep: &Sleep,
        stacks: &[NamedStack],
        who: impl FnOnce(u32) -> (Identity<'a>, ThreadKind),
    ) -> &mut Site {
        let index = *self.indices.entry(key(sleep)).or_insert_with(|| {
            crate::reserve(&mut self.all, 1);
            self.all.push(new_site(sleep, stacks, who(sleep.entity)));
            self.all.len() as u32 - 1
        });
        &mut self.all[index as usize]
    }

    /// Settles the roles that take all of a trace's counts of sleeps, and clears those.
    pub(super) fn compare(&mut self, stacks: &[NamedStack]) {
        self.find_mutexes(stacks);
        self.find_frozen_idlers();
        let depth = |site: &Site| site.stack.map_or(0, |stack| stacks[stack as usize].depth());
        // For each thread, the depth, count and class of the sites at which it may wait for work.
        let mut loops = FxHashMap::<_, Vec<_>>::default();
        for site in
            self.all.iter().filter(|it| !matches!(it.role, Role::Blocks(_)) && it.sleeps > 1)
        {
            loops.entry(site.entity).or_default().push((depth(site), site.sleeps, site.class));
        }
        loops.values_mut().for_each(|sites| {
            sites.sort_by_key(|&(_, sleeps, _)| std::cmp::Reverse(sleeps));
            sites.truncate(16);
        });
        for site in &mut self.all {
            let (own_depth, sleeps) = (depth(site), std::mem::take(&mut site.sleeps));
            let usual =
                || loops.get(&site.entity).into_iter().flatten().filter(|it| it.1 >= sleeps / 10);
            let is_deeper =
                |by: usize| usual().any(|&(depth, ..)| depth > 0 && depth + by <= own_depth);
            match site.class {
                Class::Receive(_) => site.is_inner = is_deeper(1),
                // Runtimes have several ways to park a thread, at about the same depth.
                Class::Futex => site.is_inner = is_deeper(3),
                Class::Timer if is_deeper(2) || usual().any(|it| it.2 == Class::Idle) => {
                    site.role = if site.role == Role::Idles { Role::Pauses } else { site.role }
                }
                _ => {}
            }
        }
    }

    /// A freeze wakes idle threads too. Those that nothing else ever wakes lose nothing by it, unless
    /// their whole process is so.
    fn find_frozen_idlers(&mut self) {
        // For each frozen thread: its process, its freezes, and its other sleeps.
        let mut counts = FxHashMap::<_, (u32, u64, u64)>::default();
        for site in self.all.iter().filter(|site| site.class == Class::Frozen) {
            counts.entry(site.entity).or_insert((site.pid, 0, 0)).1 += u64::from(site.sleeps);
        }
        for site in self.all.iter().filter(|site| site.class != Class::Frozen) {
            counts.entry(site.entity).and_modify(|it| it.2 += u64::from(site.sleeps));
        }
        let is_idler =
            |&(_, freezes, others): &(u32, u64, u64)| (1..=freezes + 1).contains(&others);
        let busy: FxHashSet<_> =
            counts.values().filter(|it| !is_idler(it)).map(|it| it.0).collect();
        for site in self.all.iter_mut().filter(|site| site.class == Class::Frozen) {
            if is_idler(&counts[&site.entity]) && site.pid != 0 && busy.contains(&site.pid) {
                site.role = Role::Idles;
            }
        }
    }

    fn find_mutexes(&mut self, stacks: &[NamedStack]) {
        let stack =
            |site: &Site| Some(&stacks[site.stack? as usize]).filter(|it| it.class == Class::Futex);
        let mut counts = FxHashMap::<_, [u64; 2]>::default();
        for (site, stack) in self.all.iter().filter_map(|site| Some((site, stack(site)?))) {
            counts.entry(stack.place).or_default()[usize::from(stack.futex == FutexWait::Other)] +=
                u64::from(site.sleeps);
        }
        for site in &mut self.all {
            let Some(stack) = stack(site) else { continue };
            let [contended, other] = counts[&stack.place];
            let is_usual = contended as f64 >= MUTEX_SHARE * (contended + other) as f64;
            // With no frames in user space, all of a thread's futexes have one place.
            let is_mutex = match stack.futex {
                FutexWait::Contended => is_usual || stack.frames.len() == stack.kernel,
                FutexWait::ContendedBitset => is_usual && contended >= MIN_BITSET_WAITS,
                _ => false,
            };
            if is_mutex {
                (site.class, site.role) = (Class::Lock, Role::Blocks(BlockedOn::Lock));
            }
        }
    }
}

#[cold]
fn new_site(sleep: &Sleep, stacks: &[NamedStack], (who, kind): (Identity<'_>, ThreadKind)) -> Site {
    let (entity, stack) = (sleep.entity, sleep.stack.map(|stack| &stacks[stack as usize]));
    let class = stack.map_or(Class::Other, |stack| stack.class);
    let is_launching = || {
        matches!(class, Class::Child | Class::Receive(BlockedOn::Pipe))
            && LAUNCHERS.split(' ').any(|name| Some(name.as_bytes()) == who.name)
    };
    let role = match class.blocks(sleep.is_uninterruptible) {
        Some(on) => Role::Blocks(on),
        None if matches!(class, Class::Timer | Class::Idle) => Role::Idles,
        None if kind != ThreadKind::Program || is_launching() => Role::Idles,
        None => Role::Awaits,
    };
    let pool = FxBuildHasher.hash_one((stack.map(|it| it.place), who.pid, who.name.map(stem)));
    Site {
        entity,
        pid: who.pid.unwrap_or(0),
        stack: sleep.stack,
        class,
        role,
        is_inner: false,
        is_unnamed: stack.is_some_and(|stack| !stack.is_named),
        pool: (pool >> 32) as u32 | 1,
        sleeps: 0,
        asked: 0,
        longest_asked_ns: 0,
        packets: 0,
        ns: 0,
        asked_ns: 0,
        suspect_ns: 0,
        waker: (ThreadId::IDLE, 0),
    }
}
