//! The flight recorder: the latest rounds stay in memory until something is worth keeping.
//!
//! The rounds are held in segments, each of which starts by telling again of the cgroups and the
//! threads. So the oldest can be dropped, and the rest still make a whole recording. The rings are
//! emptied in turn, so a segment starts earlier on some CPUs. The file leaves that part out.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use tracemill_analysis::followers::StallWatch;
use tracemill_analysis::sched::{Stall, Trigger};
use tracemill_formats::perf_writer::{Records, Writer};
use tracemill_model::filter::Subject;
use tracemill_model::{Error, Registry, Result};

use super::{Destination, Ending, Recorded, SharedSession, abandoned};
use crate::kernel::{now_ns, procfs};
use crate::session::{Counts, Session, copy_from};

const DEFAULT_MAX_BYTES: u64 = 256 << 20;
/// Into how many segments the time and the memory are divided.
const SEGMENTS: u32 = 8;
const MIN_SEGMENT: Duration = Duration::from_millis(250);
/// How late a stall may be noticed.
const LAG: Duration = Duration::from_millis(500);

/// The settings of a flight recorder.
#[derive(Clone, Copy, Debug)]
pub struct Flight {
    /// How much of the past to hold.
    pub keep: Duration,
    /// End, and write the file, when a thread of the subject has such a stall.
    /// With a trigger, a recording that ends by itself writes nothing.
    pub trigger: Option<Trigger>,
}

struct Segment {
    start: Instant,
    /// From this time on, it has the events of every CPU.
    whole_from_ns: u64,
    rounds: Vec<Box<[u8]>>,
    bytes: u64,
    /// The session's counts before this segment.
    counts_before: Counts,
}

struct History {
    keep: Duration,
    max_bytes: u64,
    older: VecDeque<Segment>,
    current: Segment,
    counts: Counts,
    /// Whether memory, not age, made the latest segment go.
    is_short: bool,
}

impl Flight {
    pub(super) fn run(
        self,
        session: &SharedSession,
        subject: &Subject,
        max_bytes: Option<u64>,
        destination: &Destination,
        is_asked: &AtomicBool,
    ) -> Result<Recorded> {
        let mut held = session.lock();
        let mut session = held.take().ok_or_else(abandoned)?;
        let (description, clock_id) = (session.description.clone(), session.clock_id());
        // A trigger is noticed a little late, and that time must not come out of the past.
        let keep =
            self.keep.saturating_add(if self.trigger.is_some() { LAG } else { Duration::ZERO });
        let history =
            Arc::new(Mutex::new(History::new(keep, max_bytes.unwrap_or(DEFAULT_MAX_BYTES))));
        let shared = history.clone();
        let hold = move |session: &mut Session, round: &[u8]| {
            if shared.lock().unwrap_or_else(PoisonError::into_inner).add(
                round,
                session.counts(),
                Instant::now(),
            ) {
                session.restate();
            }
        };
        let mut stall = None;
        if let Some(trigger) = self.trigger {
            stall = watch(session, subject, trigger, hold)?;
        } else {
            let mut round = Records::default();
            while session.next_round(&mut round)? {
                hold(&mut session, &round.bytes);
            }
            drop(session);
        }
        drop(held);

        if self.trigger.is_some() && stall.is_none() && !is_asked.load(Ordering::SeqCst) {
            return Ok(Recorded {
                ending: Ending::Finished,
                is_short: false,
                counts: Counts::default(),
                bytes: None,
                status: None,
            });
        }
        let history = history.lock().unwrap_or_else(PoisonError::into_inner);
        let Destination { output, zstd_level } = destination;
        let (bytes, left_out) = match destination.begin(&description) {
            Ok(writer) => {
                history.write(writer, clock_id).map_err(|cause| output.error_midway(cause))?
            }
            Err(error) => {
                let saved = output.create_beside().and_then(|(file, path)| {
                    history.write(Writer::to_file(file, &description, *zstd_level)?, clock_id)?;
                    Ok(format!("{error}. The recording is in {} instead", path.display()))
                });
                return Err(saved.map_or(error, Error::Refused));
            }
        };
        let before = history.older.front().unwrap_or(&history.current).counts_before;
        let counts = history.counts.since(before);
        Ok(Recorded {
            ending: stall.map_or(Ending::Finished, Ending::Triggered),
            is_short: history.is_short,
            counts: Counts { events: counts.events - left_out, ..counts },
            bytes: Some(bytes),
            status: None,
        })
    }
}

