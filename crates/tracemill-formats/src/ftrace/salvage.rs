//! A version 7 file that was cut short. Its table of CPUs came last, so that has to be worked out
//! from the data, in which the CPUs follow each other in order.

use super::layout::{Layout, Place, SECTION_HEADER};
use super::options::{self, Instance, MAX_CPUS, Options, id};

/// Far more than precede the data in any file.
const MAX_SECTIONS: usize = 256;

/// Goes through the sections from `place` on, notes where they are, and gives the start of the
/// first that has events.
pub fn walk(mut place: Place<'_>, options: &mut Options) -> Option<u64> {
    for _ in 0..MAX_SECTIONS {
        let (at, id) = (place.at, place.clone().number(2, "").ok()? as u16);
        if id == id::BUFFER {
            return Some(at);
        }
        let (_, size) = place.section_header(id, "").ok()?;
        options.sections.entry(id).or_insert(at);
        place.at = place.at.checked_add(size)?;
    }
    None
}

/// Gives `layout` the instance whose section starts at `place`.
pub fn recover(
    place: Option<Place<'_>>,
    page_size: u32,
    layout: &mut Layout,
) -> Result<(), String> {
    let cause = layout.damage.pop().map_or("it has no table of CPUs".into(), |(_, cause)| cause);
    let Some(mut place) = place.filter(|_| page_size >= 256) else {
        return Err(format!("{cause}; no events are left"));
    };
    let (is_compressed, size) = place.section_header(id::BUFFER, "the events")?;
    // The size is filled in last.
    let end = place.at.saturating_add(if size > SECTION_HEADER { size } else { u64::MAX });
    let (page, end) = (u64::from(page_size), end.min(place.file.len()));
    let (mut starts, mut latest, mut zeros) = (Vec::new(), u64::MAX, None);
    place.at = place.at.next_multiple_of(page);
    while place.at < end && starts.len() < MAX_CPUS as usize {
        let start = place.at;
        if is_compressed {
            match skip_chunks(&mut place) {
                Some(0) => {}
                _ => starts.push(start),
            }
            place.at = place.at.max(start + 1).next_multiple_of(page);
        } else if let Ok(ticks) = place.number(8, "") {
            place.at = start + page;
            // A page of zeros has no time, and may be the end of one CPU or the start of the next.
            if ticks == 0 {
                zeros = Some(start);
                continue;
            }
            // Time steps back only from one CPU to the next.
            let first = zeros.take().unwrap_or(start);
            starts.extend((ticks < latest).then_some(first));
            latest = ticks;
        } else {
            break;
        }
    }

    let counted = layout.options.statistics.iter().filter(|((name, _), _)| name.is_empty());
    let mut numbers: Vec<_> =
        counted.filter(|(_, of)| of.has_events()).map(|((_, cpu), _)| *cpu).collect();
    if numbers.len() < starts.len() {
        numbers =
            (0..layout.options.cpus.unwrap_or(0).max(starts.len() as u32).min(MAX_CPUS)).collect();
    }
    // The last is known to be short, or else nothing says that it is not.
    let bound = |index: usize| starts.get(index).copied();
    let cpus = numbers.into_iter().enumerate().map(|(index, cpu)| {
        let cut = place.file.len();
        let last = if end < cut && bound(index).is_some() { end } else { cut + 1 };
        (cpu, bound(index).unwrap_or(cut)..bound(index + 1).unwrap_or(last))
    });
    let clock = layout.options.clocks.as_deref().and_then(options::chosen);
    layout.instances.push(Instance {
        name: String::new(),
        clock: clock.unwrap_or_else(|| "local".into()),
        page_size,
        is_compressed,
        cpus: cpus.collect(),
    });
    let cost = "the numbers of the CPUs are inferred, and any further instance is lost";
    layout.damage.push((place.file.len(), format!("{cause}; {cost}")));
    Ok(())
}

/// Passes over one CPU's chunks and gives their number, unless the file ends first.
fn skip_chunks(place: &mut Place<'_>) -> Option<u64> {
    let count = place.number(4, "").ok()?;
    for _ in 0..count {
        match place.number(4, "") {
            Ok(packed @ 1..) => place.at += 4 + packed,
            _ => {
                place.at = place.file.len();
                return None;
            }
        }
    }
    Some(count)
}
