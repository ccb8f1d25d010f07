//! A target, played by a server on the loopback interface.

use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::Ordering;
use std::sync::mpsc::channel;
use std::time::Duration;

use tracemill::rtems::{Target, Until};
use tracemill::{OpenOptions, Summary};
use tracemill_testkit::rtems::{Board, Header};

use super::{S, assert_says, items, items_of};

/// The address of a server that does `serve` for one client, and then disconnects.
fn target(serve: impl FnOnce(&mut TcpStream) + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("rtems://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || serve(&mut listener.accept().unwrap().0));
    address
}

fn sending(bytes: &[u8]) -> String {
    let bytes = bytes.to_vec();
    target(move |client| drop(client.write_all(&bytes)))
}

#[test]
fn a_target_that_stalls_gives_what_a_file_does() {
    let (bytes, _) = Board::default().record();
    let wanted = items_of(&bytes);
    let address = target(move |client| {
        for piece in [&bytes[..3], &bytes[3..21], &bytes[21..1005], &bytes[1005..]] {
            client.write_all(piece).unwrap();
            std::thread::sleep(Duration::from_millis(120));
        }
    });
    let mut trace = tracemill::open(address).unwrap();
    assert!(items(&mut trace) == wanted && trace.is_complete());
}

#[test]
fn events_come_during_a_stall_though_a_cpu_is_silent_and_a_stop_is_no_damage() {
    let mut s = Header { cpus: 2, ..Header::default() }.start();
    for second in 1..6 {
        s.cpu(0)
            .anchor(second * 1_000_000, second * S)
            .item("USER_0", second * 1_000_000, 0)
            .cpu(1);
    }
    s.bytes.extend([0; 3]);
    let (_hold, held) = channel::<()>();
    let address = target(move |client| drop((client.write_all(&s.bytes), held.recv())));
    let options = OpenOptions::default();
    let mut trace = options.open([address]).unwrap();
    assert_eq!(trace.start_ns().unwrap(), Some(S));
    options.until.flag.store(true, Ordering::Relaxed);
    assert!(items(&mut trace).iter().any(|item| item.contains("USER_0")) && trace.is_complete());
}

#[test]
fn a_disconnect_inside_an_item_is_damage() {
    let (bytes, _) = Board::default().record();
    let mut trace = tracemill::open(sending(&bytes[..2003])).unwrap();
    assert!(Summary::of(&mut trace).unwrap().events > 50);
    assert_says(&trace, "3 bytes into an item");
}

#[test]
fn an_end_inside_a_chunk_is_damage_unless_it_was_asked_for() {
    let mut s = Header { version: 9, ..Header::default() }.start();
    s.chunk(0, 0, 3).anchor(0, S);
    for bytes in [None, Some(s.bytes.len() as u64)] {
        let until = Until { bytes, ..Until::default() };
        let target = Target::connect(&sending(&s.bytes), until.clone()).unwrap();
        assert_eq!(target.save(&mut Vec::new()).unwrap().1.is_none(), bytes.is_some());
        let options = OpenOptions { until, ..OpenOptions::default() };
        let summary = Summary::of(&mut options.open([sending(&s.bytes)]).unwrap()).unwrap();
        assert_eq!(summary.complete, bytes.is_some());
    }
}

#[test]
fn a_stream_is_saved_as_it_is_and_up_to_a_size() {
    let (bytes, _) = Board::default().record();
    let save = |sent: &[u8], limit| {
        let (until, mut saved) = (Until { bytes: limit, ..Until::default() }, Vec::new());
        let (_, problem) =
            Target::connect(&sending(sent), until).unwrap().save(&mut saved).unwrap();
        assert_eq!(saved, sent[..saved.len()]);
        (saved.len(), problem.is_some())
    };
    assert_eq!(save(&bytes, None), (bytes.len(), false));
    assert_eq!(save(&bytes, Some(1001)), (1000, false));
    assert_eq!(save(&bytes[..1001], None), (1001, true));
}

#[test]
fn a_stream_whose_chunks_announce_their_items_is_left_between_two() {
    let mut s = Header { version: 9, ..Header::default() }.start();
    s.chunk(0, 0, 3).anchor(0, S).item("USER_0", 1, 1);
    let first = s.bytes.len();
    s.chunk(0, 3, 5).item("USER_0", 2, 2).item("USER_0", 3, 3);
    for limit in first..s.bytes.len() {
        let (until, mut saved) = (Until { bytes: Some(limit as u64), ..Until::default() }, vec![]);
        Target::connect(&sending(&s.bytes), until).unwrap().save(&mut saved).unwrap();
        assert!(saved.len() <= limit && items_of(saved) == items_of(&s.bytes[..first]));
    }

    let (until, sent, (resume, paused)) = (Until::default(), s.bytes.clone(), channel());
    let address = target(move |client| {
        client.write_all(&sent[..first - 8]).unwrap();
        drop((paused.recv(), client.write_all(&sent[first - 8..])));
    });
    let (target, mut saved) = (Target::connect(&address, until.clone()).unwrap(), Vec::new());
    until.flag.store(true, Ordering::Relaxed);
    resume.send(()).unwrap();
    target.save(&mut saved).unwrap();
    assert_eq!(saved, s.bytes[..first]);
}

#[test]
fn what_is_no_target_is_refused() {
    for (sent, cause) in
        [(&b"SSH-2.0-OpenSSH\r\n"[..], "not RTEMS"), (b"", "closed the connection")]
    {
        let error = tracemill::open(sending(sent)).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
