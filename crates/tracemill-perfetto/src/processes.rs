//! The names of threads and processes, and which belongs to which.

use tracemill_analysis::followers::{SchedTracker, ThreadInfo};

use crate::output::Output;
use crate::schema::{ftrace_event, packet, process, process_tree, sched, thread};
use tracemill_formats::proto::Proto;

/// An id, and its name if that is known.
type Named = (u32, Option<String>);

/// Tells of every thread that the scheduler has shown, as it was at `end_ns`.
pub fn write_threads(tracker: &SchedTracker, (start_ns, end_ns): (u64, u64), out: &mut Output) {
    for ThreadInfo { who, process, succeeded } in tracker.threads() {
        let Some(tid) = who.tid else { continue };
        // Perfetto tells two threads with one tid apart only if it is told when the first ended.
        let time_ns = match succeeded {
            Some((time_ns, _)) if time_ns <= start_ns || time_ns > end_ns => continue,
            Some((time_ns, cpu)) => {
                out.kernel_event((time_ns, cpu, 0), ftrace_event::SCHED_PROCESS_FREE, |out| {
                    out.uint(sched::PID, tid)
                });
                time_ns - 1
            }
            None => end_ns,
        };
        let Some(pid) = who.pid else { continue };
        let process = if pid == tid { who.name.clone() } else { process };
        write_thread(time_ns, (pid, process), (tid, who.name), out);
    }
}

/// Names a process and one of its threads.
pub fn write_thread(time_ns: u64, (pid, process): Named, (tid, name): Named, out: &mut Output) {
    let tree = |out: &mut Proto| {
        if let Some(process) = &process {
            out.message(process_tree::PROCESSES, |out| {
                out.uint(process::PID, pid);
                out.text(process::CMDLINE, process);
            });
        }
        out.message(process_tree::THREADS, |out| {
            out.uint(thread::TID, tid);
            out.uint(thread::TGID, pid);
            name.iter().for_each(|name| out.text(thread::NAME, name));
        });
    };
    out.packet(|out| {
        out.uint(packet::TIMESTAMP, time_ns);
        out.message(packet::PROCESS_TREE, tree);
    });
}
