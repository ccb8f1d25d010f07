//! Where a trace's bytes come from: a file, a folder or a stream, compressed or not.

mod slice;
mod unpack;

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use tracemill_model::{
    Damage, Error, InputFile, Result, TraceInfo, temporary_file, temporary_file_error,
};

use self::unpack::{Packed, Unpacked};

pub(crate) use slice::FileSlice;

/// Enough of a file's start to tell its format. A tar archive has its mark at byte 257.
const HEAD: u64 = 264;
/// The symbols of a large kernel with all its modules come to a third of this.
const MAX_TEXT_BYTES: u64 = 64 << 20;

/// An opened trace whose format is not yet known.
pub struct Input {
    /// As the user gave it.
    pub(crate) name: String,
    /// Absolute, so that the files of a folder are still found if the working directory changes.
    pub(crate) path: Option<PathBuf>,
    /// The other folders that were named, if they have parts of the same CTF traces.
    pub(crate) more_folders: Vec<PathBuf>,
    pub(crate) head: Vec<u8>,
    pub(crate) content: Content,
    /// Why a spooled stream ended early, if it did.
    pub(crate) damage: Option<Damage>,
    /// If the bytes come as things happen: whether they have been stopped on purpose.
    pub(crate) live: Option<Arc<AtomicBool>>,
}

pub(crate) enum Content {
    File(FileSlice),
    Stream(Box<dyn Read + Send>),
    Folder(PathBuf),
}

impl Input {
    /// Opens a file, a folder, or standard input for `-`. A gzip or zstd file is unpacked.
    pub fn open(path: &Path) -> Result<Self> {
        if path.as_os_str() == "-" {
            // If it is a file, no output may replace that.
            let path = Path::new("/dev/stdin").canonicalize().ok().filter(|path| path.is_file());
            return Ok(Self { path, ..Self::from_reader("standard input", io::stdin())? });
        }
        let name = path.display().to_string();
        let pinned = std::path::absolute(path).unwrap_or_else(|_| path.into());
        let input = if path.is_dir() {
            Self::new(name, Vec::new(), Content::Folder(pinned.clone()))
        } else {
            Self::file(name, path)?
        };
        Ok(Self { path: Some(pinned), ..input })
    }

    pub(crate) fn new(name: String, head: Vec<u8>, content: Content) -> Self {
        Self { name, path: None, more_folders: Vec::new(), head, content, damage: None, live: None }
    }

    fn file(name: String, path: &Path) -> Result<Self> {
        let opened = File::open(path).and_then(|file| Ok((file.metadata()?, file)));
        let (metadata, file) = opened.map_err(|cause| Error::io(&name, cause))?;
        if !metadata.is_file() {
            return Self::from_reader(name, file);
        }
        // The files of /proc have a size of 0, whatever they hold.
        if metadata.len() == 0
            && let head = read_head(&name, &mut &file)?
            && !head.is_empty()
        {
            return Self::from_reader(name, io::Cursor::new(head).chain(file));
        }
        let file = FileSlice::new(Arc::new(file), 0..metadata.len());
        let head = read_head(&name, &mut file.clone())?;
        Self::new(name, head, Content::File(file)).unpacked()
    }

    /// Reads from `reader`, under `name` in messages. A gzip or zstd stream is unpacked.
    pub fn from_reader(
        name: impl Into<String>,
        reader: impl Read + Send + 'static,
    ) -> Result<Self> {
        Self::stream(name.into(), reader)?.unpacked()
    }

    fn stream(name: String, mut reader: impl Read + Send + 'static) -> Result<Self> {
        let head = read_head(&name, &mut reader)?;
        let content = Content::Stream(Box::new(io::Cursor::new(head.clone()).chain(reader)));
        Ok(Self::new(name, head, content))
    }

