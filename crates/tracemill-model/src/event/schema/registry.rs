//! The types that a reading has met, and tables that do work once per type.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::EventType;
use crate::{Event, Value};

/// The types known at some moment. An entry refers to one by its index.
pub type Types = Arc<[Arc<EventType>]>;

/// An append-only list of event types, shared by the traces that are read together.
#[derive(Clone, Debug, Default)]
pub struct Registry(Arc<Mutex<Registered>>);

#[derive(Debug, Default)]
struct Registered {
    types: Vec<Arc<EventType>>,
    snapshot: Types,
}

impl Registry {
    /// Adds a type and returns its index.
    pub fn add(&self, mut event_type: EventType) -> u32 {
        event_type.roles.find_short_cuts();
        event_type.accesses = super::Accesses::new(&event_type.fields);
        let mut registered = self.lock();
        registered.types.push(Arc::new(event_type));
        registered.types.len() as u32 - 1
    }

    /// The types added so far.
    pub fn types(&self) -> Types {
        let mut registered = self.lock();
        if registered.snapshot.len() != registered.types.len() {
            registered.snapshot = registered.types.as_slice().into();
        }
        registered.snapshot.clone()
    }

    fn lock(&self) -> MutexGuard<'_, Registered> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A value for each event type, worked out when the type's first event is seen.
#[derive(Clone, Debug)]
pub struct PerType<T>(Vec<Option<(Arc<EventType>, T)>>);

impl<T> Default for PerType<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> PerType<T> {
    /// The value for the type of `event`. A type from another reading that has the same index
    /// replaces the earlier one, so a table never answers for the wrong type.
    #[inline(always)]
    pub fn get(&mut self, event: &Event<'_>, make: impl FnOnce(&EventType) -> T) -> &mut T {
        let (index, event_type) = event.registered_type();
        if !matches!(self.0.get(index), Some(Some((held, _))) if Arc::ptr_eq(held, event_type)) {
            self.insert(index, event_type, make);
        }
        &mut self.0[index].as_mut().expect("the slot was filled above").1
    }

    #[cold]
    #[inline(never)]
    fn insert(&mut self, index: usize, of: &Arc<EventType>, make: impl FnOnce(&EventType) -> T) {
        self.0.resize_with(self.0.len().max(index + 1), || None);
        self.0[index] = Some((of.clone(), make(of)));
    }

    /// The types seen so far, with their values.
    pub fn iter(&self) -> impl Iterator<Item = (&EventType, &T)> {
        self.0.iter().flatten().map(|(event_type, value)| (&**event_type, value))
    }
}

/// A field name that is looked up once for each event type, then read with no string comparison.
#[derive(Clone, Debug)]
pub struct FieldHandle {
    name: String,
    indices: PerType<Option<usize>>,
}

impl FieldHandle {
    /// A handle on the field called `name`, in whatever types have one.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), indices: PerType::default() }
    }

    /// The field's value in `event`, as [`Event::get`] gives it.
    #[inline]
    pub fn get<'a>(&mut self, event: &Event<'a>) -> Option<Value<'a>> {
        self.resolve(event)?.value(event)
    }

    /// The field's value in `event`, as [`Field::int`](super::Field::int) gives it.
    #[inline]
    pub fn int(&mut self, event: &Event<'_>) -> Option<i64> {
        self.resolve(event)?.int(event)
    }

    #[inline(always)]
    fn resolve<'a>(&mut self, event: &Event<'a>) -> Option<&'a super::Field> {
        let index = *self.indices.get(event, |event_type| event_type.field_index(&self.name));
        event.event_type().fields.get(index?)
    }
}
