//! The parts that several sections use. `maud` escapes all text but what is marked `PreEscaped`.

use maud::{Markup, Render, html};

use crate::show::{Cell, Table};

/// A coordinate, to two decimals, which is finer than a pixel.
pub struct Coord(pub f64);

impl Render for Coord {
    fn render_to(&self, out: &mut String) {
        let hundredths = if self.0.is_finite() { (self.0 * 100.0).round() as i64 } else { 0 };
        out.extend((hundredths < 0).then_some('-'));
        let size = hundredths.unsigned_abs();
        (size / 100).render_to(out);
        if let part @ 1.. = size % 100 {
            out.push_str(if part < 10 { ".0" } else { "." });
            part.render_to(out);
        }
    }
}

/// Renders nothing for `None`.
pub fn optional(markup: Option<Markup>) -> Markup {
    markup.unwrap_or_default()
}

pub fn paragraphs(class: &str, lines: impl IntoIterator<Item = String>) -> Markup {
    html! { @for line in lines { p class=(class) { (line) } } }
}

/// One of the program's own messages, in which backticks enclose a command.
pub fn message(text: &str) -> Markup {
    let text = tracemill::printable(text);
    let text = text.strip_prefix("a ").map_or(text.clone(), |rest| format!("A {rest}"));
    html! {
        @for (index, part) in text.split('`').enumerate() {
            @if index % 2 == 0 { (part) } @else { code { (part) } }
        }
    }
}

/// A table of a text report. `colour` gives the class of each row's bar.
pub fn table<R>(table: &Table<'_, R>, colour: impl Fn(&R) -> &'static str) -> Markup {
    let head = html! {
        @for (title, cells) in table.columns() {
            th.figure[matches!(cells.first(), Some(Cell::Figure(_)))] { (title) }
        }
    };
    let rows = html! {
        @for (index, row) in table.rows().iter().enumerate() {
            tr { @for (_, cells) in table.columns() {
                @match &cells[index] {
                    Cell::Words(text) => td { (text) },
                    Cell::Figure(text) => td.figure { (text) },
                    Cell::Bar(share) => td { (bar([(colour(row), *share)])) },
                }
            } }
        }
    };
    html! { @if !table.rows().is_empty() { (framed(head, rows)) } }
}

pub fn framed(head: Markup, rows: Markup) -> Markup {
    html! { .scroll { table { thead { tr { (head) } } tbody { (rows) } } } }
}

/// Shares of 1, end to end, each with its class.
pub fn bar(parts: impl IntoIterator<Item = (&'static str, f64)>) -> Markup {
    html! { span.bar { @for (class, share) in parts {
        i class=(class) style={ "width:" (Coord(100.0 * share)) "%" } {}
    } } }
}

pub fn legend(entries: impl IntoIterator<Item = (&'static str, String)>) -> Markup {
    html! { ul.legend { @for (class, words) in entries { li { i class=(class) {} (words) } } } }
}

/// Large figures, each with its label.
pub fn tiles<'a>(figures: impl IntoIterator<Item = (&'a str, String)>) -> Markup {
    html! { dl.tiles { @for (label, figure) in figures { div { dt { (label) } dd { (figure) } } } } }
}
