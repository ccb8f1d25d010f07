//! Follows what holds for the whole machine: steal time, the real-time limit and sched_ext.

use tracemill_formats::perf_writer::Records;
use tracemill_model::{Quota, StealReading, Update};

use crate::kernel::{self, machine};

/// What has been told so far.
pub struct MachineState {
    rt_limit: Option<Option<Quota>>,
    sched_ext: Option<String>,
}

impl MachineState {
    /// Tells of everything.
    pub fn new(time_ns: u64, out: &mut Records) -> Self {
        out.update(time_ns, Update::Recorder { pid: std::process::id() });
        let mut state = Self { rt_limit: None, sched_ext: None };
        state.review(time_ns, out);
        state
    }

    /// Tells of what has changed.
    pub fn review(&mut self, time_ns: u64, out: &mut Records) {
        if let Some(limit) = machine::rt_limit()
            && self.rt_limit.replace(limit) != Some(limit)
        {
            out.update(time_ns, Update::RtLimit { limit });
        }
        if let Some(name) = machine::sched_ext()
            && self.sched_ext.replace(name.clone()).as_ref() != Some(&name)
        {
            out.update(time_ns, Update::SchedExt { name: name.into() });
        }
        let (steal, at_ns) = (machine::steal(), kernel::now_ns());
        // A hypervisor that does not report steal time leaves zeros, which would claim too much.
        if steal.iter().any(|&(_, total_ns)| total_ns > 0) {
            for (cpu, total_ns) in steal {
                out.update(
                    time_ns,
                    Update::Steal { cpu, reading: StealReading { total_ns, at_ns } },
                );
            }
        }
    }
}
