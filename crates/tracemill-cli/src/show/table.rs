//! Tables, described a column at a time.

use std::fmt;

use comfy_table::{CellAlignment, presets};

use super::ABSENT;

pub enum Cell {
    Words(String),
    Figure(String),
    /// A share of 1.
    Bar(f64),
}

pub struct Table<'a, R> {
    rows: &'a [R],
    /// Each column's title and cells.
    columns: Vec<(String, Vec<Cell>)>,
}

impl<'a, R> Table<'a, R> {
    pub fn new(rows: &'a [R]) -> Self {
        Self { rows, columns: Vec::new() }
    }

    /// Adds a column of text, unless all its cells are absent.
    pub fn left(&mut self, title: &str, cell: impl Fn(&R) -> String) -> &mut Self {
        self.column(title, |row| Cell::Words(cell(row)))
    }

    /// Adds a column of figures, unless all its cells are absent.
    pub fn right(&mut self, title: &str, cell: impl Fn(&R) -> String) -> &mut Self {
        self.column(title, |row| Cell::Figure(cell(row)))
    }

    /// Adds a column of bars, unless all its shares are absent.
    pub fn bars(&mut self, share: impl Fn(&R) -> Option<f64>) -> &mut Self {
        self.column("", |row| share(row).map_or(Cell::Words(ABSENT.into()), Cell::Bar))
    }

    fn column(&mut self, title: &str, cell: impl Fn(&R) -> Cell) -> &mut Self {
        let cells: Vec<_> = self.rows.iter().map(cell).collect();
        if cells.iter().any(|cell| cell.text() != ABSENT) {
            self.columns.push((title.into(), cells));
        }
        self
    }

    pub fn rows(&self) -> &'a [R] {
        self.rows
    }

    pub fn columns(&self) -> &[(String, Vec<Cell>)] {
        &self.columns
    }
}

impl Cell {
    fn text(&self) -> String {
        match self {
            Self::Words(text) | Self::Figure(text) => text.clone(),
            Self::Bar(share) => super::bar(*share, 20),
        }
    }
}

/// Each line ends with a newline. A table with no rows has no lines.
impl<R> fmt::Display for Table<'_, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = comfy_table::Table::new();
        table.load_style(presets::NOTHING);
        if self.columns.iter().any(|(title, _)| !title.is_empty()) {
            table.add_row(self.columns.iter().map(|(title, _)| title));
        }
        for row in (0..self.rows.len()).filter(|_| !self.columns.is_empty()) {
            table.add_row(self.columns.iter().map(|(_, cells)| cells[row].text()));
        }
        for (column, (_, cells)) in table.column_iter_mut().zip(&self.columns) {
            let is_figure = matches!(cells[0], Cell::Figure(_));
            let alignment = if is_figure { CellAlignment::Right } else { CellAlignment::Left };
            column.set_padding((0, 2)).set_cell_alignment(alignment);
        }
        table.lines().try_for_each(|line| writeln!(f, "{}", line.trim_end()))
    }
}
