//! What is too large for each event to carry: each distinct description of a thread, interrupt,
//! timer or stack is stored once, and referred to by its index.

use std::num::NonZeroU32;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::dialect::Limits;

/// The index of a [`TaskInfo`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TaskId(NonZeroU32);

/// The index of a call chain in [`Tables::stacks`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StackId(NonZeroU32);

impl TaskId {
    fn new(index: u32) -> Self {
        Self(NonZeroU32::MIN.saturating_add(index))
    }

    #[inline(always)]
    pub fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}

impl From<StackId> for usize {
    fn from(id: StackId) -> Self {
        id.0.get() as usize - 1
    }
}

/// A thread's name, padded with NULs. The kernel's have at most 15 bytes.
pub(crate) type Name = [u8; 32];

/// `bytes` as a name that many threads can share, unless it is empty.
pub(crate) fn shared_name(bytes: &[u8]) -> Option<Arc<Name>> {
    Some(padded(bytes)).filter(|name| name[0] != 0).map(Arc::new)
}

/// As much of `bytes`, up to a NUL, as fits a [`Name`].
pub(crate) fn padded(bytes: &[u8]) -> Name {
    let mut name = Name::default();
    if let Ok(&comm) = <&[u8; 16]>::try_from(bytes) {
        // The lowest bit that this leaves is the high one of the first NUL, if there is any.
        let (ones, word) = (u128::from_le_bytes([1; 16]), u128::from_le_bytes(comm));
        let nuls = word.wrapping_sub(ones) & !word & (ones << 7);
        name[..16].copy_from_slice(&(word & (nuls.wrapping_sub(1) & !nuls)).to_le_bytes());
    } else {
        name.iter_mut()
            .zip(bytes.iter().take_while(|&&byte| byte != 0))
            .for_each(|(to, from)| *to = *from);
    }
    name
}

/// What one event says of a thread.
#[derive(Clone, Debug)]
pub(crate) struct TaskInfo {
    pub tid: u32,
    pub name: Option<Arc<Name>>,
    pub place: Place,
    /// The id of its cgroup, or 0.
    pub cgroup: u64,
}

/// Only an event that happens while a thread runs tells its process and its cgroup.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    Untold,
    /// It was running, but has no ids, as at the end of its exit.
    Anonymous,
    /// Its own id and its process's, in the recorder's pid namespace.
    Known(u32, u32),
}

/// A kernel timer, and the function that it calls, by their addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Timer {
    pub address: u64,
    pub function: u64,
}

/// A call chain, with what it takes to name its frames.
#[derive(Clone, Debug)]
pub(crate) struct Stack {
    /// The innermost first.
    pub addresses: Box<[u64]>,
    /// The process that those in user space are of, and a time at which it had them.
    pub pid: Option<u32>,
    pub time_ns: u64,
    pub futex: FutexWait,
}

/// What the registers say of a sleep, if it is in `futex`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FutexWait {
    Unrecorded,
    /// `FUTEX_WAIT` for the value 2, which means "locked, with waiters" to the C library's mutex.
    Contended,
    /// `FUTEX_WAIT_BITSET` for 2, as by Rust's mutex. A condition variable's counter can be 2 too.
    ContendedBitset,
    Other,
}

