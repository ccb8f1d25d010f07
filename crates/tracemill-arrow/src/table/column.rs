//! A column of any type, as a word for each value.

use super::bits::Bits;
use super::dictionary::Dictionary;

/// What the words of a column are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Bool,
    Int,
    /// The bits of a `u64`. Spark takes these for decimals, so nothing that fits an `Int` is one.
    Unsigned,
    /// The bits of an `f64`.
    Float,
    /// Codes in the dictionary, like the next two.
    Text,
    /// Text that is long and recurs, such as a stack trace.
    SharedText,
    Bytes,
    /// Lengths. The one child has the elements.
    List,
    /// Nothing. Each child has a value for each of these.
    Struct,
}

impl Kind {
    pub fn is_coded(self) -> bool {
        matches!(self, Self::Text | Self::SharedText | Self::Bytes)
    }
}

pub struct Column {
    pub name: String,
    pub kind: Kind,
    pub children: Vec<Column>,
    /// A null's is zero.
    pub words: Vec<i64>,
    /// The index of each null.
    pub nulls: Bits,
    pub dictionary: Dictionary,
}

impl Column {
    pub fn new(name: impl Into<String>, kind: Kind) -> Self {
        let (children, words, nulls) = Default::default();
        let dictionary = Dictionary::new(kind != Kind::Bytes);
        Self { name: name.into(), kind, children, words, nulls, dictionary }
    }

    pub fn list(name: impl Into<String>, element: Self) -> Self {
        let children = vec![Self { name: "element".into(), ..element }];
        Self { children, ..Self::new(name, Kind::List) }
    }

    /// There must be a member.
    pub fn structure(name: impl Into<String>, members: Vec<Self>) -> Self {
        Self { children: members, ..Self::new(name, Kind::Struct) }
    }

    /// An empty column of the same name and type.
    pub fn like(&self) -> Self {
        let children = self.children.iter().map(Self::like).collect();
        Self { children, ..Self::new(&self.name, self.kind) }
    }

    pub fn has_type_of(&self, other: &Self) -> bool {
        let is_alike = |(a, b): (&Self, &Self)| a.name == b.name && a.has_type_of(b);
        (self.kind, self.children.len()) == (other.kind, other.children.len())
            && self.children.iter().zip(&other.children).all(is_alike)
    }

    #[inline(always)]
    pub fn push(&mut self, word: Option<i64>) {
        match word {
            Some(word) => self.words.push(word),
            None if self.kind == Kind::Struct => self.pad(self.words.len() + 1),
            None => {
                self.nulls.insert(self.words.len());
                self.words.push(0);
            }
        }
    }

    /// Pushes a word for each of `words`, faster.
    #[inline(always)]
    pub fn extend(&mut self, words: impl Iterator<Item = Option<i64>>) {
        extend(&mut self.words, &mut self.nulls, words);
    }

    #[inline(always)]
    pub fn push_text(&mut self, text: Option<impl AsRef<[u8]>>) {
        let code = text.map(|text| self.dictionary.code(text.as_ref()));
        self.push(code);
    }

    /// Pushes the code of the text that `make` gives, which must follow from `key`.
    #[inline(always)]
    pub fn push_known<T: AsRef<[u8]>>(&mut self, key: u128, make: impl FnOnce() -> Option<T>) {
        let code = self.dictionary.code_by_key(key, make);
        self.push(code);
    }

    /// The same for each key and its maker.
    #[inline(always)]
    pub fn extend_known<T: AsRef<[u8]>>(
        &mut self,
        texts: impl Iterator<Item = (u128, impl FnOnce() -> Option<T>)>,
    ) {
        let Self { words, nulls, dictionary, .. } = self;
        extend(words, nulls, texts.map(|(key, make)| dictionary.code_by_key(key, make)));
    }

    /// Pushes text that outlives the column, and so can be known by its address.
    #[inline(always)]
    pub fn push_lasting(&mut self, text: Option<&str>) {
        let key = text.map_or(0, |text| (text.as_ptr().addr() as u128) << 64 | text.len() as u128);
        self.push_known(key, || text);
    }

    /// Pushes the same text up to a length of `length`.
    pub fn fill_text(&mut self, length: usize, text: &str) {
        self.words.resize(length, self.dictionary.code(text.as_bytes()));
    }

    /// Pushes nulls up to a length of `length`.
    #[inline(never)]
    pub fn pad(&mut self, length: usize) {
        self.nulls.insert_all(self.words.len()..length);
        self.words.resize(length, 0);
        if self.kind == Kind::Struct {
            self.children.iter_mut().for_each(|member| member.pad(length));
        }
    }

    /// Moves its last values to `rows`, which are null. It must have no children.
    pub fn deal(&mut self, rows: &[usize]) {
        let end = self.words.len() - rows.len();
        let (words, dealt) = self.words.split_at_mut(end);
        for ((from, &word), &row) in (end..).zip(&*dealt).zip(rows) {
            words[row] = word;
            if !self.nulls.remove(from) {
                self.nulls.remove(row);
            }
        }
        self.words.truncate(end);
    }

    /// Removes the values, and keeps the dictionary.
    pub fn clear(&mut self) {
        self.words.clear();
        self.nulls.0.clear();
        self.children.iter_mut().for_each(Self::clear);
    }

    pub fn shrink(&mut self) {
        self.words.shrink_to_fit();
        self.nulls.0.shrink_to_fit();
        self.children.iter_mut().for_each(Self::shrink);
    }

    pub fn bytes(&self) -> usize {
        let own = 8 * (self.words.capacity() + self.nulls.0.capacity()) + self.dictionary.bytes();
        own + self.children.iter().map(Self::bytes).sum::<usize>()
    }
}

#[inline(always)]
fn extend(words: &mut Vec<i64>, nulls: &mut Bits, more: impl Iterator<Item = Option<i64>>) {
    let first = words.len();
    words.extend(more.enumerate().map(|(index, word)| {
        word.unwrap_or_else(|| {
            nulls.insert(first + index);
            0
        })
    }));
}
