//! Who used the CPUs.

mod stretches;

use std::cmp::Reverse;

use serde::Serialize;
use tracemill_model::filter::Selection;
use tracemill_model::{Result, Trace};

use self::stretches::{Stretches, TopObserver};
use super::grouping;
use super::grouping::{Group, GroupBy};
use super::table::{Entity, ThreadStats};
use crate::sched::state::coverage::Coverage;
use crate::sched::state::driver::Driver;
use crate::sched::state::tracker::ThreadId;

/// What to put in a [`Top`] report.
#[derive(Clone, Debug)]
pub struct TopOptions {
    /// Times, CPUs and threads. A run counts for as much as lies within the chosen times.
    pub selection: Selection,
    /// What a row stands for.
    pub by: GroupBy,
    /// The order of the rows.
    pub order: TopOrder,
}

impl Default for TopOptions {
    fn default() -> Self {
        Self { selection: Selection::default(), by: GroupBy::Name, order: TopOrder::Run }
    }
}

/// The figure that rows are sorted by, the greatest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TopOrder {
    /// Time on a CPU.
    Run,
    /// The longest run.
    Longest,
    /// The number of switches.
    Switches,
    /// The number of threads.
    Threads,
    /// No figure, but the row's name or number, from the least.
    Name,
}

/// Time on the CPUs. A figure is `None` for the reason in [`Coverage::absent`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Top {
    /// What a row stands for.
    pub by: GroupBy,
    /// The rows, in order.
    pub rows: Vec<TopRow>,
    /// The time, summed over the chosen CPUs, for which it is known who ran. Shares are of this.
    pub cpu_ns: Option<u64>,
    /// The part of it in which a CPU had no thread to run.
    pub idle_ns: Option<u64>,
    /// The part of it that interrupts took, from threads and from idle time alike.
    pub interrupt_ns: Option<u64>,
    /// What the report covers.
    #[serde(flatten)]
    pub coverage: Coverage,
}

/// The use that one group made of the CPUs.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TopRow {
    /// Who ran.
    #[serde(flatten)]
    pub group: Group,
    /// Time on a CPU.
    pub run_ns: Option<u64>,
    /// That as a share, from 0 to 1, of [`Top::cpu_ns`]; in a table by CPU, of that CPU's time.
    pub share: Option<f64>,
    /// The longest time from a switch-in to the switch-out.
    pub longest_run_ns: Option<u64>,
    /// Time from leaving a CPU until getting one again, or the end: waiting and sleeping alike.
    /// A stretch that meets a loss is left out. `None` if none is known, and in a table by CPU.
    pub off_cpu_ns: Option<u64>,
    /// The longest such stretch.
    pub longest_off_cpu_ns: Option<u64>,
    /// How often it left a CPU.
    pub switches: u64,
    /// The time that interrupts took from its runs; in a table by CPU, from idle time too.
    pub interrupt_ns: Option<u64>,
    /// In a table by CPU, that CPU's idle time.
    pub idle_ns: Option<u64>,
}

/// What some CPUs did, whoever ran.
#[derive(Clone, Copy, Default)]
struct Usage {
    known_ns: u64,
    idle_ns: u64,
    interrupt_ns: u64,
}

impl Usage {
    fn add(&mut self, Entity { key, totals }: &Entity, stretches: &Stretches) {
        let idle_ns = if key.thread == ThreadId::IDLE { totals.run_ns } else { 0 };
        self.known_ns = self.known_ns.saturating_add(totals.run_ns);
        self.idle_ns = self.idle_ns.saturating_add(idle_ns);
        self.interrupt_ns = self.interrupt_ns.saturating_add(stretches.interrupt_ns);
    }
}

