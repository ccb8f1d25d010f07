//! A binary's `.eh_frame`: where each instruction keeps its caller's address.
//!
//! Rules that are DWARF expressions are not followed. An expression can loop for ever, and
//! compilers need one only in stubs and in frames that have a frame pointer anyway.

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, CommonInformationEntry, EhFrame, EhFrameOffset, EndianSlice,
    LittleEndian, Register, RegisterRule, UnwindContext, UnwindSection, Vendor,
};

use crate::segments::Segments;
use crate::unwind::{Arch, Rule};

/// The longest entries that are read, which bounds the work for one address.
const MAX_CIE_BYTES: u32 = 256;
const MAX_FDE_BYTES: usize = 64 << 10;

type Slice<'a> = EndianSlice<'a, LittleEndian>;

/// The rules for unwinding the frames of one binary.
#[derive(Debug)]
pub struct CallFrames {
    arch: Arch,
    segments: Segments,
    bytes: Vec<u8>,
    bases: BaseAddresses,
    /// The first address of each function, in order, with the offset of its entry.
    index: Vec<(u64, usize)>,
}

impl CallFrames {
    /// Indexes the section `bytes`, which the linker put at `address`, as far as it makes sense.
    pub(crate) fn new(arch: Arch, segments: Segments, address: u64, bytes: Vec<u8>) -> Self {
        let bases = BaseAddresses::default().set_eh_frame(address);
        let (section, mut index) = (section(arch, &bytes), Vec::new());
        let mut entries = section.entries(&bases);
        while let Ok(Some(entry)) = entries.next() {
            if let CieOrFde::Fde(entry) = entry
                && entry.entry_len() <= MAX_FDE_BYTES
                && let Ok(entry) = entry.parse(|_, bases, at| short_cie(arch, &bytes, bases, at))
            {
                index.push((entry.initial_address(), entry.offset()));
            }
        }
        index.sort_unstable();
        Self { arch, segments, bytes, bases, index }
    }

    /// The rule for the instruction at `offset` in the file, if it has one that can be followed.
    pub fn rule(&self, offset: u64) -> Option<Rule> {
        let address = self.segments.address_of(offset)?;
        let after = self.index.partition_point(|&(start, _)| start <= address);
        let (section, &(_, at)) = (section(self.arch, &self.bytes), self.index[..after].last()?);
        let entry = section
            .fde_from_offset(&self.bases, EhFrameOffset(at), EhFrame::cie_from_offset)
            .ok()?;
        let mut context = UnwindContext::new();
        let row =
            entry.unwind_info_for_address(&section, &self.bases, &mut context, address).ok()?;
        let (sp, fp) = match self.arch {
            Arch::X86_64 => (Register(7), Register(6)),
            Arch::Arm64 => (Register(31), Register(29)),
        };
        let saved = |register| match row.register(register) {
            Some(RegisterRule::Offset(offset)) => Some(Some(offset)),
            None | Some(RegisterRule::SameValue | RegisterRule::Undefined) => Some(None),
            Some(_) => None,
        };
        let link = entry.cie().return_address_register();
        match *row.cfa() {
            _ if row.register(link) == Some(RegisterRule::Undefined) => Some(Rule::Outermost),
            CfaRule::RegisterAndOffset { register, offset } if [sp, fp].contains(&register) => {
                let (return_address, frame_pointer) = (saved(link)?, saved(fp)?);
                Some(Rule::Frame {
                    is_from_fp: register == fp,
                    offset,
                    return_address,
                    frame_pointer,
                })
            }
            _ => None,
        }
    }

    /// The memory that it takes.
    pub fn bytes(&self) -> usize {
        self.bytes.len() + size_of_val(&*self.index)
    }
}

fn section(arch: Arch, bytes: &[u8]) -> EhFrame<Slice<'_>> {
    let mut section = EhFrame::new(bytes, LittleEndian);
    section.set_address_size(8);
    section.set_vendor(if arch == Arch::Arm64 { Vendor::AArch64 } else { Vendor::Default });
    section
}

/// A CIE is parsed again for each function, so a long one would make the work quadratic.
fn short_cie<'a>(
    arch: Arch,
    bytes: &'a [u8],
    bases: &BaseAddresses,
    at: EhFrameOffset,
) -> gimli::Result<CommonInformationEntry<Slice<'a>>> {
    match bytes.get(at.0..).and_then(<[u8]>::first_chunk).copied().map(u32::from_le_bytes) {
        Some(..=MAX_CIE_BYTES) => section(arch, bytes).cie_from_offset(bases, at),
        _ => Err(gimli::Error::NoUnwindInfoForAddress),
    }
}
