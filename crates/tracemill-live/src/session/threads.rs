//! Describes the threads that appear in events. Listing all of a machine's threads first would
//! delay the start, and would tell of many that never run.

use std::collections::HashMap;

use tracemill_formats::perf_writer::Records;
use tracemill_model::{SchedParams, Update};

use crate::kernel::{procfs, sched};

/// `PID_MAX_LIMIT`.
const MAX_TIDS: usize = 1 << 22;

pub struct Threads {
    /// Those that have been described or are pending.
    seen: TidSet,
    /// Tids to describe, each with the time at which it was made, or 0 if that was not seen.
    pending: Vec<(u32, u64)>,
    /// Those that have had an event since the last review, as a set and as a list.
    active: (TidSet, Vec<u32>),
    /// Those that have changed their name or their program, which often goes with a new policy.
    renamed: Vec<u32>,
    ended: Vec<u32>,
    /// What has been told of each living thread, if policies are wanted.
    params: Option<HashMap<u32, SchedParams>>,
}

struct TidSet(Vec<u64>);

impl Threads {
    pub fn new(has_params: bool) -> Self {
        Self {
            seen: TidSet::new(),
            pending: Vec::new(),
            active: (TidSet::new(), Vec::new()),
            renamed: Vec::new(),
            ended: Vec::new(),
            params: has_params.then(HashMap::new),
        }
    }

    /// Has each thread described again when it next appears.
    pub fn forget(&mut self) {
        *self = Self::new(self.params.is_some());
    }

    #[inline(always)]
    pub fn saw(&mut self, tid: u32) {
        if self.active.0.insert(tid) {
            self.active.1.push(tid);
            self.pending.extend(self.seen.insert(tid).then_some((tid, 0)));
        }
    }

    pub fn born(&mut self, tid: u32, parent_tid: u32, time_ns: u64) {
        self.saw(parent_tid);
        self.seen.insert(tid);
        self.pending.push((tid, time_ns));
    }

    pub fn renamed(&mut self, tid: u32) {
        self.renamed.push(tid);
    }

    pub fn ended(&mut self, tid: u32) {
        self.ended.push(tid);
    }

    /// Describes the threads that are new since the last call, unless they have ended already.
    pub fn describe(&mut self, now_ns: u64, out: &mut Records) {
        for tid in self.ended.drain(..) {
            self.params.as_mut().map(|told| told.remove(&tid));
        }
        for tid in std::mem::take(&mut self.renamed) {
            self.read_again(tid, now_ns, out);
        }
        // A thread's events on one CPU can be read before its fork on another.
        self.pending.sort_by_key(|&(tid, born_ns)| (tid, std::cmp::Reverse(born_ns)));
        self.pending.dedup_by_key(|&mut (tid, _)| tid);
        for (tid, born_ns) in self.pending.drain(..) {
            let Some(status) = procfs::status(tid) else { continue };
            if let Some(told) = &mut self.params
                && let Some(is_kernel_thread) = procfs::is_kernel_thread(tid, &status)
                && let Some(params) = sched::params(tid, is_kernel_thread)
            {
                told.insert(tid, params.clone());
                out.update(born_ns, Update::Sched { tid, params });
            }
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

    /// Tells of changes to the threads that have been active. No event marks a change of policy.
    pub fn review(&mut self, now_ns: u64, out: &mut Records) {
        for tid in std::mem::take(&mut self.active.1) {
            self.active.0.remove(tid);
            self.read_again(tid, now_ns, out);
        }
    }

    fn read_again(&mut self, tid: u32, now_ns: u64, out: &mut Records) {
        let Some(all) = &mut self.params else { return };
        let Some(told) = all.get_mut(&tid) else { return };
        match sched::params(tid, told.is_kernel_thread) {
            Some(params) if params == *told => {}
            Some(params) => {
                *told = params.clone();
                out.update(now_ns, Update::Sched { tid, params });
            }
            None => drop(all.remove(&tid)),
        }
    }
}

impl TidSet {
    fn new() -> Self {
        Self(vec![0; MAX_TIDS / 64])
    }

    /// Says whether `tid` is new.
    #[inline(always)]
    fn insert(&mut self, tid: u32) -> bool {
        let bit = 1 << (tid % 64);
        let word = self.0.get_mut(tid as usize / 64).filter(|word| **word & bit == 0);
        word.map(|word| *word |= bit).is_some()
    }

    fn remove(&mut self, tid: u32) {
        self.0[tid as usize / 64] &= !(1 << (tid % 64));
    }
}
