//! The events and the ring of one CPU, and the exact count of what did not fit.

use std::ffi::CStr;
use std::io;

use perf_event_open_sys::bindings as sys;
use rustix::io::Errno;
use tracemill_formats::perf_writer::{Description, Note, Records};
use tracemill_model::{Error, IdMap, Result};

use super::plan::Plan;
use super::records::{TRAILER, half, header, set_word, word};
use super::stacks::{PREEMPTED, PREEMPTIONS};
use super::threads::Threads;
use crate::kernel::event::{self, PerfEvent, PerfScope};
use crate::kernel::ring::Ring;
use crate::kernel::{self, refusal};

/// What the records of all CPUs have shown so far.
#[derive(Default)]
pub struct Drain {
    /// The id that is stored for each of the kernel's.
    ids: IdMap<u64>,
    pub threads: Option<Threads>,
    /// Cgroups that the kernel has said are new.
    pub new_cgroups: Vec<u64>,
    pub counts: Counts,
}

/// What some rounds hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// The events.
    pub events: u64,
    /// The events that did not fit in a ring.
    pub lost_events: u64,
    /// The stretches in which events may have been lost uncounted.
    pub gaps: u64,
}

impl Counts {
    pub(crate) fn since(self, before: Self) -> Self {
        Self {
            events: self.events - before.events,
            lost_events: self.lost_events - before.lost_events,
            gaps: self.gaps - before.gaps,
        }
    }
}

pub struct CpuBuffer {
    pub ring: Ring,
    /// Changes when the CPU goes offline, which ends the events that watch all of it.
    pub incarnation: Option<u64>,
    /// Whether it has had a record since this was last cleared.
    pub is_alive: bool,
    /// Records that have left the ring, and are in no round yet.
    pub backlog: Vec<u8>,
    cpu: u32,
    /// Each with its index in the plan and its id. An event that owns the ring is not among them.
    events: Vec<(usize, u64, PerfEvent)>,
    /// Whether the ring's owner brings the records that are no samples.
    is_owner_used: bool,
    /// Whether records may have been dropped that no LOST record has reported.
    may_have_lost: bool,
    /// The sum of the kernel's LOST records, of which some come after we have reported the same loss.
    kernel_told: u64,
    reported: Dropped,
    drained_ns: u64,
}

/// Records that did not fit. The kernel's LOST records count them all as one.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Dropped {
    events: u64,
    /// Those, and the records that name threads and cgroups.
    all: u64,
}

/// Why a CPU could not be tapped.
pub enum Failure {
    Offline,
    /// The ring could not be mapped.
    Map(io::Error),
    Other(Error),
}

/// The events of one CPU, before they have a ring. The kernel drops their records until then.
pub struct Unmapped {
    cpu: u32,
    incarnation: Option<u64>,
    /// Each with its index in the plan, and the id to store for it.
    events: Vec<(usize, u64, PerfEvent)>,
}

impl Failure {
    fn of_open(plan: &Plan, index: usize, cause: io::Error) -> Self {
        match event::is(&cause, Errno::NODEV) {
            true => Self::Offline,
            false => Self::Other(refusal::of_open(plan.name(index), plan.requirements, cause)),
        }
    }
}

/// What is watched, if that is all of a CPU or of a cgroup. Its last event can then own the ring.
/// The ring of a thread's event cannot be waited for once that thread has ended.
fn ring_owner<'a>(watched: &[PerfScope<'a>]) -> Option<PerfScope<'a>> {
    match *watched {
        [whole @ (PerfScope::Everyone | PerfScope::Cgroup(_))] => Some(whole),
        _ => None,
    }
}

