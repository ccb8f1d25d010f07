//! The compression of version 7, in which each section or chunk stands alone.

use std::io::{self, Read};

use tracemill_model::printable;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    Zstd,
    Zlib,
}

/// Keeps the memory of a decompressor from one use to the next.
#[derive(Default)]
pub struct Unpacker {
    /// What is to be unpacked.
    pub packed: Vec<u8>,
    zstd: Option<zstd::bulk::Decompressor<'static>>,
}

impl Codec {
    pub fn named(name: &[u8]) -> Result<Option<Self>, String> {
        match name {
            b"none" | b"" => Ok(None),
            b"zstd" => Ok(Some(Self::Zstd)),
            b"zlib" => Ok(Some(Self::Zlib)),
            _ => Err(format!("its compression is `{:.32}`, not zstd or zlib", printable(name))),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Zstd => "zstd",
            Self::Zlib => "zlib",
        }
    }
}

impl Unpacker {
    /// Fills all of `out`.
    pub fn unpack(&mut self, codec: Codec, out: &mut [u8]) -> io::Result<()> {
        let is_exact = match codec {
            Codec::Zstd => {
                let zstd = self.zstd.get_or_insert_default();
                zstd.decompress_to_buffer(&self.packed, out)? == out.len()
            }
            Codec::Zlib => {
                let mut decoder = flate2::bufread::ZlibDecoder::new(&self.packed[..]);
                decoder.read_exact(out)?;
                // This also checks the sum at the end.
                decoder.read(&mut [0])? == 0
            }
        };
        is_exact.then_some(()).ok_or_else(|| io::Error::other("its size is not the stated one"))
    }
}
