//! Whether a thread is a program's, the kernel's or the recorder's.

use tracemill_model::TraceInfo;
use tracemill_model::dialect::Tool;
use tracemill_model::filter::Identity;

use crate::sched::state::tracker::{Machine, ThreadId};

/// How the names of the kernel's usual threads begin. Few traces say outright which those are.
const KERNEL_THREADS: &str = "kworker/ ksoftirqd/ ktimers/ ktimersoftd/ irq/ irq_work/ napi/ migration/ \
    cpuhp/ idle_inject/ watchdog/ watchdogd rcu_ rcuc/ rcub/ rcuo kthreadd kswapd kcompactd khugepaged \
    ksmd khungtaskd kauditd kdevtmpfs oom_reaper jbd2/ xfsaild/ btrfs- kjournald flush- pdflush \
    events/ kblockd khelper scsi_eh_ mmcqd/ sugov: kschedfreq kondemand/ kdmflush dmcrypt_write";

/// The kernel cuts a thread's name to this many bytes.
const COMM_LENGTH: usize = 15;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ThreadKind {
    Program,
    Kernel,
    /// Of the program that made the trace.
    Recorder,
}

impl ThreadKind {
    pub fn of(machine: &Machine, info: &TraceInfo, id: ThreadId, who: Identity<'_>) -> Self {
        let name = who.name.unwrap_or_default();
        let is_named_so = || {
            who.cgroup.is_none_or(|path| path == "/")
                && who.pid.is_none_or(|pid| Some(pid) == who.tid)
                && name.first().is_some_and(u8::is_ascii_lowercase)
                && KERNEL_THREADS.split(' ').any(|start| name.starts_with(start.as_bytes()))
        };
        if machine.sched_params(id).map_or_else(is_named_so, |params| params.is_kernel_thread) {
            return Self::Kernel;
        }
        let is_recorder = match machine.context.recorder_pid() {
            Some(pid) => machine.recorders_pid(id) == Some(pid),
            None => {
                is_recorder(info, who.pid.and_then(|pid| machine.process_name(pid)).unwrap_or(name))
            }
        };
        if is_recorder { Self::Recorder } else { Self::Program }
    }
}

/// Whether a process of this name is the one that recorded.
fn is_recorder(info: &TraceInfo, process: &[u8]) -> bool {
    let usual: &[&str] = match info.tool {
        Tool::Tracemill => &["tracemill"],
        Tool::Perf => &["perf", "simpleperf"],
        Tool::TraceCmd => &["trace-cmd"],
        Tool::Lttng => &["lttng", "lttng-consumerd", "lttng-sessiond"],
        _ => &["lttd", "lttctl"],
    };
    let command = info.machine.command.as_deref().and_then(|command| command.split(' ').next());
    let mut names = usual.iter().copied().chain(command.and_then(|path| path.rsplit('/').next()));
    names.any(|name| name.as_bytes()[..name.len().min(COMM_LENGTH)] == *process)
}
