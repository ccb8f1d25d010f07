//! Analyses of traces. They know the event model, and no file format.

mod activity;
mod histogram;
pub mod pauses;
pub mod sched;
mod summary;

pub use activity::{Activity, Gap, Series};
pub use histogram::{Bucket, Histogram};
pub use summary::{Summary, Support};
