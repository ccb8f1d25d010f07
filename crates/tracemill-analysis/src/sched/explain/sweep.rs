//! Gives each moment of some waits to what blocked them.
//!
//! A CPU does not keep its waiting threads, only how many there are for each tab. Whenever
//! anything about it changes, the time since the last change is charged that many times over. So
//! the cost of an event does not depend on the length of a queue.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use tracemill_model::Result;
use tracemill_model::filter::Window;

use super::cast::{Blame, Blocker, Cast};
use super::exhibits::Stretch;
use super::journal::{Happening, Journal};
use super::quota::Throttles;
use super::report::Cause;

/// Into how many stretches the trace is cut, to see when waiting changed.
const BINS: u64 = 200;
/// Each stretch keeps only its largest causes apart.
const CAUSES_IN_A_BIN: usize = 24;
const STALLS: usize = 5;

/// What some waits add up to.
#[derive(Clone, Default)]
pub(super) struct Tab {
    /// By blocker.
    pub caused_ns: Vec<u64>,
    /// By blocker, but with no regard to quotas.
    pub held_ns: Vec<u64>,
    pub idle_elsewhere_ns: u64,
    pub bins: Vec<Bin>,
    /// For each bin, all its waiting by cause.
    pub stretches: Vec<Stretch>,
    /// The longest waits, the longest first.
    pub stalls: Vec<LongWait>,
    /// For each waking thread, its wakeups and the length of the sleeps that they ended.
    pub wakers: FxHashMap<u32, (u64, u64)>,
    /// The present bin's part of `caused_ns`, the blockers that have one, and its run time.
    fresh_ns: Vec<u64>,
    fresh: Vec<Blocker>,
    run_ns: u64,
}

/// One stretch of the trace.
#[derive(Clone, Debug, Default)]
pub(super) struct Bin {
    pub start_ns: u64,
    pub end_ns: u64,
    pub run_ns: u64,
    pub wait_ns: u64,
    pub causes: Vec<(Blame, u64)>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct LongWait {
    pub account: u32,
    pub cpu: u32,
    pub start_ns: u64,
    pub end_ns: u64,
    /// The part of it that is in the window.
    pub length_ns: u64,
    /// When the run that followed it ended.
    pub run_end_ns: Option<u64>,
}

/// The threads of one tab that are queued on one CPU and are under the same quotas.
#[derive(Clone, Copy)]
struct Queued {
    tab: usize,
    class: u32,
    count: u64,
    stopped_by: Option<Blocker>,
}

#[derive(Clone, Default)]
struct Cpu {
    blocker: Blocker,
    holder: Option<usize>,
    charged_ns: u64,
    /// [`Sweep::any_idle_ns`] at that time.
    any_idle_ns: u64,
    queued: Vec<Queued>,
    /// The quotas that have run out here.
    exhausted: Vec<Blocker>,
}

pub(super) struct Scene<'a> {
    pub cast: &'a Cast<'a>,
    pub journal: &'a Journal,
    pub throttles: &'a Throttles,
    /// The subject of each account, if it has one.
    pub subjects: &'a [Option<u32>],
    /// From the start of the report to its end.
    pub window: Window,
}

struct Sweep<'a> {
    scene: &'a Scene<'a>,
    tabs: Vec<Tab>,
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

