//! What each process has had mapped, and when.
//!
//! A process has a list of versions. It gets another when an address changes its meaning: at a
//! fork that reuses its id, at an exec, or when one file is mapped over another. A mapping of free
//! addresses joins the latest version, since no earlier stack can point there.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Mapping, Update};

/// About 24 MiB. Beyond it, the versions that ended longest ago are dropped.
const MAX_MAPPINGS: usize = 400_000;
const MAX_PER_PROCESS: usize = 16_384;
/// What a version takes besides its mappings, and the bytes of a path, counted in mappings.
const VERSION_COST: usize = 3;
const PATH_BYTES_PER_MAPPING: usize = 64;

#[derive(Clone, Debug)]
struct Version {
    from_ns: u64,
    /// In order, with no overlap. A child shares its parent's until either changes.
    mappings: Arc<Vec<Mapping>>,
    has_ended: bool,
}

/// The mappings of every process over time, and of the kernel, whose id is `None`.
#[derive(Clone, Debug, Default)]
pub struct AddressSpaces {
    by_pid: FxHashMap<Option<u32>, VecDeque<Version>>,
    /// The process of each version that has ended, the oldest first.
    ended: VecDeque<Option<u32>>,
    paths: HashSet<Arc<[u8]>>,
    held: usize,
}

impl AddressSpaces {
    /// Takes in `update`, if it bears on mappings.
    pub fn apply(&mut self, time_ns: u64, update: &Update) {
        match *update {
            Update::Map { pid, ref mapping } => self.map(pid, time_ns, mapping),
            Update::Exec { pid } => self.begin(Some(pid), time_ns, Arc::default()),
            Update::Fork { pid, parent_pid, .. } if pid != parent_pid => {
                let parent = self.by_pid.get(&Some(parent_pid)).and_then(VecDeque::back);
                let inherited = parent.map(|parent| parent.mappings.clone());
                self.begin(Some(pid), time_ns, inherited.unwrap_or_default());
            }
            Update::Exit { tid, pid } if tid == pid => self.end(Some(pid)),
            _ => {}
        }
    }

    /// The mappings of `pid` at `time_ns`, in order; `None` if none are known.
    #[inline]
    pub fn at(&self, pid: Option<u32>, time_ns: u64) -> Option<&[Mapping]> {
        let versions = self.by_pid.get(&pid)?;
        let after = versions.partition_point(|version| version.from_ns <= time_ns);
        Some(&versions[after.checked_sub(1)?].mappings)
    }

    /// The one of `mappings`, which are in order, that holds `address`.
    #[inline]
    pub fn find(mappings: &[Mapping], address: u64) -> Option<&Mapping> {
        let after = mappings.partition_point(|mapping| mapping.start <= address);
        mappings[..after].last().filter(|mapping| address < mapping.end)
    }

    fn map(&mut self, pid: Option<u32>, time_ns: u64, new: &Mapping) {
        if new.start >= new.end || !self.make_room() {
            return;
        }
        let known = self.at(pid, u64::MAX);
        let covered = &known.unwrap_or_default()[overlap(known.unwrap_or_default(), new)];
        if covered == std::slice::from_ref(new) || known.map(<[_]>::len) >= Some(MAX_PER_PROCESS) {
            return;
        } else if known.is_none() {
            self.begin(pid, 0, Arc::default());
        } else if covered.iter().any(|old| (&old.path, old.file_id) != (&new.path, new.file_id)) {
            let latest = self.by_pid[&pid].back().map(|latest| latest.mappings.clone());
            self.begin(pid, time_ns, latest.unwrap_or_default());
        }
        let path = self.paths.get(&new.path).cloned().unwrap_or_else(|| {
            self.held += 1 + new.path.len() / PATH_BYTES_PER_MAPPING;
            self.paths.insert(new.path.clone());
            new.path.clone()
        });
        let Some(latest) = self.by_pid.get_mut(&pid).and_then(VecDeque::back_mut) else { return };
        self.held = self.held.saturating_sub(latest.own_mappings());
        map_over(Arc::make_mut(&mut latest.mappings), Mapping { path, ..*new });
        self.held += latest.own_mappings();
    }

    fn begin(&mut self, pid: Option<u32>, time_ns: u64, mappings: Arc<Vec<Mapping>>) {
        self.end(pid);
        if self.make_room() {
            let versions = self.by_pid.entry(pid).or_insert_with(|| VecDeque::with_capacity(2));
            let from_ns = versions.back().map_or(0, |latest| latest.from_ns).max(time_ns);
            versions.push_back(Version { from_ns, mappings, has_ended: false });
            self.held += VERSION_COST;
        }
    }

    fn end(&mut self, pid: Option<u32>) {
        if let Some(latest) = self.by_pid.get_mut(&pid).and_then(VecDeque::back_mut)
            && !std::mem::replace(&mut latest.has_ended, true)
        {
            self.ended.push_back(pid);
        }
    }

    /// Says whether there is room for more.
    fn make_room(&mut self) -> bool {
        while self.held >= MAX_MAPPINGS {
            let Some(pid) = self.ended.pop_front() else { return false };
            let Some(versions) = self.by_pid.get_mut(&pid) else { continue };
            let freed = versions.pop_front().map_or(0, |old| VERSION_COST + old.own_mappings());
            self.held = self.held.saturating_sub(freed);
            if versions.is_empty() {
                self.by_pid.remove(&pid);
            }
        }
        true
    }
}

impl Version {
    /// How many mappings would be freed with it.
    fn own_mappings(&self) -> usize {
        if Arc::strong_count(&self.mappings) == 1 { self.mappings.len() } else { 0 }
    }
}

/// Which of `mappings` share addresses with `new`.
fn overlap(mappings: &[Mapping], new: &Mapping) -> std::ops::Range<usize> {
    mappings.partition_point(|old| old.end <= new.start)
        ..mappings.partition_point(|old| old.start < new.end)
}

/// Adds `new`, and keeps of each earlier mapping the parts that it does not cover.
fn map_over(mappings: &mut Vec<Mapping>, new: Mapping) {
    let range = overlap(mappings, &new);
    let covered = &mappings[range.clone()];
    let before = covered.first().filter(|old| old.start < new.start);
    let before = before.map(|old| Mapping { end: new.start, ..old.clone() });
    let after = covered.last().filter(|old| old.end > new.end).map(|old| Mapping {
        start: new.end,
        file_offset: old.offset_of(new.end),
        ..old.clone()
    });
    mappings.splice(range, before.into_iter().chain([new]).chain(after));
}
