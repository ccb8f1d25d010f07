//! From a producer's events to [`SchedEvent`](event::SchedEvent)s. This stage knows nothing of
//! threads' histories, so it can run on any core and on records in any order.

mod cache;
pub mod decoder;
pub mod dialect;
pub mod event;
mod fields;
pub mod interner;
mod plain;
mod stack_cache;
pub mod tables;
