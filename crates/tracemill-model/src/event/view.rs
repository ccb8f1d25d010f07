//! One event, as a view into its batch.

use std::sync::Arc;

use super::batch::{Entry, Held};
use crate::event::schema::{Access, Region};
use crate::{ByteOrder, EventType, Field, Scope, SyscallArgs, Value};

/// An event. It borrows from its [`Batch`](crate::Batch), and decodes a field only when asked.
#[derive(Clone, Copy, Debug)]
pub struct Event<'a> {
    pub(crate) entry: &'a Entry,
    pub(crate) held: &'a Held,
    pub(crate) event_type: &'a Arc<EventType>,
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
        self.held.block.stream.as_ref().map(|stream| stream.id).or(self.cpu().map(u64::from))
    }

    /// The running thread, in the recorder's pid namespace.
    #[inline(always)]
    pub fn tid(&self) -> Option<u32> {
        self.id(self.event_type.roles.short_cuts.tid, &self.event_type.roles.tid)
    }

    /// The running thread's process, in the recorder's pid namespace.
    #[inline(always)]
    pub fn pid(&self) -> Option<u32> {
        self.id(self.event_type.roles.short_cuts.pid, &self.event_type.roles.pid)
    }

    /// The id of the running thread's cgroup. A [`Context`](crate::Context) has its path.
    #[inline(always)]
    pub fn cgroup_id(&self) -> Option<u64> {
        let roles = &self.event_type.roles;
        let id = match roles.short_cuts.cgroup {
            Some(offset) => ByteOrder::Little
                .u64(&self.held.block.bytes, self.entry.end as usize + usize::from(offset))?,
            None => self.role(&roles.cgroup)? as u64,
        };
        (id != 0).then_some(id)
    }

    /// The addresses of the call chain, innermost first, if one was recorded.
    #[inline(always)]
    pub fn call_chain(&self) -> Option<impl Iterator<Item = u64> + use<'a>> {
        // The kernel marks where a chain passes from one address space to another with
        // these values, at which no code can be.
        const MARKERS: u64 = -4095i64 as u64;
        // PERF_CONTEXT_USER_DEFERRED. What follows it is a cookie, and no frame.
        const DEFERRED: u64 = -640i64 as u64;
        let field = self.event_type.roles.call_chain.as_ref()?;
        let Value::Array(chain) = field.value(self)? else { return None };
        let words = chain.iter().filter_map(|word| word.as_u64());
        Some(words.take_while(|&word| word != DEFERRED).filter(|&word| word < MARKERS))
    }

    /// The registers in which a 64-bit thread on x86-64 or Arm passes the first three arguments of
    /// a system call, if they were recorded. They mean that only if it is in one.
    ///
    /// `tracemill record` keeps them only for a sleep in `futex`, and gives 0 for the address: so
    /// they are `[0, operation, value]`.
    #[inline]
    pub fn syscall_args(&self) -> Option<[u64; 3]> {
        let SyscallArgs { registers, order, indices } =
            self.event_type.roles.syscall_args.as_ref()?;
        let bytes = registers.bytes(self)?;
        let [a, b, c] = indices.map(|index| order.u64(bytes, 8 * usize::from(index)));
        Some([a?, b?, c?])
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
    #[inline(always)]
    pub fn fields(self) -> impl Iterator<Item = (&'a str, Value<'a>)> {
        let payload = self.values().filter(|(field, _)| field.scope == Scope::Payload);
        payload.map(|(field, value)| (field.name.as_str(), value))
    }

    /// Every field with its value, those of the packet and of the contexts included.
    #[inline(always)]
    pub fn values(self) -> impl Iterator<Item = (&'a Field, Value<'a>)> {
        let EventType { fields, accesses, .. } = self.event_type();
        let onward = self.onward(accesses.reach);
        fields.iter().zip(&accesses.all).map(move |(field, access): (_, &Access)| {
            let quick = access.read(field, &self, onward, |value| value);
            (field, quick.unwrap_or_else(|| self.slowly(field)))
        })
    }

    /// Calls `visit` with what [`Event::values`] yields. This is the quickest way to all the
    /// fields, above all if `visit` is marked `#[inline(always)]`.
    #[inline(always)]
    pub fn each_value(self, mut visit: impl FnMut(&'a Field, Value<'a>)) {
        let EventType { fields, accesses, .. } = self.event_type();
        let onward = self.onward(accesses.reach);
        for (field, access) in fields.iter().zip(&accesses.all) {
            let quick = access.read(
                field,
                &self,
                onward,
                #[inline(always)]
                |value| visit(field, value),
            );
            if quick.is_none() {
                visit(field, self.slowly(field));
            }
        }
    }

    #[inline(never)]
    fn slowly(self, field: &'a Field) -> Value<'a> {
        field.value(&self).unwrap_or(Value::Null)
    }

    /// The payload as it is stored.
    #[inline(always)]
    pub fn payload(&self) -> &'a [u8] {
        let range = self.entry.payload as usize..self.entry.end as usize;
        self.held.block.bytes.get(range).unwrap_or_default()
    }

    #[inline(always)]
    fn id(&self, short_cut: Option<u16>, field: &Option<Field>) -> Option<u32> {
        let Some(offset) = short_cut else { return self.role(field)?.try_into().ok() };
        let Entry { record, payload, .. } = *self.entry;
        let start = if self.event_type.roles.short_cuts.are_in_payload { payload } else { record };
        let id =
            ByteOrder::Little.u32(&self.held.block.bytes, start as usize + usize::from(offset))?;
        (id as i32).try_into().ok()
    }

    #[inline(always)]
    fn role(&self, field: &Option<Field>) -> Option<i64> {
        #[inline(never)]
        fn read(field: &Field, event: Event<'_>) -> Option<i64> {
            field.int(&event)
        }
        read(field.as_ref()?, *self)
    }

    #[inline(always)]
    pub(crate) fn registered_type(&self) -> (usize, &'a Arc<EventType>) {
        (self.type_index(), self.event_type)
    }

    #[inline(always)]
    pub(crate) fn region(&self) -> Region<'a> {
        let Entry { record, payload, end, .. } = *self.entry;
        let block = &*self.held.block;
        Region { block, pools: block.pools.as_ref(), record, payload, end }
    }
}

#[doc(hidden)]
impl<'a> Event<'a> {
    /// Where it is in its block.
    #[inline(always)]
    pub fn entry(&self) -> &'a Entry {
        self.entry
    }

    /// The bytes of its whole block.
    #[inline(always)]
    pub fn block(&self) -> &'a [u8] {
        &self.held.block.bytes
    }

    /// The payload and all that follows it in memory; or nothing, if the payload is shorter than
    /// `length`. It is what a [`Word`](crate::Word) is read from.
    #[inline(always)]
    pub fn onward(&self, length: usize) -> &'a [u8] {
        let Entry { payload, end, .. } = *self.entry;
        let onward = self.held.block.bytes.get(payload as usize..).unwrap_or_default();
        if payload as usize + length <= end as usize { onward } else { &[] }
    }

    /// The index of the event's type in [`Batch::types`](crate::Batch::types).
    #[inline(always)]
    pub fn type_index(&self) -> usize {
        self.entry.type_index as usize
    }
}
