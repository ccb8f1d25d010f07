//! Threads and kernel symbols, from `/proc`. Command lines and environments are never read.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::MetadataExt;

/// The inode of the first pid namespace, which the kernel fixes.
const FIRST_PID_NAMESPACE: u64 = 0xEFFF_FFFC;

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

/// The addresses of the kernel symbols `names`, as far as this process may know them. The kernel
/// is slow to list its symbols, so the search ends as soon as the last of `names` is found.
pub fn symbols<const N: usize>(names: [&str; N]) -> [Option<u64>; N] {
    let mut found = [None; N];
    let Ok(file) = File::open("/proc/kallsyms") else { return found };
    let (mut reader, mut line) = (BufReader::new(file), Vec::new());
    while found[N - 1].is_none() && reader.read_until(b'\n', &mut line).is_ok_and(|read| read > 0) {
        // A line is the address, a letter for the kind, and the name.
        let (address, rest) = line.split_at(line.iter().position(|&b| b == b' ').unwrap_or(0));
        let is_named = |name: &&str| {
            let end = rest.get(3..).and_then(|rest| rest.strip_prefix(name.as_bytes()));
            // Link-time optimisation adds a suffix to the names of static functions.
            end.is_some_and(|end| end == b"\n" || end.starts_with(b".llvm."))
        };
        if let Some(index) = names.iter().position(is_named) {
            found[index] = u64::from_str_radix(&String::from_utf8_lossy(address), 16).ok();
        }
        line.clear();
    }
    found.map(|address| address.filter(|&address| address != 0))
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
