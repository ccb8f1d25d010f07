//! Why a packet or an event cannot be decoded.

use std::fmt;

use super::MAX_EVENT_BYTES;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The input would have to reach at least to this bit.
    Short(u64),
    TooLarge,
    NegativeLength,
    WideInteger,
    MixedOrder,
    /// Whether the selector is negative, and its magnitude.
    NoOption(bool, u64),
    UnknownEvent(u64),
    EmptyEvent,
    Magic(u64),
    ForeignUuid,
    UnknownStreamClass(u64),
    OtherStreamClass(u64),
    Sizes,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Short(_) => f.write_str("an event runs past the end of its packet"),
            Self::TooLarge => {
                write!(f, "a record is larger than the limit of {MAX_EVENT_BYTES} bytes")
            }
            Self::NegativeLength => f.write_str("a length is negative"),
            Self::WideInteger => f.write_str("a variable-length integer does not fit 64 bits"),
            Self::MixedOrder => f.write_str("the byte order changes inside a byte"),
            Self::NoOption(is_negative, magnitude) => {
                write!(
                    f,
                    "a variant has no option for {}{magnitude}",
                    if is_negative { "-" } else { "" }
                )
            }
            Self::UnknownEvent(id) => write!(f, "the metadata has no event with the id {id}"),
            Self::EmptyEvent => {
                f.write_str("an event takes no bits, so its packet would never end")
            }
            Self::Magic(found) => {
                write!(f, "a packet starts with {found:#x}, not with the magic number")
            }
            Self::ForeignUuid => f.write_str("a packet's UUID is not that of the metadata"),
            Self::UnknownStreamClass(id) => {
                write!(f, "the metadata has no stream with the id {id}")
            }
            Self::OtherStreamClass(id) => {
                write!(f, "a packet belongs to another stream, with the id {id}")
            }
            Self::Sizes => f.write_str("a packet's sizes are impossible"),
        }
    }
}
