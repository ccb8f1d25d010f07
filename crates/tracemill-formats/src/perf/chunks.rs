//! Reads the records a chunk at a time, on one thread or on several.
//!
//! Threads take turns at the scanner, so the chunks, and what is found in them, are the same
//! however many there are. A thread that reads ahead then decodes its chunk with the bytes still
//! in its own cache, while another scans the next. The chunks are handed on in file order.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, SyncSender, TryRecvError, sync_channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tracemill_model::{Batch, Decode, Helper, Registry, Result, Types};

use super::decode::Items;
use super::scan::Scanner;
use crate::buffers::Buffers;
use crate::input::FileSlice;

/// More than are ever in use at once.
const MAX_SPARE_BUFFERS: usize = 1024;
/// How many chunks may have been scanned and not yet handed on.
const MAX_AHEAD: usize = 16;
/// A turn at the scanner takes about 10 µs, which is less than going to sleep and being woken.
const MAX_SPINS: usize = 2000;

/// A chunk, and how far the file had got at its end.
pub(super) struct Scanned {
    pub batch: Batch,
    pub is_decoded: bool,
    /// Where its bytes can be read again.
    pub home: Option<FileSlice>,
    /// The time of the record before it.
    pub prior_ns: u64,
    pub losses: Items,
    /// The time up to which all records are in hand.
    pub settled_ns: Option<u64>,
    /// Whether samples get their user frames only at the end of the file.
    pub defers: bool,
    pub is_last: bool,
}

struct Shared {
    scanner: Mutex<Scanner>,
    registry: Registry,
    /// Takes the place of each chunk before it is scanned.
    places: SyncSender<Receiver<Result<Scanned>>>,
    /// Whether chunks are being parked, so that decoding them now would be in vain.
    is_parking: AtomicBool,
}

/// What each reading thread has.
pub(super) struct Worker {
    shared: Arc<Shared>,
    pub buffers: Buffers,
    pub decoder: Option<Box<dyn Decode>>,
}

pub(super) struct Chunks {
    pub own: Worker,
    places: Receiver<Receiver<Result<Scanned>>>,
}

impl Chunks {
    pub fn new(scanner: Scanner, registry: Registry) -> Self {
        let (sender, places) = sync_channel(MAX_AHEAD);
        let (scanner, is_parking) = (Mutex::new(scanner), AtomicBool::new(false));
        let shared = Arc::new(Shared { scanner, registry, places: sender, is_parking });
        Self { own: Worker::new(shared, None), places }
    }

    /// The next chunk of the file. There must be one.
    pub fn next(&mut self, is_parking: bool) -> Result<Scanned> {
        self.own.shared.is_parking.store(is_parking, Ordering::Relaxed);
        let place = loop {
            match self.places.try_recv() {
                Ok(place) => break place,
                Err(_) => self.own.read(false),
            };
        };
        loop {
            match place.try_recv() {
                Ok(scanned) => return scanned,
                Err(TryRecvError::Empty) if self.own.read(true) => {}
                Err(_) => return place.recv().expect("the thread with this chunk has panicked"),
            }
        }
    }

    pub fn helper(&self) -> Option<Helper> {
        let decoder = self.own.decoder.as_ref()?.duplicate();
        let mut worker = Worker::new(self.own.shared.clone(), Some(decoder));
        Some(Box::new(move || worker.read(true)))
    }
}

impl Worker {
    fn new(shared: Arc<Shared>, decoder: Option<Box<dyn Decode>>) -> Self {
        Self { shared, buffers: Buffers::new(MAX_SPARE_BUFFERS), decoder }
    }

    pub fn scanner(&self) -> MutexGuard<'_, Scanner> {
        let spin = |_| self.shared.scanner.try_lock().inspect_err(|_| std::hint::spin_loop()).ok();
        let wait = || self.shared.scanner.lock().unwrap_or_else(PoisonError::into_inner);
        (0..MAX_SPINS).find_map(spin).unwrap_or_else(wait)
    }

    /// The batch of some records and their items. Its buffer comes back when it is dropped.
    pub fn batch(&self, bytes: Vec<u8>, items: Items, types: Types) -> Batch {
        Batch::new(types, vec![Arc::new(self.buffers.block(bytes, items.sidebands))], items.entries)
    }

    /// Reads one more chunk, if there is one and there is room for it.
    fn read(&mut self, is_ahead: bool) -> bool {
        if is_ahead && self.shared.is_parking.load(Ordering::Relaxed) {
            return false;
        }
        let (sender, place) = sync_channel(1);
        let mut scanner = self.scanner();
        // Only a plain file is read ahead: a stream may block, and unpacking is bound to one cache.
        let can_read = scanner.feeds.front().is_some_and(|feed| !is_ahead || feed.is_file());
        if !can_read || self.shared.places.try_send(place).is_err() {
            return false;
        }
        let mut scanned = self.scan(&mut scanner);
        drop(scanner);
        if let (true, Ok(scanned), Some(decoder)) = (is_ahead, &mut scanned, &mut self.decoder)
            && let Some(decoded) = decoder.decode_ahead(&scanned.batch)
        {
            (scanned.batch, scanned.is_decoded) = (decoded, true);
        }
        sender.send(scanned).is_ok()
    }

    fn scan(&self, scanner: &mut Scanner) -> Result<Scanned> {
        // About two chunks a CPU are open at once, so more CPUs need smaller ones.
        let cpus = scanner.metadata.cpus.len().max(scanner.progress.cpus_seen());
        let length = ((4 << 20) / cpus.next_power_of_two()).clamp(16 << 10, 128 << 10);
        let (mut bytes, prior_ns) = (self.buffers.take(), scanner.latest_ns);
        let mut items =
            Items { entries: Vec::with_capacity(length / 96), prior_ns, ..Items::default() };
        let home = scanner.scan(&mut bytes, length, &mut items)?;
        scanner.latest_ns = items.latest_ns();
        let Scanner { feeds, metadata, progress, .. } = scanner;
        let (defers, is_last) = (metadata.has(|attr| attr.defer_callchain), feeds.is_empty());
        // Any later round may have a snapshot of the past, or the user frames of an old sample.
        let follows_rounds = !defers && !metadata.has(|attr| attr.write_backward);
        let settled_ns = progress.settled_ns().filter(|_| follows_rounds);
        Ok(Scanned {
            batch: self.batch(bytes, items, self.shared.registry.types()),
            is_decoded: false,
            home,
            prior_ns,
            losses: std::mem::take(&mut progress.losses),
            settled_ns: if is_last { Some(u64::MAX) } else { settled_ns },
            defers,
            is_last,
        })
    }
}
