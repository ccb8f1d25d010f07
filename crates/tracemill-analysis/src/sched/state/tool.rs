//! How to record what a trace lacks, in the terms of the tool that recorded it.

pub(crate) use tracemill_model::dialect::Tool;

const HOW_TO_RECORD: &str = "sudo tracemill record -d 5s";

/// The sentences of advice for the user of a tool.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Remedies(pub Tool);

impl Remedies {
    pub fn for_lost_events(self) -> String {
        let how = match self.0 {
            Tool::Tracemill => ": tracemill record --buffer 64M",
            Tool::Perf => ": perf record -m 64M",
            Tool::TraceCmd => ": trace-cmd record -b 65536",
            Tool::Lttng => ": lttng enable-channel --subbuf-size 8M --num-subbuf 8",
            Tool::Rtems => ": raise CONFIGURE_RECORD_PER_PROCESSOR_ITEMS",
            Tool::Other => "",
        };
        format!("Record with larger buffers{how}")
    }

    pub fn for_partial_view(self) -> String {
        match self.0 {
            Tool::Tracemill => format!("Record without --own-only and -e: {HOW_TO_RECORD}"),
            Tool::Rtems => self.for_lost_events(),
            _ => format!("Record the whole machine: {HOW_TO_RECORD}"),
        }
    }

    pub fn for_no_switches(self) -> String {
        self.for_missing_events(
            "-e 'sched:sched_switch,sched:sched_wak*,sched:sched_migrate_task'",
            "-e sched",
            "'sched_*'",
        )
    }

    pub fn for_no_wakeups(self) -> String {
        self.for_missing_events("-e 'sched:sched_wak*'", "-e 'sched:sched_wak*'", "'sched_wak*'")
    }

    pub fn for_no_interrupts(self) -> String {
        self.for_missing_events("-e 'irq:irq_handler_*,irq:softirq_e*'", "-e irq", "'irq_*'")
    }

    fn for_missing_events(self, perf: &str, trace_cmd: &str, lttng: &str) -> String {
        match self.0 {
            Tool::Tracemill => format!("Record without -e: {HOW_TO_RECORD}"),
            Tool::Perf => {
                format!("Record with {perf} added to perf record -a, or with: {HOW_TO_RECORD}")
            }
            Tool::TraceCmd => format!("Record with {trace_cmd} added to trace-cmd record"),
            Tool::Lttng => format!("Record them too: lttng enable-event --kernel {lttng}"),
            Tool::Rtems => "Define CONFIGURE_RECORD_EXTENSIONS_ENABLED in the application".into(),
            Tool::Other => format!("To record them: {HOW_TO_RECORD}"),
        }
    }

    pub fn for_no_cgroups(self) -> String {
        match self.0 {
            Tool::Tracemill => {
                "Recording them needs Linux 5.7 with CONFIG_CGROUP_PERF, and no --own-only".into()
            }
            Tool::Rtems => "RTEMS has none".into(),
            _ => format!("Record them with: {HOW_TO_RECORD}"),
        }
    }

    pub fn for_no_timers(self) -> String {
        match self.0 {
            Tool::Tracemill => "tracemill records them unless -e is given or /proc/kallsyms hides \
                its addresses: run it as root, with kernel.kptr_restrict below 2."
                .into(),
            _ => format!("Record with: {HOW_TO_RECORD}"),
        }
    }

    /// For a recording of `duration_ns` that shows too few of a quota's periods.
    pub fn for_few_periods(self, duration_ns: u64) -> String {
        let seconds = (2 * duration_ns.div_ceil(1_000_000_000)).max(5);
        match self.0 {
            Tool::Tracemill => format!("Record for longer, such as {seconds} s."),
            _ => {
                format!("Record for longer, and with cpu.stat: sudo tracemill record -d {seconds}s")
            }
        }
    }
}
