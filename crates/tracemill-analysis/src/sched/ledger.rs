//! Totals of running and waiting, kept finely enough to be grouped and filtered afterwards, when
//! each thread's last name and every cgroup's path are known.

use rustc_hash::FxHashMap;
use tracemill_model::filter::{Selection, Window};

use super::tracker::{Machine, Observer, Run, Switch, ThreadId, Wait, WaitKind};
use crate::histogram::Histogram;

/// The waits of one kind.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Waits {
    pub count: u64,
    pub total_ns: u64,
    pub max_ns: u64,
    pub max_at_ns: u64,
}

impl Waits {
    #[inline(always)]
    pub fn merge(&mut self, other: Self) {
        if other.max_ns > self.max_ns || self.count == 0 {
            (self.max_ns, self.max_at_ns) = (other.max_ns, other.max_at_ns);
        }
        self.count += other.count;
        self.total_ns = self.total_ns.saturating_add(other.total_ns);
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Totals {
    pub run_ns: u64,
    pub longest_run_ns: u64,
    /// From leaving a CPU to getting one again, if any such stretch is known.
    pub off_cpu_ns: Option<u64>,
    pub longest_off_cpu_ns: Option<u64>,
    /// The part of `run_ns` that interrupts took.
    pub interrupt_ns: u64,
    /// How often it left a CPU.
    pub switches: u64,
    /// By [`WaitKind`].
    pub waits: [Waits; 2],
    pub histogram: Histogram,
    pub discarded: u64,
    pub lacking_wakeup: u64,
}

impl Totals {
    pub fn merge(&mut self, other: &Self) {
        self.run_ns = self.run_ns.saturating_add(other.run_ns);
        self.longest_run_ns = self.longest_run_ns.max(other.longest_run_ns);
        self.interrupt_ns = self.interrupt_ns.saturating_add(other.interrupt_ns);
        self.off_cpu_ns =
            self.off_cpu_ns.into_iter().chain(other.off_cpu_ns).reduce(u64::saturating_add);
        self.longest_off_cpu_ns = self.longest_off_cpu_ns.max(other.longest_off_cpu_ns);
        self.switches += other.switches;
        self.waits.iter_mut().zip(other.waits).for_each(|(waits, other)| waits.merge(other));
        self.histogram.merge(&other.histogram);
        self.discarded += other.discarded;
        self.lacking_wakeup += other.lacking_wakeup;
    }

    pub fn all_waits(&self) -> Waits {
        let [mut all, other] = self.waits;
        all.merge(other);
        all
    }
}

/// A thread while it is in one cgroup and, if the ledger tells CPUs apart, on one CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Holder {
    pub thread: ThreadId,
    pub cpu: Option<u32>,
    pub cgroup: u64,
}

#[derive(Debug)]
pub(super) struct Account {
    pub holder: Holder,
    pub totals: Totals,
}

/// A wait that the start or the end of the trace cuts off.
#[derive(Clone, Copy, Debug)]
pub(super) struct Cut {
    pub account: usize,
    pub cpu: u32,
    pub wait: Wait,
    pub end_ns: u64,
}

pub(super) struct Ledger<'a> {
    pub accounts: Vec<Account>,
    pub cuts: Vec<Cut>,
    pub selection: &'a Selection,
    pub window: Window,
    splits_cpus: bool,
    /// Only waits of this kind are counted, if one is given.
    kind: Option<WaitKind>,
    /// The account that each thread used last, with its CPU and cgroup.
    latest: Vec<Latest>,
    by_holder: FxHashMap<Holder, u32>,
}

#[derive(Clone, Copy)]
struct Latest {
    cgroup: u64,
    cpu: u32,
    account: u32,
}

impl<'a> Ledger<'a> {
    pub fn new(
        selection: &'a Selection,
        window: Window,
        splits_cpus: bool,
        kind: Option<WaitKind>,
    ) -> Self {
        let (accounts, cuts, latest, by_holder) = Default::default();
        Self { accounts, cuts, selection, window, splits_cpus, kind, latest, by_holder }
    }

