//! The face that tests use: a recording, written one moment at a time.

mod machine;
mod moment;
mod overflow;
mod recording;
mod samples;
mod side_records;
mod thread_setup;

pub use moment::Moment;
pub use overflow::Loss;
pub use recording::Recording;
pub use thread_setup::ThreadSetup;
