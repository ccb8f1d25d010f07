//! `tracemill sched timehist`

use std::io::{self, Write};
use std::sync::Arc;

use clap::Args;
use serde::Serialize;
use tracemill::output::{Literal, Text};
use tracemill::sched::{self, Coverage, Moment, RunRow, RunSummary, StackNames, Switch, Thread};
use tracemill::{Error, Result, printable};

use crate::flags::{Names, Selection, Traces};
use crate::outcome::Outcome;
use crate::show::stream::{self, Stream, ThreadTexts};
use crate::show::{self, Table};

const HEADER: &str = "           time    cpu  task name                       wait time  sch delay   run time  state  woken by
                        [tid/pid]                          (msec)     (msec)     (msec)
--------------- ------  ------------------------------  ---------  ---------  ---------  -----  --------
";

#[derive(Args)]
#[command(
    after_help = "Example:\n  tracemill sched timehist perf.data --tid 140 --from 8.32 --to 8.41"
)]
pub struct Flags {
    #[command(flatten)]
    traces: Traces,
    /// Show only a summary of each thread's runs
    #[arg(short, long)]
    summary: bool,
    /// Show the summary after the lines
    #[arg(short = 'S', long, conflicts_with = "summary")]
    with_summary: bool,
    /// Show this many frames of the stack in which a thread goes to sleep; JSON has them all
    #[arg(long, value_name = "N", default_value_t = 5)]
    max_stack: usize,
    /// Write JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    names: Names,
}

#[derive(Serialize)]
struct Summary {
    summary: Vec<RunRow>,
    /// For each CPU.
    idle_ns: Vec<u64>,
}

struct Lines<'a> {
    tasks: ThreadTexts,
    wakers: ThreadTexts,
    names: StackNames<'a>,
    max_stack: usize,
    /// The text of each stack that has been shown.
    stacks: Vec<Option<Literal>>,
}

pub fn run(flags: Flags, outcome: &mut Outcome) -> Result<()> {
    let (symbols, symfs) = (flags.names.kallsyms()?, flags.names.symfs()?);
    let (names, (tasks, wakers, stacks)) =
        (StackNames::new(&symbols, symfs.as_deref()), Default::default());
    let mut lines = Lines { tasks, wakers, names, max_stack: flags.max_stack, stacks };
    let mut stream = Stream::new(flags.json, HEADER);
    let mut runs = (flags.summary || flags.with_summary).then(RunSummary::default);
    let coverage = sched::each_switch(
        outcome.open(&flags.traces, false)?,
        &flags.selection.into(),
        |moment| match moment {
            Moment::Switch(switch) => {
                let Some(prev) = switch.prev.filter(|&prev| switch.is_chosen(prev)) else {
                    return Ok(());
                };
                runs.iter_mut().for_each(|runs| runs.add(switch));
                match (flags.summary, flags.json) {
                    (true, _) => {}
                    (_, true) => lines.json(switch, prev, stream.begin_row()?),
                    (_, false) => lines.text(switch, prev, stream.begin_row()?),
                }
                Ok(())
            }
            Moment::Loss(loss) if !flags.summary => stream.loss(loss),
            Moment::Loss(_) => Ok(()),
        },
    );
    let summary =
        runs.map(|runs| Summary { summary: runs.rows(), idle_ns: runs.idle_ns().to_vec() });
    let is_empty = stream.is_empty() && !flags.summary;
    let coverage = stream.finish(coverage, &summary)?;
    show::stream_notes(&coverage, is_empty);
    match summary.filter(|_| !flags.json) {
        Some(summary) => {
            show_summary(&summary, &coverage, &mut io::BufWriter::new(io::stdout().lock()))
                .map_err(Error::Output)
        }
        None => Ok(()),
    }
}

