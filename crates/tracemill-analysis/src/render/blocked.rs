//! Blocked time: what it is on, where in the code, and its root.

use std::fmt;

use tracemill_model::printable;
use tracemill_model::words::{duration, percent};

use super::names::cgroup;
use crate::sched::causes::blocked::class::BlockedOn;
use crate::sched::causes::blocked::roots::{Root, RootCause};
use crate::sched::causes::cause::Cause;
use crate::sched::findings::blocking::Frames;
use crate::sched::findings::finding::{MainBlock, Undecided};

/// A stack is shown by this many frames.
const SHOWN_FRAMES: usize = 3;
/// Kernel functions in which any sleep ends, and which so say nothing of one.
const SLEEPS: [&str; 3] = ["schedule", "__schedule", "futex_do_wait"];

impl BlockedOn {
    /// What follows "blocked": `on a lock`.
    pub fn phrase(self) -> &'static str {
        match self {
            Self::Lock => "on a lock",
            Self::Disk => "on storage",
            Self::Fault => "on page faults",
            Self::Reclaim => "on memory reclaim",
            Self::Frozen => "by a freeze or a stop signal",
            Self::Socket => "on a socket",
            Self::Pipe => "on a pipe",
            Self::Child => "on a child process",
            Self::Reply => "on another thread's reply",
            Self::Uninterruptible => "in uninterruptible sleep",
        }
    }
}

/// Some frames, each called from the next: `lock_index ← serve`.
pub(super) fn calls(frames: &[String]) -> String {
    printable(frames[..frames.len().min(SHOWN_FRAMES)].join(" ← "))
}

impl Frames {
    /// The program's innermost frames, or with none of those, the kernel's.
    pub fn place(&self) -> Option<String> {
        let is_sleep = |frame: &&String| SLEEPS.iter().any(|it| frame.starts_with(it));
        let first = match self.own < self.frames.len() {
            true => self.own,
            false => self.frames.iter().take_while(is_sleep).count(),
        };
        Some(calls(&self.frames[first..])).filter(|place| !place.is_empty())
    }
}

impl Root {
    /// The thread that held the CPU, or that ran or slept, with its cgroup or process.
    fn culprit(&self) -> String {
        let thread = printable(self.thread.as_deref().unwrap_or_default());
        match self.by.as_deref().filter(|&by| by != "/" && Some(by) != self.thread.as_deref()) {
            Some(by) => format!("{thread} ({})", cgroup(by)),
            None => thread,
        }
    }

    /// What the last thread of the chain was doing: `throttled by the CPU quota of /jobs`.
    pub fn activity(&self) -> String {
        let by = self.by.as_deref().map(cgroup);
        match (self.cause, by, self.limit) {
            (RootCause::Running, ..) => "running".into(),
            (RootCause::Timer, ..) => "asleep on a timer".into(),
            (RootCause::Disk | RootCause::Reclaim, Some(by), Some(limit)) => {
                format!("held back by the {limit} of {by}")
            }
            (RootCause::Disk, Some(device), _) => format!("waiting for the device {device}"),
            (RootCause::Disk, ..) => "waiting for storage".into(),
            (RootCause::Reclaim, ..) => "waiting for the machine to free memory".into(),
            (RootCause::Frozen, ..) => match &self.thawed_by {
                Some(thread) => {
                    format!("frozen or stopped until {} let it go on", printable(thread))
                }
                None => "frozen or stopped".into(),
            },
            (RootCause::Runnable(cause), by, _) => match (cause, by) {
                (Cause::Throttled, Some(by)) => format!("throttled by the CPU quota of {by}"),
                (Cause::Throttled, None) => "throttled by a CPU quota".into(),
                (Cause::Realtime, _) => format!("kept off its CPU by real-time {}", self.culprit()),
                (Cause::Neighbour | Cause::Own, _) => {
                    format!("kept off its CPU by {}", self.culprit())
                }
                (Cause::Interrupt, Some(by)) => format!("kept off its CPU by {by}"),
                (Cause::RtThrottled, _) => "stopped by the limit on real-time threads".into(),
                _ => "waiting for an idle CPU to run it".into(),
            },
            (RootCause::Unknown, ..) if self.thread.is_some() => {
                "asleep, waiting for work or input".into()
            }
            (RootCause::Unknown, ..) => "not shown by the trace".into(),
        }
    }

    /// A clause on the victim: `it waited for db, which was running`.
    pub(super) fn clause(&self) -> String {
        let via = match self.cause {
            RootCause::Running | RootCause::Timer | RootCause::Unknown => {
                self.via.as_ref().map(|_| self.culprit())
            }
            _ => self.via.as_ref().map(printable),
        };
        match via {
            Some(via) => format!("it waited for {via}, which was {}", self.activity()),
            None if self.cause == RootCause::Unknown => {
                "the trace does not show what held it up".into()
            }
            None => format!("it was {}", self.activity()),
        }
    }
}

impl MainBlock<'_> {
    pub(super) fn sentence(&self, subject: &str) -> String {
        let Self { on, root, class_part, roots_part, .. } = self;
        let (time, of_time) = (duration(class_part.ns), percent(class_part.share_of_time, 0));
        let cause = match root.cause == RootCause::Unknown && root.via.is_none() {
            true => String::new(),
            false => {
                let part = percent(roots_part.ns as f64 / class_part.ns as f64, 0);
                format!(" For {part} of that, {}.", root.clause())
            }
        };
        format!("{subject} is blocked {} for {time}: {of_time} of its time.{cause}", on.phrase())
    }
}

impl fmt::Display for Undecided<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "it slept for {} in which it may have been blocked or idle", duration(self.0))?;
        let Some(most) = self.1 else { return Ok(()) };
        most.stack.place().iter().try_for_each(|place| write!(f, ", mostly in {place}"))?;
        most.waker.iter().try_for_each(|waker| write!(f, ", until {} woke it", printable(waker)))
    }
}
