//! The one state machine for threads and CPUs, for files and live capture. It tells its observers
//! only of intervals that are certain, and says how much of the trace those cover.

pub mod absence;
pub mod coverage;
pub mod driver;
pub mod follower;
pub mod selection;
#[cfg(test)]
mod tests;
pub mod tracker;
