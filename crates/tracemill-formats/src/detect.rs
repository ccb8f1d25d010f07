//! Picks the reader for an input by its content, from one table of probes.

use std::path::{Path, PathBuf};

use tracemill_model::{Error, Registry, Result, Source};

use crate::input::{self, Content, Input};
use crate::{Formats, ctf, ftrace, jfr, ltt, perf, rtems, unrelated};

type Probe = fn(&Input) -> bool;
type Opener = fn(Input, &Registry, &Options) -> Result<Box<dyn Source>>;

/// The first probe that recognises an input decides what becomes of it.
const PROBES: &[(Probe, Opener)] = &[
    (perf::recognises, |input, registry, options| {
        boxed(perf::Reader::open(input, registry, options.formats.as_ref()))
    }),
    (ftrace::recognises, |input, registry, _| boxed(ftrace::Reader::open(input, registry))),
    (|input| input.folder().and_then(left_out_of).is_some(), refuse_mixed_folder),
    (jfr::recognises, |input, registry, _| boxed(jfr::Reader::open(input, registry))),
    (ctf::recognises, |input, registry, options| {
        boxed(ctf::Reader::open(&input, registry, options.rounds_as_babeltrace))
    }),
    (ltt::recognises, |input, registry, _| boxed(ltt::Reader::open(&input, registry))),
    (rtems::recognises, open_rtems),
    (
        |input| input.head.get(257..262) == Some(b"ustar"),
        |input, _, _| Err(Error::invalid(input.name, "it is a tar archive; unpack it first")),
    ),
    (
        |input| ctf::is_part(&input.head),
        |input, _, _| {
            Err(Error::invalid(input.name, "it is one file of a CTF trace; name its folder"))
        },
    ),
    (
        |input| ltt::is_part(&input.head),
        |input, _, _| {
            Err(Error::invalid(input.name, "it is one file of an LTT trace; name its folder"))
        },
    ),
    // A console log has no mark at its start and must be searched, so it comes after all that do.
    (|input| !input.head.is_empty(), open_rtems),
];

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
    let Some((_, open)) = PROBES.iter().find(|(recognises, _)| recognises(&input)) else {
        return Err(not_a_trace(&input));
    };
    open(input, registry, options).map_err(|mut error| {
        if let Error::Io { path, .. } | Error::Invalid { path, .. } = &mut error {
            *path = input::as_named(path, &info);
        }
        error
    })
}

fn boxed(reader: Result<impl Source + 'static>) -> Result<Box<dyn Source>> {
    Ok(Box::new(reader?))
}

fn open_rtems(input: Input, registry: &Registry, options: &Options) -> Result<Box<dyn Source>> {
    let refusal = not_a_trace(&input);
    boxed(rtems::Reader::open(input, registry, options.timebase)?.ok_or(refusal))
}

fn refuse_mixed_folder(input: Input, _: &Registry, _: &Options) -> Result<Box<dyn Source>> {
    let root = input.folder().unwrap_or(Path::new(""));
    let other = left_out_of(root).unwrap_or_default();
    let name = other.strip_prefix(root).unwrap_or(&other).display();
    let problem =
        format!("it holds {name}, which is a trace of its own. Name each trace, not their folder");
    Err(Error::invalid(&input.name, problem))
}

/// A trace in `folder` that its reader would pass over: that of JFR takes only the plain
/// recordings, and that of CTF only the folders.
pub(crate) fn left_out_of(folder: &Path) -> Option<PathBuf> {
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
        (Content::Folder(_), _) => "this folder holds no trace",
        (_, []) => "it is empty, so it is not a trace",
        _ => {
            "it is not a trace in a format that tracemill reads (perf.data, trace.dat, CTF, LTT, JFR, \
             RTEMS records)"
        }
    };
    Error::invalid(&input.name, format!("{what}. To record one: sudo tracemill record -d 5s"))
}
