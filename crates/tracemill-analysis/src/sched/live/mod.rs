//! Analyses of a stream that has no end: one pass, in memory that does not grow.

mod follower;
mod stall;

pub use stall::{Stall, StallWatch};
