//! Charts that need no script. Shapes are SVG that stretches with the page, and words are HTML
//! laid over it, so they keep their size.

use maud::{Markup, html};
use tracemill::filter::Window;
use tracemill::words::{counted, duration, seconds};
use tracemill::{Gap, Losses};

use super::markup::Coord;

/// Where values go, from 0 to 100, and the labelled ticks.
pub struct Axis {
    from: f64,
    to: f64,
    is_logarithmic: bool,
    ticks: Vec<(f64, String)>,
}

/// No machine has been up for thirty years, so a later time counts from 1970.
const EPOCH_BASED_NS: u64 = 1_000_000_000 * 1_000_000_000;

fn time_of_day(ns: u64) -> Option<jiff::civil::Time> {
    let moment = jiff::Timestamp::from_nanosecond(ns.into()).ok()?;
    Some(jiff::tz::TimeZone::system().to_datetime(moment).time())
}

/// A round step of which about `count` make up `length`.
fn step(length: f64, count: f64) -> f64 {
    let power = 10f64.powf((length / count).log10().floor());
    let steps = [1.0, 2.0, 5.0].map(|digit| digit * power);
    steps.into_iter().find(|step| step * count >= length).unwrap_or(10.0 * power)
}

impl Axis {
    /// From zero to a round number that is at least `most`.
    pub fn up_to(most: f64, label: impl Fn(f64) -> String) -> Self {
        let most = if most > 0.0 { most } else { 1.0 };
        let step = step(most, 5.0);
        let count = (most / step - 1e-9).ceil() as u32;
        let ticks = (0..=count).map(|index| f64::from(index) * step);
        let ticks = ticks.map(|at| (at, if at == 0.0 { "0".into() } else { label(at) })).collect();
        Self { from: 0.0, to: f64::from(count) * step, is_logarithmic: false, ticks }
    }

    /// With a tick at each power of ten.
    pub fn logarithmic(from: f64, to: f64, label: impl Fn(u64) -> String) -> Self {
        let powers = (0..20).map(|power| 10u64.pow(power));
        let powers = powers.filter(|&at| (from..=to).contains(&(at as f64)));
        Self {
            from,
            to,
            is_logarithmic: true,
            ticks: powers.map(|at| (at as f64, label(at))).collect(),
        }
    }

    /// Nanoseconds from the start of `span`, labelled as `--from` takes them.
    fn time(span: Window) -> Self {
        let length_ns = (span.to_ns - span.from_ns).max(1);
        let digits = seconds(span.to_ns).len();
        let step_ns = (step(length_ns as f64, if digits > 12 { 6.0 } else { 10.0 }) as u64).max(1);
        let decimals = 9usize.saturating_sub(step_ns.ilog10() as usize);
        let label = |ns: u64| {
            if span.from_ns >= EPOCH_BASED_NS
                && let Some(of_day) = time_of_day(ns)
            {
                return format!("{of_day:.decimals$}");
            }
            let fraction = format!(".{:09}", ns % 1_000_000_000);
            format!("{}{} s", ns / 1_000_000_000, &fraction[..decimals + decimals.min(1)])
        };
        let ticks =
            (span.from_ns.div_ceil(step_ns)..=span.to_ns / step_ns).map(|tick| tick * step_ns);
        let ticks = ticks.map(|ns| ((ns - span.from_ns) as f64, label(ns))).collect();
        Self { from: 0.0, to: length_ns as f64, is_logarithmic: false, ticks }
    }

    pub fn place(&self, value: f64) -> f64 {
        let share = match self.is_logarithmic {
            true => (value / self.from).ln() / (self.to / self.from).ln(),
            false => (value - self.from) / (self.to - self.from),
        };
        100.0 * share.clamp(0.0, 1.0)
    }
}

pub struct Chart {
    pub x: Axis,
    pub y: Axis,
    start_ns: u64,
    shapes: Vec<Markup>,
    overlays: Vec<Markup>,
}

impl Chart {
    pub fn new(x: Axis, y: Axis) -> Self {
        Self { x, y, start_ns: 0, shapes: Vec::new(), overlays: Vec::new() }
    }

    pub fn over_time(span: Window, y: Axis) -> Self {
        Self { start_ns: span.from_ns, ..Self::new(Axis::time(span), y) }
    }

    /// A time as a value of the horizontal axis.
    pub fn at(&self, time_ns: u64) -> f64 {
        time_ns.saturating_sub(self.start_ns) as f64
    }

