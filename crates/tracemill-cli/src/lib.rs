//! The `tracemill` program: flags in, library calls, presentation out.

mod commands;
mod flags;
mod html;
mod memory;
mod out_file;
mod outcome;
mod profile;
mod progress;
mod show;
mod stop;

use std::ffi::OsString;

use clap::{CommandFactory, Parser, Subcommand};

#[cfg(all(target_os = "linux", feature = "live"))]
use crate::commands::live::{monitor, replay};
use crate::commands::{
    check, completions, convert, explain, flame, info, latency, manual, map, pauses, print, record,
    report, timehist, top,
};
use crate::outcome::Outcome;

/// Reads traces from any machine, and says why a thread was not running.
#[derive(Parser)]
#[command(
    name = "tracemill",
    version,
    after_help = "Example:\n  sudo tracemill record -d 5s\n  sudo tracemill explain"
)]
struct Program {
    #[command(subcommand)]
    command: Command,
}

// Only the flags of the chosen command are built, so that the program starts sooner.
#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Why a subject was not running; with no subject, the worst victims
    Explain(explain::Flags),
    /// Where threads were blocked: an off-CPU flame graph, folded stacks or a pprof profile
    Flame(flame::Flags),
    /// Format, machine, clock, time span, counts by event, losses, and the analyses that it supports
    Info(info::Flags),
    /// Events in time order
    Print(print::Flags),
    /// Write a trace, or a part of it, in another format
    Convert(convert::Flags),
    /// One HTML page to attach to a ticket: the verdict, charts, a timeline and GC pauses
    Report(report::Flags),
    /// Who waited for a CPU, and who used one
    #[command(subcommand, after_help = "Example:\n  tracemill sched latency perf.data")]
    Sched(Sched),
    /// GC pauses or a thread's waits: lengths, a goal, and minimum mutator utilisation (MMU)
    Pauses(pauses::Flags),
    /// Limits and regressions, for CI: exit 4 if a limit is passed, 5 if the trace cannot tell
    Check(check::Flags),
    /// Record this kernel's scheduling or any tracepoints, or an RTEMS target's events
    Record(record::Flags),
    /// How long each cgroup waits for a CPU and why, live: for Prometheus, or as a table
    #[cfg(all(target_os = "linux", feature = "live"))]
    Monitor(monitor::Flags),
    /// Print a script that lets a shell complete commands and flags
    Completions(completions::Flags),
    /// Write a man page for each command
    Manual(manual::Flags),
}

#[derive(Subcommand)]
#[command(defer = true)]
enum Sched {
    /// Who waited for a CPU, and for how long
    Latency(latency::Flags),
    /// Who used the CPUs
    Top(top::Flags),
    /// A line for each switch: how long the outgoing thread had been off the CPU, delayed, and running
    Timehist(timehist::Flags),
    /// A line for each switch, with a column for each CPU
    Map(map::Flags),
    /// Play a trace's runs, sleeps and wakeups again on this machine, and compare
    #[cfg(all(target_os = "linux", feature = "live"))]
    Replay(replay::Flags),
}

/// Runs the program and gives its exit status. `arguments` begin with its name. For wrong usage or
/// `--help`, this ends the process.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    stop::survive_large_files();
    memory::fit_limit();
    let mut outcome = Outcome::default();
    let result = match Program::parse_from(arguments).command {
        Command::Explain(flags) => explain::run(flags, &mut outcome),
        Command::Flame(flags) => flame::run(flags, &mut outcome),
        Command::Check(flags) => check::run(flags, &mut outcome),
        Command::Convert(flags) => convert::run(flags, &mut outcome),
        Command::Report(flags) => report::run(flags, &mut outcome),
        Command::Pauses(flags) => pauses::run(flags, &mut outcome),
        Command::Completions(flags) => completions::run(flags, Program::command()),
        Command::Manual(flags) => manual::run(flags, Program::command()),
        Command::Info(flags) => info::run(flags, &mut outcome),
        Command::Print(flags) => print::run(flags, &mut outcome),
        Command::Sched(Sched::Latency(flags)) => latency::run(flags, &mut outcome),
        Command::Sched(Sched::Timehist(flags)) => timehist::run(flags, &mut outcome),
        Command::Sched(Sched::Map(flags)) => map::run(flags, &mut outcome),
        Command::Sched(Sched::Top(flags)) => top::run(flags, &mut outcome),
        #[cfg(all(target_os = "linux", feature = "live"))]
        Command::Sched(Sched::Replay(flags)) => replay::run(flags, &mut outcome),
        Command::Record(flags) => record::run(flags, &mut outcome),
        #[cfg(all(target_os = "linux", feature = "live"))]
        Command::Monitor(flags) => monitor::run(flags, &mut outcome),
    };
    outcome.finish(result)
}
