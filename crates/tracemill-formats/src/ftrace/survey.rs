//! What only the events can tell, and must be known before they are handed on. Each question costs
//! a pass over the pages, so it is asked only of a file, or a start of one, that raises it.

use std::cell::OnceCell;
use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};
use tracemill_model::{ByteOrder, EventType, View};

use super::clock::Timing;
use super::codec::Unpacker;
use super::data::Data;
use super::layout::Layout;
use super::page::PageFormat;
use super::pid_filter::{Evidence, SchedFields};
use crate::tracefs::Catalog;

/// The systems whose events the analyses follow.
const SCHEDULING: [&str; 5] = ["sched:", "task:", "irq:", "irq_vectors:", "ipi:"];

/// So much of each ring shows whether the whole machine was recorded: some thousands of events.
const FIRST_READS: usize = 2;

/// What a walk over the pages meets.
enum Step<'a, T> {
    /// What was prepared for its type, its ticks and its payload.
    Event(&'a T, u64, &'a [u8]),
    /// The start of a ring, or a loss.
    Break,
}

pub struct Survey {
    /// Every ring from its start.
    pub all: Vec<Data>,
    catalog: Catalog,
    format: PageFormat,
    order: ByteOrder,
    cpus: Option<u32>,
    /// By instance.
    is_unrelated: Vec<OnceCell<bool>>,
}

impl Survey {
    pub fn new(all: Vec<Data>, layout: &Layout) -> Self {
        Self {
            all,
            catalog: layout.catalog.clone(),
            format: layout.page,
            order: layout.abi.order,
            cpus: layout.options.cpus,
            is_unrelated: vec![OnceCell::new(); layout.instances.len()],
        }
    }

    /// A CPU with no data may have been idle, but not if a thread was sent there.
    pub fn view(&self) -> View {
        let recorded: BTreeSet<_> = self.all.iter().map(|data| data.cpu).collect();
        let cpus = self.cpus.or(recorded.last().map(|last| last.saturating_add(1)));
        // `sched_waking` has the CPU that the thread last ran on, perhaps before the trace.
        let target = |of: EventType| match of.name.as_str() {
            "sched:sched_wakeup" | "sched:sched_wakeup_new" => {
                of.field("target_cpu")?.as_payload_int()
            }
            "sched:sched_migrate_task" => of.field("dest_cpu")?.as_payload_int(),
            _ => None,
        };
        let is_partial = recorded.len() < cpus.unwrap_or(0) as usize
            && self.find(None, target, |target, payload| {
                let cpu = target.read(payload).and_then(|cpu| u32::try_from(cpu).ok());
                cpu.is_some_and(|cpu| Some(cpu) < cpus && !recorded.contains(&cpu))
            }) == Some(true);
        if is_partial { View::Cpus(recorded.into_iter().collect()) } else { View::Machine }
    }

    /// Whether `instance` is one of several, and is known to have no events of the scheduler.
    pub fn is_unrelated(&self, instance: usize) -> bool {
        let scheduling = |of: EventType| {
            SCHEDULING.iter().any(|system| of.name.starts_with(system)).then_some(())
        };
        *self.is_unrelated[instance].get_or_init(|| {
            self.all.iter().any(|data| data.instance != instance)
                && self.find(Some(instance), scheduling, |(), _| true) == Some(false)
        })
    }

    /// The threads that the recording was limited to, if it was.
    pub fn chosen_threads(&self, timing: &Timing) -> Option<FxHashSet<i64>> {
        let gather = |reads| {
            let mut evidence = Evidence::default();
            self.walk(
                None,
                reads,
                |of| SchedFields::of(&of),
                |step| {
                    match step {
                        Step::Event(fields, ticks, payload) => {
                            _ = evidence.add(fields, ticks, payload)
                        }
                        Step::Break => evidence.restart(),
                    }
                    false
                },
            );
            evidence
        };
        let length_ns = |from, to| timing.time_ns(to, 0).saturating_sub(timing.time_ns(from, 0));
        let evidence = gather(FIRST_READS).is_suspect().then(|| gather(usize::MAX))?;
        evidence.chosen(self.cpus.unwrap_or(0), length_ns)
    }

    /// Whether an event of `instance`, or of any, passes `test`, which is given what `prepare` made
    /// of its type. `None` if there are no events, or damage may hide one that does.
    fn find<T>(
        &self,
        instance: Option<usize>,
        prepare: impl Fn(EventType) -> Option<T>,
        test: impl Fn(&T, &[u8]) -> bool,
    ) -> Option<bool> {
        self.walk(
            instance,
            usize::MAX,
            prepare,
            |step| matches!(step, Step::Event(of_type, _, payload) if test(of_type, payload)),
        )
    }

    /// The same for a test of each step, in at most so many `reads` of each ring.
    fn walk<T>(
        &self,
        instance: Option<usize>,
        reads: usize,
        prepare: impl Fn(EventType) -> Option<T>,
        mut test: impl FnMut(Step<'_, T>) -> bool,
    ) -> Option<bool> {
        let (mut bytes, mut unpacker) = (Vec::new(), Unpacker::default());
        let (mut prepared, mut is_found, mut is_sound) = (FxHashMap::default(), false, true);
        let rings = self.all.iter().filter(|data| instance.is_none_or(|it| it == data.instance));
        for mut data in rings.cloned() {
            let mut follows_on = false;
            for _ in 0..reads {
                let Some(read) = data.read(0, &mut bytes, &mut unpacker) else { break };
                (is_sound, follows_on) = (is_sound && read.is_ok(), follows_on && read.is_ok());
                for bytes in bytes.chunks(data.page_size).filter(|_| read.is_ok()) {
                    let walked = self.format.read(bytes, data.page_size).map(|page| {
                        if !follows_on || page.lost.is_some() {
                            test(Step::Break);
                        }
                        self.format.each_event(bytes, &page, |ticks, place| {
                            let id = self.order.u16(bytes, place.start).unwrap_or(0);
                            let of_type = prepared
                                .entry(id)
                                .or_insert_with(|| prepare(self.catalog.event_type(id.into())?));
                            if let Some(of_type) = of_type {
                                is_found |= test(Step::Event(of_type, ticks, &bytes[place]));
                            }
                        })
                    });
                    follows_on = matches!(walked, Some(Ok(_)));
                    is_sound &= follows_on;
                }
                if is_found {
                    return Some(true);
                }
            }
        }
        (is_sound && !prepared.is_empty()).then_some(false)
    }
}
