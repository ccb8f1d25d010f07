//! Where everything is. Version 6 has its parts in a fixed order; version 7 has a chain of options
//! that point to sections.

use std::collections::HashSet;

use tracemill_model::words::counted;
use tracemill_model::{ByteOrder, printable};

use super::codec::{Codec, Unpacker};
use super::options::{self, Instance, MAX_CPUS, Options, id};
use super::page::PageFormat;
use super::salvage;
use crate::cursor::Cursor;
use crate::input::FileSlice;
use crate::tracefs::{Abi, Catalog, Preamble, SectionReader, Sections};

/// The symbols of a large kernel with all its modules come to a third of this.
const MAX_SECTION_BYTES: u64 = 64 << 20;
const MAX_INSTANCES: usize = 256;
const MAX_OPTIONS: usize = 1 << 16;
pub const SECTION_HEADER: u64 = 16;
const LATENCY_TEXT: &str = "it holds the text of a latency tracer and no events; \
    `trace-cmd report` prints it. Record with -e and without -p to get events";

pub struct Layout {
    pub version: u8,
    pub abi: Abi,
    pub codec: Option<Codec>,
    pub catalog: Catalog,
    pub page: PageFormat,
    pub options: Options,
    /// The top one is first.
    pub instances: Vec<Instance>,
    /// The length of `/proc/kallsyms` in four bytes, and then its text.
    pub symbols: Option<Section>,
    pub command_lines: Vec<u8>,
    /// What is wrong, and where.
    pub damage: Vec<(u64, String)>,
}

/// Bytes of the file that may be compressed as a whole.
#[derive(Clone, Debug)]
pub struct Section {
    bytes: FileSlice,
    packing: Option<(Codec, ByteOrder)>,
}

/// Reads a file from some place on, and says where it ran out.
#[derive(Clone)]
pub struct Place<'a> {
    pub file: &'a FileSlice,
    pub at: u64,
    pub order: ByteOrder,
}

impl Instance {
    pub fn has_data(&self) -> bool {
        self.cpus.iter().any(|(_, range)| !range.is_empty())
    }
}

impl Section {
    pub fn offset(&self) -> u64 {
        self.bytes.range.start
    }

    pub fn read(&self) -> Result<Vec<u8>, String> {
        let bytes = self.bytes.to_vec().map_err(|cause| cause.to_string())?;
        let Some((codec, order)) = self.packing else { return Ok(bytes) };
        let mut cursor = Cursor::new(&bytes, order);
        let parts =
            cursor.u32().and_then(|packed| Some((cursor.u32()?, cursor.bytes(packed.into())?)));
        let failed = |why: String| {
            format!("the section at byte {} cannot be decompressed: {why}", self.offset())
        };
        let (length, packed) = parts.ok_or_else(|| failed("it is too short".into()))?;
        if u64::from(length) > MAX_SECTION_BYTES {
            return Err(failed(format!("it is past the limit of {MAX_SECTION_BYTES} bytes")));
        }
        let (mut unpacker, mut out) = (Unpacker::default(), vec![0; length as usize]);
        unpacker.packed = packed.into();
        unpacker.unpack(codec, &mut out).map_err(|cause| failed(cause.to_string()))?;
        Ok(out)
    }
}

