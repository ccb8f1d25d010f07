//! One event, as a view into its batch.

use std::sync::Arc;

use super::batch::{Entry, Held};
use crate::schema::Region;
use crate::{EventType, Field, Value};

/// An event. It borrows from its [`Batch`](crate::Batch), and decodes a field only when asked.
#[derive(Clone, Copy, Debug)]
pub struct Event<'a> {
    pub(super) entry: &'a Entry,
    pub(super) held: &'a Held,
    pub(super) event_type: &'a Arc<EventType>,
}

impl<'a> Event<'a> {
    /// The full name, such as `sched:sched_switch`.
    #[inline]
    pub fn name(&self) -> &'a str {
        &self.event_type.name
    }

    /// The event's type.
    #[inline]
    pub fn event_type(&self) -> &'a EventType {
        self.event_type
    }

    /// Nanoseconds from the origin of the [clock](crate::Clock), if the event has a time.
    #[inline]
    pub fn time_ns(&self) -> Option<u64> {
        (!self.event_type.untimed).then_some(self.entry.time_ns)
    }

    /// The clock's raw reading.
    pub fn ticks(&self) -> Option<u64> {
        self.role(&self.event_type.roles.ticks).map(|ticks| ticks as u64).or(self.time_ns())
    }

    /// The CPU that it happened on.
    #[inline]
    pub fn cpu(&self) -> Option<u32> {
        self.entry.cpu()
    }

    /// The stream that it was written to, which for a kernel trace is its CPU.
    pub fn stream(&self) -> Option<u64> {
        let stream = self.role(&self.event_type.roles.stream);
        stream.map(|stream| stream as u64).or(self.cpu().map(u64::from))
    }

    /// The running thread, in the recorder's pid namespace.
    #[inline(always)]
    pub fn tid(&self) -> Option<u32> {
        self.role(&self.event_type.roles.tid)?.try_into().ok()
    }

    /// The running thread's process, in the recorder's pid namespace.
    #[inline(always)]
    pub fn pid(&self) -> Option<u32> {
        self.role(&self.event_type.roles.pid)?.try_into().ok()
    }

    /// The id of the running thread's cgroup. A [`Context`](crate::Context) has its path.
    #[inline(always)]
    pub fn cgroup_id(&self) -> Option<u64> {
        self.role(&self.event_type.roles.cgroup).map(|id| id as u64).filter(|&id| id != 0)
    }

    /// The addresses of the call chain, innermost first, if one was recorded.
    pub fn call_chain(&self) -> Option<impl Iterator<Item = u64> + use<'a>> {
        // The kernel marks where a chain passes from one address space to another with
        // these values, at which no code can be.
        const MARKERS: u64 = -4095i64 as u64;
        let field = self.event_type.roles.call_chain.as_ref()?;
        let Value::Array(chain) = field.value(self)? else { return None };
        Some(chain.iter().filter_map(|frame| frame.as_u64()).filter(|&frame| frame < MARKERS))
    }

    /// The index of the trace that it comes from, among those that were opened together.
    #[inline]
    pub fn trace(&self) -> usize {
        self.held.trace
    }

    /// The value of the field called `name`. This compares strings: in a hot loop, use a
    /// [`FieldHandle`](crate::FieldHandle).
    pub fn get(&self, name: &str) -> Option<Value<'a>> {
        self.event_type.field(name)?.value(self)
    }

    /// The names and values of the payload's fields.
    pub fn fields(self) -> impl Iterator<Item = (&'a str, Value<'a>)> {
        let value = move |field: &'a Field| field.value(&self).unwrap_or(Value::Null);
        self.event_type().payload().map(move |field| (field.name.as_str(), value(field)))
    }

    /// The payload as it is stored.
    #[inline(always)]
    pub fn payload(&self) -> &'a [u8] {
        let range = self.entry.payload as usize..self.entry.end as usize;
        self.held.block.bytes.get(range).unwrap_or_default()
    }

    #[inline(always)]
    fn role(&self, field: &Option<Field>) -> Option<i64> {
        field.as_ref()?.int(self)
    }

    #[inline(always)]
    pub(crate) fn registered_type(&self) -> (usize, &'a Arc<EventType>) {
        (self.entry.type_index as usize, self.event_type)
    }

    #[inline(always)]
    pub(crate) fn region(&self) -> Region<'a> {
        let Entry { record, payload, end, .. } = *self.entry;
        Region { block: &self.held.block, record, payload, end }
    }
}
