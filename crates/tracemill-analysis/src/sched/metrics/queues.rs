//! Charges waiting, as it happens, to whatever holds the CPU.
//!
//! As in `explain`, a CPU keeps only how many threads of each cgroup are queued for it, and each
//! change charges the time since the last that many times over. So a wait counts while it lasts,
//! and a thread that starves shows at once.

use rustc_hash::FxHashMap;
use tracemill_model::Update;

use super::figures::Tally;
use super::quotas::{Quotas, Stall};
use crate::sched::causes::classifier::{self, CpuState};
use crate::sched::decode::event::{RtPrio, State};
use crate::sched::state::tracker::{Machine, Observer, Run, ThreadId, Tracker, Wait};
use crate::sched::timeline::{Current, OnCpu};
use crate::slot;

/// A stall that has lasted this long is longer than any quota's period, and is told in parts.
const MAX_STALL_NS: u64 = 1_200_000_000;

/// A cgroup by its id. A thread that has yet to show its cgroup by running stands for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct CgroupKey(u64);

impl CgroupKey {
    const THREAD: u64 = 1 << 63;
    /// With `THREAD`: it was woken just before it left its CPU, so it may as well be asleep.
    const UNSURE: u64 = 1 << 62;

    #[inline(always)]
    fn of(machine: &Machine, thread: ThreadId) -> Self {
        match machine[thread].cgroup {
            0 => Self(Self::THREAD | u64::from(thread.0)),
            id => Self(id & !(Self::THREAD | Self::UNSURE)),
        }
    }

    pub fn id(self, machine: &Machine) -> u64 {
        if self.0 & Self::THREAD != 0 { machine[ThreadId(self.0 as u32)].cgroup } else { self.0 }
    }

    pub fn path(self, machine: &Machine) -> Option<&str> {
        machine.cgroup_path(self.id(machine))
    }
}

/// A quota is known by its index in [`Sums::quotas`].
pub(super) type Blocker = classifier::Blocker<CgroupKey>;

/// What happened in a round.
#[derive(Default)]
pub(super) struct Sums {
    pub tallies: FxHashMap<CgroupKey, Tally>,
    /// The paths of the cgroups whose quotas ran out.
    pub quotas: Vec<String>,
    pub blamed: FxHashMap<(CgroupKey, Blocker), u64>,
}

impl Sums {
    #[inline(always)]
    pub fn blame(&mut self, victim: CgroupKey, blocker: Blocker, ns: u64) {
        // Unlike `entry`, this is inlined.
        match self.blamed.get_mut(&(victim, blocker)) {
            Some(sum) => *sum = sum.saturating_add(ns),
            None => _ = self.blamed.insert((victim, blocker), ns),
        }
    }
}

/// The part of a stall that one blocker accounts for.
#[derive(Clone, Copy, Debug)]
pub(super) struct Charge {
    pub blocker: Blocker,
    pub wall_ns: u64,
    /// The same, once for each thread that waited.
    pub wait_ns: u64,
}

/// The threads of one group and priority that are queued on one CPU.
struct Queue {
    cgroup: CgroupKey,
    prio: RtPrio,
    threads: u64,
    since_ns: u64,
    charges: Vec<Charge>,
}

#[derive(Default)]
struct Cpu {
    state: CpuState<CgroupKey>,
    charged_ns: u64,
    /// The holder's run has been counted up to here.
    counted_ns: u64,
    queues: Vec<Queue>,
}

/// Why a round ends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RoundEnd {
    /// The kernel's counters have been read.
    Read,
    /// They have not been for long. The stalls that depend on them are kept until they are.
    Overdue,
    /// The stream has ended.
    Last,
}

#[derive(Default)]
pub(super) struct Queues {
    cpus: Vec<Cpu>,
    /// By thread: where it is counted as queued.
    places: Vec<Option<(u32, CgroupKey, RtPrio)>>,
    /// Whether the switch in progress leaves a thread runnable.
    is_preempting: bool,
    spare: Vec<Vec<Charge>>,
    sums: Sums,
    quotas: Quotas,
    has_round: bool,
}

impl Queues {
    pub fn has_round(&self) -> bool {
        self.has_round
    }

    /// Brings the sums up to now, with their throttling.
    pub fn end_round(&mut self, machine: &Machine, end: RoundEnd) {
        for (cpu, state) in (0..).zip(&machine.cpus) {
            if let Some(thread) = state.current {
                self.count_run(machine, thread, cpu, state.since_ns, machine.now_ns);
            }
            self.charge(cpu, machine.now_ns);
            let holder = self.cpus[cpu as usize].state.current.thread();
            self.restart(cpu, |queue| {
                end == RoundEnd::Last
                    || Some(queue.cgroup) == holder
                    || machine.now_ns - queue.since_ns > MAX_STALL_NS
            });
        }
        if end != RoundEnd::Overdue {
            self.quotas.settle(machine, &mut self.sums, end == RoundEnd::Last);
        }
        self.has_round = true;
    }

