//! One file a command: its flags, its call into the library, and its layout.

pub mod info;
pub mod latency;
pub mod print;
pub mod top;
