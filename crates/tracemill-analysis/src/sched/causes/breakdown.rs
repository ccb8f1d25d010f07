//! Gives each moment of some waits to what blocked them.
//!
//! A CPU does not keep its waiting threads, only how many there are for each breakdown. Whenever
//! anything about it changes, the time since the last change is charged that many times over. So
//! the cost of an event does not depend on the length of a queue.

use std::cmp::Reverse;

use rustc_hash::{FxHashMap, FxHashSet};
use tracemill_model::Result;

use super::blockers::{Blame, Blocker};
use super::cause::Cause;
use super::context::{AttributionContext, Kind};
use crate::histogram::Histogram;
use crate::sched::timeline::{Exit, Transition};

/// Into how many stretches the trace is cut, to see when waiting changed.
const BINS: u64 = 200;
/// Each stretch keeps only its largest causes apart.
const CAUSES_IN_A_BIN: usize = 24;
const STALLS: usize = 5;

/// What some waits add up to.
#[derive(Clone, Default)]
pub(crate) struct WaitBreakdown {
    /// By kind.
    pub caused_ns: Vec<u64>,
    /// By kind, but with no regard to quotas.
    pub held_ns: Vec<u64>,
    pub idle_elsewhere_ns: u64,
    pub bins: Vec<Bin>,
    /// The lengths of the whole waits that end at the chosen times.
    pub lengths: Histogram,
    /// The longest waits, the longest first.
    pub stalls: Vec<LongWait>,
    /// For each waking thread, its wakeups and the length of the sleeps that they ended.
    pub wakers: FxHashMap<u32, (u64, u64)>,
    /// Whether any of `stalls` may still lack the end of its run.
    awaits_run_end: bool,
    /// The present bin's part of `caused_ns`, the kinds that have one, and its run time.
    fresh_ns: Vec<u64>,
    fresh: Vec<Kind>,
    run_ns: u64,
}

/// One stretch of the trace.
#[derive(Clone, Debug, Default)]
pub(crate) struct Bin {
    pub start_ns: u64,
    pub end_ns: u64,
    pub run_ns: u64,
    pub wait_ns: u64,
    /// The largest.
    pub causes: Vec<(Blame, u64)>,
    /// All of `wait_ns`.
    pub by_cause: [u64; Cause::None as usize],
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct LongWait {
    pub entity: u32,
    pub cpu: u32,
    pub start_ns: u64,
    pub exit: Exit,
    /// The part of it that is in the window.
    pub length_ns: u64,
    /// When the run that followed it ended.
    pub run_end_ns: Option<u64>,
}

/// The threads of one breakdown that are queued on one CPU and are under the same quotas.
#[derive(Clone, Copy)]
struct Queued {
    breakdown: usize,
    class: u32,
    count: u64,
    stopped_by: Option<Kind>,
}

#[derive(Clone, Default)]
struct Cpu {
    /// What is on it.
    blocker: Kind,
    is_idle: bool,
    /// Whether that is a thread.
    is_busy: bool,
    /// Who holds it, even in an interrupt, and their subject.
    holder: Option<u32>,
    subject: Option<u32>,
    charged_ns: u64,
    /// [`Sweep::any_idle_ns`] at that time.
    any_idle_ns: u64,
    queued: Vec<Queued>,
    /// The quotas that have run out here.
    exhausted: Vec<Blocker>,
}

struct Sweep<'a> {
    context: &'a AttributionContext<'a>,
    breakdowns: Vec<WaitBreakdown>,
    cpus: Vec<Cpu>,
    now_ns: u64,
    /// How many CPUs are idle, and for how long so far at least one has been.
    idle_cpus: u32,
    any_idle_ns: u64,
    /// The next bin's end and the next turn of a throttle, and the earlier of the two.
    bin_end_ns: u64,
    turns: usize,
    next_mark_ns: u64,
}

