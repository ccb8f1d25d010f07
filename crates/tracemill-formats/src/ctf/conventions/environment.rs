//! The settings in a trace's environment that mean something to the model, read and written.

use tracemill_model::dialect::Tool;
use tracemill_model::{Machine, Setting, TraceInfo, Tracer, Update, View};

const RECORDED: &str = "recorded";
const AUXILIARY: &str = "auxiliary_events";
const CGROUP: &str = "cgroup_";
const SYMBOL: &str = "symbol_at_";
const SOURCE_DAMAGE: &str = "source_damage";
/// Only a trace that we made from another format has this.
pub const CONVERTED_BY: &str = "converted_by";
/// The first word of each recorder's name.
const TOOLS: [(&str, Tool); 5] = [
    ("tracemill", Tool::Tracemill),
    ("perf", Tool::Perf),
    ("simpleperf", Tool::Perf),
    ("trace-cmd", Tool::TraceCmd),
    ("lttng-modules", Tool::Lttng),
];

pub fn is_kernel(tracer: &Tracer) -> bool {
    tracer.text("domain") == Some("kernel")
}

/// `rtems-record-lttng` marks its conversions so, and we do the same.
pub fn is_rtems(tracer: &Tracer) -> bool {
    tracer.text("hostname") == Some("RTEMS")
}

pub fn tool(tracer: &Tracer) -> Tool {
    let recorder = machine(tracer).recorder.unwrap_or_default();
    let known = TOOLS.iter().find(|(name, _)| recorder.split(' ').next() == Some(name));
    if is_rtems(tracer) { Tool::Rtems } else { known.map_or(Tool::Other, |&(_, tool)| tool) }
}

pub fn is_lttng(tracer: &Tracer) -> bool {
    tracer.text("tracer_name").is_some_and(|name| name.starts_with("lttng"))
}

/// What is wrong with a trace that was converted from a damaged one.
pub fn damage(tracer: &Tracer) -> Option<String> {
    Some(format!("it was converted from a damaged trace ({})", tracer.text(SOURCE_DAMAGE)?))
}

/// Not all damage has a time, so losses alone would let the copy pass as whole.
pub fn of_damage(info: &TraceInfo) -> Option<(String, Setting)> {
    Some((SOURCE_DAMAGE.into(), Setting::Text(info.damage.first()?.problem.clone())))
}

pub fn machine(tracer: &Tracer) -> Machine {
    let text = |keys: &[&str]| keys.iter().find_map(|key| tracer.text(key)).map(String::from);
    let numbers =
        ["tracer_major", "tracer_minor", "tracer_patchlevel"].map(|key| tracer.number(key));
    let version: Vec<_> =
        numbers.iter().map_while(|number| number.map(|n| n.to_string())).collect();
    // The tracer that a conversion names is not what recorded its source.
    let recorder = tracer
        .text("tracer_name")
        .filter(|_| tracer.text(CONVERTED_BY).is_none())
        .map(|name| format!("{name} {}", version.join(".")).trim().into());
    Machine {
        host: text(&["hostname", "host"]),
        kernel: text(&["kernel_release", "release"]),
        arch: text(&["machine"]),
        cpus: tracer.number("online_cpus").and_then(|count| count.try_into().ok()),
        recorder: text(&["recorder"]).or(recorder),
        command: text(&["recorder_command"]),
    }
}

/// The settings from which [`machine`] and [`tool`] give those of `info` again.
pub fn of_machine(info: &TraceInfo) -> impl Iterator<Item = (String, Setting)> {
    let (machine, tool) = (&info.machine, TOOLS.iter().find(|(_, tool)| *tool == info.tool));
    let recorder = machine.recorder.clone().or(tool.map(|&(name, _)| name.into()));
    let text = |text: &Option<String>| text.clone().map(Setting::Text);
    let settings = [
        ("hostname", text(&machine.host)),
        ("kernel_release", text(&machine.kernel)),
        ("machine", text(&machine.arch)),
        ("online_cpus", machine.cpus.map(|count| Setting::Number(count.into()))),
        ("recorder", text(&recorder)),
        ("recorder_command", text(&machine.command)),
    ];
    settings.into_iter().filter_map(|(key, setting)| Some((key.into(), setting?)))
}

pub fn view(tracer: &Tracer) -> View {
    match tracer.text(RECORDED) {
        Some("some threads") => View::Threads,
        Some("some events") => View::Filtered,
        Some("one program") => View::Program,
        Some("some cgroups") => View::Cgroups,
        other => match other.and_then(|text| text.strip_prefix("CPUs ")) {
            Some(cpus) => View::Cpus(cpus.split(',').filter_map(|cpu| cpu.parse().ok()).collect()),
            None => View::Machine,
        },
    }
}

pub fn of_view(view: &View) -> Option<(String, Setting)> {
    let text = match view {
        View::Machine => return None,
        View::Cpus(cpus) => {
            format!("CPUs {}", cpus.iter().map(u32::to_string).collect::<Vec<_>>().join(","))
        }
        View::Cgroups => "some cgroups".into(),
        View::Filtered => "some events".into(),
        View::Program => "one program".into(),
        View::Threads => "some threads".into(),
    };
    Some((RECORDED.into(), Setting::Text(text)))
}

pub fn is_auxiliary(tracer: &Tracer, name: &str) -> bool {
    tracer.text(AUXILIARY).is_some_and(|names| names.split(' ').any(|auxiliary| auxiliary == name))
}

pub fn of_auxiliary(names: &[&str]) -> Option<(String, Setting)> {
    (!names.is_empty()).then(|| (AUXILIARY.into(), Setting::Text(names.join(" "))))
}

/// What holds from the start of the trace.
pub fn updates(tracer: &Tracer) -> impl Iterator<Item = Update> {
    tracer.environment.iter().filter_map(|(key, setting)| {
        let Setting::Text(text) = setting else { return None };
        match key.strip_prefix(CGROUP) {
            Some(id) => Some(Update::Cgroup { id: id.parse().ok()?, path: text.as_str().into() }),
            None => {
                let address = u64::from_str_radix(key.strip_prefix(SYMBOL)?, 16).ok()?;
                Some(Update::Symbol { address, name: text.as_str().into() })
            }
        }
    })
}

/// The setting from which [`updates`] gives `update` again, if it is one that never changes.
pub fn of_update(update: &Update) -> Option<(String, Setting)> {
    let (key, text) = match update {
        Update::Cgroup { id, path } => (format!("{CGROUP}{id}"), path),
        Update::Symbol { address, name } => (format!("{SYMBOL}{address:x}"), name),
        _ => return None,
    };
    Some((key, Setting::Text(text.to_string())))
}
