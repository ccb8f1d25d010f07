//! The metadata of CTF 2: JSON objects, each after a record separator.

mod classes;
mod emit;
mod fragments;
mod object;

use tracemill_model::{ByteOrder, Radix};

pub use self::emit::emit;
pub use self::fragments::parse;

pub const SEPARATOR: char = '\x1e';

/// Where Babeltrace keeps what CTF 1.8 had keywords for.
const BABELTRACE: &str = "babeltrace.org,2020";
/// LTTng keeps the same here, from version 2.15 on.
const LTTNG: &str = "lttng.org,2009";
const LOG_LEVELS: [&str; 15] = [
    "emergency",
    "alert",
    "critical",
    "error",
    "warning",
    "notice",
    "info",
    "debug:system",
    "debug:program",
    "debug:process",
    "debug:module",
    "debug:unit",
    "debug:function",
    "debug:line",
    "debug",
];
const BYTE_ORDERS: [(&str, ByteOrder); 2] =
    [("little-endian", ByteOrder::Little), ("big-endian", ByteOrder::Big)];
const RADIXES: [(u64, Radix); 4] =
    [(2, Radix::Binary), (8, Radix::Octal), (10, Radix::Decimal), (16, Radix::Hexadecimal)];
