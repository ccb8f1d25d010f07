//! Tells blocked time from idle time as sleeps end, for a stream that has no end.
//!
//! It knows only the past, so it cannot compare a thread's sites or count a mutex's values.

use rustc_hash::FxHashMap;
use tracemill_model::{Symbols, TraceInfo};

use super::class::{BlockedOn, Class};
use super::requests::{Requests, Sign};
use super::sites::{Role, Site, Sites};
use super::stacks::StackNamer;
use crate::sched::causes::thread_kind::ThreadKind;
use crate::sched::decode::event::State;
use crate::sched::decode::tables::FutexWait;
use crate::sched::state::tracker::{Machine, ThreadId};
use crate::sched::timeline::Sleep;
use crate::sched::timeline::sleeps::Waking;

/// With more than this many, it starts afresh.
const MAX_SITES: usize = 1 << 16;

pub(crate) struct SleepWatch<'a> {
    info: TraceInfo,
    namer: StackNamer<'a>,
    /// Their entities are threads.
    sites: Sites,
    requests: Requests,
    /// The wakeups with call chains whose threads have yet to run.
    pub wakings: FxHashMap<ThreadId, Waking>,
}

impl<'a> SleepWatch<'a> {
    pub fn new(info: TraceInfo, symbols: &'a Symbols) -> Self {
        let (sites, requests, wakings) = Default::default();
        Self { info, namer: StackNamer::new(symbols, None), sites, requests, wakings }
    }

    /// Whether `thread` is a program's. The kernel's own sleep in state D as a matter of course.
    pub fn is_program(&self, machine: &Machine, thread: ThreadId) -> bool {
        ThreadKind::of(machine, &self.info, thread, machine.identity(thread)) == ThreadKind::Program
    }

    /// Takes the sleep of `thread`, which ends at `end_ns`, and says what it was blocked on.
    pub fn ended(&mut self, machine: &Machine, thread: ThreadId, end_ns: u64) -> Option<BlockedOn> {
        let sleep = sleep(machine, thread, end_ns);
        let waking = self.wakings.remove(&thread).filter(|it| it.time_ns >= sleep.start_ns);
        let sleep = Sleep { waking, ..sleep };
        self.namer.catch_up(machine);
        let waker = super::waker(&self.namer.named, &sleep);
        let site = site(&mut self.sites, &self.namer, (machine, &self.info), &sleep);
        let sign = self.requests.take(thread, waker, &sleep, site);
        site.count(&sleep, sleep.length_ns(), sign, waker);
        site.state(sign == Sign::Reply).on()
    }

    /// What `thread`, which is still asleep, is surely blocked on.
    pub fn open(&mut self, machine: &Machine, thread: ThreadId) -> Option<BlockedOn> {
        self.namer.catch_up(machine);
        let sleep = sleep(machine, thread, machine.now_ns);
        site(&mut self.sites, &self.namer, (machine, &self.info), &sleep).state(false).on()
    }
}

fn sleep(machine: &Machine, id: ThreadId, end_ns: u64) -> Sleep {
    let thread = &machine[id];
    Sleep {
        entity: id.0,
        start_ns: thread.since_ns,
        end_ns,
        is_uninterruptible: thread.state == State::Uninterruptible,
        waker: thread.waker(),
        stack: thread.stack.map(|stack| usize::from(stack) as u32),
        ..Sleep::default()
    }
}

fn site<'s>(
    sites: &'s mut Sites,
    namer: &StackNamer<'_>,
    (machine, info): (&Machine, &TraceInfo),
    sleep: &Sleep,
) -> &'s mut Site {
    if sites.all.len() > MAX_SITES {
        *sites = Sites::default();
    }
    let site = sites.add(sleep, &namer.named, |entity| {
        let who = machine.identity(ThreadId(entity));
        (who, ThreadKind::of(machine, info, ThreadId(entity), who))
    });
    let futex = sleep.stack.map(|stack| namer.named[stack as usize].futex);
    if (site.class, futex) == (Class::Futex, Some(FutexWait::Contended)) {
        site.role = Role::Blocks(BlockedOn::Lock);
    }
    site
}
