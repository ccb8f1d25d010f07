//! Opening traces, and the files that go with them.

use std::path::{Path, PathBuf};

use tracemill_formats::rtems::{Target, Timebase, Until};
use tracemill_formats::{Formats, Input, Options, without_overlap};
use tracemill_model::{Error, Merge, Registry, Result, Symbols, Trace};

/// Opens a file, a folder, standard input for `-`, or a target as `rtems://HOST[:PORT]`. The format
/// is told from the content, and a gzip or zstd file opens as it is.
pub fn open(path: impl AsRef<Path>) -> Result<Trace> {
    OpenOptions::default().open([path])
}

/// How to open traces, where [`open`] is not enough.
#[derive(Clone, Debug, Default)]
pub struct OpenOptions {
    /// A perf.data from the same boot, whose tracepoint formats stand in for missing ones. perf
    /// writes them last, so a recording that was cut or killed has none.
    pub formats_from: Option<PathBuf>,
    /// What to add to the times of each trace after the first. A trace with no offset here must
    /// have a clock that can be related to the first's.
    pub offsets_ns: Vec<i64>,
    /// Copy pipes and compressed files to an unnamed temporary file, so that [`Trace::rewind`]
    /// works on them as it always does on plain files.
    pub rewindable: bool,
    /// Turn the ticks of a CTF clock into nanoseconds in floating point, as Babeltrace does, and
    /// not exactly. A time may then be a little out, and simultaneous events change places, so
    /// it takes this for a listing to match Babeltrace's byte for byte.
    pub rounds_as_babeltrace: bool,
    /// What the times of RTEMS records count.
    pub timebase: Timebase,
    /// When to leave a target that is named as `rtems://HOST[:PORT]`.
    pub until: Until,
}

impl OpenOptions {
    /// Opens each of `paths` as [`open`] does, and merges them by time. What is named twice is read
    /// once, and CTF folders with parts of one trace are read as one.
    pub fn open(&self, paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Trace> {
        // A path may own its file, as a temporary one does, so all are kept until they are open.
        let paths: Vec<_> = paths.into_iter().collect();
        let open = |path: &Path| match path.to_str() {
            Some(address) if Target::is_address(address) => {
                Input::connect(address, self.until.clone())
            }
            _ => Input::open(path),
        };
        self.open_inputs(paths.iter().map(|path| open(path.as_ref())).collect::<Result<Vec<_>>>()?)
    }

    /// The same for inputs that are open already, such as those of [`Input::from_reader`].
    pub fn open_inputs(&self, inputs: impl IntoIterator<Item = Input>) -> Result<Trace> {
        let inputs: Vec<_> = inputs.into_iter().collect();
        let formats = self.formats_from.as_deref().map(Input::open).transpose()?;
        let files = inputs.iter().chain(&formats).map(Input::source).collect();
        let Self { rewindable, rounds_as_babeltrace, timebase, .. } = *self;
        let formats = formats.map(Formats::read).transpose()?;
        let options = Options { formats, rounds_as_babeltrace, timebase };
        let (inputs, offsets_ns) = without_overlap(inputs, &self.offsets_ns);
        let mut inputs: Vec<_> = inputs.into_iter().map(Some).collect();
        Trace::new(files, move || {
            let registry = Registry::default();
            let open = |slot: &mut Option<Input>| {
                let input = match slot {
                    Some(input) if rewindable || !input.is_stream() => input.duplicate()?,
                    _ => slot.take().ok_or_else(|| {
                        Error::Usage("a pipe or a compressed file must be opened as rewindable to be read twice".into())
                    })?,
                };
                tracemill_formats::open(input, &registry, &options)
            };
            let sources = inputs.iter_mut().map(open).collect::<Result<_>>()?;
            Merge::new(registry, sources, &offsets_ns)
        })
    }
}

/// Reads the recording machine's `/proc/kallsyms`, or a copy of it, compressed or not.
pub fn read_symbols(path: impl AsRef<Path>) -> Result<Symbols> {
    let input = Input::open(path.as_ref())?;
    let source = input.source();
    match Symbols::from_kallsyms(&input.into_text()?) {
        Ok(symbols) => Ok(symbols.read_from(source)),
        Err(problem) => Err(Error::invalid(source.name, problem)),
    }
}
