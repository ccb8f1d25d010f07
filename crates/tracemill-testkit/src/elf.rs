//! A binary for x86-64 that has symbols and rules for unwinding, but no code.

use crate::encoder::Encoder;

/// The linker's address for the first byte of the file, all of which is one segment.
pub const BASE: u64 = 0x40_0000;
const LENGTH: usize = 0x4000;
/// Where its tables are.
const NOTE: usize = 0x100;
const SECTIONS: usize = 0x200;
const SYMBOLS: usize = 0x400;
const NAMES: usize = 0x800;
const FRAMES: usize = 0xc00;

/// What the binary has. Functions are at offsets from 0x1000 to 0x4000.
#[derive(Clone, Copy, Debug, Default)]
pub struct Binary<'a> {
    /// Its build id, if that is not empty.
    pub build_id: &'a [u8],
    /// The offset, the size and the symbol of each function.
    pub functions: &'a [(u64, u64, &'a str)],
    /// Whether those are only what it exports.
    pub is_stripped: bool,
    /// The offset and the size of some code, and the call frame instructions for it. They start
    /// from the state just after a call.
    pub frames: &'a [(u64, u64, &'a [u8])],
}

impl Binary<'_> {
    /// The file.
    pub fn bytes(&self) -> Vec<u8> {
        let mut out = Encoder::new(false);
        out.raw(b"\x7fELF\x02\x01\x01").pad_to(16).u16(2).u16(62).u32(1);
        out.u64(0).u64(64).u64(SECTIONS as u64).u32(0).u16(64).u16(56).u16(2).u16(64).u16(4).u16(2);
        for (kind, offset, size) in [(1, 0, LENGTH), (4, NOTE, 16 + self.build_id.len())] {
            let (offset, size) = (offset as u64, size as u64);
            out.u32(kind).u32(5).u64(offset).u64(BASE + offset).u64(0).u64(size).u64(size).u64(4);
        }
        out.pad_to(NOTE).u32(4).u32(self.build_id.len() as u32).u32(3).c_string("GNU");
        out.raw(self.build_id).pad_to(SECTIONS + 64);
        let symbols = if self.is_stripped { 11 } else { 2 };
        for (name, kind, offset, size) in [
            (0, symbols, SYMBOLS, 24 * self.functions.len()),
            (0, 3, NAMES, FRAMES - NAMES),
            (1, 1, FRAMES, 0x400),
        ] {
            let (offset, size) = (offset as u64, size as u64);
            out.u32(name).u32(kind).u64(0).u64(BASE + offset).u64(offset).u64(size);
            out.u32(2).u32(0).u64(0).u64(0);
        }
        out.pad_to(SYMBOLS);
        let mut names = b"\0.eh_frame\0".to_vec();
        for &(offset, size, name) in self.functions {
            out.u32(names.len() as u32).u8(0x12).u8(0).u16(1).u64(BASE + offset).u64(size);
            names.extend(name.bytes().chain([0]));
        }
        out.pad_to(NAMES).raw(&names).pad_to(FRAMES);
        // The frame starts at rsp + 8, and the return address is just below that.
        out.u32(16).u32(0).raw(&[1, 0, 1, 0x78, 16, 0x0c, 7, 8, 0x90, 1, 0, 0]);
        for &(offset, size, instructions) in self.frames {
            let back = out.len() + 4 - FRAMES;
            out.u32(20 + instructions.len() as u32).u32(back as u32);
            out.u64(BASE + offset).u64(size).raw(instructions);
        }
        out.pad_to(LENGTH);
        out.bytes
    }
}