    /// The sums since the last call. It also drops the waits of which the tracker is no longer sure.
    pub fn take_round(&mut self, tracker: &Tracker) -> Sums {
        for thread in (0..self.places.len() as u32).map(ThreadId) {
            if self.places[thread.index()].is_some() && tracker.waiting_since(thread).is_none() {
                self.leave(thread, tracker.machine.now_ns);
            }
        }
        self.has_round = false;
        std::mem::take(&mut self.sums)
    }

    #[inline(always)]
    fn cpu(&mut self, cpu: u32) -> &mut Cpu {
        slot(&mut self.cpus, cpu as usize)
    }

    /// Charges the time since `cpu` was last charged to what has held it since.
    #[inline(always)]
    fn charge(&mut self, cpu: u32, now_ns: u64) -> &mut Cpu {
        let cpu = self.cpu(cpu);
        let wall_ns = now_ns.saturating_sub(cpu.charged_ns);
        cpu.charged_ns += wall_ns;
        for Queue { threads, charges, prio, .. } in cpu.queues.iter_mut().filter(|_| wall_ns > 0) {
            let blocker = cpu.state.rt_limit(*prio).unwrap_or(cpu.state.ahead_of(*prio));
            let wait_ns = wall_ns.saturating_mul(*threads);
            match charges.iter_mut().rfind(|charge| charge.blocker == blocker) {
                Some(charge) => {
                    (charge.wall_ns, charge.wait_ns) =
                        (charge.wall_ns + wall_ns, charge.wait_ns.saturating_add(wait_ns))
                }
                None => charges.push(Charge { blocker, wall_ns, wait_ns }),
            }
        }
        cpu
    }

    /// Books the charges of the chosen queues of `cpu`, which has just been charged.
    #[inline(always)]
    fn restart(&mut self, cpu: u32, is_chosen: impl Fn(&Queue) -> bool) {
        let Cpu { queues, charged_ns, state, .. } = &mut self.cpus[cpu as usize];
        for queue in queues.iter_mut().filter(|queue| is_chosen(queue)) {
            let (cgroup, start_ns) =
                (queue.cgroup, std::mem::replace(&mut queue.since_ns, *charged_ns));
            if cgroup.0 & CgroupKey::UNSURE != 0 {
                queue.charges.clear();
                continue;
            }
            // No quota has stopped a cgroup on a CPU that it holds, or a real-time thread anywhere.
            if Some(cgroup) != state.current.thread()
                && !queue.prio.is_realtime()
                && self.quotas.wants(*charged_ns - start_ns)
            {
                self.quotas.add(Stall::new(
                    cgroup,
                    cpu,
                    start_ns..*charged_ns,
                    queue.charges.clone(),
                ));
            } else {
                queue
                    .charges
                    .iter()
                    .for_each(|charge| self.sums.blame(cgroup, charge.blocker, charge.wait_ns));
            }
            queue.charges.clear();
        }
    }

    #[inline(always)]
    fn join(&mut self, machine: &Machine, thread: ThreadId, cgroup: CgroupKey) {
        let (cpu, prio) = (machine[thread].cpu, RtPrio::of(machine[thread].prio));
        *slot(&mut self.places, thread.index()) = Some((cpu, cgroup, prio));
        let queues = &mut self.charge(cpu, machine.now_ns).queues;
        match queues.iter_mut().find(|queue| (queue.cgroup, queue.prio) == (cgroup, prio)) {
            Some(queue) => queue.threads += 1,
            None => {
                let (charges, cpu) =
                    (self.spare.pop().unwrap_or_default(), &mut self.cpus[cpu as usize]);
                cpu.queues.push(Queue {
                    cgroup,
                    prio,
                    threads: 1,
                    since_ns: cpu.charged_ns,
                    charges,
                });
            }
        }
    }

    /// Makes the charges of an unsure thread count, now that it turns out to have been waiting.
    #[inline(always)]
    fn confirm(&mut self, thread: ThreadId) {
        if let Some(Some((cpu, key, _))) = self.places.get_mut(thread.index())
            && key.0 & CgroupKey::UNSURE != 0
        {
            let queues = self.cpus[*cpu as usize].queues.iter_mut();
            queues.filter(|it| it.cgroup == *key).for_each(|it| it.cgroup.0 ^= CgroupKey::UNSURE);
            key.0 ^= CgroupKey::UNSURE;
        }
    }

    /// Returns the group as which the thread was queued, if it was.
    #[inline(always)]
    fn leave(&mut self, thread: ThreadId, now_ns: u64) -> Option<CgroupKey> {
        let (cpu, cgroup, prio) = self.places.get_mut(thread.index())?.take()?;
        let queues = &mut self.charge(cpu, now_ns).queues;
        let is_it = |queue: &Queue| (queue.cgroup, queue.prio) == (cgroup, prio);
        let index = queues.iter().position(is_it)?;
        queues[index].threads -= 1;
        if queues[index].threads == 0 {
            self.restart(cpu, is_it);
            self.spare.push(self.cpus[cpu as usize].queues.swap_remove(index).charges);
        }
        Some(cgroup)
    }

