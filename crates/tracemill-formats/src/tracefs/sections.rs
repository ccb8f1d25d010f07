//! The sections of tracing data, in the layout that perf took from trace.dat version 6.

use tracemill_model::{ByteOrder, printable};

use super::Abi;
use super::format::Format;
use crate::cursor::Cursor;

pub(crate) const MAGIC: &[u8] = b"\x17\x08\x44tracing";

/// The parts of tracing data that describe events.
#[derive(Debug)]
pub(crate) struct Sections<'a> {
    pub abi: Abi,
    /// The text of each `format` file, after the name of its system.
    pub formats: Vec<(&'a [u8], &'a [u8])>,
    /// The text of `printk_formats`.
    pub kernel_strings: &'a [u8],
}

impl<'a> Sections<'a> {
    /// Reads from the magic to the end of the printk formats, and leaves `cursor` there, set to
    /// the data's byte order. The error names the place and the cause.
    pub fn read(cursor: &mut Cursor<'a>) -> Result<Self, String> {
        let mut reader = Reader { length: cursor.rest.len(), cursor };
        if reader.take("the signature", |cursor| cursor.bytes(MAGIC.len() as u64))? != MAGIC {
            return Err("the tracing data does not start with its signature".into());
        }
        reader.take("the version", Cursor::c_string)?;
        let order = match reader.take("the byte order", Cursor::u8)? {
            0 => ByteOrder::Little,
            1 => ByteOrder::Big,
            other => return Err(format!("the tracing data's byte order is {other}, not 0 or 1")),
        };
        reader.cursor.order = order;
        let long_size = reader.take("the size of a long", Cursor::u8)?;
        reader.take("the page size", Cursor::u32)?;
        let header_page = reader.header("header_page")?;
        reader.header("header_event")?;

        // The declared size is the recorder's, which may be a 32-bit program on a 64-bit kernel.
        let long_size = match kernel_long_size(header_page).unwrap_or(long_size) {
            size @ (4 | 8) => size,
            other => return Err(format!("the tracing data's long has {other} bytes, not 4 or 8")),
        };
        let mut formats = Vec::new();
        reader.system(b"ftrace", &mut formats)?;
        for _ in 0..reader.take("the number of systems", Cursor::u32)? {
            let system = reader.take("the name of a system", Cursor::c_string)?;
            reader.system(system, &mut formats)?;
        }
        reader.take("the kernel symbols", after_u32_length)?;
        let kernel_strings = reader.take("the printk formats", after_u32_length)?;
        Ok(Self { abi: Abi { order, long_size }, formats, kernel_strings })
    }
}

/// The size of the ring buffer's `commit` counter, which is a `long`.
fn kernel_long_size(header_page: &[u8]) -> Option<u8> {
    let fields = Format::parse(header_page, Abi::default()).fields;
    match fields.iter().find(|field| field.name == "commit")?.kind {
        tracemill_model::Kind::Int(int) if int.size >= 4 => Some(int.size),
        _ => None,
    }
}

fn after_u32_length<'a>(cursor: &mut Cursor<'a>) -> Option<&'a [u8]> {
    cursor.u32().and_then(|length| cursor.bytes(length.into()))
}

fn after_u64_length<'a>(cursor: &mut Cursor<'a>) -> Option<&'a [u8]> {
    cursor.u64().and_then(|length| cursor.bytes(length))
}

/// A cursor that says where it ran out.
struct Reader<'a, 'c> {
    cursor: &'c mut Cursor<'a>,
    length: usize,
}

impl<'a> Reader<'a, '_> {
    fn position(&self) -> usize {
        self.length - self.cursor.rest.len()
    }

    fn take<T>(
        &mut self,
        what: &str,
        read: impl FnOnce(&mut Cursor<'a>) -> Option<T>,
    ) -> Result<T, String> {
        let (at, length) = (self.position(), self.length);
        read(self.cursor).ok_or_else(|| {
            format!("the tracing data ends after {length} bytes, within {what} at its byte {at}")
        })
    }

    fn header(&mut self, name: &str) -> Result<&'a [u8], String> {
        let at = self.position();
        if self.take(name, Cursor::c_string)? != name.as_bytes() {
            return Err(format!("the tracing data has no {name} at its byte {at}"));
        }
        self.take(name, after_u64_length)
    }

    fn system(
        &mut self,
        system: &'a [u8],
        formats: &mut Vec<(&'a [u8], &'a [u8])>,
    ) -> Result<(), String> {
        let what = format!("the formats of `{}`", printable(&system[..system.len().min(64)]));
        for _ in 0..self.take(&what, Cursor::u32)? {
            formats.push((system, self.take(&what, after_u64_length)?));
        }
        Ok(())
    }
}
