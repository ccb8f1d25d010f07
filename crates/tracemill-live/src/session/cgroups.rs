//! Follows the cgroups of the machine: their paths, their quotas and their throttling, and when
//! their details must be read.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use tracemill_formats::perf_writer::Records;
use tracemill_model::{Quota, Throttling, Update};

use super::cgroup_details::CgroupDetails;
use crate::kernel::cgroup_files::SETTING_FILES;
use crate::kernel::cgroupfs::Hierarchy;

/// The files through which a cgroup's quota is set.
const QUOTA_FILES: [&str; 3] = ["cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"];
/// The files that bear on the cgroups below it too.
const TREE_FILES: [&str; 3] = ["cgroup.subtree_control", "cpuset.cpus", "cpuset.cpus.partition"];

struct Known {
    id: u64,
    name: Arc<str>,
    quota: Option<Option<Quota>>,
    reading: Option<Throttling>,
    watches: Vec<i32>,
}

pub struct Cgroups {
    hierarchy: Hierarchy,
    known: BTreeMap<PathBuf, Known>,
    /// `None` if not all can be watched, and so all must be read again each time.
    inotify: Option<OwnedFd>,
    by_watch: HashMap<i32, PathBuf>,
    /// The ids that the kernel named before the last review.
    announced: Vec<u64>,
    details: Option<CgroupDetails>,
}

impl Cgroups {
    /// Tells of all the cgroups, as they were before the recording.
    pub fn new(hierarchy: Hierarchy, has_details: bool, out: &mut Records) -> Self {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        let (known, by_watch, announced) = Default::default();
        let details = has_details.then(CgroupDetails::default);
        let mut cgroups = Self { hierarchy, known, inotify, by_watch, announced, details };
        cgroups.scan(Path::new("/"), 0, out);
        cgroups.catch_up(0, out);
        cgroups
    }

    /// Whether there is work for [`Cgroups::catch_up`].
    pub fn is_behind(&self) -> bool {
        self.details.as_ref().is_some_and(CgroupDetails::is_behind)
    }

    /// Reads the details of some of the cgroups that are new or have changed.
    pub fn catch_up(&mut self, earliest_ns: u64, out: &mut Records) {
        self.details.iter_mut().for_each(|all| all.catch_up(&self.hierarchy, earliest_ns, out));
    }

