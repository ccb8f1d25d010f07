//! Blocked time: what it is on, where in the code, and its root.

use std::fmt;

use tracemill_model::printable;
use tracemill_model::words::{duration, percent};

use super::names::cgroup;
use crate::sched::causes::blocked::class::{BlockedOn, is_remote};
use crate::sched::causes::blocked::roots::{Root, RootCause};
use crate::sched::causes::blocked::stacks::is_informative;
use crate::sched::causes::cause::Cause;
use crate::sched::findings::blocking::Frames;
use crate::sched::findings::finding::{MainBlock, Undecided};

/// A stack is shown by this many frames.
const SHOWN_FRAMES: usize = 4;
/// Of a longer name, the middle is left out.
const MAX_NAME: usize = 60;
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

/// Some frames, each called from the next, if not always directly: `lock_index ← serve`.
pub(super) fn calls<'a>(frames: impl IntoIterator<Item = &'a String>) -> String {
    let short = |name: &String| {
        let (count, half) = (name.chars().count(), MAX_NAME / 2);
        let part = |skipped| name.chars().skip(skipped).take(half).collect::<String>();
        if count > MAX_NAME {
            format!("{}…{}", part(0), part(count - half))
        } else {
            name.clone()
        }
    };
    printable(frames.into_iter().take(SHOWN_FRAMES).map(short).collect::<Vec<_>>().join(" ← "))
}

impl Frames {
    /// The call into the C library, and the program's innermost frames that have names. With neither,
    /// the kernel's.
    pub fn place(&self) -> Option<String> {
        let (kernel, user) = self.frames.split_at(self.kernel_frames);
        let call = self.own.saturating_sub(self.kernel_frames + 1);
        let mut named = user[call..].iter().filter(|frame| is_informative(frame)).peekable();
        let is_sleep = |frame: &&String| SLEEPS.iter().any(|it| frame.starts_with(it));
        let place = match named.peek() {
            Some(_) => calls(named),
            None => calls(kernel.iter().skip_while(is_sleep).chain(user)),
        };
        Some(place).filter(|place| !place.is_empty())
    }
}

/// A thread, with its cgroup or process unless that says nothing more.
fn thread_in(thread: &str, by: Option<&str>) -> String {
    match by.filter(|&by| by != "/" && by != thread) {
        Some(by) => format!("{} ({})", printable(thread), cgroup(by)),
        None => printable(thread),
    }
}

impl Root {
    /// The thread that held the CPU, or that ran or slept, with its cgroup or process.
    fn culprit(&self) -> String {
        thread_in(self.thread.as_deref().unwrap_or_default(), self.by.as_deref())
    }

    /// The last thread of the chain, unless that is the blocked one itself.
    pub fn waited_for(&self) -> Option<String> {
        Some(thread_in(self.via.as_ref()?, self.via_by.as_deref()))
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
            (RootCause::Disk, Some(name), _) if is_remote(&name) => {
                format!("waiting for its {name} file system")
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
        match self.waited_for() {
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
        if *on == BlockedOn::Frozen {
            let until = root
                .thawed_by
                .as_ref()
                .map(|it| format!(" It goes on when {} lets it.", printable(it)));
            return format!(
                "{subject} is frozen or stopped for {time}: {of_time} of its time.{}",
                until.unwrap_or_default()
            );
        }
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
