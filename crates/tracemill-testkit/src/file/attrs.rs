//! The events that the recorder opened, and the ids that tie records to them.

use std::ops::Range;

use super::abi;
use crate::encoder::Encoder;
use crate::tracefs::Format;
use crate::{Member, Options, Scope, Tracepoint};

pub(super) const ATTR_SIZE: usize = 128;

const TYPE_SOFTWARE: u32 = 1;
const TYPE_TRACEPOINT: u32 = 2;
const SOFTWARE_DUMMY: u64 = 9;

const SAMPLE_IP: u64 = 1 << 0;
const SAMPLE_TID: u64 = 1 << 1;
const SAMPLE_TIME: u64 = 1 << 2;
const SAMPLE_ADDR: u64 = 1 << 3;
const SAMPLE_READ: u64 = 1 << 4;
const SAMPLE_CALLCHAIN: u64 = 1 << 5;
const SAMPLE_CPU: u64 = 1 << 7;
const SAMPLE_PERIOD: u64 = 1 << 8;
const SAMPLE_RAW: u64 = 1 << 10;
const SAMPLE_REGS_USER: u64 = 1 << 12;
const SAMPLE_IDENTIFIER: u64 = 1 << 16;
const SAMPLE_CGROUP: u64 = 1 << 21;

const FORMAT_ID: u64 = 1 << 2;
const FORMAT_LOST: u64 = 1 << 4;

const DISABLED: u64 = 1 << 0;
const INHERIT: u64 = 1 << 1;
const MMAP: u64 = 1 << 8;
const COMM: u64 = 1 << 9;
const TASK: u64 = 1 << 13;
const SAMPLE_ID_ALL: u64 = 1 << 18;
const MMAP2: u64 = 1 << 23;
const COMM_EXEC: u64 = 1 << 24;
const USE_CLOCKID: u64 = 1 << 25;
const CONTEXT_SWITCH: u64 = 1 << 26;
const WRITE_BACKWARD: u64 = 1 << 27;
const CGROUP: u64 = 1 << 32;
const DEFER_CALLCHAIN: u64 = 1 << 38;
const DEFER_OUTPUT: u64 = 1 << 39;

const REGS_USER_OFFSET: usize = 80;
const CLOCKID_OFFSET: usize = 92;
const FIRST_ID: u64 = 1000;

/// Where each event was opened once. `None` is any, which perf writes as -1.
struct Target {
    cpu: Option<u32>,
    tid: Option<u32>,
}

/// One attr for each tracepoint, then the dummy event that owns the side records.
pub(crate) struct Attrs {
    pub formats: Vec<Format>,
    built_in: [Option<usize>; Tracepoint::ALL.len()],
    targets: Vec<Target>,
    whole_machine: bool,
}

impl Attrs {
    pub fn new(options: &Options) -> Self {
        let declared = &options.tracepoints;
        let formats = (declared.iter().map(|&tracepoint| Format::built_in(tracepoint, options)))
            .chain(options.custom.iter().map(|(system, text)| Format::custom(system, text)))
            .collect();
        let on_cpu = |cpu| Target { cpu: Some(cpu), tid: None };
        let targets: Vec<_> = match &options.scope {
            Scope::Machine => (0..options.cpus).map(on_cpu).collect(),
            Scope::Cpus(cpus) => cpus.iter().copied().map(on_cpu).collect(),
            Scope::Threads(tids) => (0..options.cpus)
                .flat_map(|cpu| {
                    tids.iter().map(move |&tid| Target { cpu: Some(cpu), tid: Some(tid) })
                })
                .collect(),
            Scope::PerThread(tids) => {
                tids.iter().map(|&tid| Target { cpu: None, tid: Some(tid) }).collect()
            }
        };
        assert!(!targets.is_empty(), "the scope is empty");
        Self {
            formats,
            built_in: Tracepoint::ALL.map(|wanted| declared.iter().position(|&t| t == wanted)),
            targets,
            whole_machine: options.scope == Scope::Machine,
        }
    }

    pub fn count(&self) -> usize {
        self.formats.len() + 1
    }

    pub fn dummy(&self) -> usize {
        self.formats.len()
    }

    /// The attr of a tracepoint, if it is declared.
    pub fn of(&self, tracepoint: Tracepoint) -> Option<usize> {
        self.built_in[tracepoint as usize]
    }

