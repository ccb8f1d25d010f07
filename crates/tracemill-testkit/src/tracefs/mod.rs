//! Tracepoints: their format texts, their payloads, and the tracing data that carries the formats.

mod format;
mod state;
mod tracepoint;
mod tracing_data;

pub use format::format_text;
pub(crate) use format::{Format, Value};
pub use state::{Kernel, State};
pub use tracepoint::Tracepoint;
pub(crate) use tracing_data::{headers, systems, tracing_data};
