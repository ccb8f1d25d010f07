//! A table of Rust values: each column is a name, a type and a function of the row.

use tracemill::Result;

use super::{Column, Kind, Sink, Table};
use crate::Origin;

const ROWS_BETWEEN_CHECKS: usize = 512;

type Filler<'a, R> = Box<dyn Fn(&R, &mut Column) + 'a>;

pub struct Sheet<'a, R, S> {
    table: Table<S>,
    fillers: Vec<Filler<'a, R>>,
}

impl<'a, R, S: Sink> Sheet<'a, R, S> {
    /// A table that starts with the columns of each row's origin, whose index `trace` gives.
    pub fn new(sink: S, origins: &'a [Origin], trace: impl Fn(&R) -> usize + Copy + 'a) -> Self {
        Self { table: Table::new(Vec::new(), sink), fillers: Vec::new() }
            .text("host", move |row| Some(&origins[trace(row)].host))
            .text("trace", move |row| Some(&origins[trace(row)].trace))
    }

    pub fn column(mut self, column: Column, fill: impl Fn(&R, &mut Column) + 'a) -> Self {
        self.table.columns.push(column);
        self.fillers.push(Box::new(fill));
        self
    }

    /// A number that does not fit is null.
    pub fn int<N: TryInto<i64>>(self, name: &str, of: impl Fn(&R) -> Option<N> + 'a) -> Self {
        self.column(Column::new(name, Kind::Int), move |row, column| {
            column.push(of(row).and_then(|number| number.try_into().ok()))
        })
    }

    pub fn float(self, name: &str, of: impl Fn(&R) -> Option<f64> + 'a) -> Self {
        self.column(Column::new(name, Kind::Float), move |row, column| {
            column.push(of(row).map(|number| number.to_bits() as i64))
        })
    }

    pub fn flag(self, name: &str, of: impl Fn(&R) -> bool + 'a) -> Self {
        self.column(Column::new(name, Kind::Bool), move |row, column| {
            column.push(Some(of(row).into()))
        })
    }

    pub fn text(self, name: &str, of: impl Fn(&R) -> Option<&'a str> + 'a) -> Self {
        self.column(Column::new(name, Kind::Text), move |row, column| column.push_lasting(of(row)))
    }

    pub fn push(&mut self, row: &R) -> Result<()> {
        for (fill, column) in self.fillers.iter().zip(&mut self.table.columns) {
            fill(row, column);
        }
        self.table.rows += 1;
        if self.table.rows.is_multiple_of(ROWS_BETWEEN_CHECKS) {
            self.table.pass_on()?;
        }
        Ok(())
    }

    /// Pushes `rows`, and gives the table.
    pub fn with(mut self, rows: impl IntoIterator<Item = R>) -> Result<Table<S>> {
        rows.into_iter().try_for_each(|row| self.push(&row))?;
        Ok(self.table)
    }
}