impl Scene<'_> {
    /// Fills `tabs` tabs. `tab_of` says which, if any, the wait of an account from a time goes to.
    /// Bins, run times and wakers make sense if the tabs are the subjects.
    pub fn sweep(
        &self,
        tabs: usize,
        tab_of: impl Fn(u32, u64) -> Option<usize>,
    ) -> Result<Vec<Tab>> {
        let zeros = || vec![0; self.cast.blockers()];
        let tab =
            |_| Tab { caused_ns: zeros(), held_ns: zeros(), fresh_ns: zeros(), ..Tab::default() };
        let cpu =
            Cpu { blocker: self.cast.unknown(), charged_ns: self.window.from_ns, ..Cpu::default() };
        let mut sweep = Sweep {
            scene: self,
            tabs: (0..tabs).map(tab).collect(),
            cpus: vec![cpu; self.cast.machine.cpus.len()],
            now_ns: self.window.from_ns,
            idle_cpus: 0,
            any_idle_ns: 0,
            bin_end_ns: self.bin_end(0),
            turns: 0,
            next_mark_ns: 0,
        };
        self.journal.replay(
            self.subjects.len(),
            self.window.to_ns,
            #[inline(always)]
            |time_ns, happening| match happening {
                Happening::Held { cpu, account } => {
                    let holder = account.map(|account| account as usize);
                    let cpu = sweep.change(time_ns, cpu, holder.unwrap_or(self.cast.unknown()));
                    let before = std::mem::replace(&mut cpu.holder, holder);
                    if let Some(left) = before.filter(|_| before != holder)
                        && let Some(subject) = self.subjects[left]
                        && let Some(tab) = sweep.tabs.get_mut(subject as usize)
                    {
                        tab.end_run(left as u32, time_ns);
                    }
                }
                Happening::Interrupted { cpu, source } => {
                    _ = sweep.change(time_ns, cpu, self.cast.interrupt(source))
                }
                Happening::Joined { cpu, account, start_ns, .. } => {
                    if let Some(tab) = tab_of(account, start_ns) {
                        sweep.count(time_ns, cpu, tab, account, 1);
                    }
                }
                Happening::Left { cpu, account, start_ns, is_last } => {
                    if let Some(tab) = tab_of(account, start_ns) {
                        sweep.count(time_ns, cpu, tab, account, -1);
                        let length_ns = self.window.overlap(start_ns, time_ns) * u64::from(is_last);
                        sweep.tabs[tab].consider(LongWait {
                            account,
                            cpu,
                            start_ns,
                            end_ns: time_ns,
                            length_ns,
                            run_end_ns: None,
                        });
                    }
                }
                Happening::Slept { account, waker, length_ns } => {
                    if let Some(tab) = self.subjects[account as usize]
                        .and_then(|subject| sweep.tabs.get_mut(subject as usize))
                    {
                        let (wakeups, slept_ns) = tab.wakers.entry(waker).or_default();
                        (*wakeups, *slept_ns) = (*wakeups + 1, slept_ns.saturating_add(length_ns));
                    }
                }
                Happening::Fired { .. } => {}
            },
        )?;
        sweep.advance(self.window.to_ns);
        sweep.end_bin();
        Ok(sweep.tabs)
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
                .scene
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
                queued.stopped_by = self.scene.throttles.stopped_by(queued.class, exhausted)
            });
        }
    }

    fn end_bin(&mut self) {
        (0..self.cpus.len() as u32).for_each(|cpu| self.charge(cpu));
        let Scene { cast, subjects, window, .. } = self.scene;
        for (index, tab) in self.tabs.iter_mut().enumerate() {
            let mut causes = FxHashMap::<Blame, u64>::default();
            for blocker in tab.fresh.drain(..) {
                let ns = std::mem::take(&mut tab.fresh_ns[blocker]);
                tab.caused_ns[blocker] = tab.caused_ns[blocker].saturating_add(ns);
                let sum = causes
                    .entry(cast.blame(blocker, |account| subjects[account] == Some(index as u32)))
                    .or_default();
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
            let start_ns = tab.bins.last().map_or(window.from_ns, |bin| bin.end_ns);
            tab.stretches.push(Stretch { start_ns, end_ns: self.now_ns, by_cause });
            tab.bins.push(Bin {
                start_ns,
                end_ns: self.now_ns,
                run_ns: std::mem::take(&mut tab.run_ns),
                wait_ns,
                causes,
            });
        }
        self.bin_end_ns =
            self.scene.bin_end(self.tabs.first().map_or(usize::MAX - 1, |tab| tab.bins.len()));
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
        let subject = cpu.holder.and_then(|holder| self.scene.subjects[holder]);
        if let Some(tab) = subject.and_then(|subject| self.tabs.get_mut(subject as usize)) {
            tab.run_ns = tab.run_ns.saturating_add(elapsed_ns);
        }
        let is_busy = cpu.holder == Some(cpu.blocker) && cpu.holder != self.scene.cast.idle;
        for &Queued { tab, count, stopped_by, .. } in &cpu.queued {
            let (tab, ns) = (&mut self.tabs[tab], elapsed_ns.saturating_mul(count));
            let blocker = stopped_by.unwrap_or(cpu.blocker);
            if tab.fresh_ns[blocker] == 0 {
                tab.fresh.push(blocker);
            }
            tab.fresh_ns[blocker] = tab.fresh_ns[blocker].saturating_add(ns);
            tab.held_ns[cpu.blocker] = tab.held_ns[cpu.blocker].saturating_add(ns);
            let counts = count * u64::from(is_busy && stopped_by.is_none());
            tab.idle_elsewhere_ns =
                tab.idle_elsewhere_ns.saturating_add(idle_ns.saturating_mul(counts));
        }
    }

    #[inline(always)]
    fn change(&mut self, time_ns: u64, cpu: u32, blocker: Blocker) -> &mut Cpu {
        self.advance(time_ns);
        self.charge(cpu);
        let (cpu, idle) = (&mut self.cpus[cpu as usize], self.scene.cast.idle);
        self.idle_cpus = self.idle_cpus + u32::from(Some(blocker) == idle)
            - u32::from(Some(cpu.blocker) == idle);
        cpu.blocker = blocker;
        cpu
    }

    /// Changes the count that a wait of `account` belongs in.
    #[inline(always)]
    fn count(&mut self, time_ns: u64, cpu: u32, tab: usize, account: u32, change: i64) {
        self.advance(time_ns);
        self.charge(cpu);
        let (Cpu { queued, exhausted, .. }, throttles) =
            (&mut self.cpus[cpu as usize], self.scene.throttles);
        let class = throttles.class(account);
        let index = queued
            .iter()
            .position(|queued| (queued.tab, queued.class) == (tab, class))
            .unwrap_or_else(|| {
                queued.push(Queued {
                    tab,
                    class,
                    count: 0,
                    stopped_by: throttles.stopped_by(class, exhausted),
                });
                queued.len() - 1
            });
        queued[index].count = queued[index].count.wrapping_add_signed(change);
        if queued[index].count == 0 {
            queued.swap_remove(index);
        }
    }
}

impl Tab {
    #[inline(always)]
    fn end_run(&mut self, account: u32, time_ns: u64) {
        for stall in self.stalls.iter_mut().filter(|stall| stall.account == account) {
            stall.run_end_ns.get_or_insert(time_ns);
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
        }
    }
}
