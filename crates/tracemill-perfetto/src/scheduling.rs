//! Perfetto's own switches and wakeups, made from the tracker's facts.
//!
//! Perfetto expects each switch to take a CPU from the thread that the one before gave it to. So
//! wherever the holder is not known, or was not chosen, a stand-in thread holds the CPU.

use tracemill_analysis::followers::{Run, SchedTracker, Switch, ThreadId, Wakeup};
use tracemill_model::filter::Window;

use crate::output::Output;
use crate::schema::{ftrace_event, sched};
use tracemill_formats::proto::{Proto, Short, Tag};

/// The tid of the stand-in on CPU 0. No kernel gives out so high a number.
const FIRST_STAND_IN: u32 = 2_000_000_000;
const STAND_IN: &str = "(not shown)";

/// States as Linux 4.4 numbers them, which Perfetto assumes where a trace names no kernel.
const SLEEPING: u32 = 1;
const PREEMPTED: u32 = 2048;
/// Perfetto has no state for "unknown". This one is neither a wait nor a sleep, and is rare.
const PARKED: u32 = 512;

fn state(letter: u8, is_preempted: bool) -> u32 {
    match letter {
        _ if is_preempted => PREEMPTED,
        b'R' => 0,
        b'S' => SLEEPING,
        b'D' => 2,
        b'T' => 4,
        b't' => 8,
        b'X' => 16,
        b'Z' => 32,
        b'x' => 64,
        b'I' => 2 | 1024,
        _ => PARKED,
    }
}

/// A thread and its priority, or else the stand-in.
type Side = Option<(ThreadId, Option<i64>)>;

#[derive(Clone, Copy, Default)]
struct Cpu {
    has_switched: bool,
    /// Who the latest switch in the output gave it to, and when.
    shown: Side,
    since_ns: u64,
    /// Until when that is known to be true.
    until_ns: u64,
    /// The latest run that has ended here.
    run: Option<Run>,
    /// The wakeup of the holder, if the switch to it was not chosen.
    wakeup: Option<Wakeup>,
}

/// A thread's name and tid, encoded as one half of a switch.
#[derive(Clone, Copy)]
struct Label([u8; 63], u8);

impl Label {
    /// The outgoing half and the incoming one.
    #[inline(never)]
    fn halves(name: &[u8], tid: u32) -> [Self; 2] {
        let name = String::from_utf8_lossy(name);
        [(sched::COMM, sched::PID), (sched::NEXT_COMM, sched::NEXT_PID)].map(|(comm, pid)| {
            let (mut fields, mut bytes) = (Proto::default(), [0; 63]);
            fields.text(comm, &name[..name.floor_char_boundary(bytes.len() - 8)]);
            fields.uint(pid, tid);
            bytes[..fields.len()].copy_from_slice(fields.as_bytes());
            Self(bytes, fields.len() as u8)
        })
    }

    #[inline(always)]
    fn write(&self, out: &mut Short<'_>) {
        out.put(&self.0, self.1);
    }
}

type Revision = (u32, u64);

pub struct Scheduling {
    window: Window,
    cpus: Vec<Cpu>,
    /// By thread.
    labels: Vec<(Option<Revision>, [Label; 2])>,
}

impl Scheduling {
    pub fn new(window: Window) -> Self {
        Self { window, cpus: Vec::new(), labels: Vec::new() }
    }

    #[inline(always)]
    fn cpu(&mut self, cpu: u32) -> &mut Cpu {
        if cpu as usize >= self.cpus.len() {
            self.cpus.resize(cpu as usize + 1, Cpu::default());
        }
        &mut self.cpus[cpu as usize]
    }

    #[inline(always)]
    pub fn ran(&mut self, run: Run) {
        let end_ns = run.end_ns.min(self.window.to_ns);
        let cpu = self.cpu(run.cpu);
        if cpu.shown.is_some_and(|(shown, _)| shown == run.thread) && cpu.since_ns == run.start_ns {
            cpu.until_ns = cpu.until_ns.max(end_ns);
        }
        cpu.run = Some(run);
    }

    /// Keeps the wakeup that a switch on `cpu` ends, in case the run that follows is chosen.
    pub fn pass_over(&mut self, cpu: u32, wakeup: Option<Wakeup>) {
        self.cpu(cpu).wakeup = wakeup;
    }

    /// Writes a chosen switch, and the run that it ends if that is not shown yet.
    #[inline(always)]
    pub fn switch(
        &mut self,
        switch: Switch,
        priorities: [Option<i64>; 2],
        wakeup: Option<Wakeup>,
        (tracker, out): (&SchedTracker, &mut Output),
    ) {
        let (now_ns, cpu) = (tracker.now_ns(), self.cpu(switch.cpu));
        let prev = switch.prev.map(|prev| (prev, priorities[0]));
        let is_shown = cpu.shown.map(|(shown, _)| shown) == switch.prev && cpu.until_ns == now_ns;
        if !is_shown {
            self.catch_up(switch.cpu, prev, (tracker, out));
        }
        if let Some(wakeup) = wakeup {
            self.wake(wakeup, (tracker, out));
        }
        let state = match switch.prev {
            Some(ThreadId::IDLE) => 0,
            Some(prev) => state(switch.letter, tracker.was_preempted(prev)),
            None => SLEEPING,
        };
        let next = switch.next.map(|next| (next, priorities[1]));
        self.write(now_ns, switch.cpu, [prev, next], state, (tracker, out));
    }

