//! The kernel's records other than samples. These methods change nothing that the recording
//! remembers, so a test can make them disagree with the tracepoints.

use std::io::{Seek, Write};

use super::Moment;
use super::machine::{Task, comm};
use crate::encoder::Encoder;
use crate::file::abi;
use crate::{Options, Tracepoint};

/// What `sample_id_all` appends to a record.
#[derive(Default)]
pub(super) struct Trailer {
    pub pid: u32,
    pub tid: u32,
    pub time_ns: u64,
    pub cpu: u32,
    pub id: u64,
}

impl Trailer {
    /// Completes `record` with this trailer.
    pub fn end<'a>(&self, record: &'a mut Encoder) -> &'a [u8] {
        record.align(8).u32(self.pid).u32(self.tid).u64(self.time_ns);
        record.u32(self.cpu).u32(0).u64(self.id).end_record()
    }
}

fn ids<'a>(out: &'a mut Encoder, options: &Options, task: &Task) -> &'a mut Encoder {
    out.u32(options.local_id(task.pid)).u32(options.local_id(task.tid))
}

pub(super) fn comm_body(out: &mut Encoder, options: &Options, task: &Task) {
    ids(out, options, task).raw(task.name()).u8(0);
}

/// The body of FORK and of EXIT.
pub(super) fn task_body(
    out: &mut Encoder,
    options: &Options,
    task: &Task,
    parent: &Task,
    time_ns: u64,
) {
    for id in [task.pid, parent.pid, task.tid, parent.tid] {
        out.u32(options.local_id(id));
    }
    out.u64(time_ns);
}

impl<W: Write + Seek> Moment<'_, W> {
    /// COMM alone, with or without the exec flag.
    pub fn comm_record(mut self, tid: u32, name: &str, exec: bool) -> Self {
        let task = Task { comm: comm(name), ..*self.task(tid) };
        let misc = if exec { abi::MISC_COMM_EXEC } else { 0 };
        self.tracking(abi::COMM, misc, &task, |out, options| comm_body(out, options, &task))
    }

    /// FORK alone.
    pub fn fork_record(mut self, parent: u32, child: u32) -> Self {
        let (parent, child, time_ns) = (*self.task(parent), *self.task(child), self.time_ns);
        self.tracking(abi::FORK, 0, &parent, |out, options| {
            task_body(out, options, &child, &parent, time_ns);
        })
    }

    /// EXIT alone.
    pub fn exit_record(mut self, tid: u32) -> Self {
        let (task, time_ns) = (*self.task(tid), self.time_ns);
        self.tracking(abi::EXIT, 0, &task, |out, options| {
            task_body(out, options, &task, &task, time_ns);
        })
    }

    /// MMAP2: `tid` maps `len` bytes of `path`, from `file_offset`, as code at `address`.
    pub fn mmap2(mut self, tid: u32, address: u64, len: u64, file_offset: u64, path: &str) -> Self {
        let task = *self.task(tid);
        let (major, minor, inode, generation, read_and_execute, private) = (8, 1, 1, 0, 5, 2);
        self.tracking(abi::MMAP2, abi::MISC_USER, &task, |out, options| {
            ids(out, options, &task).u64(address).u64(len).u64(file_offset);
            out.u32(major).u32(minor).u64(inode).u64(generation);
            out.u32(read_and_execute).u32(private).c_string(path);
        })
    }

    /// CGROUP alone.
    pub fn cgroup_record(mut self, id: u64, path: &str) -> Self {
        let current = self.current();
        self.tracking(abi::CGROUP, 0, &current, |out, _| {
            out.u64(id).c_string(path);
        })
    }

    /// CALLCHAIN_DEFERRED: the user frames of the samples that have `cookie`.
    pub fn deferred_call_chain(mut self, cookie: u64, frames: &[u64]) -> Self {
        let current = self.current();
        self.tracking(abi::CALLCHAIN_DEFERRED, abi::MISC_USER, &current, |out, _| {
            frames.iter().copied().fold(out.u64(cookie).u64(frames.len() as u64), Encoder::u64);
        })
    }

    /// LOST: this CPU's ring dropped `count` records before now.
    pub fn lost(mut self, count: u64) -> Self {
        let (attr, current) = (0, self.current());
        let id = self.recording.attrs.id(attr, self.cpu, current.tid);
        self.side_record(attr, (abi::LOST, 0), &current, |out, _| {
            out.u64(id).u64(count);
        });
        self
    }

    /// LOST_SAMPLES from the kernel: drops that no LOST record counts.
    pub fn lost_samples(mut self, tracepoint: Tracepoint, count: u64) -> Self {
        let attr = self.recording.attrs.of(tracepoint).expect("the tracepoint is declared");
        let current = self.current();
        self.side_record(attr, (abi::LOST_SAMPLES, 0), &current, |out, _| {
            out.u64(count);
        });
        self
    }

    /// SWITCH: `tid` leaves the CPU.
    pub fn switch_out(mut self, tid: u32, preempted: bool) -> Self {
        let task = *self.task(tid);
        self.tracking(abi::SWITCH, switch_out_misc(preempted), &task, |_, _| {})
    }

    /// SWITCH: `tid` gets the CPU.
    pub fn switch_in(mut self, tid: u32) -> Self {
        let task = *self.task(tid);
        self.tracking(abi::SWITCH, 0, &task, |_, _| {})
    }

    /// SWITCH_CPU_WIDE: `tid` leaves the CPU to `next`.
    pub fn cpu_wide_switch_out(self, tid: u32, preempted: bool, next: u32) -> Self {
        self.cpu_wide_switch(switch_out_misc(preempted), tid, next)
    }

    /// SWITCH_CPU_WIDE: `tid` gets the CPU from `prev`.
    pub fn cpu_wide_switch_in(self, tid: u32, prev: u32) -> Self {
        self.cpu_wide_switch(0, tid, prev)
    }

    /// Any kernel record: `body` is padded and given this moment's trailer.
    pub fn record(mut self, kind: u32, misc: u16, body: &[u8]) -> Self {
        let current = self.current();
        self.tracking(kind, misc, &current, |out, _| {
            out.raw(body);
        })
    }

    fn cpu_wide_switch(mut self, misc: u16, tid: u32, other: u32) -> Self {
        let (task, other) = (*self.task(tid), *self.task(other));
        self.tracking(abi::SWITCH_CPU_WIDE, misc, &task, |out, options| {
            ids(out, options, &other);
        })
    }

    /// Writes a record of the dummy event, which tracks threads, maps and cgroups.
    fn tracking(
        mut self,
        kind: u32,
        misc: u16,
        current: &Task,
        body: impl FnOnce(&mut Encoder, &Options),
    ) -> Self {
        self.side_record(self.recording.attrs.dummy(), (kind, misc), current, body);
        self
    }
}

fn switch_out_misc(preempted: bool) -> u16 {
    abi::MISC_SWITCH_OUT | if preempted { abi::MISC_SWITCH_OUT_PREEMPT } else { 0 }
}
