//! One descriptor from `perf_event_open`.
#![allow(unsafe_code, reason = "the system call and its ioctls have no safe wrapper")]

use std::ffi::{CStr, c_int};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use perf_event_open_sys::bindings::{self as sys, perf_event_attr};
use perf_event_open_sys::{ioctls, perf_event_open};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit, setrlimit};

/// The size of an attr from Linux 5.13 to 6.2. A perf of that age refuses a file with larger ones.
pub const ATTR_SIZE: u32 = sys::PERF_ATTR_SIZE_VER7;

/// Whose moments on a CPU an event sees.
#[derive(Clone, Copy, Debug)]
pub enum PerfScope<'a> {
    Everyone,
    /// The members of the cgroup that has this folder, and of those below it.
    Cgroup(BorrowedFd<'a>),
    /// A thread; 0 is the calling one.
    Thread(u32),
}

#[derive(Debug)]
pub struct PerfEvent(OwnedFd);

impl PerfEvent {
    pub fn open(attr: &perf_event_attr, watched: PerfScope<'_>, cpu: u32) -> io::Result<Self> {
        Self::open_in(attr, watched, cpu, -1)
    }

    /// Opens an event that counts just when this one does.
    pub fn open_sibling(
        &self,
        attr: &perf_event_attr,
        watched: PerfScope<'_>,
        cpu: u32,
    ) -> io::Result<Self> {
        Self::open_in(attr, watched, cpu, self.0.as_raw_fd())
    }

    fn open_in(
        attr: &perf_event_attr,
        watched: PerfScope<'_>,
        cpu: u32,
        group: c_int,
    ) -> io::Result<Self> {
        let (pid, flags) = match watched {
            PerfScope::Everyone => (-1, 0),
            PerfScope::Cgroup(folder) => (folder.as_raw_fd(), sys::PERF_FLAG_PID_CGROUP),
            PerfScope::Thread(tid) => (tid as i32, 0),
        };
        let (mut attr, flags) = (*attr, flags | sys::PERF_FLAG_FD_CLOEXEC);
        loop {
            // SAFETY: `attr` is valid for writes, and no smaller than the size that it states.
            match check(unsafe {
                perf_event_open(&mut attr, pid, cpu as c_int, group, flags.into())
            }) {
                // SAFETY: the descriptor is new, so nothing else owns it.
                Ok(fd) => return Ok(Self(unsafe { OwnedFd::from_raw_fd(fd) })),
                Err(cause) if is(&cause, Errno::MFILE) && raise_descriptor_limit() => {}
                Err(cause) => return Err(cause),
            }
        }
    }

    pub fn set_enabled(&self, is_enabled: bool) -> io::Result<()> {
        let request = if is_enabled { ioctls::ENABLE } else { ioctls::DISABLE };
        // SAFETY: the descriptor is open, and the argument is no pointer.
        check(unsafe { request(self.0.as_raw_fd(), 0) }).map(drop)
    }

    /// Sends this event's records to the ring of `owner`.
    pub fn write_to(&self, owner: &Self) -> io::Result<()> {
        // SAFETY: both descriptors are open.
        check(unsafe { ioctls::SET_OUTPUT(self.0.as_raw_fd(), owner.0.as_raw_fd()) }).map(drop)
    }

    pub fn set_filter(&self, filter: &CStr) -> io::Result<()> {
        // SAFETY: the kernel only reads the string, up to its NUL.
        check(unsafe { ioctls::SET_FILTER(self.0.as_raw_fd(), filter.as_ptr().cast_mut()) })
            .map(drop)
    }

    /// The id that its records carry, and those of the copies that new threads inherit.
    pub fn id(&self) -> io::Result<u64> {
        let mut id = 0;
        // SAFETY: the kernel writes one `u64`.
        check(unsafe { ioctls::ID(self.0.as_raw_fd(), &mut id) }).map(|_| id)
    }

    /// How many of its records have not fitted in the ring, if it has `PERF_FORMAT_LOST`.
    pub fn lost(&self) -> Option<u64> {
        let mut words = [[0; 8]; 2];
        let length = rustix::io::read(&self.0, words.as_flattened_mut()).ok()?;
        (length == size_of_val(&words)).then(|| u64::from_ne_bytes(words[1]))
    }
}

impl AsFd for PerfEvent {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// `attr` as a file stores it.
pub fn attr_bytes(attr: &perf_event_attr) -> Vec<u8> {
    const { assert!(ATTR_SIZE as usize <= size_of::<perf_event_attr>()) };
    // SAFETY: an attr has no padding, and one made by `default` has all its bytes set.
    unsafe { std::slice::from_raw_parts(std::ptr::from_ref(attr).cast(), ATTR_SIZE as usize) }
        .into()
}

pub fn is(error: &io::Error, errno: Errno) -> bool {
    Errno::from_io_error(error) == Some(errno)
}

fn check(result: c_int) -> io::Result<c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Makes sure that `count` more descriptors can be opened, by copying `fd` so often.
pub fn make_room(fd: BorrowedFd<'_>, count: usize) -> io::Result<()> {
    match (0..count).map(|_| fd.try_clone_to_owned()).collect::<io::Result<Vec<_>>>() {
        Err(cause) if is(&cause, Errno::MFILE) && raise_descriptor_limit() => make_room(fd, count),
        copies => copies.map(drop),
    }
}

/// Raises the soft limit to the hard one, and says whether that made room.
fn raise_descriptor_limit() -> bool {
    let mut limit = getrlimit(Resource::Nofile);
    std::mem::replace(&mut limit.current, limit.maximum) != limit.maximum
        && setrlimit(Resource::Nofile, limit).is_ok()
}