impl Top {
    /// Reads `trace` from its start.
    pub fn of(trace: &mut Trace, options: &TopOptions) -> Result<Self> {
        let observer = |window| {
            let mut stats = ThreadStats::new(&options.selection, window);
            stats.splits_cpus = options.by == GroupBy::Cpu;
            TopObserver::new(stats)
        };
        let (observer, machine, coverage) = Driver::run(trace, &options.selection, observer)?;
        let (stats, stretches) = observer.finish(&machine);
        if stats.splits_cpus {
            coverage.require_cpus()?;
        }
        let entities = &stats.entities;
        let mut chosen =
            grouping::choose(&machine, entities, &options.selection.subject, &coverage)?;
        chosen.retain(|&entity| {
            entities[entity].totals.run_ns > 0 || entities[entity].totals.switches > 0
        });

        let (mut all, mut cpus) = (Usage::default(), vec![Usage::default(); machine.cpus.len()]);
        for (entity, stretches) in entities.iter().zip(&stretches) {
            all.add(entity, stretches);
            if stats.splits_cpus {
                cpus[entity.key.cpu as usize].add(entity, stretches);
            }
        }
        let absent = &coverage.absent;
        // A thread that seems to be off the CPUs may be on one that was not recorded.
        let is_some_cpus = !coverage.has_every_cpu;
        let known = |reason: &Option<String>, ns: u64| reason.is_none().then_some(ns);
        let is_off_known = absent.run_time.is_none() && options.by != GroupBy::Cpu && !is_some_cpus;
        let off_cpu = |ns: Option<u64>| ns.filter(|_| is_off_known);
        let row = |(group, members): (Group, &[usize])| {
            let totals = stats.sum(members);
            let stretches = members.iter().map(|&entity| stretches[entity]);
            let stretches = stretches.fold(Stretches::default(), Stretches::and);
            let cpu = group.cpu.map(|cpu| cpus[cpu as usize]);
            let (run_ns, of_ns) = (
                totals.known_run_ns(&coverage),
                known(&absent.idle_time, cpu.unwrap_or(all).known_ns),
            );
            TopRow {
                group,
                run_ns,
                share: run_ns.zip(of_ns).map(|(run_ns, of_ns)| run_ns as f64 / of_ns.max(1) as f64),
                longest_run_ns: run_ns.map(|_| stretches.longest_run_ns),
                off_cpu_ns: off_cpu(stretches.off_cpu_ns),
                longest_off_cpu_ns: off_cpu(stretches.longest_off_cpu_ns),
                switches: totals.switches,
                interrupt_ns: known(
                    &absent.interrupt_time,
                    cpu.map_or(stretches.interrupt_ns, |cpu| cpu.interrupt_ns),
                )
                .filter(|_| run_ns.is_some() || cpu.is_some_and(|cpu| cpu.known_ns > 0)),
                idle_ns: cpu
                    .filter(|cpu| cpu.known_ns > 0)
                    .and_then(|cpu| known(&absent.idle_time, cpu.idle_ns)),
            }
        };
        let groups = grouping::groups(&machine, entities, &mut chosen, options.by, &coverage)?;
        let mut rows: Vec<_> = groups.map(row).collect();
        // A CPU on which none of the subject ran has a row too.
        for (cpu, usage) in (0..).map(Some).zip(&cpus) {
            if usage.known_ns > 0 && !rows.iter().any(|row| row.group.cpu == cpu) {
                rows.push(row((Group { cpu, ..Group::default() }, &[])));
            }
        }
        rows.sort_unstable_by(|a, b| options.order.key(a).cmp(&options.order.key(b)));
        Ok(Self {
            by: options.by,
            rows,
            cpu_ns: known(&absent.idle_time, all.known_ns),
            idle_ns: known(&absent.idle_time, all.idle_ns),
            interrupt_ns: known(&absent.interrupt_time, all.interrupt_ns),
            coverage,
        })
    }
}

impl TopOrder {
    fn key(self, row: &TopRow) -> impl Ord {
        let figure = match self {
            Self::Run => row.run_ns,
            Self::Longest => row.longest_run_ns,
            Self::Switches => Some(row.switches),
            Self::Threads => Some(row.group.threads),
            Self::Name => return (Reverse(Default::default()), row.group.by_name()),
        };
        (Reverse((figure, row.run_ns, row.switches)), row.group.by_name())
    }
}
