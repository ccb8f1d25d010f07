//! Names in an expression, and the values that they have in an event.

use crate::{Context, Event, EventType, Radix, Value};

/// Pools can refer to each other without end.
const MAX_INDIRECTIONS: usize = 8;

/// A name, and the way into its value.
#[derive(Clone, Debug)]
pub struct Path {
    pub name: String,
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug)]
pub enum Step {
    Member(String),
    Element(usize),
}

/// What a name means in one event type.
#[derive(Clone, Copy, Debug)]
pub enum Operand {
    /// The field at this index.
    Field(usize),
    Cpu,
    Tid,
    Pid,
    Comm,
    Cgroup,
    Event,
    Time,
}

impl Operand {
    pub fn resolve(path: &Path, event_type: &EventType) -> Option<Self> {
        event_type.field_index(&path.name).map(Self::Field).or_else(|| Self::built_in(&path.name))
    }

    pub fn built_in(name: &str) -> Option<Self> {
        Some(match name {
            "cpu" => Self::Cpu,
            "tid" => Self::Tid,
            "pid" => Self::Pid,
            "comm" => Self::Comm,
            "cgroup" => Self::Cgroup,
            "event" => Self::Event,
            "time_ns" => Self::Time,
            _ => return None,
        })
    }

    /// The value at the end of `path`, whose name this is.
    #[inline]
    pub fn value<'a>(
        self,
        path: &Path,
        event: &Event<'a>,
        context: &'a Context,
    ) -> Option<Value<'a>> {
        let unsigned = |value: u64| Value::Unsigned(value, Radix::Decimal);
        let value = match self {
            Self::Field(index) => event.event_type().fields.get(index)?.value(event)?,
            Self::Cpu => unsigned(event.cpu()?.into()),
            Self::Tid => unsigned(event.tid()?.into()),
            Self::Pid => unsigned(event.pid().or_else(|| context.task(event.tid()?)?.pid)?.into()),
            Self::Comm => Value::Text(context.name(event.tid()?)?),
            Self::Cgroup => Value::Text(context.cgroup_path(event.cgroup_id()?)?.as_bytes()),
            Self::Event => Value::Text(event.name().as_bytes()),
            Self::Time => unsigned(event.time_ns()?),
        };
        content(path.steps.iter().try_fold(value, |value, step| step.take(value))?)
    }
}

impl Step {
    fn take<'a>(&self, value: Value<'a>) -> Option<Value<'a>> {
        // A path may name a variant's option, or pass over it.
        if let (Self::Member(name), Value::Variant(option)) = (self, value)
            && let Some(named) = option.get(name)
        {
            return Some(named);
        }
        match (self, content(value)?) {
            (Self::Member(name), Value::Struct(members)) => members.get(name),
            (Self::Element(index), Value::Array(array)) => array.get(*index),
            (Self::Element(index), Value::Bytes(bytes)) => {
                Some(Value::Unsigned((*bytes.get(*index)?).into(), Radix::Hexadecimal))
            }
            _ => None,
        }
    }
}

/// What is in a variant or behind a reference; any other value as it is.
#[inline]
fn content(mut value: Value<'_>) -> Option<Value<'_>> {
    for _ in 0..MAX_INDIRECTIONS {
        value = match value {
            Value::Variant(option) => option.iter().next()?.1,
            Value::Reference(reference) => reference.resolve()?,
            _ => return Some(value),
        };
    }
    None
}
