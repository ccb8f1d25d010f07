//! What the monitor needs of whatever watches the scheduler.

use tracemill_model::{Context, Result, TraceInfo};

use super::figures::{Figures, Tally};
use crate::sched::causes::classifier::Blocker;

/// Yields totals for each cgroup, a round at a time.
pub trait Backend: Send {
    /// Waits for the next round, which takes about a second. `None` follows the last.
    fn next_round(&mut self) -> Result<Option<Round<'_>>>;

    /// Fails if what has been seen so far cannot show waits.
    fn check(&self) -> Result<()>;

    /// The machine and the clock.
    fn info(&self) -> TraceInfo;
}

/// What happened in one round. A cgroup is given by its id, or 0 if that is unknown, and may come
/// more than once.
pub struct Round<'a> {
    /// The times, switches and losses from the start. The rest is not read.
    pub counters: Figures,
    /// The cgroups that exist, and their quotas.
    pub context: &'a Context,
    /// What each cgroup did.
    pub tallies: Vec<(u64, Tally)>,
    /// For how long each cgroup waited behind each blocker.
    pub blocked: Vec<(u64, Blocker<u64>, u64)>,
    /// The name of each [`Blocker::Interrupt`].
    pub interrupts: &'a [String],
    /// The cgroup of each [`Blocker::Quota`].
    pub quotas: Vec<String>,
}
