//! The timeline: its controls, and the data that `timeline.js` draws.

use std::cmp::Reverse;
use std::collections::HashMap;

use maud::{Markup, PreEscaped, html};
use serde::Serialize;
use serde_json::{Value, json};
use tracemill::filter::Window;
use tracemill::pauses::Pauses;
use tracemill::printable;
use tracemill::sched::explain::{Cause, Holder, Lane, Slice, Stall};
use tracemill::words::duration;

use super::chart::lost;
use super::waits::Waits;
use crate::show::{self, explain, pauses};

/// Of more pauses than this, the shortest are left out.
const MAX_PAUSES: usize = 5000;
/// Once the names take this many bytes, no other is added.
const MAX_NAMED: usize = 600_000;

/// Each distinct text once, referred to by its index.
#[derive(Default)]
struct Names {
    indices: HashMap<String, usize>,
    bytes: usize,
}

impl Names {
    fn index(&mut self, name: String) -> usize {
        let is_refused = self.bytes > MAX_NAMED && !self.indices.contains_key(&name);
        let count = self.indices.len();
        *self.indices.entry(if is_refused { "…".into() } else { name }).or_insert_with_key(|name| {
            self.bytes += name.len() + 5 * name.matches(['<', '\\', '"']).count();
            count
        })
    }

    fn into_list(self) -> Vec<String> {
        let mut names: Vec<_> = self.indices.into_iter().collect();
        names.sort_by_key(|&(_, index)| index);
        names.into_iter().map(|(name, _)| name).collect()
    }
}

/// The slices are most of the data, and too many to be a `Value` each.
#[derive(Serialize)]
struct Data {
    lanes: Vec<PackedLane>,
    #[serde(flatten)]
    rest: Value,
}

#[derive(Serialize)]
struct PackedLane {
    cpu: u32,
    slices: Vec<i64>,
    stops: Value,
}

