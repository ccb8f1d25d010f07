//! The bytes of one file, with the kernel's records compressed if that was asked for.

use std::io::{self, BufWriter, Write};

use zstd::stream::write::Encoder as Zstd;

use super::abi;
use crate::Options;
use crate::encoder::Encoder;

/// Keeps the first error for [`Stream::finish`], so that a timeline needs no `?` on each line.
pub(super) struct Stream<W: Write> {
    writer: BufWriter<W>,
    compressor: Option<Compressor>,
    error: Option<io::Error>,
}

impl<W: Write> Stream<W> {
    pub fn new(writer: W, options: &Options) -> Self {
        Self {
            writer: BufWriter::with_capacity(1 << 16, writer),
            compressor: options.zstd_chunk.map(|chunk_size| Compressor {
                zstd: Zstd::new(Vec::new(), 1).expect("zstd has a level 1"),
                chunk_size,
                pending: 0,
                record: options.encoder(),
            }),
            error: None,
        }
    }

    /// Writes what came from a ring, which is all that perf compresses.
    pub fn write_compressible(&mut self, bytes: &[u8]) {
        if self.error.is_none() {
            self.error = match &mut self.compressor {
                Some(compressor) => compressor.write(bytes, &mut self.writer).err(),
                None => self.writer.write_all(bytes).err(),
            };
        }
    }

    /// Writes `bytes` as they are, after all that came before.
    pub fn write_plain(&mut self, bytes: &[u8]) {
        if self.error.is_none() {
            self.error = self.end_chunk().and_then(|()| self.writer.write_all(bytes)).err();
        }
    }

    pub fn has_failed(&self) -> bool {
        self.error.is_some()
    }

    pub fn finish(mut self) -> io::Result<W> {
        self.error.take().map_or(Ok(()), Err)?;
        self.end_chunk()?;
        self.writer.into_inner().map_err(io::IntoInnerError::into_error)
    }

    fn end_chunk(&mut self) -> io::Result<()> {
        self.compressor.as_mut().map_or(Ok(()), |compressor| compressor.end_chunk(&mut self.writer))
    }
}

/// One zstd frame that, as in perf, is never ended. It is cut with no regard for record bounds.
struct Compressor {
    zstd: Zstd<'static, Vec<u8>>,
    chunk_size: usize,
    /// The input taken since the last COMPRESSED record.
    pending: usize,
    record: Encoder,
}

impl Compressor {
    fn write(&mut self, mut bytes: &[u8], out: &mut impl Write) -> io::Result<()> {
        while !bytes.is_empty() {
            let (now, later) = bytes.split_at(bytes.len().min(self.chunk_size - self.pending));
            self.zstd.write_all(now)?;
            self.pending += now.len();
            if self.pending == self.chunk_size {
                self.end_chunk(out)?;
            }
            bytes = later;
        }
        Ok(())
    }

    fn end_chunk(&mut self, out: &mut impl Write) -> io::Result<()> {
        if self.pending == 0 {
            return Ok(());
        }
        self.pending = 0;
        self.zstd.flush()?;
        self.record.begin_record(abi::COMPRESSED, 0).raw(self.zstd.get_ref());
        self.zstd.get_mut().clear();
        out.write_all(self.record.end_record())
    }
}
