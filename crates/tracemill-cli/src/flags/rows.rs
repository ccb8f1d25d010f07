//! The rows of a table: what they stand for, how many, and in which form.

use clap::{Args, ValueEnum};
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

#[derive(Clone, Copy, ValueEnum)]
pub enum By {
    #[value(alias = "tid")]
    Thread,
    #[value(alias = "pid")]
    Process,
    #[value(alias = "comm")]
    Name,
    Cgroup,
    Cpu,
}

impl From<By> for GroupBy {
    fn from(by: By) -> Self {
        match by {
            By::Thread => Self::Thread,
            By::Process => Self::Process,
            By::Name => Self::Name,
            By::Cgroup => Self::Cgroup,
            By::Cpu => Self::Cpu,
        }
    }
}
