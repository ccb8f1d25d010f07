//! The `tracemill` program: flags in, library calls, presentation out.

mod commands;
mod flags;
mod outcome;
mod show;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::commands::{info, latency, print, top};
use crate::outcome::Outcome;

/// Reads traces from any machine, and says why a thread was not running.
#[derive(Parser)]
#[command(
    name = "tracemill",
    version,
    after_help = "Example:\n  tracemill sched latency perf.data"
)]
struct Program {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Info(info::Flags),
    Print(print::Flags),
    /// Who waited for a CPU, and who used one
    #[command(subcommand, after_help = "Example:\n  tracemill sched latency perf.data")]
    Sched(Sched),
}

#[derive(Subcommand)]
enum Sched {
    Latency(latency::Flags),
    Top(top::Flags),
}

fn main() -> ExitCode {
    let mut outcome = Outcome::default();
    let result = match Program::parse().command {
        Command::Info(flags) => info::run(flags, &mut outcome),
        Command::Print(flags) => print::run(flags, &mut outcome),
        Command::Sched(Sched::Latency(flags)) => latency::run(flags, &mut outcome),
        Command::Sched(Sched::Top(flags)) => top::run(flags, &mut outcome),
    };
    outcome.finish(result)
}
