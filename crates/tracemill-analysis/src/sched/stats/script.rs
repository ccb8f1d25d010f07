//! What each thread of a trace did, as a script that other threads can play again.
//!
//! A thread's life is a row of bursts: something makes it ready, and it runs until it sleeps again.
//! Preemption is the scheduler's doing, so it does not end a burst. Each thread's acts are in the
//! order of their times, and a wakeup is given no later than it is awaited. So no circle of
//! threads can be waiting for each other, and every script has an end.

use std::collections::BTreeSet;

use serde::Serialize;
use tracemill_model::filter::{Selection, Window};
use tracemill_model::{Error, Result, Trace};

use super::grouping;
use super::grouping::Group;
use crate::sched::state::coverage::Coverage;
use crate::sched::state::driver::Driver;
use crate::sched::state::tracker::{Machine, Observer, Run, Switch, ThreadId, Wait, WaitKind};
use crate::slot;

/// A script is held in memory, at about a hundred bytes for each time that a thread ran.
const MAX_RUNS: usize = 10_000_000;

/// One thing that a thread does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Act {
    /// Use this many nanoseconds of CPU time.
    Run(u64),
    /// Sleep, as for a timer, a device, or a thread that is not in the script.
    Sleep {
        /// When the sleep ended, from the start of the script.
        until_ns: u64,
        /// How long it lasted.
        for_ns: u64,
    },
    /// Wake the thread that has the part with this index.
    Wake(usize),
    /// Sleep until a wakeup comes, unless one has come already.
    Await,
}

/// What one thread did.
#[derive(Clone, Debug, Serialize)]
pub struct Part {
    /// Who it was.
    #[serde(flatten)]
    pub group: Group,
    /// The CPUs that it ran on.
    pub cpus: BTreeSet<u32>,
    /// Its time on them, unless the trace shows only when it left them.
    pub run_ns: Option<u64>,
    /// How often it waited for one, if the trace can show that.
    pub waits: Option<u64>,
    /// For how long in all.
    pub wait_ns: Option<u64>,
    /// How many of its sleeps end at a set time.
    pub timed_sleeps: u64,
    /// How many are ended by another thread of the script.
    pub woken_sleeps: u64,
    /// Its acts, in order.
    #[serde(skip)]
    pub acts: Vec<Act>,
}

/// The parts of all the threads that ran. The idle task has none.
#[derive(Clone, Debug, Serialize)]
pub struct Script {
    /// The stretch of the trace, and what is missing from it.
    #[serde(flatten)]
    pub coverage: Coverage,
    /// The parts, the busiest first.
    #[serde(rename = "rows")]
    pub parts: Vec<Part>,
}

/// Who made a thread ready, and the index of their turn at that time. The idle task has no part,
/// and so stands for nobody.
#[derive(Clone, Copy, Default)]
struct Waker(ThreadId, u32);

/// A run, and what led to it.
#[derive(Clone, Copy)]
struct Turn {
    /// When the thread began to wait for it.
    ready_ns: u64,
    waker: Waker,
    start_ns: u64,
    end_ns: u64,
}

#[derive(Clone, Default)]
struct Life {
    turns: Vec<Turn>,
    /// Who began its latest wait.
    waker: Waker,
    /// The start of the wait that has just ended, and the waker if that counts.
    readied: Option<(u64, Waker)>,
    cpus: BTreeSet<u32>,
    latest_cpu: Option<u32>,
    run_ns: u64,
    waits: u64,
    wait_ns: u64,
}

struct ScriptBuilder<'a> {
    selection: &'a Selection,
    window: Window,
    lives: Vec<Life>,
    runs: usize,
}

impl ScriptBuilder<'_> {
    fn life(&mut self, thread: ThreadId) -> &mut Life {
        slot(&mut self.lives, thread.index())
    }

    fn add_turn(&mut self, thread: ThreadId, cpu: u32, start_ns: u64, length_ns: u64) {
        self.runs += usize::from(self.selection.has_cpu(Some(cpu)));
        if self.runs <= MAX_RUNS && self.selection.has_cpu(Some(cpu)) {
            let life = self.life(thread);
            let (ready_ns, waker) = life.readied.take().unwrap_or((start_ns, Waker::default()));
            life.turns.push(Turn { ready_ns, waker, start_ns, end_ns: start_ns + length_ns });
            life.run_ns = life.run_ns.saturating_add(length_ns);
            if life.latest_cpu.replace(cpu) != Some(cpu) {
                life.cpus.insert(cpu);
            }
        }
    }
}

impl Observer for ScriptBuilder<'_> {
    fn queued(&mut self, machine: &Machine, thread: ThreadId) {
        let waker = machine[thread].waker().unwrap_or(ThreadId::IDLE);
        let turns = &self.life(waker).turns;
        let ended = turns.iter().rposition(|turn| turn.end_ns < machine.now_ns);
        self.life(thread).waker = Waker(waker, ended.map_or(0, |last| last as u32 + 1));
    }

    fn waited(&mut self, machine: &Machine, wait: Wait) {
        let (thread, now_ns) = (&machine[wait.thread], machine.now_ns);
        if wait.has_ended
            && wait.kind.is_some()
            && self.window.contains(now_ns)
            && self.selection.has_cpu(Some(thread.cpu))
        {
            let has_waker =
                self.window.contains(wait.start_ns) && wait.kind == Some(WaitKind::Wakeup);
            let start_ns = wait.start_ns.max(self.window.from_ns);
            let life = self.life(wait.thread);
            life.readied = Some((start_ns, if has_waker { life.waker } else { Waker::default() }));
            (life.waits, life.wait_ns) =
                (life.waits + 1, life.wait_ns.saturating_add(now_ns - start_ns));
        }
    }

    fn discarded(&mut self, _: &Machine, thread: ThreadId, _: bool) {
        self.life(thread).readied = None;
    }

    fn ran(&mut self, _: &Machine, run: Run) {
        let length_ns = self.window.overlap(run.start_ns, run.end_ns);
        if run.thread != ThreadId::IDLE && length_ns > 0 {
            self.add_turn(run.thread, run.cpu, run.start_ns.max(self.window.from_ns), length_ns);
        }
    }

    /// A recording of some threads may show when they left a CPU, but not when they got it.
    fn switched(&mut self, machine: &Machine, switch: Switch) {
        if let (Some(thread), None) = (switch.prev, switch.next)
            && self.window.contains(machine.now_ns)
            && self.life(thread).turns.last().is_none_or(|turn| turn.end_ns < machine.now_ns)
        {
            self.add_turn(thread, switch.cpu, machine.now_ns, 0);
        }
    }
}