    #[inline(always)]
    fn count_run(
        &mut self,
        machine: &Machine,
        thread: ThreadId,
        cpu: u32,
        start_ns: u64,
        end_ns: u64,
    ) {
        if thread != ThreadId::IDLE {
            let counted_ns = &mut self.cpu(cpu).counted_ns;
            let length_ns = end_ns.saturating_sub(start_ns.max(*counted_ns));
            *counted_ns = end_ns.max(*counted_ns);
            let tally = self.tally(CgroupKey::of(machine, thread));
            tally.run_ns = tally.run_ns.saturating_add(length_ns);
        }
    }

    #[inline(always)]
    fn tally(&mut self, cgroup: CgroupKey) -> &mut Tally {
        self.sums.tallies.entry(cgroup).or_default()
    }
}

impl Observer for Queues {
    #[inline(always)]
    fn ran(&mut self, machine: &Machine, run: Run) {
        self.count_run(machine, run.thread, run.cpu, run.start_ns, run.end_ns);
    }

    #[inline(always)]
    fn queued(&mut self, machine: &Machine, id: ThreadId) {
        let (thread, now_ns) = (&machine[id], machine.now_ns);
        self.leave(id, now_ns);
        self.is_preempting = matches!(thread.state, State::Runnable | State::Preempted);
        // Where enqueues are recorded, a wait starts there, and not when the waker begins.
        let is_waiting = match thread.state {
            State::Runnable | State::Preempted => true,
            State::New => thread.was_enqueued(),
            _ => thread.was_enqueued() || machine.tables.enqueues.is_none(),
        };
        // A charge cannot be taken back, so a wait on a CPU that is only a guess has no cause.
        let is_guessed = !machine.tables.has_migrations && thread.is_on_former_cpu();
        if is_waiting && !is_guessed && now_ns >= machine.blind_ns() {
            let unsure = CgroupKey(CgroupKey::THREAD | CgroupKey::UNSURE | u64::from(id.0));
            let key = if thread.is_waiting() { CgroupKey::of(machine, id) } else { unsure };
            self.join(machine, id, key);
        }
    }

    fn moved(&mut self, machine: &Machine, thread: ThreadId) {
        self.confirm(thread);
        if let Some(cgroup) = self.leave(thread, machine.now_ns) {
            self.join(machine, thread, cgroup);
        }
    }

    #[inline(always)]
    fn waited(&mut self, machine: &Machine, wait: Wait) {
        self.confirm(wait.thread);
        let (queued_as, length_ns) =
            (self.leave(wait.thread, machine.now_ns), machine.now_ns - wait.start_ns);
        if wait.kind.is_some() {
            let cgroup = queued_as.unwrap_or_else(|| CgroupKey::of(machine, wait.thread));
            self.tally(cgroup).add_wait(length_ns);
            if queued_as.is_none() {
                self.sums.blame(cgroup, Blocker::Unknown, length_ns);
            }
        }
    }

    fn discarded(&mut self, machine: &Machine, thread: ThreadId, _: bool) {
        self.leave(thread, machine.now_ns);
        self.tally(CgroupKey::of(machine, thread)).discarded_waits += 1;
    }

    #[inline(always)]
    fn changed(&mut self, machine: &Machine, cpu: u32) {
        let state = &machine.cpus[cpu as usize];
        // A thread can turn out to be running though it seemed to be queued.
        state.current.into_iter().for_each(|thread| _ = self.leave(thread, machine.now_ns));
        let current = Current::of(state.current, |thread| CgroupKey::of(machine, thread));
        let cgroups = [self.charge(cpu, machine.now_ns).state.current.thread(), current.thread()];
        if cgroups[0] != cgroups[1] {
            self.restart(cpu, |queue| cgroups.contains(&Some(queue.cgroup)));
        }
        let prio = RtPrio::of(current.thread().and(state.current).and_then(|id| machine.prio(id)));
        let (own, has_preempted) =
            (&mut self.cpus[cpu as usize].state, std::mem::take(&mut self.is_preempting));
        own.run(OnCpu { current, prio, has_preempted });
        state.interrupts.last().into_iter().for_each(|&source| own.interrupt(source));
    }

    fn updated(&mut self, machine: &Machine, update: &Update) {
        self.quotas.take(machine, update);
        if let Update::CountersRead = update {
            self.end_round(machine, RoundEnd::Read);
        }
    }

    fn went_blind(&mut self, _: &Machine) {
        // Any waiting thread may run unseen, so none is charged beyond its CPU's latest change.
        if self.cpus.iter().any(|cpu| !cpu.queues.is_empty()) {
            (0..self.places.len() as u32).for_each(|thread| _ = self.leave(ThreadId(thread), 0));
        }
    }
}
