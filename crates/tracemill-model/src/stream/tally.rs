//! The sum of a trace's losses.

use std::fmt;

use serde::Serialize;

use crate::{Loss, LossUnit};

/// How much was lost, in each unit that it was counted in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Losses {
    /// Events, or items where the format counts those.
    pub lost_events: u64,
    /// Packets, each of an unknown number of events.
    pub lost_packets: u64,
    /// Bytes.
    pub lost_bytes: u64,
    /// How many losses there were.
    pub losses: u64,
    /// How many of them are of unknown size, and so are in none of the sums.
    pub uncounted_losses: u64,
    /// The time during which at least one CPU was losing data.
    pub lost_ns: u64,
    /// The part of `lost_events` that is items.
    #[serde(skip)]
    lost_items: u64,
    #[serde(skip)]
    until_ns: u64,
}

impl Losses {
    /// Adds the next loss of a stream.
    pub fn add(&mut self, loss: &Loss) {
        let sum = match loss.unit {
            LossUnit::Events | LossUnit::Items => &mut self.lost_events,
            LossUnit::Packets => &mut self.lost_packets,
            LossUnit::Bytes => &mut self.lost_bytes,
        };
        *sum = sum.saturating_add(loss.count.unwrap_or(0));
        if loss.unit == LossUnit::Items {
            self.lost_items = self.lost_items.saturating_add(loss.count.unwrap_or(0));
        }
        self.losses += 1;
        self.uncounted_losses += u64::from(loss.count.is_none());
        self.lost_ns += loss.to_ns.saturating_sub(loss.from_ns.max(self.until_ns));
        self.until_ns = self.until_ns.max(loss.to_ns);
    }

    /// What has been added since these were `earlier`.
    pub fn since(&self, earlier: &Self) -> Self {
        Self {
            lost_events: self.lost_events - earlier.lost_events,
            lost_packets: self.lost_packets - earlier.lost_packets,
            lost_bytes: self.lost_bytes - earlier.lost_bytes,
            losses: self.losses - earlier.losses,
            uncounted_losses: self.uncounted_losses - earlier.uncounted_losses,
            lost_ns: self.lost_ns - earlier.lost_ns,
            lost_items: self.lost_items - earlier.lost_items,
            until_ns: self.until_ns,
        }
    }

    /// Whether nothing was lost.
    pub fn is_empty(&self) -> bool {
        self.losses == 0
    }
}

impl fmt::Display for Losses {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sums = [
            (self.lost_events.saturating_sub(self.lost_items), "event"),
            (self.lost_items, "item"),
            (self.lost_packets, "packet"),
            (self.lost_bytes, "byte"),
        ];
        let counted = sums.into_iter().filter(|&(count, _)| count > 0);
        let mut parts: Vec<_> =
            counted.map(|(count, noun)| crate::words::counted(count, noun)).collect();
        if self.uncounted_losses > 0 || (parts.is_empty() && self.losses > 0) {
            parts.push(format!(
                "an unknown number of {}",
                if parts.is_empty() { "events" } else { "others" }
            ));
        }
        match &parts[..] {
            [] => f.write_str("no events lost"),
            _ => write!(f, "{} lost", parts.join(" and ")),
        }
    }
}
