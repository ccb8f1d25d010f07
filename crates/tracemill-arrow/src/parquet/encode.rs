//! Parquet's encodings of numbers.
//!
//! The `parquet` crate's column writers are slower (see docs/performance.md). These work on whole
//! slices of words.

use std::array::from_fn;

/// `DELTA_BINARY_PACKED` has blocks of this many values, and a width for each part of a block.
const BLOCK: usize = 128;
const PART: usize = 32;
/// The format allows 64, but fastparquet silently misreads deltas that are wider than this.
const MAX_DELTA_BITS: u32 = 28;

/// The bits that `value` needs.
pub fn width(value: u64) -> u32 {
    u64::BITS - value.leading_zeros()
}

/// `RLE` for `count` times `value`, which has at most `width` bits.
pub fn run(value: u64, count: usize, width: u32, out: &mut Vec<u8>) {
    varint((count as u64) << 1, out);
    out.extend(&value.to_le_bytes()[..width.div_ceil(8) as usize]);
}

/// `RLE` for any values: as one run if they are all the same, and otherwise packed.
pub fn hybrid<T: Copy + Into<i64>>(values: &[T], width: u32, out: &mut Vec<u8>) {
    match values.first() {
        None => {}
        Some(&first) if is_uniform(values) => run(first.into() as u64, values.len(), width, out),
        Some(_) => {
            varint((values.len().div_ceil(8) as u64) << 1 | 1, out);
            pack(values, width, out);
        }
    }
}

/// `DELTA_BINARY_PACKED`. If the deltas are too wide, it appends nothing and returns false.
pub fn delta(values: &[i64], out: &mut Vec<u8>) -> bool {
    let start = out.len();
    [BLOCK, BLOCK / PART, values.len()].into_iter().for_each(|count| varint(count as u64, out));
    zigzag(values.first().copied().unwrap_or(0), out);
    let later = values.get(1..).unwrap_or_default();
    for (block, before) in later.chunks(BLOCK).zip(values.chunks(BLOCK)) {
        let mut deltas = [0; BLOCK];
        for (delta, (value, before)) in deltas.iter_mut().zip(block.iter().zip(before)) {
            *delta = value.wrapping_sub(*before);
        }
        deltas[block.len()..].fill(block[0].wrapping_sub(before[0]));
        let is_flat = is_uniform(&deltas);
        let least = if is_flat { deltas[0] } else { least(&deltas) };
        zigzag(least, out);
        let widths = out.len();
        out.extend([0; BLOCK / PART]);
        let parts = if is_flat { 0 } else { block.len().div_ceil(PART) };
        for (index, part) in deltas.as_chunks::<PART>().0[..parts].iter().enumerate() {
            let excesses = part.map(|delta| delta.wrapping_sub(least) as u64);
            let width = width(excesses.iter().fold(0, |all, excess| all | excess));
            if width > MAX_DELTA_BITS {
                out.truncate(start);
                return false;
            }
            out[widths + index] = width as u8;
            pack_part(&excesses, width, out);
        }
    }
    true
}

/// In several lanes, so that no comparison waits for the one before.
fn least(values: &[i64; BLOCK]) -> i64 {
    let lesser = |least: [i64; 4], next: &[i64; 4]| from_fn(|lane| least[lane].min(next[lane]));
    values.as_chunks().0.iter().fold([i64::MAX; 4], lesser).into_iter().fold(i64::MAX, i64::min)
}

/// Appends `width` bits of each of `values`, from the lowest, and zeros up to a multiple of eight.
pub fn pack<T: Copy + Into<i64>>(values: &[T], width: u32, out: &mut Vec<u8>) {
    let end = out.len() + values.len().div_ceil(8) * width as usize;
    for part in values.chunks(PART) {
        let mut words = [0; PART];
        words.iter_mut().zip(part).for_each(|(word, &value)| *word = value.into() as u64);
        pack_part(&words, width, out);
    }
    out.truncate(end);
}

/// Values have at most 32 bits. They are first joined, so that there are fewer to pack.
#[inline(always)]
fn pack_part(values: &[u64; PART], width: u32, out: &mut Vec<u8>) {
    match width {
        0 => {}
        1..=8 => pack_by::<8>(values, width, out),
        9..=16 => pack_by::<4>(values, width, out),
        _ => pack_by::<2>(values, width, out),
    }
}

#[inline(always)]
fn pack_by<const N: usize>(values: &[u64; PART], width: u32, out: &mut Vec<u8>) {
    let join =
        |group: &[u64; N]| group.iter().rfold(0, |all: u64, one| all.wrapping_shl(width) | one);
    let (mut word, mut filled, step) = (0, 0, N as u32 * width);
    for joined in values.as_chunks().0.iter().map(join) {
        word |= joined << filled;
        filled += step;
        if filled >= 64 {
            out.extend_from_slice(&word.to_le_bytes());
            filled -= 64;
            word = joined.unbounded_shr(step - filled);
        }
    }
    // A part takes a whole number of half words.
    if filled > 0 {
        out.extend_from_slice(&(word as u32).to_le_bytes());
    }
}

#[inline(always)]
fn is_uniform<T: Copy + Into<i64>>(values: &[T]) -> bool {
    let first = values.first().map_or(0, |&first| first.into());
    // With no branch inside a chunk, it is compared many values at a time.
    values.chunks(16).all(|chunk| chunk.iter().fold(0, |all, &one| all | one.into() ^ first) == 0)
}

fn zigzag(value: i64, out: &mut Vec<u8>) {
    varint((value << 1 ^ value >> 63) as u64, out);
}

fn varint(mut value: u64, out: &mut Vec<u8>) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}