impl FutexWait {
    pub fn new(args: Option<[u64; 3]>) -> Self {
        match args.map(|[_, operation, value]| (operation & 0x7f, value as u32)) {
            None => Self::Unrecorded,
            Some((0, 2)) => Self::Contended,
            Some((9, 2)) => Self::ContendedBitset,
            Some(_) => Self::Other,
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Tables {
    pub tasks: Vec<TaskInfo>,
    /// The names of the sources of interrupts.
    pub interrupts: Vec<String>,
    pub timers: Vec<Timer>,
    pub stacks: Vec<Stack>,
    /// Whether timers were being recorded, though none may have fired.
    pub has_timers: bool,
    /// The name of the event for the enqueues that end wakeups, if those were.
    pub enqueues: Option<Arc<str>>,
    /// Whether a wakeup says if it is in an interrupt. If not, a timer's seems to be a bystander's.
    pub has_wakeup_flags: bool,
    /// Whether migrations were recorded.
    pub has_migrations: bool,
    /// And the kernel's own reports of throttling.
    pub has_throttles: bool,
    /// What the producer of the switches cannot record.
    pub limits: Option<Limits>,
}

/// The entries that the reading thread has added, and the tracker has yet to take.
#[derive(Clone, Debug, Default)]
pub(crate) struct SharedTables(Arc<Mutex<Pending>>);

#[derive(Debug, Default)]
struct Pending {
    entries: Tables,
    /// How many of each kind were taken before.
    taken: [usize; 4],
    /// Indices of task infos to which no event refers any more, and what has taken their places.
    vacant: Vec<TaskId>,
    replacements: Vec<(TaskId, TaskInfo)>,
}

impl SharedTables {
    pub fn task(&self, task: TaskInfo) -> TaskId {
        let pending = &mut *self.lock();
        match pending.vacant.pop() {
            Some(index) => pending.replacements.push_mut((index, task)).0,
            None => TaskId::new(push(&mut pending.entries.tasks, pending.taken[0], task)),
        }
    }

    /// The indices of the task infos that are in use, if there are more than `most`.
    pub fn in_use_beyond(&self, most: usize) -> Option<Vec<TaskId>> {
        let Pending { entries, taken, vacant, .. } = &mut *self.lock();
        let all = taken[0] + entries.tasks.len();
        (all - vacant.len() > most).then(|| {
            vacant.sort_unstable();
            (0..all as u32)
                .map(TaskId::new)
                .filter(|index| vacant.binary_search(index).is_err())
                .collect()
        })
    }

    pub fn vacate(&self, tasks: Vec<TaskId>) {
        self.lock().vacant.extend(tasks);
    }

    pub fn interrupt(&self, name: String) -> u32 {
        let pending = &mut *self.lock();
        push(&mut pending.entries.interrupts, pending.taken[1], name)
    }

    pub fn timer(&self, timer: Timer) -> u32 {
        let pending = &mut *self.lock();
        push(&mut pending.entries.timers, pending.taken[2], timer)
    }

    pub fn stack(&self, stack: Stack) -> StackId {
        let pending = &mut *self.lock();
        let index = push(&mut pending.entries.stacks, pending.taken[3], stack);
        StackId(NonZeroU32::MIN.saturating_add(index))
    }

    pub fn note_migrations(&self) {
        self.lock().entries.has_migrations = true;
    }

    pub fn note_wakeup_flags(&self) {
        self.lock().entries.has_wakeup_flags = true;
    }

    pub fn note_throttles(&self) {
        self.lock().entries.has_throttles = true;
    }

    pub fn note_enqueues(&self, event: &str) {
        self.lock().entries.enqueues = Some(event.trim_start_matches("sched:").into());
    }

    pub fn note_limits(&self, limits: Option<Limits>) {
        self.lock().entries.limits = limits;
    }

    pub fn note_timers(&self) {
        self.lock().entries.has_timers = true;
    }

    /// Moves the new entries to the end of `tables`, which has all the earlier ones.
    pub fn move_to(&self, tables: &mut Tables) {
        let Pending { entries, taken, replacements, .. } = &mut *self.lock();
        crate::reserve(&mut tables.tasks, entries.tasks.len());
        tables.tasks.append(&mut entries.tasks);
        for (index, task) in replacements.drain(..) {
            tables.tasks[index.index()] = task;
        }
        tables.interrupts.append(&mut entries.interrupts);
        tables.timers.append(&mut entries.timers);
        tables.stacks.append(&mut entries.stacks);
        tables.has_timers = entries.has_timers;
        tables.enqueues.clone_from(&entries.enqueues);
        tables.has_migrations = entries.has_migrations;
        tables.has_wakeup_flags = entries.has_wakeup_flags;
        tables.has_throttles = entries.has_throttles;
        tables.limits = entries.limits;
        *taken =
            [tables.tasks.len(), tables.interrupts.len(), tables.timers.len(), tables.stacks.len()];
    }

    fn lock(&self) -> MutexGuard<'_, Pending> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn push<T>(list: &mut Vec<T>, before: usize, entry: T) -> u32 {
    list.push(entry);
    (before + list.len() - 1) as u32
}
