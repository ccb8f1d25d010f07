//! Readers and writers, one folder a format. [`open`] picks the reader by content.

mod buffers;
pub mod convert;
mod ctf;
mod cursor;
mod damage;
mod dialect;
mod ftrace;
mod input;
mod interleave;
mod jfr;
pub mod listing;
mod ltt;
mod output;
mod perf;
pub mod rtems;
mod sieve;
mod tracefs;
mod unrelated;

use std::path::{Path, PathBuf};

use tracemill_model::{Error, Registry, Result, Source};

pub use input::{Input, without_overlap};
pub use output::Output;
pub use perf::{Formats, write as perf_writer};
pub use sieve::Sieve;

/// What some readers can be told.
#[derive(Clone, Default)]
pub struct Options {
    /// These stand in for tracepoint formats that a perf.data lacks.
    pub formats: Option<Formats>,
    /// Turn the ticks of a CTF clock into nanoseconds in floating point.
    pub rounds_as_babeltrace: bool,
    /// What the times of RTEMS records count.
    pub timebase: rtems::Timebase,
}

/// Opens `input` with the reader for its format. Its event types go into `registry`.
pub fn open(input: Input, registry: &Registry, options: &Options) -> Result<Box<dyn Source>> {
    let info = input.info("");
    reader(input, registry, options).map_err(|mut error| {
        if let Error::Io { path, .. } | Error::Invalid { path, .. } = &mut error {
            *path = input::as_named(path, &info);
        }
        error
    })
}

fn reader(input: Input, registry: &Registry, options: &Options) -> Result<Box<dyn Source>> {
    if perf::recognises(&input) {
        return Ok(Box::new(perf::Reader::open(input, registry, options.formats.as_ref())?));
    }
    if ftrace::recognises(&input) {
        return Ok(Box::new(ftrace::Reader::open(input, registry)?));
    }
    if let input::Content::Folder(root) = &input.content
        && let Some(other) = left_out_of(root)
    {
        let name = other.strip_prefix(root).unwrap_or(&other).display();
        let problem = format!(
            "it holds {name}, which is a trace of its own. Name each trace, not their folder"
        );
        return Err(Error::invalid(&input.name, problem));
    }
    if jfr::recognises(&input) {
        return Ok(Box::new(jfr::Reader::open(input, registry)?));
    }
    if let input::Content::Folder(root) = &input.content {
        let contents = ctf::contents_of_all(input.folders());
        let contents = contents.map_err(|cause| Error::io(&input.name, cause))?;
        if !contents.traces.is_empty() {
            return Ok(Box::new(ctf::Reader::open(&input, contents, registry, options)?));
        }
        let files = ltt::files(root).map_err(|cause| Error::io(&input.name, cause))?;
        if !files.is_empty() {
            return Ok(Box::new(ltt::Reader::open(&input, root, files, registry)?));
        }
    }
    let refusal = not_a_trace(&input);
    Ok(Box::new(rtems::Reader::open(input, registry, options.timebase)?.ok_or(refusal)?))
}

/// A trace in `folder` that its reader would pass over: that of JFR takes only the plain
/// recordings, and that of CTF only the folders.
fn left_out_of(folder: &Path) -> Option<PathBuf> {
    if ctf::is_trace(folder) {
        return None;
    }
    let recordings = jfr::files(folder).ok()?;
    let is_other = |path: &PathBuf| {
        let is_trace =
            |it: Input| perf::recognises(&it) || ftrace::recognises(&it) || jfr::recognises(&it);
        path.is_file()
            && !unrelated::is_hidden(path)
            && recordings.binary_search(path).is_err()
            && Input::open(path).is_ok_and(is_trace)
    };
    let file = folder.read_dir().ok()?.flatten().map(|entry| entry.path()).find(is_other);
    file.or_else(|| recordings.first().and_then(|_| ctf::contents(folder).ok()?.traces.pop()))
}

fn not_a_trace(input: &Input) -> Error {
    let what = match (&input.content, &input.head[..]) {
        (input::Content::Folder(_), _) => "this folder holds no trace",
        (_, []) => "it is empty, so it is not a trace",
        (_, head) if head.get(257..262) == Some(b"ustar") => {
            return Error::invalid(&input.name, "it is a tar archive; unpack it first");
        }
        (_, head) if ctf::is_part(head) => {
            return Error::invalid(&input.name, "it is one file of a CTF trace; name its folder");
        }
        (_, head) if ltt::is_part(head) => {
            return Error::invalid(&input.name, "it is one file of an LTT trace; name its folder");
        }
        _ => {
            "it is not a trace in a format that tracemill reads (perf.data, trace.dat, CTF, LTT, JFR, \
             RTEMS records)"
        }
    };
    let advice = "To record one: sudo tracemill record -d 5s";
    Error::invalid(&input.name, format!("{what}. {advice}"))
}
