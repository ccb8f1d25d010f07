//! Integer expressions with C's types, folded as they are built.
//!
//! A value is always held in an `i64`, extended from its type's width by that type's sign.

use tracemill_model::Int;

use super::span::{Slot, Span};
use crate::tracefs::c_type::CType;

pub const INT: CType = CType::new(4, true);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    Either,
    Both,
    Or,
    Xor,
    And,
    Equal,
    Unequal,
    Less,
    AtMost,
    Greater,
    AtLeast,
    ShiftLeft,
    ShiftRight,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

/// A first value, and what is then done to it.
#[derive(Clone, Debug)]
pub struct Number {
    source: Source,
    operations: Vec<Operation>,
    pub c_type: CType,
}

#[derive(Clone, Debug)]
pub enum Source {
    Constant(i64),
    Field(Slot),
    /// The element of an array at an index.
    Element(Span, Int, Box<Number>),
    /// The number of bytes in a dynamic array.
    Length(Span),
    Choice(Box<[Number; 3]>),
}

#[derive(Clone, Debug)]
enum Operation {
    Convert(CType),
    SwapBytes(CType),
    /// An operator, the type that it works in, and its right operand.
    Binary(Operator, CType, Number),
}

impl Number {
    pub fn new(source: Source, c_type: CType) -> Self {
        Self { source, operations: Vec::new(), c_type }
    }

    pub fn constant(value: i64, c_type: CType) -> Self {
        Self::new(Source::Constant(c_type.wrap(value)), c_type)
    }

    pub fn as_constant(&self) -> Option<i64> {
        match (&self.source, &self.operations[..]) {
            (Source::Constant(value), []) => Some(*value),
            _ => None,
        }
    }

    /// The field that this is, if it is no more than that.
    pub fn as_field(&self) -> Option<Slot> {
        match (&self.source, &self.operations[..]) {
            (Source::Field(slot), []) => Some(*slot),
            _ => None,
        }
    }

    pub fn convert(mut self, to: CType) -> Self {
        let from = std::mem::replace(&mut self.c_type, to);
        let keeps_bits = to.size == 8 || to == from;
        if keeps_bits || (to.size > from.size && (to.signed || !from.signed)) {
            return self;
        }
        match (&mut self.source, &self.operations[..]) {
            (Source::Constant(value), []) => *value = to.wrap(*value),
            // Reading with the other sign keeps a plain field on the fast path.
            (Source::Field(slot), []) if slot.int.size == to.size => slot.int.signed = to.signed,
            _ => self.operations.push(Operation::Convert(to)),
        }
        self
    }

    /// This value as an unsigned integer of `size` bytes, with those in the opposite order.
    pub fn swap_bytes(self, size: u8) -> Option<Self> {
        let c_type = CType::new(size, false);
        self.then(Operation::SwapBytes(c_type), c_type)
    }

    /// `None` if both operands are constants for which C leaves the result undefined.
    pub fn binary(self, operator: Operator, right: Self) -> Option<Self> {
        use Operator::*;
        let common = self.c_type.common(right.c_type);
        let (within, result) = match operator {
            Either | Both => (CType::new(8, true), INT),
            Equal | Unequal | Less | AtMost | Greater | AtLeast => (common, INT),
            ShiftLeft | ShiftRight => (self.c_type.promoted(), self.c_type.promoted()),
            _ => (common, common),
        };
        let is_shift = matches!(operator, ShiftLeft | ShiftRight);
        let right = if is_shift { right } else { right.convert(within) };
        self.convert(within).then(Operation::Binary(operator, within, right), result)
    }

    pub fn choice(condition: Self, yes: Self, no: Self) -> Self {
        let c_type = yes.c_type.common(no.c_type);
        let (yes, no) = (yes.convert(c_type), no.convert(c_type));
        match condition.as_constant() {
            Some(0) => no,
            Some(_) => yes,
            None => Self::new(Source::Choice(Box::new([condition, yes, no])), c_type),
        }
    }

    fn then(mut self, operation: Operation, c_type: CType) -> Option<Self> {
        let varies =
            matches!(&operation, Operation::Binary(.., right) if right.as_constant().is_none());
        if let Some(value) = self.as_constant().filter(|_| !varies) {
            return Some(Self::constant(operation.apply(value, &[])?, c_type));
        }
        self.operations.push(operation);
        Some(Self { c_type, ..self })
    }

    /// `None` if the payload is too short, or C leaves the result undefined.
    #[inline]
    pub fn evaluate(&self, payload: &[u8]) -> Option<i64> {
        self.as_constant().or_else(|| self.compute(payload))
    }

    fn compute(&self, payload: &[u8]) -> Option<i64> {
        let first = match &self.source {
            Source::Constant(value) => *value,
            Source::Field(slot) => slot.read(payload)?,
            Source::Element(span, int, index) => {
                let index = usize::try_from(index.evaluate(payload)?).ok()?;
                int.read(span.read(payload)?, index.checked_mul(int.size.into())?)?
            }
            Source::Length(span) => span.read(payload)?.len() as i64,
            Source::Choice(choice) => {
                let [condition, yes, no] = &**choice;
                if condition.evaluate(payload)? != 0 { yes } else { no }.evaluate(payload)?
            }
        };
        self.operations.iter().try_fold(first, |value, operation| operation.apply(value, payload))
    }
}

impl Operation {
    #[inline]
    fn apply(&self, value: i64, payload: &[u8]) -> Option<i64> {
        Some(match *self {
            Self::Convert(to) => to.wrap(value),
            Self::SwapBytes(to) => to.wrap(value.swap_bytes() >> (64 - 8 * to.size)),
            Self::Binary(Operator::Either, ..) if value != 0 => 1,
            Self::Binary(Operator::Both, ..) if value == 0 => 0,
            Self::Binary(operator, within, ref right) => {
                within.wrap(operator.apply(within, value, right.evaluate(payload)?)?)
            }
        })
    }
}

impl Operator {
    #[inline]
    fn apply(self, within: CType, left: i64, right: i64) -> Option<i64> {
        let (left_bits, right_bits) = (left as u64, right as u64);
        let order = || if within.signed { left.cmp(&right) } else { left_bits.cmp(&right_bits) };
        Some(match self {
            Self::Either => (left != 0 || right != 0).into(),
            Self::Both => (left != 0 && right != 0).into(),
            Self::Or => left | right,
            Self::Xor => left ^ right,
            Self::And => left & right,
            Self::Equal => (left == right).into(),
            Self::Unequal => (left != right).into(),
            Self::Less => order().is_lt().into(),
            Self::AtMost => order().is_le().into(),
            Self::Greater => order().is_gt().into(),
            Self::AtLeast => order().is_ge().into(),
            Self::ShiftLeft | Self::ShiftRight if right_bits >= 8 * u64::from(within.size) => {
                return None;
            }
            Self::ShiftLeft => left << right,
            Self::ShiftRight if within.signed => left >> right,
            Self::ShiftRight => (left_bits >> right) as i64,
            Self::Add => left.wrapping_add(right),
            Self::Subtract => left.wrapping_sub(right),
            Self::Multiply => left.wrapping_mul(right),
            Self::Divide if within.signed => left.checked_div(right)?,
            Self::Divide => left_bits.checked_div(right_bits)? as i64,
            Self::Remainder if within.signed => left.checked_rem(right)?,
            Self::Remainder => left_bits.checked_rem(right_bits)? as i64,
        })
    }
}
