//! Names the threads that appear in events. Listing all of a machine's threads first would delay
//! the start, and would tell of many that never run.

use tracemill_formats::perf_writer::Records;
use tracemill_model::Update;

use crate::kernel::procfs;

/// `PID_MAX_LIMIT`.
const MAX_TIDS: usize = 1 << 22;

pub struct ThreadNames {
    /// A bit for each tid that has been described or is pending.
    seen: Vec<u64>,
    /// Tids to describe, each with the time at which it was made, or 0 if that was not seen.
    pending: Vec<(u32, u64)>,
}

impl Default for ThreadNames {
    fn default() -> Self {
        Self { seen: vec![0; MAX_TIDS / 64], pending: Vec::new() }
    }
}

impl ThreadNames {
    #[inline(always)]
    pub fn saw(&mut self, tid: u32) {
        if self.mark(tid) {
            self.pending.push((tid, 0));
        }
    }

    pub fn born(&mut self, tid: u32, parent_tid: u32, time_ns: u64) {
        self.saw(parent_tid);
        self.mark(tid);
        self.pending.push((tid, time_ns));
    }

    /// Says whether `tid` is new.
    #[inline(always)]
    fn mark(&mut self, tid: u32) -> bool {
        let bit = 1 << (tid % 64);
        let word = self.seen.get_mut(tid as usize / 64).filter(|word| **word & bit == 0);
        word.map(|word| *word |= bit).is_some()
    }

    /// Describes the threads that are new since the last call, unless they have ended already.
    pub fn describe(&mut self, out: &mut Records) {
        // A thread's events on one CPU can be read before its fork on another.
        self.pending.sort_by_key(|&(tid, born_ns)| (tid, std::cmp::Reverse(born_ns)));
        self.pending.dedup_by_key(|&mut (tid, _)| tid);
        for (tid, born_ns) in self.pending.drain(..) {
            let Some(status) = procfs::status(tid) else { continue };
            // The kernel's own records name a new thread.
            if born_ns == 0 {
                out.update(
                    0,
                    Update::Name { tid, pid: Some(status.pid), name: status.name.into() },
                );
            }
            if let Some(inner_tid) = status.inner_tid {
                out.update(born_ns, Update::InnerId { tid, inner_tid });
            }
        }
    }
}
