//! The times of which a recording lacks events, each with the index of a chunk near it.

use tracemill_model::filter::Window;
use tracemill_model::{Loss, LossUnit};

use super::chunk::Chunk;
use super::survey::Survey;

/// A JVM's chunks abut, but for rounding: some JDKs time them in whole milliseconds.
const MAX_ROUNDING_NS: u64 = 1_000_000;

/// A loss of an unknown number of events.
pub fn loss(Window { from_ns, to_ns }: Window) -> Loss {
    Loss { from_ns, to_ns, cpu: None, unit: LossUnit::Events, count: None, spares_switches: false }
}

/// A chunk's events are in no order, so those that it lacks may be from any time in it.
pub fn in_chunks(chunks: &[Chunk], surveys: &[Survey]) -> impl Iterator<Item = (Loss, usize)> {
    chunks.iter().zip(surveys).enumerate().filter_map(|(index, (chunk, survey))| {
        let whole = Window { from_ns: chunk.clock.start_ns, to_ns: chunk.end_ns() };
        (chunk.is_cut || survey.damage.is_some()).then_some((loss(whole), index))
    })
}

/// The times between the first chunk and the last that none of them covers.
pub fn between(chunks: &[Chunk]) -> impl Iterator<Item = (Loss, usize)> {
    let mut by_start: Vec<_> = chunks.iter().enumerate().collect();
    by_start.sort_by_key(|(_, chunk)| chunk.clock.start_ns);
    let mut covered_ns = None;
    by_start.into_iter().filter_map(move |(index, chunk)| {
        let (before_ns, to_ns) = (covered_ns, chunk.clock.start_ns);
        covered_ns = covered_ns.max(Some(chunk.end_ns()));
        let from_ns = before_ns.filter(|&ns| to_ns.saturating_sub(ns) > MAX_ROUNDING_NS)?;
        Some((loss(Window { from_ns, to_ns }), index))
    })
}
