//! How to record what a trace lacks, in the terms of the tool that recorded it.

use std::fmt;

use tracemill_model::dialect::Tool;

use crate::sched::state::absence::{Need, Remedy};

const RECORD: &str = "sudo tracemill record -d 5s";

/// A sentence with no full stop, since it often ends in a command.
impl fmt::Display for Remedy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(tool, need) = *self;
        f.write_str(&match (need, tool) {
            (Need::LargerBuffers, _) => format!("Record {}", larger_buffers(tool)),
            (Need::WholeMachine, _) => format!("Record {}", whole_machine(tool)),
            (Need::WholeCopy, _) => "Use a whole copy of the trace, or record again".into(),
            (Need::WholeCopyOrMachine, _) => format!(
                "If its files were cut, use a whole copy. Otherwise record {}",
                whole_machine(tool)
            ),
            (Need::LaterStart(ns), _) => format!("Only its start is missing: add --from {ns}ns"),
            (Need::Switches, _) => events(
                tool,
                "-e 'sched:sched_switch,sched:sched_wak*,sched:sched_migrate_task'",
                "-e sched",
                "'sched_*'",
            ),
            (Need::Wakeups, _) => {
                events(tool, "-e 'sched:sched_wak*'", "-e 'sched:sched_wak*'", "'sched_wak*'")
            }
            (Need::Interrupts, _) => {
                events(tool, "-e 'irq:irq_handler_*,irq:softirq_e*'", "-e irq", "'irq_*'")
            }
            (Need::Cgroups, Tool::Tracemill) => {
                "Recording them needs Linux 5.7 with CONFIG_CGROUP_PERF, and no --own-only".into()
            }
            (Need::Cgroups, Tool::Rtems) => "RTEMS has none".into(),
            (Need::Cgroups, _) => format!("Record them with: {RECORD}"),
            (Need::Timers, Tool::Tracemill) => "tracemill records them unless -e is given or \
                /proc/kallsyms hides its addresses: run it as root, with kernel.kptr_restrict below 2"
                .into(),
            (Need::Timers, _) => format!("Record with: {RECORD}"),
            (Need::MorePeriods(ns), _) => {
                let seconds = (2 * ns.div_ceil(1_000_000_000)).max(5);
                match tool {
                    Tool::Tracemill => format!("Record for longer, such as {seconds} s"),
                    _ => format!(
                        "Record for longer, and with cpu.stat: sudo tracemill record -d {seconds}s"
                    ),
                }
            }
            (Need::Declared(remedy), _) => remedy.into(),
        })
    }
}

fn larger_buffers(tool: Tool) -> String {
    let how = match tool {
        Tool::Tracemill => ": tracemill record --buffer 64M",
        Tool::Perf => ": perf record -m 64M",
        Tool::TraceCmd => ": trace-cmd record -b 65536",
        Tool::Lttng => ": lttng enable-channel --subbuf-size 8M --num-subbuf 8",
        Tool::Rtems => ": raise CONFIGURE_RECORD_PER_PROCESSOR_ITEMS",
        _ => "",
    };
    format!("with larger buffers{how}")
}

fn whole_machine(tool: Tool) -> String {
    match tool {
        Tool::Tracemill => format!("without --own-only and -e: {RECORD}"),
        Tool::Rtems => larger_buffers(tool),
        _ => format!("the whole machine: {RECORD}"),
    }
}

fn events(tool: Tool, perf: &str, trace_cmd: &str, lttng: &str) -> String {
    match tool {
        Tool::Tracemill => format!("Record without -e: {RECORD}"),
        Tool::Perf => format!("Record with {perf} added to perf record -a, or with: {RECORD}"),
        Tool::TraceCmd => format!("Record with {trace_cmd} added to trace-cmd record"),
        Tool::Lttng => format!("Record them too: lttng enable-event --kernel {lttng}"),
        Tool::Rtems => "Define CONFIGURE_RECORD_EXTENSIONS_ENABLED in the application".into(),
        _ => format!("To record them: {RECORD}"),
    }
}
