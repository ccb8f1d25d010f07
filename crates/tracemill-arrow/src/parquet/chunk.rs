//! One leaf's pages in one row group.

use std::io::Write;

use parquet::basic::{Compression, Encoding, EncodingMask, ZstdLevel};
use parquet::column::page::{self, CompressedPage, PageWriter};
use parquet::data_type::ByteArray;
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::statistics::Statistics;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

use super::pages::{Page, hull};
use crate::table::{Column, Kind};

/// Packed numbers gain little from zstd. Only a chunk with this much text is worth the time.
const COMPRESSED_FROM: usize = 4 << 10;
const LEVEL: i32 = 1;
/// A footer gives the least and the greatest text only if they are as short as this.
const MAX_BOUND_BYTES: usize = 128;

/// What the footer needs to know of a chunk that has been written.
pub struct Chunk {
    encodings: EncodingMask,
    is_compressed: bool,
    dictionary_offset: Option<i64>,
    data_offset: i64,
    stored_bytes: i64,
    plain_bytes: i64,
    slots: i64,
    statistics: Option<Box<Statistics>>,
}

impl Chunk {
    /// Writes the dictionary of `leaf` and then `pages` to `out`, which began at `base` of its file.
    pub fn write(
        leaf: &Column,
        pages: Vec<Page>,
        out: &mut TrackedWrite<impl Write + Send>,
        base: u64,
    ) -> Result<Self> {
        let entries = &leaf.dictionary.entries;
        // The levels are in RLE, and a dictionary is plain.
        let others = [Encoding::RLE].iter().chain(leaf.kind.is_coded().then_some(&Encoding::PLAIN));
        let encodings =
            EncodingMask::new_from_encodings(others.chain(pages.iter().map(|page| &page.encoding)));
        let is_compressed = leaf.dictionary.text_bytes() >= COMPRESSED_FROM;
        let (slots, statistics) =
            (pages.iter().map(|page| page.slots as i64).sum(), statistics(leaf, &pages));
        let (mut stored_bytes, mut plain_bytes) = (0, 0);
        let mut write = |bytes: Vec<u8>, wrap: &dyn Fn(Vec<u8>) -> page::Page| -> Result<i64> {
            let length = bytes.len();
            let bytes = if is_compressed { zstd::bulk::compress(&bytes, LEVEL)? } else { bytes };
            let page = CompressedPage::new(wrap(bytes), length);
            let written = SerializedPageWriter::new(&mut *out).write_page(page)?;
            stored_bytes += written.compressed_size as i64;
            plain_bytes += written.uncompressed_size as i64;
            Ok((base + written.offset) as i64)
        };

        let dictionary = |bytes: Vec<u8>| page::Page::DictionaryPage {
            buf: bytes.into(),
            num_values: entries.len().max(1) as u32,
            encoding: Encoding::PLAIN,
            is_sorted: false,
        };
        // fastparquet fails on an empty page, so a column of nulls gets one unused, empty entry.
        let mut texts = vec![0; if entries.is_empty() { 4 } else { 0 }];
        for entry in entries {
            texts.extend((entry.len() as u32).to_le_bytes());
            texts.extend_from_slice(entry);
        }
        let dictionary_offset =
            leaf.kind.is_coded().then(|| write(texts, &dictionary)).transpose()?;
        let mut data_offset = i64::MAX;
        for Page { bytes, encoding, slots, .. } in pages {
            let data = |bytes: Vec<u8>| page::Page::DataPage {
                buf: bytes.into(),
                num_values: slots as u32,
                encoding,
                def_level_encoding: Encoding::RLE,
                rep_level_encoding: Encoding::RLE,
                statistics: None,
            };
            data_offset = data_offset.min(write(bytes, &data)?);
        }
        Ok(Self {
            encodings,
            is_compressed,
            dictionary_offset,
            data_offset,
            stored_bytes,
            plain_bytes,
            slots,
            statistics: statistics.map(Box::new),
        })
    }

    pub fn into_metadata(self, column: ColumnDescPtr) -> Result<ColumnChunkMetaData> {
        let builder = ColumnChunkMetaData::builder(column)
            .set_encodings_mask(self.encodings)
            .set_compression(match self.is_compressed {
                true => Compression::ZSTD(ZstdLevel::try_new(LEVEL)?),
                false => Compression::UNCOMPRESSED,
            })
            .set_dictionary_page_offset(self.dictionary_offset)
            .set_data_page_offset(self.data_offset)
            .set_total_compressed_size(self.stored_bytes)
            .set_total_uncompressed_size(self.plain_bytes)
            .set_num_values(self.slots);
        match self.statistics {
            Some(statistics) => builder.set_statistics(*statistics).build(),
            None => builder.build(),
        }
    }
}

/// Bounds on times and on names, by which a query passes over other hours, hosts and cgroups.
fn statistics(leaf: &Column, pages: &[Page]) -> Option<Statistics> {
    let nulls = Some(pages.iter().map(|page| page.nulls as u64).sum());
    if leaf.kind == Kind::Text {
        let entries = || leaf.dictionary.entries.iter();
        let [least, greatest] = [entries().min(), entries().max()].map(|text| {
            text.filter(|text| text.len() <= MAX_BOUND_BYTES)
                .map(|text| ByteArray::from(text.to_vec()))
        });
        return Some(Statistics::byte_array(Some(least?), Some(greatest?), None, nulls, false));
    }
    let (least, greatest) = pages.iter().filter_map(|page| page.range).reduce(hull)?;
    Some(Statistics::int64(Some(least), Some(greatest), None, nulls, false))
}
