//! Writes full buffers on a thread of its own, since the kernel's copy takes a fifth of the time.

use std::fs::File;
use std::io::{self, Write};
use std::sync::mpsc::{Receiver, SyncSender, channel, sync_channel};
use std::thread::JoinHandle;

use tracemill_formats::proto::Proto;

/// How many pieces may wait to be written.
const MAX_WAITING: usize = 32;

/// Two buffers that are written one after the other.
pub type Piece = [Proto; 2];

pub struct Disk {
    full: SyncSender<Piece>,
    emptied: Receiver<Piece>,
    /// `None` once it has been waited for.
    thread: Option<JoinHandle<io::Result<()>>>,
    has_stopped: bool,
}

impl Disk {
    pub fn new(mut file: File) -> io::Result<Self> {
        let ((full, waiting), (written, emptied)) = (sync_channel::<Piece>(MAX_WAITING), channel());
        let write = move || {
            for mut piece in waiting {
                piece.iter().try_for_each(|part| file.write_all(part.as_bytes()))?;
                piece.iter_mut().for_each(Proto::clear);
                let _ = written.send(piece);
            }
            Ok(())
        };
        let thread = std::thread::Builder::new().name("trace writer".into()).spawn(write)?;
        Ok(Self { full, emptied, thread: Some(thread), has_stopped: false })
    }

    /// Takes what is in both buffers, and leaves them empty.
    pub fn write(&mut self, first: &mut Proto, second: &mut Proto) {
        let mut piece = self.emptied.try_recv().unwrap_or_default();
        std::mem::swap(first, &mut piece[0]);
        std::mem::swap(second, &mut piece[1]);
        self.has_stopped |= self.full.send(piece).is_err();
    }

    /// Fails if the writing has.
    #[inline(always)]
    pub fn check(&mut self) -> io::Result<()> {
        if self.has_stopped { join(self.thread.take()) } else { Ok(()) }
    }

    /// Waits for the writing to end, and says how it went.
    pub fn finish(self) -> io::Result<()> {
        drop(self.full);
        join(self.thread)
    }
}

#[cold]
fn join(thread: Option<JoinHandle<io::Result<()>>>) -> io::Result<()> {
    let ended = thread.map_or(Ok(Ok(())), JoinHandle::join);
    tracemill_model::joined(ended)
}
