//! The sections about waits.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use maud::{Markup, html};
use tracemill::sched::explain::{Cause, Exhibits, Explanation, Profile, Share, Stall, Victim};
use tracemill::words::{counted, duration, grouped, percent, seconds};
use tracemill::{Gap, printable};

use super::chart::{Axis, Chart, round_duration, round_number};
use super::markup::{Coord, bar, framed, legend, message, paragraphs, table, tiles};
use crate::show::{self, Wording, explain};

const MAX_CULPRITS: usize = 7;
/// Victims after these are only in the table of culprits.
const MAX_DRAWN: usize = 12;
const MAX_THREADS: usize = 12;

/// The causes in `shares`, as they are stacked from the bottom. A cause's name is its CSS class.
fn stacked(shares: &[Share]) -> Vec<Cause> {
    let mut causes: Vec<_> = shares.iter().map(|share| share.cause).collect();
    let is_above = |cause| [Cause::Throttled, Cause::Neighbour, Cause::Own].map(|low| cause != low);
    causes.sort_by_key(|&cause| (is_above(cause), cause == Cause::Unknown, cause));
    causes.dedup();
    causes
}

fn total_ns(shares: &[Share], is_counted: impl Fn(&Share) -> bool) -> u64 {
    shares.iter().filter(|share| is_counted(share)).map(|share| share.ns).sum()
}

pub struct Waits<'a> {
    pub report: &'a Explanation,
    pub exhibits: &'a Exhibits,
    pub gaps: &'a [Gap],
    pub words: Wording<'a>,
}

