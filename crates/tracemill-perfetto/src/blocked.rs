//! Blocked and undecided sleeps as slices on their threads' tracks, each with a flow from its waker.

use std::path::Path;

use tracemill_analysis::explain::{SleepState, Sleeps};
use tracemill_analysis::sched::Group;
use tracemill_model::filter::Query;
use tracemill_model::{Error, Result, Symbols, Trace, Value};

use crate::output::Output;
use crate::tracks::{Flow, Mark, Track, Tracks};

/// The sleeps, if the trace has stacks and no events are chosen; or why they cannot be told.
pub type Blocked<'a> = Option<Result<Sleeps<'a>, String>>;

/// Whether a sleep is blocked time is known only at the end, so this reads the whole trace.
pub fn read<'a>(
    query: &'a Query,
    (symbols, symfs): (&Symbols, Option<&Path>),
    trace: &Trace,
) -> Result<Blocked<'a>> {
    let has_stacks = trace.infos().iter().any(|info| info.has_call_chains)
        && trace.types().iter().any(|of| of.name.ends_with("sched_switch"));
    if !has_stacks || !query.events.is_empty() || query.condition.is_some() {
        return Ok(None);
    }
    let Ok(mut again) = trace.duplicate() else {
        return Ok(Some(Err(
            "that takes a second reading, so save the trace to a file first".into()
        )));
    };
    match Sleeps::of(&mut again, &query.selection, symbols, symfs) {
        Err(Error::Stopped) => Err(Error::Stopped),
        sleeps => Ok(Some(sleeps.map_err(|error| error.to_string()))),
    }
}

pub fn write(sleeps: &Sleeps<'_>, tracks: &mut Tracks, out: &mut Output) -> Result<()> {
    let (mut flows, mut stack) = (0, String::new());
    sleeps.each(|sleep| {
        let (time, end_ns) = (sleep.time, sleep.start_ns + sleep.time.ns);
        let name = match time.state {
            SleepState::Idle => return Ok(()),
            SleepState::Undecided => "undecided".into(),
            SleepState::Blocked(on) => format!("blocked {}", on.phrase()),
        };
        let own = track(sleep.trace, time.thread);
        stack.clear();
        time.frames.iter().for_each(|frame| stack.extend([frame, "\n"]));
        let waker = sleep.waker.and_then(|waker| waker.name.as_deref());
        let texts = [("stack", Some(stack.trim_end())), ("waker", waker)];
        let arguments = texts.into_iter().filter_map(|(key, text)| {
            Some((key, Value::Text(text.filter(|text| !text.is_empty())?.as_bytes())))
        });
        tracks.mark(own, Mark { name: &name, start_ns: sleep.start_ns, end_ns }, arguments, out);

        if let Some(waker) = sleep.waker.filter(|_| !sleep.is_cut) {
            flows += 1;
            tracks.flow(track(sleep.trace, waker), ("wakes", end_ns), Flow::From(flows), out);
            tracks.flow(own, ("woken", end_ns), Flow::To(flows), out);
        }
        out.check().map_err(Error::Output)
    })
}

fn track(trace: usize, thread: &Group) -> (Track, Option<&[u8]>) {
    let tid = thread.tid.unwrap_or(0);
    let track = thread.pid.map_or(Track::ProgramThread(trace, tid), |pid| Track::Thread(pid, tid));
    (track, thread.name.as_deref().map(str::as_bytes))
}
