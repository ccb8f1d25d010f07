//! A running target's record server, named as `rtems://HOST[:PORT]`.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use socket2::{SockRef, TcpKeepalive};
use tracemill_model::{Error, Result};

use super::chunks::Chunks;
use super::layout::{Layout, PREAMBLE};

const SCHEME: &str = "rtems://";
const DEFAULT_PORT: u16 = 1234;
/// How long a target may take to accept, and then to begin its stream.
const PATIENCE: Duration = Duration::from_secs(10);
/// How often a silent connection looks whether it is to stop.
const POLL: Duration = Duration::from_millis(50);
/// How long to wait, once it is time to stop, for the rest of a chunk.
const GRACE: Duration = Duration::from_secs(1);
/// A target that was reset closes nothing, so a silent one is probed this often.
const PROBE: Duration = Duration::from_secs(5);

/// When to leave a target, which itself never ends its stream.
#[derive(Clone, Debug, Default)]
pub struct Until {
    /// When this is set, as by a signal handler.
    pub flag: Arc<AtomicBool>,
    /// After this long.
    pub duration: Option<Duration>,
    /// Before more than this many bytes.
    pub bytes: Option<u64>,
}

/// The stream of a running RTEMS target. It ends with a whole item and chunk, unless the target
/// breaks off.
#[derive(Debug)]
pub struct Target {
    /// Whether the stream ends because it was asked to.
    pub(crate) was_stopped: Arc<AtomicBool>,
    socket: TcpStream,
    until: Until,
    start: Instant,
    /// When it was first seen to be time to stop.
    stopping: Option<Instant>,
    layout: Option<Layout>,
    chunks: Chunks,
    received: Vec<u8>,
    /// How much of the stream has been read, and how much may be.
    passed_on: u64,
    cleared: u64,
    /// Why no more will be received, once that is so.
    end: Option<io::Result<()>>,
}

impl Target {
    /// Whether `name` is the address of a target, and not a path.
    pub fn is_address(name: impl AsRef<std::ffi::OsStr>) -> bool {
        name.as_ref().to_str().is_some_and(|name| name.starts_with(SCHEME))
    }

    /// Connects to `rtems://HOST[:PORT]`, and waits for the start of its stream.
    pub fn connect(address: &str, until: Until) -> Result<Self> {
        let usage = || {
            Error::Usage(format!("{address}: write a target as rtems://HOST or rtems://HOST:PORT"))
        };
        let socket = connect(host_and_port(address).ok_or_else(usage)?).map_err(|cause| {
            Error::invalid(address, format!("cannot connect: {cause}. The target must have called rtems_record_start_server()"))
        })?;
        let (stopping, layout, chunks, received, passed_on, cleared, end, was_stopped) =
            Default::default();
        let mut target = Self {
            socket,
            until,
            start: Instant::now(),
            stopping,
            layout,
            chunks,
            received,
            passed_on,
            cleared,
            end,
            was_stopped,
        };
        while target.received.len() < PREAMBLE
            && target.end.is_none()
            && target.start.elapsed() < PATIENCE
        {
            target.receive();
        }
        let problem = match (target.layout, &target.end) {
            (Some(_), _) => return Ok(target),
            _ if target.received.len() >= PREAMBLE => {
                "what it sends is not RTEMS event records".into()
            }
            (_, Some(Err(cause))) => {
                format!("the connection broke before the stream began: {cause}")
            }
            (_, Some(Ok(()))) if target.stopping.is_none() => {
                "it closed the connection before the stream began".into()
            }
            _ => "it has sent no stream. A target serves one client at a time".into(),
        };
        Err(Error::invalid(address, problem as String))
    }

    /// Writes the stream to `out` as it comes. Gives the number of bytes, and what went wrong if the
    /// target broke off.
    pub fn save(mut self, out: &mut impl Write) -> io::Result<(u64, Option<String>)> {
        let mut buffer = vec![0; 1 << 16];
        let problem = loop {
            match self.read(&mut buffer) {
                Ok(0) if self.passed_on == self.cleared => {
                    break (self.chunks.owed > 0).then(|| "the stream ends inside a chunk".into());
                }
                Ok(0) => {
                    break Some("the target closed the connection in the middle of an item".into());
                }
                Ok(length) => out.write_all(&buffer[..length]).and_then(|()| out.flush())?,
                Err(cause) => break Some(format!("the connection broke: {cause}")),
            }
        };
        Ok((self.passed_on, problem))
    }

    /// What has been received and not read.
    pub(crate) fn head(&self) -> &[u8] {
        &self.received
    }

