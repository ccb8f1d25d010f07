//! Inputs that hold the same events, or parts of one trace.

use std::collections::BTreeSet;
use std::path::PathBuf;

use crate::detect::left_out_of;
use crate::input::{Content, FileId, Input, file_id};
use crate::{ctf, jfr, ltt, perf};

/// What reading an input would take in.
#[derive(Default)]
struct Parts {
    /// Its files, or the folders of its CTF traces. Nothing, for a pipe.
    files: BTreeSet<FileId>,
    /// The UUIDs of its CTF traces.
    identities: BTreeSet<String>,
    is_ctf: bool,
}

impl Parts {
    /// What cannot be read is left out here, and reported when the input is opened.
    fn of(input: &Input) -> Self {
        let of_files = |paths: &[PathBuf]| Self {
            files: paths.iter().filter_map(|path| file_id(path)).collect(),
            ..Self::default()
        };
        let root = match &input.content {
            Content::Folder(root) if !perf::recognises(input) && left_out_of(root).is_none() => {
                root
            }
            _ => return of_files(input.path.as_slice()),
        };
        if jfr::recognises(input) {
            return of_files(&jfr::files(root).unwrap_or_default());
        }
        let traces = ctf::contents(root).unwrap_or_default().traces;
        if traces.is_empty() {
            let files = ltt::files(root).unwrap_or_default();
            return of_files(&files.into_iter().map(|file| file.path).collect::<Vec<_>>());
        }
        let identities = traces.iter().filter_map(|folder| ctf::identity(folder)).collect();
        Self { identities, is_ctf: true, ..of_files(&traces) }
    }

    fn contains(&self, other: &Self) -> bool {
        !other.files.is_empty() && other.files.is_subset(&self.files)
    }

    fn overlaps(&self, other: &Self) -> bool {
        self.contains(other)
            || other.contains(self)
            || !self.identities.is_disjoint(&other.identities)
            || self.is_ctf && !self.files.is_disjoint(&other.files)
    }
}

struct Group {
    input: Input,
    parts: Parts,
    offset_ns: Option<i64>,
}

impl Group {
    fn join(mut self, mut other: Self) -> Self {
        if self.parts.contains(&other.parts) {
            return self;
        } else if other.parts.contains(&self.parts) {
            return Self { offset_ns: self.offset_ns, ..other };
        }
        self.input.name = format!("{} + {}", self.input.name, other.input.name);
        self.input.more_folders.extend(other.input.folders().cloned());
        self.input.path = None;
        self.parts.files.append(&mut other.parts.files);
        self.parts.identities.append(&mut other.parts.identities);
        self
    }
}

/// Makes one input of those that repeat each other, and of CTF folders with parts of one trace, so
/// that no event is read twice. Inputs that are moved by different offsets stay apart.
///
/// `offsets_ns` are for the inputs after the first, and so are those that this gives.
pub fn without_overlap(inputs: Vec<Input>, offsets_ns: &[i64]) -> (Vec<Input>, Vec<i64>) {
    if inputs.len() < 2 || offsets_ns.len() >= inputs.len() {
        return (inputs, offsets_ns.into());
    }
    let (mut groups, mut offsets_ns) = (Vec::<Group>::new(), [&0].into_iter().chain(offsets_ns));
    for input in inputs {
        let mut new =
            Group { parts: Parts::of(&input), input, offset_ns: offsets_ns.next().copied() };
        let mut place = groups.len();
        for index in (0..groups.len()).rev() {
            let Group { parts, offset_ns, .. } = &groups[index];
            if offset_ns.unwrap_or(0) == new.offset_ns.unwrap_or(0) && parts.overlaps(&new.parts) {
                (new, place) = (groups.remove(index).join(new), index);
            }
        }
        groups.insert(place, new);
    }
    let offsets_ns = groups[1..].iter().map_while(|group| group.offset_ns).collect();
    (groups.into_iter().map(|group| group.input).collect(), offsets_ns)
}
