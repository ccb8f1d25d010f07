//! Gives one CPU's records their times.
//!
//! A record takes its time from the latest anchor. It is held back until the next one if a loss
//! has come in between, or a step so long that it may really be a short step back.

use tracemill_model::Result;

use super::clock::{Anchor, Line, Scale, WRAP, add_wraps, nearest_wraps};
use super::queue::{Queue, Record};

/// An anchor is read a little before it is stamped, so time can step back by microseconds at one.
/// A step of more than this is no such error, and is left as it is.
const MAX_STEP_BACK_NS: u64 = 100_000_000;

/// What makes times less than exact.
#[derive(Clone, Copy, Debug, Default)]
pub struct TimingErrors {
    /// Records in stretches that have no anchor of their own.
    pub unanchored: u64,
    /// Times that the counter stepped back.
    pub counter_steps: u64,
    /// Times that it wrapped unseen between two anchors.
    pub missed_wraps: u64,
    /// Events that were given the time of the one before.
    pub held_still: u64,
}

#[derive(Default)]
pub struct Timeline {
    scale: Scale,
    /// The records that have their times.
    pub ready: Queue,
    held: Queue,
    is_holding: bool,
    /// The counter at the latest timed item.
    pub ticks: u64,
    pub anchor: Option<Anchor>,
    line: Line,
    /// Whether the anchor is from after the latest loss.
    is_anchored: bool,
    /// The longest step since the anchor that may be a step back, and the ticks that it led to.
    max_step: Option<(u64, u64)>,
    /// The records that are held, and those of them from before the latest loss.
    held_count: (u64, u64),
    /// A loss that ends at the next record.
    loss: Option<u64>,
    pub first_ns: Option<u64>,
    pub last_ns: u64,
    last_ticks: u64,
    /// The CPU is known to have recorded nothing more up to this time.
    pub quiet_ns: u64,
    /// The longest time between two anchors with no loss between them.
    pub anchor_period_ns: u64,
    pub doubts: TimingErrors,
}

impl Timeline {
    pub fn new(scale: Scale, cpus: usize) -> Self {
        let (ready, held) = (Queue::new(cpus), Queue::new(cpus));
        Self { scale, ready, held, is_holding: true, ..Self::default() }
    }

    pub fn holds_any(&self) -> bool {
        self.held.front().is_some()
    }

    /// Moves on to an item with this stamp, and gives its ticks.
    #[inline(always)]
    pub fn advance(&mut self, stamp: u32) -> u64 {
        let step = u64::from(stamp).wrapping_sub(self.ticks) % WRAP;
        self.ticks = self.ticks.wrapping_add(step);
        if step > WRAP / 2 {
            self.is_holding = true;
            self.max_step = self.max_step.max(Some((step, self.ticks)));
        }
        self.ticks
    }

    #[inline(always)]
    pub fn push(&mut self, record: Record) -> Result<()> {
        if self.is_holding {
            self.held_count.0 += 1;
            return self.held.push(record);
        }
        self.release(record, self.line.time_ns(record.ticks))
    }

    /// `count` items are missing here, or an unknown number for 0.
    pub fn lose(&mut self, count: u64) -> Result<()> {
        if self.anchor.is_some() {
            self.release_by_old_anchor()?;
        }
        (self.is_anchored, self.is_holding, self.held_count.1) = (false, true, self.held_count.0);
        self.doubt(count)
    }

    /// Tells of a loss, though the items go on with no gap.
    pub fn doubt(&mut self, count: u64) -> Result<()> {
        self.is_holding = true;
        self.held.push(Record::new(Record::LOSS, 0, count))
    }

