//! A number for each distinct text.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::sync::Arc;

use rustc_hash::FxBuildHasher;

/// Many keys can have one text, as threads have one name. So misses earn room too, up to this.
const MAX_EARNED: usize = 1024;
const MAX_MEMOS: usize = 1 << 15;
/// What an entry takes besides its text.
const ENTRY_BYTES: usize = 96;

/// A key, and the code of its text or [`NULL`]. An unused one is a copy of another.
type Memo = ([u64; 2], i64);
const NULL: i64 = -1;

pub struct Dictionary {
    /// By code.
    pub entries: Vec<Arc<[u8]>>,
    codes: HashMap<Arc<[u8]>, u32>,
    /// Recent keys with their codes, in front of a map that no trace can flood but is slow.
    memos: Vec<Memo>,
    /// The same by a quick hash of the text.
    guesses: Vec<u32>,
    earned: usize,
    is_utf8: bool,
    text_bytes: usize,
}

impl Dictionary {
    pub fn new(is_utf8: bool) -> Self {
        let (entries, codes, memos, guesses, text_bytes) = Default::default();
        Self { entries, codes, memos, guesses, earned: 0, is_utf8, text_bytes }
    }

    #[inline(always)]
    pub fn code(&mut self, text: &[u8]) -> i64 {
        let hash = FxBuildHasher.hash_one(text) as usize;
        match self.guesses.get(hash & self.guesses.len().wrapping_sub(1)) {
            Some(&code) if *self.entries[code as usize] == *text => code.into(),
            _ => self.guess_anew(hash, text).into(),
        }
    }

    /// The code of the text that `make` gives, which must follow from `key`.
    #[inline(always)]
    pub fn code_by_key<T: AsRef<[u8]>>(
        &mut self,
        key: u128,
        make: impl FnOnce() -> Option<T>,
    ) -> Option<i64> {
        let key = [key as u64, (key >> 64) as u64];
        let hash =
            ((key[0] ^ key[1].rotate_left(29)).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 44) as usize;
        let code = match self.memos.get(hash & self.memos.len().wrapping_sub(1)) {
            Some(&([low, high], code)) if (low ^ key[0]) | (high ^ key[1]) == 0 => code,
            _ => self.memorise(hash, key, make),
        };
        (code != NULL).then_some(code)
    }

    pub fn text_bytes(&self) -> usize {
        self.text_bytes
    }

    pub fn bytes(&self) -> usize {
        self.text_bytes
            + ENTRY_BYTES * self.entries.len()
            + size_of_val(&*self.memos)
            + size_of_val(&*self.guesses)
    }

    #[inline(never)]
    fn guess_anew(&mut self, hash: usize, text: &[u8]) -> u32 {
        let (code, slots) = (self.find(text), self.slots());
        self.guesses.resize(slots, 0);
        self.guesses[hash & (slots - 1)] = code;
        code
    }

    #[inline(never)]
    #[cold]
    fn memorise<T: AsRef<[u8]>>(
        &mut self,
        hash: usize,
        key: [u64; 2],
        make: impl FnOnce() -> Option<T>,
    ) -> i64 {
        let (code, slots) = (make().map_or(NULL, |text| self.code(text.as_ref())), self.slots());
        self.earned = MAX_EARNED.min(self.earned + 4);
        self.memos.resize(slots, (key, code));
        self.memos[hash & (slots - 1)] = (key, code);
        code
    }

    fn slots(&self) -> usize {
        (16 * self.entries.len()).max(self.earned).next_power_of_two().min(MAX_MEMOS)
    }

    fn find(&mut self, text: &[u8]) -> u32 {
        let repaired = self.is_utf8.then(|| String::from_utf8_lossy(text));
        let text = repaired.as_ref().map_or(text, |repaired| repaired.as_bytes());
        if let Some(&code) = self.codes.get(text) {
            return code;
        }
        let (entry, code) = (Arc::<[u8]>::from(text), self.entries.len() as u32);
        self.text_bytes += text.len();
        self.entries.push(entry.clone());
        self.codes.insert(entry, code);
        code
    }
}
