//! What blocked each waiting thread, apart from all the others.
//!
//! A CPU logs who has blocked it since its oldest wait began, and a thread reads its stretch of
//! that log once, when it leaves. So a switch costs the same however many threads are queued.

use super::blockers::Blocker;
use super::quota::ThrottleChange;
use crate::explain::waits::{OWN, Waits};

/// When a log is this long, all its readers catch up and it starts afresh.
const LONGEST_LOG: usize = 4096;
/// Between waits, a thread keeps room for this many blames.
const KEPT_ROOM: usize = 8;

/// What a blocker is to those who wait for it: one of their own, or else this blame.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Role {
    pub group: Option<u32>,
    pub blame: u32,
}

#[derive(Clone)]
struct Cpu {
    /// Each blocker that came before the present one, and when it stopped.
    log: Vec<(Role, u64)>,
    present: Role,
    queued: Vec<u32>,
    /// The quotas that have run out here.
    exhausted: Vec<Blocker>,
}

#[derive(Clone, Default)]
struct Waiter {
    /// Its index in its CPU's queue.
    place: usize,
    /// How far it has read its CPU's log, by index and by time.
    read: usize,
    read_ns: u64,
    /// Its wait up to there, by blame.
    times: Vec<(u32, u64)>,
}

pub(crate) struct Queues<'a> {
    waits: &'a Waits<'a>,
    cpus: Vec<Cpu>,
    /// By entity.
    waiters: Vec<Waiter>,
    /// By blame: where it may be in the `times` that are being added to.
    places: Vec<usize>,
    ended: Vec<(u32, u64)>,
    turns: &'a [ThrottleChange],
    /// Nothing before the chosen times is counted, since this starts there and never goes back.
    now_ns: u64,
}

impl<'a> Queues<'a> {
    pub fn new(waits: &'a Waits<'a>) -> Self {
        let (log, queued, exhausted) = Default::default();
        let cpu = Cpu { log, present: waits.roles[waits.unknown], queued, exhausted };
        Self {
            waits,
            cpus: vec![cpu; waits.analysis.builder.timeline.queues()],
            waiters: vec![Waiter::default(); waits.threads.len()],
            places: vec![0; waits.blames.len()],
            ended: Vec::new(),
            turns: &waits.throttles.turns,
            now_ns: waits.coverage().from_ns,
        }
    }

    #[inline]
    pub fn block(&mut self, time_ns: u64, cpu: u32, blocker: Blocker) {
        self.advance(time_ns);
        let (state, role) = (&mut self.cpus[cpu as usize], self.waits.roles[blocker]);
        let before = std::mem::replace(&mut state.present, role);
        if before != role && !state.queued.is_empty() {
            state.log.push((before, self.now_ns));
            if state.log.len() >= LONGEST_LOG {
                self.restart_log(cpu);
            }
        }
    }

    #[inline]
    pub fn join(&mut self, time_ns: u64, cpu: u32, entity: u32) {
        self.advance(time_ns);
        let (cpu, waiter) = (&mut self.cpus[cpu as usize], &mut self.waiters[entity as usize]);
        (waiter.place, waiter.read, waiter.read_ns) =
            (cpu.queued.len(), cpu.log.len(), self.now_ns);
        cpu.queued.push(entity);
    }

    #[inline]
    pub fn leave(&mut self, time_ns: u64, cpu: u32, entity: u32) {
        self.advance(time_ns);
        self.catch_up(cpu, entity);
        let (cpu, place) = (&mut self.cpus[cpu as usize], self.waiters[entity as usize].place);
        cpu.queued.swap_remove(place);
        if let Some(&moved) = cpu.queued.get(place) {
            self.waiters[moved as usize].place = place;
        } else if cpu.queued.is_empty() {
            cpu.log.clear();
        }
    }

    /// The wait of a thread that has left `cpu`, by blame. One of no length has what blocks it now.
    #[inline]
    pub fn end(&mut self, cpu: u32, entity: u32) -> &[(u32, u64)] {
        let (cpu, times) = (&self.cpus[cpu as usize], &mut self.waiters[entity as usize].times);
        self.ended.clear();
        self.ended.append(times);
        times.shrink_to(KEPT_ROOM);
        if self.ended.is_empty() {
            self.ended.push((blamer(self.waits, cpu, entity)(cpu.present), 0));
        }
        &self.ended
    }

    #[inline(always)]
    fn advance(&mut self, time_ns: u64) {
        while let Some((turn, later)) = self.turns.split_first()
            && turn.time_ns <= time_ns
        {
            (self.turns, self.now_ns) = (later, self.now_ns.max(turn.time_ns));
            self.restart_log(turn.cpu);
            turn.apply(&mut self.cpus[turn.cpu as usize].exhausted);
        }
        self.now_ns = self.now_ns.max(time_ns);
    }

    #[cold]
    fn restart_log(&mut self, cpu: u32) {
        for place in 0..self.cpus[cpu as usize].queued.len() {
            let entity = self.cpus[cpu as usize].queued[place];
            self.catch_up(cpu, entity);
            self.waiters[entity as usize].read = 0;
        }
        self.cpus[cpu as usize].log.clear();
    }

    #[inline]
    fn catch_up(&mut self, cpu: u32, entity: u32) {
        let cpu = &self.cpus[cpu as usize];
        let blame_for = blamer(self.waits, cpu, entity);
        let Waiter { read, read_ns, times, .. } = &mut self.waiters[entity as usize];
        for (place, &(blame, _)) in times.iter().enumerate() {
            self.places[blame as usize] = place;
        }
        let mut add = |(role, end_ns): (Role, u64)| {
            let (blame, ns) = (blame_for(role), end_ns - std::mem::replace(read_ns, end_ns));
            let place = &mut self.places[blame as usize];
            match times.get_mut(*place) {
                Some((held, sum)) if *held == blame => *sum += ns,
                _ if ns == 0 => {}
                _ => {
                    *place = times.len();
                    times.push((blame, ns));
                }
            }
        };
        cpu.log[*read..].iter().copied().for_each(&mut add);
        add((cpu.present, self.now_ns));
    }
}

/// What each role is to `entity`, for as long as no quota on `cpu` runs out or is refilled.
#[inline(always)]
fn blamer(waits: &Waits<'_>, cpu: &Cpu, entity: u32) -> impl Fn(Role) -> u32 + use<> {
    let quota = waits.throttles.stopped_by(waits.throttles.class(entity), &cpu.exhausted);
    let (quota, group) =
        (quota.map(|quota| waits.roles[quota].blame), waits.groups[entity as usize]);
    move |role| quota.unwrap_or(if role.group == group { OWN } else { role.blame })
}
