//! `tracemill completions`

use std::io::{self, Write};

use clap::{Args, Command};
use clap_complete::Shell;
use tracemill::{Error, Result};

#[derive(Args)]
#[command(after_help = "Example:\n  source <(tracemill completions bash)")]
pub struct Flags {
    /// The shell
    shell: Shell,
}

pub fn run(flags: Flags, mut program: Command) -> Result<()> {
    // The generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(flags.shell, &mut program, "tracemill", &mut script);
    io::stdout().write_all(&script).map_err(Error::Output)
}
