//! The kernel's `printk_formats`: constant strings that events refer to by address.

use std::collections::HashMap;
use std::fmt;
use std::ops::Range;

/// Strings by their address in the kernel.
#[derive(Default)]
pub(crate) struct KernelStrings {
    text: Vec<u8>,
    places: HashMap<u64, Range<usize>>,
}

impl KernelStrings {
    /// Reads lines such as `0xffffffff81e1c217 : "Start RCU core"`, and passes over any other.
    pub fn parse(table: &[u8]) -> Self {
        let mut strings = Self::default();
        for (address, string) in table.split(|&byte| byte == b'\n').filter_map(entry) {
            let start = strings.text.len();
            strings.text.extend_from_slice(string);
            strings.places.insert(address, start..strings.text.len());
        }
        strings
    }

    /// The string at `address`, with the escapes that the kernel wrote.
    pub fn get(&self, address: u64) -> Option<&[u8]> {
        self.text.get(self.places.get(&address)?.clone())
    }
}

fn entry(line: &[u8]) -> Option<(u64, &[u8])> {
    let (address, string) = line.strip_prefix(b"0x")?.split_at(memchr::memchr(b':', &line[2..])?);
    let address = u64::from_str_radix(str::from_utf8(address).ok()?.trim(), 16).ok()?;
    let string = string.strip_prefix(b": \"")?.strip_suffix(b"\"")?;
    Some((address, string.strip_suffix(b"\\n").unwrap_or(string)))
}

impl fmt::Debug for KernelStrings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "KernelStrings({})", self.places.len())
    }
}
