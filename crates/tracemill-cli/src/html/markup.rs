//! HTML in which text cannot become markup: only the literal part of a template is taken as it is.

use std::fmt::{self, Display};

use crate::show::{Cell, Table};

/// Markup that is ready.
#[derive(Clone, Default)]
pub struct Html(pub String);

/// As `format!`, but each argument is escaped unless it is [`Html`].
macro_rules! html {
    ($template:literal $(, $argument:expr)* $(,)?) => {
        // `concat!` keeps the template from naming variables, which would not be escaped.
        $crate::html::markup::Html(format!(
            concat!($template) $(, $crate::html::markup::Escape::escaped(&$argument))*
        ))
    };
}
pub(super) use html;

pub trait Escape {
    fn escaped(&self) -> impl Display;
}

impl Escape for Html {
    fn escaped(&self) -> impl Display {
        &self.0
    }
}

impl Escape for str {
    fn escaped(&self) -> impl Display {
        fmt::from_fn(move |f| {
            let mut rest = self;
            while let Some(at) = rest.bytes().position(|byte| b"&<>\"".contains(&byte)) {
                f.write_str(&rest[..at])?;
                f.write_str(match rest.as_bytes()[at] {
                    b'&' => "&amp;",
                    b'<' => "&lt;",
                    b'>' => "&gt;",
                    _ => "&quot;",
                })?;
                rest = &rest[at + 1..];
            }
            f.write_str(rest)
        })
    }
}

impl Escape for String {
    fn escaped(&self) -> impl Display {
        self.as_str().escaped()
    }
}

impl<T: Escape + ?Sized> Escape for &T {
    fn escaped(&self) -> impl Display {
        (**self).escaped()
    }
}

/// A coordinate. Two decimals are finer than a pixel.
impl Escape for f64 {
    fn escaped(&self) -> impl Display {
        let hundredths = if self.is_finite() { (self * 100.0).round() as i64 } else { 0 };
        let (sign, size) = (if hundredths < 0 { "-" } else { "" }, hundredths.unsigned_abs());
        fmt::from_fn(move |f| match size % 100 {
            0 => write!(f, "{sign}{}", size / 100),
            part => write!(f, "{sign}{}.{part:02}", size / 100),
        })
    }
}

impl Escape for usize {
    fn escaped(&self) -> impl Display {
        self
    }
}

impl Escape for Option<Html> {
    fn escaped(&self) -> impl Display {
        self.as_ref().map_or("", |html| &html.0)
    }
}

impl FromIterator<Html> for Html {
    fn from_iter<I: IntoIterator<Item = Html>>(parts: I) -> Self {
        Self(parts.into_iter().map(|part| part.0).collect())
    }
}

/// The markup for each of `items`, joined.
pub fn each<T>(items: impl IntoIterator<Item = T>, markup: impl FnMut(T) -> Html) -> Html {
    items.into_iter().map(markup).collect()
}

pub fn paragraphs(class: &str, lines: impl IntoIterator<Item = String>) -> Html {
    each(lines, |line| html!("<p class=\"{}\">{}</p>", class, line))
}

/// One of the program's own messages, in which backticks enclose a command.
pub fn message(text: &str) -> Html {
    let text = tracemill::printable(text);
    let text = text.strip_prefix("a ").map_or(text.clone(), |rest| format!("A {rest}"));
    each(text.split('`').enumerate(), |(index, part)| match index % 2 {
        0 => html!("{}", part),
        _ => html!("<code>{}</code>", part),
    })
}

/// A table of a text report. `colour` gives the class of each row's bar.
pub fn table<R>(table: &Table<'_, R>, colour: impl Fn(&R) -> &'static str) -> Html {
    let class = |cell: &Cell| if matches!(cell, Cell::Figure(_)) { "figure" } else { "" };
    let head = each(table.columns(), |(title, cells)| {
        html!("<th class=\"{}\">{}</th>", cells.first().map_or("", class), title)
    });
    let row = |(index, row)| {
        let cells = each(table.columns(), |(_, cells)| match &cells[index] {
            cell @ (Cell::Words(text) | Cell::Figure(text)) => {
                html!("<td class=\"{}\">{}</td>", class(cell), text)
            }
            Cell::Bar(share) => html!("<td>{}</td>", bar([(colour(row), *share)])),
        });
        html!("<tr>{}</tr>", cells)
    };
    match table.rows() {
        [] => Html::default(),
        rows => framed(head, each(rows.iter().enumerate(), row)),
    }
}

pub fn framed(head: Html, rows: Html) -> Html {
    html!(
        "<div class=scroll><table><thead><tr>{}</tr></thead><tbody>{}</tbody></table></div>",
        head,
        rows
    )
}

/// Shares of 1, end to end, each with its class.
pub fn bar(parts: impl IntoIterator<Item = (&'static str, f64)>) -> Html {
    let part = |(class, share): (&str, f64)| {
        html!("<i class=\"{}\" style=\"width:{}%\"></i>", class, 100.0 * share)
    };
    html!("<span class=bar>{}</span>", each(parts, part))
}

pub fn legend(entries: impl IntoIterator<Item = (&'static str, String)>) -> Html {
    let entry =
        |(class, words): (&str, String)| html!("<li><i class=\"{}\"></i>{}</li>", class, words);
    html!("<ul class=legend>{}</ul>", each(entries, entry))
}

/// Large figures, each with its label.
pub fn tiles<'a>(figures: impl IntoIterator<Item = (&'a str, String)>) -> Html {
    let tile =
        |(label, figure): (&str, String)| html!("<div><dt>{}</dt><dd>{}</dd></div>", label, figure);
    html!("<dl class=tiles>{}</dl>", each(figures, tile))
}
