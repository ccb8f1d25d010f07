//! Field classes: how a stream encodes each kind of value.

use std::ops::RangeInclusive;
use std::sync::Arc;

use tracemill_model::{ByteOrder, Label, Location, Radix, Scope};

use super::Position;

pub type Ranges = Vec<RangeInclusive<i128>>;

#[derive(Clone, Debug)]
pub enum Class {
    Number(Number),
    /// Text or bytes. With no length, text ends at a NUL.
    Bytes {
        encoding: Option<Encoding>,
        length: Option<Length>,
        role: Option<Role>,
    },
    Array {
        element: Box<Class>,
        length: Length,
        alignment: u64,
    },
    Struct(Struct),
    Variant(Variant),
}

#[derive(Clone, Debug)]
pub struct Number {
    /// `None` for LEB128.
    pub bits: Option<u64>,
    pub alignment: u64,
    pub order: ByteOrder,
    /// Whether its bits come in the opposite order to the usual one for its byte order.
    pub is_reversed: bool,
    pub signed: bool,
    pub radix: Radix,
    pub meaning: Meaning,
    pub roles: Vec<Role>,
    /// The clock that TSDL maps it to.
    pub clock: Option<String>,
}

#[derive(Clone, Debug)]
pub enum Meaning {
    Integer,
    /// An integer of which an array is text.
    Character,
    Enum(Arc<[Label]>),
    Flags(Arc<[Label]>),
    Bool,
    Float,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Encoding {
    /// Bytes in a code unit: 1, 2 or 4.
    pub unit: u8,
    pub order: ByteOrder,
}

#[derive(Clone, Debug)]
pub enum Length {
    Fixed(u64),
    Of(Reference),
}

#[derive(Clone, Debug, Default)]
pub struct Struct {
    pub members: Vec<Member>,
    /// The least alignment; its members may ask for more.
    pub alignment: u64,
    /// Tells TSDL's structures apart, so that a name can be bound where it is written.
    pub identity: usize,
}

#[derive(Clone, Debug)]
pub struct Member {
    pub name: String,
    pub class: Class,
    /// What to say of it in metadata that we write.
    pub comment: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Variant {
    pub selector: Reference,
    pub options: Vec<Member>,
    /// The values that choose each option. TSDL leaves them to the selector's labels, and CTF 2
    /// to the truth of an optional field's selector.
    pub ranges: Option<Vec<Ranges>>,
    /// Whether any other value means that nothing is present.
    pub is_optional: bool,
}

/// A field that another depends on.
#[derive(Clone, Debug)]
pub struct Reference {
    pub start: Start,
    pub path: Vec<String>,
    pub position: Position,
}

/// Where a [`Reference`]'s path starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    /// Every reference has this once it is resolved.
    Root(Scope),
    /// So many structures out from the one that holds the reference.
    Parent(usize),
    /// The enclosing structure with this identity.
    Struct(usize),
    /// The innermost structure, or else the latest scope, that has the name.
    Nearest,
}

/// What a field says about its packet or its event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Magic,
    Uuid,
    StreamClass,
    Stream,
    TotalLength,
    ContentLength,
    Timestamp,
    EndTimestamp,
    Discarded,
    Sequence,
    EventClass,
}

impl Role {
    /// Each role with its scope, the name of its field in TSDL, and its name in CTF 2.
    pub const ALL: [(Self, Scope, &str, &str); 12] = {
        use Scope::{Header, PacketContext as Context, PacketHeader as Packet};
        [
            (Self::Magic, Packet, "magic", "packet-magic-number"),
            (Self::Uuid, Packet, "uuid", "metadata-stream-uuid"),
            (Self::StreamClass, Packet, "stream_id", "data-stream-class-id"),
            (Self::Stream, Packet, "stream_instance_id", "data-stream-id"),
            (Self::TotalLength, Context, "packet_size", "packet-total-length"),
            (Self::ContentLength, Context, "content_size", "packet-content-length"),
            (Self::Timestamp, Context, "timestamp_begin", "default-clock-timestamp"),
            (Self::EndTimestamp, Context, "timestamp_end", "packet-end-default-clock-timestamp"),
            (
                Self::Discarded,
                Context,
                "events_discarded",
                "discarded-event-record-counter-snapshot",
            ),
            (Self::Sequence, Context, "packet_seq_num", "packet-sequence-number"),
            (Self::EventClass, Header, "id", "event-record-class-id"),
            (Self::Timestamp, Header, "timestamp", "default-clock-timestamp"),
        ]
    };
}

impl Encoding {
    pub const UTF8: Self = Self { unit: 1, order: ByteOrder::Little };
}

