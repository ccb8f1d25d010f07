//! The default text of `babeltrace2`.

mod time;
mod values;

use tracemill_model::{Event, EventType, Literal, Loss, PerType, Scope, Text, Tracer, printable};

pub(super) use self::time::PendingDelta;
use self::time::Times;
use self::values::Values;
use super::reading::FieldWriters;
use super::{LineContext, Lines};

#[derive(Default)]
pub(super) struct BabeltraceLines {
    plans: PerType<Plan>,
    times: Times,
}

struct Plan {
    /// In a format that has no packets, the CPU stands in for one, after this.
    before_cpu: Option<Literal>,
    /// Each field, after all that comes between it and the one before.
    fields: FieldWriters,
    end: Literal,
}

/// `host:program:(pid)`, as far as the tracer says.
fn machine(tracer: &Tracer) -> Option<String> {
    let names = ["hostname", "procname"].map(|key| tracer.text(key).map(printable));
    let parts: Vec<_> = names
        .into_iter()
        .chain([tracer.number("vpid").map(|pid| format!("({pid})"))])
        .flatten()
        .collect();
    (!parts.is_empty()).then(|| parts.join(":"))
}

impl Plan {
    fn new(event_type: &EventType, host: Option<&str>) -> Self {
        let class = event_type.class.as_ref();
        let machine = class.map_or(host.map(printable), |class| machine(&class.stream.tracer));
        let mut text = machine.map(|machine| machine + " ").unwrap_or_default()
            + &printable(&event_type.name)
            + ": ";
        let start = class.is_none().then(|| std::mem::take(&mut text));
        let (mut fields, mut separator) = (FieldWriters::default(), "");
        for scope in
            [Scope::PacketContext, Scope::CommonContext, Scope::SpecificContext, Scope::Payload]
        {
            let members: Vec<_> =
                event_type.fields.iter().filter(|field| field.scope == scope).collect();
            if members.is_empty()
                && !class.map_or(scope == Scope::Payload, |class| class.scopes.contains(&scope))
            {
                continue;
            }
            text.extend([std::mem::replace(&mut separator, ", "), "{"]);
            for (index, field) in members.into_iter().enumerate() {
                text.extend([if index == 0 { " " } else { ", " }, &printable(&field.name), " = "]);
                fields.push::<Values>(Literal::new(&std::mem::take(&mut text)), field);
            }
            text += " }";
        }
        Self {
            before_cpu: start.as_deref().map(Literal::new),
            fields,
            end: Literal::new(&(text + "\n")),
        }
    }
}

impl Lines for BabeltraceLines {
    #[inline]
    fn event(&mut self, event: &Event<'_>, around: &LineContext<'_, '_>, out: &mut Text) {
        let host = || around.infos[event.trace()].machine.host.as_deref();
        let plan = self.plans.get(event, |event_type| Plan::new(event_type, host()));
        if let Some(time_ns) = event.time_ns() {
            self.times
                .write(around.infos[0].clock.origin_ns.unwrap_or(0) + i128::from(time_ns), out);
        }
        if let Some(before_cpu) = &plan.before_cpu {
            out.literal(before_cpu);
            if let Some(cpu) = event.cpu() {
                out.raw("{ cpu_id = ");
                out.unsigned(cpu.into());
                out.raw(" }, ");
            }
        }
        plan.fields.write::<Values>(event, out);
        out.literal(&plan.end);
    }

    fn loss(&mut self, _: &Loss, _: &mut Text) {}

    fn take_seam(&mut self) -> Option<PendingDelta> {
        self.times.pending_delta.take()
    }
}
