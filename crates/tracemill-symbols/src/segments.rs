//! The parts of a binary that are loaded.

#[derive(Clone, Debug)]
pub(crate) struct Segments(pub Vec<Segment>);

/// Some of the file, and the address that the linker gave it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Segment {
    pub offset: u64,
    pub address: u64,
    pub size: u64,
}

impl Segments {
    pub fn offset_of(&self, address: u64) -> Option<u64> {
        self.0.iter().find_map(|of| of.offset.checked_add(within(address, of.address, of.size)?))
    }

    pub fn address_of(&self, offset: u64) -> Option<u64> {
        self.0.iter().find_map(|of| of.address.checked_add(within(offset, of.offset, of.size)?))
    }
}

/// How far `at` is into the `size` bytes from `start`.
fn within(at: u64, start: u64, size: u64) -> Option<u64> {
    at.checked_sub(start).filter(|&into| into < size)
}
