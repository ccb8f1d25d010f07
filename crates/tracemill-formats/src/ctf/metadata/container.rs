//! The text of a `metadata` file, which may come in packets.

use tracemill_model::ByteOrder;

const MAGIC: u32 = 0x75d1_1d57;
/// A packet's header in CTF 1.8. CTF 2 adds three reserved bytes and the header's own size.
const HEADER: usize = 37;

fn packet_order(bytes: &[u8]) -> Option<ByteOrder> {
    [ByteOrder::Little, ByteOrder::Big].into_iter().find(|order| order.u32(bytes, 0) == Some(MAGIC))
}

/// Whether a file that starts with `head` says that it is CTF metadata.
pub fn is_metadata(head: &[u8]) -> bool {
    let text = head.strip_prefix("\u{feff}".as_bytes()).unwrap_or(head);
    packet_order(head).is_some() || text.starts_with(b"/* CTF") || text.starts_with(b"\x1e")
}

/// The text, and the byte order of the packets that it came in.
pub fn unpack(bytes: &[u8]) -> Result<(String, Option<ByteOrder>), String> {
    let decode = |bytes: &[u8]| encoding_rs::UTF_8.decode(bytes).0.into_owned();
    let Some(order) = packet_order(bytes) else { return Ok((decode(bytes), None)) };
    let (mut text, mut at) = (Vec::new(), 0);
    // What is too short for a header is a stub, which some tracers leave.
    while at == 0 || at + HEADER <= bytes.len() {
        let (content, length) = packet(&bytes[at..], order)
            .map_err(|problem| format!("the packet at byte {at} {problem}"))?;
        text.extend_from_slice(content);
        at = at.saturating_add(length);
    }
    Ok((decode(&text), Some(order)))
}

/// The text in the packet that `bytes` starts with, and the packet's length.
fn packet(bytes: &[u8], order: ByteOrder) -> Result<(&[u8], usize), String> {
    let bits = |offset| order.u32(bytes, offset).map(|bits| bits as usize).ok_or("is cut short");
    let &[compression, encryption, checksum, major, minor] =
        bytes.get(32..HEADER).ok_or("is cut short")?
    else {
        unreachable!("the range has five bytes")
    };
    let (content, total) = (bits(24)?, bits(28)?);
    let header = match (major, minor) {
        _ if packet_order(bytes) != Some(order) => return Err("has no magic number".into()),
        (1, 8) => 8 * HEADER,
        (2, 0) => bits(40)?.max(8 * 44),
        _ => return Err(format!("is of version {major}.{minor}, not 1.8 or 2.0")),
    };
    if [compression, encryption, checksum] != [0; 3] {
        return Err("is compressed, encrypted or checksummed, by a scheme that CTF lacks".into());
    } else if header > content || content > total || (header | content | total) % 8 != 0 {
        return Err(format!("has impossible sizes: {content} bits of content in {total}"));
    }
    Ok((bytes.get(header / 8..content / 8).ok_or("is cut short")?, total / 8))
}
