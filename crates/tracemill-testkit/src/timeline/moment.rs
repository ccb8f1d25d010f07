//! A time and a place, and the two shapes of record that the kernel writes there.

use std::io::{Seek, Write};

use super::Recording;
use super::machine::Task;
use super::overflow::Outcome;
use super::side_records::Trailer;
use crate::encoder::Encoder;
use crate::file::abi;
use crate::tracefs::{Format, Value};
use crate::{Member, Options, Tracepoint};

const SAMPLE_IP: u64 = 0xffff_ffff_8100_1000;
const REGS_ABI_64: u64 = 2;
const CONTEXT_KERNEL: u64 = -128_i64 as u64;
const DEFAULT_CALL_CHAIN: [u64; 5] =
    [CONTEXT_KERNEL, SAMPLE_IP, SAMPLE_IP + 0x1000, SAMPLE_IP + 0x2000, SAMPLE_IP + 0x3000];

/// One time on one CPU. Methods write at once and return the moment, so they can be chained.
///
/// A record is attributed to the thread that runs on the CPU: idle, until a switch says otherwise.
pub struct Moment<'a, W: Write> {
    pub(super) recording: &'a mut Recording<W>,
    pub(super) time_ns: u64,
    pub(super) cpu: u32,
    actor: Option<u32>,
    shown_ids: Option<(u32, u32)>,
    call_chain: &'a [u64],
    syscall_args: [u64; 3],
}

impl<'a, W: Write + Seek> Moment<'a, W> {
    pub(super) fn new(recording: &'a mut Recording<W>, time_ns: u64) -> Self {
        Self {
            recording,
            time_ns,
            cpu: 0,
            actor: None,
            shown_ids: None,
            call_chain: &DEFAULT_CALL_CHAIN,
            syscall_args: [0; 3],
        }
    }

    /// The CPU on which it happens.
    pub fn cpu(self, cpu: u32) -> Self {
        assert!(cpu < self.recording.cpus(), "there is no CPU {cpu}; see Options::cpus");
        Self { cpu, ..self }
    }

    /// Attributes this moment's records to `tid`, whoever runs on the CPU.
    pub fn by(self, tid: u32) -> Self {
        Self { actor: Some(tid), ..self }
    }

    /// Overrides the pid and tid outside the payload. A reaped thread's last switch shows -1.
    pub fn sample_ids(self, pid: i32, tid: i32) -> Self {
        Self { shown_ids: Some((pid as u32, tid as u32)), ..self }
    }

    /// The call chain of this moment's samples, context markers included.
    pub fn call_chain(self, call_chain: &'a [u64]) -> Self {
        assert!(self.recording.options.call_chains, "see Options::call_chains");
        Self { call_chain, ..self }
    }

    /// The arguments of the running thread's system call, for samples with [`Member::RegsUser`].
    pub fn syscall_args(self, syscall_args: [u64; 3]) -> Self {
        Self { syscall_args, ..self }
    }

    /// Writes the LOST record that this CPU owes, if any, with no record behind it.
    pub(crate) fn report_loss(mut self) {
        if self.recording.overflow.has_unreported_loss(self.cpu) {
            let current = self.current();
            self.admit(self.recording.attrs.dummy(), &current);
        }
    }

    pub(super) fn task(&mut self, tid: u32) -> &mut Task {
        self.recording.machine.task(tid, self.cpu)
    }

    /// The thread that the CPU's records are attributed to.
    pub(super) fn current(&mut self) -> Task {
        let running = self.recording.machine.cpus[self.cpu as usize].running;
        *self.task(self.actor.unwrap_or(running))
    }

    /// Writes a sample of a built-in tracepoint, if that is declared.
    pub(super) fn sample(&mut self, tracepoint: Tracepoint, current: &Task, values: &[Value]) {
        let Some(attr) = self.recording.attrs.of(tracepoint) else { return };
        let period = match (tracepoint, values) {
            // This tracepoint counts nanoseconds, not hits.
            (Tracepoint::StatRuntime, [_, _, Value::Number(runtime_ns), _]) => *runtime_ns,
            _ => 1,
        };
        self.sample_with_fields(attr, current, period, |format, out| format.encode(values, out));
    }

    /// Writes a sample whose payload is the common fields and whatever `fields` appends.
    pub(super) fn sample_with_fields(
        &mut self,
        attr: usize,
        current: &Task,
        period: u64,
        fields: impl FnOnce(&Format, &mut Encoder),
    ) {
        let flags = self.recording.machine.cpus[self.cpu as usize].interrupt_flags;
        let Some(origin) = self.admit(attr, current) else { return };
        let Recording { options, attrs, output, record, samples, .. } = &mut *self.recording;
        record.begin_record(abi::SAMPLE, abi::MISC_KERNEL).u64(origin.id).u64(SAMPLE_IP);
        record.u32(origin.pid).u32(origin.tid).u64(self.time_ns);
        let has = |member| options.has(attr, member);
        if has(Member::Addr) {
            record.u64(0);
        }
        record.u32(self.cpu).u32(0);
        if has(Member::Period) {
            record.u64(period);
        }
        if has(Member::Read) {
            let (value, lost) = (*samples + 1, 0);
            record.u64(value).u64(origin.id).u64(lost);
        }
        if has(Member::CallChain) {
            record.u64(self.call_chain.len() as u64);
            self.call_chain.iter().copied().fold(&mut *record, Encoder::u64);
        }
        let payload_start = record.u32(0).len();
        let format = &attrs.formats[attr];
        fields(format, record.u16(format.id).u8(flags).u8(0).u32(current.tid));
        let payload_size = record.align(8).len() - payload_start;
        record.set_u32(payload_start - 4, payload_size as u32);
        if has(Member::RegsUser) {
            let [di, si, dx] = self.syscall_args;
            record.u64(REGS_ABI_64).u64(0x7000).u64(dx).u64(si).u64(di);
        }
        if has(Member::Cgroup) {
            record.u64(current.cgroup_id);
        }
        output.kernel_record(self.cpu, record.end_record());
        *samples += 1;
    }

    /// Writes a record other than a sample: a header, whatever `body` appends, and the trailer.
    pub(super) fn side_record(
        &mut self,
        attr: usize,
        (kind, misc): (u32, u16),
        current: &Task,
        body: impl FnOnce(&mut Encoder, &Options),
    ) {
        let Some(trailer) = self.admit(attr, current) else { return };
        let Recording { options, output, record, .. } = &mut *self.recording;
        body(record.begin_record(kind, misc), options);
        output.kernel_record(self.cpu, trailer.end(record));
    }

    /// Says where a record comes from, unless the ring drops it. Reports earlier drops first.
    fn admit(&mut self, attr: usize, current: &Task) -> Option<Trailer> {
        let Recording { options, attrs, overflow, output, record, .. } = &mut *self.recording;
        let local_ids = (options.local_id(current.pid), options.local_id(current.tid));
        let (pid, tid) = self.shown_ids.unwrap_or(local_ids);
        let id = attrs.id(attr, self.cpu, current.tid);
        let trailer = Trailer { pid, tid, time_ns: self.time_ns, cpu: self.cpu, id };
        match overflow.admit(self.cpu, self.time_ns, id) {
            Outcome::Kept => {}
            Outcome::Dropped => return None,
            Outcome::KeptAfterLosing(count) => {
                record.begin_record(abi::LOST, 0).u64(id).u64(count);
                output.kernel_record(self.cpu, trailer.end(record));
            }
        }
        Some(trailer)
    }
}
