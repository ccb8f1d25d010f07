//! What is known about threads, cgroups and addresses at one moment of a trace.

mod address_spaces;
mod bandwidth;
mod cgroup_settings;
mod cpu_set;
mod functions;
mod mapping;
mod pressure;
mod sched_params;
mod steal;
mod symbols;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, LazyLock};

use rustc_hash::FxHashMap;

pub use address_spaces::AddressSpaces;
pub use bandwidth::{Quota, Throttling};
pub use cgroup_settings::{CgroupSettings, IoLimit};
pub use cpu_set::CpuSet;
pub use functions::{Function, Functions};
pub use mapping::{BuildId, FileId, Mapping, ModuleId};
pub use pressure::{Pressure, PressureTotals, Resource};
pub use sched_params::{Policy, SchedParams};
pub use steal::{Steal, StealReading};
pub use symbols::{SymbolTable, Symbols};

/// What a trace says of a thread, as far as a [`Subject`](crate::filter::Subject) cares.
#[derive(Clone, Copy, Debug, Default)]
pub struct Identity<'a> {
    /// Its id.
    pub tid: Option<u32>,
    /// Its process.
    pub pid: Option<u32>,
    /// Its name.
    pub name: Option<&'a [u8]>,
    /// The path of its cgroup.
    pub cgroup: Option<&'a str>,
}

/// A change to the [`Context`]. Its ids are in the recorder's pid namespace.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Update {
    /// A thread has this name from now on.
    Name {
        /// The thread.
        tid: u32,
        /// Its process, if known.
        pid: Option<u32>,
        /// The name, which may not be UTF-8.
        name: Arc<[u8]>,
    },
    /// A thread was made. It has its parent's name and [`SchedParams`], and a new process has its
    /// parent's mappings.
    Fork {
        /// The new thread.
        tid: u32,
        /// Its process.
        pid: u32,
        /// The thread that made it.
        parent_tid: u32,
        /// That thread's process.
        parent_pid: u32,
    },
    /// A thread is ending. It keeps its name, since its last events are still to come.
    Exit {
        /// The thread.
        tid: u32,
        /// Its process.
        pid: u32,
    },
    /// A cgroup id stands for this path.
    Cgroup {
        /// The id that events carry.
        id: u64,
        /// The path from the root of the hierarchy.
        path: Arc<str>,
    },
    /// A cgroup is gone. It keeps its path, by which a report on the past names it.
    CgroupRemoved {
        /// Its id.
        id: u64,
    },
    /// A thread has this id in its own pid namespace, which is the id that its program knows.
    InnerId {
        /// The thread.
        tid: u32,
        /// Its id in its own namespace.
        inner_tid: u32,
    },
    /// A cgroup has this CPU quota from now on.
    Quota {
        /// The cgroup.
        path: Arc<str>,
        /// `None` if it has no limit of its own.
        limit: Option<Quota>,
    },
    /// A reading of a cgroup's `cpu.stat`, whose counts run from when the cgroup was made.
    Throttling {
        /// The cgroup.
        path: Arc<str>,
        /// Periods in which it wanted to run.
        periods: u64,
        /// Those in which it used up its quota.
        throttled_periods: u64,
        /// Time for which it was stopped, summed over CPUs.
        throttled_ns: u64,
    },
    /// Every `cpu.stat` has been read once more, and the readings that changed have been told.
    CountersRead,
    /// The recorder is following its threads, though none of them may have an event for long.
    Watching,
    /// A thread has this policy, priority and affinity from now on.
    Sched {
        /// The thread.
        tid: u32,
        /// What it has.
        params: SchedParams,
    },
    /// A cgroup has this weight and these limits from now on.
    CgroupSettings {
        /// The cgroup.
        path: Arc<str>,
        /// All that is known of them.
        settings: Arc<CgroupSettings>,
    },
    /// A reading of one of a cgroup's pressure files.
    Pressure {
        /// The cgroup.
        path: Arc<str>,
        /// Which file.
        resource: Resource,
        /// What it said.
        totals: PressureTotals,
    },
    /// A reading of a CPU's steal time.
    Steal {
        /// The CPU.
        cpu: u32,
        /// What was read, and when.
        reading: StealReading,
    },
    /// This process made the recording.
    Recorder {
        /// Its id.
        pid: u32,
    },
    /// A sched_ext scheduler is loaded.
    SchedExt {
        /// Its name.
        name: Arc<str>,
    },
    /// Real-time threads may use this much of each CPU from now on.
    RtLimit {
        /// `None` if they may use all of it.
        limit: Option<Quota>,
    },
    /// A kernel symbol starts at this address.
    Symbol {
        /// The address.
        address: u64,
        /// The name.
        name: Arc<str>,
    },
    /// These are all the kernel's symbols.
    SymbolTable(SymbolTable),
    /// A file was mapped into memory.
    Map {
        /// The process, or `None` for the kernel.
        pid: Option<u32>,
        /// What was mapped, and where.
        mapping: Mapping,
    },
    /// A process runs a new program, and has lost its mappings. Only a trace with call chains says so.
    Exec {
        /// The process.
        pid: u32,
    },
    /// Some call chain passes through this function.
    Function {
        /// Whose it is.
        module: ModuleId,
        /// Its place and its name.
        function: Function,
    },
    /// A block device has this name.
    Device {
        /// Its major number.
        major: u32,
        /// Its minor number.
        minor: u32,
        /// The kernel's name for it.
        name: Arc<str>,
    },
}

