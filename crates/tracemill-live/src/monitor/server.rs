//! Serves the latest figures at `/metrics`, on one thread that never blocks on a client.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tracemill_analysis::sched::Figures;
use tracemill_model::{Error, Result};

use super::metrics::metrics;
use crate::session::{StopSignal, Stopper};

/// When another comes, the oldest client is dropped. So stuck ones cannot keep a scraper out.
const MAX_CLIENTS: usize = 64;
/// The same for the memory of the answers that clients have yet to take.
const MAX_UNSENT_BYTES: usize = 16 << 20;
const CLIENT_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REQUEST_BYTES: usize = 8 << 10;

/// An HTTP server for Prometheus. Dropping it closes its sockets and ends its thread.
pub struct MetricsServer {
    address: SocketAddr,
    latest: Arc<Mutex<Arc<Figures>>>,
    stopper: Stopper,
    thread: Option<JoinHandle<()>>,
}

impl MetricsServer {
    /// Starts to listen on `address`.
    pub fn start(address: SocketAddr) -> Result<Self> {
        let refused = |cause| Error::Refused(format!("cannot listen on {address}: {cause}"));
        let listener = TcpListener::bind(address).map_err(refused)?;
        let address =
            listener.set_nonblocking(true).and_then(|()| listener.local_addr()).map_err(refused)?;
        let (alarm, latest) = (StopSignal::new()?, Arc::<Mutex<_>>::default());
        let (stopper, pages) = (alarm.stopper(), Pages { latest: latest.clone(), cached: None });
        let thread = std::thread::Builder::new().name("metrics".into());
        let thread = thread.spawn(move || serve(&listener, &alarm, pages)).map_err(refused)?;
        Ok(Self { address, latest, stopper, thread: Some(thread) })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves `figures` from now on. No client can delay this.
    pub fn publish(&self, figures: Figures) {
        *self.latest.lock().unwrap_or_else(PoisonError::into_inner) = Arc::new(figures);
    }
}

impl Drop for MetricsServer {
    fn drop(&mut self) {
        self.stopper.stop();
        drop(self.thread.take().map(JoinHandle::join));
    }
}

struct Pages {
    latest: Arc<Mutex<Arc<Figures>>>,
    /// The answer for some figures, made when it was first asked for.
    cached: Option<(Weak<Figures>, Arc<[u8]>)>,
}

impl Pages {
    /// The answer to `request`, unless more of that is to come.
    fn answer(&mut self, request: &[u8]) -> Option<Arc<[u8]>> {
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut parsed = httparse::Request::new(&mut headers);
        let status = parsed.parse(request);
        let path = parsed.path.and_then(|path| path.split('?').next());
        let answer = match status {
            Ok(httparse::Status::Partial) if request.len() < MAX_REQUEST_BYTES => return None,
            Ok(httparse::Status::Partial) | Err(_) => return Some(page("400 Bad Request", b"")),
            _ if !matches!(parsed.method, Some("GET" | "HEAD")) => {
                page("405 Method Not Allowed\r\nAllow: GET, HEAD", b"")
            }
            _ if path == Some("/metrics") => self.metrics(),
            _ if path == Some("/") => page("200 OK", b"tracemill monitor: see /metrics\n"),
            _ => page("404 Not Found", b"see /metrics\n"),
        };
        let head = answer.windows(4).position(|bytes| bytes == b"\r\n\r\n").map_or(0, |at| at + 4);
        Some(if parsed.method == Some("HEAD") { answer[..head].into() } else { answer })
    }

    fn metrics(&mut self) -> Arc<[u8]> {
        let figures = self.latest.lock().unwrap_or_else(PoisonError::into_inner).clone();
        self.cached.take_if(|(of, _)| of.as_ptr() != Arc::as_ptr(&figures));
        let make = || (Arc::downgrade(&figures), page("200 OK", &metrics(&figures)));
        self.cached.get_or_insert_with(make).1.clone()
    }
}

fn page(status: &str, body: &[u8]) -> Arc<[u8]> {
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {}; charset=utf-8\r\nContent-Length: {}\r\n\
         X-Content-Type-Options: nosniff\r\nConnection: close\r\n\r\n",
        prometheus::TEXT_FORMAT,
        body.len()
    );
    head.bytes().chain(body.iter().copied()).collect()
}

struct Client {
    socket: TcpStream,
    came: Instant,
    request: Vec<u8>,
    answer: Option<Arc<[u8]>>,
    sent: usize,
}

impl Client {
    /// Does what can be done without waiting. It returns `Ok` when the visit is over.
    fn attend(&mut self, pages: &mut Pages) -> io::Result<()> {
        loop {
            let moved = match &self.answer {
                Some(answer) => {
                    self.socket.write(&answer[self.sent..]).inspect(|length| self.sent += length)?
                }
                None => {
                    let mut bytes = [0; 2048];
                    let length = self.socket.read(&mut bytes)?;
                    self.request.extend_from_slice(&bytes[..length]);
                    self.answer = pages.answer(&self.request);
                    length
                }
            };
            if moved == 0 {
                return Ok(());
            }
        }
    }
}

