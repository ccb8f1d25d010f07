//! A flame graph. Each frame is an `svg` of its own, which clips its name at any width.

use std::borrow::Cow;

use maud::{PreEscaped, html};
use tracemill::printable;
use tracemill::sched::explain::{OffCpuStack, SleepState};
use tracemill::words::{duration, percent};

use super::{Kind, frames};

/// How every graph begins.
pub const START: &str = "<!-- tracemill flame -->";

const ROW: usize = 18;
/// Narrower frames are left out. One of this share is a pixel wide after a zoom of five times.
const MIN_SHARE: f64 = 0.0002;

struct Frame<'a> {
    kind: Kind,
    name: Cow<'a, str>,
    depth: usize,
    start_ns: u64,
    ns: u64,
}

/// Joins the frames that neighbours in `stacks` have in common, and keeps those of `least_ns`.
fn merge(stacks: &[OffCpuStack], least_ns: u64) -> Vec<Frame<'_>> {
    let (mut done, mut open, mut start_ns) = (Vec::new(), Vec::<Frame<'_>>::new(), 0u64);
    for stack in stacks {
        let is_same = |(old, new): &(&Frame<'_>, (Kind, Cow<'_, str>))| {
            (old.kind, &old.name) == (new.0, &new.1)
        };
        let common = open.iter().zip(frames(stack)).take_while(is_same).count();
        done.extend(open.drain(common..).filter(|frame| frame.ns >= least_ns));
        let new = frames(stack).enumerate().skip(common);
        open.extend(new.map(|(depth, (kind, name))| Frame { kind, name, depth, start_ns, ns: 0 }));
        open.iter_mut().for_each(|frame| frame.ns = frame.ns.saturating_add(stack.ns));
        start_ns = start_ns.saturating_add(stack.ns);
    }
    done.extend(open.into_iter().filter(|frame| frame.ns >= least_ns));
    done
}

/// XML has no way to write these two.
fn text(name: &str) -> String {
    printable(name).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}

pub fn graph(stacks: &[OffCpuStack], total_ns: u64, notes: &[String]) -> String {
    let all = merge(stacks, (MIN_SHARE * total_ns as f64) as u64);
    let rows = all.iter().map(|frame| frame.depth + 1).max().unwrap_or(0);
    let (top, share) = (ROW * (3 + notes.len()), |ns: u64| ns as f64 / total_ns.max(1) as f64);
    let class = |kind| match kind {
        Kind::Owner => "owner",
        Kind::State(SleepState::Blocked(_)) => "blocked",
        Kind::State(_) => "asleep",
        Kind::User => "user",
        Kind::Kernel => "kernel",
    };
    let width = |ns| format!("{:.4}%", 100.0 * share(ns));
    let graph = html! {
        svg xmlns="http://www.w3.org/2000/svg" width="100%" height=(top + ROW * rows + 4) {
            style { (PreEscaped(include_str!("flame.css"))) }
            rect #page width="100%" height="100%" {}
            text #heading x="6" y="20" { "Off-CPU time: " (duration(total_ns)) }
            text .note x="6" y="38" { "Click a frame to zoom in, and the background to zoom out. Blue frames are the kernel's." }
            @for (row, note) in (1..).zip(notes) { text .note x="6" y=(38 + ROW * row) { (text(note)) } }
            @for Frame { kind, name, depth, start_ns, ns } in &all {
                @let name = text(name);
                svg class=(class(*kind)) x=(width(*start_ns)) y=(top + ROW * (rows - 1 - depth)) width=(width(*ns)) height=(ROW) {
                    title { (name) "\n" (duration(*ns)) ", " (percent(share(*ns), 1)) }
                    rect width="100%" height=(ROW) {}
                    text x="4" y="13" { (name) }
                }
            }
            script { (PreEscaped(concat!("<![CDATA[", include_str!("flame.js"), "]]>"))) }
        }
    };
    [START, &graph.0, "\n"].concat()
}
