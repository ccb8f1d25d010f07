//! What stands before and after the records, in file mode and in pipe mode.

use super::abi;
use super::attrs::{ATTR_SIZE, Attrs};
use super::features::{Feature, LAST_FEATURE, TRACING_DATA};
use crate::Options;
use crate::encoder::Encoder;

const MAGIC: u64 = u64::from_le_bytes(*b"PERFILE2");
const FILE_HEADER_SIZE: u64 = 104;
const PIPE_HEADER_SIZE: u64 = 16;
/// An offset and a size.
const SECTION_SIZE: u64 = 16;
const FEATURE_BITS: usize = 256;

/// Where the file header keeps the size of the data section.
pub(super) const DATA_SIZE_OFFSET: u64 = 48;

/// The header, the ids and the attrs. The data size is left at 0.
pub(super) fn file_header(options: &Options, attrs: &Attrs, features: &[Feature]) -> Vec<u8> {
    let ids_size = 8 * attrs.ids(0).count() as u64;
    let entry_size = ATTR_SIZE as u64 + SECTION_SIZE;
    let attrs_offset = FILE_HEADER_SIZE + ids_size * attrs.count() as u64;
    let attrs_size = entry_size * attrs.count() as u64;

    let mut out = options.encoder();
    out.u64(MAGIC).u64(FILE_HEADER_SIZE).u64(entry_size);
    out.u64(attrs_offset).u64(attrs_size);
    out.u64(attrs_offset + attrs_size).u64(0);
    out.u64(0).u64(0); // The event types section is obsolete.

    // The bitmap is an array of longs, so on a big-endian machine their size shows.
    let word_bits = 8 * options.long_size;
    let mut words = vec![0; FEATURE_BITS / word_bits];
    for feature in features {
        words[feature.bit / word_bits] |= 1 << (feature.bit % word_bits);
    }
    for word in words {
        out.word(options.long_size, word);
    }

    (0..attrs.count()).flat_map(|attr| attrs.ids(attr)).fold(&mut out, Encoder::u64);
    for attr in 0..attrs.count() {
        attrs.encode(attr, options, &mut out);
        out.u64(FILE_HEADER_SIZE + ids_size * attr as u64).u64(ids_size);
    }
    out.bytes
}

/// The table of features and their contents, to be placed at `offset`.
pub(super) fn file_footer(options: &Options, features: &[Feature], offset: u64) -> Vec<u8> {
    let mut out = options.encoder();
    let mut next = offset + SECTION_SIZE * features.len() as u64;
    for feature in features {
        out.u64(next).u64(feature.bytes.len() as u64);
        next += feature.bytes.len() as u64;
    }
    for feature in features {
        out.raw(&feature.bytes);
    }
    out.bytes
}

/// The header, then the attrs, features and tracing data as records.
pub(super) fn pipe_header(options: &Options, attrs: &Attrs, features: &[Feature]) -> Vec<u8> {
    let (mut out, mut record) = (options.encoder(), options.encoder());
    out.u64(MAGIC).u64(PIPE_HEADER_SIZE);
    for attr in 0..attrs.count() {
        attrs.encode(attr, options, record.begin_record(abi::HEADER_ATTR, 0));
        out.raw(attrs.ids(attr).fold(&mut record, Encoder::u64).end_record());
    }
    // The event descriptions of a large machine fit no record; the attrs say the same.
    let fits = |feature: &&Feature| feature.bytes.len() + 16 <= u16::MAX.into();
    for feature in features.iter().filter(|feature| feature.bit != TRACING_DATA).filter(fits) {
        record.begin_record(abi::HEADER_FEATURE, 0).u64(feature.bit as u64).raw(&feature.bytes);
        out.raw(record.end_record());
    }
    out.raw(record.begin_record(abi::HEADER_FEATURE, 0).u64(LAST_FEATURE as u64).end_record());
    if let Some(tracing) = features.iter().find(|feature| feature.bit == TRACING_DATA) {
        // The data follows the record, and is not counted in its size.
        let size = tracing.bytes.len().next_multiple_of(8);
        out.raw(record.begin_record(abi::HEADER_TRACING_DATA, 0).u32(size as u32).end_record());
        let end = out.len() + size;
        out.raw(&tracing.bytes).pad_to(end);
    }
    out.bytes
}
