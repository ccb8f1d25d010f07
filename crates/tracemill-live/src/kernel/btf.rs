//! Where the members of the kernel's structs lie, from its own description of its types.
//! The format is in `Documentation/bpf/btf.rst`.

use std::ops::Range;

const MAGIC: u16 = 0xEB9F;
/// The name, the kind with a count, and a size or a type.
const TYPE_BYTES: usize = 12;
/// The name, the type and the offset.
const MEMBER_BYTES: usize = 12;
/// Far more than any chain of typedefs, or any nest of anonymous structs.
const MAX_DEPTH: usize = 16;

mod kind {
    pub const INT: u32 = 1;
    pub const PTR: u32 = 2;
    pub const ARRAY: u32 = 3;
    pub const STRUCT: u32 = 4;
    pub const UNION: u32 = 5;
    pub const ENUM: u32 = 6;
    pub const FWD: u32 = 7;
    pub const TYPEDEF: u32 = 8;
    pub const VOLATILE: u32 = 9;
    pub const CONST: u32 = 10;
    pub const RESTRICT: u32 = 11;
    pub const FUNC: u32 = 12;
    pub const FUNC_PROTO: u32 = 13;
    pub const VAR: u32 = 14;
    pub const DATASEC: u32 = 15;
    pub const FLOAT: u32 = 16;
    pub const DECL_TAG: u32 = 17;
    pub const TYPE_TAG: u32 = 18;
    pub const ENUM64: u32 = 19;
}

pub struct Btf {
    bytes: Vec<u8>,
    strings: usize,
    /// Where each type starts. The first has id 1, since 0 is `void`.
    types: Vec<u32>,
}

/// One type, with no typedef or qualifier around it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Type {
    at: usize,
    kind: u32,
    count: usize,
    size_or_type: u32,
}

impl Btf {
    pub fn of_running_kernel() -> Option<Self> {
        Self::parse(std::fs::read("/sys/kernel/btf/vmlinux").ok()?)
    }

    fn parse(bytes: Vec<u8>) -> Option<Self> {
        bytes.starts_with(&MAGIC.to_ne_bytes()).then_some(())?;
        let mut btf = Self { bytes, strings: 0, types: Vec::new() };
        let [header, types, length, strings] = [4, 8, 12, 16].map(|at| btf.word(at));
        btf.strings = header?.checked_add(strings?)? as usize;
        let start = header?.checked_add(types?)?;
        btf.index(start as usize..start.checked_add(length?)? as usize);
        Some(btf)
    }

    /// Stops at a kind of unknown length. The types before it can still be used.
    fn index(&mut self, Range { start: mut at, end }: Range<usize>) {
        use kind::*;
        while let Some(Type { kind, count, .. }) = self.at(at).filter(|_| at < end) {
            self.types.push(at as u32);
            at += TYPE_BYTES
                + match kind {
                    PTR | FWD | TYPEDEF | VOLATILE | CONST | RESTRICT | FUNC | FLOAT | TYPE_TAG => {
                        0
                    }
                    INT | VAR | DECL_TAG => 4,
                    ARRAY => 12,
                    ENUM | FUNC_PROTO => 8 * count,
                    STRUCT | UNION | DATASEC | ENUM64 => 12 * count,
                    _ => return,
                };
        }
    }

    /// The struct called `name`.
    pub fn structure(&self, name: &str) -> Option<Type> {
        self.named(kind::STRUCT, name)
    }

    /// The types of the parameters of the function `name`.
    pub fn parameters(&self, name: &str) -> Option<Vec<Type>> {
        let prototype = self.resolve(self.named(kind::FUNC, name)?.size_or_type)?;
        let one = |index| self.resolve(self.word(prototype.at + TYPE_BYTES + 8 * index + 4)?);
        (0..prototype.count).map(one).collect()
    }

    /// The offset in bytes and the type of the member `name`. A bit field has none.
    pub fn member(&self, of: Type, name: &str) -> Option<(u32, Type)> {
        self.member_within(of, name, MAX_DEPTH)
    }

    /// What `pointer` points to, unless that is `void`.
    pub fn target(&self, pointer: Type) -> Option<Type> {
        self.resolve(pointer.size_or_type).filter(|_| pointer.kind == kind::PTR)
    }