impl Script {
    /// Reads `trace` from its start, for the threads, CPUs and times of `selection`.
    pub fn of(trace: &mut Trace, selection: &Selection) -> Result<Self> {
        let builder = |window| ScriptBuilder { selection, window, lives: Vec::new(), runs: 0 };
        let (ScriptBuilder { mut lives, runs, .. }, machine, coverage) =
            Driver::run(trace, selection, builder)?;
        if runs > MAX_RUNS {
            return Err(Error::Unanswerable(format!(
                "threads ran {runs} times in this trace, and a replay can hold {MAX_RUNS}. \
                 Choose a part of it with --from and --to"
            )));
        }
        grouping::choose(&machine, &[], &selection.subject, &coverage)?;
        let matcher = machine.resolve(&selection.subject)?.matcher();
        let mut cast: Vec<_> =
            machine.thread_ids().filter(|&id| matcher.matches(machine.identity(id))).collect();
        lives.resize_with(machine.threads.len(), Life::default);
        cast.retain(|id| !lives[id.index()].turns.is_empty());
        cast.sort_by_key(|id| std::cmp::Reverse(lives[id.index()].run_ns));

        let acts = acts(&cast, &mut lives, coverage.from_ns);
        let has_waits = coverage.absent.waits().is_none();
        let part = |(&id, acts): (&ThreadId, Vec<Act>)| {
            let life = &mut lives[id.index()];
            let count =
                |is_counted: fn(&&Act) -> bool| acts.iter().filter(is_counted).count() as u64;
            Part {
                group: Group::of_thread(machine.identity(id)),
                cpus: std::mem::take(&mut life.cpus),
                run_ns: Some(life.run_ns).filter(|&ns| ns > 0),
                waits: has_waits.then_some(life.waits),
                wait_ns: has_waits.then_some(life.wait_ns),
                timed_sleeps: count(|act| matches!(act, Act::Sleep { .. })),
                woken_sleeps: count(|act| matches!(act, Act::Await)),
                acts,
            }
        };
        Ok(Self { parts: cast.iter().zip(acts).map(part).collect(), coverage })
    }
}

/// The acts of each of `cast`, which take the place of their turns. Times count from `origin_ns`.
fn acts(cast: &[ThreadId], lives: &mut [Life], origin_ns: u64) -> Vec<Vec<Act>> {
    let mut parts = vec![None; lives.len()];
    cast.iter().enumerate().for_each(|(part, id)| parts[id.index()] = Some(part));
    let mut wakeups = vec![Vec::new(); cast.len()];
    for (part, id) in cast.iter().enumerate() {
        for index in 0..lives[id.index()].turns.len() {
            let Turn { ready_ns, waker: Waker(waker, turn), .. } = lives[id.index()].turns[index];
            let Some(wakers_part) = parts[waker.index()] else {
                lives[id.index()].turns[index].waker = Waker::default();
                continue;
            };
            // It is played only if the waker is known to have run then, in a turn that began earlier.
            match lives[waker.index()].turns.get(turn as usize) {
                Some(turn)
                    if turn.start_ns.max(turn.ready_ns) < ready_ns && ready_ns <= turn.end_ns =>
                {
                    wakeups[wakers_part].push((ready_ns, part))
                }
                _ => lives[id.index()].turns[index].waker = Waker::default(),
            }
        }
    }

    let play = |(id, mut wakeups): (&ThreadId, Vec<(u64, usize)>)| {
        wakeups.sort_unstable();
        let turns = std::mem::take(&mut lives[id.index()].turns);
        let mut acts = Vec::with_capacity(2 * (turns.len() + wakeups.len()));
        let (mut wakeups, mut at_ns) = (wakeups.into_iter().peekable(), origin_ns);
        for turn in turns {
            if turn.waker.0 != ThreadId::IDLE {
                acts.push(Act::Await);
            } else if turn.ready_ns > at_ns {
                acts.push(Act::Sleep {
                    until_ns: turn.ready_ns - origin_ns,
                    for_ns: turn.ready_ns - at_ns,
                });
            }
            at_ns = turn.start_ns;
            while let Some((time_ns, woken)) =
                wakeups.next_if(|&(time_ns, _)| time_ns <= turn.end_ns)
            {
                add_run(&mut acts, time_ns.saturating_sub(at_ns));
                acts.push(Act::Wake(woken));
                at_ns = at_ns.max(time_ns);
            }
            add_run(&mut acts, turn.end_ns - at_ns);
            at_ns = turn.end_ns;
        }
        acts
    };
    cast.iter().zip(wakeups).map(play).collect()
}

fn add_run(acts: &mut Vec<Act>, length_ns: u64) {
    match acts.last_mut() {
        Some(Act::Run(so_far_ns)) => *so_far_ns = so_far_ns.saturating_add(length_ns),
        _ if length_ns > 0 => acts.push(Act::Run(length_ns)),
        _ => {}
    }
}
