//! A column as a page for each of its leaves.
//!
//! Parquet keeps only the values of leaves. Each has a definition level, which counts the
//! ancestors that are neither null nor empty, and a repetition level, which says in which of the
//! lists around it a new element begins.

use parquet::basic::Encoding;

use super::encode;
use crate::table::{Column, Kind};

/// The body of a data page of version 1.
pub struct Page {
    pub bytes: Vec<u8>,
    pub encoding: Encoding,
    /// How many values it has, nulls included, and how many of those are null.
    pub slots: usize,
    pub nulls: usize,
    /// The least and the greatest, if they are times.
    pub range: Option<(i64, i64)>,
}

/// The place of each value of a column within the rows.
#[derive(Clone, Default)]
struct Slots {
    repetitions: Vec<u8>,
    definitions: Vec<u8>,
    /// The index of the column's value, or [`Slots::NONE`] if an ancestor is null or empty.
    entries: Vec<u32>,
    /// The greatest levels that there could be.
    lists: u8,
    depth: u8,
}

impl Slots {
    const NONE: u32 = u32::MAX;

    /// Goes into the values of `column`, where they are not null.
    fn enter(&mut self, column: &Column) {
        self.depth += 1;
        if column.nulls.count() > 0 {
            for entry in &mut self.entries {
                *entry |= Self::NONE * u32::from(column.nulls.contains(*entry as usize));
            }
        }
        for (definition, &entry) in self.definitions.iter_mut().zip(&self.entries) {
            *definition += u8::from(entry != Self::NONE);
        }
    }

    /// The slots of the elements of lists with these lengths.
    fn elements(&self, lengths: &[i64]) -> Self {
        let (lists, depth) = (self.lists + 1, self.depth + 1);
        let length = |entry: u32| lengths.get(entry as usize).map_or(0, |&length| length as usize);
        let count = self.entries.iter().map(|&entry| length(entry).max(1)).sum();
        let (mut repetitions, mut definitions) = (vec![lists; count], vec![depth; count]);
        let (mut entries, mut at, mut next) = (Vec::with_capacity(count), 0, 0);
        for (slot, &entry) in self.entries.iter().enumerate() {
            repetitions[at] = self.repetitions[slot];
            match length(entry) as u32 {
                0 => {
                    definitions[at] = self.definitions[slot];
                    entries.push(Self::NONE);
                }
                length => {
                    entries.extend(next..next + length);
                    next += length;
                }
            }
            at = entries.len();
        }
        Self { repetitions, definitions, entries, lists, depth }
    }
}

/// Appends to `pages` those for `rows` rows of `column`, which is null where it has no values.
pub fn of_column(column: &Column, rows: usize, pages: &mut Vec<Page>) {
    let (present, is_leaf) = (column.words.len(), column.children.is_empty());
    let nulls = column.nulls.count();
    let is_all_null = nulls == present;
    if is_leaf && (is_all_null || present == rows && nulls == 0) {
        let mut bytes = Vec::new();
        with_length(&mut bytes, |out| encode::run((!is_all_null).into(), rows, 1, out));
        return pages.push(page(
            column,
            if is_all_null { &[] } else { &column.words },
            rows,
            bytes,
        ));
    }
    let mut entries: Vec<_> = (0..present as u32).collect();
    entries.resize(rows, Slots::NONE);
    let (repetitions, definitions) = (vec![0; rows], vec![0; rows]);
    descend(column, Slots { repetitions, definitions, entries, ..Slots::default() }, pages);
}

fn descend(column: &Column, mut slots: Slots, pages: &mut Vec<Page>) {
    slots.enter(column);
    match column.kind {
        Kind::List => descend(&column.children[0], slots.elements(&column.words), pages),
        Kind::Struct => column.children.iter().for_each(|one| descend(one, slots.clone(), pages)),
        _ => {
            let mut bytes = Vec::new();
            for (levels, most) in
                [(slots.repetitions, slots.lists), (slots.definitions, slots.depth)]
            {
                if most > 0 {
                    let width = encode::width(most.into());
                    with_length(&mut bytes, |out| encode::hybrid(&levels, width, out));
                }
            }
            // What is below a null is null too, so the values are just those that are not.
            let mut values = column.words.clone();
            if column.nulls.count() > 0 {
                let mut kept = 0;
                for &entry in &slots.entries {
                    if let Some(value) = values.get_mut(kept) {
                        *value = column.words.get(entry as usize).copied().unwrap_or(0);
                    }
                    kept += usize::from(entry != Slots::NONE);
                }
                values.truncate(kept);
            }
            pages.push(page(column, &values, slots.entries.len(), bytes));
        }
    }
}

/// The page that has `values` after the levels in `bytes`.
fn page(leaf: &Column, values: &[i64], slots: usize, mut bytes: Vec<u8>) -> Page {
    let encoding = match leaf.kind {
        Kind::Int | Kind::Unsigned if encode::delta(values, &mut bytes) => {
            Encoding::DELTA_BINARY_PACKED
        }
        Kind::Int | Kind::Unsigned | Kind::Float => {
            bytes.extend(values.iter().flat_map(|value| value.to_le_bytes()));
            Encoding::PLAIN
        }
        Kind::Bool => {
            encode::pack(values, 1, &mut bytes);
            Encoding::PLAIN
        }
        _ => {
            let last = leaf.dictionary.entries.len().saturating_sub(1);
            let width = encode::width(last as u64).max(1);
            bytes.push(width as u8);
            encode::hybrid(values, width, &mut bytes);
            Encoding::RLE_DICTIONARY
        }
    };
    bytes.shrink_to_fit();
    let is_time = leaf.kind == Kind::Int && matches!(&*leaf.name, "time_ns" | "start_ns");
    let range = || values.iter().map(|&value| (value, value)).reduce(hull);
    let (nulls, range) = (slots - values.len(), is_time.then(range).flatten());
    Page { bytes, encoding, slots, nulls, range }
}

pub fn hull(a: (i64, i64), b: (i64, i64)) -> (i64, i64) {
    (a.0.min(b.0), a.1.max(b.1))
}

fn with_length(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.extend([0; 4]);
    write(out);
    let length = (out.len() - start - 4) as u32;
    out[start..start + 4].copy_from_slice(&length.to_le_bytes());
}
