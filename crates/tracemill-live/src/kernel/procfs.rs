//! Threads and kernel symbols, from `/proc`. Command lines and environments are never read.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::MetadataExt;

/// The inode of the first pid namespace, which the kernel fixes.
const FIRST_PID_NAMESPACE: u64 = 0xEFFF_FFFC;
/// The parent of every kernel thread but itself.
const KTHREADD: u32 = 2;
const PF_KTHREAD: u64 = 0x0020_0000;
/// More than all the scheduler's code.
const NEARBY_BYTES: u64 = 1 << 20;

#[derive(Debug, PartialEq, Eq)]
pub struct Status {
    pub name: Vec<u8>,
    pub pid: u32,
    pub parent_pid: u32,
    /// The thread's id in its own pid namespace.
    pub inner_tid: Option<u32>,
}

/// Whether `/proc` numbers threads as this process's own namespace does.
pub fn is_ours() -> bool {
    fs::read_link("/proc/self")
        .is_ok_and(|link| link.as_os_str() == &*std::process::id().to_string())
}

/// Whether this process's ids are not those in the fields of tracepoints.
pub fn is_in_pid_namespace() -> bool {
    fs::metadata("/proc/self/ns/pid").is_ok_and(|namespace| namespace.ino() != FIRST_PID_NAMESPACE)
}

pub fn status(tid: u32) -> Option<Status> {
    // One read gives the whole file, unless the thread is in hundreds of groups.
    let mut text = [0; 4096];
    let length = File::open(format!("/proc/{tid}/status")).ok()?.read(&mut text).ok()?;
    parse_status(&text[..length])
}

fn parse_status(text: &[u8]) -> Option<Status> {
    let value =
        |key: &[u8]| text.split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(key));
    let last_number = |key| str::from_utf8(value(key)?).ok()?.rsplit('\t').next()?.parse().ok();
    let mut escaped = value(b"Name:\t")?.iter().copied();
    let name = std::iter::from_fn(|| match escaped.next()? {
        b'\\' => escaped.next().map(|byte| if byte == b'n' { b'\n' } else { byte }),
        byte => Some(byte),
    });
    Some(Status {
        // Here a kernel thread's name can be longer than in its events.
        name: name.take(15).collect(),
        pid: last_number(b"Tgid:")?,
        parent_pid: last_number(b"PPid:")?,
        inner_tid: last_number(b"NSpid:"),
    })
}

/// Whether the thread `tid`, which has `status`, is one of the kernel's own.
pub fn is_kernel_thread(tid: u32, status: &Status) -> Option<bool> {
    // That spares most threads another file. Not all children of kthreadd are kernel threads.
    if status.pid != KTHREADD && status.parent_pid != KTHREADD {
        return Some(false);
    }
    let text = fs::read(format!("/proc/{tid}/task/{tid}/stat")).ok()?;
    let after_name = str::from_utf8(text.rsplit(|&byte| byte == b')').next()?).ok()?;
    Some(after_name.split_whitespace().nth(6)?.parse::<u64>().ok()? & PF_KTHREAD != 0)
}

/// How often the calling thread has waited for a CPU, and for how many nanoseconds.
pub fn own_waits() -> Option<(u64, u64)> {
    let text = fs::read_to_string("/proc/thread-self/schedstat").ok()?;
    let mut numbers = text.split_whitespace().skip(1).map(|number| number.parse().ok());
    let (wait_ns, waits) = (numbers.next()??, numbers.next()??);
    // A kernel that keeps no such figures shows zeros.
    (waits > 0).then_some((waits, wait_ns))
}

/// The process `pid` and all that descend from it.
pub fn processes_of_tree(pid: u32) -> Vec<u32> {
    let mut children = BTreeMap::<_, Vec<_>>::new();
    for (pid, status) in numbers_in("/proc").filter_map(|pid| Some((pid, status(pid)?))) {
        children.entry(status.parent_pid).or_default().push(pid);
    }
    let (mut tree, mut visited) = (vec![pid], 0);
    while let Some(parent) = tree.get(visited) {
        tree.extend(children.remove(parent).unwrap_or_default());
        visited += 1;
    }
    tree
}

/// The threads of those processes.
pub fn threads_of_tree(pid: u32) -> BTreeSet<u32> {
    processes_of_tree(pid)
        .into_iter()
        .flat_map(|pid| numbers_in(&format!("/proc/{pid}/task")))
        .collect()
}

fn numbers_in(folder: &str) -> impl Iterator<Item = u32> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten();
    entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

/// The address of `_text` and those of the symbols `names`, or `None` if they are hidden from this
/// process. The kernel is slow to list its symbols, so the others are sought only near the first.
pub fn symbols<const N: usize>(names: [&str; N]) -> Option<(Option<u64>, [Option<u64>; N])> {
    find_symbols(BufReader::new(File::open("/proc/kallsyms").ok()?), names)
}

fn find_symbols<const N: usize>(
    mut reader: impl BufRead,
    names: [&str; N],
) -> Option<(Option<u64>, [Option<u64>; N])> {
    let (mut text, mut found, mut line) = (None, [None; N], Vec::new());
    while found.contains(&None) && reader.read_until(b'\n', &mut line).is_ok_and(|read| read > 0) {
        // A line is the address, a letter for the kind, and the name.
        let (address, rest) = line.split_at(line.iter().position(|&b| b == b' ').unwrap_or(0));
        let address = || u64::from_str_radix(str::from_utf8(address).ok()?, 16).ok();
        let is_named = |name: &&str| {
            let end = rest.get(3..).and_then(|rest| rest.strip_prefix(name.as_bytes()));
            // Link-time optimisation adds a suffix to the names of static functions.
            end.is_some_and(|end| end == b"\n" || end.starts_with(b".llvm."))
        };
        if let Some(index) = names.iter().position(is_named) {
            found[index] = Some(address().filter(|&address| address != 0)?);
        } else if text.is_none() && is_named(&"_text") {
            text = Some(address().filter(|&address| address != 0)?);
        } else if found[0].is_some_and(|first: u64| address() > first.checked_add(NEARBY_BYTES)) {
            break;
        }
        line.clear();
    }
    (text.is_some() || found[0].is_some()).then_some((text, found))
}

#[test]
fn the_search_for_symbols_ends_early() {
    let find = |text: &str| find_symbols(text.as_bytes(), ["a", "b"]);
    let start = "0 A percpu\n10 T _text\n18 t a.cold\n20 t a\n";
    assert_eq!(
        find(&format!("{start}30 t b.llvm.1\n")),
        Some((Some(0x10), [Some(0x20), Some(0x30)]))
    );
    assert_eq!(
        find(&format!("{start}900000 t c\n900010 t b\n")),
        Some((Some(0x10), [Some(0x20), None]))
    );
    assert_eq!(find("0 T _text\n0 t a\n"), None);
}

#[test]
fn a_status_gives_the_innermost_id_and_the_plain_name() {
    let text = b"Name:\ta\\\\b\\nTgid:\t9\nTgid:\t40\nPid:\t41\nPPid:\t1\nNSpid:\t41\t7\t2\n";
    let name = b"a\\b\nTgid:\t9".into();
    assert_eq!(
        parse_status(text),
        Some(Status { name, pid: 40, parent_pid: 1, inner_tid: Some(2) })
    );
}
