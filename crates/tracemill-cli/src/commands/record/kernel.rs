//! `tracemill record`

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use clap::Args;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2, SIGXFSZ};
use tracemill::live::{CaptureOptions, Ending, Flight, RecordOptions, Recorded, Recorder, Target};
use tracemill::text::{counted, duration, grouped, seconds};
use tracemill::{Error, Result};

use super::{Caught, length, size};
use crate::outcome::say;
use crate::show;

#[derive(Args)]
#[command(after_help = "Examples:\n  tracemill record -d 10s\n  \
    tracemill record --cgroup /shop/api --keep 10s --trigger 'wait>50ms'\n  \
    tracemill record -e 'syscalls:sys_enter_open*' -- make")]
pub struct Flags {
    /// Record these tracepoints instead, and only of the subject; * and ? are wildcards
    #[arg(short, long, value_name = "EVENT", value_delimiter = ',')]
    event: Vec<String>,
    /// Have the kernel keep only those of them that pass this test, such as 'prev_pid != 0'
    #[arg(long, value_name = "TEST", requires = "event")]
    filter: Option<String>,
    /// Record only when the subject gets and leaves a CPU. For your own process, that needs no privilege
    #[arg(long, conflicts_with = "all")]
    own_only: bool,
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
    /// A program to run. The recording ends with it
    #[arg(trailing_var_arg = true, value_name = "COMMAND", help_heading = "Subject")]
    command: Vec<OsString>,

    /// Stop after this long [default: at Ctrl-C]
    #[arg(short, long, value_name = "TIME", value_parser = length)]
    duration: Option<Duration>,
    /// The file, or - for standard output. An earlier file is kept as FILE.old
    #[arg(short, long, value_name = "FILE", default_value = "perf.data")]
    output: PathBuf,
    /// Compress with zstd, at a level from 1 to 19
    #[arg(short, long, value_name = "LEVEL", num_args = 0..=1, require_equals = true, default_missing_value = "1", value_parser = clap::value_parser!(i32).range(1..=19))]
    zstd: Option<i32>,
    /// Stop before the file passes this size; with --keep, the most to hold [default there: 256M]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    max_size: Option<u64>,
    /// The size of each CPU's buffer [default: 4M, less with many CPUs]
    #[arg(short = 'm', long, alias = "buffer-size", value_name = "SIZE", value_parser = size)]
    buffer: Option<u64>,

    /// Hold only this much of the past, in memory. Write it and end at the trigger, or at SIGUSR1, SIGUSR2 or Ctrl-C
    #[arg(long, value_name = "TIME", value_parser = length, help_heading = "Flight recorder")]
    keep: Option<Duration>,
    /// 'wait>TIME': a thread of the subject has waited this long for a CPU
    #[arg(long, value_name = "TEST", value_parser = trigger, requires = "keep", help_heading = "Flight recorder")]
    trigger: Option<Duration>,
}

fn trigger(text: &str) -> Result<Duration> {
    let limit = text.trim().strip_prefix("wait").and_then(|rest| rest.trim().strip_prefix('>'));
    let hint = || Error::Usage("write it as 'wait>50ms', in quotes".into());
    length(limit.ok_or_else(hint)?.trim_start_matches('='))
}

pub fn run(flags: Flags) -> Result<()> {
    if flags.list {
        let names = tracemill::live::tracepoints()?.join("\n");
        return writeln!(std::io::stdout(), "{names}").map_err(Error::Output);
    }
    let output = flags.output.clone();
    let options = flags.into_options()?;
    let is_scheduling = options.capture.scheduling;
    // With SIGXFSZ caught, a limit on the size of files is an error that can be reported.
    let mut signals = vec![SIGINT, SIGTERM, SIGUSR1, SIGUSR2, SIGXFSZ];
    signals.extend((!is_ignored(SIGHUP)).then_some(SIGHUP));
    let signals = Caught::new(&signals)?;
    let recorder = Recorder::start(options)?;
    signals.then(recorder.finisher())?;
    recorder.notices().iter().for_each(say);
    let subject = recorder.subject().to_string();
    match (is_scheduling, subject.is_empty()) {
        (true, true) => say("recording the whole machine's scheduling"),
        (true, false) => say(format!(
            "recording the whole machine's scheduling, since waits depend on what others do; \
             {subject} chooses the subject later"
        )),
        (false, true) => say("recording the whole machine"),
        (false, false) => say(format!("recording only {subject}")),
    }
    let recorded = recorder.run()?;
    report(&recorded, &output);
    if is_scheduling && recorded.bytes.is_some() && output != Path::new("-") {
        say(format!("next: tracemill explain {} {subject}", output.display()).trim_end());
    }
    Ok(())
}

/// Whether whoever started the program, such as `nohup`, wants `signal` to do nothing.
fn is_ignored(signal: i32) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    mask.and_then(|mask| u128::from_str_radix(mask.trim(), 16).ok())
        .is_some_and(|mask| mask >> (signal - 1) & 1 == 1)
}

impl Flags {
    fn into_options(self) -> Result<RecordOptions> {
        if self.own_only && self.pid.is_none() && self.cgroup.is_none() && self.command.is_empty() {
            return Err(Error::Usage(
                "--own-only needs a subject: -p PID, --cgroup PATH or -- COMMAND".into(),
            ));
        } else if self.trigger.is_some() && !self.event.is_empty() && !self.own_only {
            return Err(Error::Usage(
                "--trigger watches the default events, so it cannot go with -e".into(),
            ));
        }
        let command = self.command.split_first().map(|(program, arguments)| {
            let mut command = Command::new(program);
            command.args(arguments);
            command
        });
        let capture = CaptureOptions {
            scheduling: self.event.is_empty() && !self.own_only,
            tracepoints: self.event,
            filter: self.filter,
            switches: self.own_only,
            target: self
                .pid
                .map(Target::Process)
                .or(self.cgroup.map(Target::Cgroup))
                .unwrap_or_default(),
            duration: self.duration,
            buffer_bytes: self.buffer.map(|bytes| bytes.try_into().unwrap_or(usize::MAX)),
        };
        Ok(RecordOptions {
            capture,
            command,
            is_machine_wide: self.all,
            output: self.output,
            zstd_level: self.zstd,
            max_bytes: self.max_size,
            flight: self.keep.map(|keep| Flight { keep, trigger: self.trigger }),
        })
    }
}

fn report(recorded: &Recorded, output: &Path) {
    if let Some(status) = recorded.status.filter(|status| !status.success()) {
        say(format!("the command ended with {status}"));
    }
    match &recorded.ending {
        Ending::Finished => {}
        Ending::Full => say("stopped at --max-size"),
        Ending::Triggered(stall) => say(format!(
            "triggered: {} ({}) waited {} or more from {}",
            show::name(stall.thread.name.as_deref()),
            show::id(stall.thread.tid),
            duration(stall.wait_ns),
            seconds(stall.start_ns)
        )),
    }
    if recorded.is_short {
        say("less than --keep is kept, as more would pass --max-size");
    }
    let Some(bytes) = recorded.bytes else {
        return say("no wait reached the trigger, so nothing was written");
    };
    let lost = match (recorded.counts.lost_events, recorded.counts.gaps) {
        (0, 0) => "none lost".into(),
        (0, gaps) => format!("{} in which some may be lost", counted(gaps, "gap")),
        (lost, _) => format!("{} LOST (a larger --buffer may help)", grouped(lost)),
    };
    let (events, bytes) = (counted(recorded.counts.events, "event"), counted(bytes, "byte"));
    say(format!("wrote {}: {events}, {lost}, {bytes}", output.display()));
}
