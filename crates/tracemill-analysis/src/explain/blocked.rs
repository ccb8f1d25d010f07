//! Each victim's blocked time: by class, by stack and by root, and its worst stalls.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use tracemill_model::Result;
use tracemill_model::filter::Window;

use crate::sched::causes::blocked::SleepStates;
use crate::sched::causes::blocked::chains::{Account, Chains};
use crate::sched::causes::blocked::class::BlockedOn;
use crate::sched::causes::blocked::roots::{Root, RootNamer};
use crate::sched::causes::blocked::sites::{Site, SleepState};
use crate::sched::causes::blocked::stacks::NamedStack;
use crate::sched::causes::context::AttributionContext;
use crate::sched::findings::blocking::{
    BlockedShare, BlockedStall, Blocking, Chain, Frames, Link, StackTime,
};
use crate::sched::findings::report::Waker;
use crate::sched::state::tracker::ThreadId;
use crate::sched::stats::grouping::{Group, text};

const STALLS: usize = 5;
const STACKS: usize = 20;
/// Sleeps at one site are one stall if the thread is awake for no longer than this between them.
const MAX_GAP_NS: u64 = 2_000_000;

/// What is found of one subject.
#[derive(Default)]
pub(super) struct SubjectSleeps {
    pub blocking: Blocking,
    /// The roots of only the time on what it was blocked on most.
    pub main_roots: Vec<Root>,
    pub wakers: Vec<Waker>,
}

#[derive(Clone, Copy)]
struct Stall<'a> {
    site: &'a Site,
    on: BlockedOn,
    span: Window,
    ns: u64,
}

pub(super) struct Sleepers<'a> {
    pub context: &'a AttributionContext<'a>,
    pub sleeps: &'a SleepStates,
    pub subjects: usize,
}

impl From<Option<&NamedStack>> for Frames {
    fn from(stack: Option<&NamedStack>) -> Self {
        stack.map_or_else(Self::default, |stack| Self {
            frames: stack.frames.iter().map(|frame| frame.to_string()).collect(),
            kernel_frames: stack.kernel,
            own: stack.own,
        })
    }
}

impl<'a> Sleepers<'a> {
    /// With no `involved` threads, no chain is followed, and all roots are unknown.
    pub fn explain(
        &self,
        involved: Option<&[bool]>,
        lists_wakers: bool,
    ) -> Result<Vec<SubjectSleeps>> {
        let mut sites = vec![Vec::new(); self.subjects];
        for site in &self.sleeps.sites.all {
            self.subject(site).into_iter().for_each(|subject| sites[subject].push(site));
        }
        let mut all: Vec<_> = sites.iter().map(|sites| self.by_site(sites)).collect();
        if lists_wakers {
            all.iter_mut().zip(self.wakers()?).for_each(|(found, wakers)| found.wakers = wakers);
        }
        let (mut stalls, mut chains) = (vec![Vec::new(); self.subjects], Chains::default());
        if let Some(involved) = involved {
            stalls = self.worst_stalls()?;
            let spans: Vec<_> =
                stalls.iter().flatten().map(|it| (it.site.entity, it.span)).collect();
            chains = self.sleeps.follow(self.context, involved, &spans)?;
        }

        let mut ends = vec![Vec::new(); self.subjects];
        for (&(account, entity, end), &ns) in &chains.ends {
            if let Account::Subject(subject, on) = account {
                ends[subject as usize].push((on, entity, end, ns));
            }
        }
        let mut count = 0;
        for (subject, (found, (ends, stalls))) in
            (0..).zip(all.iter_mut().zip(ends.iter().zip(stalls)))
        {
            let (context, sleeps, samples) = (self.context, self.sleeps, &chains.samples);
            let (namer, blocking) =
                (RootNamer { context, sleeps, subject, samples }, &mut found.blocking);
            let blocked_ns = blocking.blocked.iter().map(|it| it.ns).fold(0, u64::saturating_add);
            blocking.roots = namer.roots(ends.iter().copied(), blocked_ns);
            if let Some(main) = blocking.blocked.first() {
                found.main_roots =
                    namer.roots(ends.iter().copied().filter(|it| it.0 == main.on), main.ns);
            }
            for stall in stalls {
                blocking.worst_blocked.push(self.stall(&namer, &stall, &chains, count));
                count += 1;
            }
        }
        Ok(all)
    }

    fn subject(&self, site: &Site) -> Option<usize> {
        Some(self.context.subjects[site.entity as usize]? as usize)
    }

