//! Ending a capture from outside.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Weak};

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use rustix::io::Errno;
use rustix::process::{
    Pid, PidfdFlags, WaitId, WaitIdOptions, pidfd_open, test_kill_process, waitid,
};
use tracemill_model::{Error, Result};

/// Stops a capture from any thread. It keeps nothing of the capture alive.
#[derive(Clone, Debug, Default)]
pub struct Stopper(Weak<OwnedFd>);

impl Stopper {
    /// Stops the capture, which still yields all that happened before.
    pub fn stop(&self) {
        if let Some(alarm) = self.0.upgrade() {
            // It fails only if the counter is full, and then the alarm has long been raised.
            let _ = rustix::io::write(&alarm, &1u64.to_ne_bytes());
        }
    }

    pub(super) fn is_used(&self) -> bool {
        self.0.upgrade().is_none_or(|alarm| {
            poll(&mut [PollFd::new(&alarm, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
        })
    }
}

/// Becomes readable, for good, when a [`Stopper`] is used.
pub struct StopSignal(Arc<OwnedFd>);

impl StopSignal {
    pub fn new() -> Result<Self> {
        let fd = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        Ok(Self(Arc::new(fd.map_err(|cause| Error::io("an eventfd", cause.into()))?)))
    }

    pub fn stopper(&self) -> Stopper {
        Stopper(Arc::downgrade(&self.0))
    }
}

impl AsFd for StopSignal {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A process whose end is awaited.
pub struct ExitWatch {
    pid: Option<Pid>,
    /// Becomes readable at the end. Kernels before 5.3 have none.
    pub fd: Option<OwnedFd>,
}

impl ExitWatch {
    pub fn new(pid: u32) -> Self {
        let pid = Pid::from_raw(pid as i32);
        Self { pid, fd: pid.and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok()) }
    }

    /// Whether it has ended, where there is no descriptor to say so.
    pub fn has_ended_unseen(&self) -> bool {
        let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        self.fd.is_none()
            && self.pid.is_none_or(|pid| {
                test_kill_process(pid) == Err(Errno::SRCH)
                    || matches!(waitid(WaitId::Pid(pid), peek), Ok(Some(_)))
            })
    }
}
