//! The kernel's count of the time for which a cgroup was stalled (PSI).

/// What a cgroup can be short of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    /// `cpu.pressure`.
    Cpu,
    /// `memory.pressure`.
    Memory,
    /// `io.pressure`.
    Io,
}

/// One reading of a pressure file. The totals run from when the cgroup was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PressureTotals {
    /// Time in which some thread was stalled.
    pub some_ns: u64,
    /// Time in which all that were not idle were. `cpu.pressure` has it from Linux 5.13.
    pub full_ns: Option<u64>,
}

/// The first and the latest reading of each of a cgroup's pressure files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pressure {
    /// `cpu.pressure`.
    pub cpu: Option<(PressureTotals, PressureTotals)>,
    /// `memory.pressure`.
    pub memory: Option<(PressureTotals, PressureTotals)>,
    /// `io.pressure`.
    pub io: Option<(PressureTotals, PressureTotals)>,
}

impl Pressure {
    pub(super) fn add(&mut self, resource: Resource, totals: PressureTotals) {
        let readings = match resource {
            Resource::Cpu => &mut self.cpu,
            Resource::Memory => &mut self.memory,
            Resource::Io => &mut self.io,
        };
        readings.get_or_insert((totals, totals)).1 = totals;
    }
}