impl AttributionContext<'_> {
    /// A breakdown for each subject, of which there are `count`.
    pub fn sweep_subjects(&self, count: usize) -> Result<Vec<WaitBreakdown>> {
        let subject = |entity: usize| self.subjects[entity].map(|subject| subject as usize);
        self.sweep(
            count,
            self.subjects,
            |entity| subject(entity).is_some(),
            |entity, _| subject(entity),
        )
    }

    /// A breakdown for each of `waits`. It has no run times and no wakers.
    pub fn sweep_waits(&self, waits: &[&LongWait]) -> Result<Vec<WaitBreakdown>> {
        let keys = waits.iter().map(|wait| (wait.entity as usize, wait.start_ns));
        let places: FxHashMap<_, _> = keys.clone().zip(0..).collect();
        let entities: FxHashSet<_> = keys.map(|(entity, _)| entity).collect();
        let place = |entity, start_ns| places.get(&(entity, start_ns)).copied();
        self.sweep(waits.len(), &[], |entity| entities.contains(&entity), place)
    }

    /// `breakdown_of` says which breakdown, if any, the wait of an entity from a time goes to, and
    /// `owners` which gets the runs and the sleeps of each entity.
    fn sweep(
        &self,
        breakdowns: usize,
        owners: &[Option<u32>],
        is_followed: impl Fn(usize) -> bool,
        breakdown_of: impl Fn(usize, u64) -> Option<usize>,
    ) -> Result<Vec<WaitBreakdown>> {
        let zeros = || vec![0; self.examples.len()];
        let breakdown = |_| WaitBreakdown {
            caused_ns: zeros(),
            held_ns: zeros(),
            fresh_ns: zeros(),
            ..WaitBreakdown::default()
        };
        let (blocker, charged_ns) = (self.kind(self.blockers.unknown()), self.window.from_ns);
        let mut sweep = Sweep {
            context: self,
            breakdowns: (0..breakdowns).map(breakdown).collect(),
            cpus: vec![Cpu { blocker, charged_ns, ..Cpu::default() }; self.timeline.queues()],
            now_ns: self.window.from_ns,
            idle_cpus: 0,
            any_idle_ns: 0,
            bin_end_ns: self.bin_end(0),
            turns: 0,
            next_mark_ns: 0,
        };
        self.timeline.replay(
            is_followed,
            #[inline(always)]
            |time_ns, transition| match transition {
                Transition::Held { cpu, entity } => {
                    let holder = entity.map(|entity| entity as usize);
                    let cpu = sweep.change(time_ns, cpu, holder.unwrap_or(self.blockers.unknown()));
                    let subject = holder.and_then(|holder| *owners.get(holder)?);
                    let left = std::mem::replace(&mut cpu.holder, entity);
                    if let Some(subject) = std::mem::replace(&mut cpu.subject, subject)
                        && let Some(left) = left.filter(|_| left != entity)
                    {
                        sweep.breakdowns[subject as usize].end_run(left, time_ns);
                    }
                }
                Transition::Interrupted { cpu, source } => {
                    _ = sweep.change(time_ns, cpu, self.blockers.interrupt(source))
                }
                Transition::Joined { cpu, entity, start_ns } => {
                    if let Some(breakdown) = breakdown_of(entity as usize, start_ns) {
                        sweep.count(time_ns, cpu, breakdown, entity, 1);
                    }
                }
                Transition::Left { cpu, entity, start_ns, kind, exit } => {
                    let Some(breakdown) = breakdown_of(entity as usize, start_ns) else { return };
                    sweep.count(time_ns, cpu, breakdown, entity, -1);
                    let breakdown = &mut sweep.breakdowns[breakdown];
                    if exit == Exit::Ran && kind.is_some() && time_ns >= self.window.from_ns {
                        breakdown.lengths.add(time_ns - start_ns);
                    }
                    if exit != Exit::Moved {
                        let (length_ns, run_end_ns) =
                            (self.window.overlap(start_ns, time_ns), None);
                        breakdown.consider(LongWait {
                            entity,
                            cpu,
                            start_ns,
                            exit,
                            length_ns,
                            run_end_ns,
                        });
                    }
                }
                Transition::Slept { entity, waker, length_ns } => {
                    if let Some(&Some(subject)) = owners.get(entity as usize) {
                        let breakdown = &mut sweep.breakdowns[subject as usize];
                        let (wakeups, slept_ns) = breakdown.wakers.entry(waker).or_default();
                        (*wakeups, *slept_ns) = (*wakeups + 1, slept_ns.saturating_add(length_ns));
                    }
                }
                Transition::Fired { .. } => {}
            },
        )?;
        sweep.advance(self.window.to_ns);
        sweep.end_bin();
        Ok(sweep.breakdowns)
    }

    /// The one of `exhausted` that stops the entities of `class`, if any does.
    #[inline(always)]
    fn stopped_by(&self, class: u32, exhausted: &[Blocker]) -> Option<Kind> {
        self.throttles.stopped_by(class, exhausted).map(|quota| self.kind(quota))
    }

    fn bin_end(&self, bin: usize) -> u64 {
        let length = u128::from(self.window.to_ns - self.window.from_ns);
        match bin as u64 + 1 {
            BINS.. => u64::MAX,
            ended => self.window.from_ns + (length * u128::from(ended) / u128::from(BINS)) as u64,
        }
    }
}