    fn member_within(&self, of: Type, name: &str, depth: usize) -> Option<(u32, Type)> {
        let count = if matches!(of.kind, kind::STRUCT | kind::UNION) { of.count } else { 0 };
        (0..count).map(|index| of.at + TYPE_BYTES + MEMBER_BYTES * index).find_map(|at| {
            // The top byte is the width of a bit field.
            let bits = self.word(at + 8).filter(|bits| bits % 8 == 0 && bits >> 24 == 0)?;
            let own = self.resolve(self.word(at + 4)?)?;
            match self.word(at)? {
                0 => {
                    let (offset, inner) = self.member_within(own, name, depth.checked_sub(1)?)?;
                    Some((bits / 8 + offset, inner))
                }
                _ => self.is_named(at, name).then_some((bits / 8, own)),
            }
        })
    }

    fn named(&self, kind: u32, name: &str) -> Option<Type> {
        let mut all = self.types.iter().filter_map(|&at| self.at(at as usize));
        all.find(|found| found.kind == kind && self.is_named(found.at, name))
    }

    fn resolve(&self, mut id: u32) -> Option<Type> {
        use kind::*;
        for _ in 0..MAX_DEPTH {
            match self.at(*self.types.get(id.checked_sub(1)? as usize)? as usize)? {
                Type {
                    kind: TYPEDEF | VOLATILE | CONST | RESTRICT | TYPE_TAG,
                    size_or_type,
                    ..
                } => id = size_or_type,
                plain => return Some(plain),
            }
        }
        None
    }

    fn at(&self, at: usize) -> Option<Type> {
        let (info, size_or_type) = (self.word(at + 4)?, self.word(at + 8)?);
        Some(Type { at, kind: info >> 24 & 0x7F, count: (info & 0xFF_FFFF) as usize, size_or_type })
    }

    /// Whether the type or the member at `at` is called `name`.
    fn is_named(&self, at: usize, name: &str) -> bool {
        let text =
            self.word(at).and_then(|offset| self.bytes.get(self.strings + offset as usize..));
        text.and_then(|text| text.strip_prefix(name.as_bytes())?.first()) == Some(&0)
    }

    fn word(&self, at: usize) -> Option<u32> {
        Some(u32::from_ne_bytes(*self.bytes.get(at..)?.first_chunk()?))
    }
}

impl Type {
    pub fn is_integer_of(self, bytes: u32) -> bool {
        self.kind == kind::INT && self.size_or_type == bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `int f(struct s *)`, where `s` is `{ int idle:8; union { const int id; }; }`.
    fn sample() -> Vec<u8> {
        let strings = b"\0s\0idle\0id\0f\0";
        let types: [&[u32]; 7] = [
            &[0, kind::INT << 24, 4, 32],
            &[0, kind::CONST << 24, 1],
            &[0, kind::UNION << 24 | 1, 4, 8, 2, 0],
            &[1, 1 << 31 | kind::STRUCT << 24 | 2, 8, 3, 1, 8 << 24, 0, 3, 32],
            &[0, kind::PTR << 24, 4],
            &[0, kind::FUNC_PROTO << 24 | 1, 1, 0, 5],
            &[11, kind::FUNC << 24, 6],
        ];
        let length = 4 * types.concat().len() as u32;
        let words = [&[24, 0, length, length, strings.len() as u32][..], &types.concat()].concat();
        let words: Vec<_> = words.into_iter().flat_map(u32::to_ne_bytes).collect();
        [&MAGIC.to_ne_bytes()[..], &[1, 0], &words, strings].concat()
    }

    fn find(bytes: Vec<u8>, member: &str) -> Option<(u32, bool)> {
        let btf = Btf::parse(bytes)?;
        let target = btf.target(*btf.parameters("f")?.first()?)?;
        let (offset, found) = btf.member(btf.structure("s").filter(|&s| s == target)?, member)?;
        Some((offset, found.is_integer_of(4)))
    }

    #[test]
    fn a_member_is_found_through_anonymous_unions_and_qualifiers() {
        let found = ["id", "idle", "i"].map(|member| find(sample(), member));
        assert_eq!(found, [Some((4, true)), None, None]);
    }

    #[test]
    fn damage_causes_no_panic() {
        for at in 0..sample().len() {
            assert_eq!(find(sample()[..at].into(), "id"), None);
            for byte in [0, 2, 3, 0xFF] {
                let mut bytes = sample();
                bytes[at] = byte;
                find(bytes, "id");
            }
        }
    }
}
