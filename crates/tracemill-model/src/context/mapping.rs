//! Files in address spaces, and what tells one file from another.

use std::fmt;
use std::sync::Arc;

/// A file in an address space.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Mapping {
    /// The first address.
    pub start: u64,
    /// The address after the last.
    pub end: u64,
    /// The offset in the file of the first address.
    pub file_offset: u64,
    /// The file's path, which may not be UTF-8.
    pub path: Arc<[u8]>,
    /// Which file had that path.
    pub file_id: FileId,
}

/// What tells apart the files that have one path, as in two containers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FileId {
    /// The trace does not say.
    #[default]
    Unknown,
    /// What the linker put in it.
    Build(BuildId),
    /// Where it is on the machine that recorded.
    Inode {
        /// The major and the minor number of its file system.
        device: [u32; 2],
        /// Its number there.
        inode: u64,
    },
}

/// The hash that a linker gives a binary, of up to 20 bytes. It is shown in hexadecimal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BuildId {
    padded: [u8; 20],
    length: u8,
}

/// Whose code a [`Function`](crate::Function) is: the kernel's, a file's, or what a process compiled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ModuleId(#[doc(hidden)] pub u64);

impl Mapping {
    /// Where `address`, which must be in the mapping, is in the file.
    #[inline]
    pub fn offset_of(&self, address: u64) -> u64 {
        address.wrapping_sub(self.start).wrapping_add(self.file_offset)
    }

    /// Whether it is of a file, and not of anonymous memory or of the kernel's own pages.
    pub fn is_file(&self) -> bool {
        self.path.starts_with(b"/") && !self.path.starts_with(b"//")
    }

    /// The id of its file. Recordings store these, so the hash must stay what it is: FNV-1a.
    pub fn module(&self) -> ModuleId {
        let inode;
        let id = match &self.file_id {
            FileId::Unknown => &[][..],
            FileId::Build(id) => id.bytes(),
            &FileId::Inode { device: [major, minor], inode: number } => {
                inode = [major.into(), minor.into(), number].map(u64::to_le_bytes);
                inode.as_flattened()
            }
        };
        let mix = |hash: u64, &byte: &u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        ModuleId(self.path.iter().chain(id).fold(0xcbf2_9ce4_8422_2325, mix) | 1 << 63)
    }
}

impl BuildId {
    /// `None` if there are too many `bytes`, or only zeros.
    pub fn new(bytes: &[u8]) -> Option<Self> {
        let mut padded = [0; 20];
        padded.get_mut(..bytes.len())?.copy_from_slice(bytes);
        (padded != [0; 20]).then_some(Self { padded, length: bytes.len() as u8 })
    }

    /// Its bytes.
    pub fn bytes(&self) -> &[u8] {
        &self.padded[..self.length.into()]
    }

    /// Whether the two are of one binary. perf before 5.10 pads a short id, and drops its length.
    pub fn matches(&self, other: &Self) -> bool {
        self.padded == other.padded
    }
}

impl fmt::Display for BuildId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.bytes().iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

impl ModuleId {
    /// The kernel and its modules.
    pub const KERNEL: Self = Self(u64::MAX);

    /// The code that the process `pid` compiled as it ran.
    pub fn jit(pid: u32) -> Self {
        Self(pid.into())
    }
}
