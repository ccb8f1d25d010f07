//! The framing of records, and their kinds.

use tracemill_model::ByteOrder;

macro_rules! kinds {
    ($($number:literal $name:ident)*) => {
        #[allow(dead_code, reason = "some kinds are only ever counted, by name")]
        pub(super) mod kind {
            $(pub const $name: u32 = $number;)*
        }

        /// perf's name for a kind of record.
        pub(super) fn kind_name(kind: u32) -> Option<&'static str> {
            match kind {
                $($number => Some(stringify!($name)),)*
                _ => None,
            }
        }
    };
}

kinds! {
    0 TRACEMILL_NOTE 1 MMAP 2 LOST 3 COMM 4 EXIT 5 THROTTLE 6 UNTHROTTLE 7 FORK 8 READ 9 SAMPLE 10 MMAP2 11 AUX
    12 ITRACE_START 13 LOST_SAMPLES 14 SWITCH 15 SWITCH_CPU_WIDE 16 NAMESPACES 17 KSYMBOL
    18 BPF_EVENT 19 CGROUP 20 TEXT_POKE 21 AUX_OUTPUT_HW_ID 22 CALLCHAIN_DEFERRED

    64 ATTR 65 EVENT_TYPE 66 TRACING_DATA 67 BUILD_ID 68 FINISHED_ROUND 69 ID_INDEX
    70 AUXTRACE_INFO 71 AUXTRACE 72 AUXTRACE_ERROR 73 THREAD_MAP 74 CPU_MAP 75 STAT_CONFIG 76 STAT
    77 STAT_ROUND 78 EVENT_UPDATE 79 TIME_CONV 80 FEATURE 81 COMPRESSED 82 FINISHED_INIT
    83 COMPRESSED2 84 BPF_METADATA

    32769 SIMPLEPERF_KERNEL_SYMBOL 32770 SIMPLEPERF_DSO 32771 SIMPLEPERF_SYMBOL
    32772 SIMPLEPERF_SPLIT 32773 SIMPLEPERF_SPLIT_END 32774 SIMPLEPERF_EVENT_ID
    32775 SIMPLEPERF_CALLCHAIN 32776 SIMPLEPERF_UNWINDING_RESULT 32777 SIMPLEPERF_TRACING_DATA
    32778 SIMPLEPERF_DEBUG
}

/// Kinds from here on are the recorder's own, and have no `sample_id` trailer.
pub(super) const FIRST_RECORDER_KIND: u32 = 64;
pub(super) const HEADER_SIZE: usize = 8;

/// Whether records of this kind hold measurements that this reader passes over.
pub(super) fn is_skipped(kind: u32) -> bool {
    use kind::*;
    kind_name(kind).is_none() || matches!(kind, READ | AUXTRACE | STAT | SIMPLEPERF_CALLCHAIN)
}

/// One whole record.
#[derive(Clone, Copy, Debug)]
pub(super) struct Record<'a> {
    pub kind: u32,
    pub misc: u16,
    /// The header, the body, and any payload that follows outside the header's size.
    pub bytes: &'a [u8],
    /// The size that the header states.
    pub size: usize,
}

/// What is at some position of the data.
pub(super) enum Frame<'a> {
    Whole(Record<'a>),
    /// The bytes end first. The record has at least this many.
    Partial {
        length: u64,
    },
    /// No record starts here.
    Invalid,
}

impl<'a> Record<'a> {
    /// The record at the start of `bytes`.
    pub fn frame(bytes: &'a [u8], order: ByteOrder) -> Frame<'a> {
        let header = order.u32(bytes, 0).zip(order.u16(bytes, 4)).zip(order.u16(bytes, 6));
        let Some(((kind, misc), size)) = header else {
            return Frame::Partial { length: HEADER_SIZE as u64 };
        };
        let size = match kind {
            1..=255 => usize::from(size),
            // simpleperf's own records keep the high half of their size in `misc`.
            0x8001..=0x80ff => usize::from(misc) << 16 | usize::from(size),
            _ => 0,
        };
        if size < HEADER_SIZE {
            return Frame::Invalid;
        }
        let Some(stated) = bytes.get(..size) else { return Frame::Partial { length: size as u64 } };
        let outside = match kind {
            kind::AUXTRACE => order.u64(stated, HEADER_SIZE),
            // perf puts the data after a short record; simpleperf puts it inside.
            kind::TRACING_DATA if size <= 16 => order.u32(stated, HEADER_SIZE).map(u64::from),
            _ => None,
        };
        let length = outside.unwrap_or(0).saturating_add(size as u64);
        match usize::try_from(length).ok().and_then(|length| bytes.get(..length)) {
            Some(bytes) => Frame::Whole(Self { kind, misc, bytes, size }),
            None => Frame::Partial { length },
        }
    }

    /// What follows the header.
    pub fn body(&self) -> &'a [u8] {
        &self.bytes[HEADER_SIZE..]
    }
}