/// What the recorder has said of a thread.
#[derive(Clone, Debug, Default)]
pub struct Task {
    /// Its process.
    pub pid: Option<u32>,
    /// Its name, which may not be UTF-8.
    pub name: Option<Arc<[u8]>>,
    /// Its id in its own pid namespace.
    pub inner_tid: Option<u32>,
    /// Its policy, priority and affinity.
    pub sched: Option<SchedParams>,
}

/// The sum of the [`Update`]s of one trace so far.
#[derive(Clone, Debug, Default)]
pub struct Context {
    revision: u64,
    tasks: FxHashMap<u32, Task>,
    cgroups: FxHashMap<u64, Arc<str>>,
    quotas: HashMap<Arc<str>, Option<Quota>>,
    /// The first and the latest reading.
    throttling: HashMap<Arc<str>, (Throttling, Throttling)>,
    cgroup_settings: HashMap<Arc<str>, Arc<CgroupSettings>>,
    pressure: HashMap<Arc<str>, Pressure>,
    /// The first and the latest reading.
    steal: FxHashMap<u32, (StealReading, StealReading)>,
    recorder_pid: Option<u32>,
    sched_ext: Option<Arc<str>>,
    rt_limit: Option<Option<Quota>>,
    symbols: Symbols,
    symbol_table: Option<SymbolTable>,
    functions: Functions,
    devices: HashMap<(u32, u32), Arc<str>>,
    /// `None` unless asked for: only the naming of addresses needs them.
    spaces: Option<AddressSpaces>,
}

impl Context {
    /// A context that also follows what each process has mapped.
    pub fn with_mappings() -> Self {
        Self { spaces: Some(AddressSpaces::default()), ..Self::default() }
    }

    /// Takes in the next update.
    pub fn apply(&mut self, update: &Update) {
        self.apply_at(0, update);
    }

