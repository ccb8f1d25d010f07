//! Analyses of a stream that has no end: one pass, in memory that does not grow.

mod follower;
mod meter;
mod stall;

pub use meter::{CgroupFigures, Culprit, Figures, Meter, MeterOptions};
pub use stall::{Stall, StallWatch};
