//! Where a field stands in its event, and how its length or option was declared.

use std::ops::RangeInclusive;

/// The parts of an event, outermost first. They are CTF's; other formats use the last three.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Scope {
    /// Identifies the packet that holds the event.
    PacketHeader,
    /// Shared by the events of a packet.
    PacketContext,
    /// Identifies the event.
    Header,
    /// Added by the recorder to every event, such as the members of a perf sample.
    CommonContext,
    /// Added by the tracer to this type, such as `common_pid`.
    SpecificContext,
    /// What the event is about.
    #[default]
    Payload,
}

/// Where a field's length or choice came from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Link {
    /// It always has this many elements or bytes, though they are not stored in place.
    Count(u64),
    /// An earlier field has its number of elements or bytes.
    Length(Location),
    /// An earlier field chooses its option, by these values for each.
    Selector(Location, Vec<Vec<RangeInclusive<i128>>>),
}

/// The way to a field.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Default)]
pub struct Location {
    /// Where the way starts.
    pub scope: Scope,
    /// Names of members. An array stands for its current element, and a variant for its option.
    pub path: Vec<String>,
}
