//! The `tracemill` program: flags in, library calls, presentation out.

mod commands;
mod flags;
mod outcome;
mod show;

use std::ffi::OsString;

use clap::{Parser, Subcommand};

#[cfg(target_os = "linux")]
use crate::commands::live::{monitor, record, replay};
use crate::commands::record_rtems;
use crate::commands::{check, convert, explain, info, latency, map, pauses, print, timehist, top};
use crate::outcome::Outcome;

/// Reads traces from any machine, and says why a thread was not running.
#[derive(Parser)]
#[command(name = "tracemill", version, after_help = "Example:\n  tracemill explain perf.data")]
struct Program {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Explain(explain::Flags),
    Info(info::Flags),
    Print(print::Flags),
    Convert(convert::Flags),
    /// Who waited for a CPU, and who used one
    #[command(subcommand, after_help = "Example:\n  tracemill sched latency perf.data")]
    Sched(Sched),
    Pauses(pauses::Flags),
    Check(check::Flags),
    #[cfg(target_os = "linux")]
    Record(record::Flags),
    #[cfg(not(target_os = "linux"))]
    Record(record_rtems::Flags),
    #[cfg(target_os = "linux")]
    Monitor(monitor::Flags),
}

#[derive(Subcommand)]
enum Sched {
    Latency(latency::Flags),
    Top(top::Flags),
    Timehist(timehist::Flags),
    Map(map::Flags),
    #[cfg(target_os = "linux")]
    Replay(replay::Flags),
}

/// Runs the program and gives its exit status. `arguments` begin with its name. For wrong usage or
/// `--help`, this ends the process.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let mut outcome = Outcome::default();
    let arguments: Vec<_> = arguments.into_iter().collect();
    if let Some(flags) = record_rtems::Flags::if_asked_for(&arguments) {
        let result = record_rtems::run(flags, &mut outcome);
        return outcome.finish(result);
    }
    let result = match Program::parse_from(arguments).command {
        Command::Explain(flags) => explain::run(flags, &mut outcome),
        Command::Check(flags) => check::run(flags, &mut outcome),
        Command::Convert(flags) => convert::run(flags, &mut outcome),
        Command::Pauses(flags) => pauses::run(flags, &mut outcome),
        Command::Info(flags) => info::run(flags, &mut outcome),
        Command::Print(flags) => print::run(flags, &mut outcome),
        Command::Sched(Sched::Latency(flags)) => latency::run(flags, &mut outcome),
        Command::Sched(Sched::Timehist(flags)) => timehist::run(flags, &mut outcome),
        Command::Sched(Sched::Map(flags)) => map::run(flags, &mut outcome),
        Command::Sched(Sched::Top(flags)) => top::run(flags, &mut outcome),
        #[cfg(target_os = "linux")]
        Command::Sched(Sched::Replay(flags)) => replay::run(flags, &mut outcome),
        #[cfg(target_os = "linux")]
        Command::Record(flags) => record::run(flags),
        #[cfg(not(target_os = "linux"))]
        Command::Record(flags) => record_rtems::run(flags, &mut outcome),
        #[cfg(target_os = "linux")]
        Command::Monitor(flags) => monitor::run(flags, &mut outcome),
    };
    outcome.finish(result)
}
