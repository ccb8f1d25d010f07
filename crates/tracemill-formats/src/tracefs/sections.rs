//! The sections of tracing data, in the layout that perf took from trace.dat version 6.

use tracemill_model::{ByteOrder, Field, printable};

use super::Abi;
use super::format::Format;
use crate::cursor::Cursor;

pub(crate) const MAGIC: &[u8] = b"\x17\x08\x44tracing";

/// What follows the magic.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Preamble<'a> {
    pub version: &'a [u8],
    /// That of the recorder, which may be a 32-bit program on a 64-bit kernel.
    pub abi: Abi,
    pub page_size: u32,
}

/// The parts of tracing data that describe events.
#[derive(Debug)]
pub(crate) struct Sections<'a> {
    pub abi: Abi,
    /// The layout of a page of the kernel's ring buffer.
    pub page_fields: Vec<Field>,
    /// The text that describes the header of an event in such a page.
    pub header_event: &'a [u8],
    /// The text of each `format` file, after the name of its system.
    pub formats: Vec<(&'a [u8], &'a [u8])>,
    /// The text of `printk_formats`.
    pub kernel_strings: &'a [u8],
}

impl<'a> Preamble<'a> {
    /// Reads from the magic on, and sets `reader` to the data's byte order.
    pub fn read(reader: &mut Reader<'a>) -> Result<Self, String> {
        if reader.take("the signature", |cursor| cursor.bytes(MAGIC.len() as u64))? != MAGIC {
            return Err("the tracing data does not start with its signature".into());
        }
        let version = reader.take("the version", Cursor::c_string)?;
        let order = match reader.take("the byte order", Cursor::u8)? {
            0 => ByteOrder::Little,
            1 => ByteOrder::Big,
            other => return Err(format!("the tracing data's byte order is {other}, not 0 or 1")),
        };
        reader.cursor.order = order;
        let abi = Abi { order, long_size: reader.take("the size of a long", Cursor::u8)? };
        Ok(Self { version, abi, page_size: reader.take("the page size", Cursor::u32)? })
    }
}

impl<'a> Sections<'a> {
    /// Reads from the magic to the end of the printk formats. The error names the place and the
    /// cause, as do those of the steps below.
    pub fn read(bytes: &'a [u8]) -> Result<Self, String> {
        let reader = &mut Reader::new(bytes, ByteOrder::Little);
        let mut sections = Self::read_to_symbols(reader)?;
        reader.take("the kernel symbols", after_u32_length)?;
        sections.kernel_strings = reader.take("the printk formats", after_u32_length)?;
        Ok(sections)
    }

    /// Reads from the magic to the end of the formats.
    pub fn read_to_symbols(reader: &mut Reader<'a>) -> Result<Self, String> {
        let mut sections = Self::read_headers(Preamble::read(reader)?.abi, reader)?;
        sections.read_own_formats(reader)?;
        sections.read_systems(reader)?;
        Ok(sections)
    }

    pub fn read_headers(declared: Abi, reader: &mut Reader<'a>) -> Result<Self, String> {
        let page_fields = Format::parse(reader.header("header_page")?, declared).fields;
        let header_event = reader.header("header_event")?;
        let long_size = match kernel_long_size(&page_fields).unwrap_or(declared.long_size) {
            size @ (4 | 8) => size,
            other => return Err(format!("the tracing data's long has {other} bytes, not 4 or 8")),
        };
        let abi = Abi { long_size, ..declared };
        Ok(Self { abi, page_fields, header_event, formats: Vec::new(), kernel_strings: &[] })
    }

    /// Reads the formats of the tracer's own events.
    pub fn read_own_formats(&mut self, reader: &mut Reader<'a>) -> Result<(), String> {
        reader.system(b"ftrace", &mut self.formats)
    }

    pub fn read_systems(&mut self, reader: &mut Reader<'a>) -> Result<(), String> {
        for _ in 0..reader.take("the number of systems", Cursor::u32)? {
            let system = reader.take("the name of a system", Cursor::c_string)?;
            reader.system(system, &mut self.formats)?;
        }
        Ok(())
    }
}

/// The size of the ring buffer's `commit` counter, which is a `long`.
fn kernel_long_size(page_fields: &[Field]) -> Option<u8> {
    match page_fields.iter().find(|field| field.name == "commit")?.kind {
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
pub(crate) struct Reader<'a> {
    cursor: Cursor<'a>,
    length: usize,
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8], order: ByteOrder) -> Self {
        Self { cursor: Cursor::new(bytes, order), length: bytes.len() }
    }

    pub fn position(&self) -> usize {
        self.length - self.cursor.rest.len()
    }

    pub fn take<T>(
        &mut self,
        what: &str,
        read: impl FnOnce(&mut Cursor<'a>) -> Option<T>,
    ) -> Result<T, String> {
        let (at, length) = (self.position(), self.length);
        read(&mut self.cursor).ok_or_else(|| {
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