impl Lines<'_> {
    /// Appends what `lay_out` makes of the frames of `switch`, if it has any.
    #[inline(always)]
    fn stack(
        &mut self,
        switch: &Switch<'_>,
        out: &mut Text,
        lay_out: impl FnOnce((&[Arc<str>], usize), &mut Text),
    ) {
        let Some(stack) = switch.stack else { return };
        if let Some(Some(text)) = self.stacks.get(stack) {
            return out.literal(text);
        }
        let start = out.position();
        lay_out(self.names.frames(switch), out);
        self.stacks.resize(self.stacks.len().max(stack + 1), None);
        self.stacks[stack] = Some(out.literal_from(start));
    }

    #[inline(always)]
    fn text(&mut self, switch: &Switch<'_>, prev: Thread<'_>, out: &mut Text) {
        stream::time(switch.time_ns, 8, out);
        out.raw(" [");
        match switch.cpu {
            Some(cpu) => out.zero_padded(cpu.into(), 4),
            None => out.raw("   -"),
        }
        out.raw("]  ");
        self.tasks.write(prev, out, |prev, out| {
            out.display(format_args!("{:<30}", task(prev, "<idle>")))
        });
        for ns in [switch.off_ns, switch.delay_ns, switch.run_ns] {
            let Some(ns) = ns else {
                out.raw("          -");
                continue;
            };
            out.raw(" ");
            out.space_padded(ns / 1_000_000, 6);
            out.raw(".");
            out.zero_padded(ns / 1000 % 1000, 3);
        }
        out.raw("      ");
        out.text(&[if prev.serial() == 0 { b'I' } else { switch.state }]);
        if let Some(waker) = switch.waker {
            self.wakers.write(waker, out, |waker, out| {
                out.display(format_args!("  {}", task(waker, "<interrupt>")))
            });
        }
        let most = self.max_stack;
        self.stack(switch, out, |stack, out| calls(stack, most, out));
        out.raw("\n");
    }

    #[inline(always)]
    fn json(&mut self, switch: &Switch<'_>, prev: Thread<'_>, out: &mut Text) {
        out.raw("{\"time_ns\":");
        out.unsigned(switch.time_ns);
        out.raw(",\"cpu\":");
        out.json_number(switch.cpu);
        out.raw(",");
        self.tasks.write(prev, out, stream::json_members);
        for (key, ns) in [
            (",\"wait_ns\":", switch.off_ns),
            (",\"delay_ns\":", switch.delay_ns),
            (",\"run_ns\":", switch.run_ns),
        ] {
            out.raw(key);
            out.json_number(ns);
        }
        out.raw(",\"state\":");
        out.json_string(&[switch.state]);
        self.stack(switch, out, |(frames, _), out| {
            out.raw(",\"frames\":[");
            out.separated(",", frames.iter(), |out, frame| out.json_string(frame.as_bytes()));
            out.raw("]");
        });
        match switch.waker {
            Some(waker) if waker.serial() == 0 => out.raw(
                ",\"waker\":{\"tid\":null,\"pid\":null,\"name\":\"<interrupt>\",\"cgroup\":null}}",
            ),
            Some(waker) => {
                out.raw(",\"waker\":{");
                self.tasks.write(waker, out, stream::json_members);
                out.raw("}}");
            }
            None => out.raw(",\"waker\":null}"),
        }
    }
}

/// Up to `most` frames. If some must go, the program's own come before all but one of the kernel's.
fn calls((frames, kernel): (&[Arc<str>], usize), most: usize, out: &mut Text) {
    let (kernel, user) = frames.split_at(kernel);
    let shown = most.saturating_sub(user.len()).max(1).min(most).min(kernel.len());
    let rest = &user[..user.len().min(most - shown)];
    let gap = (shown < kernel.len() && !rest.is_empty()).then_some("...");
    let names =
        kernel[..shown].iter().map(|it| &**it).chain(gap).chain(rest.iter().map(|it| &**it));
    for (index, name) in names.enumerate() {
        out.raw(if index == 0 { "  " } else { " <- " });
        out.text(name.as_bytes());
    }
}

/// `name[tid/pid]`, or `idle` for the idle task.
fn task(thread: Thread<'_>, idle: &str) -> String {
    let who = thread.identity();
    if thread.serial() == 0 {
        idle.into()
    } else {
        with_ids(&printable(who.name.unwrap_or(b"?")), who.tid, who.pid)
    }
}

fn with_ids(name: &str, tid: Option<u32>, pid: Option<u32>) -> String {
    let process = pid.filter(|_| pid != tid).map(|pid| format!("/{pid}")).unwrap_or_default();
    format!("{name}[{}{process}]", show::id(tid))
}

fn show_summary(summary: &Summary, coverage: &Coverage, out: &mut impl Write) -> io::Result<()> {
    let ms = |ns: u64| format!("{:.3}", ns as f64 / 1e6);
    let mut table = Table::new(&summary.summary);
    table
        .right("comm", |row| {
            with_ids(&show::name(row.group.name.as_deref()), row.group.tid, row.group.pid)
        })
        .right("sched-in", |row| row.runs.to_string())
        .right("run-time", |row| ms(row.run_ns))
        .right("min-run", |row| ms(row.min_run_ns))
        .right("avg-run", |row| ms(row.run_ns / row.runs))
        .right("max-run", |row| ms(row.max_run_ns))
        .right("stddev", |row| ms(row.deviation_ns))
        .right("migrations", |row| show::or_absent(row.migrations, |count| count.to_string()));
    write!(
        out,
        "\nRuntime summary (whole runs, in msec): {}\n{table}",
        show::coverage(coverage, 0)
    )?;
    for (index, (cpu, &idle_ns)) in
        summary.idle_ns.iter().enumerate().filter(|&(_, &idle_ns)| idle_ns > 0).enumerate()
    {
        let share = 100.0 * idle_ns as f64 / coverage.duration_ns().max(1) as f64;
        writeln!(
            out,
            "{}    CPU {cpu:>2} idle for {:>10}  msec  ({share:6.2}%)",
            if index == 0 { "\nIdle stats:\n" } else { "" },
            ms(idle_ns)
        )?;
    }
    let (runs, run_ns) = summary
        .summary
        .iter()
        .fold((0, 0u64), |(runs, ns), row| (runs + row.runs, ns.saturating_add(row.run_ns)));
    if runs == 0 && (coverage.absent.run_time.is_some() || !coverage.is_whole()) {
        writeln!(out, "No whole run is known.")?;
        return out.flush();
    }
    writeln!(out, "\n    Total number of unique tasks: {}", summary.summary.len())?;
    writeln!(
        out,
        "            Total number of runs: {runs}\n           Total run time (msec): {}",
        ms(run_ns)
    )?;
    out.flush()
}
