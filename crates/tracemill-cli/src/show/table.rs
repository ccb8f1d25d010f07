//! Tables, described a column at a time.

use std::fmt;

use comfy_table::{CellAlignment, presets};

use super::ABSENT;

pub struct Table<'a, R> {
    rows: &'a [R],
    /// Each column's alignment, and its title followed by its cells.
    columns: Vec<(CellAlignment, Vec<String>)>,
}

impl<'a, R> Table<'a, R> {
    pub fn new(rows: &'a [R]) -> Self {
        Self { rows, columns: Vec::new() }
    }

    /// Adds a column of text, unless all its cells are absent.
    pub fn left(&mut self, title: &str, cell: impl Fn(&R) -> String) -> &mut Self {
        self.column(CellAlignment::Left, title, cell)
    }

    /// Adds a column of figures, unless all its cells are absent.
    pub fn right(&mut self, title: &str, cell: impl Fn(&R) -> String) -> &mut Self {
        self.column(CellAlignment::Right, title, cell)
    }

    fn column(
        &mut self,
        alignment: CellAlignment,
        title: &str,
        cell: impl Fn(&R) -> String,
    ) -> &mut Self {
        let cells: Vec<_> =
            std::iter::once(title.into()).chain(self.rows.iter().map(cell)).collect();
        if cells[1..].iter().any(|cell| cell != ABSENT) {
            self.columns.push((alignment, cells));
        }
        self
    }
}

/// Each line ends with a newline. A table with no rows has no lines.
impl<R> fmt::Display for Table<'_, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = comfy_table::Table::new();
        table.load_style(presets::NOTHING);
        let has_titles = self.columns.iter().any(|(_, cells)| !cells[0].is_empty());
        for line in
            (usize::from(!has_titles)..=self.rows.len()).filter(|_| !self.columns.is_empty())
        {
            table.add_row(self.columns.iter().map(|(_, cells)| &cells[line]));
        }
        for (column, &(alignment, _)) in table.column_iter_mut().zip(&self.columns) {
            column.set_padding((0, 2)).set_cell_alignment(alignment);
        }
        table.lines().try_for_each(|line| writeln!(f, "{}", line.trim_end()))
    }
}
