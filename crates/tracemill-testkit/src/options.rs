//! What is fixed before a recording starts: the machine, the events and the kind of file.

use std::fs::{self, File};
use std::io::{self, Cursor, Seek, Write};
use std::path::Path;

use crate::encoder::Encoder;
use crate::{Kernel, Recording, Tracepoint};

/// What the recorder attached to, as the ID_INDEX record tells it.
///
/// This only describes: records from outside the scope are still written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Every thread on every CPU: `perf record -a`.
    Machine,
    /// Every thread on these CPUs: `perf record -C`.
    Cpus(Vec<u32>),
    /// These threads, opened once on each CPU: `perf record -t`.
    Threads(Vec<u32>),
    /// These threads, opened on CPU -1: `perf record --per-thread`.
    PerThread(Vec<u32>),
}

/// A member that a sample may have, besides its id, address, thread, time, CPU and payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Member {
    /// A data address, which comes before the CPU.
    Addr,
    /// The period.
    Period,
    /// The counter's value.
    Read,
    /// The call chain.
    CallChain,
    /// The user registers `ax`, `dx`, `si` and `di`, which come between the payload and the cgroup.
    RegsUser,
    /// The cgroup's id.
    Cgroup,
}

/// Builds a [`Recording`].
///
/// The default is an uncompressed file from a little-endian, 64-bit Linux 6.1 machine with four
/// CPUs, recorded whole, with cgroups and every [`Tracepoint`].
#[derive(Clone, Debug)]
pub struct Options {
    pub(crate) big_endian: bool,
    pub(crate) long_size: usize,
    pub(crate) pipe: bool,
    pub(crate) folder: bool,
    pub(crate) zstd_chunk: Option<usize>,
    pub(crate) killed: bool,
    pub(crate) base_id: u16,
    pub(crate) kernel: Kernel,
    pub(crate) tracepoints: Vec<Tracepoint>,
    /// System and format text.
    pub(crate) custom: Vec<(String, String)>,
    pub(crate) call_chains: bool,
    pub(crate) defer_call_chains: bool,
    pub(crate) overwrite: bool,
    pub(crate) cgroups: bool,
    /// The tracepoints whose samples differ from the others'.
    pub(crate) layouts: Vec<(Tracepoint, Vec<Member>)>,
    pub(crate) switch_events: bool,
    /// Wall-clock and monotonic nanoseconds.
    pub(crate) clock_data: Option<(u64, u64)>,
    pub(crate) hostname: String,
    pub(crate) os_release: Option<String>,
    pub(crate) cpus: u32,
    pub(crate) cmdline: Vec<String>,
    pub(crate) scope: Scope,
    pub(crate) id_index: bool,
    pub(crate) pid_offset: u32,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            big_endian: false,
            long_size: 8,
            pipe: false,
            folder: false,
            zstd_chunk: None,
            killed: false,
            base_id: 300,
            kernel: Kernel::V6_1,
            tracepoints: Tracepoint::ALL.to_vec(),
            custom: Vec::new(),
            call_chains: false,
            defer_call_chains: false,
            overwrite: false,
            cgroups: true,
            layouts: Vec::new(),
            switch_events: false,
            clock_data: None,
            hostname: "testkit".into(),
            os_release: None,
            cpus: 4,
            cmdline: ["perf", "record", "-a"].map(String::from).into(),
            scope: Scope::Machine,
            id_index: true,
            pid_offset: 0,
        }
    }
}

impl Options {
    /// The most input that always fits one COMPRESSED record, even if it does not compress.
    pub const MAX_ZSTD_CHUNK: usize = 60_000;

    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Writes everything as a big-endian machine does.
    ///
    /// A little-endian perf 6.1 cannot read this in pipe mode, so that pair has no outside check.
    pub fn big_endian(self) -> Self {
        Self { big_endian: true, ..self }
    }

    /// The size of `long` and of pointers: 4 or 8.
    pub fn long_size(self, long_size: usize) -> Self {
        assert!(matches!(long_size, 4 | 8), "a long has 4 or 8 bytes");
        Self { long_size, ..self }
    }

    /// Pipe mode: attrs, features and formats come first, as records. It never seeks.
    pub fn pipe(self) -> Self {
        Self { pipe: true, ..self }
    }

    /// Compresses in chunks so small that even a short test has records that span them.
    pub fn zstd(self) -> Self {
        self.zstd_chunk(100)
    }

    /// Compresses, starting a new COMPRESSED record after every `bytes` of input.
    pub fn zstd_chunk(self, bytes: usize) -> Self {
        assert!((1..=Self::MAX_ZSTD_CHUNK).contains(&bytes), "chunk size out of range");
        Self { zstd_chunk: Some(bytes), ..self }
    }

    /// Leaves the file as a killed perf does: the data size is 0, and the features that the header
    /// announces were never written.
    pub fn killed(self) -> Self {
        Self { killed: true, ..self }
    }

    /// The id of `sched_switch`, by default 300. The others follow, as in [`Tracepoint::ALL`].
    pub fn base_id(self, base_id: u16) -> Self {
        Self { base_id, ..self }
    }

    /// The kernel whose formats and state numbers are used.
    pub fn kernel(self, kernel: Kernel) -> Self {
        Self { kernel, ..self }
    }

