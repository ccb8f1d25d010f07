//! The rows of a table: what they stand for, how many, and in which form.

use clap::Args;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use tracemill::sched::GroupBy;

/// What fits on a screen with the lines around it.
const ROWS_IN_A_TABLE: usize = 15;

#[derive(Args)]
pub struct Rows {
    /// Show this many rows, or `all` [default: 15 in a table, all in JSON]
    #[arg(short = 'n', long, value_name = "N", value_parser = limit)]
    limit: Option<usize>,
    /// Write JSON
    #[arg(long)]
    pub json: bool,
}

impl Rows {
    /// How many rows are to be shown, at most.
    pub fn most(&self) -> usize {
        self.limit.unwrap_or(if self.json { usize::MAX } else { ROWS_IN_A_TABLE })
    }

    /// Drops the rows that are not to be shown, and says how many that was.
    pub fn trim<T>(&self, rows: &mut Vec<T>) -> usize {
        rows.drain(self.most().min(rows.len())..).count()
    }
}

pub fn limit(text: &str) -> Result<usize, &'static str> {
    if text == "all" { Ok(usize::MAX) } else { text.parse().map_err(|_| "write a number or `all`") }
}

pub const GROUPS: &[(&str, GroupBy)] = &[
    ("thread|tid", GroupBy::Thread),
    ("process|pid", GroupBy::Process),
    ("name|comm", GroupBy::Name),
    ("cgroup", GroupBy::Cgroup),
    ("cpu", GroupBy::Cpu),
];

/// A parser for one of `choices`. Each has its name, and after that any aliases.
pub fn one_of<T: Copy + Send + Sync>(
    choices: &'static [(&str, T)],
) -> impl TypedValueParser<Value = T> {
    let possible = choices.iter().map(|(names, _)| {
        let mut names = names.split('|');
        PossibleValue::new(names.next().unwrap_or_default()).aliases(names)
    });
    PossibleValuesParser::new(possible).map(|given| {
        let chosen = choices.iter().find(|(names, _)| names.split('|').any(|name| name == given));
        chosen.expect("clap has checked it").1
    })
}
