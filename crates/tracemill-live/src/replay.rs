//! Plays a script on this machine, a thread for each part, and measures how alike that came out.

use std::collections::BTreeSet;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity, set_current_timer_slack};
use rustix::time::ClockId;
use serde::Serialize;
use tracemill_analysis::sched::{Act, Coverage, Part, Script};
use tracemill_model::words::grouped;
use tracemill_model::{Error, Result, joined};

use crate::kernel::{clock_ns, procfs};

const STACK_BYTES: usize = 64 << 10;
const CHECKED_EVERY: Duration = Duration::from_millis(20);
/// Added to the default time limit, for a machine that is busy.
const SPARE_TIME: Duration = Duration::from_secs(10);

/// How to play a script.
#[derive(Clone, Debug, Default)]
pub struct ReplayOptions {
    /// Let every thread run on any CPU. Otherwise it keeps to those that stand for its own.
    pub is_unpinned: bool,
    /// Stop after this long. The default is twice what the script would need at the worst.
    pub timeout: Option<Duration>,
}

/// A script, and what came of playing it.
#[derive(Debug, Serialize)]
pub struct Replay {
    /// The stretch of the trace, and what is missing from it.
    #[serde(flatten)]
    pub coverage: Coverage,
    /// How many CPUs it was played on.
    pub replayed_cpus: usize,
    /// How long that took.
    pub replayed_ns: u64,
    /// False if it was stopped, or ran out of time.
    pub finished: bool,
    /// The threads, the busiest first.
    pub rows: Vec<ReplayRow>,
}

/// One thread, as it was recorded and as it was played.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct ReplayRow {
    /// What the trace shows.
    #[serde(flatten)]
    pub recorded: Part,
    /// What this kernel counted.
    pub replayed: Played,
}

/// What the kernel counted for a thread that played a part.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Played {
    /// Its CPU time.
    pub run_ns: u64,
    /// How often it waited for a CPU, if the kernel has `schedstat`.
    pub waits: Option<u64>,
    /// For how long in all.
    pub wait_ns: Option<u64>,
}

struct Stage {
    /// The start, and the players by their parts. Until it is set, they sleep.
    opening: OnceLock<(Instant, Vec<Thread>)>,
    /// For each part, the wakeups that it has been given.
    wakeups: Vec<AtomicU64>,
    ready: AtomicU64,
    playing: AtomicU64,
    is_over: AtomicBool,
    director: Thread,
}

impl Replay {
    /// Plays `script` to its end, or until `is_stopped` is set.
    pub fn of(script: Script, options: &ReplayOptions, is_stopped: &AtomicBool) -> Result<Self> {
        let Script { coverage, parts } = script;
        let allowed = sched_getaffinity(None)
            .map_err(|cause| Error::io("this process's CPUs", cause.into()))?;
        let here: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect();
        let recorded: Vec<_> =
            parts.iter().flat_map(|part| &part.cpus).collect::<BTreeSet<_>>().into_iter().collect();
        let cpus_of = |part: &Part| {
            let mut cpus = CpuSet::new();
            part.cpus.iter().for_each(|cpu| {
                cpus.set(here[recorded.partition_point(|&other| other < cpu) % here.len()])
            });
            if options.is_unpinned { allowed } else { cpus }
        };
        // At the worst, all the work is done on one CPU, and none of it during a sleep.
        let worst_ns = parts
            .iter()
            .fold(coverage.duration_ns(), |sum, part| sum.saturating_add(part.run_ns.unwrap_or(0)));
        let timeout = options.timeout.unwrap_or(2 * Duration::from_nanos(worst_ns) + SPARE_TIME);

        let stage = Stage {
            opening: OnceLock::new(),
            wakeups: parts.iter().map(|_| AtomicU64::new(0)).collect(),
            ready: AtomicU64::new(0),
            playing: AtomicU64::new(parts.len() as u64),
            is_over: AtomicBool::new(false),
            director: thread::current(),
        };
        let (played, elapsed, finished) = thread::scope(|scope| {
            let mut players = Vec::new();
            let cast = parts.iter().enumerate().try_for_each(|(index, part)| {
                let name = part.group.name.as_deref().unwrap_or("replay").replace('\0', "");
                let (stage, cpus) = (&stage, cpus_of(part));
                let builder = thread::Builder::new().name(name).stack_size(STACK_BYTES);
                builder
                    .spawn_scoped(scope, move || stage.play(index, &part.acts, &cpus))
                    .map(|player| players.push(player))
            });
            stage.is_over.store(cast.is_err(), Ordering::SeqCst);
            let threads = players.iter().map(|player| player.thread().clone()).collect();
            let (elapsed, finished) = stage.direct(threads, timeout, is_stopped);
            cast.map_err(|cause| too_many(parts.len(), players.len(), &cause))?;
            let join = |player: thread::ScopedJoinHandle<'_, _>| joined(player.join());
            Ok::<_, Error>((players.into_iter().map(join).collect::<Vec<_>>(), elapsed, finished))
        })?;
        let row = |(recorded, replayed)| ReplayRow { recorded, replayed };
        Ok(Self {
            coverage,
            replayed_cpus: if options.is_unpinned {
                here.len()
            } else {
                here.len().min(recorded.len())
            },
            replayed_ns: elapsed.as_nanos() as u64,
            finished,
            rows: parts.into_iter().zip(played).map(row).collect(),
        })
    }
}

