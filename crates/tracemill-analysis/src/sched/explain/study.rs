//! One trace, read once, from which any of its threads can then be explained.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use tracemill_model::filter::{Selection, Window};
use tracemill_model::{Result, Symbols, Trace, side_by_side};

use super::cast::Cast;
use super::change::{self, Rates};
use super::exhibits::Exhibits;
use super::journal::Exit;
use super::quota::Throttles;
use super::recorder::Recorder;
use super::report::{Stall, ThreadTime, TimeSplit, Victim, Waker};
use super::scene::Scene;
use super::sweep::Tab;
use super::unseen_quota::UnseenQuota;
use super::verdict::Case;
use super::victims::{self, Party, Plight};
use crate::sched::grouping::{self, identity, text};
use crate::sched::ledger::{Ledger, Totals};
use crate::sched::tracker::{Machine, ThreadId};
use crate::sched::{Coverage, Group, LatencyOptions, LatencyRow, Pass};

pub(super) struct Study<'a> {
    pub recorder: Recorder<'a>,
    pub machine: Machine,
    pub coverage: Coverage,
    /// Whether to find wakers, and the causes of each long wait.
    is_thorough: bool,
}

impl<'a> Study<'a> {
    pub fn read(trace: &mut Trace, selection: &'a Selection, is_thorough: bool) -> Result<Self> {
        let recorder = |window| Recorder::new(Ledger::new(selection, window), is_thorough);
        let (mut recorder, machine, coverage) = Pass::run(trace, selection, recorder)?;
        recorder.close(&machine)?;
        Ok(Self { recorder, machine, coverage, is_thorough })
    }