    pub fn name(&self, attr: usize) -> String {
        match self.formats.get(attr) {
            Some(format) => format!("{}:{}", format.system, format.name),
            None => "dummy:HG".into(),
        }
    }

    pub fn ids(&self, attr: usize) -> Range<u64> {
        let first = FIRST_ID + (attr * self.targets.len()) as u64;
        first..first + self.targets.len() as u64
    }

    /// The id that a record of `attr` bears when `tid` causes it on `cpu`.
    pub fn id(&self, attr: usize, cpu: u32, tid: u32) -> u64 {
        let target = if self.whole_machine {
            cpu as usize
        } else {
            let on_cpu = |target: &Target| target.cpu.is_none_or(|own| own == cpu);
            let exact = |target: &Target| on_cpu(target) && target.tid == Some(tid);
            // A child inherits the event, and the id, of a thread that was named.
            let found = self.targets.iter().position(exact);
            found.or_else(|| self.targets.iter().position(on_cpu)).unwrap_or(0)
        };
        self.ids(attr).start + target as u64
    }

    /// Appends the `perf_event_attr`.
    pub fn encode(&self, attr: usize, options: &Options, out: &mut Encoder) {
        let when = |condition: bool, bits: u64| if condition { bits } else { 0 };
        let has = |member| options.has(attr, member);
        let sample_type = SAMPLE_IDENTIFIER
            | SAMPLE_IP
            | SAMPLE_TID
            | SAMPLE_TIME
            | SAMPLE_CPU
            | SAMPLE_RAW
            | when(has(Member::Addr), SAMPLE_ADDR)
            | when(has(Member::Period), SAMPLE_PERIOD)
            | when(has(Member::Read), SAMPLE_READ)
            | when(has(Member::CallChain), SAMPLE_CALLCHAIN)
            | when(has(Member::RegsUser), SAMPLE_REGS_USER)
            | when(has(Member::Cgroup), SAMPLE_CGROUP);
        let side_records = MMAP
            | MMAP2
            | COMM
            | COMM_EXEC
            | TASK
            | when(options.cgroups, CGROUP)
            | when(options.defer_call_chains, DEFER_OUTPUT)
            | when(options.switch_events, CONTEXT_SWITCH);
        let (kind, config, own_flags) = match self.formats.get(attr) {
            Some(format) => (TYPE_TRACEPOINT, format.id.into(), DISABLED),
            None => (TYPE_SOFTWARE, SOFTWARE_DUMMY, side_records),
        };
        let flags = own_flags
            | SAMPLE_ID_ALL
            | when(options.overwrite, WRITE_BACKWARD)
            | when(options.defer_call_chains, DEFER_CALLCHAIN)
            | when(!matches!(options.scope, Scope::PerThread(_)), INHERIT)
            | when(options.clock_data.is_some(), USE_CLOCKID);

        let start = out.len();
        out.u32(kind).u32(ATTR_SIZE as u32).u64(config).u64(1);
        out.u64(sample_type).u64(FORMAT_ID | FORMAT_LOST);
        // Big-endian compilers fill a bit field from the top.
        out.u64(if options.big_endian { flags.reverse_bits() } else { flags });
        out.pad_to(start + REGS_USER_OFFSET).u64(when(has(Member::RegsUser), 0b11_1001));
        if options.clock_data.is_some() {
            out.pad_to(start + CLOCKID_OFFSET).u32(abi::CLOCK_MONOTONIC);
        }
        out.pad_to(start + ATTR_SIZE);
    }

    /// The ID_INDEX records: several, where one would be too large.
    pub fn id_index(&self, options: &Options) -> Vec<u8> {
        const ENTRIES_PER_RECORD: usize = 2047;
        let entries: Vec<_> = (0..self.count())
            .flat_map(|attr| self.ids(attr).zip(self.targets.iter().enumerate()))
            .collect();
        let (mut records, mut record) = (Vec::new(), options.encoder());
        for chunk in entries.chunks(ENTRIES_PER_RECORD) {
            record.begin_record(abi::ID_INDEX, 0).u64(chunk.len() as u64);
            for &(id, (index, target)) in chunk {
                let ring = target.cpu.map_or(index as u64, u64::from);
                let cpu = target.cpu.map_or(u64::MAX, u64::from);
                let tid = target.tid.map_or(u64::MAX, |tid| options.local_id(tid).into());
                record.u64(id).u64(ring).u64(cpu).u64(tid);
            }
            records.extend_from_slice(record.end_record());
        }
        records
    }
}
