//! Time for which a hypervisor kept a virtual CPU from running.

/// How much of a stretch of time the hypervisor took from a CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Steal {
    /// The time that it took. The kernel reports it in steps of 10 ms.
    pub steal_ns: u64,
    /// The length of the stretch, which is never 0.
    pub of_ns: u64,
}

/// One reading of a CPU's steal time in `/proc/stat`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StealReading {
    /// The total since the machine started.
    pub total_ns: u64,
    /// When it was read, on the recorder's clock.
    pub at_ns: u64,
}

impl Steal {
    pub(super) fn between(first: StealReading, last: StealReading) -> Option<Self> {
        let of_ns = last.at_ns.checked_sub(first.at_ns).filter(|&ns| ns > 0)?;
        Some(Self { steal_ns: last.total_ns.checked_sub(first.total_ns)?.min(of_ns), of_ns })
    }
}
