//! Whether a thread sleeps for a reply. A client and its server sleep in the same kernel function,
//! and only the order of the wakeups tells them apart.
//!
//! A thread's piece of work begins when an idle sleep ends. It does that work for whoever woke it,
//! and for those that they work for. If it then wakes one of those, that one had asked for it.

use super::class::{BlockedOn, Class};
use super::sites::{Role, Site};
use crate::sched::state::tracker::ThreadId;
use crate::sched::timeline::Sleep;

/// Work is followed through this many threads.
const MAX_ASKERS: usize = 4;
/// Two threads that wake each other with no pause look alike, so work must have begun outside, with
/// an interrupt, no more than this many wakeups ago.
const MAX_HOPS: u16 = 1024;
/// A request that finds its server awake wakes nobody. So where this share of a site's sleeps are
/// for replies, the like of them are too.
const NEARLY_ALL: f64 = 0.75;
/// A new thread may sleep on a timer this often and still work for its parent.
const MAX_FIRST_PAUSES: u8 = 2;

/// A thread's present piece of work.
#[derive(Clone, Copy, Default)]
struct Work {
    /// How many came before it.
    number: u32,
    /// Those that it is for, each with the number of their own. The idle task fills the rest.
    askers: [(ThreadId, u32); MAX_ASKERS],
    hops_left: u16,
    first_pauses: u8,
    /// The pool of the site at which it last waited, or 0 if it has not slept.
    pool: u32,
    /// Since when threads of that pool have been waking one another with no break.
    pool_busy_ns: u64,
    /// Its time asleep by choice.
    paused_ns: u64,
    /// Whether it has had a reply from a thread that may as well be its client.
    has_doubtful_reply: bool,
    /// Whether the thread has ever slept where only servers do, as in `accept`.
    is_server: bool,
}

#[derive(Default)]
pub(super) struct Requests {
    /// By thread, from 1.
    indices: Vec<u32>,
    works: Vec<Work>,
}

/// What the wakeups say of a sleep.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sign {
    None,
    Reply,
    /// It passes work to and fro with others, as under a lock or in a closed loop.
    Suspect,
}

impl Requests {
    #[inline(always)]
    fn index(&mut self, thread: ThreadId) -> usize {
        let index = crate::slot(&mut self.indices, thread.index());
        if *index == 0 {
            crate::reserve(&mut self.works, 1);
            self.works.push(Work::default());
            *index = self.works.len() as u32;
        }
        *index as usize - 1
    }

    pub fn fork(&mut self, child: ThreadId, parent: Option<ThreadId>) {
        let (child, parent) = (self.index(child), parent.map(|it| (it, self.index(it))));
        self.begin(child, parent);
        self.works[child].first_pauses = MAX_FIRST_PAUSES;
    }

    /// Starts the next piece of work at `index`, for a waker or else for an interrupt.
    #[inline(always)]
    fn begin(&mut self, index: usize, waker: Option<(ThreadId, usize)>) {
        let (askers, hops_left) =
            waker.map_or((Default::default(), MAX_HOPS), |(waker, theirs)| {
                let Work { number, askers: [a, b, c, _], hops_left, pool, .. } = self.works[theirs];
                // One that has not slept through a whole round of this thread's is in no loop with it.
                let is_source = pool == 0 && self.works[index].number > 0;
                (
                    [(waker, number), a, b, c],
                    if is_source { MAX_HOPS } else { hops_left.saturating_sub(1) },
                )
            });
        let work = &mut self.works[index];
        (work.number, work.askers, work.hops_left) =
            (work.number.wrapping_add(1), askers, hops_left);
        (work.first_pauses, work.paused_ns, work.has_doubtful_reply) = (0, 0, false);
    }

    /// Takes the next `sleep`, which is of `thread` at `site`. No `waker` means an interrupt.
    #[inline(always)]
    pub fn take(
        &mut self,
        thread: ThreadId,
        waker: Option<ThreadId>,
        sleep: &Sleep,
        site: &Site,
    ) -> Sign {
        if matches!(site.role, Role::Blocks(_)) {
            return Sign::None;
        }
        let (index, waker) = (self.index(thread), waker.map(|it| (it, self.index(it))));
        let work = &mut self.works[index];
        work.is_server |= site.class == Class::Idle;
        if site.role == Role::Pauses || (site.class == Class::Timer && work.first_pauses > 0) {
            work.first_pauses = work.first_pauses.saturating_sub(1);
            (work.paused_ns, work.hops_left) = (work.paused_ns + sleep.length_ns(), MAX_HOPS);
            return Sign::None;
        }
        let (own, theirs) = (*work, waker.map(|(_, theirs)| &self.works[theirs]));
        let peer = theirs.filter(|theirs| theirs.pool == site.pool);
        let sign = match theirs.filter(|_| site.role == Role::Awaits) {
            None => Sign::None,
            // The threads of a pool wake one another for more work, and not with replies.
            Some(theirs) if peer.is_some() => match theirs.pool_busy_ns <= sleep.start_ns {
                true => Sign::Suspect,
                false => Sign::None,
            },
            Some(theirs) => own.sign(thread, theirs, sleep, site),
        };
        // A client that pauses between requests looks just like a server that pauses before replies.
        // An event loop that seems to get one such reply after another is more likely the server.
        let is_doubtful = sign == Sign::Reply
            && site.class == Class::Poll
            && theirs.is_some_and(|it| !it.is_server && it.has_paused_through(sleep));
        let is_reversed = is_doubtful && (own.number <= 1 || own.has_doubtful_reply);
        let sign = if is_reversed { Sign::None } else { sign };
        let pool_busy_ns = peer.map_or(sleep.end_ns, |peer| peer.pool_busy_ns);
        let work = &mut self.works[index];
        (work.pool, work.pool_busy_ns) = (site.pool, pool_busy_ns);
        work.has_doubtful_reply |= is_doubtful;
        match sign {
            Sign::Reply => work.hops_left = work.hops_left.saturating_sub(1),
            _ => self.begin(index, waker),
        }
        sign
    }
}

impl Work {
    fn has_paused_through(&self, sleep: &Sleep) -> bool {
        self.paused_ns > sleep.length_ns() / 2
    }

    #[inline(always)]
    fn sign(&self, thread: ThreadId, theirs: &Self, sleep: &Sleep, site: &Site) -> Sign {
        if self.hops_left == 0 {
            let is_loop = theirs.hops_left == 0 && theirs.askers.iter().any(|it| it.0 == thread);
            return if is_loop { Sign::Suspect } else { Sign::None };
        }
        // A script that awaits `sleep` is only sleeping.
        let is_scripts = matches!(site.class, Class::Child | Class::Receive(BlockedOn::Pipe));
        if is_scripts && theirs.has_paused_through(sleep) {
            return Sign::None;
        }
        let is_alike = || {
            f64::from(site.asked) >= NEARLY_ALL * f64::from(site.sleeps.max(3))
                && sleep.length_ns() / 2 <= site.longest_asked_ns
                && theirs.askers.iter().any(|it| it.0 == thread)
        };
        if theirs.askers.contains(&(thread, self.number)) || is_alike() {
            Sign::Reply
        } else {
            Sign::None
        }
    }
}
