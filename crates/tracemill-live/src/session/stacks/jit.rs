//! Names for code that a process compiles as it runs, from its `/tmp/perf-PID.map`.

use std::collections::{BTreeSet, HashMap};
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;

use tracemill_model::{Function, Functions, ModuleId};

use super::file_worker::FileWorker;
use crate::kernel::process_files::{self, Viewers};
use crate::kernel::procfs;

const MAX_FILE_BYTES: u64 = 64 << 20;
const MAX_LINE_BYTES: usize = 2048;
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
    viewers: Viewers,
    owner: Option<u32>,
    /// How much of it has been read.
    offset: u64,
    unnamed: BTreeSet<u64>,
    due_ns: u64,
    has_ended: bool,
}

impl JitMaps {
    /// Has `address` in the process `pid` named, once its map tells of it.
    pub fn want(&mut self, pid: u32, viewers: &Viewers, address: u64) {
        if self.by_pid.len() < MAX_PROCESSES || self.by_pid.contains_key(&pid) {
            let map = self.by_pid.entry(pid).or_insert_with(|| JitMap::new(pid, viewers));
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
        files: &mut FileWorker,
        mut found: impl FnMut(ModuleId, Function),
    ) {
        self.by_pid.retain(|&pid, map| {
            let module = ModuleId::jit(pid);
            if !map.unnamed.is_empty() && (is_last || now_ns >= map.due_ns) {
                map.read_more(files, |function| self.functions.add(module, &function));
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
    fn new(pid: u32, viewers: &Viewers) -> Self {
        let inner = procfs::status(pid).and_then(|status| status.inner_tid);
        Self {
            path: format!("/tmp/perf-{}.map", inner.unwrap_or(pid)),
            viewers: Viewers { tid: pid, ..viewers.clone() },
            owner: process_files::owner(pid),
            offset: 0,
            unnamed: BTreeSet::new(),
            due_ns: 0,
            has_ended: false,
        }
    }

    fn read_more(&mut self, files: &mut FileWorker, add: impl FnMut(Function)) -> Option<()> {
        let (viewers, path, owner, offset) =
            (self.viewers.clone(), self.path.clone(), self.owner, self.offset);
        let (offset, bytes) = files.run(move || {
            let mut file = viewers.open(path.as_bytes())?;
            // Anyone can write to /tmp.
            let status =
                file.metadata().ok().filter(|of| [Some(0), owner].contains(&Some(of.uid())))?;
            let (offset, mut bytes) = (offset * u64::from(status.len() >= offset), Vec::new());
            file.seek(SeekFrom::Start(offset)).ok()?;
            file.take(MAX_FILE_BYTES - offset).read_to_end(&mut bytes).ok()?;
            Some((offset, bytes))
        })?;
        // The last line may be half written.
        let whole = bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1);
        self.offset = offset + whole as u64;
        let lines = bytes[..whole].split(|&byte| byte == b'\n');
        let texts =
            lines.map(|line| String::from_utf8_lossy(&line[..line.len().min(MAX_LINE_BYTES)]));
        texts.filter_map(|line| parse_line(&line)).for_each(add);
        Some(())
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
