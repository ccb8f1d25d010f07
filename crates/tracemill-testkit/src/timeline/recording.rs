//! A recording in progress, and the records that perf makes up itself.

use std::io::{self, Cursor, Seek, Write};
use std::mem;

use super::machine::{Machine, Task};
use super::overflow::Overflow;
use super::side_records::{Trailer, comm_body, task_body};
use super::{Loss, Moment, ThreadSetup};
use crate::encoder::Encoder;
use crate::file::{Attrs, Output, abi};
use crate::{Options, Tracepoint};

/// A perf.data file being written. Records reach it in the order given, whatever their times.
///
/// It remembers each thread's name, process and cgroup, and who runs on each CPU, and fills them
/// in. "Remembers" follows the order of the calls, not of the timestamps.
pub struct Recording<W: Write = Cursor<Vec<u8>>> {
    pub(super) options: Options,
    pub(super) attrs: Attrs,
    pub(super) machine: Machine,
    pub(super) overflow: Overflow,
    pub(super) output: Output<W>,
    /// The record being built.
    pub(super) record: Encoder,
    pub(super) samples: u64,
    /// Announced only at the next record, since a [`ThreadSetup`] may still change them.
    to_announce: Vec<u32>,
}

impl Default for Recording {
    fn default() -> Self {
        Options::new().record()
    }
}

impl Recording {
    /// A recording in memory, with the default [`Options`].
    pub fn new() -> Self {
        Self::default()
    }

    /// Ends the recording and returns the file.
    pub fn bytes(self) -> Vec<u8> {
        self.finish().expect("writing to memory does not fail").into_inner()
    }
}

impl<W: Write + Seek> Recording<W> {
    pub(crate) fn start(options: Options, main: W, per_cpu: Vec<W>) -> Self {
        let attrs = Attrs::new(&options);
        Self {
            machine: Machine::new(options.cpus),
            overflow: Overflow::new(options.cpus),
            output: Output::start(&options, &attrs, main, per_cpu),
            record: options.encoder(),
            samples: 0,
            to_announce: Vec::new(),
            attrs,
            options,
        }
    }