pub fn section(waits: &Waits<'_>, pauses: Option<&Pauses>) -> Option<Markup> {
    let (timeline, span) = (waits.exhibits.timeline.as_ref()?, waits.report.coverage.window());
    let mut names = Names::default();
    // A script's numbers are exact only up to 2^53, so times count from the start.
    let since = |time_ns: u64| time_ns.clamp(span.from_ns, span.to_ns) - span.from_ns;
    let is_shown = |from_ns, to_ns| from_ns <= span.to_ns && to_ns >= span.from_ns;

    let stall = |((rank, stall), queuings): ((usize, &Stall), &Vec<(u32, Window)>)| {
        let neighbours = stall.causes.iter().filter(|share| {
            matches!(share.cause, Cause::Neighbour | Cause::Realtime)
                && share.ns >= stall.wait_ns / 10
        });
        let culprits = neighbours.map(|share| names.index(show::cgroup(share.by.as_deref())));
        json!({
            "from": since(stall.start_ns),
            "to": since(stall.start_ns + stall.wait_ns),
            "queuings": queuings.iter().map(|(cpu, span)| json!([since(span.from_ns), since(span.to_ns), cpu])).collect::<Value>(),
            "tid": stall.group.tid,
            "thread": explain::stalled(stall),
            "victim": rank,
            "culprits": culprits.collect::<Vec<_>>(),
            "words": format!("waited {} = {}", duration(stall.wait_ns), explain::stall_causes(stall)),
            "command": waits.words.command_to_show(stall),
        })
    };
    let stalls: Vec<_> = waits.listed().zip(&timeline.queuings).map(stall).collect();
    let holder = |holder: &Holder| match holder {
        Holder::Unknown => json!(["unknown"]),
        Holder::Idle => json!(["idle"]),
        Holder::Other => json!(["other"]),
        Holder::Interrupt(name) => json!(["interrupt", names.index(printable(name))]),
        Holder::Thread { group, culprit, victim } => {
            let name = names.index(show::name(group.name.as_deref()));
            json!(["", name, group.tid, names.index(show::cgroup(Some(culprit))), victim])
        }
    };
    let holders: Vec<_> = timeline.holders.iter().map(holder).collect();
    let lane = |lane: &Lane| {
        let stops = lane.stops.iter().map(|stop| {
            let words = names.index(format!("{} is throttled", show::cgroup(Some(&stop.cgroup))));
            json!([since(stop.span.from_ns), since(stop.span.to_ns), words])
        });
        PackedLane { cpu: lane.cpu, slices: packed(&lane.slices), stops: stops.collect() }
    };
    let lanes: Vec<_> = timeline.lanes.iter().map(lane).collect();
    let gaps = waits
        .gaps
        .iter()
        .filter(|gap| gap.hides_switches() && is_shown(gap.loss.from_ns, gap.loss.to_ns));
    let losses: Vec<_> = gaps
        .map(|gap| {
            json!([
                since(gap.loss.from_ns),
                since(gap.loss.to_ns),
                names.index(lost(gap)),
                gap.loss.cpu
            ])
        })
        .collect();
    let shift_ns = waits.report.gc.as_ref().map_or(0, |gc| gc.clock_shift_ns);
    let shifted = |time_ns: u64| time_ns.saturating_add_signed(shift_ns);
    let mut paused: Vec<_> = (pauses.iter().flat_map(|report| &report.pauses))
        .filter(|pause| is_shown(shifted(pause.start_ns), shifted(pause.end_ns())))
        .collect();
    paused.sort_by_key(|pause| Reverse(pause.duration_ns));
    let paused: Vec<_> = (paused.into_iter().take(MAX_PAUSES))
        .map(|pause| {
            let [from, to] = [pause.start_ns, pause.end_ns()].map(|ns| since(shifted(ns)));
            json!([from, to, names.index(pauses::described(pause, " "))])
        })
        .collect();

    let rest = json!({
        "origin": [span.from_ns / 1_000_000_000, span.from_ns % 1_000_000_000],
        "length": (span.to_ns - span.from_ns).max(1),
        "victims": waits.victims().iter().map(|victim| printable(&victim.subject)).collect::<Value>(),
        "command": format!("tracemill report{}{}", waits.words.question.traces, waits.words.question.names),
        "stalls": stalls,
        "holders": holders,
        "losses": losses,
        "pauses": paused,
        "names": names.into_list(),
    });
    let data = serde_json::to_string(&Data { lanes, rest }).expect("it has only text for keys");
    Some(html! {
        noscript { p { "The timeline needs JavaScript." } }
        .controls {
            select #stall aria-label="Stall" { @for (number, (_, stall)) in (1..).zip(waits.listed()) {
                option value=(number) {
                    "Stall " (number) ": " (explain::stalled(stall)) ", " (duration(stall.wait_ns))
                }
            } }
            button #zoom-in { "Zoom in" }
            button #zoom-out { "Zoom out" }
            button #whole { "Whole trace" }
            output #view {}
        }
        ul.legend #key {}
        #stage { canvas tabindex="0" role="img" aria-label="Who held each CPU" {} #tip hidden {} }
        p.note { "Drag to pan. Double-click, pinch, Ctrl+wheel or + and − to zoom. " span #coarse {} }
        p { code #command {} }
        // Only a `<` can end a script's element, and JSON has those only in strings.
        script #data type="application/json" { (PreEscaped(data.replace('<', "\\u003c"))) }
        script { (PreEscaped(include_str!("timeline.js"))) }
    })
}

/// For one run: its length and holder. For several: their length negated, the main holder, their
/// number, and the percentages that the holder had and that were idle.
fn packed(slices: &[Slice]) -> Vec<i64> {
    let mut numbers = Vec::new();
    for &Slice { length_ns, runs, holder, held_ns, idle_ns, .. } in slices {
        let part = |ns: u64| (100.0 * ns as f64 / length_ns as f64).round() as i64;
        let (length, holder) = (length_ns.min(i64::MAX as u64) as i64, holder as i64);
        match runs {
            1 => numbers.extend([length, holder]),
            _ => numbers.extend([-length, holder, runs as i64, part(held_ns), part(idle_ns)]),
        }
    }
    numbers
}