    /// The index of the account for `thread` on `cpu`.
    #[inline(always)]
    pub fn account(&mut self, machine: &Machine, thread: ThreadId, cpu: u32) -> usize {
        let cgroup = machine[thread].cgroup;
        let cpu = if self.splits_cpus { cpu } else { 0 };
        match self.latest.get(thread.index()) {
            Some(latest) if (latest.cgroup == cgroup) & (latest.cpu == cpu) => {
                latest.account as usize
            }
            _ => self.open(thread, cpu, cgroup),
        }
    }

    #[inline(never)]
    fn open(&mut self, thread: ThreadId, cpu: u32, cgroup: u64) -> usize {
        let holder = Holder { thread, cpu: self.splits_cpus.then_some(cpu), cgroup };
        // A thread's cgroup is not seen until it runs, so its first wait is booked without one.
        let unplaced = self.by_holder.remove(&Holder { cgroup: 0, ..holder });
        let index = *self.by_holder.entry(holder).or_insert_with(|| {
            unplaced.unwrap_or_else(|| {
                self.accounts.push(Account { holder, totals: Totals::default() });
                self.accounts.len() as u32 - 1
            })
        });
        self.accounts[index as usize].holder = holder;
        let unused = Latest { cgroup: 0, cpu: u32::MAX, account: 0 };
        self.latest.resize(self.latest.len().max(thread.index() + 1), unused);
        self.latest[thread.index()] = Latest { cgroup, cpu, account: index };
        index as usize
    }

    #[inline(always)]
    fn is_chosen(&self, machine: &Machine, cpu: u32) -> bool {
        machine.now_ns >= self.window.from_ns && self.selection.has_cpu(Some(cpu))
    }

    /// The totals for `thread` on `cpu`, if the present moment and that CPU are chosen.
    #[inline(always)]
    pub fn totals(&mut self, machine: &Machine, thread: ThreadId, cpu: u32) -> Option<&mut Totals> {
        self.is_chosen(machine, cpu).then_some(())?;
        let index = self.account(machine, thread, cpu);
        Some(&mut self.accounts[index].totals)
    }
}

impl Observer for Ledger<'_> {
    #[inline(always)]
    fn ran(&mut self, machine: &Machine, run: Run) {
        let length_ns = self.window.overlap(run.start_ns, run.end_ns);
        if let Some(totals) = self.totals(machine, run.thread, run.cpu) {
            totals.run_ns = totals.run_ns.saturating_add(length_ns);
            totals.longest_run_ns = totals.longest_run_ns.max(length_ns);
        }
    }

    #[inline(always)]
    fn waited(&mut self, machine: &Machine, wait: Wait) {
        let (cpu, end_ns) = (machine[wait.thread].cpu, machine.now_ns);
        if !self.is_chosen(machine, cpu) || self.kind.is_some_and(|kind| wait.kind != Some(kind)) {
            return;
        }
        let account = self.account(machine, wait.thread, cpu);
        let Some(kind) = wait.kind.filter(|_| wait.has_ended) else {
            return self.cuts.push(Cut { account, cpu, wait, end_ns });
        };
        let (totals, length_ns) = (&mut self.accounts[account].totals, end_ns - wait.start_ns);
        let one =
            Waits { count: 1, total_ns: length_ns, max_ns: length_ns, max_at_ns: wait.start_ns };
        totals.waits[kind as usize].merge(one);
        totals.histogram.add(length_ns);
    }

    fn discarded(&mut self, machine: &Machine, thread: ThreadId, lacks_wakeup: bool) {
        if let Some(totals) = self.totals(machine, thread, machine[thread].cpu) {
            totals.discarded += 1;
            totals.lacking_wakeup += u64::from(lacks_wakeup);
        }
    }

    #[inline(always)]
    fn changing(&mut self, machine: &Machine, cpu: u32) {
        let state = &machine.cpus[cpu as usize];
        if let Some(holder) = state.holder.filter(|_| !state.interrupts.is_empty()) {
            let length_ns = self.window.overlap(state.changed_ns, machine.now_ns);
            if let Some(totals) = self.totals(machine, holder, cpu) {
                totals.interrupt_ns = totals.interrupt_ns.saturating_add(length_ns);
            }
        }
    }

    #[inline(always)]
    fn switched(&mut self, machine: &Machine, switch: Switch) {
        if let Some(totals) = switch.prev.and_then(|prev| self.totals(machine, prev, switch.cpu)) {
            totals.switches += 1;
        }
    }
}
