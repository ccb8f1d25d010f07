//! Readers and writers, one folder a format. [`open`] picks the reader by content.

mod cursor;
mod input;
pub mod listing;
mod perf;
mod tracefs;

use tracemill_model::{Error, Registry, Result, Source};

pub use input::Input;
pub use perf::{Formats, write as perf_writer};

/// Opens `input` with the reader for its format. Its event types go into `registry`, and
/// `formats` stands in for tracepoint formats that it lacks.
pub fn open(
    input: Input,
    registry: &Registry,
    formats: Option<&Formats>,
) -> Result<Box<dyn Source>> {
    if perf::recognises(&input) {
        return Ok(Box::new(perf::Reader::open(input, registry, formats)?));
    }
    Err(not_a_trace(&input))
}

fn not_a_trace(input: &Input) -> Error {
    let what = match (&input.content, &input.head[..]) {
        (input::Content::Folder(_), _) => "this folder holds no trace",
        (_, []) => "it is empty, so it is not a trace",
        (_, head) if head.get(257..262) == Some(b"ustar") => {
            return Error::invalid(&input.name, "it is a tar archive; unpack it first");
        }
        _ => "it is not a trace in a format that tracemill reads (perf.data)",
    };
    let advice = format!("To record one: {}", tracemill_model::HOW_TO_RECORD);
    Error::invalid(&input.name, format!("{what}. {advice}"))
}
