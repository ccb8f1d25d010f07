//! The steps that encode the events of one type.

use std::collections::BTreeSet;
use std::ops::Range;

use tracemill_model::{Anchor, Context, Event, Field, Part, PayloadInt};

use super::encode::{Encoded, Shape};

/// More thread states than any kernel has.
const MAX_STATES: usize = 256;

#[derive(Debug)]
pub enum Step {
    /// Bytes of the payload.
    Run(Range<usize>),
    /// Writes all of an event whose layout is known, from its payload.
    Whole(fn(&[u8], &mut Vec<u8>) -> Option<()>),
    Field(Box<Field>, Shape),
    /// The start of a scope.
    Align,
    /// A priority as the kernel counts it, in the way that LTTng does.
    Priority(PayloadInt),
    /// Writes nothing, but takes note of a thread's state.
    State(PayloadInt),
    Tid,
    Pid,
    Name,
    Cgroup,
    SyscallArgs,
}

#[derive(Debug, Default)]
pub struct Recipe {
    steps: Vec<Step>,
    /// The values that [`Step::State`] has met.
    pub states: BTreeSet<i64>,
}

impl Recipe {
    pub fn push(&mut self, step: Step) {
        // Whole bytes follow either way, so the start of a scope needs no step between runs.
        if let (Step::Run(next), [.., Step::Align]) = (&step, &self.steps[..])
            && !next.is_empty()
        {
            self.steps.pop();
        }
        match (self.steps.last_mut(), step) {
            (Some(Step::Run(last)), Step::Run(next)) if last.end == next.start => {
                last.end = next.end
            }
            (_, step) => self.steps.push(step),
        }
    }

    pub fn push_field(&mut self, field: &Field, shape: Shape) {
        let start = field.offset as usize;
        self.push(match (&field.anchor, shape) {
            (Anchor::Payload, Shape::Verbatim(length @ 1..)) => {
                Step::Run(start..start + length as usize)
            }
            (_, shape) => Step::Field(Box::new(field.clone()), shape),
        });
    }

    #[inline(always)]
    pub fn encode(&mut self, event: &Event<'_>, context: &Context, out: &mut Encoded) {
        let payload = event.payload();
        let id = |id: Option<u32>| id.unwrap_or(u32::MAX).to_le_bytes();
        for step in &self.steps {
            match step {
                Step::Run(range)
                    if range.len() <= 16
                        && let Some(bytes) = event
                            .onward(range.end)
                            .get(range.start..)
                            .and_then(<[u8]>::first_chunk::<16>) =>
                {
                    append_part(bytes, range.len(), out)
                }
                Step::Run(range) => match payload.get(range.clone()) {
                    Some(bytes) => out.bytes.extend_from_slice(bytes),
                    None => short_run(payload, range, out),
                },
                Step::Whole(write) => {
                    out.missing += u64::from(write(payload, &mut out.bytes).is_none())
                }
                Step::Field(field, Shape::String) if let Some(text) = field.bytes(event) => {
                    out.string(text)
                }
                Step::Field(field, shape) => out.put(shape, Some(Part::new(field, event))),
                Step::Align => out.align(),
                Step::Priority(field) => {
                    let priority =
                        field.read(payload).map(|priority| (priority as i32).wrapping_sub(100));
                    out.missing += u64::from(priority.is_none());
                    out.bytes.extend(priority.unwrap_or(0).to_le_bytes());
                }
                Step::State(field) if self.states.len() < MAX_STATES => {
                    self.states.extend(field.read(payload))
                }
                Step::State(_) => {}
                Step::Tid => out.bytes.extend(id(event.tid())),
                Step::Pid => out.bytes.extend(id(event.pid())),
                Step::Name => {
                    out.string(event.tid().and_then(|tid| context.name(tid)).unwrap_or_default())
                }
                Step::Cgroup => out.bytes.extend(event.cgroup_id().unwrap_or(0).to_le_bytes()),
                Step::SyscallArgs => {
                    let args = event.syscall_args().unwrap_or_default();
                    out.bytes.extend(args.map(u64::to_le_bytes).as_flattened())
                }
            }
        }
    }
}

/// A copy of fixed size takes no call, which for a few bytes is most of the cost.
#[inline(always)]
fn append_part<const N: usize>(bytes: &[u8; N], length: usize, out: &mut Encoded) {
    let end = out.bytes.len() + length;
    out.bytes.extend_from_slice(bytes);
    out.bytes.truncate(end);
}

#[cold]
fn short_run(payload: &[u8], range: &Range<usize>, out: &mut Encoded) {
    let end = out.bytes.len() + range.len();
    out.bytes.extend_from_slice(payload.get(range.start..).unwrap_or_default());
    out.bytes.resize(end, 0);
    out.missing += 1;
}
