//! Turns a round as the kernel wrote it into one that may be stored.

use std::collections::HashSet;

use perf_event_open_sys::bindings as sys;
use tracemill_formats::perf_writer::{Description, Records};
use tracemill_model::Update;
use tracemill_symbols::StackCopy;

use super::events::{ARCH, Chain, PREEMPTED};
use super::kernel_names::KernelNames;
use super::processes::{Processes, Sampled};
use super::sample::Sample;
use crate::session::records::{self, SAMPLE_TIME, half, word};

const CONTEXT_USER: u64 = -512_i64 as u64;
/// From here up, a word of a chain says whose frames follow.
const MARKERS: u64 = -4095_i64 as u64;
const MINOR_BITS: u32 = 20;

/// What the rewriting must know of the events.
pub struct Layouts {
    /// The size of what precedes a sample's call chain.
    pub front: usize,
    /// For each event of the plan, its stack, and where its samples have a block device.
    pub events: Vec<(Chain, Option<usize>)>,
}

pub struct Rewriter {
    layouts: Layouts,
    kernel: KernelNames,
    processes: Processes,
    /// Those that have been named.
    devices: HashSet<u32>,
    /// The chain in the making, and the user frames that the kernel found.
    frames: Vec<u64>,
    walked: Vec<u64>,
}

impl Rewriter {
    pub fn new(layouts: Layouts, kernel: KernelNames) -> Self {
        let (devices, frames, walked) = Default::default();
        Self { layouts, kernel, processes: Processes::new(), devices, frames, walked }
    }

    /// Makes the rounds from now on need none of the earlier ones.
    pub fn restate(&mut self, out: &mut Records) {
        self.kernel.restate(out);
        self.processes.restate();
        self.devices.clear();
    }

    /// Appends `round` to `out`. A note precedes the first sample that needs it.
    pub fn rewrite(&mut self, round: &[u8], is_last: bool, out: &mut Records) {
        self.processes.begin_round(round, out);
        for (kind, record) in records::each(round) {
            if kind == sys::PERF_RECORD_NAMESPACES {
                continue;
            } else if kind != sys::PERF_RECORD_SAMPLE {
                out.bytes.extend_from_slice(record);
                continue;
            }
            let index = (word(record, 8) & !PREEMPTED).wrapping_sub(Description::id(0));
            // A sample that is not understood may hold a stack, so it is never passed on.
            match self.layouts.events.get(index as usize) {
                Some(&(Chain::None, device)) => {
                    device.into_iter().for_each(|at| self.name_device(half(record, at), out));
                    out.bytes.extend_from_slice(record);
                }
                Some(&(chain, _)) => _ = self.rewrite_sample(record, chain, out),
                None => {}
            }
        }
        self.processes.end_round(is_last, out);
    }

    fn rewrite_sample(&mut self, record: &[u8], chain: Chain, out: &mut Records) -> Option<()> {
        let sample = Sample::parse(record, chain, self.layouts.front)?;
        let mut words = sample.frames.iter().map(|&bytes| u64::from_ne_bytes(bytes));
        self.frames.clear();
        self.frames.extend(words.by_ref().take_while(|&word| word != CONTEXT_USER));
        let (mut is_in_futex, mut back) = (false, 0);
        for &address in self.frames.iter().filter(|&&word| word < MARKERS) {
            // All but the first are return addresses, which lie after their calls.
            is_in_futex |= self.kernel.note(address.wrapping_sub(back), out);
            back = 1;
        }
        self.walked.clear();
        self.walked.extend(words);
        if let Some(&ip) = self.walked.first() {
            let thread = Sampled {
                pid: half(record, 16),
                tid: half(record, 20),
                time_ns: word(record, SAMPLE_TIME),
            };
            self.frames.push(CONTEXT_USER);
            let mut rule_at = self.processes.rules(thread, ip, out);
            match ARCH.and_then(|arch| {
                StackCopy::new(arch, chain.registers(), sample.registers, sample.stack)
            }) {
                Some(stack) => stack.unwind(&self.walked, rule_at, &mut self.frames),
                None => {
                    rule_at(ip);
                    let callers = self.walked[1..].iter().copied();
                    let code = callers.take_while(|ip| rule_at(ip.wrapping_sub(1)).is_some());
                    self.frames.extend([ip].into_iter().chain(code));
                }
            }
        }
        sample.write(&self.frames, is_in_futex, &mut out.bytes);
        Some(())
    }

    fn name_device(&mut self, device: u32, out: &mut Records) {
        let (major, minor) = (device >> MINOR_BITS, device % (1 << MINOR_BITS));
        if self.devices.insert(device)
            && let Ok(path) = std::fs::read_link(format!("/sys/dev/block/{major}:{minor}"))
            && let Some(name) = path.file_name()
        {
            out.update(0, Update::Device { major, minor, name: name.to_string_lossy().into() });
        }
    }
}
