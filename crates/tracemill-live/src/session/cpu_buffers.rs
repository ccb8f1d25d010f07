//! The CPU buffers of all CPUs, as those come and go.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use tracemill_formats::perf_writer::Records;
use tracemill_model::{Error, Result, View};

use super::cpu_buffer::{CpuBuffer, Drain, Failure, Unmapped};
use super::plan::{Plan, ThrottleEvents};
use super::{CaptureOptions, Target};
use crate::kernel::event::PerfScope;
use crate::kernel::{cgroupfs, cpus, procfs, refusal};

/// By default the rings share this much, within the bounds below.
const ALL_RINGS: usize = 16 << 20;
/// From what any user may lock, to a second of the events of a busy CPU.
const DEFAULT_RING: (usize, usize) = (512 << 10, 4 << 20);
/// A sleep's record is some ten times as long until it is unwound, but not every event is one.
const STACKS_FACTOR: usize = 4;
/// A ring is emptied before it holds more than the caches do.
const MAX_WATERMARK: usize = 1 << 20;
/// The most that is taken from all rings while the round before is still being unwound.
const MAX_BACKLOG_BYTES: usize = 64 << 20;
const MIN_DEFAULT_RING_BYTES: usize = 64 << 10;
const MAX_RING_BYTES: usize = 1 << 30;
/// How often to start again if a process makes threads while they are being attached to.
const MAX_ATTEMPTS: usize = 4;

/// A [`Target`] that has been found.
pub enum Scope {
    Machine,
    Cgroup(File),
    Tree(u32),
    /// The programs that the calling thread starts.
    Children,
}

impl Scope {
    pub fn of(target: &Target) -> Result<Self> {
        match target {
            Target::Machine => Ok(Self::Machine),
            &Target::Process(pid) => process(pid).map(Self::Tree),
            Target::Cgroup(wanted) => {
                let hierarchy = cgroupfs::required()?;
                let folder = hierarchy.folder(Path::new(&hierarchy.resolve(wanted)?));
                File::open(&folder)
                    .map(Self::Cgroup)
                    .map_err(|cause| Error::io(folder.display(), cause))
            }
        }
    }

    pub fn view(&self) -> View {
        match self {
            Self::Machine => View::Machine,
            Self::Cgroup(_) => View::Cgroups,
            Self::Tree(_) | Self::Children => View::Threads,
        }
    }

    /// One of those that are watched.
    fn first(&self) -> PerfScope<'_> {
        match *self {
            Self::Machine => PerfScope::Everyone,
            Self::Cgroup(ref folder) => PerfScope::Cgroup(folder.as_fd()),
            Self::Tree(pid) => PerfScope::Thread(pid),
            Self::Children => PerfScope::Thread(0),
        }
    }

    /// The threads that must each have their own events.
    fn threads(&self) -> BTreeSet<u32> {
        match *self {
            Self::Tree(pid) => procfs::threads_of_tree(pid),
            _ => BTreeSet::new(),
        }
    }

    fn all(&self, threads: &BTreeSet<u32>) -> Vec<PerfScope<'_>> {
        match self {
            Self::Tree(_) => threads.iter().copied().map(PerfScope::Thread).collect(),
            _ => vec![self.first()],
        }
    }

    /// Whether `cpu` has been offline since `CPU buffer` was opened. A thread's event outlives that.
    fn has_ended(&self, cpu: u32, cpu_buffer: &CpuBuffer) -> bool {
        self.view() != View::Threads && cpus::incarnation(cpu) != cpu_buffer.incarnation
    }

    /// The CPUs that need events from the start, though they are not `online`. A thread's event can
    /// be opened for such a CPU, and only then do all the threads that it starts inherit one.
    fn offline_cpus(&self, online: &BTreeSet<u32>) -> Result<BTreeSet<u32>> {
        match self.view() {
            View::Threads => Ok(&cpus::that_are("possible")? - online),
            _ => Ok(BTreeSet::new()),
        }
    }
}

/// The process of which `pid` is a thread.
pub fn process(pid: u32) -> Result<u32> {
    if !procfs::is_ours() {
        let problem = "/proc is not that of this pid namespace, so processes cannot be found";
        return Err(Error::Refused(format!("{problem}. Mount it: mount -t proc proc /proc")));
    }
    let missing = || Error::Refused(format!("there is no process {pid}"));
    Ok(procfs::status(pid).ok_or_else(missing)?.pid)
}

