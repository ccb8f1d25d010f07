//! Names for code that a process compiles as it runs, from its `/tmp/perf-PID.map`.

use std::collections::{BTreeSet, HashMap};
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;

use tracemill_model::{Function, Functions, ModuleId};

use crate::kernel::{process_files, procfs};

const MAX_FILE_BYTES: u64 = 64 << 20;
const MAX_LINE_BYTES: u64 = 2048;
const MAX_PROCESSES: usize = 1024;
const MAX_UNNAMED: usize = 4096;
/// How often a map is looked at again for addresses that it lacked. A JVM writes it on request.
const RETRY_NS: u64 = 1_000_000_000;

#[derive(Default)]
pub struct JitMaps {
    by_pid: HashMap<u32, JitMap>,
    functions: Functions,
}

struct JitMap {
    path: String,
    /// Threads in whose root the file may be.
    tids: Vec<u32>,
    owner: Option<u32>,
    /// How much of it has been read.
    offset: u64,
    unnamed: BTreeSet<u64>,
    due_ns: u64,
    has_ended: bool,
}

impl JitMaps {
    /// Has `address` in the process `pid` named, once its map tells of it.
    pub fn want(&mut self, pid: u32, tids: &[u32], address: u64) {
        if self.by_pid.len() < MAX_PROCESSES || self.by_pid.contains_key(&pid) {
            let map = self.by_pid.entry(pid).or_insert_with(|| JitMap::new(pid, tids));
            if map.unnamed.len() < MAX_UNNAMED && map.unnamed.insert(address) {
                map.due_ns = 0;
            }
        }
    }

    pub fn ended(&mut self, pid: u32) {
        self.by_pid.entry(pid).and_modify(|map| (map.has_ended, map.due_ns) = (true, 0));
    }

    /// Gives `found` the function of each wanted address that has one by now.
    pub fn resolve(
        &mut self,
        now_ns: u64,
        is_last: bool,
        mut found: impl FnMut(ModuleId, Function),
    ) {
        self.by_pid.retain(|&pid, map| {
            let module = ModuleId::jit(pid);
            if !map.unnamed.is_empty() && (is_last || now_ns >= map.due_ns) {
                map.read_more(|function| self.functions.add(module, &function));
                map.unnamed.retain(|&address| {
                    let function = self.functions.find(module, address);
                    function.map(|function| found(module, function.clone())).is_none()
                });
                map.due_ns = now_ns + RETRY_NS;
            }
            if map.has_ended {
                self.functions.remove(module);
            }
            !map.has_ended
        });
    }
}

impl JitMap {
    fn new(pid: u32, tids: &[u32]) -> Self {
        let inner = procfs::status(pid).and_then(|status| status.inner_tid);
        Self {
            path: format!("/tmp/perf-{}.map", inner.unwrap_or(pid)),
            tids: [&[pid], tids].concat(),
            owner: process_files::owner(pid),
            offset: 0,
            unnamed: BTreeSet::new(),
            due_ns: 0,
            has_ended: false,
        }
    }

    fn read_more(&mut self, mut add: impl FnMut(Function)) -> Option<()> {
        // A living process's map is in its own root. Another's file of that name would mislead.
        let tids = if self.has_ended { &self.tids[..] } else { &self.tids[..1] };
        let open = |&tid| process_files::open_in_root(tid, self.path.as_bytes());
        let mut file = tids.iter().find_map(open)?;
        // Anyone can write to /tmp.
        let status =
            file.metadata().ok().filter(|of| [Some(0), self.owner].contains(&Some(of.uid())))?;
        self.offset *= u64::from(status.len() >= self.offset);
        file.seek(SeekFrom::Start(self.offset)).ok()?;
        let mut reader = BufReader::new(file.take(MAX_FILE_BYTES - self.offset));
        let mut line = Vec::new();
        loop {
            line.clear();
            let length =
                (&mut reader).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).ok()? as u64;
            // The last line may be half written.
            if length < MAX_LINE_BYTES && !line.ends_with(b"\n") {
                return Some(());
            }
            self.offset += length;
            parse_line(&String::from_utf8_lossy(&line)).into_iter().for_each(&mut add);
        }
    }
}

/// `START SIZE NAME`, with the numbers in hexadecimal.
fn parse_line(line: &str) -> Option<Function> {
    let mut words = line.trim_end().splitn(3, ' ');
    let mut hex = || u64::from_str_radix(words.next()?.trim_start_matches("0x"), 16).ok();
    Some(Function { start: hex()?, size: hex()?, name: words.next()?.into() })
}

#[test]
fn a_line_has_an_address_a_size_and_a_name_with_spaces() {
    let function = Function { start: 0x7f10, size: 0x20, name: "JS:*serve app.js:3".into() };
    let lines =
        ["7f10 20 JS:*serve app.js:3\n", "0x7f10 0x20 JS:*serve app.js:3", "root:x:0", "1 2"];
    assert_eq!(lines.map(parse_line), [Some(function.clone()), Some(function), None, None]);
}
