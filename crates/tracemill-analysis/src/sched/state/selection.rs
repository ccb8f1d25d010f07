//! Whether the threads and CPUs that were chosen are in the trace.

use tracemill_model::filter::{Identity, Selection, Subject};
use tracemill_model::{Error, Result, TraceInfo};

use super::absence::Need;
use super::coverage::Coverage;
use super::tracker::{Cpu, Machine};

/// `subject` with its cgroups by their paths. It fails if one of its values matches nothing.
pub(crate) fn resolve(
    machine: &Machine,
    subject: &Subject,
    coverage: &Coverage,
) -> Result<Subject> {
    if !subject.cgroups.is_empty() && !known(machine).any(|who| who.cgroup.is_some()) {
        let remedy = coverage.remedy_for(Need::Cgroups);
        return Err(Error::Unanswerable(format!(
            "this trace has no cgroups to choose from. {remedy}"
        )));
    }
    let resolved = machine.resolve(subject)?;
    match unknown_value(machine, &resolved) {
        Some(value) => Err(value.unmatched(known(machine))),
        None => Ok(resolved),
    }
}

/// Whether the trace so far has each chosen thread, cgroup and CPU.
pub(crate) fn is_found(machine: &Machine, selection: &Selection, infos: &[TraceInfo]) -> bool {
    let subject = machine.resolve(&selection.subject);
    subject.is_ok_and(|subject| unknown_value(machine, &subject).is_none())
        && selection.check_cpus(machine.highest_cpu(), infos).is_ok()
}

fn known(machine: &Machine) -> impl Iterator<Item = Identity<'_>> {
    machine.active().chain(machine.listed())
}

fn unknown_value(machine: &Machine, resolved: &Subject) -> Option<Subject> {
    resolved.values().find(|value| !value.matches_any(known(machine)))
}

/// The error for a subject of which no event shows a thread.
pub(crate) fn nobody(machine: &Machine, resolved: &Subject, coverage: &Coverage) -> Error {
    if !resolved.matches_any(machine.listed()) {
        return resolved.unmatched(machine.active());
    }
    let scope = if coverage.is_cut_by_window { " before --to" } else { "" };
    Error::Unanswerable(format!(
        "{resolved} exists, but the trace never shows it running or being woken{scope}. Record \
         while it has work to do"
    ))
}

/// The values of `subject` that the recorder lists, and of which no event shows a thread.
pub(crate) fn inactive_values(machine: &Machine, subject: &Subject) -> Vec<String> {
    let is_inactive = |value: &Subject| {
        !value.matches_any(machine.active()) && value.matches_any(machine.listed())
    };
    let resolved = machine.resolve(subject).unwrap_or_default();
    resolved.values().filter(is_inactive).map(|value| value.to_string()).collect()
}

/// Fails if a chosen CPU does not exist, or if the trace shows nothing of any.
pub(crate) fn check_cpus(
    machine: &Machine,
    selection: &Selection,
    infos: &[TraceInfo],
) -> Result<()> {
    selection.check_cpus(machine.highest_cpu(), infos)?;
    if selection.cpus.iter().any(|&cpu| machine.cpus.get(cpu as usize).is_some_and(Cpu::is_shown)) {
        return Ok(());
    }
    let scope = if selection.to.is_some() { " before --to" } else { "" };
    Err(Error::Unanswerable(format!("the trace has no events from the chosen CPUs{scope}")))
}