pub struct CpuBuffers {
    pub scope: Scope,
    pub drain: Drain,
    by_cpu: BTreeMap<u32, CpuBuffer>,
    /// The kernel allows locked memory by the CPUs that are online, so the others get no ring yet.
    offline: BTreeMap<u32, Unmapped>,
    ring_size: usize,
    /// It is dropped last, since its kprobes can be removed only when no event uses them.
    pub plan: Plan,
}

impl CpuBuffers {
    /// Plans the events. None is open yet.
    pub fn new(
        options: &CaptureOptions,
        throttle_events: ThrottleEvents,
        scope: Scope,
    ) -> Result<Self> {
        let cpus = cpus::that_are("online")?;
        let mut plan =
            Plan::new(options, throttle_events, scope.first(), cpus.first().copied().unwrap_or(0))?;
        if matches!(scope, Scope::Children) {
            plan.start_on_exec();
        }
        let share =
            (ALL_RINGS / cpus.len().next_power_of_two()).clamp(DEFAULT_RING.0, DEFAULT_RING.1);
        let share = if plan.layouts().is_some() { STACKS_FACTOR * share } else { share };
        let ring_size = match options.buffer_bytes.map_or(Ok(share), usize::try_from) {
            Ok(size @ 1..=MAX_RING_BYTES) => {
                size.next_power_of_two().max(rustix::param::page_size())
            }
            _ => return Err(Error::Usage("a buffer must have from 1 byte to 1 GiB".into())),
        };
        let (drain, by_cpu, offline) = Default::default();
        Ok(Self { plan, scope, drain, by_cpu, offline, ring_size })
    }

