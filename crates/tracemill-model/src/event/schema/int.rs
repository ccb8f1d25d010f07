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

impl std::fmt::Display for ByteOrder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(if *self == Self::Little { "little-endian" } else { "big-endian" })
    }
}

macro_rules! readers {
    ($($int:ident)*) => {$(
        #[doc = concat!("The `", stringify!($int), "` at `offset`, unless `bytes` ends first.")]
        #[inline(always)]
        pub fn $int(self, bytes: &[u8], offset: usize) -> Option<$int> {
            let value = $int::from_le_bytes(*bytes.get(offset..offset.wrapping_add(size_of::<$int>()))?.as_array()?);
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
    /// Base 8.
    Octal,
    /// Base 2.
    Binary,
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
        // Nearly all have one of two sizes, and two tests are quicker than a jump table.
        if self.size == 4 {
            let value = self.order.u32(bytes, offset)?;
            Some(if self.signed { (value as i32).into() } else { value.into() })
        } else if self.size == 8 {
            Some(self.order.u64(bytes, offset)? as i64)
        } else {
            self.read_short(bytes, offset)
        }
    }

    #[inline(never)]
    fn read_short(self, bytes: &[u8], offset: usize) -> Option<i64> {
        Some(match (self.size, self.signed) {
            (2, true) => (self.order.u16(bytes, offset)? as i16).into(),
            (2, false) => self.order.u16(bytes, offset)?.into(),
            (_, true) => (*bytes.get(offset)? as i8).into(),
            (_, false) => (*bytes.get(offset)?).into(),
        })
    }
}

/// An integer at a fixed place in a payload: the quickest way to read a field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PayloadInt {
    /// Bytes from the start of the payload.
    pub offset: u32,
    /// Its layout.
    pub int: Int,
}

impl PayloadInt {
    /// Its value in `payload`, as [`Int::read`] gives it.
    #[inline(always)]
    pub fn read(self, payload: &[u8]) -> Option<i64> {
        self.int.read(payload, self.offset as usize)
    }
}
