//! The default columns of `perf script`.

use tracemill_model::{Event, EventType, Field, Literal, Loss, PerType, Scope, Text, printable};

use super::threads::ThreadColumns;
use super::{LineContext, Lines, columns};

#[derive(Default)]
pub(super) struct PerfLines {
    plans: PerType<Plan>,
    /// How many types there were when the plans were made.
    types: usize,
    threads: ThreadColumns,
}

struct Plan {
    /// The event's name, padded to that of the longest.
    name: Literal,
    payload: columns::Payload,
    /// A counter's samples show these in place of a payload.
    period: Option<Field>,
    ip: Option<Field>,
}

impl Plan {
    fn new(event_type: &EventType, around: &LineContext<'_, '_>) -> Self {
        let listed = around.types.iter().filter(|other| !other.auxiliary);
        let width = listed.map(|other| other.name.len()).max().unwrap_or(0).min(u16::MAX.into());
        let is_counter =
            event_type.fields.iter().all(|field| field.scope != Scope::SpecificContext);
        let member =
            |name| event_type.payload().find(|field| is_counter && field.name == name).cloned();
        let name = Literal::new(&format!("{:>width$}: ", printable(&event_type.name)));
        Self {
            name,
            payload: columns::Payload::new(event_type, around),
            period: member("period"),
            ip: member("ip"),
        }
    }
}

impl Lines for PerfLines {
    #[inline]
    fn event(&mut self, event: &Event<'_>, around: &LineContext<'_, '_>, out: &mut Text) {
        if self.types != around.types.len() {
            (self.plans, self.types) = (PerType::default(), around.types.len());
        }
        let plan = self.plans.get(event, |event_type| Plan::new(event_type, around));
        let roles = &event.event_type().roles;
        if roles.tid.is_some() {
            self.threads.write(event, around, roles.call_chain.is_some(), out, thread);
        }
        if let Some(cpu) = event.cpu() {
            columns::cpu(cpu, out);
        }
        if let Some(time_ns) = event.time_ns() {
            columns::time(time_ns, 5, 6, out);
            out.raw(": ");
        }
        if let Some(period) = plan.period.as_ref().and_then(|period| period.int(event)) {
            out.space_padded(period as u64, 10);
            out.raw(" ");
        }
        out.literal(&plan.name);
        let ip = plan.ip.as_ref().and_then(|ip| ip.int(event));
        if ip.is_none() || around.listing.all_fields {
            plan.payload.write(event, around, out);
        }
        if columns::call_chain(event, around, out) {
            out.raw("\n");
        } else if let Some(ip) = ip {
            out.raw(" ");
            columns::place(ip as u64, event, around, out);
        }
        out.raw("\n");
    }

    fn loss(&mut self, _: &Loss, _: &mut Text) {}
}

fn thread(event: &Event<'_>, around: &LineContext<'_, '_>, out: &mut Text) {
    let (tid, width) =
        (event.tid(), if event.event_type().roles.call_chain.is_some() { 0 } else { 16 });
    match tid.and_then(|tid| Some((tid, around.context.name(tid)?))) {
        Some((tid, name)) => {
            columns::name(name, width, out);
            out.raw(" ");
            out.space_padded(tid.into(), 5);
            out.raw(" ");
        }
        None => {
            let tid = tid.map_or(-1, i64::from);
            out.display(format_args!("{:>width$} {tid:>5} ", format!(":{tid}")));
        }
    }
}
