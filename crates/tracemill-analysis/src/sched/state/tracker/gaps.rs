//! The stretches of time in which some CPU's events are missing.

use tracemill_model::filter::Window;

/// Beyond this many, the oldest gaps are kept only as a sum.
const MAX_GAPS: usize = 4096;

/// The union of some stretches, in bounded memory.
#[derive(Debug, Default)]
pub struct Gaps {
    /// Time before this does not count.
    floor_ns: u64,
    /// In order, and apart from each other.
    recent: Vec<Window>,
    older_ns: u64,
}

impl Gaps {
    /// Leaves out all time before `time_ns`.
    pub fn start_at(&mut self, time_ns: u64) {
        self.floor_ns = self.floor_ns.max(time_ns);
    }

    pub fn add(&mut self, from_ns: u64, to_ns: u64) {
        let gap = Window { from_ns: from_ns.max(self.floor_ns), to_ns };
        if gap.from_ns >= to_ns {
            return;
        }
        let first = self.recent.partition_point(|other| other.to_ns < gap.from_ns);
        let end = self.recent.partition_point(|other| other.from_ns <= to_ns);
        let merged = self.recent[first..end].iter().copied().fold(gap, Window::hull);
        self.recent.splice(first..end, [merged]);
        if self.recent.len() > MAX_GAPS {
            let until_ns = self.recent[MAX_GAPS / 2].from_ns;
            self.older_ns = self.total_ns(until_ns);
            self.recent.drain(..MAX_GAPS / 2);
            self.start_at(until_ns);
        }
    }

    /// Their length up to `end_ns`.
    pub fn total_ns(&self, end_ns: u64) -> u64 {
        let each = self.recent.iter().map(|gap| gap.overlap(self.floor_ns, end_ns));
        self.older_ns + each.sum::<u64>()
    }

    /// The end of the only gap, if that begins at the start.
    pub fn head_end_ns(&self) -> Option<u64> {
        let [only] = self.recent[..] else { return None };
        (only.from_ns <= self.floor_ns && self.older_ns == 0).then_some(only.to_ns)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_total_is_that_of_the_moments_in_any_gap() {
        let (mut gaps, mut is_missing) = (Gaps::default(), vec![false; 200_000]);
        gaps.start_at(1_000);
        for step in 0..19_000_usize {
            // Some reach back over earlier ones, and some ahead over later ones.
            let scatter = step * 7_919;
            let from = (10 * step).saturating_sub(if scatter % 13 == 0 { 45 } else { 0 });
            let to = 10 * step + if scatter % 17 == 0 { 33 } else { scatter % 7 };
            gaps.add(from as u64, to as u64);
            is_missing[from..to].fill(true);
        }
        let expected = is_missing[1_000..189_995].iter().filter(|&&is_missing| is_missing).count();
        assert!(gaps.older_ns > 0 && gaps.recent.len() <= MAX_GAPS);
        assert_eq!(gaps.total_ns(189_995), expected as u64);
    }
}
