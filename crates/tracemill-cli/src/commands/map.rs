//! `tracemill sched map`

use std::ops::Range;

use clap::Args;
use tracemill::output::Text;
use tracemill::sched::{self, Moment, Switch, Thread};
use tracemill::{Result, filter, printable};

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
    /// The cells of the latest line, end to end, with no mark. Few change from one line to the next.
    cells: String,
    columns: Vec<Column>,
    /// By serial number: a thread's cell.
    known: Vec<Option<Box<str>>>,
    named: usize,
    members: ThreadTexts,
}

/// A CPU's part of [`Map::cells`]. It is empty unless the CPU is chosen.
struct Column {
    /// The serial number of the thread that it shows.
    shown: Option<usize>,
    end: usize,
}

const UNKNOWN: &str = "    ";

pub fn run(flags: Flags, outcome: &mut Outcome) -> Result<()> {
    let (selection, trace) = (flags.selection.into(), outcome.open(&flags.traces, false)?);
    let cpus =
        trace.infos().iter().filter_map(|info| info.machine.cpus).max().unwrap_or(0).min(8192)
            as usize;
    let (cells, columns, known, named, members) = Default::default();
    let mut map = Map { selection: &selection, cpus, cells, columns, known, named, members };
    let mut stream = Stream::new(flags.json, "");
    let coverage = sched::each_switch(trace, &selection, |moment| match moment {
        Moment::Switch(switch @ &Switch { cpu: Some(cpu), .. })
            if [switch.next, switch.prev]
                .into_iter()
                .flatten()
                .any(|thread| switch.is_chosen(thread)) =>
        {
            let out = stream.begin_row()?;
            if flags.json {
                map.json(switch, cpu, out)
            } else {
                map.line(switch, cpu as usize, out)
            }
            Ok(())
        }
        Moment::Switch(_) => Ok(()),
        Moment::Loss(loss) => stream.loss(loss),
    });
    let coverage = coverage.and_then(|coverage| coverage.require_cpus().map(|()| coverage));
    let is_empty = stream.is_empty();
    stream.finish(coverage, ()).map(|coverage| show::stream_notes(&coverage, is_empty))
}

impl Map<'_> {
    #[inline(always)]
    fn line(&mut self, switch: &Switch<'_>, own: usize, out: &mut Text) {
        let (mut legend, mut holders) = (Vec::new(), switch.holders());
        let cpus = self.cpus.max(holders.size_hint().0).max(own + 1);
        for cpu in self.columns.len()..cpus {
            self.cells += if self.selection.has_cpu(Some(cpu as u32)) { UNKNOWN } else { "" };
            self.columns.push(Column { shown: None, end: self.cells.len() });
        }
        for cpu in 0..self.columns.len() {
            let holder = holders.next().flatten();
            let thread = if cpu == own { switch.next } else { holder };
            if self.columns[cpu].shown != thread.map(|thread| thread.serial()) {
                self.show(cpu, thread, &mut legend);
            }
        }
        let Range { start, end } = self.place(own);
        let (mark, at) = match self.cells[start..end].bytes().position(|byte| byte != b' ') {
            Some(name) => ("*", start + name - 1),
            None => ("*?", start + 1),
        };
        for part in [" ", &self.cells[..at], mark, &self.cells[at + mark.len()..]] {
            out.raw(part);
        }
        out.raw("  ");
        stream::time(switch.time_ns, 5, out);
        out.raw(" secs");
        legend.iter().for_each(|entry| out.raw(entry));
        out.raw("\n");
    }

    fn place(&self, cpu: usize) -> Range<usize> {
        cpu.checked_sub(1).map_or(0, |before| self.columns[before].end)..self.columns[cpu].end
    }

    /// Puts `thread` in the column of `cpu`. If it is new to the map, `legend` gets its name.
    #[inline(never)]
    fn show(&mut self, cpu: usize, thread: Option<Thread<'_>>, legend: &mut Vec<String>) {
        self.columns[cpu].shown = thread.map(|thread| thread.serial());
        let place = self.place(cpu);
        if place.is_empty() {
            return;
        }
        let cell = thread.map_or(UNKNOWN, |thread| {
            self.known.resize(self.known.len().max(thread.serial() + 1), None);
            self.known[thread.serial()].get_or_insert_with(|| {
                let (who, is_idle) = (thread.identity(), thread.serial() == 0);
                let short = if is_idle { ". ".into() } else { short_name(self.named) };
                self.named += usize::from(!is_idle);
                let name =
                    if is_idle { "swapper".into() } else { printable(who.name.unwrap_or(b"?")) };
                legend.push(format!(" {short} => {name}:{}", show::id(who.tid)));
                format!(" {short:>3}").into()
            })
        });
        if cell.len() != place.len() {
            let later = self.columns[cpu..].iter_mut();
            later.for_each(|column| column.end = column.end + cell.len() - place.len());
        }
        self.cells.replace_range(place, cell);
    }

    fn json(&mut self, switch: &Switch<'_>, cpu: u32, out: &mut Text) {
        out.raw("{\"time_ns\":");
        out.unsigned(switch.time_ns);
        out.raw(",\"cpu\":");
        out.unsigned(cpu.into());
        if let Some(next) = switch.next {
            out.raw(",");
            self.members.write(next, out, stream::json_members);
        }
        out.raw(",\"running\":[");
        out.separated(",", switch.holders(), |out, holder| {
            out.json_number(holder.and_then(|holder| holder.identity().tid))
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