    /// Becomes readable when there is work for [`Cgroups::take_changes`].
    pub fn changes(&self) -> Option<BorrowedFd<'_>> {
        self.inotify.as_ref().map(AsFd::as_fd)
    }

    pub fn take_changes(&mut self, now_ns: u64, out: &mut Records) {
        let Some(inotify) = &self.inotify else { return };
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut reader = inotify::Reader::new(inotify, &mut buffer);
        let (mut trees, mut quotas, mut emptied) = (Vec::new(), Vec::new(), Vec::new());
        while let Ok(event) = reader.next() {
            let name = OsStr::from_bytes(event.file_name().unwrap_or_default().to_bytes());
            match self.by_watch.get(&event.wd()) {
                _ if event.events().contains(ReadFlags::QUEUE_OVERFLOW) => trees.push("/".into()),
                Some(parent) if event.events().contains(ReadFlags::ISDIR) => {
                    trees.push(parent.join(name))
                }
                Some(cgroup) if TREE_FILES.iter().any(|file| name == *file) => {
                    trees.push(cgroup.clone())
                }
                Some(cgroup) if name == "cgroup.events" => emptied.push(cgroup.clone()),
                Some(cgroup) if QUOTA_FILES.iter().any(|file| name == *file) => {
                    quotas.push(cgroup.clone())
                }
                Some(cgroup) if SETTING_FILES.iter().any(|file| name == *file) => {
                    if let Some((details, known)) =
                        self.details.as_mut().zip(self.known.get(cgroup))
                    {
                        details.mark(cgroup, &known.name, now_ns);
                    }
                }
                _ => {}
            }
        }
        // A cgroup's counters go with it, and it is often removed as soon as it is empty.
        for cgroup in emptied {
            if let Some(known) = self.known.get_mut(&cgroup).filter(|known| known.is_limited()) {
                known.read_counters(&self.hierarchy, &cgroup, now_ns, out);
            }
            if let Some(details) = &mut self.details {
                details.read_pressure(&self.hierarchy, &cgroup, now_ns, out);
            }
        }
        trees.sort();
        trees.dedup_by(|later, earlier| later.starts_with(earlier));
        trees.iter().for_each(|tree| self.scan(tree, now_ns, out));
        for cgroup in quotas {
            if let Some(known) = self.known.get_mut(&cgroup) {
                known.read_quota(&self.hierarchy, &cgroup, now_ns, out);
            }
        }
    }

    /// Reads the counters of the cgroups that have quotas. `announced` are the ids that the kernel
    /// has named since the last call: one that has come and gone unseen is said to be removed.
    pub fn review(&mut self, announced: Vec<u64>, is_last: bool, now_ns: u64, out: &mut Records) {
        if self.inotify.is_none() {
            self.scan(Path::new("/"), now_ns, out);
        }
        for (cgroup, known) in self.known.iter_mut().filter(|(_, known)| known.is_limited()) {
            known.read_counters(&self.hierarchy, cgroup, now_ns, out);
        }
        out.update(now_ns, Update::CountersRead);
        self.details.iter_mut().for_each(|all| all.review(&self.hierarchy, is_last, now_ns, out));
        let earlier = std::mem::replace(&mut self.announced, announced);
        if !earlier.is_empty() {
            let existing: HashSet<_> = self.known.values().map(|known| known.id).collect();
            for id in earlier.into_iter().filter(|id| !existing.contains(id)) {
                out.update(now_ns, Update::CgroupRemoved { id });
            }
        }
    }

    /// Tells again of all that has been known since `since_ns`, with the counters as they are now.
    pub fn restate(&mut self, since_ns: u64, now_ns: u64, out: &mut Records) {
        // All are told below, changed or not.
        let mut changes = Records::default();
        self.details
            .iter_mut()
            .for_each(|all| all.review(&self.hierarchy, true, now_ns, &mut changes));
        for (cgroup, known) in &mut self.known {
            if known.is_limited() {
                known.read_counters(&self.hierarchy, cgroup, now_ns, &mut changes);
            }
            out.update(since_ns, Update::Cgroup { id: known.id, path: known.name.clone() });
            known.tell_quota(since_ns, out);
            known.tell_counters(now_ns, out);
        }
        self.details.iter().for_each(|details| details.restate(now_ns, out));
    }

    /// Catches up with `top` and all below it.
    fn scan(&mut self, top: &Path, now_ns: u64, out: &mut Records) {
        let (mut unvisited, mut found) = (vec![top.to_path_buf()], HashSet::new());
        while let Some(cgroup) = unvisited.pop() {
            let Ok(folder) = self.hierarchy.folder(&cgroup).metadata() else { continue };
            if self.known.get(&cgroup).is_none_or(|known| known.id != folder.ino()) {
                self.remove(&cgroup, now_ns, out);
                let (id, name) = (folder.ino(), Arc::<str>::from(cgroup.to_string_lossy()));
                out.update(now_ns, Update::Cgroup { id, path: name.clone() });
                let known = Known { id, name, quota: None, reading: None, watches: Vec::new() };
                self.known.insert(cgroup.clone(), known);
            }
            // Watching comes before reading, so that no change falls between the two.
            let watches = self.watch(&cgroup);
            if let Some(known) = self.known.get_mut(&cgroup) {
                known.watches.extend(watches);
                known.read_quota(&self.hierarchy, &cgroup, now_ns, out);
                self.details.iter_mut().for_each(|all| all.mark(&cgroup, &known.name, now_ns));
            }
            unvisited.extend(self.hierarchy.children(&cgroup));
            found.insert(cgroup);
        }
        let below = self.known.range(top.to_path_buf()..).map(|(cgroup, _)| cgroup);
        let gone = below
            .take_while(|cgroup| cgroup.starts_with(top))
            .filter(|&cgroup| !found.contains(cgroup));
        for cgroup in gone.cloned().collect::<Vec<_>>() {
            self.remove(&cgroup, now_ns, out);
        }
    }

    /// Returns the watches that are new.
    fn watch(&mut self, cgroup: &Path) -> Vec<i32> {
        let flags = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE | WatchFlags::MODIFY;
        let mut watches = Vec::new();
        for folder in self
            .hierarchy
            .separate_folder(cgroup)
            .into_iter()
            .chain([self.hierarchy.folder(cgroup)])
        {
            match self.inotify.as_ref().map(|inotify| inotify::add_watch(inotify, &folder, flags)) {
                Some(Ok(watch)) if self.by_watch.insert(watch, cgroup.into()).is_none() => {
                    watches.push(watch)
                }
                Some(Err(cause)) if cause != rustix::io::Errno::NOENT => {
                    self.inotify = None;
                    self.by_watch.clear();
                }
                _ => {}
            }
        }
        watches
    }

    fn remove(&mut self, cgroup: &Path, now_ns: u64, out: &mut Records) {
        let Some(known) = self.known.remove(cgroup) else { return };
        self.details.iter_mut().for_each(|details| details.remove(cgroup));
        for watch in known.watches {
            self.by_watch.remove(&watch);
            // It fails only if the kernel has removed the watch itself.
            let _ = self.inotify.as_ref().map(|inotify| inotify::remove_watch(inotify, watch));
        }
        out.update(now_ns, Update::CgroupRemoved { id: known.id });
    }
}

impl Known {
    fn is_limited(&self) -> bool {
        self.quota.flatten().is_some()
    }

    fn read_quota(&mut self, hierarchy: &Hierarchy, cgroup: &Path, now_ns: u64, out: &mut Records) {
        let (was_limited, quota) = (self.is_limited(), hierarchy.quota(cgroup));
        if std::mem::replace(&mut self.quota, quota) != quota {
            self.tell_quota(now_ns, out);
            if was_limited || self.is_limited() {
                // The kernel reports changes to this file only once something has looked it up.
                let _ = hierarchy.folder(cgroup).join("cgroup.events").metadata();
                self.read_counters(hierarchy, cgroup, now_ns, out);
            }
        }
    }

    fn read_counters(
        &mut self,
        hierarchy: &Hierarchy,
        cgroup: &Path,
        now_ns: u64,
        out: &mut Records,
    ) {
        let reading = hierarchy.throttling(cgroup);
        if reading.is_some() && std::mem::replace(&mut self.reading, reading) != reading {
            self.tell_counters(now_ns, out);
        }
    }

    fn tell_quota(&self, now_ns: u64, out: &mut Records) {
        if let Some(limit) = self.quota {
            out.update(now_ns, Update::Quota { path: self.name.clone(), limit });
        }
    }

    fn tell_counters(&self, now_ns: u64, out: &mut Records) {
        if let Some(Throttling { periods, throttled_periods, throttled_ns }) = self.reading {
            let path = self.name.clone();
            out.update(
                now_ns,
                Update::Throttling { path, periods, throttled_periods, throttled_ns },
            );
        }
    }
}
