//! What a trace says about itself.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use serde::Serialize;

use crate::dialect::Tool;
use crate::window::Window;

/// Two recordings of one boot disagree on when their clock began by as much as the wall clock
/// was adjusted between them. A reboot moves that origin by far more.
const SAME_BOOT_NS: u128 = 1_000_000_000;

/// Everything about one trace but its items. It is complete once the last batch has been read.
#[derive(Clone, Debug, Default, Serialize)]
pub struct TraceInfo {
    /// The file or folder, as the user named it.
    pub path: String,
    /// Its absolute path, if it was opened by one. That need not be text.
    #[serde(skip)]
    pub file: Option<PathBuf>,
    /// The format's short name, such as `perf`.
    pub format: &'static str,
    /// How the format was used: byte order, compression and the like.
    pub variant: String,
    /// The machine that recorded.
    pub machine: Machine,
    /// The program that recorded.
    #[doc(hidden)]
    #[serde(skip)]
    pub tool: Tool,
    /// What the times mean.
    pub clock: Clock,
    /// How much of the machine the recording could see.
    pub view: View,
    /// Whether an event may be listed after one with a later time, as after a reboot.
    #[serde(skip)]
    pub may_step_back: bool,
    /// Whether no CPU's events can be left out unnoticed, so that a CPU with none had none.
    #[serde(skip)]
    pub has_every_cpu: bool,
    /// Whether it may have both call chains and the mappings to name them by.
    #[serde(skip)]
    pub has_call_chains: bool,
    /// If each CPU has streams of its own: when they begin and end. An end that is known to be
    /// whole is that of [`Window::ALL`].
    #[serde(skip)]
    pub stream_spans: BTreeMap<u32, Window>,
    /// How many records of each kind there are besides events.
    pub records: BTreeMap<String, u64>,
    /// Those of `records` that hold data which is not decoded.
    pub skipped_records: BTreeMap<String, u64>,
    /// Event types whose fields cannot be decoded, because the trace does not describe them.
    pub undescribed_types: Vec<String>,
    /// What is broken or missing. Empty means that the trace is whole.
    pub damage: Vec<Damage>,
    /// How many more places are damaged than `damage` has room for.
    pub unlisted_damage: u64,
    /// What makes its figures doubtful, though it is whole.
    pub warnings: Vec<String>,
    /// The events that were left out because of [`Trace::narrow`](crate::Trace::narrow).
    #[serde(skip)]
    pub passed_over: PassedOver,
}

/// A file, folder or stream that a result is made from. An output must not replace it, or be more
/// readable than it.
#[doc(hidden)]
#[derive(Clone, Debug, Default)]
pub struct InputFile {
    /// As the user named it.
    pub name: String,
    /// Its absolute path, if it was opened by one.
    pub path: Option<PathBuf>,
}

/// Events that a reader counted and did not yield.
#[derive(Clone, Debug, Default)]
pub struct PassedOver {
    /// How many there are of each name.
    pub counts: BTreeMap<String, u64>,
    /// From the earliest event of the trace to the latest, left out or not.
    pub span: Option<Window>,
}

/// The machine that recorded a trace, as far as the trace says.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Machine {
    /// Its host name.
    pub host: Option<String>,
    /// Its kernel release.
    pub kernel: Option<String>,
    /// Its architecture.
    pub arch: Option<String>,
    /// How many CPUs were online.
    pub cpus: Option<u32>,
    /// The recording program and its version.
    pub recorder: Option<String>,
    /// The recorder's command line.
    pub command: Option<String>,
}

/// What a trace's times count.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Clock {
    /// The clock's name, such as `CLOCK_MONOTONIC`.
    pub name: String,
    /// Ticks in a second.
    pub frequency_hz: u64,
    /// The wall-clock time at which the clock read zero, from the Unix epoch, if the trace says.
    pub origin_ns: Option<i128>,
    /// What counts, from what origin, and how ticks became nanoseconds.
    pub description: String,
}

impl Clock {
    /// Whether `other` is known to be this clock counting from another moment, as after a reboot.
    pub fn was_restarted(&self, other: &Self) -> bool {
        let origins = self.origin_ns.zip(other.origin_ns).filter(|_| self.name == other.name);
        origins.is_some_and(|(one, other)| one.abs_diff(other) >= SAME_BOOT_NS)
    }

    /// The wall-clock time of a reading of this clock, if its origin is known.
    pub fn wall_time(&self, time_ns: u64) -> Option<jiff::Timestamp> {
        jiff::Timestamp::from_nanosecond(self.origin_ns? + i128::from(time_ns)).ok()
    }
}

impl TraceInfo {
    /// A phrase for each kind of record that was passed over, and so not `done`.
    pub fn skipped(&self, done: &str) -> impl Iterator<Item = String> {
        self.skipped_records.iter().map(move |(kind, &count)| {
            format!("{} not {done}", crate::words::counted(count, &format!("{kind} record")))
        })
    }
}

/// How much of the machine a recording could see. Nothing marks what a narrower view missed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case", tag = "of", content = "cpus")]
pub enum View {
    /// Every CPU, whoever ran; or the trace does not say otherwise.
    #[default]
    Machine,
    /// Only these CPUs.
    Cpus(Vec<u32>),
    /// Only the moments when a member of certain cgroups was running.
    Cgroups,
    /// Only the moments when certain threads were running.
    Threads,
    /// Only the events that met a condition, when it was converted from another trace.
    Filtered,
    /// Only what one program, such as a JVM, says of itself. Its thread ids are those of its own
    /// pid namespace, and what it loses is no loss of the kernel's.
    Program,
}

/// One of the buffers in which a tracer wrote its events.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Packet {
    /// The name of its file, or of its stream where one file holds several.
    pub stream: String,
    /// Where it starts there.
    pub offset: u64,
    /// The CPU that wrote it.
    pub cpu: Option<u32>,
    /// Its bytes, padding included.
    pub size: u64,
    /// Its bytes up to the end of its last event, its header included.
    pub data_size: u64,
    /// When it was opened.
    pub begin_ns: Option<u64>,
    /// When it was closed.
    pub end_ns: Option<u64>,
    /// The events lost since the packet before; `None` if the trace does not say how many.
    pub lost_events: Option<u64>,
    /// The same for whole packets, those that the tracer calls corrupt included.
    pub lost_packets: Option<u64>,
}

/// A part of a trace that is broken or missing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Damage {
    /// The file that it is in.
    pub path: String,
    /// Where it starts, in bytes of uncompressed input.
    pub offset: u64,
    /// What is wrong, what that costs, and any remedy.
    pub problem: String,
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: at byte {}: {}", self.path, self.offset, self.problem)
    }
}
