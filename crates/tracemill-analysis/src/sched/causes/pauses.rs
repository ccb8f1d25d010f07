//! Gives each moment of each pause to work, or to what kept the workers from it.

use tracemill_model::Result;

use super::blockers::{Blocker, BlockerTable};
use super::quota::{ThrottleChange, Throttles};
use crate::sched::timeline::{Timeline, Transition};

/// One pause's wall time.
#[derive(Clone, Default)]
pub struct Split {
    pub running_ns: u64,
    pub blocked_ns: u64,
    pub lost_ns: Vec<(Blocker, u64)>,
}

pub struct Splits {
    pub pauses: Vec<Split>,
    /// By blocker, the workers' waits during pauses, summed over threads.
    pub waits_ns: Vec<u64>,
    /// Pause time in which a worker waited behind a thread while some CPU was idle.
    pub idle_elsewhere_ns: u64,
}

#[derive(Clone)]
struct Cpu {
    blocker: Blocker,
    is_held_by_worker: bool,
    exhausted: Vec<Blocker>,
}

struct Waiter {
    entity: u32,
    cpu: u32,
    start_ns: u64,
}

struct Splitter<'a> {
    blockers: &'a BlockerTable<'a>,
    throttles: &'a Throttles,
    is_doubtful: &'a dyn Fn(Blocker) -> bool,
    /// The pauses and the turns of quotas that are still to end or to come.
    pauses: &'a [(u64, u64)],
    turns: &'a [ThrottleChange],
    now_ns: u64,
    cpus: Vec<Cpu>,
    waiters: Vec<Waiter>,
    splits: Splits,
}

/// `pauses` are starts and ends, in order and apart. `is_worker` is by entity.
/// `is_doubtful` says whether a wait behind a blocker may really be throttling.
pub fn split(
    blockers: &BlockerTable<'_>,
    timeline: &Timeline,
    throttles: &Throttles,
    is_worker: &[bool],
    is_doubtful: &dyn Fn(Blocker) -> bool,
    pauses: &[(u64, u64)],
    end_ns: u64,
) -> Result<Splits> {
    let cpu = Cpu { blocker: blockers.unknown(), is_held_by_worker: false, exhausted: Vec::new() };
    let splits = Splits {
        pauses: vec![Split::default(); pauses.len()],
        waits_ns: vec![0; blockers.blockers()],
        idle_elsewhere_ns: 0,
    };
    let (cpus, turns) = (vec![cpu; timeline.queues()], &throttles.turns);
    let mut splitter = Splitter {
        blockers,
        throttles,
        is_doubtful,
        pauses,
        turns,
        now_ns: 0,
        cpus,
        waiters: Vec::new(),
        splits,
    };
    timeline.replay(
        |entity| is_worker[entity],
        |time_ns, transition| {
            splitter.advance(time_ns);
            match transition {
                Transition::Held { cpu, entity } => {
                    let (cpu, entity) =
                        (&mut splitter.cpus[cpu as usize], entity.map(|entity| entity as usize));
                    cpu.blocker = entity.unwrap_or(blockers.unknown());
                    cpu.is_held_by_worker = entity.is_some_and(|entity| is_worker[entity]);
                }
                Transition::Interrupted { cpu, source } => {
                    splitter.cpus[cpu as usize].blocker = blockers.interrupt(source)
                }
                Transition::Joined { cpu, entity, start_ns } => {
                    splitter.waiters.push(Waiter { entity, cpu, start_ns });
                }
                Transition::Left { entity, .. } => {
                    splitter.waiters.retain(|waiter| waiter.entity != entity)
                }
                _ => {}
            }
        },
    )?;
    splitter.advance(end_ns);
    Ok(splitter.splits)
}

impl Splitter<'_> {
    #[inline]
    fn advance(&mut self, time_ns: u64) {
        while let Some((turn, later)) =
            self.turns.split_first().filter(|(turn, _)| turn.time_ns <= time_ns)
        {
            self.charge_until(turn.time_ns);
            turn.apply(&mut self.cpus[turn.cpu as usize].exhausted);
            self.turns = later;
        }
        self.charge_until(time_ns);
    }

    #[inline]
    fn charge_until(&mut self, time_ns: u64) {
        while let Some(&(start_ns, end_ns)) = self.pauses.first().filter(|pause| pause.0 < time_ns)
        {
            if let ns @ 1.. = end_ns.min(time_ns).saturating_sub(start_ns.max(self.now_ns)) {
                self.charge(ns);
            }
            if end_ns > time_ns {
                break;
            }
            self.pauses = &self.pauses[1..];
        }
        self.now_ns = self.now_ns.max(time_ns);
    }

    /// Charges `ns` of the present pause, during which nothing changed.
    fn charge(&mut self, ns: u64) {
        let Self { blockers, cpus, waiters, splits, .. } = self;
        let is_thread = |blocker| blocker < blockers.who.len() && Some(blocker) != blockers.idle;
        let blocker = |waiter: &Waiter| {
            let cpu = &cpus[waiter.cpu as usize];
            self.throttles
                .stopped_by(self.throttles.class(waiter.entity), &cpu.exhausted)
                .unwrap_or(cpu.blocker)
        };
        for waiter in &*waiters {
            splits.waits_ns[blocker(waiter)] = splits.waits_ns[blocker(waiter)].saturating_add(ns);
        }
        if waiters.iter().map(blocker).any(|held| is_thread(held) && !(self.is_doubtful)(held))
            && cpus.iter().any(|cpu| Some(cpu.blocker) == blockers.idle)
        {
            splits.idle_elsewhere_ns += ns;
        }

        let index = splits.pauses.len() - self.pauses.len();
        let split = &mut splits.pauses[index];
        let on_cpus = || cpus.iter().filter(|cpu| cpu.is_held_by_worker).map(|cpu| cpu.blocker);
        if on_cpus().any(is_thread) {
            return split.running_ns += ns;
        }
        // A worker may be running on a CPU that the trace has lost sight of.
        let is_hidden = |(cpu, seen): (&Cpu, &crate::sched::state::tracker::Cpu)| {
            cpu.blocker == blockers.unknown() && seen.latest_ns.is_some()
        };
        let hidden =
            cpus.iter().zip(&blockers.machine.cpus).any(is_hidden).then(|| blockers.unknown());
        let longest = waiters.iter().min_by_key(|waiter| waiter.start_ns).map(blocker);
        match hidden.or(on_cpus().next()).or(longest) {
            None => split.blocked_ns += ns,
            Some(blocker) => match split.lost_ns.iter_mut().find(|lost| lost.0 == blocker) {
                Some(lost) => lost.1 += ns,
                None => split.lost_ns.push((blocker, ns)),
            },
        }
    }
}
