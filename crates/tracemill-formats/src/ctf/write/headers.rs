//! The fields that the writer itself sets in packets and events. [`super::stream`] fills them in
//! this order.

use tracemill_model::{Radix, Scope};

use super::fields::unsigned;
use crate::ctf::conventions::CPU;
use crate::ctf::metadata::{Class, Length, Member, Number, Role};

const FIELDS: [(Scope, Role, u64, &str); 12] = [
    (
        Scope::PacketHeader,
        Role::Magic,
        32,
        "Set by the converter when it opens a packet. Always 0xc1fc1fc1.",
    ),
    (
        Scope::PacketHeader,
        Role::Uuid,
        128,
        "Set by the converter when it opens a packet: the UUID of this trace, which is new.",
    ),
    (
        Scope::PacketHeader,
        Role::StreamClass,
        64,
        "Set by the converter when it opens a packet: the id of the stream declaration that describes it.",
    ),
    (
        Scope::PacketHeader,
        Role::Stream,
        64,
        "Set by the converter when it opens a packet. It tells apart the streams of one declaration, each of which has a file. Where the source's time stepped back, a new stream begins.",
    ),
    (
        Scope::PacketContext,
        Role::Timestamp,
        64,
        "Set by the converter when it opens the packet: the time of its first event or, next to a loss, where the loss begins or ends.",
    ),
    (
        Scope::PacketContext,
        Role::EndTimestamp,
        64,
        "Set by the converter when it closes the packet: the time of its last event or, next to a loss, where the loss begins or ends.",
    ),
    (
        Scope::PacketContext,
        Role::ContentLength,
        64,
        "Set by the converter when it closes the packet: its bits up to the end of its last event.",
    ),
    (
        Scope::PacketContext,
        Role::TotalLength,
        64,
        "Set by the converter when it closes the packet: its bits, rounded up to whole bytes.",
    ),
    (
        Scope::PacketContext,
        Role::Sequence,
        64,
        "Set by the converter when it closes the packet. It counts the stream's packets from 0, and skips a number for each that the tracer lost, or for a loss of unknown size.",
    ),
    (
        Scope::PacketContext,
        Role::Discarded,
        64,
        "Set by the converter when it closes the packet: the events that the tracer has lost from this stream so far. A rise lies between the end of the packet before and the end of this one.",
    ),
    (
        Scope::Header,
        Role::EventClass,
        32,
        "Set by the converter for each event: the id of its declaration.",
    ),
    (
        Scope::Header,
        Role::Timestamp,
        64,
        "Read from the clock by the tracer when the event happened, and kept whole by the converter.",
    ),
];

/// Our members of `scope`, for a stream that is stamped by `clock` if it has one.
pub fn members(scope: Scope, clock: Option<&str>) -> Vec<Member> {
    let member = |&(_, role, bits, comment): &(Scope, Role, u64, &str)| {
        let clock = match role {
            Role::Timestamp | Role::EndTimestamp => Some(clock?.into()),
            _ => None,
        };
        let radix = if role == Role::Magic { Radix::Hexadecimal } else { Radix::Decimal };
        let class = match role {
            Role::Uuid => Class::Bytes {
                encoding: None,
                length: Some(Length::Fixed(bits / 8)),
                role: Some(role),
            },
            _ => Class::Number(Number { roles: vec![role], clock, radix, ..unsigned(bits) }),
        };
        let &(_, _, name, _) =
            Role::ALL.iter().find(|&&(known, of, ..)| (known, of) == (role, scope))?;
        Some(Member { name: name.into(), class, comment: Some(comment.into()) })
    };
    FIELDS.iter().filter(|(of, ..)| *of == scope).filter_map(member).collect()
}

pub fn cpu() -> Member {
    let comment =
        "Set by the converter when it opens the packet: the CPU that the tracer saw its events on.";
    Member { name: CPU.into(), class: Class::Number(unsigned(32)), comment: Some(comment.into()) }
}

/// `members` as they follow ours in a header.
pub fn kept(members: Vec<Member>) -> impl Iterator<Item = Member> {
    let comment =
        Some(String::from("Set by the tracer while it recorded, and copied by the converter."));
    members.into_iter().map(move |member| Member { comment: comment.clone(), ..member })
}