    pub fn cast(&self) -> Cast<'_> {
        Cast::new(&self.machine, &self.recorder.ledger.accounts)
    }

    /// From the start of the report to its end.
    pub fn window(&self) -> Window {
        self.coverage.window()
    }

    /// Explains each of `parties`, which must have no account in common, and fills `exhibits`.
    pub fn explain(
        &self,
        mut cast: Cast<'_>,
        parties: &[Party],
        symbols: &Symbols,
        exhibits: Option<&mut Exhibits>,
    ) -> Result<Vec<(Victim, Rates)>> {
        let subjects = victims::by_account(parties, cast.who.len());
        let (journal, window) = (&self.recorder.journal, self.window());
        let throttles = Throttles::find(&mut cast, journal, &subjects, symbols, window)?;
        let scene = Scene::new(&cast, journal, &throttles, &subjects, window);
        let tabs = match self.coverage.absent.waits() {
            None => scene.sweep_subjects(parties.len())?,
            Some(_) => vec![Tab::default(); parties.len()],
        };
        let plights = Plight::of_each(parties, &self.recorder, &self.coverage);
        let victim = |(((subject, party), tab), plight): (((u32, _), &Tab), Plight)| {
            let victim = self.victim(&scene, subject, party, tab, &plight);
            let rates = Rates::overall(&victim.causes, &tab.bins);
            (victim, rates)
        };
        let mut victims: Vec<_> = (0..).zip(parties).zip(&tabs).zip(plights).map(victim).collect();
        let mut split =
            || if self.is_thorough { split_stalls(&scene, &tabs, &mut victims) } else { Ok(()) };
        match exhibits {
            // Both only read the journal, and take about as long.
            Some(exhibits) => {
                let (made, split) = side_by_side(|| Exhibits::new(self, &scene, &tabs), split);
                *exhibits = split.and(made)?;
            }
            None => split()?,
        }
        Ok(victims)
    }

    fn victim(
        &self,
        scene: &Scene<'_>,
        subject: u32,
        party: &Party,
        tab: &Tab,
        plight: &Plight,
    ) -> Victim {
        let (cast, ledger, absent) = (scene.cast, &self.recorder.ledger, &self.coverage.absent);
        let who = |holder| identity(&self.machine, holder);
        let group = grouping::common(&ledger.accounts, &party.accounts, who);
        let totals = Totals { histogram: tab.lengths.clone(), ..ledger.sum(&party.accounts) };
        let row = LatencyRow::new(group, &totals, &self.coverage, &LatencyOptions::default());
        let is_known =
            absent.waits().is_none() && (row.waits.is_some() || plight.time.waiting_ns > 0);

        let worst = tab.stalls.iter().map(|stall| Stall {
            group: Group {
                cpu: Some(stall.cpu).filter(|&cpu| cpu != scene.journal.nowhere()),
                ..Group::of_thread(cast.who[stall.account as usize])
            },
            start_ns: stall.start_ns.max(scene.window.from_ns),
            wait_ns: stall.length_ns,
            is_open: stall.exit == Exit::Cut,
            run_end_ns: stall.run_end_ns,
            causes: Vec::new(),
        });
        let quotas = scene.throttles.findings.iter().filter_map(|(quota, finding)| {
            Some((*tab.caused_ns.get(scene.kind(*quota)).filter(|&&ns| ns > 0)?, finding))
        });
        let mut quotas: Vec<_> = quotas.collect();
        quotas.sort_by_key(|&(ns, _)| Reverse(ns));
        let cycle_ns = quotas.first().map_or(0, |(_, quota)| quota.period_ns);

        let mut victim = Victim {
            subject: party.label.clone(),
            group: row.group,
            verdict: None,
            reason: None,
            wait_ns: is_known.then_some(plight.time.waiting_ns),
            waits: row.waits,
            p50_ns: row.p50_ns,
            p99_ns: row.p99_ns,
            discarded_waits: row.discarded_waits,
            always_runnable: plight.is_always_runnable(),
            causes: scene.shares(&tab.caused_ns, subject),
            held_by: scene.shares(&tab.held_ns, subject),
            idle_elsewhere_ns: tab.idle_elsewhere_ns,
            quotas: quotas.into_iter().map(|(_, finding)| finding.clone()).collect(),
            time: absent.waits().is_none().then_some(plight.time),
            by_thread: if is_known && self.is_thorough {
                self.by_thread(party)
            } else {
                Vec::new()
            },
            wakers: self.wakers(tab),
            worst: worst.collect(),
            change: change::find(&tab.bins, cycle_ns, cast).filter(|_| !plight.is_harmless()),
            baseline: None,
        };
        let waiters = party
            .accounts
            .iter()
            .filter(|&&account| self.recorder.habits[account].time.waiting_ns > 0);
        let cgroups = cast.has_cgroups.then(|| {
            waiters.filter_map(|&account| cast.who[account].cgroup).collect::<BTreeSet<_>>()
        });
        let cgroups = cgroups.filter(|cgroups| !cgroups.is_empty());
        let (throttles, context, coverage) =
            (scene.throttles, &self.machine.context, &self.coverage);
        let unseen_quota = UnseenQuota::over(cast, throttles, &party.accounts);
        let has_all_cpus = ledger.selection.cpus.is_empty();
        let case = Case {
            victim: &victim,
            plight,
            throttles,
            context,
            coverage,
            cgroups,
            unseen_quota,
            has_all_cpus,
        };
        match case.judge() {
            Ok(verdict) => victim.verdict = Some(verdict),
            Err(reason) => victim.reason = Some(reason),
        }
        victim
    }

    fn by_thread(&self, party: &Party) -> Vec<ThreadTime> {
        let mut threads = BTreeMap::<_, TimeSplit>::new();
        for &account in &party.accounts {
            let time =
                threads.entry(self.recorder.ledger.accounts[account].holder.thread).or_default();
            *time = [*time, self.recorder.habits[account].time].into_iter().sum();
        }
        let thread = |(thread, time)| ThreadTime {
            group: Group::of_thread(self.machine.identity(thread)),
            time,
        };
        let mut threads: Vec<_> = threads.into_iter().map(thread).collect();
        threads.sort_by_key(|thread| Reverse(thread.time.waiting_ns));
        threads
    }

    fn wakers(&self, tab: &Tab) -> Vec<Waker> {
        let mut by_name = BTreeMap::<_, (u64, u64)>::new();
        for (&waker, &(wakeups, slept_ns)) in &tab.wakers {
            let name = (ThreadId(waker) != ThreadId::IDLE)
                .then(|| self.machine.identity(ThreadId(waker)).name.unwrap_or(b"(unknown)"));
            let sums = by_name.entry(name).or_default();
            *sums = (sums.0 + wakeups, sums.1.saturating_add(slept_ns));
        }
        let waker = |(name, (wakeups, slept_ns)): (Option<&[u8]>, _)| Waker {
            name: name.map(text),
            wakeups,
            slept_ns,
        };
        let mut wakers: Vec<_> = by_name.into_iter().map(waker).collect();
        wakers.sort_by_key(|waker| Reverse(waker.slept_ns));
        wakers
    }
}

/// Gives the worst stalls of all the victims their causes, in one sweep.
fn split_stalls(scene: &Scene<'_>, tabs: &[Tab], victims: &mut [(Victim, Rates)]) -> Result<()> {
    let waits: Vec<_> = tabs.iter().flat_map(|tab| &tab.stalls).collect();
    if waits.is_empty() {
        return Ok(());
    }
    let mut splits = scene.sweep_waits(&waits)?.into_iter();
    for (subject, (victim, _)) in (0..).zip(victims) {
        for (stall, split) in victim.worst.iter_mut().zip(&mut splits) {
            stall.causes = scene.shares(&split.caused_ns, subject);
        }
    }
    Ok(())
}
