//! Why a trace cannot show something, and what would.

use tracemill_model::dialect::Tool;

/// Why a figure is absent.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Absence {
    Filtered,
    /// A recording of some threads, or of a cgroup, and which of the others' events it lacks.
    Others {
        is_cgroup: bool,
        lacks: Option<Outside>,
    },
    /// So many switches are missing, and this share of all, that the rest are a sample.
    Switches(u64, f64),
    SomeCpus,
    Cpu(usize),
    Wakeups,
    Interrupts,
    /// Its producer never records what it takes, in the words of its dialect.
    Declared(&'static str),
    Everything,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Outside {
    Wakeups,
    SwitchesIn,
}

/// A reason, with what to do about it if anything helps.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Reason(pub Absence, pub Option<Remedy>);

/// What a recording needs, for the user of the tool that made it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Remedy(pub Tool, pub Need);

#[derive(Clone, Copy, Debug)]
pub(crate) enum Need {
    LargerBuffers,
    WholeMachine,
    WholeCopy,
    /// Events are missing, and nothing says whether files were cut or never recorded.
    WholeCopyOrMachine,
    /// All that is missing comes before this time.
    LaterStart(u64),
    Switches,
    Wakeups,
    Interrupts,
    Cgroups,
    Timers,
    /// More periods of a quota than fit in a recording of this length.
    MorePeriods(u64),
    Declared(&'static str),
}

/// Why no switch could be followed.
#[derive(Clone, Copy, Debug)]
pub(crate) enum NoSwitches {
    NoFormats,
    NoClock {
        is_trace_cmd: bool,
    },
    Damaged,
    /// It is from `perf record --off-cpu`.
    OnlyOffCpuSums,
    NoneInWindow,
    Quiet,
    NotRecorded(Tool),
}