    /// The same with its time, so that [`Context::mappings`] can tell of the past.
    pub fn apply_at(&mut self, time_ns: u64, update: &Update) {
        self.spaces.iter_mut().for_each(|spaces| spaces.apply(time_ns, update));
        match *update {
            Update::Name { tid, pid, ref name } => {
                let task = self.tasks.entry(tid).or_default();
                // CTF names a thread each time that it runs.
                if task.pid == pid && task.name.as_ref().is_some_and(|own| Arc::ptr_eq(own, name)) {
                    return;
                }
                (task.pid, task.name) = (pid, Some(name.clone()));
            }
            Update::Fork { tid, pid, parent_tid, .. } => {
                let parent = self.task(parent_tid);
                let name = parent.and_then(|parent| parent.name.clone());
                let sched = parent.and_then(|of| Some(of.sched.as_ref()?.inherited(parent_tid)));
                self.tasks.insert(tid, Task { pid: Some(pid), name, inner_tid: None, sched });
            }
            Update::Exit { tid, pid } => self.tasks.entry(tid).or_default().pid = Some(pid),
            Update::Cgroup { id, ref path } => {
                self.cgroups.insert(id, path.clone());
            }
            Update::CgroupRemoved { .. } | Update::CountersRead | Update::Watching => {}
            Update::InnerId { tid, inner_tid } => {
                self.tasks.entry(tid).or_default().inner_tid = Some(inner_tid);
            }
            Update::Quota { ref path, limit } => {
                self.quotas.insert(path.clone(), limit);
            }
            Update::Throttling { ref path, periods, throttled_periods, throttled_ns } => {
                let reading = Throttling { periods, throttled_periods, throttled_ns };
                self.throttling.entry(path.clone()).or_insert((reading, reading)).1 = reading;
            }
            Update::Sched { tid, ref params } => {
                self.tasks.entry(tid).or_default().sched = Some(params.clone());
            }
            Update::CgroupSettings { ref path, ref settings } => {
                self.cgroup_settings.insert(path.clone(), settings.clone());
            }
            Update::Pressure { ref path, resource, totals } => {
                self.pressure.entry(path.clone()).or_default().add(resource, totals);
            }
            Update::Steal { cpu, reading } => {
                self.steal.entry(cpu).or_insert((reading, reading)).1 = reading;
            }
            Update::Recorder { pid } => self.recorder_pid = Some(pid),
            Update::SchedExt { ref name } => self.sched_ext = Some(name.clone()),
            Update::RtLimit { limit } => self.rt_limit = Some(limit),
            Update::Symbol { address, ref name } => self.symbols.insert(address, name),
            Update::SymbolTable(ref table) => self.symbol_table = Some(table.clone()),
            Update::Function { module, ref function } => {
                return self.functions.add(module, function);
            }
            Update::Device { major, minor, ref name } => {
                self.devices.insert((major, minor), name.clone());
            }
            Update::Map { .. } | Update::Exec { .. } => return,
        }
        self.revision += u64::from(!matches!(update, Update::Exit { .. }));
    }