    /// Declares a thread that exists already. As from perf, it gets a FORK and a COMM record at
    /// time 0, and its cgroup a CGROUP record. A thread never declared is called `task-TID`.
    pub fn thread(&mut self, tid: u32, name: &str) -> ThreadSetup<'_> {
        assert_ne!(tid, 0, "tid 0 is the idle thread");
        self.machine.insert(Task::new(tid, name));
        self.to_announce.push(tid);
        ThreadSetup { machine: &mut self.machine, to_announce: &mut self.to_announce, tid }
    }

    /// The id of a cgroup, which is declared if it is new. The root is 1; the rest count up.
    pub fn cgroup_id(&mut self, path: &str) -> u64 {
        self.machine.cgroup_id(path)
    }

    /// A moment at which to write records, on CPU 0 unless told otherwise.
    pub fn at(&mut self, time_ns: u64) -> Moment<'_, W> {
        self.announce();
        Moment::new(self, time_ns)
    }

    /// Writes FINISHED_ROUND.
    pub fn finished_round(&mut self) {
        self.raw_record(abi::FINISHED_ROUND, 0, &[]);
    }

    /// Writes the LOST_SAMPLES with which perf closes a file: drops that LOST has counted already.
    pub fn closing_lost_samples(&mut self, tracepoint: Tracepoint, cpu: u32, count: u64) {
        self.closing_total(self.declared_id(tracepoint, cpu), 0, count);
    }

    /// Writes the LOST_SAMPLES that counts what a BPF filter rejected, which is no loss.
    pub fn bpf_lost_samples(&mut self, tracepoint: Tracepoint, count: u64) {
        self.closing_total(self.declared_id(tracepoint, 0), abi::MISC_LOST_SAMPLES_BPF, count);
    }

    /// Writes a record header and `body`, with no padding, trailer or compression.
    pub fn raw_record(&mut self, kind: u32, misc: u16, body: &[u8]) {
        self.announce();
        self.output.perf_record(self.record.begin_record(kind, misc).raw(body).end_record());
    }

    /// Writes a note of tracemill's recorder: a tag and three words, as in docs/formats/perf.md.
    pub fn note(&mut self, time_ns: u64, words: [u64; 4], text: &str) {
        let mut body = [*b"tracemil", time_ns.to_le_bytes()].concat();
        body.extend(words.into_iter().flat_map(u64::to_le_bytes).chain(text.bytes()));
        body.resize((body.len() + 1).next_multiple_of(8), 0);
        self.raw_record(abi::EVENT_TYPE, 0, &body);
    }

    /// Drops the next `records` of `cpu`, though they still move the timeline on. The one after
    /// them comes behind a LOST record, and closing LOST_SAMPLES records repeat the total.
    pub fn lose_next(&mut self, cpu: u32, records: u64) {
        self.overflow.drop_next(cpu, records);
    }

    /// From now on holds records in a ring for each CPU, and writes them CPU by CPU whenever one
    /// has `ring_bytes`. `round_markers` puts FINISHED_ROUND after each pass, except in a folder.
    pub fn use_rings(&mut self, ring_bytes: usize, round_markers: bool) {
        self.output.use_rings(&self.options, ring_bytes, round_markers);
    }

    /// Writes what the rings of [`Options::overwrite`] hold, as one round.
    pub fn snapshot(&mut self) {
        assert!(self.options.overwrite, "see Options::overwrite");
        self.output.drain_rings();
    }

    /// The samples written so far, without those lost.
    pub fn samples(&self) -> u64 {
        self.samples
    }

    /// The losses from [`lose_next`](Self::lose_next) that a LOST record has reported so far.
    pub fn losses(&self) -> &[Loss] {
        &self.overflow.losses
    }

    /// Ends the recording. Returns the writer, or the first error that writing met.
    pub fn finish(mut self) -> io::Result<W> {
        self.announce();
        self.output.drain_rings();
        if !self.options.killed {
            for (id, count) in mem::take(&mut self.overflow.dropped_by_id) {
                self.closing_total(id, 0, count);
            }
        }
        self.output.finish(&self.options)
    }

    pub(crate) fn cpus(&self) -> u32 {
        self.options.cpus
    }

    /// Whether the recording has this tracepoint.
    pub fn declares(&self, tracepoint: Tracepoint) -> bool {
        self.attrs.of(tracepoint).is_some()
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.output.has_failed()
    }

    fn declared_id(&self, tracepoint: Tracepoint, cpu: u32) -> u64 {
        self.attrs.id(self.attrs.of(tracepoint).expect("the tracepoint is declared"), cpu, 0)
    }

    fn closing_total(&mut self, id: u64, misc: u16, count: u64) {
        self.announce();
        self.record.begin_record(abi::LOST_SAMPLES, misc).u64(count);
        self.end_made_up_record(id);
    }

    /// Writes the records with which perf describes what it finds when it starts.
    fn announce(&mut self) {
        for (id, path) in mem::take(&mut self.machine.new_cgroups) {
            if self.options.cgroups {
                self.record.begin_record(abi::CGROUP, 0).u64(id).c_string(&path);
                self.end_made_up_record(0);
            }
        }
        for tid in mem::take(&mut self.to_announce) {
            if self.options.local_id(tid) == 0 {
                continue;
            }
            let task = *self.machine.task(tid, 0);
            let parent = Task::new(if task.pid == tid { 0 } else { task.pid }, "");
            self.record.begin_record(abi::FORK, abi::MISC_FORK_EXEC);
            task_body(&mut self.record, &self.options, &task, &parent, 0);
            self.end_made_up_record(0);
            comm_body(self.record.begin_record(abi::COMM, 0), &self.options, &task);
            self.end_made_up_record(0);
        }
    }

    /// perf leaves the trailer of its own records at zero, but for the id of a closing total.
    fn end_made_up_record(&mut self, id: u64) {
        self.output.perf_record(Trailer { id, ..Trailer::default() }.end(&mut self.record));
    }
}
