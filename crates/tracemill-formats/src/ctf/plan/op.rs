//! The steps that decode a record. Each `to` counts bytes from the start of the record's fixed
//! part, or of the current array element.

use std::ops::RangeInclusive;

use tracemill_model::ByteOrder;

use crate::ctf::metadata::{Encoding, Role};

#[derive(Clone, Debug)]
#[repr(u8)]
pub enum Op {
    /// Bytes that are in the model's layout already.
    Copy {
        to: u32,
        length: u32,
    },
    /// UTF-8 up to a NUL.
    String {
        to: u32,
    },
    /// To a multiple of this many bits from the start of the packet.
    Align(u64),
    /// Padding whose number of bits is known.
    Skip(u64),
    Number(NumberOp),
    /// A number of more than 64 bits, which becomes bytes with the most significant first.
    Wide {
        to: u32,
        bits: u64,
        order: ByteOrder,
    },
    /// Text or a BLOB that is not stored in place.
    Bytes {
        to: u32,
        count: Option<Count>,
        encoding: Option<Encoding>,
    },
    Uuid,
    Array(Box<ArrayOp>),
    Variant(Box<VariantOp>),
}

#[derive(Clone, Debug)]
pub struct NumberOp {
    /// `None` for LEB128.
    pub bits: Option<u8>,
    pub order: ByteOrder,
    pub is_reversed: bool,
    pub signed: bool,
    /// Whether it is a 16-bit floating-point number, which is stored as one of 32 bits.
    pub is_half: bool,
    /// Where to store it in little-endian, and in how many bytes.
    pub to: Option<(u32, u8)>,
    /// Where to keep it for the fields that depend on it.
    pub register: Option<u32>,
    pub roles: Vec<Role>,
}

#[derive(Clone, Copy, Debug)]
pub enum Count {
    Fixed(u64),
    Register(u32),
}

#[derive(Clone, Debug)]
pub struct ArrayOp {
    pub to: u32,
    pub count: Count,
    /// Whether the elements are at `to`. If not, their offset and length are.
    pub is_in_place: bool,
    pub stride: u32,
    /// The fewest bits that an element can take.
    pub min_bits: u64,
    pub element: Vec<Op>,
}

#[derive(Clone, Debug)]
pub struct VariantOp {
    /// Where to store the option's index.
    pub to: Option<u32>,
    pub register: u32,
    /// Each range of the selector, with the index of its option.
    pub choices: Vec<(RangeInclusive<i128>, u32)>,
    pub options: Vec<Vec<Op>>,
    pub is_optional: bool,
}

/// Whether `ops` do nothing but copy `stride` bytes.
pub fn is_plain_copy(ops: &[Op], stride: u32) -> bool {
    matches!(ops, &[Op::Copy { to: 0, length }] if length == stride)
}

/// Bytes to copy, and perhaps a string after them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Piece {
    pub length: u32,
    pub has_string: bool,
}

/// `ops` as pieces, if that is all that they are when they start on a byte.
pub fn pieces(ops: &[Op]) -> Option<Vec<Piece>> {
    let mut pieces = Vec::<Piece>::new();
    for op in ops {
        match (op, pieces.last_mut()) {
            (Op::Align(..=8), _) => {}
            (&Op::Copy { length, .. }, _) => pieces.push(Piece { length, has_string: false }),
            (Op::String { .. }, Some(last)) if !last.has_string => last.has_string = true,
            (Op::String { .. }, _) => pieces.push(Piece { length: 0, has_string: true }),
            _ => return None,
        }
    }
    Some(pieces)
}
