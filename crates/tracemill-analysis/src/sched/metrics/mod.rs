//! Running totals for each cgroup: how long its threads wait for a CPU, and why.
//!
//! ```text
//! tracker ─▶ queues ─┬────────────────────────────┬─▶ a backend's round ─▶ figures
//!                    └─▶ long stalls ─▶ quotas ───┘
//! ```

pub mod backend;
pub mod figures;
mod queues;
mod quotas;
pub mod trace_backend;

use std::collections::BTreeSet;

use tracemill_model::filter::resolve_cgroup;
use tracemill_model::{Error, Result, TraceInfo};

use self::backend::Backend;
pub use self::figures::{CgroupFigures, Culprit, Figures, MeterOptions};

/// Adds up a backend's rounds into [`Figures`].
pub struct Aggregator {
    backend: Box<dyn Backend>,
    options: MeterOptions,
    /// The chosen cgroups that are not known to be whole paths, each after its index in the
    /// options, and the paths seen meanwhile.
    unresolved: Vec<(usize, String)>,
    paths: BTreeSet<String>,
    figures: Figures,
}

impl Aggregator {
    /// An aggregator that has read nothing yet.
    pub fn new(backend: impl Backend + 'static, options: MeterOptions) -> Self {
        let unresolved = options.cgroups.iter().cloned().enumerate().collect();
        let (paths, figures) = Default::default();
        Self { backend: Box::new(backend), options, unresolved, paths, figures }
    }

    /// Reads until the figures are newer, by about a second. `None` follows the last figures.
    pub fn advance(&mut self) -> Result<Option<&Figures>> {
        let Some(round) = self.backend.next_round()? else { return Ok(None) };
        if !self.unresolved.is_empty() {
            self.paths.extend(round.context.cgroup_paths().map(String::from));
            self.unresolved.retain(|(index, wanted)| {
                let Ok(path) = resolve_cgroup(wanted, self.paths.iter().map(String::as_str)) else {
                    return true;
                };
                // What looks like a whole path may be that of a cgroup that is yet to be made.
                let is_whole = wanted.trim_end_matches('/').ends_with(path.trim_end_matches('/'));
                let chosen = &mut self.options.cgroups[*index];
                if chosen == wanted && (is_whole || !wanted.starts_with('/')) {
                    *chosen = path;
                }
                !is_whole
            });
        }
        self.figures.add(round, &self.options);
        Ok(Some(&self.figures))
    }

    /// The figures so far. It fails if the source cannot show waits, or lacks a chosen cgroup.
    pub fn checked(&self) -> Result<&Figures> {
        self.backend.check()?;
        for (index, wanted) in &self.unresolved {
            let path = resolve_cgroup(wanted, self.paths.iter().map(String::as_str))?;
            if path != self.options.cgroups[*index] {
                let problem = format!("{wanted:?} is part of {path:?}; give that whole path");
                return Err(Error::Unanswerable(problem));
            }
        }
        Ok(&self.figures)
    }

    /// What is known of the source so far.
    pub fn info(&self) -> TraceInfo {
        self.backend.info()
    }
}
