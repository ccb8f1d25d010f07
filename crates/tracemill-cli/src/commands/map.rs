//! `tracemill sched map`

use clap::Args;
use tracemill::Result;
use tracemill::filter;
use tracemill::sched::{self, Moment, Switch, Thread};
use tracemill::text::{Literal, Text, printable};

use crate::flags::{Selection, Traces};
use crate::outcome::Outcome;
use crate::show;
use crate::show::stream::{self, Stream, ThreadTexts};

#[derive(Args)]
#[command(after_help = "Example:\n  tracemill sched map perf.data --from +1s --to +1.1s")]
pub struct Flags {
    #[command(flatten)]
    traces: Traces,
    /// Write JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    selection: Selection,
}

struct Map<'a> {
    selection: &'a filter::Selection,
    /// How many CPUs the machine has, as far as is known.
    cpus: usize,
    /// By serial number: a thread's cell on another CPU than the one that switches, and on that.
    cells: Vec<Option<[Literal; 2]>>,
    named: usize,
    members: ThreadTexts,
}

pub fn run(flags: Flags, outcome: &mut Outcome) -> Result<()> {
    let (selection, trace) = (flags.selection.into(), outcome.open(&flags.traces, false)?);
    let cpus =
        trace.infos().iter().filter_map(|info| info.machine.cpus).max().unwrap_or(0).min(8192)
            as usize;
    let mut map = Map {
        selection: &selection,
        cpus,
        cells: Vec::new(),
        named: 0,
        members: ThreadTexts::default(),
    };
    let mut stream = Stream::new(flags.json, "");
    let coverage = sched::each_switch(trace, &selection, |moment| match moment {
        Moment::Switch(switch)
            if [switch.next, switch.prev]
                .into_iter()
                .flatten()
                .any(|thread| switch.is_chosen(thread)) =>
        {
            let out = stream.begin_row()?;
            if flags.json {
                map.json(switch, out)
            } else {
                map.line(switch, out)
            }
            Ok(())
        }
        Moment::Switch(_) => Ok(()),
        Moment::Loss(loss) => stream.loss(loss),
    });
    let is_empty = stream.is_empty();
    stream.finish(coverage, ()).map(|coverage| show::stream_notes(&coverage, is_empty))
}

impl Map<'_> {
    #[inline(always)]
    fn line(&mut self, switch: &Switch<'_>, out: &mut Text) {
        let (mut legend, mut holders) = (Vec::new(), switch.holders());
        out.raw(" ");
        for cpu in (0..).take(self.cpus.max(holders.size_hint().0)) {
            let (holder, is_switching) = (holders.next().flatten(), cpu == switch.cpu);
            match if is_switching { switch.next } else { holder } {
                _ if !self.selection.has_cpu(Some(cpu)) => {}
                Some(thread) => {
                    out.literal(&self.cells(thread, &mut legend)[usize::from(is_switching)])
                }
                None if is_switching => out.raw(" *? "),
                None => out.raw("    "),
            }
        }
        out.raw("  ");
        stream::time(switch.time_ns, 5, out);
        out.raw(" secs");
        legend.iter().for_each(|entry| out.raw(entry));
        out.raw("\n");
    }

    /// The cells of `thread`. If it is new to the map, `legend` gets what they stand for.
    #[inline(always)]
    fn cells(&mut self, thread: Thread<'_>, legend: &mut Vec<String>) -> &[Literal; 2] {
        if thread.serial() >= self.cells.len() {
            self.cells.resize(thread.serial() + 1, None);
        }
        self.cells[thread.serial()].get_or_insert_with(|| {
            let (who, is_idle) = (thread.identity(), thread.serial() == 0);
            let short = if is_idle { ". ".into() } else { short_name(self.named) };
            self.named += usize::from(!is_idle);
            let name = if is_idle { "swapper".into() } else { printable(who.name.unwrap_or(b"?")) };
            legend.push(format!(" {short} => {name}:{}", show::id(who.tid)));
            [' ', '*'].map(|mark| Literal::new(&format!("{:>4}", format!("{mark}{short}"))))
        })
    }

    fn json(&mut self, switch: &Switch<'_>, out: &mut Text) {
        out.raw("{\"time_ns\":");
        out.unsigned(switch.time_ns);
        out.raw(",\"cpu\":");
        out.unsigned(switch.cpu.into());
        if let Some(next) = switch.next {
            out.raw(",");
            self.members.write(next, out, stream::json_members);
        }
        out.raw(",\"running\":[");
        out.separated(",", switch.holders(), |out, holder| {
            match holder.and_then(|holder| holder.identity().tid) {
                Some(tid) => out.unsigned(tid.into()),
                None => out.raw("null"),
            }
        });
        out.raw("]}");
    }
}

/// `A0` to `Z9` as in perf, and then, where perf would start again, `A0a` and so on.
fn short_name(number: usize) -> String {
    let letter = |base: u8, index: usize| char::from(base + (index % 26) as u8);
    let mut name = format!("{}{}", letter(b'A', number), number / 26 % 10);
    let mut rest = number / 260;
    while rest > 0 {
        name.push(letter(b'a', rest - 1));
        rest = (rest - 1) / 26;
    }
    name
}