impl Place<'_> {
    fn slice(&mut self, length: u64, what: &str) -> Result<FileSlice, String> {
        let (slice, at) = (self.file.part(self.at, length), self.at);
        if slice.len() < length {
            let end = self.file.len();
            return Err(format!("it ends after {end} bytes, but has {what} at byte {at}"));
        } else if length > MAX_SECTION_BYTES {
            return Err(format!(
                "at byte {at}, {what} exceeds the limit of {MAX_SECTION_BYTES} bytes"
            ));
        }
        self.at += length;
        Ok(slice)
    }

    fn bytes(&mut self, length: u64, what: &str) -> Result<Vec<u8>, String> {
        self.slice(length, what)?.to_vec().map_err(|cause| cause.to_string())
    }

    pub fn number(&mut self, size: u8, what: &str) -> Result<u64, String> {
        let bytes = self.bytes(size.into(), what)?;
        let int = tracemill_model::Int::new(size, false, self.order);
        Ok(int.read(&bytes, 0).unwrap_or(0) as u64)
    }

    /// Bytes that follow their length, which has `size` bytes.
    fn sized(&mut self, size: u8, what: &str) -> Result<Vec<u8>, String> {
        let length = self.number(size, what)?;
        self.bytes(length, what)
    }

    /// The header of a section that must have this id: whether it is compressed, and its size.
    pub fn section_header(&mut self, id: u16, what: &str) -> Result<(bool, u64), String> {
        let at = self.at;
        if self.number(2, what)? != u64::from(id) {
            return Err(format!("at byte {at} there should be {what}"));
        }
        let (flags, _name) = (self.number(2, what)?, self.number(4, what)?);
        Ok((flags & 1 != 0, self.number(8, what)?))
    }

    fn section(&mut self, id: u16, what: &str, codec: Option<Codec>) -> Result<Section, String> {
        let (is_compressed, size) = self.section_header(id, what)?;
        let packing = codec.filter(|_| is_compressed).map(|codec| (codec, self.order));
        Ok(Section { bytes: self.slice(size, what)?, packing })
    }

    /// Version 6: any options, and then where each of `cpus` has its data.
    fn flyrecord(&mut self, cpus: u32, options: &mut Options) -> Result<Instance, String> {
        let (what, mut at) = ("the table of CPUs", self.at);
        let mut mark = self.bytes(10, what)?;
        if mark.starts_with(b"options") {
            for _ in 0..MAX_OPTIONS {
                let id @ 1.. = self.number(2, "an option")? else { break };
                options.take(id as u16, Cursor::new(&self.sized(4, "an option")?, self.order));
            }
            (at, mark) = (self.at, self.bytes(10, what)?);
        }
        if mark.starts_with(b"latency") {
            return Err(LATENCY_TEXT.into());
        } else if !mark.starts_with(b"flyrecord") {
            return Err(format!("at byte {at} there should be {what}"));
        }
        let table = self.bytes(16 * u64::from(cpus), what)?;
        let mut table = Cursor::new(&table, self.order);
        let cpus = (0..cpus).map_while(|cpu| Some((cpu, options::range(&mut table)?))).collect();
        // The option only says that the clock follows; some versions have it in both places.
        let listed = options.clocks.as_ref().and_then(|_| self.sized(8, "the clock").ok());
        let clock = listed.iter().chain(&options.clocks).find_map(|text| options::chosen(text));
        Ok(Instance { clock: clock.unwrap_or_else(|| "local".into()), cpus, ..Instance::default() })
    }
}

impl Layout {
    /// The error names the place and the cause.
    pub fn read(file: &FileSlice) -> Result<Self, String> {
        let head = file.part(0, 256).to_vec().map_err(|cause| cause.to_string())?;
        let mut reader = SectionReader::new(&head, ByteOrder::Little);
        let preamble = Preamble::read(&mut reader)?;
        let mut layout = match preamble.version {
            b"6" => Self::version_6(file, preamble.page_size)?,
            b"7" => Self::version_7(file, preamble, reader)?,
            other => {
                let version = printable(other);
                return Err(format!("it is trace.dat version {version:.16}, not 6 or 7"));
            }
        };
        layout.instances.sort_by_key(|instance| !instance.name.is_empty());
        Ok(layout)
    }

    fn new(version: u8, sections: &Sections<'_>, options: Options) -> Result<Self, String> {
        let (codec, instances, symbols, command_lines, damage) = Default::default();
        let (abi, catalog, page) =
            (sections.abi, Catalog::new(sections), PageFormat::new(sections)?);
        Ok(Self {
            version,
            abi,
            codec,
            catalog,
            page,
            options,
            instances,
            symbols,
            command_lines,
            damage,
        })
    }

    fn version_6(file: &FileSlice, page_size: u32) -> Result<Self, String> {
        // Nothing says how long the formats are, so read more until they are whole.
        let (mut head, mut wanted) = (Vec::new(), 1 << 18);
        loop {
            let more = file.part(head.len() as u64, wanted - head.len() as u64);
            more.read_after(head.len(), &mut head).map_err(|cause| cause.to_string())?;
            match Sections::read_to_symbols(&mut SectionReader::new(&head, ByteOrder::Little)) {
                Err(_) if wanted < file.len().min(MAX_SECTION_BYTES / 4) => wanted *= 2,
                _ => break,
            }
        }
        let mut reader = SectionReader::new(&head, ByteOrder::Little);
        let sections = Sections::read_to_symbols(&mut reader)?;
        let mut place = Place { file, at: reader.position() as u64, order: sections.abi.order };
        let length = place.clone().number(4, "the kernel's symbols")?;
        let symbols =
            Section { bytes: place.slice(4 + length, "the kernel's symbols")?, packing: None };
        let strings = place.sized(4, "the printk formats")?;
        let sections = Sections { kernel_strings: &strings, ..sections };
        let mut layout = Self::new(6, &sections, Options::default())?;
        (layout.symbols, layout.command_lines) =
            (Some(symbols), place.sized(8, "the names of threads")?);

        let cpus = place.number(4, "the number of CPUs")? as u32;
        if cpus > MAX_CPUS {
            return Err(format!("it claims {cpus} CPUs, which is past the limit of {MAX_CPUS}"));
        }
        layout.options.cpus = Some(cpus);
        let top = place.flyrecord(cpus, &mut layout.options)?;
        layout.instances.push(Instance { page_size, ..top });
        for option in layout.options.take_buffers(MAX_INSTANCES)? {
            let mut option = Cursor::new(&option, place.order);
            let (at, name) =
                (option.u64().unwrap_or(0), printable(option.c_string().unwrap_or_default()));
            let mut own = Options::default();
            own.clocks = layout.options.clocks.clone();
            match (Place { at, ..place }).flyrecord(cpus, &mut own) {
                Ok(instance) => layout.instances.push(Instance { name, page_size, ..instance }),
                Err(problem) => {
                    layout.damage.push((at, format!("the instance `{name}` is lost: {problem}")))
                }
            }
        }
        Ok(layout)
    }