impl Unmapped {
    /// Opens the plan's events on `cpu`, disabled, for each of `watched`, but for a ring's owner.
    pub fn open(plan: &Plan, watched: &[PerfScope<'_>], cpu: u32) -> Result<Self, Failure> {
        let count = plan.events.len() + usize::from(ring_owner(watched).is_none());
        let (incarnation, mut events) = (kernel::cpus::incarnation(cpu), Vec::new());
        for (&one, index) in
            watched.iter().flat_map(|one| (0..count).map(move |index| (one, index)))
        {
            let event = match PerfEvent::open(&plan.attr(index), one, cpu) {
                Err(cause) if event::is(&cause, Errno::SRCH) => continue,
                opened => opened.map_err(|cause| Failure::of_open(plan, index, cause))?,
            };
            let narrow = |event: &PerfEvent, filter: &CStr| {
                let refused = |cause| Failure::Other(bad_filter(plan.name(index), filter, &cause));
                event.set_filter(filter).map_err(refused)
            };
            if let Some(filter) = plan.events.get(index).and_then(|of| of.filter.as_ref()) {
                narrow(&event, filter)?;
            }
            // As a group, the two start and stop at one moment, so that no switch is left out.
            let sibling = match plan.sibling(index).map(|attr| event.open_sibling(&attr, one, cpu))
            {
                Some(Err(cause)) if event::is(&cause, Errno::SRCH) => continue,
                opened => {
                    opened.transpose().map_err(|cause| Failure::of_open(plan, index, cause))?
                }
            };
            events.push((index, Description::id(index), event));
            if let Some(sibling) = sibling {
                narrow(&sibling, PREEMPTIONS)?;
                events.push((index, Description::id(index) | PREEMPTED, sibling));
            }
        }
        Ok(Self { cpu, incarnation, events })
    }

    pub fn enable(&self, plan: &Plan) -> Result<()> {
        self.events.iter().try_for_each(|(index, _, event)| {
            event.set_enabled(true).map_err(|cause| Error::io(plan.name(*index), cause))
        })
    }

    /// Gives the events a ring. If that fails, they stay here.
    pub fn map(
        &mut self,
        plan: &Plan,
        owner: Option<PerfScope<'_>>,
        ring_size: usize,
        drain: &mut Drain,
    ) -> Result<CpuBuffer, Failure> {
        let (cpu, last) = (self.cpu, plan.events.len());
        let opened = match owner {
            Some(whole) => PerfEvent::open(&plan.attr(last), whole, cpu),
            None => {
                PerfEvent::open(&plan.placeholder(), PerfScope::Thread(std::process::id()), cpu)
            }
        };
        let opened = opened.map_err(|cause| Failure::of_open(plan, last, cause))?;
        let ring = Ring::map(opened, ring_size).map_err(Failure::Map)?;
        let attach = |(index, _, event): &(usize, u64, PerfEvent)| {
            let id = event.write_to(ring.owner()).and_then(|()| event.id());
            id.map_err(|cause| Failure::of_open(plan, *index, cause))
        };
        let ids = self.events.iter().map(attach).collect::<Result<Vec<_>, _>>()?;
        let events = self.events.drain(..).zip(ids).map(|((index, stored, event), id)| {
            drain.ids.insert(id, stored);
            (index, id, event)
        });
        let events = events.collect();
        Ok(CpuBuffer {
            ring,
            incarnation: self.incarnation,
            is_alive: true,
            backlog: Vec::new(),
            cpu,
            events,
            is_owner_used: owner.is_some(),
            may_have_lost: false,
            kernel_told: 0,
            reported: Dropped::default(),
            drained_ns: kernel::now_ns(),
        })
    }
}

impl CpuBuffer {
    /// Opens the plan's events on `cpu`, disabled, for each of `watched`, and gives them a ring.
    pub fn open(
        plan: &Plan,
        watched: &[PerfScope<'_>],
        cpu: u32,
        ring_size: usize,
        drain: &mut Drain,
    ) -> Result<Self, Failure> {
        Unmapped::open(plan, watched, cpu)?.map(plan, ring_owner(watched), ring_size, drain)
    }

    /// Enables or disables the event at `index` of the plan.
    pub fn set_enabled(&self, plan: &Plan, index: usize, is_enabled: bool) -> io::Result<()> {
        let owner = (self.is_owner_used && index == plan.events.len()).then(|| self.ring.owner());
        let others = self.events.iter().filter(|(of, ..)| *of == index).map(|(.., event)| event);
        others.chain(owner).try_for_each(|event| event.set_enabled(is_enabled))
    }

    /// Moves the ring's records to `out`.
    pub fn drain(&mut self, plan: &Plan, drain: &mut Drain, out: &mut Records) {
        let start = out.bytes.len();
        out.bytes.extend_from_slice(&std::mem::take(&mut self.backlog));
        let drained = self.ring.drain(&mut out.bytes);
        self.is_alive |= out.bytes.len() > start;
        self.walk(plan, drain, &mut out.bytes, start);
        self.may_have_lost |= drained.was_full;
        // The kernel tells of a loss only with the next record, which on a quiet CPU is too late.
        if self.may_have_lost && drained.is_empty {
            self.report_loss(plan, drain, out);
        } else if !self.may_have_lost {
            self.drained_ns = kernel::now_ns();
        }
    }

    /// Moves the ring's records to the backlog.
    pub fn set_aside(&mut self) {
        self.may_have_lost |= self.ring.drain(&mut self.backlog).was_full;
    }

    /// Takes the last records and losses. Nothing may be writing any more.
    pub fn close(&mut self, plan: &Plan, drain: &mut Drain, out: &mut Records) {
        self.may_have_lost |= self.reported != Dropped::default();
        self.drain(plan, drain, out);
        self.events.iter().for_each(|&(_, id, _)| drain.ids.remove(id));
    }

    fn report_loss(&mut self, plan: &Plan, drain: &mut Drain, out: &mut Records) {
        let now_ns = kernel::now_ns();
        match self.dropped(plan) {
            Some(dropped) if dropped == self.reported => {}
            Some(dropped) => {
                let count = dropped.events - self.reported.events;
                out.lost(now_ns, self.cpu, count);
                drain.counts.lost_events += count;
                self.reported = dropped;
            }
            None => drain.gap(self.cpu, self.drained_ns, out),
        }
        (self.may_have_lost, self.drained_ns) = (false, now_ns);
    }

    /// What has not fitted so far, if the kernel counts that by event, as it does from 6.0.
    fn dropped(&self, plan: &Plan) -> Option<Dropped> {
        let (last, mut dropped) = (plan.events.len(), Dropped::default());
        let events = self.events.iter().map(|(index, _, event)| (*index, event));
        for (index, event) in events.chain([(last, self.ring.owner())]) {
            let lost = event.lost()?;
            dropped.all += lost;
            dropped.events += if index < last || plan.has_switches { lost } else { 0 };
        }
        Some(dropped)
    }

    /// How many of the `records` of a LOST record were events. `None` if all have been reported.
    #[cold]
    fn events_among(&mut self, records: u64, plan: &Plan) -> Option<u64> {
        self.kernel_told += records;
        let fresh = self.kernel_told.checked_sub(self.reported.all).filter(|&fresh| fresh > 0)?;
        let untold = self.dropped(plan).map(|dropped| dropped.events - self.reported.events);
        let events = fresh.min(untold.unwrap_or(fresh));
        self.reported = Dropped { events: self.reported.events + events, all: self.kernel_told };
        Some(events)
    }

    /// Gives the records from `at` on their stored ids, and notes what they tell.
    fn walk(&mut self, plan: &Plan, drain: &mut Drain, bytes: &mut Vec<u8>, mut at: usize) {
        let other_id = Description::id(plan.events.len());
        while let Some((kind, size)) = header(bytes, at) {
            let Some(record) = bytes.get_mut(at..at + size).filter(|_| size >= 8 + TRAILER) else {
                return;
            };
            at += size;
            if kind == sys::PERF_RECORD_SAMPLE {
                let id = drain.ids.get(word(record, 8)).unwrap_or(0);
                set_word(record, 8, id);
                drain.saw(half(record, 20));
                // A thread that is starved to the end is in no other event.
                if let Some(wakee) = plan.wakee.filter(|wakee| wakee.id == id) {
                    drain
                        .threads
                        .iter_mut()
                        .for_each(|threads| threads.saw(half(record, wakee.offset)));
                }
                for (field, address) in plan.stand_ins.iter().filter(|(field, _)| field.id == id) {
                    record[field.offset..][..size_of::<usize>()]
                        .copy_from_slice(&address.to_ne_bytes());
                }
                continue;
            }
            set_word(record, size - 8, other_id);
            match kind {
                sys::PERF_RECORD_SWITCH | sys::PERF_RECORD_SWITCH_CPU_WIDE => {
                    drain.saw(half(record, size - TRAILER + 4))
                }
                sys::PERF_RECORD_CGROUP => drain.new_cgroups.push(word(record, 8)),
                sys::PERF_RECORD_FORK => {
                    let (tid, parent_tid, time_ns) =
                        (half(record, 16), half(record, 20), word(record, 24));
                    drain
                        .threads
                        .iter_mut()
                        .for_each(|threads| threads.born(tid, parent_tid, time_ns));
                }
                sys::PERF_RECORD_COMM => {
                    drain.threads.iter_mut().for_each(|threads| threads.renamed(half(record, 12)))
                }
                sys::PERF_RECORD_EXIT => {
                    drain.threads.iter_mut().for_each(|threads| threads.ended(half(record, 16)))
                }
                sys::PERF_RECORD_LOST => {
                    let Some(count) = self.events_among(word(record, 16), plan) else {
                        at -= size;
                        bytes.drain(at..at + size);
                        continue;
                    };
                    drain.counts.lost_events += count;
                    set_word(record, 8, other_id);
                    set_word(record, 16, count);
                    self.may_have_lost = false;
                }
                _ => {}
            }
        }
    }
}

impl Drain {
    /// Says that events of `cpu` may be missing from `from_ns` until now.
    pub fn gap(&mut self, cpu: u32, from_ns: u64, out: &mut Records) {
        self.counts.gaps += 1;
        out.note(from_ns, &Note::Gap { cpu, duration_ns: kernel::now_ns() - from_ns });
    }

    #[inline(always)]
    fn saw(&mut self, tid: u32) {
        self.counts.events += 1;
        if let Some(threads) = &mut self.threads {
            threads.saw(tid);
        }
    }
}

fn bad_filter(name: &str, filter: &CStr, cause: &io::Error) -> Error {
    Error::Refused(format!(
        "the kernel refuses the filter {filter:?} for {name}: {cause}. A filter compares fields \
         that each event has, as in 'prev_pid != 0 && prev_comm ~ \"java*\"'"
    ))
}
