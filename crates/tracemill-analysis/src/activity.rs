//! When a trace's events happened, and where data is missing. Its size does not grow with the trace.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use tracemill_model::filter::{Selection, Window};
use tracemill_model::{Event, Item, Loss, Losses, PerType, Result, Trace, View};

/// Between half this many stretches and all of them are used, since their length only doubles.
const STRETCHES: usize = 256;
const MAX_GAPS: usize = 4096;

/// The events of each name, and the losses, over time.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Activity {
    /// From the first event that has a time to the last.
    pub span: Option<Window>,
    /// The length of each stretch. The first starts with `span`.
    pub stretch_ns: u64,
    /// The commonest first.
    pub series: Vec<Series>,
    /// The sum of the losses.
    pub losses: Losses,
    /// Where they are.
    pub gaps: Vec<Gap>,
}

/// The events of one name.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Series {
    /// The name.
    pub name: String,
    /// How many there are, those with no time included.
    pub count: u64,
    /// How many there are in each stretch.
    pub counts: Vec<u64>,
}

/// A loss; or several that are close together, in a trace that has thousands.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Gap {
    /// From the start of the first to the end of the last. It has a count only if it is one loss.
    pub loss: Loss,
    /// How many losses it stands for.
    pub losses: u64,
    /// Whether it is in what a program says of itself, and so no loss of the kernel's.
    pub is_programs: bool,
}

impl Gap {
    /// Whether switches may be among what is missing.
    pub fn hides_switches(&self) -> bool {
        !self.is_programs && !self.loss.spares_switches
    }

    /// Only gaps of one kind are joined.
    fn kind(&self) -> impl Ord + use<> {
        (self.is_programs, self.hides_switches(), self.loss.cpu)
    }
}

impl Activity {
    /// Reads `trace` from its start. Of `selection`, only the times and the CPUs count.
    pub fn of(trace: &mut Trace, selection: &Selection) -> Result<Self> {
        trace.rewind()?;
        let window = selection.window(trace.start_ns()?, trace.infos())?;
        let is_program: Vec<_> =
            trace.infos().iter().map(|info| info.view == View::Program).collect();
        let (mut activity, mut tally) = (Self::default(), Tally::default());
        let (mut closeness_ns, mut last_ns) = (0, None);
        for batch in &mut *trace {
            let batch = batch?;
            last_ns = last_ns.max(batch.last_ns());
            let has_cpu = |cpu: Option<u32>| cpu.is_none() || selection.has_cpu(cpu);
            let is_chosen = |event: &Event<'_>| {
                !event.event_type().auxiliary
                    && (is_program[event.trace()] || selection.has_cpu(event.cpu()))
                    && event.time_ns().is_none_or(|time_ns| window.contains(time_ns))
            };
            let is_near = |loss: &Loss| {
                has_cpu(loss.cpu) && loss.from_ns <= window.to_ns && loss.to_ns >= window.from_ns
            };
            for (block, item) in batch.items_with_blocks() {
                match item {
                    Item::Event(event) if is_chosen(&event) => tally.add(&event),
                    Item::Loss(loss) if is_near(&loss) => {
                        let is_programs = is_program[batch.block(block).0];
                        activity.losses.add(&loss);
                        activity.gaps.push(Gap { loss, losses: 1, is_programs });
                        thin_out(&mut activity.gaps, &mut closeness_ns);
                    }
                    _ => {}
                }
            }
        }
        last_ns.map_or(Ok(()), |last_ns| window.check_reached(last_ns))?;
        let used = tally.span.map_or(0, |span| ((span.to_ns - span.from_ns) >> tally.shift) + 1);
        let mut series = tally.series;
        series.iter_mut().for_each(|series| series.counts.truncate(used as usize));
        series.sort_by(|a, b| (Reverse(a.count), &a.name).cmp(&(Reverse(b.count), &b.name)));
        Ok(Self { span: tally.span, stretch_ns: 1 << tally.shift, series, ..activity })
    }
}

#[derive(Default)]
struct Tally {
    span: Option<Window>,
    /// A stretch is two to this power nanoseconds long.
    shift: u32,
    series: Vec<Series>,
    by_type: PerType<usize>,
    by_name: BTreeMap<String, usize>,
}

impl Tally {
    #[inline(always)]
    fn add(&mut self, event: &Event<'_>) {
        let index = *self.by_type.get(event, |event_type| {
            *self.by_name.entry(event_type.name.clone()).or_insert_with_key(|name| {
                self.series.push(Series {
                    name: name.clone(),
                    count: 0,
                    counts: vec![0; STRETCHES],
                });
                self.series.len() - 1
            })
        });
        self.series[index].count += 1;
        let Some(time_ns) = event.time_ns() else { return };
        let span = self.span.get_or_insert(Window { from_ns: time_ns, to_ns: time_ns });
        span.to_ns = span.to_ns.max(time_ns);
        let elapsed_ns = time_ns.saturating_sub(span.from_ns);
        while elapsed_ns >> self.shift >= STRETCHES as u64 {
            self.double();
        }
        self.series[index].counts[(elapsed_ns >> self.shift) as usize] += 1;
    }

    #[cold]
    fn double(&mut self) {
        self.shift += 1;
        for Series { counts, .. } in &mut self.series {
            *counts = counts.chunks(2).map(|pair| pair.iter().sum()).collect();
            counts.resize(STRETCHES, 0);
        }
    }
}

/// If there are too many gaps, joins those that are closest until half are left.
fn thin_out(gaps: &mut Vec<Gap>, closeness_ns: &mut u64) {
    if gaps.len() < MAX_GAPS {
        return;
    }
    while gaps.len() > MAX_GAPS / 2 {
        if *closeness_ns == u64::MAX {
            // Nothing is left to join but different CPUs.
            gaps.iter_mut().for_each(|gap| gap.loss.cpu = None);
        }
        *closeness_ns = closeness_ns.saturating_mul(2).max(1);
        gaps.sort_by_key(|gap| (gap.kind(), gap.loss.from_ns));
        gaps.dedup_by(|next, gap| {
            let is_close = gap.kind() == next.kind()
                && next.loss.from_ns.saturating_sub(gap.loss.to_ns) <= *closeness_ns;
            if is_close {
                gap.loss =
                    Loss { to_ns: gap.loss.to_ns.max(next.loss.to_ns), count: None, ..gap.loss };
                gap.losses += next.losses;
            }
            is_close
        });
    }
    *closeness_ns /= 4;
}