    fn version_7(
        file: &FileSlice,
        preamble: Preamble<'_>,
        mut reader: SectionReader<'_>,
    ) -> Result<Self, String> {
        let codec = Codec::named(reader.take("the compression", Cursor::c_string)?)?;
        reader.take("the compression", Cursor::c_string)?;
        let mut next = reader.take("the place of the options", Cursor::u64)?;
        let place = |at| Place { file, at, order: preamble.abi.order };
        let (mut options, mut seen, mut damage) = (Options::default(), HashSet::new(), Vec::new());
        while next != 0 && seen.insert(next) && seen.len() < MAX_OPTIONS {
            let section = place(next).section(id::DONE, "a section of options", codec);
            match section.and_then(|section| options.take_all(&section.read()?, preamble.abi.order))
            {
                Ok(following) => next = following,
                Err(problem) => damage.push((next, problem)),
            }
        }
        let unfinished = options
            .buffers
            .is_empty()
            .then(|| salvage::walk(place(reader.position() as u64), &mut options));
        if options.has_latency_text && options.buffers.is_empty() {
            return Err(LATENCY_TEXT.into());
        }

        let section = |id, what| match options.sections.get(&id) {
            Some(&at) => place(at).section(id, what, codec).map(Some),
            None => Ok(None),
        };
        let read = |id, what| section(id, what)?.map(|section| section.read()).transpose();
        let Some(headers) = read(id::HEADER_INFO, "the layout of a page")? else {
            let problem = damage.pop().map(|(_, problem)| problem);
            return Err(problem.unwrap_or_else(|| "it does not say how a page is laid out".into()));
        };
        let own = read(id::FTRACE_EVENTS, "the tracer's formats")?;
        let systems = read(id::EVENT_FORMATS, "the formats of events")?;
        // Events can be read without these three.
        let mut spare = |id: u16, problem| damage.push((options.sections[&id], problem));
        let symbols = section(id::KALLSYMS, "the kernel's symbols");
        let symbols = symbols.map_err(|problem| spare(id::KALLSYMS, problem)).unwrap_or_default();
        let [strings, names] =
            [(id::PRINTK, "the printk formats"), (id::CMDLINES, "the names of threads")].map(
                |(id, what)| {
                    read(id, what)
                        .map_err(|problem| spare(id, problem))
                        .unwrap_or_default()
                        .unwrap_or_default()
                },
            );

        let reader = |bytes| SectionReader::new(bytes, preamble.abi.order);
        let mut sections = Sections::read_headers(preamble.abi, &mut reader(&headers))?;
        own.iter().try_for_each(|own| sections.read_own_formats(&mut reader(own)))?;
        systems.iter().try_for_each(|systems| sections.read_systems(&mut reader(systems)))?;
        sections.kernel_strings = strings.get(4..).unwrap_or_default();
        let mut layout = Self { codec, symbols, damage, ..Self::new(7, &sections, options)? };
        layout.command_lines = names.get(8..).unwrap_or_default().into();

        for option in layout.options.take_buffers(MAX_INSTANCES)? {
            let (at, mut instance) = options::buffer(Cursor::new(&option, preamble.abi.order))
                .ok_or("the table of an instance's CPUs is malformed")?;
            let header = place(at).section_header(id::BUFFER, "the data of an instance");
            instance.is_compressed =
                header.map_or(codec.is_some(), |(is_compressed, _)| is_compressed);
            layout.instances.push(instance);
        }
        if let Some(data) = unfinished {
            salvage::recover(data.map(place), preamble.page_size, &mut layout)?;
        }
        Ok(layout)
    }

    pub fn variant(&self) -> String {
        let mut parts = vec![
            format!("trace.dat version {}", self.version),
            format!("{}-bit {}", 8 * self.abi.long_size, self.abi.order),
        ];
        parts.extend(self.codec.map(|codec| codec.name().into()));
        let named =
            self.instances.iter().map(|instance| &*instance.name).filter(|name| !name.is_empty());
        let named: Vec<_> = named.collect();
        if !named.is_empty() {
            parts.push(format!("{}: {}", counted(named.len() as u64, "instance"), named.join(" ")));
        }
        parts.join(", ")
    }
}