    fn name(&self, thread: ThreadId) -> &'a [u8] {
        self.context.blockers.machine.identity(thread).name.unwrap_or(b"(unknown)")
    }

    fn by_site(&self, sites: &[&'a Site]) -> SubjectSleeps {
        // Each stack with its time, one of its sites, and its time by waker.
        let (mut stacks, mut classes) = (BTreeMap::new(), BTreeMap::<_, u64>::new());
        for (site, (state, ns)) in
            sites.iter().flat_map(|&site| site.times().map(move |it| (site, it)))
        {
            if let Some(on) = state.on() {
                classes.entry(on).and_modify(|sum| *sum = sum.saturating_add(ns)).or_insert(ns);
            }
            let frames = self.sleeps.stack(site).map(|stack| &stack.frames);
            if state == SleepState::Undecided || (state != SleepState::Idle && frames.is_some()) {
                let (sum, _, wakers) =
                    stacks.entry((state, frames)).or_insert((0u64, site, BTreeMap::new()));
                *sum = sum.saturating_add(ns);
                *wakers.entry(site.main_waker().map(|it| self.name(it))).or_insert(0.0) +=
                    ns as f64;
            }
        }
        let mut stacks: Vec<_> = stacks.into_iter().collect();
        stacks.sort_by_key(|(_, (ns, ..))| Reverse(*ns));
        let [stacks, undecided_stacks] = [true, false].map(|is_blocked| {
            let chosen = stacks.iter().filter(|((state, _), _)| state.on().is_some() == is_blocked);
            let rows = chosen.take(STACKS).map(|((state, _), (ns, site, wakers))| StackTime {
                on: state.on(),
                ns: *ns,
                stack: self.sleeps.stack(site).into(),
                waker: wakers
                    .iter()
                    .max_by(|a, b| a.1.total_cmp(b.1))
                    .and_then(|it| it.0.map(text)),
            });
            rows.collect()
        });
        let mut blocked: Vec<_> =
            classes.into_iter().map(|(on, ns)| BlockedShare { on, ns }).collect();
        blocked.sort_by_key(|share| Reverse(share.ns));
        let blocking = Blocking { blocked, stacks, undecided_stacks, ..Blocking::default() };
        SubjectSleeps { blocking, ..SubjectSleeps::default() }
    }

    /// By subject.
    fn wakers(&self) -> Result<Vec<Vec<Waker>>> {
        let (window, mut by_thread) = (self.context.window, FxHashMap::<_, (u64, u64)>::default());
        self.context.timeline.sleeps.for_each(|sleep| {
            if let Some(subject) = self.context.subjects[sleep.entity as usize]
                && (sleep.waker.is_some() && !sleep.is_birth && window.contains(sleep.end_ns))
            {
                let (wakeups, ns) =
                    by_thread.entry((subject, self.sleeps.waker(sleep))).or_default();
                (*wakeups, *ns) =
                    (*wakeups + 1, ns.saturating_add(window.overlap(sleep.start_ns, sleep.end_ns)));
            }
        })?;
        let mut by_name = vec![BTreeMap::<_, (u64, u64)>::new(); self.subjects];
        for ((subject, waker), (wakeups, ns)) in by_thread {
            let sums = by_name[subject as usize].entry(waker.map(|it| self.name(it))).or_default();
            *sums = (sums.0 + wakeups, sums.1.saturating_add(ns));
        }
        let rows = |by_name: BTreeMap<Option<&[u8]>, _>| {
            let rows = by_name.into_iter();
            let mut rows: Vec<_> = rows
                .map(|(name, (wakeups, slept_ns))| Waker {
                    name: name.map(text),
                    wakeups,
                    slept_ns,
                })
                .collect();
            rows.sort_by_key(|waker| Reverse(waker.slept_ns));
            rows
        };
        Ok(by_name.into_iter().map(rows).collect())
    }

    /// By subject, the longest first.
    fn worst_stalls(&self) -> Result<Vec<Vec<Stall<'a>>>> {
        let (mut worst, mut latest) =
            (vec![Vec::<Stall<'a>>::new(); self.subjects], BTreeMap::<_, Stall<'a>>::new());
        let mut consider = |stall: Stall<'a>| {
            let Some(worst) = self.subject(stall.site).map(|subject| &mut worst[subject]) else {
                return;
            };
            worst.insert(worst.partition_point(|longer| longer.ns >= stall.ns), stall);
            worst.truncate(STALLS);
        };
        let window = self.context.window;
        self.sleeps.each(self.context.timeline, |sleep, site| {
            let Some(on) = self.subject(site).and(site.state(sleep.is_marked).on()) else { return };
            let ns @ 1.. = window.overlap(sleep.start_ns, sleep.end_ns) else { return };
            let span = Window { from_ns: sleep.start_ns.max(window.from_ns), to_ns: sleep.end_ns };
            match latest.get_mut(&sleep.entity) {
                Some(open)
                    if std::ptr::eq(open.site, site)
                        && span.from_ns <= open.span.to_ns + MAX_GAP_NS =>
                {
                    (open.span.to_ns, open.ns) = (span.to_ns, open.ns + ns)
                }
                _ => latest
                    .insert(sleep.entity, Stall { site, on, span, ns })
                    .into_iter()
                    .for_each(&mut consider),
            }
        })?;
        latest.into_values().for_each(consider);
        Ok(worst)
    }

    /// `stall`, which has this index in `chains`.
    fn stall(
        &self,
        namer: &RootNamer<'_>,
        stall: &Stall<'_>,
        chains: &Chains,
        index: usize,
    ) -> BlockedStall {
        let group = |entity: u32| Group::of_thread(self.context.blockers.who(entity as usize));
        let mut merged = BTreeMap::<_, u64>::new();
        for ((path, last, end), ns) in &chains.stalls[index] {
            let (root, mut path) = (namer.root(stall.on, *last, *end), path.clone());
            path.extend((*last != stall.site.entity).then_some((*last, None)));
            *merged.entry((path, root)).or_default() += ns;
        }
        let unknown_ns = stall.ns.saturating_sub(merged.values().sum());
        *merged.entry((Vec::new(), Root::unknown(0))).or_default() += unknown_ns;
        let mut chains: Vec<_> = (merged.into_iter().filter(|&(_, ns)| ns > 0))
            .map(|((path, root), ns)| Chain {
                threads: path
                    .into_iter()
                    .map(|(entity, on)| Link { group: group(entity), on })
                    .collect(),
                root: Root { ns, ..root },
            })
            .collect();
        chains.sort_by_key(|chain| Reverse(chain.root.ns));
        BlockedStall {
            group: group(stall.site.entity),
            start_ns: stall.span.from_ns,
            end_ns: stall.span.to_ns,
            blocked_ns: stall.ns,
            is_open: stall.span.to_ns >= self.context.window.to_ns,
            on: stall.on,
            stack: self.sleeps.stack(stall.site).into(),
            chains,
        }
    }
}