    /// Ends the stream with what has been cleared.
    fn stop(&mut self) {
        self.was_stopped.store(true, Ordering::Relaxed);
        self.received.truncate((self.cleared - self.passed_on) as usize);
        self.end = Some(Ok(()));
    }

    /// Clears the whole items that have come, up to where the stream is to be left.
    fn clear(&mut self) {
        self.layout = self.layout.or_else(|| Layout::of(&self.received));
        let Some(layout) = self.layout else { return };
        let (size, limit) = (layout.item_size() as u64, self.until.bytes.unwrap_or(u64::MAX));
        self.cleared = self.cleared.max(PREAMBLE as u64);
        while let Some(bytes) =
            self.received[(self.cleared - self.passed_on) as usize..].get(..size as usize)
        {
            layout.item(bytes).into_iter().for_each(|item| self.chunks.follow(item));
            if self.cleared + size * (1 + self.chunks.owed) > limit {
                // The item that announces the chunk is left out too.
                self.chunks.owed = 0;
                return self.stop();
            }
            self.cleared += size;
            if self.stopping.is_some() && self.chunks.owed == 0 || self.cleared + size > limit {
                return self.stop();
            }
        }
    }

    fn receive(&mut self) {
        let Until { flag, duration, .. } = &self.until;
        if flag.load(Ordering::Relaxed) || duration.is_some_and(|it| self.start.elapsed() >= it) {
            let waited = self.stopping.get_or_insert_with(Instant::now).elapsed();
            if self.chunks.owed == 0 || waited >= GRACE {
                return self.stop();
            }
        }
        let mut buffer = [0; 1 << 16];
        match self.socket.read(&mut buffer) {
            Ok(0) => self.end = Some(Ok(())),
            Ok(length) => {
                self.received.extend_from_slice(&buffer[..length]);
                self.clear();
            }
            Err(cause)
                if matches!(
                    cause.kind(),
                    ErrorKind::WouldBlock | ErrorKind::TimedOut | ErrorKind::Interrupted
                ) && !is_dead(&cause) => {}
            Err(cause) => self.end = Some(Err(cause)),
        }
    }
}

/// A read that times out is `WouldBlock` on Unix, where `TimedOut` means that the probes failed.
fn is_dead(cause: &io::Error) -> bool {
    cfg!(unix) && cause.kind() == ErrorKind::TimedOut
}

impl Read for Target {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let all = self.passed_on + self.received.len() as u64;
            let ready = if self.end.is_some() { all } else { self.cleared };
            let length = buffer.len().min((ready - self.passed_on) as usize);
            if length > 0 || buffer.is_empty() {
                buffer[..length].copy_from_slice(&self.received[..length]);
                self.received.drain(..length);
                self.passed_on += length as u64;
                return Ok(length);
            }
            match &mut self.end {
                Some(end) => return std::mem::replace(end, Ok(())).map(|()| 0),
                None => self.receive(),
            }
        }
    }
}

fn host_and_port(address: &str) -> Option<(&str, u16)> {
    let rest = address.strip_prefix(SCHEME)?.trim_end_matches('/');
    let (host, port) = match rest.strip_prefix('[') {
        Some(bracketed) => bracketed.split_once(']')?,
        None => rest.split_at(rest.find(':').unwrap_or(rest.len())),
    };
    let port = if port.is_empty() { DEFAULT_PORT } else { port.strip_prefix(':')?.parse().ok()? };
    (!host.is_empty() && !host.contains('/')).then_some((host, port))
}

fn connect(place: (&str, u16)) -> io::Result<TcpStream> {
    let mut socket = Err(io::Error::other("the name has no address"));
    for address in place.to_socket_addrs()? {
        socket = socket.or_else(|_| TcpStream::connect_timeout(&address, PATIENCE));
    }
    let socket = socket?;
    socket.set_read_timeout(Some(POLL))?;
    SockRef::from(&socket)
        .set_tcp_keepalive(&TcpKeepalive::new().with_time(PROBE).with_interval(PROBE))?;
    Ok(socket)
}

#[test]
fn addresses_have_a_host_and_perhaps_a_port() {
    let good = ["rtems://board", "rtems://board:99/", "rtems://[::1]", "rtems://[::1]:7"];
    assert_eq!(
        good.map(host_and_port),
        [("board", 1234), ("board", 99), ("::1", 1234), ("::1", 7)].map(Some)
    );
    let bad =
        ["rtems://", "rtems://:5", "rtems://a:", "rtems://a:70000", "rtems://a/b", "rtems://::1"];
    assert_eq!(bad.map(host_and_port), [None; 6]);
}
