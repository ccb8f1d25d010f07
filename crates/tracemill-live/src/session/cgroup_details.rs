//! Follows the cgroups' settings and pressure. That is ten files a cgroup, so the reading is spread
//! out: it must not hold up the start, or leave the rings unread, on a machine with thousands.

use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tracemill_formats::perf_writer::Records;
use tracemill_model::{CgroupSettings, PressureTotals, Resource, Update};

use crate::kernel::cgroupfs::Hierarchy;
use crate::kernel::{self, cgroup_files};

const RESOURCES: [Resource; 3] = [Resource::Cpu, Resource::Memory, Resource::Io];
/// The time that one call of [`CgroupDetails::catch_up`] may take.
const TURN_NS: u64 = 10_000_000;
/// Periodic readings of pressure take at most this fraction of the time.
const PRESSURE_SHARE: u64 = 200;

#[derive(Default)]
pub struct CgroupDetails {
    known: BTreeMap<PathBuf, Details>,
    /// The cgroups that are to be read, each with the time of its change.
    stale: VecDeque<(PathBuf, u64)>,
    pressure_due_ns: u64,
}

#[derive(Default)]
struct Details {
    name: Arc<str>,
    is_stale: bool,
    settings: Arc<CgroupSettings>,
    pressure: [Option<PressureTotals>; RESOURCES.len()],
}

impl CgroupDetails {
    /// Says that `cgroup` is new, or may have changed, at `time_ns`.
    pub fn mark(&mut self, cgroup: &Path, name: &Arc<str>, time_ns: u64) {
        let new = || Details { name: name.clone(), ..Details::default() };
        let details = self.known.entry(cgroup.into()).or_insert_with(new);
        if !std::mem::replace(&mut details.is_stale, true) {
            self.stale.push_back((cgroup.into(), time_ns));
        }
    }

    pub fn remove(&mut self, cgroup: &Path) {
        self.known.remove(cgroup);
    }

    pub fn is_behind(&self) -> bool {
        !self.stale.is_empty()
    }

    /// Reads some of the cgroups that have been marked. No change is dated before `earliest_ns`.
    pub fn catch_up(&mut self, hierarchy: &Hierarchy, earliest_ns: u64, out: &mut Records) {
        let end_ns = kernel::now_ns() + TURN_NS;
        while kernel::now_ns() < end_ns
            && let Some((cgroup, time_ns)) = self.stale.pop_front()
        {
            let Some(details) = self.known.get_mut(&cgroup) else { continue };
            let time_ns = if time_ns == 0 { 0 } else { time_ns.max(earliest_ns) };
            let settings = hierarchy.settings(&cgroup);
            details.is_stale = false;
            // The kernel reports that a cgroup is empty only once this file has been looked up.
            let _ = hierarchy.folder(&cgroup).join("cgroup.events").metadata();
            if *details.settings != settings {
                details.settings = settings.into();
                details.tell_settings(time_ns, out);
            }
            for index in 0..RESOURCES.len() {
                if details.pressure[index].is_none() {
                    details.read_pressure(&hierarchy.folder(&cgroup), index, time_ns, out);
                }
            }
        }
    }

    /// Reads the pressure of `top` and of the cgroups below it.
    pub fn read_pressure(
        &mut self,
        hierarchy: &Hierarchy,
        top: &Path,
        now_ns: u64,
        out: &mut Records,
    ) {
        for index in 0..RESOURCES.len() {
            // A cgroup's totals include those below it, so an unchanged one rules them all out.
            let mut unchanged = None::<&Path>;
            let below = self.known.range_mut(top.to_path_buf()..);
            for (cgroup, details) in below.take_while(|(cgroup, _)| cgroup.starts_with(top)) {
                if details.pressure[index].is_some()
                    && !unchanged.is_some_and(|above| cgroup.starts_with(above))
                    && details.read_pressure(&hierarchy.folder(cgroup), index, now_ns, out)
                        == Some(false)
                {
                    unchanged = Some(cgroup);
                }
            }
        }
    }

    /// Reads the pressure of all, if it `is_needed` or would not take too much of the time.
    pub fn review(
        &mut self,
        hierarchy: &Hierarchy,
        is_needed: bool,
        now_ns: u64,
        out: &mut Records,
    ) {
        if is_needed || now_ns >= self.pressure_due_ns {
            let began_ns = kernel::now_ns();
            self.read_pressure(hierarchy, Path::new("/"), now_ns, out);
            self.pressure_due_ns = now_ns + (kernel::now_ns() - began_ns) * PRESSURE_SHARE;
        }
    }

    /// Tells again of all that is known.
    pub fn restate(&self, now_ns: u64, out: &mut Records) {
        for details in self.known.values() {
            details.tell_settings(now_ns, out);
            (0..RESOURCES.len()).for_each(|index| details.tell_pressure(index, now_ns, out));
        }
    }
}

impl Details {
    /// Says whether the totals have changed, if they could be read.
    fn read_pressure(
        &mut self,
        folder: &Path,
        index: usize,
        time_ns: u64,
        out: &mut Records,
    ) -> Option<bool> {
        let totals = cgroup_files::pressure(folder, RESOURCES[index])?;
        let has_changed = self.pressure[index].replace(totals) != Some(totals);
        if has_changed {
            self.tell_pressure(index, time_ns, out);
        }
        Some(has_changed)
    }

    fn tell_settings(&self, time_ns: u64, out: &mut Records) {
        let (path, settings) = (self.name.clone(), self.settings.clone());
        out.update(time_ns, Update::CgroupSettings { path, settings });
    }

    fn tell_pressure(&self, index: usize, time_ns: u64, out: &mut Records) {
        if let Some(totals) = self.pressure[index] {
            let (path, resource) = (self.name.clone(), RESOURCES[index]);
            out.update(time_ns, Update::Pressure { path, resource, totals });
        }
    }
}
