//! What `explain` and `report` are asked.

use std::path::PathBuf;

use clap::Args;
use tracemill::Result;
use tracemill::sched::explain::ExplainOptions;

use super::{Names, Selection, Traces, limit};

#[derive(Args)]
pub struct Question {
    #[command(flatten)]
    pub traces: Traces,
    /// A good recording to compare with, whose threads are matched by cgroup and name
    #[arg(long, value_name = "TRACE")]
    pub baseline: Option<PathBuf>,
    /// With no subject, explain this many victims
    #[arg(short = 'n', long, value_name = "N", value_parser = limit, default_value_t = ExplainOptions::default().victims)]
    limit: usize,
    #[command(flatten)]
    pub selection: Selection,
    #[command(flatten)]
    pub names: Names,
}

impl Question {
    pub fn options(&self) -> Result<ExplainOptions> {
        Ok(ExplainOptions {
            selection: self.selection.clone().into(),
            symbols: self.names.kallsyms()?,
            symfs: self.names.symfs()?,
            victims: self.limit,
        })
    }
}
