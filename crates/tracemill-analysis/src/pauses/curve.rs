//! Minimum mutator utilisation: the least share of any window that is left to the program.
//!
//! Take any window. If it starts in a pause, moving it back to that pause's start gains pause time
//! as fast as it can lose any. If it starts between pauses, moving it on loses none until it meets
//! a pause or the end of the trace. So only those windows need be tried, which is one pass.

use serde::Serialize;
use tracemill_model::filter::Window;

/// How many of the worst windows are given for each length.
const WORST: usize = 3;

/// Pauses within a stretch of time.
#[derive(Clone, Debug)]
pub struct Curve {
    span: Window,
    /// Each pause's start and end, and the length of all before it.
    pauses: Vec<[u64; 3]>,
    total_ns: u64,
}

/// The curve at one length of window. A window that is longer than the trace has no figures.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Point {
    /// The length.
    pub window_ns: u64,
    /// The least share of such a window that is outside pauses, from 0 to 1.
    pub utilization: Option<f64>,
    /// The start of the earliest window that has so little.
    pub start_ns: Option<u64>,
    /// That window, and then the next worst that overlap no worse one.
    pub worst: Vec<Stretch>,
}

/// One window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Stretch {
    /// Its start.
    pub start_ns: u64,
    /// The pause time in it.
    pub pause_ns: u64,
}

impl Curve {
    /// `pauses` are starts and ends, in the order of their starts. Time that is outside `span`
    /// does not count, and time that is in two pauses counts once.
    pub fn new(span: Window, pauses: impl IntoIterator<Item = (u64, u64)>) -> Self {
        let (mut total_ns, mut latest_ns) = (0, span.from_ns);
        let clipped = |(start_ns, end_ns): (u64, u64)| {
            let (start_ns, end_ns, before_ns) =
                (start_ns.max(latest_ns), end_ns.min(span.to_ns), total_ns);
            total_ns += end_ns.checked_sub(start_ns)?;
            latest_ns = end_ns;
            Some([start_ns, end_ns, before_ns])
        };
        Self { span, pauses: pauses.into_iter().filter_map(clipped).collect(), total_ns }
    }

    /// The length of all the pauses.
    pub fn pause_ns(&self) -> u64 {
        self.total_ns
    }

    /// Lengths of 1, 2 and 5 times a power of ten, from 1 ms to as much as fits.
    pub fn usual_windows_ns(&self) -> Vec<u64> {
        let all = (6..19).flat_map(|power| [1, 2, 5].map(|digit| digit * 10u64.pow(power)));
        all.take_while(|&ns| ns <= self.span.to_ns - self.span.from_ns).collect()
    }

    /// The curve at `window_ns`, exactly.
    pub fn at(&self, window_ns: u64) -> Point {
        let mut worst = Vec::new();
        while worst.len() < WORST
            && let Some(next) = self.worst(window_ns, &worst)
            && (worst.is_empty() || next.pause_ns > 0)
        {
            worst.push(next);
        }
        let utilization =
            worst.first().map(|worst| (window_ns - worst.pause_ns) as f64 / window_ns as f64);
        Point { window_ns, utilization, start_ns: worst.first().map(|worst| worst.start_ns), worst }
    }

    fn worst(&self, window_ns: u64, taken: &[Stretch]) -> Option<Stretch> {
        let last_ns = self
            .span
            .to_ns
            .checked_sub(window_ns)
            .filter(|&ns| ns >= self.span.from_ns && window_ns > 0)?;
        let (mut worst, mut ahead) = (None::<Stretch>, 0);
        let mut try_window = |start_ns: u64, before_ns: u64| {
            let end_ns = start_ns + window_ns;
            while self.pauses.get(ahead).is_some_and(|&[_, ends_ns, _]| ends_ns <= end_ns) {
                ahead += 1;
            }
            let pause_ns = self.paused_until(end_ns, ahead) - before_ns;
            if worst.is_none_or(|worst| pause_ns > worst.pause_ns)
                && taken.iter().all(|taken| taken.start_ns.abs_diff(start_ns) >= window_ns)
            {
                worst = Some(Stretch { start_ns, pause_ns });
            }
        };
        for &[start_ns, _, before_ns] in self.pauses.iter().take_while(|pause| pause[0] < last_ns) {
            try_window(start_ns, before_ns);
        }
        try_window(
            last_ns,
            self.paused_until(last_ns, self.pauses.partition_point(|pause| pause[1] <= last_ns)),
        );
        worst
    }

    /// The pause time before `time_ns`. `next` is the first pause that ends after it.
    #[inline(always)]
    fn paused_until(&self, time_ns: u64, next: usize) -> u64 {
        self.pauses.get(next).map_or(self.total_ns, |&[start_ns, _, before_ns]| {
            before_ns + time_ns.saturating_sub(start_ns)
        })
    }
}