    /// Declares only these tracepoints. The others still move the timeline on, but leave no sample.
    pub fn tracepoints(self, tracepoints: &[Tracepoint]) -> Self {
        Self { tracepoints: tracepoints.to_vec(), ..self }
    }

    /// Leaves one tracepoint undeclared.
    pub fn without(mut self, tracepoint: Tracepoint) -> Self {
        self.tracepoints.retain(|&declared| declared != tracepoint);
        self
    }

    /// Declares a tracepoint from the whole text of its format, which gives its name and id.
    /// See [`format_text`](crate::format_text) and [`Moment::custom`](crate::Moment::custom).
    pub fn custom(mut self, system: &str, format: &str) -> Self {
        self.custom.push((system.into(), format.into()));
        self
    }

    /// Gives every sample a call chain.
    pub fn call_chains(self) -> Self {
        Self { call_chains: true, ..self }
    }

    /// Sets the attr flags of `--call-graph fp,defer`. The test writes the cookies and their records.
    pub fn defer_call_chains(self) -> Self {
        Self { defer_call_chains: true, ..self.call_chains() }
    }

    /// As `perf record --overwrite`. Each ring of [`Recording::use_rings`] then keeps only its
    /// newest records, until [`Recording::snapshot`] or the end.
    pub fn overwrite(self) -> Self {
        Self { overwrite: true, ..self }
    }

    /// Whether samples carry a cgroup id, and CGROUP records are written unasked.
    pub fn cgroups(self, cgroups: bool) -> Self {
        Self { cgroups, ..self }
    }

    /// Gives the samples of one tracepoint these members, whatever the others have.
    pub fn layout(mut self, tracepoint: Tracepoint, members: &[Member]) -> Self {
        self.layouts.push((tracepoint, members.into()));
        self
    }

    /// Sets the attr flag of `perf record --switch-events`. The test writes the SWITCH records.
    pub fn switch_events(self) -> Self {
        Self { switch_events: true, ..self }
    }

    /// Records with `CLOCK_MONOTONIC`, and stores one reading of it beside the wall clock's.
    pub fn clock_data(self, wall_ns: u64, monotonic_ns: u64) -> Self {
        Self { clock_data: Some((wall_ns, monotonic_ns)), ..self }
    }

    /// The HOSTNAME feature.
    pub fn hostname(self, hostname: &str) -> Self {
        Self { hostname: hostname.into(), ..self }
    }

    /// The OSRELEASE feature. By default it suits the [`Kernel`].
    pub fn os_release(self, release: &str) -> Self {
        Self { os_release: Some(release.into()), ..self }
    }

    /// How many CPUs the machine has.
    pub fn cpus(self, cpus: u32) -> Self {
        assert!(cpus > 0, "a machine has at least one CPU");
        Self { cpus, ..self }
    }

    /// The CMDLINE feature.
    pub fn cmdline(self, words: &[&str]) -> Self {
        Self { cmdline: words.iter().map(|&word| word.into()).collect(), ..self }
    }

    /// What the recorder attached to.
    pub fn scope(self, scope: Scope) -> Self {
        Self { scope, ..self }
    }

    /// Whether to write ID_INDEX, which older perfs do not.
    pub fn id_index(self, id_index: bool) -> Self {
        Self { id_index, ..self }
    }

    /// Puts the recorder in a pid namespace. Samples and side records then show `id - offset`, or 0
    /// for ids up to `offset`, which are outside. Tracepoint fields and this API keep global ids.
    pub fn pid_namespace(self, offset: u32) -> Self {
        Self { pid_offset: offset, ..self }
    }

    /// Starts a recording in memory.
    pub fn record(self) -> Recording {
        self.record_to(Cursor::new(Vec::new()))
    }

    /// Starts a recording that streams to `writer`, which must be empty. Writes are buffered here.
    pub fn record_to<W: Write + Seek>(self, writer: W) -> Recording<W> {
        Recording::start(self, writer, Vec::new())
    }

    /// Starts a `perf record --threads` folder: `data`, and a `data.N` for each CPU.
    pub fn record_folder(self, folder: impl AsRef<Path>) -> io::Result<Recording<File>> {
        assert!(!self.pipe, "a folder cannot be a pipe");
        let folder = folder.as_ref();
        fs::create_dir_all(folder)?;
        let main = File::create(folder.join("data"))?;
        let per_cpu = (0..self.cpus)
            .map(|cpu| File::create(folder.join(format!("data.{cpu}"))))
            .collect::<io::Result<_>>()?;
        Ok(Recording::start(Self { folder: true, ..self }, main, per_cpu))
    }

    /// Whether the samples of the attr at this index have `member`.
    pub(crate) fn has(&self, attr: usize, member: Member) -> bool {
        let own = self.layouts.iter().find(|(of, _)| self.tracepoints.get(attr) == Some(of));
        match (own, member) {
            (Some((_, members)), _) => members.contains(&member),
            (None, Member::CallChain) => self.call_chains,
            (None, Member::Cgroup) => self.cgroups,
            (None, _) => member == Member::Period,
        }
    }

    pub(crate) fn encoder(&self) -> Encoder {
        Encoder::new(self.big_endian)
    }

    /// A global pid or tid as the recorder sees it.
    pub(crate) fn local_id(&self, id: u32) -> u32 {
        id.saturating_sub(self.pid_offset)
    }
}
