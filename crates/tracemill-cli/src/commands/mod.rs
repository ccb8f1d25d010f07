//! One file a command: its flags, its call into the library, and its layout.

pub mod check;
pub mod completions;
pub mod convert;
pub mod explain;
pub mod flame;
pub mod info;
pub mod latency;
#[cfg(all(target_os = "linux", feature = "live"))]
pub mod live;
pub mod manual;
pub mod map;
mod packets;
pub mod pauses;
pub mod print;
pub mod record;
pub mod report;
pub mod timehist;
pub mod top;
