//! What any trace can show: its events, its losses, and what it says of itself.

use std::path::Path;

use maud::{Markup, html};
use tracemill::words::{counted, duration, grouped, percent, seconds};
use tracemill::{Activity, printable};

use super::Findings;
use super::chart::{Axis, Chart, round_number};
use super::markup::{framed, legend, message, optional, paragraphs};
use crate::show;

const MAX_NAMES: usize = 10;
/// Of more traces than this, the rest are only named at the top of the page.
const MAX_TRACES: usize = 20;

pub fn file_name(path: &str) -> String {
    printable(
        Path::new(path).file_name().map_or(path.into(), |name| name.to_string_lossy()).as_bytes(),
    )
}

/// The headline and the first screen, where the traces have neither waits nor pauses.
pub fn opening(Findings { activity, infos, explained, .. }: &Findings<'_>) -> (String, Markup) {
    let events = counted(activity.series.iter().map(|series| series.count).sum(), "event");
    let length = activity.span.map(|span| format!(" in {}", duration(span.to_ns - span.from_ns)));
    let events = events + &length.unwrap_or_default();
    let is_whole = activity.losses.is_empty() && infos.iter().all(|info| info.damage.is_empty());
    let body = html! {
        @if let Err(reason) = explained { p.lead { (message(reason)) } }
        (super::coverage(format!("{events}, {}", activity.losses), is_whole))
    };
    ("No verdict: waits for a CPU cannot be measured in this recording.".into(), body)
}

pub fn events_chart(activity: &Activity, size: &str) -> Option<Markup> {
    let Activity { span, stretch_ns, series, gaps, .. } = activity;
    let span = span.filter(|span| span.from_ns < span.to_ns)?;
    let total = |stretch: usize| series.iter().map(|series| series.counts[stretch]).sum::<u64>();
    let totals: Vec<_> = (0..series.first()?.counts.len()).map(total).collect();
    let most = totals.iter().copied().max()?.max(5);
    let mut chart = Chart::over_time(span, Axis::up_to(most as f64, round_number));
    for (stretch, &count) in (0..).zip(&totals) {
        let from_ns = stretch * stretch_ns;
        let tip = format!("{}: {}", seconds(span.from_ns + from_ns), counted(count, "event"));
        chart.column(
            (from_ns as f64, from_ns as f64 + *stretch_ns as f64),
            &[("plain", count as f64)],
            &tip,
        );
    }
    let key = chart.losses(gaps.iter()).then(|| ("lost", "data lost".into()));
    Some(chart.draw(size, &format!("Events in each {}", duration(*stretch_ns)), legend(key)))
}

pub fn section(Findings { infos, activity, .. }: &Findings<'_>, chart: Option<Markup>) -> Markup {
    let total = activity.series.iter().map(|series| series.count).sum::<u64>() as f64;
    let head =
        html! { th { "EVENT" } th.figure { "COUNT" } th.figure { "SHARE" } th { "OVER TIME" } };
    let rows = html! { @for series in activity.series.iter().take(MAX_NAMES) { tr {
        td { (printable(&series.name)) }
        td.figure { (grouped(series.count)) }
        td.figure { (percent(series.count as f64 / total, 1)) }
        td.wide { (sparkline(&series.counts)) }
    } } };
    let more = activity.series.len().checked_sub(MAX_NAMES).filter(|&more| more > 0);
    let more =
        more.map(|more| format!("and {}, in tracemill info", counted(more as u64, "rarer kind")));
    let facts = infos.iter().take(MAX_TRACES).enumerate().map(|(index, info)| {
        // All times are on the first trace's clock.
        let start = activity
            .span
            .filter(|_| index == 0)
            .and_then(|span| info.clock.wall_time(span.from_ns));
        let start = start.map(|start| ("Start", format!("{start:.3}")));
        let facts =
            show::trace_facts(info).into_iter().chain(start).filter(|fact| !fact.1.is_empty());
        html! { dl.facts { @for (label, fact) in facts { dt { (label) } dd { (printable(fact)) } } } }
    });
    html! {
        (optional(chart))
        @if total > 0.0 { (framed(head, rows)) }
        (paragraphs("note", more))
        @for facts in facts { (facts) }
    }
}

fn sparkline(counts: &[u64]) -> Markup {
    const HEIGHT: u64 = 20;
    let most = counts.iter().copied().max().unwrap_or(0).max(1);
    let steps = counts.iter().map(|count| HEIGHT - (count * HEIGHT).div_ceil(most));
    html! {
        svg.spark viewBox={ "0 0 " (counts.len().max(1)) " 20" } preserveAspectRatio="none" aria-hidden="true" {
            path.plain d={ "M0 20" @for step in steps { "V" (step) "h1" } "V20z" } {}
        }
    }
}
