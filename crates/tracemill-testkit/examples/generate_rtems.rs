//! Writes the event records of a simulated RTEMS target.

use std::path::PathBuf;

use clap::Parser;
use tracemill_testkit::rtems::{Board, Header, dump};

#[derive(Parser)]
struct Flags {
    output: PathBuf,
    /// About how many items to write
    #[arg(long)]
    items: u64,
    #[arg(long, default_value_t = 4)]
    cpus: usize,
    /// Write a console log with a zlib dump of rings that hold everything
    #[arg(long)]
    dump: bool,
}

fn main() -> std::io::Result<()> {
    let Flags { output, items, cpus, dump: is_dump } = Flags::parse();
    let rounds = if is_dump { 1 } else { items / cpus as u64 / 2000 };
    let chunk = items / cpus as u64 / rounds;
    let header = Header { cpus, ring: (4 * chunk).next_power_of_two(), ..Board::default().header };
    // A step takes 2.25 items and 900 ticks on average.
    let (stream, _) =
        Board { header, rounds, period: 400 * chunk, longest_pause: 1800, seed: 1 }.record();
    std::fs::write(output, if is_dump { dump(&stream, true).into() } else { stream })
}