/// Runs `session` to its end, which comes soon after the first stall.
fn watch(
    session: Session,
    subject: &Subject,
    trigger: Trigger,
    hold: impl FnMut(&mut Session, &[u8]) + Send + 'static,
) -> Result<Option<Stall>> {
    let stopper = session.stopper();
    let source = session.follow(&Registry::default(), hold)?;
    let pids = subject.pids.iter().flat_map(|&pid| procfs::processes_of_tree(pid)).collect();
    let mut watch = StallWatch::new(source, &Subject { pids, ..subject.clone() }, trigger);
    // Events are analysed some ticks late, so the recording already shows what followed the stall.
    while watch.step()? {
        if watch.stall().is_some() {
            stopper.stop();
        }
    }
    Ok(watch.stall().cloned())
}

impl Segment {
    fn new(start: Instant, whole_from_ns: u64, counts_before: Counts) -> Self {
        Self { start, whole_from_ns, rounds: Vec::new(), bytes: 0, counts_before }
    }
}

impl History {
    fn new(keep: Duration, max_bytes: u64) -> Self {
        let current = Segment::new(Instant::now(), 0, Counts::default());
        Self {
            keep,
            max_bytes,
            older: VecDeque::new(),
            current,
            counts: Counts::default(),
            is_short: false,
        }
    }

    fn segments(&self) -> impl Iterator<Item = &Segment> {
        self.older.iter().chain([&self.current])
    }

    /// Returns the length of the file, and how many events at its start were left out.
    fn write(&self, mut writer: Writer, clock_id: Option<u64>) -> std::io::Result<(u64, u64)> {
        let from_ns = self.older.front().unwrap_or(&self.current).whole_from_ns;
        let (mut kept, mut left_out) = (Vec::new(), 0);
        for round in self.segments().flat_map(|segment| &segment.rounds) {
            kept.clear();
            left_out += copy_from(from_ns, clock_id, round, &mut kept);
            writer.write_round(&kept)?;
        }
        Ok((writer.finish()?, left_out))
    }

    /// Holds `round`, and says whether the next one starts a segment.
    fn add(&mut self, round: &[u8], counts: Counts, now: Instant) -> bool {
        self.current.rounds.push(round.into());
        self.current.bytes += round.len() as u64;
        self.counts = counts;
        loop {
            let Some(second) = self.segments().nth(1) else { break };
            let is_old = now - second.start >= self.keep;
            if !is_old
                && self.segments().map(|segment| segment.bytes).sum::<u64>() <= self.max_bytes
            {
                break;
            }
            self.older.pop_front();
            self.is_short = !is_old;
        }
        let is_complete = now - self.current.start >= (self.keep / SEGMENTS).max(MIN_SEGMENT)
            || self.current.bytes >= self.max_bytes / u64::from(SEGMENTS);
        if is_complete {
            let next = Segment::new(now, now_ns(), counts);
            self.older.push_back(std::mem::replace(&mut self.current, next));
        }
        is_complete
    }
}

#[test]
fn the_past_is_bounded_by_time_and_by_size() {
    let held = |max_bytes| {
        let mut history = History::new(Duration::from_secs(8), max_bytes);
        let start = history.current.start;
        for tick in 1..=305 {
            history.add(&[0; 100], Counts::default(), start + Duration::from_millis(100 * tick));
        }
        (history.segments().map(|segment| segment.rounds.len()).sum::<usize>(), history.is_short)
    };
    assert_eq!(held(u64::MAX), (85, false));
    assert_eq!(held(4000), (40, true));
}