    /// Opens the events, disabled. A ring is emptied once it holds `max_drain` bytes, or a
    /// quarter of its size. If it `may_shrink`, it is as large as may be locked.
    pub fn open(&mut self, may_shrink: bool, max_drain: usize) -> Result<()> {
        let (cpus, mut attempts) = (cpus::that_are("online")?, 1);
        let offline = self.scope.offline_cpus(&cpus)?;
        'again: loop {
            self.by_cpu.clear();
            self.offline.clear();
            let threads = self.scope.threads();
            let watched = self.scope.all(&threads);
            self.plan.wake_every(
                (self.ring_size / 4).min(max_drain / cpus.len()).clamp(256, MAX_WATERMARK) as u32,
            );
            self.plan.requirements.descriptors = (cpus.len() + offline.len())
                * (1 + watched.len()
                    * (self.plan.events.len() + 1 + usize::from(self.plan.layouts().is_some())));
            for &cpu in &cpus {
                match CpuBuffer::open(&self.plan, &watched, cpu, self.ring_size, &mut self.drain) {
                    Ok(cpu_buffer) => drop(self.by_cpu.insert(cpu, cpu_buffer)),
                    Err(Failure::Offline) => {}
                    Err(Failure::Map(_))
                        if may_shrink && self.ring_size > MIN_DEFAULT_RING_BYTES =>
                    {
                        self.ring_size /= 2;
                        continue 'again;
                    }
                    Err(Failure::Map(cause)) => {
                        return Err(refusal::of_map(
                            self.ring_size,
                            cpus.len(),
                            !may_shrink,
                            cause,
                        ));
                    }
                    Err(Failure::Other(error)) => return Err(error),
                }
            }
            for &cpu in &offline {
                match Unmapped::open(&self.plan, &watched, cpu) {
                    Ok(events) => drop(self.offline.insert(cpu, events)),
                    Err(Failure::Other(error)) => return Err(error),
                    // If it ever comes online, its events count as lost.
                    Err(Failure::Offline | Failure::Map(_)) => {}
                }
            }
            // A thread that is newer than the list may or may not have inherited the events.
            if self.scope.threads().is_subset(&threads) {
                return Ok(());
            } else if attempts == MAX_ATTEMPTS {
                let notice = "the process kept making threads while it was being attached to, so \
                              some of those may be missing";
                self.plan.notices.push(notice.into());
                return Ok(());
            }
            attempts += 1;
        }
    }

    pub fn enable(&self) -> Result<()> {
        if matches!(self.scope, Scope::Children) {
            return Ok(());
        }
        self.offline.values().try_for_each(|events| events.enable(&self.plan))?;
        self.enable_these(self.by_cpu.values())
    }

    fn enable_these<'a>(
        &self,
        cpu_buffers: impl Iterator<Item = &'a CpuBuffer> + Clone,
    ) -> Result<()> {
        (0..=self.plan.events.len()).rev().try_for_each(|index| {
            let enabled = cpu_buffers
                .clone()
                .try_for_each(|cpu_buffer| cpu_buffer.set_enabled(&self.plan, index, true));
            enabled.map_err(|cause| Error::io(self.plan.name(index), cause))
        })
    }

    pub fn rings(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.by_cpu.values().map(|cpu_buffer| cpu_buffer.ring.as_fd())
    }

    pub fn drain(&mut self, out: &mut Records) {
        self.by_cpu
            .values_mut()
            .for_each(|cpu_buffer| cpu_buffer.drain(&self.plan, &mut self.drain, out));
    }

    /// Makes room in the rings, and keeps their records for the next round.
    pub fn set_aside(&mut self) {
        if self.by_cpu.values().map(|of| of.backlog.len()).sum::<usize>() < MAX_BACKLOG_BYTES {
            self.by_cpu.values_mut().for_each(CpuBuffer::set_aside);
        }
    }

    /// Disables the events, and takes their last records. CPUs that have come online since
    /// `checked_ns` are a loss.
    pub fn finish(&mut self, checked_ns: u64, out: &mut Records) -> Result<()> {
        for index in 0..=self.plan.events.len() {
            // An event that cannot be disabled has ended already.
            self.by_cpu
                .values()
                .for_each(|cpu_buffer| drop(cpu_buffer.set_enabled(&self.plan, index, false)));
        }
        self.by_cpu
            .values_mut()
            .for_each(|cpu_buffer| cpu_buffer.close(&self.plan, &mut self.drain, out));
        for cpu in cpus::that_are("online")? {
            if self.by_cpu.get(&cpu).is_none_or(|cpu_buffer| self.scope.has_ended(cpu, cpu_buffer))
            {
                self.drain.gap(cpu, checked_ns, out);
            }
        }
        Ok(())
    }

    /// CpuBuffers the CPUs that have come online since `checked_ns`, and tells of what was missed.
    pub fn follow_hotplug(&mut self, checked_ns: u64, out: &mut Records) -> Result<()> {
        let online = cpus::that_are("online")?;
        let has_ended = |cpu: &u32, cpu_buffer: &mut CpuBuffer| {
            let is_quiet = !std::mem::take(&mut cpu_buffer.is_alive);
            let is_offline = !online.contains(cpu) && self.scope.view() != View::Threads;
            is_offline || (is_quiet && self.scope.has_ended(*cpu, cpu_buffer))
        };
        let ended: Vec<_> = self.by_cpu.extract_if(.., has_ended).collect();
        for (_, mut cpu_buffer) in ended {
            cpu_buffer.close(&self.plan, &mut self.drain, out);
        }
        for cpu in online {
            if self.by_cpu.contains_key(&cpu) {
                continue;
            }
            // After a failure it is tried again at the next check, and until then counts as lost.
            if let Some(cpu_buffer) = self.tap_late(cpu) {
                if self.offline.remove(&cpu).is_none() {
                    self.enable_these([&cpu_buffer].into_iter())?;
                }
                self.by_cpu.insert(cpu, cpu_buffer);
            }
            self.drain.gap(cpu, checked_ns, out);
        }
        Ok(())
    }

    /// CpuBuffers a CPU that has come online, with as large a ring as may still be locked.
    fn tap_late(&mut self, cpu: u32) -> Option<CpuBuffer> {
        let Self { plan, scope, drain, offline, .. } = self;
        let mut size = self.ring_size;
        loop {
            let tapped = match scope.view() {
                View::Threads => offline.get_mut(&cpu)?.map(plan, None, size, drain),
                _ => CpuBuffer::open(plan, &[scope.first()], cpu, size, drain),
            };
            match tapped {
                Err(Failure::Map(_)) if size > MIN_DEFAULT_RING_BYTES => size /= 2,
                tapped => return tapped.ok(),
            }
        }
    }
}
