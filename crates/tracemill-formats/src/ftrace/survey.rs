//! What only the events can tell, and must be known before they are handed on. Each question costs
//! a pass over the pages, so it is asked only of a file that raises it.

use std::cell::OnceCell;
use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use tracemill_model::{ByteOrder, EventType, View};

use super::codec::Unpacker;
use super::data::Data;
use super::layout::Layout;
use super::page::PageFormat;
use crate::tracefs::Catalog;

/// The systems whose events the analyses follow.
const SCHEDULING: [&str; 5] = ["sched:", "task:", "irq:", "irq_vectors:", "ipi:"];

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

    /// Whether an event of `instance`, or of any, passes `test`, which is given what `prepare` made
    /// of its type. `None` if there are no events, or damage may hide one that does.
    fn find<T>(
        &self,
        instance: Option<usize>,
        prepare: impl Fn(EventType) -> Option<T>,
        test: impl Fn(&T, &[u8]) -> bool,
    ) -> Option<bool> {
        let (mut bytes, mut unpacker) = (Vec::new(), Unpacker::default());
        let (mut prepared, mut is_found, mut is_sound) = (FxHashMap::default(), false, true);
        let rings = self.all.iter().filter(|data| instance.is_none_or(|it| it == data.instance));
        for mut data in rings.cloned() {
            while let Some(read) = data.read(0, &mut bytes, &mut unpacker) {
                is_sound &= read.is_ok();
                for bytes in bytes.chunks(data.page_size).filter(|_| read.is_ok()) {
                    let walked = self.format.read(bytes, data.page_size).map(|page| {
                        self.format.each_event(bytes, &page, |_, place| {
                            let id = self.order.u16(bytes, place.start).unwrap_or(0);
                            let of_type = prepared
                                .entry(id)
                                .or_insert_with(|| prepare(self.catalog.event_type(id.into())?));
                            is_found |= of_type.as_ref().is_some_and(|it| test(it, &bytes[place]));
                        })
                    });
                    is_sound &= matches!(walked, Some(Ok(_)));
                }
                if is_found {
                    return Some(true);
                }
            }
        }
        (is_sound && !prepared.is_empty()).then_some(false)
    }
}
