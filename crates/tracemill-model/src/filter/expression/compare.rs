//! One comparison, `NAME OP VALUE`.

use std::cmp::Ordering;

use rustc_hash::FxHashMap;
use wildmatch::WildMatch;

use super::operand::{Operand, Path};
use crate::{Context, Event, EventType, Text, Value};

/// A field of flags can take any number of values, and memory must not grow with the trace.
const MAX_LABELS: usize = 4096;

#[derive(Clone, Debug)]
pub struct Comparison {
    pub left: Path,
    pub operator: Operator,
    /// Whether the operator is the `!=` of `==`, or the `!~` of `~`.
    pub negated: bool,
    pub right: Written,
}

#[derive(Clone, Debug)]
pub enum Operator {
    /// Holds if the order of the two sides passes this test.
    Order(fn(Ordering) -> bool),
    AnyBit,
    Glob(WildMatch),
}

/// A right-hand side, in each way that it can be read.
#[derive(Clone, Debug)]
pub struct Written {
    pub text: String,
    pub number: Option<Number>,
    pub path: Option<Path>,
}

#[derive(Clone, Copy, Debug)]
pub enum Number {
    Integer(i128),
    Float(f64),
}

/// What a comparison knows of one event type.
#[derive(Clone, Debug)]
pub struct Resolved {
    left: Option<Operand>,
    right: Option<Operand>,
    /// The labels met so far, if the type's template names the values of `left`.
    labels: Option<FxHashMap<i64, Option<String>>>,
    /// Reused for a left side that has to be spelled out.
    spelling: Text,
}

impl Comparison {
    pub fn resolve(&self, event_type: &EventType) -> Resolved {
        let left = Operand::resolve(&self.left, event_type);
        let right = self.right.path.as_ref().and_then(|path| Operand::resolve(path, event_type));
        let has_labels = matches!(left, Some(Operand::Field(_)))
            && self.left.steps.is_empty()
            && self.label(event_type, 0).is_some();
        Resolved {
            left,
            right,
            labels: has_labels.then(FxHashMap::default),
            spelling: Text::default(),
        }
    }

    fn label(&self, event_type: &EventType, value: i64) -> Option<String> {
        event_type.template.as_ref()?.label(&self.left.name, value)
    }

    #[inline]
    pub fn holds(&self, resolved: &mut Resolved, event: &Event<'_>, context: &Context) -> bool {
        self.test(resolved, event, context).is_some_and(|holds| holds != self.negated)
    }

    /// `None` if a side is missing, or the two cannot be compared.
    fn test(&self, resolved: &mut Resolved, event: &Event<'_>, context: &Context) -> Option<bool> {
        let left = resolved.left?.value(&self.left, event, context)?;
        let (number, text) = match resolved.right.zip(self.right.path.as_ref()) {
            Some((operand, path)) => match operand.value(path, event, context)? {
                Value::Text(text) => (None, Some(text)),
                value => (Number::of(&value), None),
            },
            None => (self.right.number, Some(self.right.text.as_bytes())),
        };
        match (&self.operator, Number::of(&left).zip(number)) {
            (Operator::Order(passes), Some((left, right))) => {
                Some(left.compare(right).is_some_and(passes))
            }
            (Operator::AnyBit, Some((Number::Integer(left), Number::Integer(right)))) => {
                Some(left & right != 0)
            }
            (Operator::AnyBit, _) => None,
            _ => self.test_as_text(left, text?, resolved, event.event_type()),
        }
    }

    fn test_as_text(
        &self,
        left: Value<'_>,
        right: &[u8],
        Resolved { left: operand, labels, spelling, .. }: &mut Resolved,
        event_type: &EventType,
    ) -> Option<bool> {
        let mut passes = |left: &[u8]| self.operator.passes_text(left, right, spelling);
        match left {
            Value::Text(name) if matches!(operand, Some(Operand::Event)) => {
                return Some(passes(name) || passes(event_type.short_name().as_bytes()));
            }
            Value::Text(text) => return Some(passes(text)),
            Value::Enum(value, all) => {
                let mut labels =
                    all.iter().filter(|label| label.values.contains(&value)).peekable();
                if labels.peek().is_some() {
                    return Some(labels.any(|label| passes(label.name.as_bytes())));
                }
            }
            Value::Null | Value::Array(_) | Value::Struct(_) => return None,
            _ => {}
        }
        if let Some((labels, value)) = labels.as_mut().zip(left.as_i128()) {
            if labels.len() >= MAX_LABELS {
                labels.clear();
            }
            let label =
                labels.entry(value as i64).or_insert_with_key(|&v| self.label(event_type, v));
            return Some(passes(label.as_ref()?.as_bytes()));
        }
        spelling.rewind(0);
        left.write(spelling);
        Some(self.operator.passes_text(spelling.as_bytes(), right, &mut Text::default()))
    }
}

impl Operator {
    fn passes_text(&self, left: &[u8], right: &[u8], spelling: &mut Text) -> bool {
        match self {
            Self::Order(passes) => passes(left.cmp(right)),
            Self::AnyBit => false,
            // The kernel cuts a thread's name at 15 bytes, perhaps within a character.
            Self::Glob(glob) => glob.matches(str::from_utf8(left).unwrap_or_else(|_| {
                spelling.rewind(0);
                spelling.text(left);
                str::from_utf8(spelling.as_bytes()).unwrap_or_default()
            })),
        }
    }
}

impl Number {
    #[inline]
    fn of(value: &Value<'_>) -> Option<Self> {
        match *value {
            Value::Float(value) => Some(Self::Float(value)),
            _ => value.as_i128().map(Self::Integer),
        }
    }

    /// The exact order, which a NaN does not have.
    #[inline]
    fn compare(self, other: Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Integer(left), Self::Integer(right)) => Some(left.cmp(&right)),
            (Self::Float(left), Self::Float(right)) => left.partial_cmp(&right),
            // Rounding the integer keeps the order, but for a tie, when the float is whole.
            (Self::Integer(left), Self::Float(right)) => {
                Some((left as f64).partial_cmp(&right)?.then(left.cmp(&(right as i128))))
            }
            (Self::Float(_), Self::Integer(_)) => other.compare(self).map(Ordering::reverse),
        }
    }
}
