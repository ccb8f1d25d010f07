//! The C types that are the same in every kernel, by name.

use tracemill_model::Int;

/// An integer or a pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct CType {
    pub size: u8,
    pub signed: bool,
}

impl CType {
    pub const fn new(size: u8, signed: bool) -> Self {
        Self { size, signed }
    }

    /// The type spelled `name`, such as `const unsigned long` or `struct page *`.
    pub fn named(name: &str, long_size: u8) -> Option<Self> {
        if name.contains('*') {
            return Some(Self::new(long_size, false));
        }
        let (mut size, mut signed) = (None, true);
        for word in words(name) {
            size = Some(match (word, size) {
                ("int" | "signed", _) => size.unwrap_or(4),
                ("unsigned", _) => {
                    signed = false;
                    size.unwrap_or(4)
                }
                ("char", _) => 1,
                ("short", _) => 2,
                ("long", _) if words(name).filter(|&word| word == "long").count() > 1 => 8,
                ("long", _) => long_size,
                (_, None) => return Self::typedef(word, long_size),
                (_, Some(_)) => return None,
            });
        }
        Some(Self::new(size?, signed))
    }

    /// The type that C computes in, given an operand of this one.
    pub fn promoted(self) -> Self {
        if self.size < 4 { Self::new(4, true) } else { self }
    }

    /// The type that C computes in, given operands of these two.
    pub fn common(self, other: Self) -> Self {
        std::cmp::max_by_key(self.promoted(), other.promoted(), |to| (to.size, !to.signed))
    }

    /// `value` cut to this type's width, and extended again by its sign.
    #[inline]
    pub fn wrap(self, value: i64) -> i64 {
        let unused = 64 - 8 * self.size;
        let top = value << unused;
        if self.signed { top >> unused } else { (top as u64 >> unused) as i64 }
    }

    fn typedef(name: &str, long_size: u8) -> Option<Self> {
        let (size, signed) = match name.trim_start_matches("__kernel").trim_start_matches('_') {
            "u8" | "uint8_t" | "u_char" | "bool" | "Bool" => (1, false),
            "s8" | "int8_t" => (1, true),
            "u16" | "uint16_t" | "le16" | "be16" | "ushort" | "umode_t" => (2, false),
            "s16" | "int16_t" => (2, true),
            "u32" | "uint32_t" | "le32" | "be32" | "uint" | "dev_t" | "uid_t" | "gid_t"
            | "gfp_t" | "fmode_t" | "isolate_mode_t" | "blk_opf_t" | "slab_flags_t"
            | "vm_fault_t" | "ext4_lblk_t" | "tid_t" | "nid_t" | "block_t" => (4, false),
            "s32" | "int32_t" | "pid_t" | "clockid_t" => (4, true),
            "u64" | "uint64_t" | "le64" | "be64" | "ext4_fsblk_t" => (8, false),
            "s64" | "int64_t" | "loff_t" | "ktime_t" | "time64_t" => (8, true),
            "size_t" | "ulong" | "uintptr_t" | "pgoff_t" | "vm_flags_t" => (long_size, false),
            "ssize_t" | "ptrdiff_t" | "off_t" => (long_size, true),
            _ => return None,
        };
        Some(Self::new(size, signed))
    }
}

impl From<Int> for CType {
    fn from(int: Int) -> Self {
        Self::new(int.size, int.signed)
    }
}

/// The words of a type's name that bear on its layout.
pub(super) fn words(name: &str) -> impl Iterator<Item = &str> {
    name.split_ascii_whitespace().filter(|word| !matches!(*word, "const" | "volatile"))
}
