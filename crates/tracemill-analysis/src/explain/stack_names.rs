//! The names in the stacks of switches, as those are read.

use std::path::Path;
use std::sync::Arc;

use tracemill_model::Symbols;

use crate::sched::causes::blocked::stacks::StackNamer;
use crate::sched::stats::switches::Switch;

/// Names the stacks of one trace's [`Switch`]es.
pub struct StackNames<'a>(StackNamer<'a>);

impl<'a> StackNames<'a> {
    /// `symbols` and `symfs` name the frames, as in [`ExplainOptions`](super::ExplainOptions).
    pub fn new(symbols: &'a Symbols, symfs: Option<&Path>) -> Self {
        Self(StackNamer::new(symbols, symfs))
    }

    /// The frames in which `switch` puts a thread to sleep, innermost first, and how many of them are
    /// the kernel's. There are none unless it has a [`stack`](Switch::stack).
    pub fn frames(&mut self, switch: &Switch<'_>) -> (&[Arc<str>], usize) {
        self.0.catch_up(switch.machine);
        let stack = switch.stack.map(|index| &self.0.named[index]);
        stack.map_or((&[], 0), |stack| (&stack.frames, stack.kernel))
    }
}
