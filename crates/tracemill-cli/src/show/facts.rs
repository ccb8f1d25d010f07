//! What a trace says about itself.

use std::collections::BTreeMap;

use tracemill::words::{counted, grouped};
use tracemill::{TraceInfo, View};

/// More damaged places than this are only counted.
const MAX_DAMAGE_SHOWN: usize = 5;

/// Labels and facts. A fact that the trace lacks is empty.
pub fn trace_facts(trace: &TraceInfo) -> Vec<(&'static str, String)> {
    let listed = |counts: &BTreeMap<String, u64>| {
        counts
            .iter()
            .map(|(kind, &count)| format!("{} {kind}", grouped(count)))
            .collect::<Vec<_>>()
            .join(", ")
    };
    let machine = &trace.machine;
    let cpus = machine.cpus.map(|cpus| counted(cpus.into(), "CPU"));
    let parts = [&machine.host, &machine.kernel, &machine.arch, &cpus];
    let view = match &trace.view {
        View::Machine => String::new(),
        View::Cpus(cpus) => format!("only CPUs {cpus:?}"),
        View::Cgroups => "only some cgroups".into(),
        View::Filtered => "only the events that met a condition".into(),
        View::Program => "what one program says of itself".into(),
        View::Threads => "only some threads".into(),
    };
    vec![
        ("Trace", trace.path.clone()),
        ("Format", format!("{} ({})", trace.format, trace.variant)),
        ("Machine", parts.into_iter().flatten().cloned().collect::<Vec<_>>().join(", ")),
        ("Recorder", machine.recorder.clone().unwrap_or_default()),
        ("Command", machine.command.clone().unwrap_or_default()),
        ("Recorded", view),
        ("Clock", format!("{}: {}", trace.clock.name, trace.clock.description)),
        ("Other records", listed(&trace.records)),
        ("Not decoded", listed(&trace.skipped_records)),
        ("Damaged", trace.damage.first().map(|damage| damage.problem.clone()).unwrap_or_default()),
    ]
}

/// What is broken in the traces, and what makes their figures doubtful.
pub fn flaws<'a>(infos: impl Iterator<Item = &'a TraceInfo> + Clone) -> Vec<String> {
    let damage = infos.clone().flat_map(|info| &info.damage);
    let mut lines: Vec<_> =
        damage.clone().take(MAX_DAMAGE_SHOWN).map(ToString::to_string).collect();
    let unlisted: u64 = infos.clone().map(|info| info.unlisted_damage).sum();
    if let more @ 1.. = (damage.count() - lines.len()) as u64 + unlisted {
        lines.push(format!("and {} more", counted(more, "damaged place")));
    }
    for info in infos {
        lines.extend(info.warnings.iter().map(|warning| format!("{}: {warning}", info.path)));
    }
    lines
}

/// A line for each kind of record that was passed over, and so not `done`.
pub fn skipped(info: &TraceInfo, done: &str) -> impl Iterator<Item = String> {
    info.skipped(done).map(|phrase| format!("{}: {phrase}", info.path))
}