impl Stage {
    /// Starts the players, and stops them at the end. Returns the time, and whether all finished.
    fn direct(
        &self,
        players: Vec<Thread>,
        timeout: Duration,
        is_stopped: &AtomicBool,
    ) -> (Duration, bool) {
        while self.ready.load(Ordering::SeqCst) < players.len() as u64 {
            thread::park_timeout(Duration::from_millis(1));
        }
        let (start, players) = self.opening.get_or_init(|| (Instant::now(), players));
        let is_finished = || self.playing.load(Ordering::SeqCst) == 0;
        while !(is_finished() || self.is_over() || is_stopped.load(Ordering::SeqCst))
            && start.elapsed() < timeout
        {
            thread::park_timeout(CHECKED_EVERY);
        }
        let ending = (start.elapsed(), is_finished());
        self.is_over.store(true, Ordering::SeqCst);
        players.iter().for_each(Thread::unpark);
        ending
    }

    fn play(&self, index: usize, acts: &[Act], cpus: &CpuSet) -> Played {
        // Neither is essential, and the report shows what came of it.
        let _ = (sched_setaffinity(None, cpus), set_current_timer_slack(1.try_into().ok()));
        let waits_before = procfs::own_waits();
        self.ready.fetch_add(1, Ordering::SeqCst);
        let (start, players) = self.opening.wait();

        // The runs add up to a target, so what sleeping and waking cost comes out of them.
        let before_ns = clock_ns(ClockId::ThreadCPUTime);
        let (mut target_ns, mut awaited) = (before_ns, 0);
        for &act in acts.iter().take_while(|_| !self.is_over()) {
            match act {
                Act::Run(length_ns) => {
                    target_ns = target_ns.saturating_add(length_ns);
                    self.run_to(target_ns);
                }
                // A thread that is late catches up, but never by more than half of a sleep.
                Act::Sleep { until_ns, for_ns } => {
                    let shortest = start.elapsed() + Duration::from_nanos(for_ns / 2);
                    let until = Duration::from_nanos(until_ns).max(shortest);
                    while let Some(rest) =
                        until.checked_sub(start.elapsed()).filter(|_| !self.is_over())
                    {
                        thread::park_timeout(rest);
                    }
                }
                Act::Wake(other) => {
                    self.wakeups[other].fetch_add(1, Ordering::SeqCst);
                    players[other].unpark();
                }
                Act::Await => {
                    awaited += 1;
                    while self.wakeups[index].load(Ordering::SeqCst) < awaited && !self.is_over() {
                        thread::park();
                    }
                }
            }
        }
        let run_ns = clock_ns(ClockId::ThreadCPUTime) - before_ns;
        let waits = procfs::own_waits().zip(waits_before);
        if self.playing.fetch_sub(1, Ordering::SeqCst) == 1 {
            self.director.unpark();
        }
        Played {
            run_ns,
            waits: waits.map(|(after, before)| after.0 - before.0),
            wait_ns: waits.map(|(after, before)| after.1 - before.1),
        }
    }

    /// Spins until this thread's CPU time is `target_ns`. Reading that clock is a system call that
    /// also enters the scheduler's accounting, so most of the spinning is on the wall clock.
    fn run_to(&self, target_ns: u64) {
        while let Some(rest_ns @ 1..) =
            target_ns.checked_sub(clock_ns(ClockId::ThreadCPUTime)).filter(|_| !self.is_over())
        {
            let (start, rest) = (Instant::now(), Duration::from_nanos(rest_ns).min(CHECKED_EVERY));
            while start.elapsed() < rest {}
        }
    }

    fn is_over(&self) -> bool {
        self.is_over.load(Ordering::SeqCst)
    }
}

fn too_many(wanted: usize, started: usize, cause: &std::io::Error) -> Error {
    Error::Refused(format!(
        "the replay needs {} threads, and only {} could be started: {cause}. Raise `ulimit -u` or \
         vm.max_map_count, or choose fewer with --cgroup, --name, --from and --to",
        grouped(wanted as u64),
        grouped(started as u64)
    ))
}