    /// Gives `cpu` to `holder`, from when it is known to have had it.
    #[inline(never)]
    fn catch_up(&mut self, cpu: u32, holder: Side, (tracker, out): (&SchedTracker, &mut Output)) {
        self.hide(cpu, (tracker, out));
        let (now_ns, from_ns) = (tracker.now_ns(), self.window.from_ns);
        let Cpu { has_switched, until_ns, run, wakeup, .. } = *self.cpu(cpu);
        let Some((thread, _)) = holder else { return };
        let run = run.filter(|run| run.thread == thread && run.end_ns == now_ns);
        if has_switched || run.is_some_and(|run| run.is_from_switch) {
            if let Some(wakeup) = wakeup.filter(|wakeup| wakeup.thread == thread) {
                self.wake(wakeup, (tracker, out));
            }
            let start_ns = run.map_or(now_ns, |run| run.start_ns).max(until_ns).max(from_ns);
            self.write(start_ns.min(now_ns), cpu, [None, holder], SLEEPING, (tracker, out));
        }
    }

    /// Gives `cpu` to the stand-in, from when nothing more is known of its holder.
    fn hide(&mut self, cpu: u32, (tracker, out): (&SchedTracker, &mut Output)) {
        let Cpu { shown, until_ns, .. } = *self.cpu(cpu);
        if shown.is_some() {
            self.write(until_ns, cpu, [shown, None], PARKED, (tracker, out));
        }
    }

    #[inline(always)]
    fn write(
        &mut self,
        time_ns: u64,
        cpu: u32,
        [prev, next]: [Side; 2],
        state: u32,
        (tracker, out): (&SchedTracker, &mut Output),
    ) {
        let tid = prev.map_or(FIRST_STAND_IN + cpu, |(prev, _)| tracker.tid(prev));
        out.short_kernel_event(
            (time_ns, cpu, tid),
            Tag::of(ftrace_event::SCHED_SWITCH),
            #[inline(always)]
            |out| {
                self.side(prev, 0, cpu, tracker, out);
                out.uint(sched::PREV_STATE, state);
                self.side(next, 1, cpu, tracker, out);
                Some(())
            },
        );
        let cpu = self.cpu(cpu);
        (cpu.has_switched, cpu.shown, cpu.since_ns, cpu.until_ns) = (true, next, time_ns, time_ns);
        cpu.wakeup = None;
    }

    /// Appends the outgoing half of a switch (0) or the incoming half (1).
    #[inline(always)]
    fn side(
        &mut self,
        side: Side,
        half: usize,
        cpu: u32,
        tracker: &SchedTracker,
        out: &mut Short<'_>,
    ) {
        let Some((thread, priority)) = side else {
            return Label::halves(STAND_IN.as_bytes(), FIRST_STAND_IN + cpu)[half].write(out);
        };
        self.label(thread, tracker)[half].write(out);
        if let Some(priority) = priority {
            out.uint([sched::PRIO, sched::NEXT_PRIO][half], priority as u64);
        }
    }

    #[inline(always)]
    fn label(&mut self, thread: ThreadId, tracker: &SchedTracker) -> &[Label; 2] {
        let revision = Some(tracker.revision(thread));
        if self.labels.get(thread.index()).is_none_or(|(known, _)| *known != revision) {
            self.relabel(thread, tracker);
        }
        &self.labels[thread.index()].1
    }

    #[cold]
    fn relabel(&mut self, thread: ThreadId, tracker: &SchedTracker) {
        let name = if thread == ThreadId::IDLE { b"swapper" } else { tracker.name(thread) };
        let labels = Label::halves(name, tracker.tid(thread));
        self.labels.resize(self.labels.len().max(thread.index() + 1), (None, labels));
        self.labels[thread.index()] = (Some(tracker.revision(thread)), labels);
    }

    /// Perfetto starts a wait only at a `sched_waking`, so that is what every wakeup becomes.
    #[inline(always)]
    pub fn wake(&mut self, wakeup: Wakeup, (tracker, out): (&SchedTracker, &mut Output)) {
        let Wakeup { thread, waker, time_ns, cpu, target_cpu } = wakeup;
        let at = (time_ns.max(self.window.from_ns), cpu, waker.map_or(0, |id| tracker.tid(id)));
        out.short_kernel_event(
            at,
            Tag::of(ftrace_event::SCHED_WAKING),
            #[inline(always)]
            |out| {
                self.label(thread, tracker)[0].write(out);
                out.uint(sched::TARGET_CPU, target_cpu);
                Some(())
            },
        );
    }

    /// Whether any switch has been written.
    pub fn has_begun(&self) -> bool {
        self.cpus.iter().any(|cpu| cpu.has_switched)
    }

    /// Perfetto lets a CPU's last thread run to the end, which may be more than is known.
    pub fn finish(&mut self, (tracker, out): (&SchedTracker, &mut Output)) {
        let end_ns = tracker.now_ns().min(self.window.to_ns);
        for cpu in 0..self.cpus.len() as u32 {
            if self.cpu(cpu).until_ns < end_ns {
                self.hide(cpu, (tracker, out));
            }
        }
    }
}
