//! Text in UTF-16 and UTF-32.

use std::borrow::Cow;

use tracemill_model::ByteOrder;

use crate::ctf::metadata::Encoding;

/// The bytes up to and including the first code unit that is zero.
pub fn length(bytes: &[u8], encoding: Encoding) -> Option<u64> {
    let units = bytes
        .chunks_exact(encoding.unit.into())
        .position(|unit| unit.iter().all(|&byte| byte == 0))?;
    Some((units as u64 + 1) * u64::from(encoding.unit))
}

pub fn to_utf8(bytes: &[u8], Encoding { unit, order }: Encoding) -> Cow<'_, [u8]> {
    let text = match (unit, order) {
        (1, _) => return bytes.into(),
        (2, ByteOrder::Little) => {
            encoding_rs::UTF_16LE.decode_without_bom_handling(bytes).0.into_owned()
        }
        (2, ByteOrder::Big) => {
            encoding_rs::UTF_16BE.decode_without_bom_handling(bytes).0.into_owned()
        }
        _ => {
            let character = |unit| order.u32(unit, 0).and_then(char::from_u32);
            bytes
                .chunks(4)
                .map(|unit| character(unit).unwrap_or(char::REPLACEMENT_CHARACTER))
                .collect()
        }
    };
    text.into_bytes().into()
}
