//! Gives each moment of a wait its cause.

pub mod blocked;
pub mod blockers;
pub mod breakdown;
pub mod cause;
pub mod classifier;
pub mod context;
pub mod each_wait;
pub mod pauses;
pub mod quota;
pub mod stall_watch;
pub mod thread_kind;
pub mod unseen_quota;
