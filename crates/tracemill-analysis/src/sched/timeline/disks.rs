//! When block devices had requests, which tells a slow device from a limit in front of it.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use tracemill_model::filter::Window;

/// This many completions, and busy stretches of each device, are remembered.
const RECENT: usize = 256;
/// With more requests in flight than this, their completions are not being recorded.
const MAX_IN_FLIGHT: usize = 1 << 16;
const MAX_DEVICES: usize = 1 << 12;

/// The device whose completion came last before a sleep ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct DiskUse {
    /// As the kernel packs its numbers.
    pub device: u32,
    /// For how much of the sleep it had any request, and that one, if issues are recorded.
    pub percents: Option<[u8; 2]>,
}

#[derive(Default)]
pub(super) struct Disks {
    /// When each was issued, by device and sector.
    in_flight: FxHashMap<(u32, u32), u64>,
    /// By device, in order and apart.
    busy: FxHashMap<u32, VecDeque<Window>>,
    /// Each with its device, its time, and that of its issue.
    completions: VecDeque<(u32, u64, Option<u64>)>,
}

impl Disks {
    pub fn issue(&mut self, time_ns: u64, device: u32, sector: u32) {
        if self.in_flight.len() >= MAX_IN_FLIGHT || self.busy.len() >= MAX_DEVICES {
            *self = Self::default();
        }
        self.in_flight.insert((device, sector), time_ns);
    }

    pub fn complete(&mut self, time_ns: u64, device: u32, sector: u32) {
        // A flush is issued for sector 0, and completes with none.
        let mut take = |sector| self.in_flight.remove(&(device, sector));
        let issued_ns = take(sector).or_else(|| take(0).filter(|_| sector == u32::MAX));
        remember(&mut self.completions, (device, time_ns, issued_ns));
        if let Some(mut from_ns) = issued_ns {
            let busy = self.busy.entry(device).or_default();
            while let Some(earlier) = busy.pop_back_if(|earlier| earlier.to_ns >= from_ns) {
                from_ns = from_ns.min(earlier.from_ns);
            }
            remember(busy, Window { from_ns, to_ns: time_ns });
        }
    }

    /// The device that may have ended a sleep, if any finished a request during that.
    pub fn during(&self, sleep: Window) -> Option<DiskUse> {
        let latest = self.completions.iter().rfind(|&&(_, ns, _)| ns <= sleep.to_ns);
        let &(device, done_ns, issued_ns) = latest.filter(|it| it.1 >= sleep.from_ns)?;
        let percents = self.busy.get(&device).map(|busy| {
            // What is no longer remembered is left out of the share.
            let known_ns = busy.front().filter(|_| busy.len() == RECENT).map_or(0, |it| it.from_ns);
            let known = Window { from_ns: sleep.from_ns.max(known_ns).min(sleep.to_ns), ..sleep };
            let recent = busy.iter().rev().take_while(|it| it.to_ns > sleep.from_ns);
            let busy_ns = recent.map(|it| known.overlap(it.from_ns, it.to_ns)).sum();
            let request_ns = issued_ns.map_or(busy_ns, |ns| sleep.overlap(ns, done_ns));
            [(busy_ns, known), (request_ns, sleep)]
                .map(|(ns, of)| (100.0 * ns as f64 / (of.to_ns - of.from_ns).max(1) as f64) as u8)
        });
        Some(DiskUse { device, percents })
    }
}

fn remember<T>(list: &mut VecDeque<T>, item: T) {
    if list.len() == RECENT {
        list.pop_front();
    }
    list.push_back(item);
}