    /// Each thread and each cgroup that is known.
    #[doc(hidden)]
    pub fn identities(&self) -> impl Iterator<Item = Identity<'_>> {
        let threads = self.tasks().map(|(tid, task)| Identity {
            tid: Some(tid),
            pid: task.pid,
            name: task.name.as_deref(),
            cgroup: None,
        });
        let cgroups = self.cgroups.values().map(|path| Some(&**path));
        threads.chain(cgroups.map(|cgroup| Identity { cgroup, ..Identity::default() }))
    }

    /// What is known of the thread `tid`.
    #[inline]
    pub fn task(&self, tid: u32) -> Option<&Task> {
        self.tasks.get(&tid)
    }

    /// The name of the thread `tid`. The idle task has the kernel's name for it.
    #[inline]
    pub fn name(&self, tid: u32) -> Option<&[u8]> {
        self.shared_name(tid).map(|name| &**name)
    }

    /// The path of the cgroup `id`.
    #[inline]
    pub fn cgroup_path(&self, id: u64) -> Option<&Arc<str>> {
        self.cgroups.get(&id)
    }

    /// Every thread that has been named or made, in no order.
    pub fn tasks(&self) -> impl Iterator<Item = (u32, &Task)> + Clone {
        self.tasks.iter().map(|(&tid, task)| (tid, task))
    }

    /// The path of every cgroup, in no order.
    pub fn cgroup_paths(&self) -> impl Iterator<Item = &str> {
        self.cgroups.values().map(|path| &**path)
    }

    /// The quota that the cgroup `path` itself has now: `None` if the trace does not say, and
    /// `Some(None)` if it has no limit.
    pub fn quota(&self, path: &str) -> Option<Option<Quota>> {
        self.quotas.get(path).copied()
    }

    /// The first and the latest reading of the `cpu.stat` of the cgroup `path`.
    pub fn throttling(&self, path: &str) -> Option<(Throttling, Throttling)> {
        self.throttling.get(path).copied()
    }

    /// For how long the cgroup `path` has been throttled by a quota of its own, if the trace says.
    pub fn throttled_ns(&self, path: &str) -> Option<u64> {
        let readings = self.throttling(path);
        let ns = readings.map(|(first, last)| last.throttled_ns.saturating_sub(first.throttled_ns));
        ns.or((self.quota(path) == Some(None)).then_some(0))
    }

    /// The weight and the limits that the cgroup `path` itself has now.
    pub fn cgroup_settings(&self, path: &str) -> Option<&CgroupSettings> {
        self.cgroup_settings.get(path).map(|settings| &**settings)
    }

    /// The first and the latest readings of the pressure files of the cgroup `path`.
    pub fn pressure(&self, path: &str) -> Option<&Pressure> {
        self.pressure.get(path)
    }

    /// What the hypervisor took from `cpu` between the first and the latest reading.
    pub fn steal(&self, cpu: u32) -> Option<Steal> {
        self.steal.get(&cpu).and_then(|&(first, last)| Steal::between(first, last))
    }

    /// The process that made the recording.
    pub fn recorder_pid(&self) -> Option<u32> {
        self.recorder_pid
    }

    /// The name of the sched_ext scheduler, if one has been loaded at any time so far.
    pub fn sched_ext(&self) -> Option<&str> {
        self.sched_ext.as_deref()
    }

    /// How much of each CPU real-time threads may use, from `sched_rt_runtime_us` and
    /// `sched_rt_period_us`: `None` if the trace does not say, and `Some(None)` for no limit.
    pub fn rt_limit(&self) -> Option<Option<Quota>> {
        self.rt_limit
    }

    /// The kernel symbols that the trace itself names.
    pub fn symbols(&self) -> &Symbols {
        self.all_symbols().unwrap_or(&self.symbols)
    }

    /// The mapping that holds `address` in the process `pid`, or in the kernel for `None`.
    pub fn mapping(&self, pid: Option<u32>, address: u64) -> Option<&Mapping> {
        AddressSpaces::find(self.mappings(pid, u64::MAX), address)
    }

    /// What `pid` had mapped at `time_ns`, in order, even if it has since ended or run another
    /// program. That needs [`Context::with_mappings`] and [`Context::apply_at`].
    pub fn mappings(&self, pid: Option<u32>, time_ns: u64) -> &[Mapping] {
        self.spaces.as_ref().and_then(|spaces| spaces.at(pid, time_ns)).unwrap_or_default()
    }

    /// The function of `module` that holds the offset or address `at`, if the recorder named it.
    pub fn function(&self, module: ModuleId, at: u64) -> Option<&Function> {
        self.functions.find(module, at)
    }

    /// The kernel's name for a block device, such as `sda`, if the recorder noted it.
    pub fn device_name(&self, major: u32, minor: u32) -> Option<&str> {
        self.devices.get(&(major, minor)).map(|name| &**name)
    }
}

#[doc(hidden)]
impl Context {
    /// Forgets all threads, and the cgroups `ids`. An endless stream needs that now and then.
    pub fn forget(&mut self, ids: impl IntoIterator<Item = u64>) {
        self.revision += 1;
        self.tasks.clear();
        let known = self.cgroups.len();
        ids.into_iter().for_each(|id| drop(self.cgroups.remove(&id)));
        if self.cgroups.len() < known {
            // A path may have passed to a newer cgroup.
            let paths: HashSet<_> = self.cgroups.values().collect();
            self.quotas.retain(|path, _| paths.contains(path));
            self.throttling.retain(|path, _| paths.contains(path));
            self.cgroup_settings.retain(|path, _| paths.contains(path));
            self.pressure.retain(|path, _| paths.contains(path));
        }
    }

    /// A number that changes whenever the name of a thread or a cgroup may have.
    #[inline]
    pub fn revision(&self) -> u64 {
        self.revision
    }

    /// The same, for keeping.
    #[inline]
    pub fn shared_name(&self, tid: u32) -> Option<&Arc<[u8]>> {
        static IDLE: LazyLock<Arc<[u8]>> = LazyLock::new(|| b"swapper"[..].into());
        let name = self.task(tid).and_then(|task| task.name.as_ref());
        name.or_else(|| (tid == 0).then(|| &*IDLE))
    }

    /// The same if they are all that the kernel has, so that they can name any address.
    #[inline]
    pub fn all_symbols(&self) -> Option<&Symbols> {
        self.symbol_table.as_deref()
    }
}
