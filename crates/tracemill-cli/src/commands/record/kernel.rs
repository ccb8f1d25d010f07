//! Recording the running kernel.

use std::io::Write;
use std::path::Path;
use std::process::Command;

use signal_hook::consts::{
    SIGALRM, SIGHUP, SIGINT, SIGPROF, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGVTALRM, SIGXCPU,
    SIGXFSZ,
};
use tracemill::live::{CaptureOptions, Ending, Flight, RecordOptions, Recorded, Recorder, Target};
use tracemill::sched::Trigger;
use tracemill::words::{counted, duration, grouped, seconds};
use tracemill::{Error, Result};

use super::{Flags, say_next};
use crate::commands::live::{Caught, yield_to_fatal_signal};
use crate::outcome::say;
use crate::show;

/// These end the program as usual, once its kprobes are removed.
const FATAL: [i32; 5] = [SIGQUIT, SIGALRM, SIGXCPU, SIGVTALRM, SIGPROF];

pub fn run(flags: Flags) -> Result<()> {
    if flags.kernel.list {
        let names = tracemill::live::tracepoints()?.join("\n");
        return writeln!(std::io::stdout(), "{names}").map_err(Error::Output);
    }
    let options = options(flags)?;
    let (output, is_scheduling) = (options.output.clone(), options.capture.scheduling);
    let has_trigger = options.flight.is_some_and(|flight| flight.trigger.is_some());
    // With SIGXFSZ caught, a limit on the size of files is an error that can be reported.
    let mut signals = vec![SIGINT, SIGTERM, SIGUSR1, SIGUSR2, SIGXFSZ];
    let ignored = ignored_signals();
    signals.extend(
        FATAL.into_iter().chain([SIGHUP]).filter(|signal| ignored >> (signal - 1) & 1 == 0),
    );
    let signals = Caught::new(&signals)?;
    let recorder = Recorder::start(options)?;
    signals.then_or_die(recorder.finisher(), &FATAL, recorder.abandoner())?;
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
    let recorded = recorder.run();
    yield_to_fatal_signal();
    let recorded = recorded?;
    if has_trigger && recorded.bytes.is_some() && !matches!(recorded.ending, Ending::Triggered(_)) {
        say("the trigger never fired, so the file has only the last moments before the signal");
    }
    report(&recorded, &output);
    if is_scheduling && recorded.bytes.is_some() && output != Path::new("-") {
        say_next("explain", &output, &subject);
    }
    Ok(())
}

/// A bit for each signal that whoever started the program, such as `nohup`, wants to do nothing.
fn ignored_signals() -> u128 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    mask.and_then(|mask| u128::from_str_radix(mask.trim(), 16).ok()).unwrap_or(0)
}

fn options(
    Flags { duration, output, max_size, kernel: flags, .. }: Flags,
) -> Result<RecordOptions> {
    if flags.own_only && flags.pid.is_none() && flags.cgroup.is_none() && flags.command.is_empty() {
        return Err(Error::Usage(
            "--own-only needs a subject: -p PID, --cgroup PATH or -- COMMAND".into(),
        ));
    } else if flags.trigger.is_some() && !flags.event.is_empty() && !flags.own_only {
        return Err(Error::Usage(
            "--trigger watches the default events, so it cannot go with -e".into(),
        ));
    } else if matches!(flags.trigger, Some(Trigger::Blocked(_)))
        && (flags.no_stacks || flags.own_only)
    {
        return Err(Error::Usage(
            "only stacks tell blocked time from idle time, so that trigger cannot go with --no-stacks or --own-only".into(),
        ));
    }
    let command = flags.command.split_first().map(|(program, arguments)| {
        let mut command = Command::new(program);
        command.args(arguments);
        command
    });
    let capture = CaptureOptions {
        scheduling: flags.event.is_empty() && !flags.own_only,
        stacks: !flags.no_stacks,
        tracepoints: flags.event,
        filter: flags.filter,
        switches: flags.own_only,
        target: flags
            .pid
            .map(Target::Process)
            .or(flags.cgroup.map(Target::Cgroup))
            .unwrap_or_default(),
        duration,
        buffer_bytes: flags.buffer,
    };
    Ok(RecordOptions {
        capture,
        command,
        is_machine_wide: flags.all,
        output: output.unwrap_or("perf.data".into()),
        zstd_level: flags.zstd,
        max_bytes: max_size,
        flight: flags.keep.map(|keep| Flight { keep, trigger: flags.trigger }),
    })
}

fn report(recorded: &Recorded, output: &Path) {
    if let Some(status) = recorded.status.filter(|status| !status.success()) {
        say(format!("the command ended with {status}"));
    }
    match &recorded.ending {
        Ending::Full => say("stopped at --max-size"),
        Ending::Triggered(stall) => say(format!(
            "triggered: {} ({}) {} {} or more from {}",
            show::name(stall.thread.name.as_deref()),
            show::id(stall.thread.tid),
            stall.on.map_or("waited".into(), |on| format!("was blocked {} for", on.phrase())),
            duration(stall.wait_ns),
            seconds(stall.start_ns)
        )),
        _ => {}
    }
    if recorded.is_short {
        say("less than --keep is kept, as more would pass --max-size");
    }
    let Some(bytes) = recorded.bytes else {
        return say("the trigger never fired, so nothing was written");
    };
    let lost = match (recorded.counts.lost_events, recorded.counts.gaps) {
        (0, 0) => "none lost".into(),
        (0, gaps) => format!("{} in which some may be lost", counted(gaps, "gap")),
        (lost, _) => format!("{} LOST (a larger --buffer may help)", grouped(lost)),
    };
    let (events, bytes) = (counted(recorded.counts.events, "event"), counted(bytes, "byte"));
    say(format!("wrote {}: {events}, {lost}, {bytes}", output.display()));
}
