//! `tracemill manual`

use std::path::{Path, PathBuf};
use std::{fs, io};

use clap::{Args, Command};
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};
use tracemill::{Error, Result};

use crate::outcome::STATUSES;

#[derive(Args)]
#[command(after_help = "Example:\n  tracemill manual -o ~/.local/share/man/man1")]
pub struct Flags {
    /// Where to write the pages; it is made if need be
    #[arg(short, long, value_name = "FOLDER")]
    output: PathBuf,
}

pub fn run(Flags { output }: Flags, program: Command) -> Result<()> {
    let mut program = program.disable_help_subcommand(true);
    program.build();
    fs::create_dir_all(&output)
        .and_then(|()| write_pages(&program, &output))
        .map_err(|cause| Error::io(output.display(), cause))
}

fn write_pages(command: &Command, folder: &Path) -> io::Result<()> {
    let man = Man::new(command.clone().after_help(None))
        .source(concat!("tracemill ", env!("CARGO_PKG_VERSION")));
    let (mut page, mut end) = (Vec::new(), Roff::new());
    man.render(&mut page)?;
    end.control("SH", ["EXIT STATUS"]);
    for (status, meaning) in STATUSES {
        end.control("TP", []).text([roman(status.to_string())]).text([roman(meaning)]);
    }
    end.control("SH", ["EXAMPLES"]).control("nf", []);
    let examples = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    examples.lines().skip(1).for_each(|line| _ = end.text([roman(line.trim())]));
    end.control("fi", []).to_writer(&mut page)?;
    fs::write(folder.join(man.get_filename()), page)?;
    command.get_subcommands().try_for_each(|inner| write_pages(inner, folder))
}
