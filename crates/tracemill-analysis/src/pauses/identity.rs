//! Whether a recording is of one JVM. A chunk does not say which JVM wrote it, so a folder or a
//! concatenated file can mix several, and only their events show it.

use std::collections::HashSet;

use super::dialect::JvmEvent;

/// Concurrent collections can start out of the order of their ids, but not by this many.
const MAX_REORDERING: u64 = 8;

#[derive(Default)]
pub(super) struct Identity {
    /// The start time and the process id.
    process: Option<[Option<u64>; 2]>,
    /// The one thread that runs safepoints.
    vm_tid: Option<u32>,
    gc_ids: HashSet<u64>,
    max_gc_id: u64,
    /// The first sign of a second JVM.
    pub conflict: Option<&'static str>,
}

impl Identity {
    /// Takes the next event in order of time, from the thread `tid`.
    pub fn check(&mut self, decoded: &JvmEvent, tid: Option<u32>) {
        let (differs, sign) = match (decoded, tid) {
            (&JvmEvent::Identity(process), _) => {
                (*self.process.get_or_insert(process) != process, "start times or pids differ")
            }
            (JvmEvent::SafepointBegin(_), Some(tid)) => {
                (*self.vm_tid.get_or_insert(tid) != tid, "VM Threads differ")
            }
            (&JvmEvent::Collection { gc_id, .. }, _) => {
                self.max_gc_id = self.max_gc_id.max(gc_id);
                let goes_back = self.max_gc_id - gc_id > MAX_REORDERING;
                (!self.gc_ids.insert(gc_id) || goes_back, "GC ids repeat or go back")
            }
            _ => return,
        };
        self.conflict = self.conflict.or(differs.then_some(sign));
    }
}
