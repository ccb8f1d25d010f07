//! `tracemill manual`

use std::path::PathBuf;

use clap::{Args, Command};
use tracemill::{Error, Result};

#[derive(Args)]
#[command(after_help = "Example:\n  tracemill manual -o ~/.local/share/man/man1")]
pub struct Flags {
    /// Where to write the pages; it is made if need be
    #[arg(short, long, value_name = "FOLDER")]
    output: PathBuf,
}

pub fn run(Flags { output }: Flags, program: Command) -> Result<()> {
    std::fs::create_dir_all(&output)
        .and_then(|()| clap_mangen::generate_to(program, &output))
        .map_err(|cause| Error::io(output.display(), cause))
}
