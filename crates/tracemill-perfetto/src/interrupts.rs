//! Perfetto's own interrupt events, with an exit for every entry.

use tracemill_analysis::followers::SchedTracker;
use tracemill_model::Event;

use crate::output::Output;
use crate::schema::{ftrace_event, irq};

/// Perfetto has names for this many soft interrupts, and drops any other.
const SOFT_VECTORS: i64 = 10;

#[derive(Clone, Copy)]
enum Open {
    Soft(i64),
    Hard(i64),
    NotChosen,
}

#[derive(Default)]
pub struct Interrupts {
    /// By CPU, the innermost last.
    open: Vec<Vec<Open>>,
}

impl Interrupts {
    /// Follows a change on `cpu` at `time_ns`. `chosen` is the event that made it, if that is chosen.
    pub fn follow(
        &mut self,
        (time_ns, cpu): (u64, u32),
        chosen: Option<&Event<'_>>,
        (tracker, out): (&SchedTracker, &mut Output),
    ) {
        self.open.resize_with(self.open.len().max(cpu as usize + 1), Vec::new);
        let number = |name| chosen?.get(name)?.as_i64();
        let depth = tracker.interrupts(cpu).len();
        let at = (time_ns, cpu, tracker.current(cpu).unwrap_or(0));
        if depth < self.open[cpu as usize].len() {
            self.close(at, depth, number("ret"), out);
        }
        let open = &mut self.open[cpu as usize];
        for name in tracker.interrupts(cpu).skip(open.len()) {
            let vector = number("vec").or_else(|| number("softirq_id"));
            open.push(match vector {
                _ if chosen.is_none() => Open::NotChosen,
                Some(vector @ 0..SOFT_VECTORS) => {
                    out.kernel_event(at, ftrace_event::SOFTIRQ_ENTRY, |out| {
                        out.int(irq::NUMBER, vector)
                    });
                    Open::Soft(vector)
                }
                _ => {
                    let line = ["irq", "irq_id", "vector", "data"]
                        .into_iter()
                        .find_map(number)
                        .unwrap_or(-1);
                    out.kernel_event(at, ftrace_event::IRQ_HANDLER_ENTRY, |out| {
                        out.int(irq::NUMBER, line);
                        out.text(irq::NAME, name.strip_prefix("irq ").unwrap_or(name));
                    });
                    Open::Hard(line)
                }
            });
        }
    }

    /// Ends all but the outermost `depth`. Only a device's handler can say that it had nothing to do.
    fn close(&mut self, at: (u64, u32, u32), depth: usize, ret: Option<i64>, out: &mut Output) {
        for open in self.open[at.1 as usize].drain(depth..).rev() {
            match open {
                Open::Soft(vector) => out.kernel_event(at, ftrace_event::SOFTIRQ_EXIT, |out| {
                    out.int(irq::NUMBER, vector)
                }),
                Open::Hard(line) => out.kernel_event(at, ftrace_event::IRQ_HANDLER_EXIT, |out| {
                    out.int(irq::NUMBER, line);
                    out.int(irq::RET, ret.unwrap_or(1));
                }),
                Open::NotChosen => {}
            }
        }
    }
}
