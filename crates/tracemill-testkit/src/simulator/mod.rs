//! A seeded scheduler that writes a recording and knows what really happened.
//!
//! Each step picks a CPU and something legal for it to do. It is meant to be plainly right, and
//! does not imitate any real scheduling policy.

mod interrupts;
mod lifecycle;
pub(crate) mod random;
mod scheduler;
mod settings;
mod truth;
mod wakeups;

pub use settings::Simulation;
pub(crate) use truth::Record;
pub use truth::{Interrupt, InterruptKind, Migration, Slice, Thread, Truth, Wait, WaitKind};
