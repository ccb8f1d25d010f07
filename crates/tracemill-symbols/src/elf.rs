//! The few parts of an ELF file that stacks need. They are read, never mapped: a mapped file that
//! shrinks kills its reader.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::PathBuf;

use object::elf::{self, FileHeader32, FileHeader64};
use object::read::elf::{FileHeader, NoteIterator, ProgramHeader, SectionHeader, Sym};
use object::{Endianness, Pod, pod};
use tracemill_model::BuildId;

use crate::call_frames::CallFrames;
use crate::function_table::{Entry, FunctionTable};
use crate::segments::{Segment, Segments};
use crate::unwind::Arch;

/// The most that is read of one table.
const MAX_TABLE_BYTES: u64 = 64 << 20;
const MAX_SEGMENTS: u16 = 128;
const MAX_NOTE_BYTES: u64 = 4096;

/// A binary of which the headers have been read.
#[derive(Debug)]
pub struct Elf {
    file: File,
    is_64: bool,
    segments: Segments,
    /// The hash that its linker gave it.
    pub build_id: Option<BuildId>,
}

/// Where a distribution keeps the symbols that it stripped from a binary, from the root.
pub fn debug_path(id: &BuildId) -> PathBuf {
    let id = id.to_string();
    format!("usr/lib/debug/.build-id/{}/{}.debug", &id[..2], &id[2..]).into()
}

impl Elf {
    /// `None` if `file` is not a binary.
    pub fn new(file: File) -> Option<Self> {
        let mut elf = Self { file, is_64: true, segments: Segments(Vec::new()), build_id: None };
        if elf.read_segments::<FileHeader64<Endianness>>().is_none() {
            elf.is_64 = false;
            elf.read_segments::<FileHeader32<Endianness>>()?;
        }
        Some(elf)
    }

    /// Its functions, by their offsets. A stripped binary has only those that it exports, and
    /// `debug` is then asked for the file with the rest.
    pub fn functions(&self, debug: impl FnOnce(&BuildId) -> Option<File>) -> FunctionTable {
        let read = |of: &Self, kind| match of.is_64 {
            true => of.read_symbols::<FileHeader64<Endianness>>(kind, self),
            false => of.read_symbols::<FileHeader32<Endianness>>(kind, self),
        };
        let apart = || {
            let apart = Self::new(debug(&self.build_id?)?)?;
            (apart.build_id == self.build_id).then(|| read(&apart, elf::SHT_SYMTAB))?
        };
        let all = read(self, elf::SHT_SYMTAB).or_else(apart);
        all.or_else(|| read(self, elf::SHT_DYNSYM)).unwrap_or_default()
    }

    /// The rules for unwinding its frames, if it has any and is for a machine that [`Arch`] knows.
    pub fn call_frames(&self) -> Option<CallFrames> {
        let (header, order) = self.header::<FileHeader64<Endianness>>()?;
        let arch = match (header.e_machine(order), order) {
            (elf::EM_X86_64, Endianness::Little) => Arch::X86_64,
            (elf::EM_AARCH64, Endianness::Little) => Arch::Arm64,
            _ => return None,
        };
        let sections: Vec<elf::SectionHeader64<_>> =
            self.table(header.e_shoff(order), header.e_shnum(order))?;
        let names = self.content(sections.get(usize::from(header.e_shstrndx(order).0))?, order)?;
        let section = sections.iter().find(|section| {
            let name = names.get(section.sh_name(order) as usize..);
            name.is_some_and(|name| name.starts_with(b".eh_frame\0"))
        })?;
        let bytes = self.content(section, order)?;
        Some(CallFrames::new(arch, self.segments.clone(), section.sh_addr(order), bytes))
    }

    fn read_segments<H: FileHeader<Endian = Endianness>>(&mut self) -> Option<()> {
        let (header, order) = self.header::<H>()?;
        let count = header.e_phnum(order).min(MAX_SEGMENTS);
        for segment in self.table::<H::ProgramHeader>(header.e_phoff(order).into(), count)? {
            let (offset, size) = segment.file_range(order);
            if segment.p_type(order) == elf::PT_LOAD {
                self.segments.0.push(Segment {
                    offset,
                    address: segment.p_vaddr(order).into(),
                    size,
                });
            } else if segment.p_type(order) == elf::PT_NOTE && self.build_id.is_none() {
                let notes = self.read(offset, size.min(MAX_NOTE_BYTES)).unwrap_or_default();
                let notes = NoteIterator::<H>::new(order, segment.p_align(order), &notes);
                self.build_id =
                    notes.into_iter().flatten().map_while(Result::ok).find_map(|note| {
                        let is_id =
                            note.name() == b"GNU" && note.n_type(order) == elf::NT_GNU_BUILD_ID;
                        BuildId::new(note.desc()).filter(|_| is_id)
                    });
            }
        }
        Some(())
    }

    /// The functions in the section of this `kind`, at the offsets that they have in `loaded`.
    fn read_symbols<H: FileHeader<Endian = Endianness>>(
        &self,
        kind: elf::SectionType,
        loaded: &Self,
    ) -> Option<FunctionTable> {
        let (header, order) = self.header::<H>()?;
        let sections: Vec<H::SectionHeader> =
            self.table(header.e_shoff(order).into(), header.e_shnum(order))?;
        let section = sections.iter().find(|section| section.sh_type(order) == kind)?;
        let symbols = self.content(section, order)?;
        let names = self.content(sections.get(section.sh_link(order) as usize)?, order)?;
        // Arm marks a function in its short encoding with the lowest bit.
        let thumb = u64::from(header.e_machine(order) == elf::EM_ARM);
        let entry = |symbol: &H::Sym| {
            let is_function = [elf::STT_FUNC, elf::STT_GNU_IFUNC].contains(&symbol.st_type());
            let size: u64 = symbol.st_size(order).into();
            let size = u32::try_from(size).ok().filter(|&size| is_function && size > 0)?;
            let start = loaded.segments.offset_of(symbol.st_value(order).into() & !thumb)?;
            Some(Entry { start, size, name: symbol.st_name(order) })
        };
        let symbols: &[H::Sym] = pod::slice_from_all_bytes(&symbols).ok()?;
        let mut entries: Vec<_> = symbols.iter().filter_map(entry).collect();
        // Of a function's aliases, `read` is better known than `__libc_read`.
        entries.sort_by_key(|entry| names.get(entry.name as usize) != Some(&b'_'));
        Some(FunctionTable::new(entries, names))
    }

    fn header<H: FileHeader<Endian = Endianness>>(&self) -> Option<(H, Endianness)> {
        let header = *H::parse(&*self.read(0, size_of::<H>() as u64)?).ok()?;
        Some((header, header.endian().ok()?))
    }

    fn content<S: SectionHeader>(&self, section: &S, order: S::Endian) -> Option<Vec<u8>> {
        section.file_range(order).and_then(|(offset, size)| self.read(offset, size))
    }

    fn table<T: Pod>(&self, offset: u64, count: u16) -> Option<Vec<T>> {
        let bytes = self.read(offset, u64::from(count) * size_of::<T>() as u64)?;
        Some(pod::slice_from_all_bytes(&bytes).ok()?.to_vec())
    }

    fn read(&self, offset: u64, size: u64) -> Option<Vec<u8>> {
        let mut bytes = vec![0; (size <= MAX_TABLE_BYTES).then_some(size as usize)?];
        (&self.file).seek(SeekFrom::Start(offset)).ok()?;
        (&self.file).read_exact(&mut bytes).ok().map(|()| bytes)
    }
}
