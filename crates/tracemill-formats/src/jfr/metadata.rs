//! The metadata record: a table of strings, and a tree of elements that declares every type.

use super::wire::{Chars, Wire};

/// A JVM's tree is five deep.
const MAX_DEPTH: u8 = 16;

pub struct Element<'a> {
    pub name: &'a str,
    attributes: Vec<(&'a str, &'a str)>,
    children: Vec<Element<'a>>,
}

/// The longest name that is kept. Labels and descriptions may be longer, but are not used.
const MAX_NAME_BYTES: usize = 1024;

pub fn strings(wire: &mut Wire<'_>) -> Option<Vec<String>> {
    let count = wire.count()?;
    let string = |_| {
        let mut text = match wire.string()? {
            Chars::Utf8(bytes) => String::from_utf8_lossy(bytes).into_owned(),
            Chars::Converted(text) => text,
            Chars::Null | Chars::Pooled(_) => String::new(),
        };
        text.truncate(text.floor_char_boundary(MAX_NAME_BYTES));
        Some(text)
    };
    (0..count).map(string).collect()
}

impl<'a> Element<'a> {
    pub fn root(wire: &mut Wire<'_>, strings: &'a [String]) -> Option<Self> {
        Self::read(wire, strings, MAX_DEPTH)
    }

    fn read(wire: &mut Wire<'_>, strings: &'a [String], depth: u8) -> Option<Self> {
        let string = |wire: &mut Wire<'_>| {
            Some(strings.get(usize::try_from(wire.varint()?).ok()?)?.as_str())
        };
        let (name, depth) = (string(wire)?, depth.checked_sub(1)?);
        let attributes = (0..wire.count()?)
            .map(|_| Some((string(wire)?, string(wire)?)))
            .collect::<Option<_>>()?;
        let children =
            (0..wire.count()?).map(|_| Self::read(wire, strings, depth)).collect::<Option<_>>()?;
        Some(Self { name, attributes, children })
    }

    /// The attribute `key`, or nothing.
    pub fn text(&self, key: &str) -> &'a str {
        self.attributes.iter().find(|(name, _)| *name == key).map_or("", |(_, value)| value)
    }

    pub fn id(&self, key: &str) -> Option<u64> {
        self.text(key).parse().ok()
    }

    pub fn children(&self, name: &'static str) -> impl Iterator<Item = &Self> {
        self.children.iter().filter(move |child| child.name == name)
    }
}
