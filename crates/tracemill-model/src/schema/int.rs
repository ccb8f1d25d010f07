//! Integers as they are stored.

/// The order of the bytes in a number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ByteOrder {
    /// The least significant byte comes first.
    #[default]
    Little,
    /// The most significant byte comes first.
    Big,
}

macro_rules! readers {
    ($($int:ident)*) => {$(
        #[doc = concat!("The `", stringify!($int), "` at `offset`, unless `bytes` ends first.")]
        #[inline(always)]
        pub fn $int(self, bytes: &[u8], offset: usize) -> Option<$int> {
            let value = $int::from_le_bytes(*bytes.get(offset..)?.first_chunk()?);
            Some(if self == Self::Little { value } else { value.swap_bytes() })
        }
    )*};
}

impl ByteOrder {
    readers!(u16 u32 u64);
}

/// The base in which the producer wants a number shown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Radix {
    /// Base 10.
    #[default]
    Decimal,
    /// Base 16: addresses and masks.
    Hexadecimal,
}

/// The layout of an integer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Int {
    /// Bytes that it is stored in: 1, 2, 4 or 8.
    pub size: u8,
    /// The declared width. A reader widens a bit field to `size` bytes and keeps its width here.
    pub bits: u8,
    /// Whether it is two's complement.
    pub signed: bool,
    /// Its byte order.
    pub order: ByteOrder,
    /// How to show it.
    pub radix: Radix,
}

impl Int {
    /// A decimal integer of `size` whole bytes.
    pub const fn new(size: u8, signed: bool, order: ByteOrder) -> Self {
        Self { size, bits: size * 8, signed, order, radix: Radix::Decimal }
    }

    /// The same integer, shown in hexadecimal.
    pub const fn hexadecimal(self) -> Self {
        Self { radix: Radix::Hexadecimal, ..self }
    }

    /// The integer at `offset`. An unsigned 64-bit value keeps its bits, so it may look negative.
    #[inline(always)]
    pub fn read(self, bytes: &[u8], offset: usize) -> Option<i64> {
        let order = self.order;
        Some(match (self.size, self.signed) {
            (4, true) => (order.u32(bytes, offset)? as i32).into(),
            (8, _) => order.u64(bytes, offset)? as i64,
            (4, false) => order.u32(bytes, offset)?.into(),
            (2, true) => (order.u16(bytes, offset)? as i16).into(),
            (2, false) => order.u16(bytes, offset)?.into(),
            (_, true) => (*bytes.get(offset)? as i8).into(),
            (_, false) => (*bytes.get(offset)?).into(),
        })
    }
}
