//! The header of a perf.data, and in file mode the sections that it points to.

use tracemill_model::{ByteOrder, Damage, Error, Result};

use super::MAX_SECTION_BYTES;
use super::attr::Attr;
use super::metadata::{Metadata, feature};
use super::note::SIGNATURE;
use crate::cursor::Cursor;
use crate::input::FileSlice;

/// The size that the header of a pipe states: only the magic and the size itself.
pub(super) const PIPE_HEADER_SIZE: u64 = 16;
const FEATURE_BITS: std::ops::Range<usize> = 72..104;
const EVENT_TYPE_SIZE: usize = 72;

/// The byte order that the magic at the start of `head` stands for.
pub(super) fn byte_order(head: &[u8]) -> Option<ByteOrder> {
    match head.first_chunk()? {
        b"PERFILE2" => Some(ByteOrder::Little),
        b"2ELIFREP" => Some(ByteOrder::Big),
        // The first version's magic is text, so only the small size after it tells.
        b"PERFFILE" if head.get(8) == Some(&0) => Some(ByteOrder::Big),
        b"PERFFILE" => Some(ByteOrder::Little),
        _ => None,
    }
}

/// What the header of a file leads to.
pub(super) struct Sections {
    /// As much of the data section as there is.
    pub data: FileSlice,
    /// Whether some of the data section is missing.
    pub is_cut: bool,
    /// Whether more data is in files beside this one.
    pub has_data_files: bool,
    pub damage: Vec<Damage>,
}

/// Reads all but the data section into `metadata`.
pub(super) fn read(
    name: &str,
    file: &FileSlice,
    head: &[u8],
    metadata: &mut Metadata,
) -> Result<Sections> {
    let order = metadata.order;
    let invalid = |problem: &str| Error::invalid(name, problem);
    let pair = |bytes: &[u8], at| order.u64(bytes, at).zip(order.u64(bytes, at + 8));
    let load = |(offset, size)| load(name, file, offset, size);
    let places = (pair(head, 8), pair(head, 24), pair(head, 40), pair(head, 56));
    let (Some((header_size, attr_size)), Some(attrs), Some((start, size)), Some(types)) = places
    else {
        return Err(invalid("it is cut short inside its header, so nothing can be read"));
    };

    let bad_attrs =
        || invalid("its list of events is damaged or cut short, so nothing can be read");
    let attrs = load(attrs)?.filter(|_| attr_size > 16).ok_or_else(bad_attrs)?;
    let mut id_bytes = 0;
    for entry in attrs.chunks(attr_size as usize) {
        let attr = Attr::parse(entry, order).ok_or_else(bad_attrs)?;
        let ids = load(pair(entry, entry.len() - 16).ok_or_else(bad_attrs)?)?;
        id_bytes += ids.as_ref().map_or(0, Vec::len) as u64;
        let ids = ids.filter(|_| id_bytes <= MAX_SECTION_BYTES).ok_or_else(bad_attrs)?;
        metadata.add_event(attr, &ids);
    }
    for entry in load(types)?.unwrap_or_default().chunks(EVENT_TYPE_SIZE) {
        metadata.add_event_type(entry);
    }

    let bits = head.get(FEATURE_BITS).filter(|_| header_size >= FEATURE_BITS.end as u64);
    let features = features(bits.unwrap_or_default(), order);
    let data = file.part(start, if size == 0 { u64::MAX } else { size });
    let is_cut = size == 0 || data.len() < size;
    let mut damage = Vec::new();
    let mut report = |offset, problem| damage.push(Damage { path: name.into(), offset, problem });
    if size == 0 {
        report(file.len(), "the recorder was killed before it finished the file".into());
    } else if is_cut {
        let missing = size - data.len();
        report(file.len(), format!("the file is cut short: {missing} bytes of data are missing"));
    }
    let table_size = 16 * features.len() as u64;
    let last = if is_cut { None } else { load((data.range.end, table_size))? };
    let mut is_whole = last.is_some();
    // tracemill's recorder leaves a copy of the table before the data.
    let copy_size = table_size + SIGNATURE.len() as u64;
    let copy = load((start.saturating_sub(copy_size), copy_size))?;
    let table = last.or(copy.filter(|copy| copy.ends_with(SIGNATURE))).unwrap_or_default();
    for (index, id) in features.iter().enumerate() {
        let place =
            pair(&table, 16 * index).filter(|&(at, size)| file.part(at, size).len() == size);
        is_whole &= place.is_some();
        if let Some(place) = place.filter(|_| feature::USED.contains(id))
            && let Err(problem) = metadata.add_feature(*id, &load(place)?.unwrap_or_default())
        {
            report(place.0, problem);
        }
    }
    if !is_whole && !is_cut {
        report(file.len(), "the file is cut short in the descriptions after its events".into());
    }
    Ok(Sections { data, is_cut, has_data_files: features.contains(&feature::DIR_FORMAT), damage })
}

/// The bytes of a section, or `None` if the file ends first.
fn load(name: &str, file: &FileSlice, offset: u64, size: u64) -> Result<Option<Vec<u8>>> {
    let section = file.part(offset, size);
    if section.len() < size {
        return Ok(None);
    } else if size > MAX_SECTION_BYTES {
        let problem =
            format!("the section at byte {offset} is past the limit of {MAX_SECTION_BYTES} bytes");
        return Err(Error::invalid(name, problem));
    }
    section.to_vec().map(Some).map_err(|cause| Error::io(name, cause))
}

/// The numbers of the features that are present. The bitmap is an array of the recorder's `long`,
/// whose size matters if it was big-endian; perf always stores the host name, which settles it.
fn features(bitmap: &[u8], order: ByteOrder) -> Vec<u64> {
    let read = |bits: u64| {
        let mut bitmap = Cursor::new(bitmap, order);
        let words =
            std::iter::from_fn(
                || if bits == 64 { bitmap.u64() } else { bitmap.u32().map(u64::from) },
            );
        let set = |(index, word): (u64, u64)| {
            (0..bits).filter(move |bit| word >> bit & 1 == 1).map(move |bit| index * bits + bit)
        };
        (0..).zip(words).flat_map(set).collect::<Vec<_>>()
    };
    Some(read(32)).filter(|narrow| narrow.contains(&feature::HOSTNAME)).unwrap_or_else(|| read(64))
}