impl Number {
    /// An unsigned decimal integer that starts on a byte.
    pub fn new(bits: Option<u64>, order: ByteOrder) -> Self {
        Self {
            bits,
            alignment: 8,
            order,
            is_reversed: false,
            signed: false,
            radix: Radix::Decimal,
            meaning: Meaning::Integer,
            roles: Vec::new(),
            clock: None,
        }
    }

    /// The values that it can hold, or those of 64 bits if it is wider.
    pub fn range(&self) -> RangeInclusive<i128> {
        let count = 1i128 << self.bits.unwrap_or(64).min(64);
        if self.signed { -count / 2..=count / 2 - 1 } else { 0..=count - 1 }
    }
}

impl Member {
    pub fn new(name: impl Into<String>, class: Class) -> Self {
        Self { name: name.into(), class, comment: None }
    }
}

impl Reference {
    pub fn to(Location { scope, path }: Location) -> Self {
        Self { start: Start::Root(scope), path, position: Position::default() }
    }

    /// Where a resolved reference leads.
    pub fn location(&self) -> Location {
        let Start::Root(scope) = self.start else { unreachable!("the metadata is resolved") };
        Location { scope, path: self.path.clone() }
    }
}

impl Struct {
    /// What its start is aligned to, in bits.
    pub fn alignment(&self) -> u64 {
        let members = self.members.iter().map(|member| member.class.alignment());
        members.fold(self.alignment.max(1), u64::max)
    }
}

impl Class {
    /// What its start is aligned to, in bits. A variant's option aligns itself.
    pub fn alignment(&self) -> u64 {
        match self {
            Self::Number(number) => number.alignment,
            Self::Bytes { .. } => 8,
            Self::Array { element, alignment, .. } => element.alignment().max(*alignment),
            Self::Struct(members) => members.alignment(),
            Self::Variant(_) => 1,
        }
    }

    /// The classes directly inside it.
    pub fn children(&self) -> impl Iterator<Item = &Self> {
        let (members, element) = match self {
            Self::Struct(Struct { members, .. }) => (&members[..], None),
            Self::Variant(variant) => (&variant.options[..], None),
            Self::Array { element, .. } => (&[][..], Some(&**element)),
            _ => (&[][..], None),
        };
        members.iter().map(|member| &member.class).chain(element)
    }

    /// Calls `visit` with it and with every class inside it.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Self)) {
        visit(self);
        self.children().for_each(|child| child.walk(visit));
    }

    /// The field that gives its length or chooses its option.
    pub fn reference(&self) -> Option<&Reference> {
        match self {
            Self::Bytes { length: Some(Length::Of(reference)), .. }
            | Self::Array { length: Length::Of(reference), .. }
            | Self::Variant(Variant { selector: reference, .. }) => Some(reference),
            _ => None,
        }
    }

    /// Whether it or a class inside it has `role`.
    pub fn has_role(&self, role: Role) -> bool {
        matches!(self, Self::Number(number) if number.roles.contains(&role))
            || self.children().any(|child| child.has_role(role))
    }
}

/// Keeps aliases of aliases from unfolding into more than memory or the stack can hold.
#[derive(Debug, Default)]
pub struct Budget(usize);

impl Budget {
    /// A kernel trace with every event and system call has some 15,000.
    pub const MAX_CLASSES: usize = 500_000;
    pub const MAX_DEPTH: usize = 64;

    pub fn spend(&mut self, classes: usize) -> Result<(), String> {
        self.0 += classes;
        match self.0 > Self::MAX_CLASSES {
            true => Err(format!("it has more than the limit of {} fields", Self::MAX_CLASSES)),
            false => Ok(()),
        }
    }

    pub fn check_depth(depth: usize) -> Result<(), String> {
        match depth > Self::MAX_DEPTH {
            true => Err(format!("types are nested deeper than the limit of {}", Self::MAX_DEPTH)),
            false => Ok(()),
        }
    }

    /// A copy of `class`, for use `depth` levels down.
    pub fn copy(&mut self, class: &Class, depth: usize) -> Result<Class, String> {
        self.measure(class, depth)?;
        Ok(class.clone())
    }

    pub fn measure(&mut self, class: &Class, depth: usize) -> Result<(), String> {
        Self::check_depth(depth)?;
        // A long name is copied too, so it costs what that many bytes of classes would.
        let names = match class {
            Class::Struct(Struct { members, .. })
            | Class::Variant(Variant { options: members, .. }) => {
                members.iter().map(|member| member.name.len()).sum()
            }
            _ => 0,
        };
        self.spend(1 + names / size_of::<Class>())?;
        class.children().try_for_each(|child| self.measure(child, depth + 1))
    }
}
