//! What a JVM's events say about its pauses.

use tracemill_model::{Event, EventType, Value};

use super::Goal;

const MS: u64 = 1_000_000;
/// A collector with no target states a negative or a vast one.
const MAX_TARGET_NS: u64 = 86_400_000 * MS;

/// The starts of the names of the threads that work in a pause, in HotSpot 8 to 25. None is longer
/// than the 15 bytes that the kernel keeps of a name.
const WORKERS: [&str; 9] = [
    "VM Thread",
    "GC Thread#",
    "GC task thread#",
    "ParGC Thread#",
    "Gang worker#",
    "ZWorker",
    "XWorker",
    "RuntimeWorker#",
    "Shenandoah GC T",
];

pub fn is_worker(name: &[u8]) -> bool {
    WORKERS.iter().any(|start| name.starts_with(start.as_bytes()))
}

/// A young collection that would not fit gives up at once, with no event, and a full one follows.
pub fn takes_two_ids(collector: &str) -> bool {
    collector == "SerialOld"
}

pub fn tells_of_pauses(event_name: &str) -> bool {
    matches!(EventKind::named(event_name), Some(EventKind::Pause | EventKind::Collection))
}

#[derive(Clone, Copy)]
pub enum EventKind {
    Pause,
    Collection,
    Mmu,
    Configuration,
    SafepointBegin,
    SafepointEnd,
    VmOperation,
    AllocationStall,
    Information,
}

pub enum JvmEvent {
    /// The whole program is stopped.
    Pause {
        gc_id: Option<u64>,
        name: String,
    },
    /// A collection, which may have several pauses and work beside the program between them.
    Collection {
        gc_id: u64,
        collector: String,
        cause: Option<String>,
        pause_ns: u64,
    },
    /// The collector's own figure for the slice that ends now.
    Mmu {
        goal: Goal,
        gc_time_ns: u64,
    },
    Goal(Goal),
    /// The program's threads are being stopped, for the safepoint with this id.
    SafepointBegin(Option<u64>),
    SafepointEnd(Option<u64>),
    /// The JVM does some work, such as a collection or a thread dump, in the safepoint with this id.
    VmOperation(Option<u64>),
    /// One thread waits for memory.
    AllocationStall,
    /// The JVM's start time and process id.
    Identity([Option<u64>; 2]),
}

impl EventKind {
    pub fn of(event_type: &EventType) -> Option<Self> {
        Self::named(&event_type.name)
    }

    fn named(name: &str) -> Option<Self> {
        Some(match name.strip_prefix("com.oracle.").unwrap_or(name) {
            "jdk.GCPhasePause" => Self::Pause,
            "jdk.GarbageCollection" => Self::Collection,
            "jdk.G1MMU" => Self::Mmu,
            "jdk.GCConfiguration" => Self::Configuration,
            "jdk.SafepointBegin" => Self::SafepointBegin,
            "jdk.SafepointEnd" => Self::SafepointEnd,
            "jdk.ExecuteVMOperation" => Self::VmOperation,
            "jdk.ZAllocationStall" => Self::AllocationStall,
            "jdk.JVMInformation" => Self::Information,
            _ => return None,
        })
    }

    /// What `event` says, and how long that lasted.
    pub fn read(self, event: &Event<'_>) -> Option<(JvmEvent, u64)> {
        // A recording that was converted to CTF has a variant for each time that may be absent.
        let number = |name| match event.get(name)? {
            Value::Variant(option) => option.iter().next()?.1.as_u64(),
            value => value.as_u64(),
        };
        let text = |name| Some(event.get(name)?.as_str()?.into_owned());
        let decoded = match self {
            Self::Pause => JvmEvent::Pause {
                gc_id: number("gcId"),
                name: text("name").unwrap_or_else(|| "GC Pause".into()),
            },
            Self::Collection => JvmEvent::Collection {
                gc_id: number("gcId")?,
                collector: text("name")?,
                cause: text("cause"),
                pause_ns: number("sumOfPauses")?,
            },
            Self::Mmu => {
                // JDK 9 has another name for the target.
                let max_gc_time_ns = number("pauseTarget").or_else(|| number("maxGcTime"))?;
                // The default slice is 1 ms more than the target, which rounding can take away.
                let time_slice_ns = number("timeSlice")?.max(max_gc_time_ns.saturating_add(MS));
                JvmEvent::Mmu {
                    goal: Goal { max_gc_time_ns, time_slice_ns },
                    gc_time_ns: number("gcTime")?,
                }
            }
            Self::Configuration => {
                let max_gc_time_ns =
                    number("pauseTarget").filter(|ns| (1..MAX_TARGET_NS).contains(ns))?;
                JvmEvent::Goal(Goal { max_gc_time_ns, time_slice_ns: max_gc_time_ns + MS })
            }
            Self::SafepointBegin => JvmEvent::SafepointBegin(number("safepointId")),
            Self::SafepointEnd => JvmEvent::SafepointEnd(number("safepointId")),
            Self::VmOperation => {
                // Others, such as handshakes, run beside the program.
                (number("safepoint")? != 0).then(|| JvmEvent::VmOperation(number("safepointId")))?
            }
            Self::AllocationStall => JvmEvent::AllocationStall,
            Self::Information => JvmEvent::Identity(["jvmStartTime", "pid"].map(number)),
        };
        Some((decoded, number("duration").unwrap_or(0)))
    }
}
