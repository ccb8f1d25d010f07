//! The ring buffer of one CPU, into which all its events write.
//!
//! ```text
//!  control page    data: 2^n pages
//! ┌────────────┬──────────┬───────────────┬──────────┬──────────┬─────┐
//! │ head, tail │ ..record │ free          │ record   │ record   │ re..│
//! └────────────┴──────────┴───────────────┴──────────┴──────────┴─────┘
//!                         ▲ head          ▲ tail
//!            the kernel writes here       we read from here, around the end, up to the head
//! ```
//!
//! Both positions only grow, and are taken modulo the size. The kernel never passes the tail: it
//! drops what does not fit, and puts a LOST record before the next record that does.
#![allow(unsafe_code, reason = "the memory is shared with the kernel")]

use std::io;
use std::mem::offset_of;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicU64, Ordering};

use perf_event_open_sys::bindings::perf_event_mmap_page;
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};
use rustix::param::page_size;

use super::event::PerfEvent;

/// No tracepoint's payload is over 8 KiB, so a ring with this much room has dropped nothing.
const MAX_RECORD_BYTES: u64 = 9 << 10;

#[derive(Debug)]
pub struct Ring {
    base: *mut u8,
    size: usize,
    owner: PerfEvent,
}

// SAFETY: the mapping belongs to this value alone, and to no thread.
unsafe impl Send for Ring {}

/// What is known after emptying a ring.
#[derive(Clone, Copy, Debug)]
pub struct Drained {
    /// Whether it was so full that records may have been dropped.
    pub was_full: bool,
    /// Whether nothing was written meanwhile.
    pub is_empty: bool,
}

impl Ring {
    /// Maps the ring of `owner`. Its `size` must be a power of two, and at least a page.
    pub fn map(owner: PerfEvent, size: usize) -> io::Result<Self> {
        let (length, access) = (page_size() + size, ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: the kernel chooses the address, so no memory of ours is replaced.
        let base =
            unsafe { mmap(std::ptr::null_mut(), length, access, MapFlags::SHARED, &owner, 0) }?;
        Ok(Self { base: base.cast(), size, owner })
    }

    pub fn owner(&self) -> &PerfEvent {
        &self.owner
    }

    /// Appends all the records in the ring to `out`, and frees their room.
    pub fn drain(&mut self, out: &mut Vec<u8>) -> Drained {
        let head = self.position(offset_of!(perf_event_mmap_page, data_head));
        let tail = self.position(offset_of!(perf_event_mmap_page, data_tail));
        let (from, to) = (tail.load(Ordering::Relaxed), head.load(Ordering::Acquire));
        let (start, length) = (from as usize % self.size, distance(from, to).min(self.size));
        let before_end = length.min(self.size - start);
        for (offset, length) in [(start, before_end), (0, length - before_end)] {
            // SAFETY: the bytes are in the mapping, and the kernel leaves them until the tail moves.
            out.extend_from_slice(unsafe {
                std::slice::from_raw_parts(self.base.add(page_size() + offset), length)
            });
        }
        tail.store(to, Ordering::SeqCst);
        let latest = head.load(Ordering::SeqCst);
        let was_full = distance(from, latest) as u64 + MAX_RECORD_BYTES > self.size as u64;
        Drained { was_full, is_empty: latest == to }
    }

    fn position(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: the word is aligned, in the control page, and only ever accessed atomically.
        unsafe { AtomicU64::from_ptr(self.base.add(offset).cast()) }
    }
}

/// A 32-bit kernel's positions wrap.
fn distance(from: u64, to: u64) -> usize {
    (to as usize).wrapping_sub(from as usize)
}

impl AsFd for Ring {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.owner.as_fd()
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `map` made, and nothing borrows from it.
        let _ = unsafe { munmap(self.base.cast(), page_size() + self.size) };
    }
}
