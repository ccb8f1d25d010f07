//! A table as a Parquet file. The `parquet` crate frames the pages and writes the footer.

mod chunk;
mod encode;
mod pages;
mod schema;
#[cfg(test)]
mod tests;

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use parquet::errors::ParquetError;
use parquet::file::metadata::{
    FileMetaData, ParquetMetaData, ParquetMetaDataWriter, RowGroupMetaData,
};
use parquet::file::writer::TrackedWrite;
use tracemill::{Error, Result};

use self::chunk::Chunk;
use self::pages::Page;
use crate::table::{Column, Sink, Table};

const MAGIC: &[u8] = b"PAR1";
const ROWS_IN_A_GROUP: usize = 1 << 17;

/// It is open only while a row group is written, since a trace may have thousands of types.
pub struct File {
    path: PathBuf,
    length: u64,
    /// The rows and the chunks of each group that has been written.
    groups: Vec<(usize, Vec<Chunk>)>,
    /// The group that is being gathered: its rows, its pages by leaf, and how many columns it has.
    rows: usize,
    pages: Vec<Vec<Page>>,
    columns: usize,
    bytes: usize,
}

impl File {
    pub fn new(path: PathBuf) -> Self {
        let (length, groups, rows, pages, columns, bytes) = Default::default();
        Self { path, length, groups, rows, pages, columns, bytes }
    }

    /// Writes the rest of `table`, and the footer.
    pub fn finish(table: Table<Self>) -> Result<()> {
        let (columns, mut file) = table.finish()?;
        let (mut groups, leaves) = (std::mem::take(&mut file.groups), schema::leaves(&columns));
        file.append(|out, base| {
            // A column that came late is null in the groups before it.
            for (rows, chunks) in
                groups.iter_mut().filter(|(_, chunks)| chunks.len() < leaves.len())
            {
                for (leaf, page) in leaves.iter().zip(nulls(&columns, *rows)).skip(chunks.len()) {
                    chunks.push(Chunk::write(leaf, vec![page], out, base)?);
                }
            }
            ParquetMetaDataWriter::new(out, &metadata(&columns, groups)?).finish()
        })
    }

    /// Lets `write` add to the file. It is also given the offset at which its output begins.
    fn append<T>(
        &mut self,
        write: impl FnOnce(&mut TrackedWrite<Output>, u64) -> Result<T, ParquetError>,
    ) -> Result<T> {
        let file = fs::File::options().create(true).append(true).open(&self.path);
        let mut out = TrackedWrite::new(Output::new(file.map_err(Error::Output)?));
        if self.length == 0 {
            out.write_all(MAGIC).map_err(Error::Output)?;
        }
        let result = write(&mut out, self.length).map_err(|error| match error {
            ParquetError::External(cause) => {
                Error::Output(cause.downcast().map_or_else(io::Error::other, |cause| *cause))
            }
            other => Error::Output(io::Error::other(other)),
        })?;
        self.length += out.bytes_written() as u64;
        out.flush().map(|()| result).map_err(Error::Output)
    }
}

type Output = io::BufWriter<fs::File>;

impl Sink for File {
    const ROWS: usize = 4096;

    fn take(&mut self, columns: &mut [Column], rows: usize) -> Result<()> {
        let (late, before) = (&columns[self.columns..], self.rows);
        self.pages.extend(
            nulls(late, before)
                .into_iter()
                .map(|page| Vec::from_iter((before > 0).then_some(page))),
        );
        let mut pages = Vec::with_capacity(self.pages.len());
        columns.iter().for_each(|column| pages::of_column(column, rows, &mut pages));
        for (page, gathered) in pages.into_iter().zip(&mut self.pages) {
            self.bytes += page.bytes.len() + size_of::<Page>();
            gathered.push(page);
        }
        (self.rows, self.columns) = (before + rows, columns.len());
        Ok(())
    }

    fn settle(&mut self, columns: &[Column]) -> Result<()> {
        if self.rows == 0 {
            return Ok(());
        }
        let leaves = schema::leaves(columns).into_iter().zip(std::mem::take(&mut self.pages));
        let chunks = self.append(|out, base| {
            leaves.map(|(leaf, pages)| Chunk::write(leaf, pages, out, base)).collect()
        })?;
        self.groups.push((self.rows, chunks));
        (self.rows, self.columns, self.bytes) = (0, 0, 0);
        Ok(())
    }

    /// Small groups reuse their memory, but the footer grows with each. So later ones are larger.
    fn is_full(&self) -> bool {
        self.rows >= ROWS_IN_A_GROUP * (1 + self.groups.len() / 8)
    }

    fn bytes(&self) -> usize {
        self.bytes
    }
}

/// A page of `rows` nulls for each leaf of `columns`.
fn nulls(columns: &[Column], rows: usize) -> Vec<Page> {
    let mut pages = Vec::new();
    columns.iter().for_each(|column| pages::of_column(&column.like(), rows, &mut pages));
    pages
}

fn metadata(
    columns: &[Column],
    groups: Vec<(usize, Vec<Chunk>)>,
) -> Result<ParquetMetaData, ParquetError> {
    let schema = Arc::new(schema::of(columns)?);
    let rows = groups.iter().map(|&(rows, _)| rows as i64).sum();
    let group = |(rows, chunks): (usize, Vec<Chunk>)| {
        let chunks = chunks.into_iter().zip(schema.columns());
        let chunks = chunks.map(|(chunk, column)| chunk.into_metadata(column.clone()));
        let chunks = chunks.collect::<Result<Vec<_>, _>>()?;
        RowGroupMetaData::builder(schema.clone())
            .set_num_rows(rows as i64)
            .set_total_byte_size(chunks.iter().map(|chunk| chunk.uncompressed_size()).sum())
            .set_column_metadata(chunks)
            .build()
    };
    let groups = groups.into_iter().map(group).collect::<Result<_, _>>()?;
    // Spark trusts the bounds of text only from a writer whose name has this form.
    let writer = format!("tracemill version {} (build 0)", env!("CARGO_PKG_VERSION"));
    Ok(ParquetMetaData::new(FileMetaData::new(2, rows, Some(writer), None, schema, None), groups))
}
