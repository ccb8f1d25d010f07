//! Record types and header flags, under perf's own names.

pub const LOST: u32 = 2;
pub const COMM: u32 = 3;
pub const EXIT: u32 = 4;
pub const FORK: u32 = 7;
pub const SAMPLE: u32 = 9;
pub const MMAP2: u32 = 10;
pub const LOST_SAMPLES: u32 = 13;
pub const SWITCH: u32 = 14;
pub const SWITCH_CPU_WIDE: u32 = 15;
pub const CGROUP: u32 = 19;
pub const CALLCHAIN_DEFERRED: u32 = 22;
pub const HEADER_ATTR: u32 = 64;
pub const HEADER_TRACING_DATA: u32 = 66;
pub const EVENT_TYPE: u32 = 65;
pub const FINISHED_ROUND: u32 = 68;
pub const ID_INDEX: u32 = 69;
pub const HEADER_FEATURE: u32 = 80;
pub const COMPRESSED: u32 = 81;

pub const MISC_KERNEL: u16 = 1;
pub const MISC_USER: u16 = 2;
pub const MISC_COMM_EXEC: u16 = 1 << 13;
pub const MISC_FORK_EXEC: u16 = 1 << 13;
pub const MISC_SWITCH_OUT: u16 = 1 << 13;
pub const MISC_SWITCH_OUT_PREEMPT: u16 = 1 << 14;
pub const MISC_LOST_SAMPLES_BPF: u16 = 1 << 15;

pub const CLOCK_MONOTONIC: u32 = 1;