    /// Stacks `parts` between two values of the horizontal axis. Pointing at them shows `tip`.
    pub fn column(&mut self, (from, to): (f64, f64), parts: &[(&str, f64)], tip: &str) {
        const THINNEST: f64 = 0.15;
        let left = self.x.place(from).min(100.0 - THINNEST);
        let (width, mut sum) = ((self.x.place(to) - left).max(THINNEST), 0.0);
        let (left, width) = (Coord(left), Coord(width + 0.01));
        let part = |&(class, value): &(&str, f64)| {
            let bottom = self.y.place(sum);
            sum += value;
            let top = self.y.place(sum).max(bottom + 0.4);
            let (bottom, top) = (Coord(100.0 - bottom), Coord(100.0 - top));
            html! {
                path class=(class) d={ "M" (left) " " (bottom) "h" (width) "V" (top) "h-" (width) "z" } {}
            }
        };
        let paths: Vec<_> = parts.iter().filter(|part| part.1 > 0.0).map(part).collect();
        if !paths.is_empty() {
            self.shapes.push(html! { g { title { (tip) } @for path in paths { (path) } } });
        }
    }

    pub fn line(&mut self, points: impl Iterator<Item = (f64, f64)>) {
        let points = points.map(|(x, y)| (Coord(self.x.place(x)), Coord(100.0 - self.y.place(y))));
        self.shapes
            .push(html! { polyline points={ @for (x, y) in points { (x) "," (y) " " } } {} });
    }

    /// A dashed upright line with a label.
    pub fn rule(&mut self, x: f64, label: &str, is_leftward: bool) {
        let left = self.x.place(x);
        let side = if left > 85.0 || is_leftward && left > 15.0 { "left" } else { "right" };
        self.overlays
            .push(html! { .rule.(side) style={ "left:" (Coord(left)) "%" } { span { (label) } } });
    }

    pub fn dot(&mut self, (x, y): (f64, f64), label: &str) {
        let (left, bottom) = (self.x.place(x), self.y.place(y));
        let side = if left > 25.0 { "left" } else { "right" };
        self.overlays.push(html! {
            .dot.(side) style={ "left:" (Coord(left)) "%;bottom:" (Coord(bottom)) "%" } { span { (label) } }
        });
    }

    /// Something that stands on the top edge.
    pub fn pin(&mut self, x: f64, pin: Markup) {
        self.overlays.push(html! { .pin style={ "left:" (Coord(self.x.place(x))) "%" } { (pin) } });
    }

    /// Hatches the times of `gaps`. Says whether any is on the chart.
    pub fn losses<'a>(&mut self, gaps: impl Iterator<Item = &'a Gap>) -> bool {
        /// Closer than this, two would look like one.
        const CLOSEST: f64 = 0.2;
        let is_shown =
            |gap: &&Gap| gap.loss.to_ns >= self.start_ns && self.at(gap.loss.from_ns) <= self.x.to;
        let place = |time_ns| self.x.place(self.at(time_ns));
        let hatch = |gap: &Gap| (place(gap.loss.from_ns), place(gap.loss.to_ns), *gap);
        let mut hatches: Vec<_> = gaps.filter(is_shown).map(hatch).collect();
        hatches.sort_by(|a, b| a.0.total_cmp(&b.0));
        hatches.dedup_by(|next, (_, right, gap)| {
            let is_close = next.0 < *right + CLOSEST;
            if is_close {
                (*right, gap.losses) = (right.max(next.1), gap.losses + next.2.losses);
                gap.loss.cpu = gap.loss.cpu.filter(|&cpu| next.2.loss.cpu == Some(cpu));
            }
            is_close
        });
        self.overlays.push(html! { @for (left, right, gap) in &hatches {
            .lost style={ "left:" (Coord(*left)) "%;width:" (Coord(right - left)) "%" } title=(lost(gap)) {}
        } });
        !hatches.is_empty()
    }

    /// `title` says what is drawn, and `class` how large.
    pub fn draw(self, class: &str, title: &str, legend: Markup) -> Markup {
        html! { figure class=(class) {
            figcaption { b { (title) } (legend) }
            .plot {
                @for (at, label) in &self.y.ticks {
                    .level style={ "bottom:" (Coord(self.y.place(*at))) "%" } { span { (label) } }
                }
                svg viewBox="0 0 100 100" preserveAspectRatio="none" role="img" aria-label=(title) {
                    @for shape in self.shapes { (shape) }
                }
                @for overlay in self.overlays { (overlay) }
                @for (at, label) in &self.x.ticks {
                    span.tick style={ "left:" (Coord(self.x.place(*at))) "%" } { (label) }
                }
            }
        } }
    }
}

/// What was lost in `gap`.
pub fn lost(gap: &Gap) -> String {
    let mut sum = Losses::default();
    sum.add(&gap.loss);
    let what = if gap.losses == 1 {
        sum.to_string()
    } else {
        format!("events lost in {}", counted(gap.losses, "place"))
    };
    gap.loss.cpu.map_or(what.clone(), |cpu| format!("{what} on CPU {cpu}"))
}

/// A round length of time, without the zeros that say nothing.
pub fn round_duration(ns: u64) -> String {
    duration(ns).replace(".00 ", " ").replace(".0 ", " ")
}

/// A round number, with no more decimals than it needs.
pub fn round_number(number: f64) -> String {
    match number {
        1000.0.. => tracemill::words::grouped(number.round() as u64),
        _ => format!("{number:.9}").trim_end_matches('0').trim_end_matches('.').into(),
    }
}
