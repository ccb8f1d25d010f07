//! The section about GC pauses.

use maud::{Markup, html};
use tracemill::filter::Window;
use tracemill::pauses::{Pause, Pauses};
use tracemill::sched::explain::{Gc, GcCause};
use tracemill::words::{counted, grouped, percent, seconds};

use super::Findings;
use super::chart::{Axis, Chart, round_duration};
use super::markup::{legend, message, optional, paragraphs, table, tiles};
use super::waits::Waits;
use crate::show::{self, gc, pauses};

/// Of the pauses that start within one of this many columns, the longest is drawn.
const COLUMNS: u64 = 600;
const MAX_ROWS: usize = 12;

/// Eight to a power of ten, from 0.1 ms to a day.
pub fn curve_windows_ns() -> Vec<u64> {
    (40..112).map(|step| 10f64.powf(f64::from(step) / 8.0).round() as u64).collect()
}

/// The headline and the first screen, where the traces show nothing of the scheduler.
pub fn opening(report: &Pauses, findings: &Findings<'_>) -> (String, Markup) {
    let mut lines = pauses::verdict(report).into_iter();
    let headline = lines.next().unwrap_or_else(|| format!("{}.", pauses::total(report)));
    let is_whole = report.complete && report.losses.is_empty();
    let body = html! {
        (paragraphs("lead", lines))
        p.next { b { "Next" } " " @if let Err(reason) = &findings.explained { (message(reason)) } }
        (super::coverage(pauses::summary(report), is_whole))
        (figures(report)) (over_time(report, findings, "tall"))
    };
    (headline, body)
}

pub fn section(findings: &Findings<'_>, waits: Option<&Waits<'_>>) -> Option<Markup> {
    let report = match findings.pauses.as_ref()? {
        Ok(report) if !report.counted().is_empty() => report,
        Ok(report) => {
            return Some(paragraphs(
                "",
                [pauses::summary(report)].into_iter().chain(pauses::notes(report)),
            ));
        }
        Err(reason) => return Some(html! { p { (message(reason)) } }),
    };
    let (title, others) = pauses::beside(report);
    Some(html! {
        // Beside a kernel's trace, the first screen is about waits.
        @if let Some(Waits { report: explained, words, .. }) = waits {
            @if let Some(gc) = &explained.gc { (split(gc, |time_ns| words.time(time_ns))) }
            (paragraphs("", gc::reason(explained)))
            h3 { "By the JVM's recording alone" }
            (paragraphs("", pauses::verdict(report).into_iter().chain([pauses::summary(report)])))
            (over_time(report, findings, "short"))
        }
        (paragraphs("note", pauses::notes(report)))
        (optional(curve(report)))
        (table(&pauses::lengths("KIND", &report.kinds[..report.kinds.len().min(MAX_ROWS)]), |_| ""))
        (table(&pauses::lengths(title, &others), |_| ""))
    })
}

/// What the kernel's trace says the pauses went to.
fn split(report: &Gc, time: impl Fn(u64) -> String) -> Markup {
    let causes = table(&gc::causes(report), |share| match share.cause {
        GcCause::Lost(cause) => cause.name(),
        GcCause::Running | GcCause::Blocked => "plain",
    });
    html! {
        p { (gc::headline(report, &time)) }
        (paragraphs("note", gc::extent(report)))
        (causes)
        (paragraphs("", gc::worker_waits(report).into_iter().chain(gc::idle_elsewhere(report))))
        h3 { "Longest pauses" }
        ul { @for one in &report.worst { li { (gc::split_pause(one, &time)) } } }
    }
}

fn figures(report: &Pauses) -> Markup {
    let mmu = |ns| report.mmu.iter().find(|point| point.window_ns == ns)?.utilization;
    let mmu = |ns| show::or_absent(mmu(ns), |share| percent(share, 0));
    tiles([
        (&*format!("{}s", pauses::noun(report)), grouped(report.counted().len() as u64)),
        ("paused", show::time(report.pause_ns)),
        ("longest", show::time(report.counted().iter().map(|pause| pause.duration_ns).max())),
        ("MMU at 100 ms", mmu(100_000_000)),
        ("MMU at 1 s", mmu(1_000_000_000)),
    ])
}

fn over_time(report: &Pauses, findings: &Findings<'_>, size: &str) -> Markup {
    let span = Window { from_ns: report.from_ns, to_ns: report.to_ns };
    let longest_ns = report.counted().iter().map(|pause| pause.duration_ns).max().unwrap_or(0);
    let y = Axis::up_to(longest_ns as f64, |ns| round_duration(ns.round() as u64));
    let mut chart = Chart::over_time(span, y);
    let column = |pause: &Pause| {
        pause.start_ns.saturating_sub(span.from_ns) / ((span.to_ns - span.from_ns) / COLUMNS + 1)
    };
    for together in report.counted().chunk_by(|a, b| column(a) == column(b)) {
        let Some(pause) = together.iter().max_by_key(|pause| pause.duration_ns) else { continue };
        let mut tip = format!("{}: {}", seconds(pause.start_ns), pauses::described(pause, " "));
        if together.len() > 1 {
            tip += &format!(
                "\nthe longest of {}",
                counted(together.len() as u64, pauses::noun(report))
            );
        }
        let edges = (chart.at(pause.start_ns), chart.at(pause.end_ns()));
        chart.column(edges, &[("self", pause.duration_ns as f64)], &tip);
    }
    let has_losses = chart.losses(
        findings.activity.gaps.iter().filter(|gap| gap.is_programs && !gap.loss.spares_switches),
    );
    chart.draw(
        size,
        &format!("Length of each {}", pauses::noun(report)),
        legend(has_losses.then(|| ("lost", "data lost".into()))),
    )
}

fn curve(report: &Pauses) -> Option<Markup> {
    let point =
        |point: &tracemill::pauses::Point| Some((point.window_ns as f64, point.utilization?));
    let points: Vec<_> = report.mmu.iter().filter_map(point).collect();
    // A few are enough of the windows that a single pause fills.
    let zeros = points.iter().take_while(|point| point.1 == 0.0).count();
    let points = &points[zeros.saturating_sub(12)..];
    let [(from, _), .., (to, _)] = points[..] else { return None };
    let y = Axis::up_to(1.0, |share| percent((share * 100.0).round() / 100.0, 0));
    let mut chart = Chart::new(Axis::logarithmic(from, to, round_duration), y);
    chart.line(points.iter().copied());
    if let Some(goal) = report.goal.as_ref().map(|goal| goal.goal) {
        let slice = goal.time_slice_ns as f64;
        if (from..=to).contains(&slice) {
            chart.dot(
                (slice, 1.0 - goal.max_gc_time_ns as f64 / slice),
                &format!("goal: at most {goal}"),
            );
        }
    }
    let words = "the least share of any window of this length that was left to the program";
    Some(chart.draw("tall", "Minimum mutator utilisation (MMU)", html! { span { (words) } }))
}
