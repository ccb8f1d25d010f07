//! Writes a simulated scheduler trace, for benchmarks.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, value_parser};
use tracemill_testkit::ltt::Ltt;
use tracemill_testkit::trace_dat::TraceDat;
use tracemill_testkit::{Options, Simulation};

/// Writes a simulated scheduler trace as perf.data.
#[derive(Parser)]
struct Arguments {
    /// The file to write
    out: PathBuf,
    /// How many CPUs
    #[arg(long, default_value_t = 4, value_parser = value_parser!(u32).range(1..=4096))]
    cpus: u32,
    /// How many threads there are at first
    #[arg(long, default_value_t = 200, value_parser = value_parser!(u32).range(1..=3_000_000))]
    threads: u32,
    /// How many cgroups hold them
    #[arg(long, default_value_t = 10, value_parser = value_parser!(u32).range(1..))]
    cgroups: u32,
    /// How many samples to write
    #[arg(long, default_value_t = 1_000_000)]
    events: u64,
    /// The length of the run queues, on as many CPUs as half of the threads can fill
    #[arg(long, default_value_t = 2, value_parser = value_parser!(u32).range(1..))]
    queue_depth: u32,
    /// How full a CPU's ring gets before all are drained
    #[arg(long, value_name = "BYTES", default_value_t = 256 * 1024)]
    ring: usize,
    /// Write pipe mode
    #[arg(long)]
    pipe: bool,
    /// Compress the records
    #[arg(long)]
    zstd: bool,
    /// Give every sample a call chain
    #[arg(long)]
    call_chains: bool,
    /// Add hard and soft interrupts
    #[arg(long)]
    interrupts: bool,
    /// Write no sched_wakeup, as `perf sched record`
    #[arg(long)]
    waking_only: bool,
    /// Write only the switches and the wakeups, as a trace.dat
    #[arg(long)]
    trace_dat: bool,
    /// Write only the switches and the wakeups, as a folder in LTT's format
    #[arg(long)]
    ltt: bool,
    /// Chooses the trace
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    match generate(&arguments) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("cannot write {}: {error}", arguments.out.display());
            ExitCode::FAILURE
        }
    }
}

fn generate(arguments: &Arguments) -> io::Result<()> {
    let simulation = Simulation {
        seed: arguments.seed,
        cpus: arguments.cpus,
        threads: arguments.threads,
        cgroups: arguments.cgroups,
        events: arguments.events,
        queue_depth: arguments.queue_depth,
        ring_bytes: arguments.ring,
        interrupts: arguments.interrupts,
        waking_only: arguments.waking_only,
        // `perf sched latency` takes its run times from these.
        stat_runtime: true,
        ..Simulation::default()
    };
    if arguments.trace_dat || arguments.ltt {
        let simulation = Simulation { forks: false, stat_runtime: false, ..simulation };
        let (_, truth) = simulation.record(Options::new());
        if arguments.ltt {
            return Ltt { size: 1 << 18, ..Ltt::default() }.replaying(&truth).write(&arguments.out);
        }
        let compression = if arguments.zstd { "zstd" } else { "none" };
        let file = TraceDat { compression, ..TraceDat::new(Options::new()) };
        return std::fs::write(&arguments.out, file.replaying(&truth).bytes());
    }
    let mut options = simulation.fit(Options::new());
    if arguments.pipe {
        options = options.pipe();
    }
    if arguments.zstd {
        options = options.zstd_chunk(Options::MAX_ZSTD_CHUNK);
    }
    if arguments.call_chains {
        options = options.call_chains();
    }
    let mut recording = options.record_to(File::create(&arguments.out)?);
    simulation.run(&mut recording);
    recording.finish().map(drop)
}