    /// Takes the uptime at the latest item. `shared` is the first anchor of any CPU, by which the
    /// others count their wraps.
    pub fn anchor(&mut self, uptime: u64, shared: &mut Option<Anchor>) -> Result<()> {
        let found = Anchor { ticks: self.ticks, uptime };
        let wraps = match self.anchor.or(*shared) {
            Some(earlier) => self.scale.missing_wraps(earlier, found),
            None => self.scale.missing_wraps(Anchor::default(), found).max(0),
        };
        let anchor = Anchor { ticks: add_wraps(found.ticks, wraps), uptime };
        let line = self.scale.line(anchor);
        // The ticks from which on the records count back from the new anchor.
        let turn = match self.max_step {
            _ if !self.is_anchored => 0,
            Some((_, ticks)) if wraps < 0 => ticks,
            _ => u64::MAX,
        };
        if self.is_anchored {
            let before_ns = self.line.time_ns(self.anchor_ticks());
            let period_ns = line.time_ns(anchor.ticks).saturating_sub(before_ns);
            self.anchor_period_ns = self.anchor_period_ns.max(period_ns);
            self.doubts.counter_steps += u64::from(wraps < 0);
            self.doubts.missed_wraps += u64::from(
                wraps > 0 && self.last_ticks.max(self.held_ticks()) > self.anchor_ticks(),
            );
        }
        self.doubts.unanchored += self.held_count.1;
        let (old, end_ns) =
            (self.line, if wraps < 0 { line.time_ns(anchor.ticks) } else { u64::MAX });
        self.release_held(|ticks| match ticks < turn {
            true => (ticks, old.time_ns(ticks).min(end_ns)),
            false => (add_wraps(ticks, wraps), line.time_ns(add_wraps(ticks, wraps))),
        })?;
        (self.ticks, self.anchor, self.line) = (anchor.ticks, Some(anchor), line);
        (self.is_anchored, self.is_holding) = (true, false);
        shared.get_or_insert(anchor);
        self.release(Record::new(Record::ANCHOR, anchor.ticks, uptime), line.time_ns(anchor.ticks))
    }

    fn held_ticks(&self) -> u64 {
        self.held.front().map_or(0, |record| record.ticks)
    }

    fn anchor_ticks(&self) -> u64 {
        self.anchor.map_or(0, |anchor| anchor.ticks)
    }

    /// Releases everything. With no anchor of its own, it is taken to end near `end_ticks` on the
    /// clock that has `other`.
    pub fn finish(&mut self, other: Option<Anchor>, end_ticks: u64) -> Result<()> {
        if self.anchor.is_some() {
            self.release_by_old_anchor()?;
        } else {
            self.doubts.unanchored +=
                if other.is_some() { self.held_count.0 } else { self.held_count.1 };
            let line = self.scale.line(other.unwrap_or_default());
            let wraps = nearest_wraps(end_ticks as i64, self.ticks as i64);
            self.release_held(|ticks| {
                (add_wraps(ticks, wraps), line.time_ns(add_wraps(ticks, wraps)))
            })?;
        }
        self.end_loss(self.last_ns, self.last_ticks)
    }

    /// After [`Timeline::finish`]: what the CPU recorded up to `end_ns` is missing.
    pub fn lose_end(&mut self, end_ns: u64) -> Result<()> {
        self.loss = Some(0);
        self.end_loss(end_ns, self.last_ticks)
    }

    fn release_by_old_anchor(&mut self) -> Result<()> {
        self.doubts.unanchored += if self.is_anchored { 0 } else { self.held_count.0 };
        let line = self.line;
        self.release_held(|ticks| (ticks, line.time_ns(ticks)))
    }

    /// `place` gives the final ticks and the time of each.
    fn release_held(&mut self, place: impl Fn(u64) -> (u64, u64)) -> Result<()> {
        (self.held_count, self.max_step) = ((0, 0), None);
        while let Some(record) = self.held.pop()? {
            if record.what == Record::LOSS {
                self.loss = Some(self.loss.unwrap_or(0).saturating_add(record.data));
                continue;
            }
            let (ticks, time_ns) = place(record.ticks);
            self.release(Record { ticks, ..record }, time_ns)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn release(&mut self, mut record: Record, time_ns: u64) -> Result<()> {
        record.time_ns = time_ns;
        if time_ns < self.last_ns && self.last_ns - time_ns <= MAX_STEP_BACK_NS {
            self.doubts.held_still += u64::from(record.what != Record::ANCHOR);
            (record.time_ns, record.ticks) = (self.last_ns, record.ticks.max(self.last_ticks));
        }
        if self.loss.is_some() {
            self.end_loss(record.time_ns, record.ticks)?;
        }
        self.first_ns.get_or_insert(time_ns);
        (self.last_ns, self.last_ticks) = (record.time_ns, record.ticks);
        self.ready.push(record)
    }

    #[cold]
    fn end_loss(&mut self, to_ns: u64, ticks: u64) -> Result<()> {
        let Some(count) = self.loss.take() else { return Ok(()) };
        let time_ns = self.last_ns.max(self.quiet_ns).min(to_ns);
        self.ready.push(Record { time_ns, more: to_ns, ..Record::new(Record::LOSS, ticks, count) })
    }
}