fn serve(listener: &TcpListener, alarm: &StopSignal, mut pages: Pages) {
    let mut clients = VecDeque::<Client>::new();
    loop {
        let mut fds = vec![PollFd::new(alarm, PollFlags::IN), PollFd::new(listener, PollFlags::IN)];
        fds.extend(clients.iter().map(|client| {
            PollFd::new(
                &client.socket,
                if client.answer.is_some() { PollFlags::OUT } else { PollFlags::IN },
            )
        }));
        let _ = poll(&mut fds, Some(&Timespec { tv_sec: 1, tv_nsec: 0 }));
        if !fds[0].revents().is_empty() {
            return;
        }
        match listener
            .accept()
            .and_then(|(socket, _)| socket.set_nonblocking(true).map(|()| socket))
        {
            Ok(socket) => clients.push_back(Client {
                socket,
                came: Instant::now(),
                request: Vec::new(),
                answer: None,
                sent: 0,
            }),
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => {}
            // Out of descriptors, most likely. The listener stays readable, so do not spin.
            Err(_) => {
                clients.pop_front();
                std::thread::sleep(Duration::from_millis(10));
            }
        }
        clients.retain_mut(|client| {
            let is_unfinished =
                client.attend(&mut pages).is_err_and(|cause| cause.kind() == ErrorKind::WouldBlock);
            is_unfinished && client.came.elapsed() < CLIENT_TIMEOUT
        });
        while clients.len() > MAX_CLIENTS
            || (clients.len() > 1 && unsent_bytes(&clients) > MAX_UNSENT_BYTES)
        {
            clients.pop_front();
        }
    }
}

/// The size of the answers that only clients hold, each once. The latest is held in any case.
fn unsent_bytes(clients: &VecDeque<Client>) -> usize {
    let mut answers: Vec<_> = clients.iter().filter_map(|client| client.answer.as_ref()).collect();
    answers.dedup_by(|a, b| Arc::ptr_eq(a, b));
    answers.iter().rev().skip(1).map(|answer| answer.len()).sum()
}

#[cfg(test)]
mod tests {
    use tracemill_analysis::sched::CgroupFigures;

    use super::*;

    fn ask(server: &MetricsServer, request: &[u8]) -> String {
        let (mut socket, mut answer) =
            (TcpStream::connect(server.address()).unwrap(), String::new());
        socket.write_all(request).and_then(|()| socket.read_to_string(&mut answer)).unwrap();
        answer
    }

    #[test]
    fn stuck_clients_keep_no_one_out() {
        let server = MetricsServer::start(([127, 0, 0, 1], 0).into()).unwrap();
        // An answer that is too long for a socket's buffers.
        let rows = (0..2000).map(|n| (format!("/{n:0300}"), CgroupFigures::default()));
        let mut figures = Figures::default();
        figures.cgroups = rows.collect();
        server.publish(figures.clone());
        let requests: [&[u8]; 3] = [b"", b"GET /met", b"GET /metrics HTTP/1.1\r\n\r\n"];
        let connect = |request: &&[u8]| {
            let mut socket = TcpStream::connect(server.address()).unwrap();
            socket.write_all(request).map(|()| socket).unwrap()
        };
        let _stuck: Vec<_> = requests.iter().cycle().take(MAX_CLIENTS + 10).map(connect).collect();

        figures.cgroups = [("/a\"b\\c\n".into(), CgroupFigures::default())].into();
        server.publish(figures);
        let answer = ask(&server, b"GET /metrics?x=1 HTTP/1.1\r\nHost: a\r\n\r\n");
        assert!(
            answer.contains("\ntracemill_cgroup_run_seconds_total{id=\"/a\\\"b\\\\c\\n\"} 0\n"),
            "{answer}"
        );
    }

    #[test]
    fn other_requests_are_refused() {
        let server = MetricsServer::start(([127, 0, 0, 1], 0).into()).unwrap();
        let endless = [b"GET /", &[b'a'; MAX_REQUEST_BYTES - 5][..]].concat();
        for (request, status) in [
            (&b"GET /etc HTTP/1.1\r\n\r\n"[..], "404"),
            (b"POST /metrics HTTP/1.1\r\n\r\n", "405"),
            (b"\x16\x03\x01", "400"),
            (&endless, "400"),
        ] {
            assert_eq!(&ask(&server, request)[9..12], status);
        }
        assert!(ask(&server, b"HEAD /metrics HTTP/1.0\r\n\r\n").ends_with("close\r\n\r\n"));
    }
}
