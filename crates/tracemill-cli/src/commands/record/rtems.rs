//! `tracemill record rtems://HOST[:PORT]`, which works on every system.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Parser;
use tracemill::rtems::{Target, Until};
use tracemill::text::counted;
use tracemill::{Damage, Error, Result, Summary, TraceInfo};

use crate::flags::amounts;
use crate::outcome::{Outcome, say};
use crate::show::quoted;
use crate::stop;

/// Save the event records of a running RTEMS target, as they come
#[derive(Parser)]
#[command(
    name = "tracemill record",
    after_help = "Example:\n  tracemill record rtems://board -d 10s -o board.bin"
)]
pub struct Flags {
    /// The target's record server; the port is 1234 unless given
    #[arg(value_name = "rtems://HOST[:PORT]")]
    target: String,
    /// Stop after this long [default: at Ctrl-C]
    #[arg(short, long, value_name = "TIME", value_parser = amounts::length)]
    duration: Option<Duration>,
    /// The file, or - for standard output. An earlier file is kept as FILE.old
    #[arg(short, long, value_name = "FILE", default_value = "rtems.bin")]
    output: PathBuf,
    /// Stop before the file passes this size
    #[arg(long, value_name = "SIZE", value_parser = amounts::size)]
    max_size: Option<u64>,
}

impl Flags {
    /// The flags, if this is what the program was asked for. Linux's `record` would take the
    /// address for a command to run.
    pub fn if_asked_for(arguments: &[OsString]) -> Option<Self> {
        let words = arguments.get(1..)?;
        let has_address = words.iter().take_while(|&word| word != "--").any(Target::is_address);
        (has_address && words[0] == "record").then(|| Self::parse_from(words))
    }
}

pub fn run(flags: Flags, outcome: &mut Outcome) -> Result<()> {
    let (address, path) = (&flags.target, &flags.output);
    let until = Until { duration: flags.duration, bytes: flags.max_size, flag: stop::on_signal() };
    let target = Target::connect(address, until)?;
    let (is_piped, failed) = (path == Path::new("-"), |cause| Error::io(path.display(), cause));
    let file = (!is_piped).then(|| create(path)).transpose().map_err(failed)?;
    say(format!(
        "recording {address}{}",
        if flags.duration.is_some() { "" } else { " until Ctrl-C" }
    ));
    let (bytes, problem) = match file {
        Some(mut file) => target.save(&mut file).map_err(failed)?,
        None => target.save(&mut io::stdout().lock()).map_err(Error::Output)?,
    };
    let damage = problem.map(|problem| Damage { path: address.clone(), offset: bytes, problem });
    outcome.note(TraceInfo { damage: damage.into_iter().collect(), ..TraceInfo::default() });
    let (name, bytes) = (path.display().to_string(), counted(bytes, "byte"));
    if !is_piped && path.is_file() {
        let Summary { events, losses, .. } = Summary::of(&mut tracemill::open(path)?)?;
        say(format!("wrote {name}: {}, {losses}, {bytes}", counted(events, "event")));
        say(format!("next: tracemill sched top {}", quoted(&name)));
    } else {
        say(format!("wrote {bytes}"));
    }
    Ok(())
}

fn create(path: &Path) -> io::Result<File> {
    if path.is_file() {
        fs::rename(path, path.with_added_extension("old"))?;
    }
    File::create(path)
}
