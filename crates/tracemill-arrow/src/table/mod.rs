//! Rows on their way out, a few thousand at a time, in a form that suits Parquet and Arrow alike.

mod bits;
mod column;
mod dictionary;
mod names;
mod sheet;

use tracemill::Result;

pub use self::column::{Column, Kind};
pub use self::names::Names;
pub use self::sheet::Sheet;

/// A table's dictionaries start afresh when it and its sink hold this much.
const MAX_BYTES: usize = 32 << 20;

/// Where a table's rows go. Columns may be added between calls, but none is changed or removed.
pub trait Sink {
    /// How many rows it likes at a time.
    const ROWS: usize;

    /// Takes `rows` rows. A column that has fewer values is null from there on.
    fn take(&mut self, columns: &mut [Column], rows: usize) -> Result<()>;

    /// The codes in what it has taken are about to lose their meaning.
    fn settle(&mut self, columns: &[Column]) -> Result<()>;

    /// Whether it is time for [`Sink::settle`].
    fn is_full(&self) -> bool;

    /// The memory that [`Sink::settle`] would free.
    fn bytes(&self) -> usize;
}

pub struct Table<S> {
    pub columns: Vec<Column>,
    /// How many rows the sink has not had yet.
    pub rows: usize,
    sink: S,
}

impl<S: Sink> Table<S> {
    pub fn new(columns: Vec<Column>, sink: S) -> Self {
        Self { columns, rows: 0, sink }
    }

    /// Gives the sink what is due. Call it every few hundred rows. Returns the memory still held.
    pub fn pass_on(&mut self) -> Result<usize> {
        if self.rows >= S::ROWS {
            self.hand_over()?;
        }
        let bytes = self.bytes();
        if self.sink.is_full() || bytes > MAX_BYTES {
            return self.settle().map(|()| 0);
        }
        Ok(bytes)
    }

    /// Frees a third of its memory or more, if it can without settling. Returns what is still held.
    pub fn shrink(&mut self) -> Result<usize> {
        let before = self.bytes();
        self.hand_over()?;
        self.columns.iter_mut().for_each(Column::shrink);
        if 3 * self.bytes() > 2 * before {
            self.settle()?;
        }
        Ok(self.bytes())
    }

    fn bytes(&self) -> usize {
        self.sink.bytes() + self.columns.iter().map(Column::bytes).sum::<usize>()
    }

    /// Frees all its memory.
    pub fn settle(&mut self) -> Result<()> {
        self.hand_over()?;
        self.sink.settle(&self.columns)?;
        self.columns.iter_mut().for_each(|column| *column = column.like());
        Ok(())
    }

    /// The columns, now empty, and the sink, which has had every row.
    pub fn finish(mut self) -> Result<(Vec<Column>, S)> {
        self.settle()?;
        Ok((self.columns, self.sink))
    }

    /// Gives the sink all the rows.
    pub fn hand_over(&mut self) -> Result<()> {
        if self.rows > 0 {
            self.sink.take(&mut self.columns, std::mem::take(&mut self.rows))?;
            self.columns.iter_mut().for_each(Column::clear);
        }
        Ok(())
    }
}
