//! Every stretch in which a JVM's threads were stopped, for GC or not.

use std::sync::Arc;

use super::{Log, Pause};

/// The union of all that stops threads, in order. Each stop has the name of its longest part, and
/// the id of its longest GC pause.
pub(crate) fn of(log: &Log) -> Vec<Pause> {
    let others = [
        (&log.times_to_safepoint, "time to safepoint", Role::Cause),
        (&log.allocation_stalls, "allocation stall", Role::Cause),
        (&log.vm_operations, "VM operation", Role::Operation),
        (&log.safepoints, "safepoint", Role::Safepoint),
        (&log.safepoints_until_operation, "safepoint", Role::Safepoint),
    ];
    let names = others.map(|(_, name, _)| Arc::<str>::from(name));
    let gc = log.pauses.iter().map(|pause| Part {
        start_ns: pause.start_ns,
        duration_ns: pause.duration_ns,
        name: &pause.name,
        role: Role::Gc(pause),
    });
    let others = others.iter().zip(&names).flat_map(|(&(times, _, role), name)| {
        times.iter().map(move |&(start_ns, duration_ns)| Part { start_ns, duration_ns, name, role })
    });
    let mut parts: Vec<_> = gc.chain(others).collect();
    parts.sort_by_key(|part| part.start_ns);

    let mut end_ns = 0;
    let overlaps = |before: &Part<'_>, next: &Part<'_>| {
        end_ns = end_ns.max(before.end_ns());
        next.start_ns < end_ns
    };
    parts.chunk_by(overlaps).filter_map(merge).collect()
}

struct Part<'a> {
    start_ns: u64,
    duration_ns: u64,
    name: &'a Arc<str>,
    role: Role<'a>,
}

#[derive(Clone, Copy)]
enum Role<'a> {
    Gc(&'a Pause),
    Cause,
    Operation,
    Safepoint,
}

impl Part<'_> {
    fn end_ns(&self) -> u64 {
        self.start_ns.saturating_add(self.duration_ns)
    }
}

fn merge(parts: &[Part<'_>]) -> Option<Pause> {
    let (start_ns, end_ns) = (parts.first()?.start_ns, parts.iter().map(Part::end_ns).max()?);
    let gc = parts.iter().filter_map(|part| match part.role {
        Role::Gc(pause) => Some(pause),
        _ => None,
    });
    let gc = gc.max_by_key(|pause| pause.duration_ns);
    let longest = parts.iter().max_by_key(|part| match part.role {
        // These only enclose other parts.
        Role::Operation if gc.is_some() => None,
        Role::Safepoint => None,
        _ => Some(part.duration_ns),
    })?;
    let stop = Pause::new(start_ns, end_ns - start_ns, longest.name.clone());
    Some(match longest.role {
        Role::Gc(pause) => Pause { start_ns, duration_ns: stop.duration_ns, ..pause.clone() },
        _ => Pause { gc_id: gc.and_then(|pause| pause.gc_id), ..stop },
    })
}
