//! tracemill's own line: time, CPU, thread, event, payload.

use tracemill_model::{Event, EventType, Literal, Loss, PerType, Text, printable};

use super::columns::Payload;
use super::threads::ThreadColumns;
use super::{LineContext, Lines, columns};

#[derive(Default)]
pub(super) struct TextLines {
    /// The name and the payload.
    plans: PerType<(Literal, Payload)>,
    threads: ThreadColumns,
}

impl Lines for TextLines {
    #[inline]
    fn event(&mut self, event: &Event<'_>, around: &LineContext<'_, '_>, out: &mut Text) {
        if let Some(time_ns) = event.time_ns() {
            columns::time(time_ns, 5, 9, out);
            out.raw(" ");
        }
        if around.infos.len() > 1 {
            out.raw("#");
            out.unsigned(event.trace() as u64);
            out.raw(" ");
        }
        if let Some(cpu) = event.cpu() {
            columns::cpu(cpu, out);
        }
        if event.event_type().roles.tid.is_some() {
            self.threads.write(event, around, false, out, thread);
        }
        let plan = |of: &EventType| {
            (Literal::new(&format!("{}: ", printable(&of.name))), Payload::new(of, around))
        };
        let (name, payload) = self.plans.get(event, plan);
        out.literal(name);
        payload.write(event, around, out);
        columns::call_chain(event, around, out);
        out.raw("\n");
    }

    fn loss(&mut self, loss: &Loss, out: &mut Text) {
        columns::time(loss.from_ns, 5, 9, out);
        out.raw(" ");
        if let Some(cpu) = loss.cpu {
            columns::cpu(cpu, out);
        }
        let count = loss.count.map_or("an unknown number of".into(), |count| count.to_string());
        out.display(format_args!("LOST {count} {} until ", loss.unit));
        columns::time(loss.to_ns, 1, 9, out);
        out.raw("\n");
    }
}

fn thread(event: &Event<'_>, around: &LineContext<'_, '_>, out: &mut Text) {
    let tid = event.tid();
    columns::name(tid.and_then(|tid| around.context.name(tid)).unwrap_or(b"?"), 16, out);
    out.raw(" ");
    match tid {
        Some(tid) => out.space_padded(tid.into(), 7),
        None => out.raw("      ?"),
    }
    out.raw(" ");
}
