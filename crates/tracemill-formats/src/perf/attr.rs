//! `perf_event_attr`: how one event was set up.

use tracemill_model::ByteOrder;

const TYPE_HARDWARE: u32 = 0;
const TYPE_SOFTWARE: u32 = 1;
const TYPE_TRACEPOINT: u32 = 2;
const TYPE_RAW: u32 = 4;
const SOFTWARE_DUMMY: u64 = 9;
const SAMPLE_CALLCHAIN: u64 = 1 << 5;
/// The size of the first version, which some old files state as 0.
const MIN_SIZE: usize = 64;
const SAMPLE_ID_ALL_BIT: u32 = 18;
const USE_CLOCKID_BIT: u32 = 25;
const WRITE_BACKWARD_BIT: u32 = 27;
const DEFER_CALLCHAIN_BIT: u32 = 38;

/// The parts of an attr that decide how its records are read.
#[derive(Clone, Debug, Default)]
pub(super) struct Attr {
    /// How many bytes the stored attr has.
    pub size: usize,
    pub kind: u32,
    pub config: u64,
    pub sample_type: u64,
    pub read_format: u64,
    pub sample_id_all: bool,
    /// Whether its ring overwrites its oldest records, as for `perf record --overwrite`.
    pub write_backward: bool,
    /// Whether the user part of its call chains comes in later records.
    pub defer_callchain: bool,
    pub clock_id: Option<u32>,
    pub branch_sample_type: u64,
    pub regs_user: u64,
    pub regs_intr: u64,
}

impl Attr {
    /// The attr at the start of `bytes`. It may have any size: what it lacks is zero.
    pub fn parse(bytes: &[u8], order: ByteOrder) -> Option<Self> {
        let size = (order.u32(bytes, 4)? as usize).max(MIN_SIZE);
        let bytes = bytes.get(..size)?;
        let word = |offset| order.u64(bytes, offset).unwrap_or(0);
        // A big-endian compiler lays out bit fields from the top.
        let flags = if order == ByteOrder::Big { word(40).reverse_bits() } else { word(40) };
        Some(Self {
            size,
            kind: order.u32(bytes, 0)?,
            config: word(8),
            sample_type: word(24),
            read_format: word(32),
            sample_id_all: flags >> SAMPLE_ID_ALL_BIT & 1 == 1,
            write_backward: flags >> WRITE_BACKWARD_BIT & 1 == 1,
            defer_callchain: flags >> DEFER_CALLCHAIN_BIT & 1 == 1,
            clock_id: order.u32(bytes, 92).filter(|_| flags >> USE_CLOCKID_BIT & 1 == 1),
            branch_sample_type: word(72),
            regs_user: word(80),
            regs_intr: word(96),
        })
    }

    /// The id of the tracepoint on the machine that recorded, if this is one.
    pub fn tracepoint_id(&self) -> Option<u64> {
        (self.kind == TYPE_TRACEPOINT).then_some(self.config)
    }

    pub fn has_call_chains(&self) -> bool {
        self.sample_type & SAMPLE_CALLCHAIN != 0
    }

    /// Whether the event takes no samples, and is there for the other records that it brings.
    pub fn is_dummy(&self) -> bool {
        (self.kind, self.config) == (TYPE_SOFTWARE, SOFTWARE_DUMMY)
    }

    /// A name for an event that the file does not name.
    pub fn generic_name(&self) -> String {
        const HARDWARE: &str = "cycles instructions cache-references cache-misses branches \
            branch-misses bus-cycles stalled-cycles-frontend stalled-cycles-backend ref-cycles";
        const SOFTWARE: &str = "cpu-clock task-clock page-faults context-switches cpu-migrations \
            minor-faults major-faults alignment-faults emulation-faults dummy bpf-output \
            cgroup-switches";
        let (names, config) = match self.kind {
            // On a hybrid machine the high half says which kind of core.
            TYPE_HARDWARE => (HARDWARE, self.config as u32 as usize),
            TYPE_SOFTWARE => (SOFTWARE, self.config as usize),
            TYPE_TRACEPOINT => return format!("tracepoint:{}", self.config),
            TYPE_RAW => return format!("r{:x}", self.config),
            _ => ("", 0),
        };
        match names.split_whitespace().nth(config) {
            Some(name) => name.into(),
            None => format!("pmu{}:{:#x}", self.kind, self.config),
        }
    }
}
