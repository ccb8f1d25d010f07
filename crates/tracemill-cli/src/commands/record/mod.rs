//! `tracemill record`. Its flags are the same in every build.

#[cfg(all(target_os = "linux", feature = "live"))]
mod kernel;
mod rtems;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use tracemill::rtems::Target;
use tracemill::sched::Trigger;
use tracemill::{Error, Result};

use crate::flags::amounts::{length, size};
use crate::flags::quoted;
use crate::outcome::{Outcome, say};

#[derive(Args)]
#[command(after_help = "Examples:\n  tracemill record -d 10s\n  \
    tracemill record --cgroup /shop/api --keep 10s --trigger 'wait>50ms'\n  \
    tracemill record -e 'syscalls:sys_enter_open*' -- make\n  \
    tracemill record rtems://board -d 10s\n\n\
    With no -e it records what `explain` needs. A thread's waits depend on what all the others do,\n\
    so the whole machine's scheduling is then recorded, and a subject is only a filter for later.")]
pub struct Flags {
    /// An RTEMS target to record in place of this kernel; the port is 1234 unless given
    #[arg(value_name = "rtems://HOST[:PORT]", value_parser = address, conflicts_with = "KernelFlags")]
    target: Option<String>,
    /// Stop after this long, such as 10s [default: at Ctrl-C]
    #[arg(short, long, value_name = "TIME", value_parser = length)]
    duration: Option<Duration>,
    /// The file, or - for standard output. An earlier file is kept as FILE.old [default: perf.data or rtems.bin]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Stop before the file passes this size; with --keep, the most to hold [default there: 256M]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    max_size: Option<u64>,
    #[command(flatten)]
    kernel: KernelFlags,
}

#[derive(Args)]
#[command(next_help_heading = "Kernel")]
struct KernelFlags {
    /// Record these tracepoints instead, and only of the subject; * and ? are wildcards
    #[arg(short, long, value_name = "EVENT", value_delimiter = ',')]
    event: Vec<String>,
    /// Have the kernel keep only those of them that pass this test, such as 'prev_pid != 0'
    #[arg(long, value_name = "TEST", requires = "event")]
    filter: Option<String>,
    /// Record only when the subject gets and leaves a CPU. For your own process, that needs no privilege
    #[arg(long, conflicts_with = "all")]
    own_only: bool,
    /// Leave out stacks, wakers, block events and CPU samples. That costs less, but cannot explain blocked time
    #[arg(long, conflicts_with_all = ["event", "own_only"])]
    no_stacks: bool,
    /// List the kernel's tracepoints, and record nothing
    #[arg(long, exclusive = true)]
    list: bool,

    /// The whole machine, even with a COMMAND [default without one]
    #[arg(short, long, conflicts_with_all = ["pid", "cgroup"], help_heading = "Subject")]
    all: bool,
    /// A process and its descendants, until it ends
    #[arg(short, long, conflicts_with = "cgroup", help_heading = "Subject")]
    pid: Option<u32>,
    /// A cgroup and those below it, by its path or a unique part of that
    #[arg(long, value_name = "PATH", help_heading = "Subject")]
    cgroup: Option<String>,
    /// A program to run, after --. The recording ends with it
    #[arg(last = true, value_name = "COMMAND", help_heading = "Subject")]
    command: Vec<OsString>,

    /// Compress with zstd, at a level from 1 to 19
    #[arg(short, long, value_name = "LEVEL", num_args = 0..=1, require_equals = true, default_missing_value = "1", value_parser = clap::value_parser!(i32).range(1..=19))]
    zstd: Option<i32>,
    /// The size of each CPU's buffer [default: 16M with stacks, else 4M; less with many CPUs]
    #[arg(short = 'm', long, alias = "buffer-size", value_name = "SIZE", value_parser = size)]
    buffer: Option<u64>,

    /// Hold only this much of the past, in memory. Write it and end at the trigger, or at SIGUSR1, SIGUSR2 or Ctrl-C
    #[arg(long, value_name = "TIME", value_parser = length, help_heading = "Flight recorder")]
    keep: Option<Duration>,
    /// 'wait>TIME': a thread of the subject has waited this long for a CPU. 'blocked>TIME': it has been blocked that long
    #[arg(long, value_name = "TEST", value_parser = trigger, requires = "keep", help_heading = "Flight recorder")]
    trigger: Option<Trigger>,
}

fn trigger(text: &str) -> Result<Trigger> {
    let hint = || Error::Usage("write it as 'wait>50ms' or 'blocked>100ms', in quotes".into());
    let (kind, limit) = text.split_once('>').ok_or_else(hint)?;
    let kind = match kind.trim() {
        "wait" => Trigger::Wait,
        "blocked" => Trigger::Blocked,
        _ => return Err(hint()),
    };
    length(limit.trim_start_matches('=').trim()).map(kind)
}

fn address(text: &str) -> Result<String, String> {
    match Target::is_address(text) {
        true => Ok(text.into()),
        false => Err(format!("to run a command, write `tracemill record -- {text}`")),
    }
}

pub fn run(flags: Flags, outcome: &mut Outcome) -> Result<()> {
    match &flags.target {
        Some(address) => rtems::run(address, &flags, outcome),
        #[cfg(all(target_os = "linux", feature = "live"))]
        None => kernel::run(flags),
        #[cfg(not(all(target_os = "linux", feature = "live")))]
        None => Err(Error::Usage(
            "recording the kernel needs Linux and the feature `live`; this build records only rtems://HOST".into(),
        )),
    }
}

/// Suggests `command` for the recording at `path`.
fn say_next(command: &str, path: &Path, flags: &str) {
    say(format!("next: tracemill {command} {} {flags}", quoted(path)).trim_end());
}
