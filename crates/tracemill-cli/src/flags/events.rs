//! Which events, by name and by value.

use clap::Args;
use tracemill::Result;
use tracemill::filter::Query;

use super::Selection;

#[derive(Args)]
pub struct Events {
    /// Only these events, with or without their subsystem; * and ? are wildcards
    #[arg(short, long, value_name = "GLOB", value_delimiter = ',', help_heading = "Selection")]
    event: Vec<String>,
    /// Only events that meet this, such as 'prev_pid == 1 && next_comm ~ "kworker*"'
    #[arg(long = "where", value_name = "EXPR", help_heading = "Selection")]
    condition: Option<String>,
}

impl Events {
    pub fn within(self, selection: Selection) -> Result<Query> {
        let condition = self.condition.as_deref().map(str::parse).transpose()?;
        Ok(Query { events: self.event, condition, selection: selection.into() })
    }
}
