//! Builds bytes in the recording machine's byte order.

/// A growing buffer that knows its byte order.
pub(crate) struct Encoder {
    pub bytes: Vec<u8>,
    big_endian: bool,
}

impl Encoder {
    pub fn new(big_endian: bool) -> Self {
        Self { bytes: Vec::new(), big_endian }
    }

    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    pub fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.bytes.extend_from_slice(bytes);
        self
    }

    pub fn u8(&mut self, value: u8) -> &mut Self {
        self.raw(&[value])
    }

    pub fn u16(&mut self, value: u16) -> &mut Self {
        self.raw(&if self.big_endian { value.to_be_bytes() } else { value.to_le_bytes() })
    }

    pub fn u32(&mut self, value: u32) -> &mut Self {
        self.raw(&if self.big_endian { value.to_be_bytes() } else { value.to_le_bytes() })
    }

    pub fn u64(&mut self, value: u64) -> &mut Self {
        self.raw(&if self.big_endian { value.to_be_bytes() } else { value.to_le_bytes() })
    }

    /// The low 4 or 8 bytes of `value`.
    pub fn word(&mut self, size: usize, value: u64) -> &mut Self {
        if size == 4 { self.u32(value as u32) } else { self.u64(value) }
    }

    pub fn c_string(&mut self, text: &str) -> &mut Self {
        self.raw(text.as_bytes()).u8(0)
    }

    /// Appends zeros until the buffer is `len` bytes long.
    pub fn pad_to(&mut self, len: usize) -> &mut Self {
        assert!(len >= self.len(), "padding would cut off data");
        self.bytes.resize(len, 0);
        self
    }

    pub fn align(&mut self, alignment: usize) -> &mut Self {
        self.pad_to(self.len().next_multiple_of(alignment))
    }

    /// Overwrites the number at `offset`, for a size that is known only afterwards.
    pub fn set_u32(&mut self, offset: usize, value: u32) {
        let bytes = if self.big_endian { value.to_be_bytes() } else { value.to_le_bytes() };
        self.bytes[offset..offset + 4].copy_from_slice(&bytes);
    }

    /// Empties the buffer and starts a record in it.
    pub fn begin_record(&mut self, kind: u32, misc: u16) -> &mut Self {
        self.bytes.clear();
        self.u32(kind).u16(misc).u16(0)
    }

    /// Fills in the record's size and returns it whole.
    pub fn end_record(&mut self) -> &[u8] {
        let size = u16::try_from(self.len()).expect("a record holds at most 65,535 bytes");
        let size = if self.big_endian { size.to_be_bytes() } else { size.to_le_bytes() };
        self.bytes[6..8].copy_from_slice(&size);
        &self.bytes
    }
}