impl Sweep<'_> {
    #[inline(always)]
    fn advance(&mut self, time_ns: u64) {
        if time_ns >= self.next_mark_ns {
            self.pass_marks(time_ns);
        }
        self.set_clock(time_ns);
    }

    /// Nothing before the window is charged, since the clock starts there and never goes back.
    #[inline(always)]
    fn set_clock(&mut self, time_ns: u64) {
        let elapsed_ns = time_ns.saturating_sub(self.now_ns);
        self.any_idle_ns += elapsed_ns * u64::from(self.idle_cpus > 0);
        self.now_ns += elapsed_ns;
    }

    #[cold]
    fn pass_marks(&mut self, time_ns: u64) {
        loop {
            let turn = self
                .context
                .throttles
                .turns
                .get(self.turns)
                .filter(|turn| turn.time_ns < self.bin_end_ns);
            self.next_mark_ns = turn.map_or(self.bin_end_ns, |turn| turn.time_ns);
            if self.next_mark_ns > time_ns || self.next_mark_ns == u64::MAX {
                return;
            }
            self.set_clock(self.next_mark_ns);
            let Some(turn) = turn else {
                self.end_bin();
                continue;
            };
            self.turns += 1;
            self.charge(turn.cpu);
            let Cpu { queued, exhausted, .. } = &mut self.cpus[turn.cpu as usize];
            turn.apply(exhausted);
            queued.iter_mut().for_each(|queued| {
                queued.stopped_by = self.context.stopped_by(queued.class, exhausted)
            });
        }
    }

    fn end_bin(&mut self) {
        (0..self.cpus.len() as u32).for_each(|cpu| self.charge(cpu));
        let AttributionContext { blockers, subjects, window, examples, .. } = self.context;
        for (index, breakdown) in self.breakdowns.iter_mut().enumerate() {
            let mut causes = FxHashMap::<Blame, u64>::default();
            let is_own = |entity: usize| subjects[entity] == Some(index as u32);
            for kind in breakdown.fresh.drain(..) {
                let ns = std::mem::take(&mut breakdown.fresh_ns[kind]);
                breakdown.caused_ns[kind] = breakdown.caused_ns[kind].saturating_add(ns);
                let sum = causes.entry(blockers.blame(examples[kind], is_own)).or_default();
                *sum = sum.saturating_add(ns);
            }
            let mut causes: Vec<_> = causes.into_iter().collect();
            let wait_ns = causes.iter().fold(0u64, |sum, &(_, ns)| sum.saturating_add(ns));
            let mut by_cause = [0u64; Cause::None as usize];
            for &((cause, _), ns) in &causes {
                by_cause[cause as usize] = by_cause[cause as usize].saturating_add(ns);
            }
            causes.sort_unstable_by_key(|&(blame, ns)| (Reverse(ns), blame));
            let causes = causes[..causes.len().min(CAUSES_IN_A_BIN)].to_vec();
            let start_ns = breakdown.bins.last().map_or(window.from_ns, |bin| bin.end_ns);
            breakdown.bins.push(Bin {
                start_ns,
                end_ns: self.now_ns,
                run_ns: std::mem::take(&mut breakdown.run_ns),
                wait_ns,
                causes,
                by_cause,
            });
        }
        self.bin_end_ns = self.context.bin_end(
            self.breakdowns.first().map_or(usize::MAX - 1, |breakdown| breakdown.bins.len()),
        );
    }

    /// Charges the time since `cpu` was last charged to what has held it since.
    #[inline(always)]
    fn charge(&mut self, cpu: u32) {
        let cpu = &mut self.cpus[cpu as usize];
        let elapsed_ns = self.now_ns - std::mem::replace(&mut cpu.charged_ns, self.now_ns);
        if elapsed_ns == 0 {
            return;
        }
        let idle_ns = self.any_idle_ns - std::mem::replace(&mut cpu.any_idle_ns, self.any_idle_ns);
        if let Some(breakdown) =
            cpu.subject.and_then(|subject| self.breakdowns.get_mut(subject as usize))
        {
            breakdown.run_ns = breakdown.run_ns.saturating_add(elapsed_ns);
        }
        for &Queued { breakdown, count, stopped_by, .. } in &cpu.queued {
            let (breakdown, ns) =
                (&mut self.breakdowns[breakdown], elapsed_ns.saturating_mul(count));
            let blocker = stopped_by.unwrap_or(cpu.blocker);
            if breakdown.fresh_ns[blocker] == 0 {
                breakdown.fresh.push(blocker);
            }
            breakdown.fresh_ns[blocker] = breakdown.fresh_ns[blocker].saturating_add(ns);
            breakdown.held_ns[cpu.blocker] = breakdown.held_ns[cpu.blocker].saturating_add(ns);
            let counts = count * u64::from(cpu.is_busy & stopped_by.is_none());
            breakdown.idle_elsewhere_ns =
                breakdown.idle_elsewhere_ns.saturating_add(idle_ns.saturating_mul(counts));
        }
    }

    #[inline(always)]
    fn change(&mut self, time_ns: u64, cpu: u32, blocker: Blocker) -> &mut Cpu {
        self.advance(time_ns);
        self.charge(cpu);
        let (cpu, blockers) = (&mut self.cpus[cpu as usize], self.context.blockers);
        let is_idle = Some(blocker) == blockers.idle;
        self.idle_cpus = self.idle_cpus + u32::from(is_idle) - u32::from(cpu.is_idle);
        (cpu.is_idle, cpu.is_busy) = (is_idle, (blocker < blockers.who.len()) & !is_idle);
        cpu.blocker = self.context.kind(blocker);
        cpu
    }

    /// Changes the count that a wait of `entity` belongs in.
    #[inline(always)]
    fn count(&mut self, time_ns: u64, cpu: u32, breakdown: usize, entity: u32, change: i64) {
        self.advance(time_ns);
        self.charge(cpu);
        let Cpu { queued, exhausted, .. } = &mut self.cpus[cpu as usize];
        let class = self.context.throttles.class(entity);
        let index = queued
            .iter()
            .position(|queued| (queued.breakdown, queued.class) == (breakdown, class))
            .unwrap_or_else(|| {
                queued.push(Queued {
                    breakdown,
                    class,
                    count: 0,
                    stopped_by: self.context.stopped_by(class, exhausted),
                });
                queued.len() - 1
            });
        queued[index].count = queued[index].count.wrapping_add_signed(change);
        if queued[index].count == 0 {
            queued.swap_remove(index);
        }
    }
}

impl WaitBreakdown {
    #[inline(always)]
    fn end_run(&mut self, entity: u32, time_ns: u64) {
        if self.awaits_run_end {
            for stall in self.stalls.iter_mut().filter(|stall| stall.entity == entity) {
                stall.run_end_ns.get_or_insert(time_ns);
            }
            self.awaits_run_end = self.stalls.iter().any(|stall| stall.run_end_ns.is_none());
        }
    }

    #[inline(always)]
    fn consider(&mut self, wait: LongWait) {
        if wait.length_ns > self.stalls.get(STALLS - 1).map_or(0, |shortest| shortest.length_ns) {
            self.stalls.insert(
                self.stalls.partition_point(|longer| longer.length_ns >= wait.length_ns),
                wait,
            );
            self.stalls.truncate(STALLS);
            self.awaits_run_end = true;
        }
    }
}
