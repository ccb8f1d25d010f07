//! What a reader declares, so that no analysis has to guess who produced a trace.

use std::fmt;

/// Whose names an event type and its fields have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// The kernel's own tracepoints, such as `sched:sched_switch`, and perf's switch records.
    Linux,
    /// The same tracepoints as LTTng names them.
    Lttng,
    /// The markers of LTTng 0.x.
    Ltt,
    /// RTEMS's event records.
    Rtems,
}

/// The program that recorded a trace. A conversion keeps that of its source.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tool {
    /// `tracemill record`, or a live capture.
    Tracemill,
    /// perf or simpleperf.
    Perf,
    /// trace-cmd.
    TraceCmd,
    /// LTTng's kernel tracer.
    Lttng,
    /// RTEMS's event recording.
    Rtems,
    /// Another, or the trace does not say.
    #[default]
    Other,
}

/// A producer's table of task states.
pub trait TaskStates: fmt::Debug + Send + Sync {
    /// What a switch means by this number in its `prev_state`.
    fn get(&self, prev_state: i64) -> PrevState;
}

/// What a thread was last seen to do. A wakeup does not change it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum State {
    /// The trace does not say.
    #[default]
    Unknown,
    /// Made, but not yet run.
    New,
    /// On a CPU.
    Running,
    /// Left its CPU though it wanted to run on.
    Runnable,
    /// The same, but perhaps on its way to sleep, so that a wakeup can still come.
    Preempted,
    /// `S`, and the other sleeps that are not `D`.
    Sleeping,
    /// `D`.
    Uninterruptible,
    /// It has exited.
    Dead,
}

/// The state in which a thread leaves its CPU, and the producer's letter for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PrevState {
    /// What the state means.
    pub state: State,
    /// Such as `S`.
    pub letter: u8,
}

impl From<State> for PrevState {
    fn from(state: State) -> Self {
        Self { state, letter: b"???RRSDX"[state as usize] }
    }
}
