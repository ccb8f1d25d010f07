//! The page of `report`. Its sentences and most of its tables are those of the text reports.

mod blocked;
mod chart;
mod markup;
mod pauses;
mod recording;
mod timeline;
mod waits;

use maud::{Markup, PreEscaped, html};
use tracemill::pauses::Pauses;
use tracemill::sched::Top;
use tracemill::sched::explain::{Exhibits, Explanation};
use tracemill::{Activity, TraceInfo, printable};

use self::markup::{optional, paragraphs, table};
pub use self::pauses::curve_windows_ns;
use self::waits::Waits;
use crate::flags::Question;
use crate::show::{self, Wording};

/// How every page begins.
pub const START: &str = "<!doctype html><html lang=en><meta name=generator content=tracemill>";

/// The page fetches nothing.
const POLICY: &str =
    "default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'unsafe-inline'";

/// All that a page shows. An `Err` says why the traces do not support a part.
pub struct Findings<'a> {
    pub question: &'a Question,
    pub infos: Vec<TraceInfo>,
    pub activity: Activity,
    pub explained: Result<(Explanation, Exhibits), String>,
    /// The threads that ran most, in a trace that cannot show waits.
    pub top: Option<Top>,
    /// `None` unless a trace is a program's own.
    pub pauses: Option<Result<Pauses, String>>,
}

pub fn page(findings: &Findings<'_>) -> String {
    let Findings { question, infos, activity, explained, top, pauses } = findings;
    let waits = explained.as_ref().ok().map(|(report, exhibits)| Waits {
        report,
        exhibits,
        gaps: &activity.gaps,
        words: Wording { question, clock: &infos[0].clock, coverage: &report.coverage },
    });
    let (waits, known_pauses) = (waits.as_ref(), pauses.as_ref().and_then(|of| of.as_ref().ok()));
    let has_waits = waits.is_some_and(|waits| waits.report.victim.wait_ns.is_some());
    let has_pauses = known_pauses.is_some_and(|pauses| !pauses.pauses.is_empty());

    let (headline, opening) = match (waits, known_pauses.filter(|_| has_pauses)) {
        (Some(waits), _) => waits.opening(),
        (None, Some(pauses)) => pauses::opening(pauses, findings),
        (None, None) => recording::opening(findings),
    };
    // Whatever the traces hold, the first screen has a chart of it.
    let opens_with_events = !has_waits && (waits.is_some() || !has_pauses);
    let events =
        recording::events_chart(activity, if opens_with_events { "tall" } else { "short" });
    let (first_events, later_events) =
        if opens_with_events { (events, None) } else { (None, events) };

    let sections = [
        ("blocked", "Blocked time", waits.and_then(|it| blocked::section(it.victims(), &it.words))),
        ("stalls", "Worst stalls", waits.and_then(Waits::stalls)),
        ("culprits", "Who waited behind whom", waits.and_then(Waits::culprits)),
        ("victims", "Other victims", waits.and_then(Waits::other_victims)),
        ("lengths", "Lengths of waits", waits.and_then(Waits::histograms)),
        ("usage", "Who used the CPUs", top.as_ref().map(usage)),
        ("timeline", "Timeline", waits.and_then(|waits| timeline::section(waits, known_pauses))),
        ("pauses", "GC pauses", pauses::section(findings, waits)),
        ("recording", "The recording", Some(recording::section(findings, later_events))),
    ];
    let sections: Vec<_> =
        (sections.into_iter()).filter_map(|(id, title, body)| Some((id, title, body?))).collect();
    let names: Vec<_> = infos.iter().map(|info| recording::file_name(&info.path)).collect();
    let host = infos.iter().find_map(|info| info.machine.host.as_deref());
    let source = names.join(", ")
        + &host.map(|host| format!(" from {}", printable(host))).unwrap_or_default();
    let start = activity.span.and_then(|span| infos[0].clock.wall_time(span.from_ns));
    let offset = start.map(|start| jiff::tz::TimeZone::system().to_offset(start));
    let zone = offset.map(|offset| format!(" Times of day are at UTC{offset}."));
    let page = html! {
        meta charset="utf-8";
        meta name="viewport" content="width=device-width,initial-scale=1";
        meta http-equiv="Content-Security-Policy" content=(POLICY);
        link rel="icon" href="data:,";
        title { (headline) }
        style { (PreEscaped(include_str!("page.css"))) }
        header {
            p { b { "tracemill" } " " (source) }
            nav { @for (id, title, _) in &sections { a href={ "#" (id) } { (title) } } }
        }
        main {
            section #verdict {
                h1 { (headline) }
                (paragraphs("warning", show::flaws(infos.iter()).into_iter().map(printable)))
                (opening) (optional(first_events))
            }
            @for (id, title, body) in &sections { section id=(id) { h2 { (title) } (body) } }
        }
        footer {
            "Written by tracemill " (env!("CARGO_PKG_VERSION"))
            ". Times are in seconds on the trace's clock, as " code { "--from" } " and "
            code { "--to" } " take them." (zone.unwrap_or_default())
        }
    };
    [START, &page.0, "</html>\n"].concat()
}

fn usage(top: &Top) -> Markup {
    html! { (paragraphs("", show::top::usage(top))) (table(&show::top::rows(top), |_| "plain")) }
}

/// The line that says how much of the time the figures cover.
fn coverage(line: String, is_whole: bool) -> Markup {
    let class = if is_whole { "labelled" } else { "warning" };
    html! { p #coverage class=(class) { b { "Coverage" } " " (line) } }
}