    fn unpacked(self) -> Result<Self> {
        match self.head[..] {
            // A zstd file starts with a frame of data, or with one to be skipped.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
                self.through(zstd::Decoder::new)
            }
            [0x1f, 0x8b, ..] => {
                self.through(|packed| Ok(flate2::read::MultiGzDecoder::new(packed)))
            }
            _ => Ok(self),
        }
    }

    fn through<D>(self, decoder: impl FnOnce(Packed) -> io::Result<D>) -> Result<Self>
    where
        D: Read + Send + 'static,
    {
        let name = self.name.clone();
        let unpacked = Unpacked::new(self.into_reader(), decoder);
        Self::stream(name.clone(), unpacked.map_err(|cause| Error::io(name, cause))?)
    }

    /// Whether the bytes can be read only once, unless [`Input::duplicate`] copies them.
    pub fn is_stream(&self) -> bool {
        matches!(self.content, Content::Stream(_))
    }

    /// A second handle on the same bytes. A stream is first copied to an unnamed temporary file.
    pub fn duplicate(&mut self) -> Result<Self> {
        let content = match &self.content {
            Content::Folder(path) => Content::Folder(path.clone()),
            _ => Content::File(self.seekable()?),
        };
        let (path, damage) = (self.path.clone(), self.damage.clone());
        let copy = Self::new(self.name.clone(), self.head.clone(), content);
        Ok(Self { path, more_folders: self.more_folders.clone(), damage, ..copy })
    }

    /// Where it is read from.
    #[doc(hidden)]
    pub fn source(&self) -> InputFile {
        InputFile { name: self.name.clone(), path: self.path.clone() }
    }

    pub(crate) fn folder(&self) -> Option<&Path> {
        self.folders().next().map(PathBuf::as_path)
    }

    /// The folders that it stands for, if any.
    pub(crate) fn folders(&self) -> impl Iterator<Item = &PathBuf> {
        let first = if let Content::Folder(first) = &self.content { Some(first) } else { None };
        first.into_iter().chain(&self.more_folders)
    }

    /// What is known of a trace in this `format` before any of it is read.
    pub(crate) fn info(&self, format: &'static str) -> TraceInfo {
        TraceInfo {
            path: self.name.clone(),
            file: self.path.clone(),
            format,
            ..TraceInfo::default()
        }
    }

    /// The content as a file. A stream is first copied to an unnamed temporary one.
    pub(crate) fn seekable(&mut self) -> Result<FileSlice> {
        let reader = match &mut self.content {
            Content::File(file) => return Ok(file.clone()),
            Content::Stream(reader) => reader,
            Content::Folder(_) => return Err(Error::invalid(&self.name, "it is a folder")),
        };
        let mut spool = temporary_file()?;
        let (mut buffer, mut length) = (vec![0; 1 << 17], 0);
        loop {
            match reader.read(&mut buffer) {
                Ok(0) => break,
                Ok(read) => {
                    spool.write_all(&buffer[..read]).map_err(temporary_file_error)?;
                    length += read as u64;
                }
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                Err(cause) => {
                    let (path, problem) = (self.name.clone(), unreadable(&cause));
                    self.damage = Some(Damage { path, offset: length, problem });
                    break;
                }
            }
        }
        let file = FileSlice::new(Arc::new(spool), 0..length);
        self.content = Content::File(file.clone());
        Ok(file)
    }

    /// All of a text file, in UTF-8 or by its byte-order mark.
    pub fn into_text(self) -> Result<String> {
        let (name, mut bytes) = (self.name.clone(), Vec::new());
        let read = self.into_reader().take(MAX_TEXT_BYTES + 1).read_to_end(&mut bytes);
        if read.map_err(|cause| Error::io(&name, cause))? as u64 > MAX_TEXT_BYTES {
            return Err(Error::invalid(
                name,
                format!("it is past the limit of {MAX_TEXT_BYTES} bytes"),
            ));
        }
        Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
    }

    pub(crate) fn into_reader(self) -> Box<dyn Read + Send> {
        match self.content {
            Content::File(file) => Box::new(file),
            Content::Stream(reader) => reader,
            Content::Folder(_) => Box::new(io::empty()),
        }
    }
}

/// A `path` within the folder of a trace, starting with the name that the user gave that.
pub(crate) fn as_named(path: &str, of: &TraceInfo) -> String {
    let below = |folder: &PathBuf| Path::new(path).strip_prefix(&*folder.to_string_lossy()).ok();
    match of.file.as_ref().and_then(below) {
        Some(below) if below.as_os_str().is_empty() => of.path.clone(),
        Some(below) => Path::new(&of.path).join(below).display().to_string(),
        None => path.into(),
    }
}

fn read_head(name: &str, reader: &mut impl Read) -> Result<Vec<u8>> {
    let mut head = Vec::new();
    match reader.take(HEAD).read_to_end(&mut head) {
        Ok(_) => Ok(head),
        Err(cause) => Err(Error::invalid(name, format!("cannot read its start: {cause}"))),
    }
}

/// The damage that a failed read or decompression amounts to.
pub(crate) fn unreadable(cause: &io::Error) -> String {
    format!("the rest cannot be read: {cause}")
}

#[cfg(unix)]
pub(crate) type FileId = (u64, u64);
#[cfg(not(unix))]
pub(crate) type FileId = PathBuf;

#[cfg(unix)]
pub(crate) fn file_id(path: &Path) -> Option<FileId> {
    use std::os::unix::fs::MetadataExt;
    let found = path.metadata().ok().filter(|found| found.is_file() || found.is_dir())?;
    Some((found.dev(), found.ino()))
}

#[cfg(not(unix))]
pub(crate) fn file_id(path: &Path) -> Option<FileId> {
    path.canonicalize().ok()
}
