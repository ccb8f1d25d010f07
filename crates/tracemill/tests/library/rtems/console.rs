//! Dumps in console logs.

use tracemill::{OpenOptions, Summary};
use tracemill_testkit::rtems::{Board, Header, dump};

use super::{assert_says, items, items_of};
use crate::support::{open, open_all};

fn by_line(log: &str, change: impl Fn(usize, &str) -> String) -> String {
    log.lines().enumerate().map(|(number, line)| change(number, line) + "\n").collect()
}

fn wrapped(text: &str, width: usize) -> String {
    let lines: Vec<_> = text.as_bytes().chunks(width).map(String::from_utf8_lossy).collect();
    lines.join("\n")
}

#[test]
fn a_log_reads_the_same_however_a_terminal_saved_it() {
    let (stream, _) = Board::default().record();
    let wanted = items_of(&stream);
    for is_zlib in [false, true] {
        let block = dump(&stream, is_zlib);
        let log = format!("booting\n{block}*** FATAL ***\n");
        let (begin, rest) = block.split_once('\n').unwrap();
        let (body, end) = rest.split_once('*').unwrap();
        let body = body.replace('\n', "");
        let logs = [
            log.replace('\n', "\r\n"),
            log.replace('\n', "\r\r\n"),
            log.replace('\n', "\r"),
            log.replace(' ', "\u{a0}"),
            log.replace('\n', " \n\0\n\t"),
            log.replace("booting\n", "SHLL [/] # "),
            log.replace("booting\n", "Booting"),
            log.replace("booting\n", "test 1"),
            log.replacen("***\n", "***\nready\n", 1),
            by_line(&log, |n, line| match n {
                9 => format!("tick\n{line}"),
                12 => format!("{}\n{line}", "=".repeat(40)),
                _ => line.into(),
            }),
            format!("\u{feff}{}", block.trim_end()),
            format!("{begin}\n{}\n*{end}", wrapped(&body, 64)),
            format!("{begin}\n{body}\n*{end}"),
            by_line(&log, |_, line| format!("\x1b[1;32m{line}\x1b[0m\x1b[K")),
            by_line(&log, |n, line| format!("[2027-01-02 13:00:{:02}.{n:03}] {line}", n % 60)),
            by_line(&log, |n, line| format!("\x1b[33m[{:5}.{n:06}]\x1b[0m{line}\r", 7 * n)),
            by_line(&log, |n, line| format!("13:00:01.{n:03} -> {line}")),
            by_line(&log, |n, line| format!("13:00:01.{n:03}{line}")),
            by_line(&log, |n, line| {
                format!(
                    "{} {:2} 23:59:59 board tio[7]: {line}",
                    ["Jan", "Feb"][n.min(9) / 9],
                    n % 31
                )
            }),
            by_line(&log, |n, line| format!("2027-01-02T13:00:01.{n:06}+01:00\t{line}")),
            by_line(&log, |n, line| wrapped(&format!("[13:00:01.{n:03}] {line}"), 80)),
            by_line(&log, |n, line| {
                format!("{}{line}", if n % 7 == 3 { "link is up\nirq: 5\n" } else { "" })
            }),
            by_line(&log, |n, line| {
                if n < 2 || line.contains('*') {
                    line.into()
                } else {
                    wrapped(line, 8).replace('\n', " ")
                }
            }),
        ];
        for log in logs {
            assert!(items_of(&log) == wanted, "{log:.400}");
        }
        let utf16 =
            format!("\u{feff}{log}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
        assert!(items_of(utf16) == wanted);
        assert!(items_of([&[0xfe, 0, 0x80, 0xff][..], log.as_bytes()].concat()) == wanted);
    }
}

fn events(log: &str) -> (u64, tracemill::Trace) {
    let mut trace = open(log.as_bytes());
    (Summary::of(&mut trace).unwrap().events, trace)
}

#[test]
fn a_word_after_the_last_line_is_other_output() {
    let mut s = Header::default().start();
    s.cpu(0).anchor(0, 1);
    let log = dump(&s.bytes, false).replace("=\n", "=\ndone\n");
    assert!(log.contains("done") && items_of(log) == items_of(&s.bytes));
}

#[test]
fn every_dump_is_read_whatever_its_version() {
    let old = Header { version: 9, is_wide: true, cpus: 3, ..Board::default().header };
    let [first, second] = [
        dump(&Board::default().record().0, true),
        dump(&Board { header: old, ..Board::default() }.record().0, false),
    ];
    let (all, trace) = events(&format!("{first}rebooting\n{second}"));
    assert_eq!((all, trace.is_complete()), (events(&first).0 + events(&second).0, true));
    assert_says(&trace, "time starts again in 1 dump");
}

#[test]
fn a_damaged_dump_gives_its_start_and_spares_the_next() {
    let stream = Board::default().record().0;
    let (plain, zlib, whole) =
        (dump(&stream, false), dump(&stream, true), events(&dump(&stream, false)).0);
    let at_line_30 = |log, change: fn(&str) -> String| {
        by_line(log, |n, line| if n == 30 { change(line) } else { line.into() })
    };
    let cases = [
        (at_line_30(&plain, |line| line[4..].into()), "lost or gained characters"),
        (
            at_line_30(&plain, |line| format!("{}~{}", &line[..9], &line[10..])),
            "line 31: the dump has a garbled line",
        ),
        (plain[..2000].to_string() + "\n", "no END line"),
        (
            zlib[..zlib.len() - 500].rsplit_once('\n').unwrap().0.to_string()
                + "\n*** END OF RECORDS BASE64 ZLIB ***\n",
            "before its zlib",
        ),
    ];
    for (log, cause) in cases {
        let (found, trace) = events(&format!("{log}{plain}"));
        assert!(whole < found && found < 2 * whole && !trace.is_complete(), "{cause}: {found}");
        assert_says(&trace, cause);
    }
    let mut trace = open(at_line_30(&zlib, str::to_uppercase).as_bytes());
    items(&mut trace);
    assert_says(&trace, "zlib stream");
}

#[test]
fn a_dump_whose_start_has_scrolled_away_is_reported() {
    let log = dump(&Board::default().record().0, false);
    let error = open_all(OpenOptions::default(), &[&log.as_bytes()[500..]]).unwrap_err();
    assert!(error.to_string().contains("BEGIN line is missing"), "{error}");
    assert_says(&events(&format!("{}{log}", &log[500..])).1, "BEGIN line is missing");
}
