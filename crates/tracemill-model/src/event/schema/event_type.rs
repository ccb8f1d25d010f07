//! What all events of one name have in common.

use std::fmt;
use std::sync::Arc;

use wildmatch::WildMatch;

use super::{Accesses, Anchor, ByteOrder, EventClass, Field, Int, Kind, Scope};
use crate::dialect::{Dialect, TaskStates};
use crate::{Event, Symbols, Text};

/// The name and layout of a kind of event.
#[derive(Clone, Debug, Default)]
pub struct EventType {
    /// The full name, such as `sched:sched_switch`.
    pub name: String,
    /// The named fields, in the trace's order.
    pub fields: Vec<Field>,
    /// The fields that mean the same in every format.
    #[doc(hidden)]
    pub roles: Roles,
    /// How the producer wants the payload shown, if it says and that can be done.
    #[doc(hidden)]
    pub template: Option<Arc<dyn Template>>,
    /// Whether these events carry no time.
    pub untimed: bool,
    /// Whether the recorder adds these by itself, as perf does its switch records. Analyses use
    /// them, but they are not counted as events, and are listed only when asked for by name.
    pub auxiliary: bool,
    /// How the scheduler analyses are to read it. With none, they pass it over.
    #[doc(hidden)]
    pub dialect: Option<Dialect>,
    /// For a switch, what its `prev_state` means.
    #[doc(hidden)]
    pub task_states: Option<Arc<dyn TaskStates>>,
    /// For a soft interrupt, the name of each `vec` that is known.
    #[doc(hidden)]
    pub softirq_names: Vec<Option<String>>,
    /// What else the trace declares of it, in a format that describes itself.
    #[doc(hidden)]
    pub class: Option<EventClass>,
    /// Short cuts to the fields.
    #[doc(hidden)]
    pub accesses: Accesses,
}

/// Where a type keeps the values that have an accessor on [`Event`].
#[derive(Clone, Debug, Default)]
pub struct Roles {
    /// The running thread; negative if unknown.
    pub tid: Option<Field>,
    /// The running thread's process; negative if unknown.
    pub pid: Option<Field>,
    /// The id of the running thread's cgroup.
    pub cgroup: Option<Field>,
    /// The clock's raw reading, where that is not the time in nanoseconds.
    pub ticks: Option<Field>,
    /// The call chain: an array of addresses, innermost first.
    pub call_chain: Option<Field>,
    /// The registers that hold the arguments of a system call.
    pub syscall_args: Option<SyscallArgs>,
    /// Left at its default by a reader, and worked out by the [`Registry`](super::Registry).
    pub short_cuts: ShortCuts,
}

/// Where the first three arguments of a system call are.
#[derive(Clone, Debug)]
pub struct SyscallArgs {
    /// Registers of 64 bits.
    pub registers: Field,
    /// Their byte order.
    pub order: ByteOrder,
    /// The index of each argument among them.
    pub indices: [u8; 3],
}

/// The offsets of the roles that are read for nearly every event, if they are little-endian and
/// where a perf sample or a CTF context has them.
#[derive(Clone, Copy, Debug, Default)]
pub struct ShortCuts {
    /// From the start of the record, or else of the payload.
    pub(crate) tid: Option<u16>,
    pub(crate) pid: Option<u16>,
    pub(crate) are_in_payload: bool,
    /// From the end of the payload.
    pub(crate) cgroup: Option<u16>,
}

impl Roles {
    pub(super) fn find_short_cuts(&mut self) {
        let are_in_payload = matches!(self.tid, Some(Field { anchor: Anchor::Payload, .. }));
        let offset = |field: &Option<Field>, is_in_trailer: bool, wanted: Int| {
            let Field { anchor, offset, kind: Kind::Int(int), .. } = field.as_ref()? else {
                return None;
            };
            let is_placed = match anchor {
                Anchor::Record => !is_in_trailer && !are_in_payload,
                Anchor::Payload => !is_in_trailer && are_in_payload,
                _ => is_in_trailer && matches!(anchor, Anchor::Trailer),
            };
            u16::try_from(*offset).ok().filter(|_| is_placed && *int == wanted)
        };
        let (id, word) =
            (Int::new(4, true, ByteOrder::Little), Int::new(8, false, ByteOrder::Little));
        self.short_cuts = ShortCuts {
            tid: offset(&self.tid, false, id),
            pid: offset(&self.pid, false, id),
            are_in_payload,
            cgroup: offset(&self.cgroup, true, word),
        };
    }
}

/// A producer's own way of showing a payload, such as the kernel's `print fmt`.
pub trait Template: fmt::Debug + Send + Sync {
    /// Appends the payload of `event`. `None` if this event cannot be shown so; the caller then
    /// removes whatever was appended.
    fn write(&self, event: &Event<'_>, symbols: &Symbols, out: &mut Text) -> Option<()>;

    /// The word shown when the integer `field` holds `value`, such as `R+` for a `prev_state`.
    fn label(&self, field: &str, value: i64) -> Option<String>;
}

impl EventType {
    /// The field called `name`, from the innermost scope that has one.
    pub fn field(&self, name: &str) -> Option<&Field> {
        self.field_index(name).map(|index| &self.fields[index])
    }

    pub(crate) fn field_index(&self, name: &str) -> Option<usize> {
        let named = self.fields.iter().enumerate().filter(|(_, field)| field.name == name);
        named.min_by_key(|(_, field)| std::cmp::Reverse(field.scope)).map(|(index, _)| index)
    }

    /// The fields of the payload.
    pub fn payload(&self) -> impl Iterator<Item = &Field> {
        self.fields.iter().filter(|field| field.scope == Scope::Payload)
    }

    /// Whether `glob` matches the name, with or without its subsystem or its Java package.
    pub fn is_named(&self, glob: &str) -> bool {
        let (glob, last) = (WildMatch::new(glob), self.name.rsplit('.').next().unwrap_or_default());
        [&self.name, self.short_name(), last].into_iter().any(|name| glob.matches(name))
    }

    /// The name without its subsystem: `sched_switch` for `sched:sched_switch`.
    pub fn short_name(&self) -> &str {
        self.name.split_once(':').map_or(&self.name, |(_, rest)| rest)
    }
}
