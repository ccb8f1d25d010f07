//! The kernel's interfaces, one a file. All the crate's `unsafe` is in `event`, `ring` and `sched`.

pub mod btf;
pub mod cgroup_files;
pub mod cgroupfs;
pub mod cpus;
pub mod event;
pub mod machine;
pub mod mounts;
pub mod process_files;
pub mod procfs;
pub mod refusal;
pub mod ring;
pub mod sched;
pub mod throttle_probes;
pub mod tracefs;

use rustix::time::{ClockId, clock_gettime};

pub fn clock_ns(clock: ClockId) -> u64 {
    let time = clock_gettime(clock);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// The time on the clock of the events.
pub fn now_ns() -> u64 {
    clock_ns(ClockId::Monotonic)
}