impl<'a> Waits<'a> {
    pub fn victims(&self) -> &'a [Victim] {
        self.report.victims.as_deref().unwrap_or(std::slice::from_ref(&self.report.victim))
    }

    /// The stalls that are listed, each after the rank of its victim.
    pub fn listed(&self) -> impl Iterator<Item = (usize, &'a Stall)> {
        self.exhibits.stalls.iter().map(|&(rank, index)| (rank, &self.victims()[rank].worst[index]))
    }

    /// The headline, and the rest of the first screen.
    pub fn opening(&self) -> (String, Markup) {
        let Explanation { victim, gc, coverage, .. } = self.report;
        let explain::Headline(headline, rest) = explain::headline(self.report);
        let gc = gc.as_ref().map(|gc| show::gc::headline(gc, |time_ns| self.words.time(time_ns)));
        // As in `explain`, what happened to the pauses comes first.
        let (headline, lead) = match gc {
            Some(gc) => (gc, Some(headline)),
            None => (headline, None),
        };
        let body = html! {
            (paragraphs("lead", lead))
            @if let Some(rest) = rest { p.lead { (message(&rest)) } }
            (next(victim))
            (super::coverage(explain::covered(self.report), coverage.is_whole()))
            (paragraphs("note", self.report.notes.iter().cloned()))
            @if victim.explained_ns().is_some() { (self.summary(0, "tall")) }
            (self.reasons(victim))
        };
        (headline, body)
    }

    /// The main figures of the victim of this rank, and a picture of its main trouble.
    fn summary(&self, rank: usize, size: &str) -> Markup {
        match &self.victims()[rank] {
            victim if explain::is_blocked(victim) => super::blocked::summary(victim),
            victim => html! { (figures(victim)) (self.chart(rank, size)) },
        }
    }

    fn reasons(&self, victim: &Victim) -> Markup {
        let lines = self.words.change(victim).into_iter().chain(explain::comparison(victim));
        let threads = &victim.by_thread[..victim.by_thread.len().min(MAX_THREADS)];
        html! {
            @if let Some(verdict) = &victim.verdict {
                h3 { (explain::basis(verdict)) }
                ul { @for evidence in &verdict.evidence { li { (evidence) } } }
            }
            (paragraphs("", lines))
            @if threads.len() > 1 { details {
                summary { "Where the time of each thread went, those that lost most first" }
                (table(&explain::threads(threads), |_| ""))
            } }
        }
    }

    /// A victim's waits over time, stacked by cause.
    fn chart(&self, rank: usize, size: &str) -> Markup {
        let (victim, Profile { stretches, .. }) =
            (&self.victims()[rank], &self.exhibits.profiles[rank]);
        let causes = stacked(&victim.causes);
        let heights: Vec<Vec<_>> = (stretches.iter())
            .map(|stretch| {
                let length_ns = (stretch.end_ns - stretch.start_ns).max(1) as f64;
                let part =
                    |&cause: &Cause| (cause.name(), stretch.wait_ns(cause) as f64 / length_ns);
                causes.iter().map(part).collect()
            })
            .collect();
        let most =
            heights.iter().map(|parts| parts.iter().map(|part| part.1).sum()).fold(0.0, f64::max);
        let mut chart =
            Chart::over_time(self.report.coverage.window(), Axis::up_to(most, round_number));
        for (stretch, parts) in stretches.iter().zip(&heights) {
            let causes = causes.iter().copied().filter(|&cause| stretch.wait_ns(cause) > 0);
            let lines =
                causes.map(|cause| format!("\n{} {cause}", duration(stretch.wait_ns(cause))));
            let tip = format!("{} to {}", seconds(stretch.start_ns), seconds(stretch.end_ns));
            let edges = (chart.at(stretch.start_ns), chart.at(stretch.end_ns));
            chart.column(edges, parts, &(tip + &lines.collect::<String>()));
        }
        if let Some(change) = &victim.change {
            chart.rule(chart.at(change.at_ns), "waiting rose", true);
        }
        // Where two pins would cover each other, the worse stall keeps its own.
        let mut pinned: Vec<f64> = Vec::new();
        for (index, (_, stall)) in self.listed().enumerate().filter(|(_, (of, _))| *of == rank) {
            let x = chart.at(stall.start_ns + stall.wait_ns / 2);
            if pinned.iter().all(|other| (other - chart.x.place(x)).abs() > 2.0) {
                pinned.push(chart.x.place(x));
                chart.pin(x, self.badge(index, stall));
            }
        }
        let has_losses = chart.losses(self.gaps.iter().filter(|gap| gap.hides_switches()));
        let mut entries: Vec<_> =
            causes.into_iter().filter_map(|cause| key(victim, cause)).collect();
        entries.sort_by_key(|&(ns, _)| Reverse(ns));
        let entries = entries.into_iter().map(|(_, entry)| entry);
        let entries = entries.chain(has_losses.then(|| ("lost", "events lost".into())));
        let title =
            format!("Threads of {} waiting for a CPU, on average", printable(&victim.subject));
        chart.draw(size, &title, legend(entries))
    }

    /// The number of a stall, which opens the timeline there.
    fn badge(&self, index: usize, stall: &Stall) -> Markup {
        let tip = format!("Stall of {}: show it on the timeline", duration(stall.wait_ns));
        html! { a.badge href={ "#stall-" (index + 1) } title=(tip) { (index + 1) } }
    }

    pub fn stalls(&self) -> Option<Markup> {
        let longest_ns = self.listed().map(|(_, stall)| stall.wait_ns).max()? as f64;
        let parts = |stall: &'a Stall| {
            let ns = |cause| total_ns(&stall.causes, |share| share.cause == cause) as f64;
            stacked(&stall.causes)
                .into_iter()
                .map(move |cause| (cause.name(), ns(cause) / longest_ns))
        };
        let head = html! {
            th {} th { "VICTIM" } th { "THREAD" } th.figure { "CPU" } th { "FROM" }
            th.figure { "WAITED" } th {} th { "BEHIND" }
        };
        let rows = html! { @for (index, (rank, stall)) in self.listed().enumerate() {
            tr data-stall=(index + 1) {
                td { (self.badge(index, stall)) }
                td { (printable(&self.victims()[rank].subject)) }
                td.thread { (explain::stalled(stall)) }
                td.figure { (show::id(stall.group.cpu)) }
                td.time { (self.words.time(stall.start_ns)) }
                td.figure { (duration(stall.wait_ns)) }
                td { (bar(parts(stall))) }
                td { (explain::stall_causes(stall)) }
            }
        } };
        Some(framed(head, rows))
    }

    /// A row for each victim, and a column for each of the main culprits.
    pub fn culprits(&self) -> Option<Markup> {
        let share_of =
            |victim: &Victim, ns: u64| ns as f64 / victim.explained_ns().unwrap_or(0).max(1) as f64;
        // A culprit ranks by the most that it did to any victim, so a small victim's is shown too.
        let mut weights = BTreeMap::<_, f64>::new();
        for (rank, victim) in (1..).zip(self.victims()) {
            for share in &victim.causes {
                let weight = weights.entry((share.cause, &share.by)).or_default();
                *weight = weight.max(share_of(victim, share.ns) / f64::from(rank));
            }
        }
        let mut columns: Vec<_> = weights.into_iter().collect();
        columns.sort_by(|a, b| b.1.total_cmp(&a.1));
        let count = columns.iter().take(MAX_CULPRITS).filter(|column| column.1 >= 0.005).count();
        let count = count.max(columns.len().min(3));
        let has_rest = count < columns.len();
        let columns: Vec<_> = columns[..count].iter().map(|column| column.0).collect();
        columns.first()?;

        let head = html! {
            th { "VICTIM" } th.figure { "WAITED" }
            @for &(cause, by) in &columns { th.figure.culprit {
                i class=(cause.name()) {} (cause.name())
                @if let Some(by) = by { br; b { (show::cgroup(Some(by))) } }
            } }
            @if has_rest { th.figure.culprit { "all others" } }
        };
        let cell = |victim: &Victim, cause: Cause, is_counted: &dyn Fn(&Share) -> bool| {
            let ns = total_ns(&victim.causes, is_counted);
            let share = share_of(victim, ns);
            html! { @if ns == 0 { td {} } @else {
                td.figure.heat.(cause.name()) style={ "--share:" (Coord(45.0 * share)) "%" } {
                    (duration(ns)) " " small { (percent(share, 0)) }
                }
            } }
        };
        let rows = html! { @for victim in self.victims() { tr {
            td { (printable(&victim.subject)) }
            td.figure { (show::time(victim.explained_ns())) }
            @for &column in &columns { (cell(victim, column.0, &|share| (share.cause, &share.by) == column)) }
            @if has_rest { (cell(victim, Cause::Unknown, &|share| !columns.contains(&(share.cause, &share.by)))) }
        } } };
        let is_unjudged = self.victims().iter().any(|victim| victim.verdict.is_none());
        let doubt =
            is_unjudged.then(|| "Without a verdict, whoever held the CPU may be innocent.".into());
        let notes =
            paragraphs("note", doubt.into_iter().chain(explain::hidden_victims(self.report)));
        Some(html! { (framed(head, rows)) (notes) })
    }

    pub fn other_victims(&self) -> Option<Markup> {
        let others = self.victims().iter().enumerate().take(MAX_DRAWN).skip(1);
        (self.victims().len() > 1 && self.report.victim.explained_ns().is_some()).then(|| {
            html! { @for (rank, victim) in others { details.victim {
                summary { (explain::verdict(victim)) }
                (next(victim)) (self.summary(rank, "short")) (self.reasons(victim))
                p { code { (self.words.command_for(victim)) } }
            } } }
        })
    }

    /// All have the same horizontal axis, so that they can be compared.
    pub fn histograms(&self) -> Option<Markup> {
        let profiles = || self.victims().iter().zip(&self.exhibits.profiles).take(MAX_DRAWN);
        let drawn = || profiles().filter(|(victim, _)| victim.p50_ns.is_some());
        let buckets = || drawn().flat_map(|(_, profile)| &profile.histogram);
        let least_ns = buckets().map(|bucket| bucket.from_ns).filter(|&ns| ns > 0).min()?;
        let from = 10f64.powi(least_ns.ilog10() as i32);
        let to = (buckets().map(|bucket| bucket.below_ns).max()? as f64).max(10.0 * from);
        let one = |(victim, Profile { histogram, .. }): (&Victim, &Profile)| {
            let most = histogram.iter().map(|bucket| bucket.count).max().unwrap_or(1) as f64;
            let y = Axis::logarithmic(0.5, (6.0 * most).max(10.0), grouped);
            let mut chart = Chart::new(Axis::logarithmic(from, to, round_duration), y);
            for bucket in histogram {
                let (from, below) = (duration(bucket.from_ns), duration(bucket.below_ns));
                let tip = format!("{} from {from} to {below}", counted(bucket.count, "wait"));
                let edges = (bucket.from_ns as f64 * 1.03, bucket.below_ns as f64 / 1.03);
                chart.column(edges, &[("plain", bucket.count as f64)], &tip);
            }
            for (name, ns) in [("p50", victim.p50_ns), ("p99", victim.p99_ns)] {
                chart.rule(ns.unwrap_or(0) as f64, name, name == "p50");
            }
            let (p50, p99) = (show::time(victim.p50_ns), show::time(victim.p99_ns));
            let waits = counted(victim.waits.unwrap_or(0), "wait");
            let figures = html! { span { (waits) ", p50 " (p50) ", p99 " (p99) } };
            chart.draw("short", &printable(&victim.subject), figures)
        };
        let note = "How many waits had each length. Both scales are logarithmic, so that a few long waits stay in sight.";
        Some(html! { p.note { (note) } .grid { @for chart in drawn().map(one) { (chart) } } })
    }
}

