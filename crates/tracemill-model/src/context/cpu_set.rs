//! A set of CPUs, as an affinity or a cpuset gives it.

use std::fmt;
use std::sync::Arc;

/// Some CPUs. It is read and shown in the kernel's list format, such as `0-3,8`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct CpuSet {
    /// The first and the last CPU of each run, in order. No two runs touch.
    runs: Arc<[(u32, u32)]>,
}

impl CpuSet {
    /// Reads a list such as `0-3,8`. An empty text is the empty set.
    pub fn parse(list: &str) -> Option<Self> {
        let run = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            let (first, last) = (first.parse().ok()?, last.parse().ok()?);
            (first <= last).then_some((first, last))
        };
        let parts = list.trim().split(',').filter(|part| !part.is_empty());
        parts.map(run).collect::<Option<_>>().map(Self::of_runs)
    }

    fn of_runs(mut runs: Vec<(u32, u32)>) -> Self {
        runs.sort_unstable();
        runs.dedup_by(|next, kept| {
            let touches = next.0 <= kept.1.saturating_add(1);
            if touches {
                kept.1 = kept.1.max(next.1);
            }
            touches
        });
        Self { runs: runs.into() }
    }

    /// Whether `cpu` is one of them.
    pub fn contains(&self, cpu: u32) -> bool {
        self.runs.iter().any(|&(first, last)| (first..=last).contains(&cpu))
    }

    /// How many there are.
    pub fn len(&self) -> usize {
        let lengths = self.runs.iter().map(|&(first, last)| u64::from(last - first) + 1);
        lengths.sum::<u64>().try_into().unwrap_or(usize::MAX)
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    /// Each CPU, in order. A damaged trace may claim billions, so prefer [`contains`](Self::contains).
    pub fn iter(&self) -> impl Iterator<Item = u32> + '_ {
        self.runs.iter().flat_map(|&(first, last)| first..=last)
    }
}

impl FromIterator<u32> for CpuSet {
    fn from_iter<I: IntoIterator<Item = u32>>(cpus: I) -> Self {
        Self::of_runs(cpus.into_iter().map(|cpu| (cpu, cpu)).collect())
    }
}

impl fmt::Display for CpuSet {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, &(first, last)) in self.runs.iter().enumerate() {
            write!(out, "{}{first}", if index == 0 { "" } else { "," })?;
            if last > first {
                write!(out, "-{last}")?;
            }
        }
        Ok(())
    }
}
