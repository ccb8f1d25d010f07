//! Reads traces from any machine, and says why a thread was not running.
//!
//! [`open`] gives a [`Trace`]: an iterator over [`Batch`]es, each of which owns some thousands of
//! events in time order. An [`Event`] decodes a field only when it is asked for.
//!
//! ```
//! # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/noisy-neighbour.perf.data.zst");
//! let mut trace = tracemill::open(path)?;
//! let mut next_pid = tracemill::FieldHandle::new("next_pid");
//! let mut to_idle = 0;
//! for batch in &mut trace {
//!     for event in batch?.events() {
//!         // By name each time, or through a handle that looks the name up once per type.
//!         assert!(event.get("common_pid").is_some());
//!         to_idle += u32::from(next_pid.int(&event) == Some(0));
//!     }
//! }
//! assert!(to_idle > 0 && trace.is_complete());
//! # Ok::<(), tracemill::Error>(())
//! ```
//!
//! [`Batch::items`] has the losses and the context updates too. A [`filter::Query`] chooses events
//! for a [`listing`] or to [`convert`]. The analyses are in [`sched`] and [`pauses`]:
//!
//! ```
//! # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/noisy-neighbour.perf.data.zst");
//! use tracemill::sched::{Latency, LatencyOptions};
//!
//! let latency = Latency::of(&mut tracemill::open(path)?, &LatencyOptions::default())?;
//! assert_eq!(latency.rows[0].group.name.as_deref(), Some("victim-0"));
//! # Ok::<(), tracemill::Error>(())
//! ```

pub mod convert;
mod open;

pub use open::{OpenOptions, open, read_symbols};
pub use tracemill_analysis::{Activity, Bucket, Gap, Series, Summary, Support};
pub use tracemill_formats::Input;
pub use tracemill_model::{
    Array, Batch, BuildId, ByteOrder, CgroupSettings, Clock, Context, CpuSet, Damage, Error, Event,
    EventType, Field, FieldHandle, FileId, Function, Int, IoLimit, Item, Kind, Label, Loss,
    LossUnit, Losses, Machine, Mapping, ModuleId, Packet, PassedOver, Policy, Pressure,
    PressureTotals, Quota, Radix, Reference, Resource, Result, SchedParams, Scope, Steal,
    StealReading, Struct, SymbolTable, Symbols, Task, Throttling, Trace, TraceInfo, Update, Value,
    View, printable,
};
pub use tracemill_symbols::{Frame, Symbolizer};

/// Scheduling: who ran, who waited for a CPU, for how long, and why.
pub mod sched {
    pub use tracemill_analysis::explain::{
        Check, CheckOptions, Finding, Limit, Metric, StackNames, Status,
    };
    pub use tracemill_analysis::sched::{
        Absent, Act, CgroupFigures, Coverage, Culprit, CutWait, Edge, Figures, Group, GroupBy,
        Latency, LatencyOptions, LatencyOrder, LatencyRow, MeterOptions, Moment, Part, RunRow,
        RunSummary, Script, Stall, Switch, Thread, Top, TopOptions, TopOrder, TopRow, Trigger,
        WaitKind, each_switch, short_cgroup,
    };

    /// Why threads were not running: the causes of their waits and of their blocked time, and a verdict for each victim.
    pub mod explain {
        pub use tracemill_analysis::explain::{
            AdviceCode, Basis, BlockedOn, BlockedShare, BlockedStall, Blocking, Candidate, Cause,
            Chain, Change, Comparison, Exhibits, ExplainOptions, Explanation, Frames, Gc, GcCause,
            GcChange, GcShare, Growth, Holder, Lane, Link, MOST_VICTIMS, Match, MeanPause,
            OffCpuProfile, OffCpuStack, Part, Profile, QuotaFinding, Rise, Root, RootCause, Share,
            Sleep, SleepState, SleepTime, Sleeps, Slice, SplitPause, StackTime, Stall, Stop,
            Stretch, ThreadTime, TimeSplit, Timeline, Verdict, Victim, Wait, Waits, WaitsScope,
            Waker,
        };
    }
}

/// A JVM's pauses or a thread's waits, and how much of the time they leave to the program.
pub mod pauses {
    pub use tracemill_analysis::pauses::{
        Curve, Difference, Goal, GoalReport, Lengths, MmuEvent, MmuTracker, OwnFigure, Pause,
        Pauses, PausesOptions, Point, Slice, Stretch,
    };
}

/// Events as lines: text, JSON, or the layouts of `perf script` and `babeltrace2`.
pub mod listing {
    pub use tracemill_formats::listing::{Format, Listed, Listing};
}

/// Running RTEMS targets, and the clocks of their records.
pub mod rtems {
    pub use tracemill_formats::rtems::{Target, Timebase, Until};
}

/// The running kernel: capture, record, monitor and replay. Only on Linux.
#[cfg(all(target_os = "linux", feature = "live"))]
pub mod live {
    pub use tracemill_live::{
        Capture, CaptureOptions, Counts, Ending, Flight, MetricsServer, Monitor, Played,
        RecordOptions, Recorded, Recorder, Replay, ReplayOptions, ReplayRow, Stopper, Target,
        tracepoints,
    };
}

/// Numbers as tracemill's messages and tables show them.
pub mod words {
    pub use tracemill_model::words::{counted, duration, grouped, percent, seconds};
}

/// How the program formats lines and writes files. This may change in any version.
#[doc(hidden)]
pub mod output {
    pub use tracemill_formats::Output;
    pub use tracemill_formats::convert::{Destination, OutputKind};
    pub use tracemill_formats::proto::Proto;
    pub use tracemill_model::{InputFile, Literal, Text};
}

/// Choosing events, threads and times.
pub mod filter {
    pub use tracemill_formats::Sieve;
    pub use tracemill_model::filter::{
        Expression, Identity, Query, Selection, Subject, Time, Window, parse_duration,
    };
}

#[cfg(all(doctest, target_os = "linux", feature = "live"))]
#[doc = include_str!("../../../docs/library.md")]
struct Manual;