fn next(victim: &Victim) -> Markup {
    html! { @if let Some(verdict) = &victim.verdict { p.next { b { "Next" } " " (verdict.next) } } }
}

fn figures(victim: &Victim) -> Markup {
    tiles([
        ("threads", grouped(victim.group.threads)),
        ("ran", show::time(victim.time.map(|time| time.running_ns))),
        ("waited", show::time(victim.explained_ns())),
        ("median wait", show::time(victim.p50_ns)),
        ("p99", show::time(victim.p99_ns)),
        ("longest", show::time(victim.worst.first().map(|stall| stall.wait_ns))),
    ])
}

/// The time that has `cause`, and its entry in a legend, which names a culprit who has most of it.
fn key(victim: &Victim, cause: Cause) -> Option<(u64, (&'static str, String))> {
    let shares = || victim.causes.iter().filter(|share| share.cause == cause);
    let (top, ns) = (shares().next()?, shares().map(|share| share.ns).sum::<u64>());
    let share = ns as f64 / victim.explained_ns()?.max(1) as f64;
    let by = top.by.as_deref().filter(|&by| by != "/" && share >= 0.05 && top.ns > ns / 2);
    let mostly = if top.ns < ns { "mostly " } else { "" };
    let by = by.map(|by| format!(" ({mostly}{})", show::cgroup(Some(by)))).unwrap_or_default();
    Some((ns, (cause.name(), format!("{cause} {}{by}", percent(share, 0)))))
}
