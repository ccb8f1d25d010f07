//! The sections about waits.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use tracemill::sched::explain::{Cause, Exhibits, Explanation, Profile, Share, Stall, Victim};
use tracemill::{Gap, printable};
use tracemill_model::words::{counted, duration, grouped, percent, seconds};

use super::chart::{Axis, Chart, round_duration, round_number};
use super::markup::{Html, bar, each, framed, html, legend, message, paragraphs, table, tiles};
use crate::show::{self, Wording, explain};

/// In the order in which they are stacked, from the bottom.
const CAUSES: [Cause; 6] =
    [Cause::Throttled, Cause::Neighbour, Cause::Own, Cause::Interrupt, Cause::Idle, Cause::Unknown];
const MAX_CULPRITS: usize = 7;
/// Victims after these are only in the table of culprits.
const MAX_DRAWN: usize = 12;
const MAX_THREADS: usize = 12;

pub fn colour(cause: Cause) -> &'static str {
    match cause {
        Cause::Throttled => "throttled",
        Cause::Neighbour => "neighbour",
        Cause::Own => "own",
        Cause::Interrupt => "interrupt",
        Cause::Idle => "idle",
        Cause::Unknown | Cause::None => "unknown",
    }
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
    pub fn opening(&self) -> (String, Html) {
        let Explanation { victim, gc, coverage, .. } = self.report;
        let (headline, rest) = match (explain::headline(self.report), &victim.verdict) {
            (headline, Some(_)) => (headline, None),
            (sentences, None) => match sentences.split_once(". ") {
                Some((first, rest)) => (format!("{first}."), Some(rest.to_owned())),
                None => (sentences, None),
            },
        };
        let gc = gc.as_ref().map(|gc| show::gc::headline(gc, |time_ns| self.words.time(time_ns)));
        // As in `explain`, what happened to the pauses comes first.
        let (headline, lead) = match gc {
            Some(gc) => (gc, Some(headline)),
            None => (headline, None),
        };
        let discarded = victim.wait_ns.map_or(0, |_| victim.discarded_waits);
        let body = html!(
            "{}{}{}{}{}{}",
            paragraphs("lead", lead),
            each(rest, |rest| html!("<p class=lead>{}</p>", message(&rest))),
            next(victim),
            super::coverage(show::coverage(coverage, discarded), coverage.is_whole()),
            victim.wait_ns.map(|_| html!("{}{}", figures(victim), self.chart(0, "tall"))),
            self.reasons(victim),
        );
        (headline, body)
    }

    fn reasons(&self, victim: &Victim) -> Html {
        let evidence = victim.verdict.as_ref().map(|verdict| {
            let items = each(&verdict.evidence, |evidence| html!("<li>{}</li>", evidence));
            html!("<h3>{}</h3><ul>{}</ul>", explain::basis(verdict), items)
        });
        let lines = self.words.change(victim).into_iter().chain(explain::comparison(victim));
        let threads = &victim.by_thread[..victim.by_thread.len().min(MAX_THREADS)];
        let threads = victim.time.filter(|_| threads.len() > 1).map(|time| {
            let listed = table(&explain::threads(threads, time), |_| "");
            html!("<details><summary>Where the time of each thread went, those that waited most first</summary>{}</details>", listed)
        });
        html!("{}{}{}", evidence, paragraphs("", lines), threads)
    }

    /// A victim's waits over time, stacked by cause.
    fn chart(&self, rank: usize, size: &str) -> Html {
        let (victim, Profile { stretches, .. }) =
            (&self.victims()[rank], &self.exhibits.profiles[rank]);
        let heights: Vec<_> = (stretches.iter())
            .map(|stretch| {
                let length_ns = (stretch.end_ns - stretch.start_ns).max(1) as f64;
                CAUSES.map(|cause| (colour(cause), stretch.wait_ns(cause) as f64 / length_ns))
            })
            .collect();
        let most =
            heights.iter().map(|parts| parts.iter().map(|part| part.1).sum()).fold(0.0, f64::max);
        let mut chart =
            Chart::over_time(self.report.coverage.window(), Axis::up_to(most, round_number));
        for (stretch, parts) in stretches.iter().zip(&heights) {
            let causes = CAUSES.into_iter().filter(|&cause| stretch.wait_ns(cause) > 0);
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
            CAUSES.into_iter().filter_map(|cause| key(victim, cause)).collect();
        entries.sort_by_key(|&(ns, _)| Reverse(ns));
        let entries = entries.into_iter().map(|(_, entry)| entry);
        let entries = entries.chain(has_losses.then(|| ("lost", "events lost".into())));
        let title =
            format!("Threads of {} waiting for a CPU, on average", printable(&victim.subject));
        chart.draw(size, &title, legend(entries))
    }

    /// The number of a stall, which opens the timeline there.
    fn badge(&self, index: usize, stall: &Stall) -> Html {
        let tip = format!("Stall of {}: show it on the timeline", duration(stall.wait_ns));
        html!("<a class=badge href=\"#stall-{}\" title=\"{}\">{}</a>", index + 1, tip, index + 1)
    }

    pub fn stalls(&self) -> Option<Html> {
        let longest_ns = self.listed().map(|(_, stall)| stall.wait_ns).max()? as f64;
        let row = |(index, (rank, stall)): (usize, (usize, &Stall))| {
            let part = |cause| {
                stall
                    .causes
                    .iter()
                    .filter(|share| share.cause == cause)
                    .map(|share| share.ns)
                    .sum::<u64>()
            };
            let parts = CAUSES.map(|cause| (colour(cause), part(cause) as f64 / longest_ns));
            html!(
                "<tr data-stall={}><td>{}</td><td>{}</td><td class=thread>{}</td><td class=figure>{}</td><td class=time>{}</td>\
                 <td class=figure>{}</td><td>{}</td><td>{}</td></tr>",
                index + 1,
                self.badge(index, stall),
                printable(&self.victims()[rank].subject),
                explain::stalled(stall),
                show::id(stall.group.cpu),
                self.words.time(stall.start_ns),
                duration(stall.wait_ns),
                bar(parts),
                explain::stall_causes(stall),
            )
        };
        let head = html!(
            "<th></th><th>VICTIM</th><th>THREAD</th><th class=figure>CPU</th><th>FROM</th>\
             <th class=figure>WAITED</th><th></th><th>BEHIND</th>"
        );
        Some(framed(head, each(self.listed().enumerate(), row)))
    }

    /// A row for each victim, and a column for each of the main culprits.
    pub fn culprits(&self) -> Option<Html> {
        let share_of =
            |victim: &Victim, ns: u64| ns as f64 / victim.wait_ns.unwrap_or(0).max(1) as f64;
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

        let heads = each(&columns, |&(cause, by)| {
            let by = by.as_deref().map(|by| html!("<br><b>{}</b>", show::cgroup(Some(by))));
            html!(
                "<th class=\"figure culprit\"><i class={}></i>{}{}</th>",
                colour(cause),
                cause.to_string(),
                by
            )
        });
        let row = |victim: &Victim| {
            let cell = |class: &str, ns: u64| match (ns, share_of(victim, ns)) {
                (0, _) => html!("<td></td>"),
                (_, share) => html!(
                    "<td class=\"figure heat\" style=\"--tint:var(--{});--share:{}%\">{} <small>{}</small></td>",
                    class,
                    45.0 * share,
                    duration(ns),
                    percent(share, 0)
                ),
            };
            let sum = |is_it: &dyn Fn(&Share) -> bool| {
                victim.causes.iter().filter(|share| is_it(share)).map(|share| share.ns).sum::<u64>()
            };
            let cells = each(&columns, |&key| {
                cell(colour(key.0), sum(&|share| (share.cause, &share.by) == key))
            });
            let rest = has_rest.then(|| {
                cell("unknown", sum(&|share| !columns.contains(&(share.cause, &share.by))))
            });
            let (name, waited) = (printable(&victim.subject), show::time(victim.wait_ns));
            html!("<tr><td>{}</td><td class=figure>{}</td>{}{}</tr>", name, waited, cells, rest)
        };
        let rest = has_rest.then(|| html!("<th class=\"figure culprit\">all others</th>"));
        let head = html!("<th>VICTIM</th><th class=figure>WAITED</th>{}{}", heads, rest);
        let is_unjudged = self.victims().iter().any(|victim| victim.verdict.is_none());
        let doubt =
            is_unjudged.then(|| "Without a verdict, whoever held the CPU may be innocent.".into());
        let notes =
            paragraphs("note", doubt.into_iter().chain(explain::hidden_victims(self.report)));
        Some(html!("{}{}", framed(head, each(self.victims(), row)), notes))
    }

    pub fn other_victims(&self) -> Option<Html> {
        let others = self.victims().iter().enumerate().take(MAX_DRAWN).skip(1);
        let one = |(rank, victim): (usize, &Victim)| {
            html!(
                "<details class=victim><summary>{}</summary>{}{}{}{}<p><code>{}</code></p></details>",
                explain::verdict(victim),
                next(victim),
                figures(victim),
                self.chart(rank, "short"),
                self.reasons(victim),
                self.words.command_for(victim)
            )
        };
        (self.victims().len() > 1 && self.report.victim.wait_ns.is_some())
            .then(|| each(others, one))
    }

    /// All have the same horizontal axis, so that they can be compared.
    pub fn histograms(&self) -> Option<Html> {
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
            let figures = html!("<span>{}, p50 {}, p99 {}</span>", waits, p50, p99);
            chart.draw("short", &printable(&victim.subject), figures)
        };
        let note = "How many waits had each length. Both scales are logarithmic, so that a few long waits stay in sight.";
        Some(html!("<p class=note>{}</p><div class=grid>{}</div>", note, each(drawn(), one)))
    }
}

fn next(victim: &Victim) -> Html {
    each(&victim.verdict, |verdict| html!("<p class=next><b>Next</b> {}</p>", verdict.next))
}

fn figures(victim: &Victim) -> Html {
    tiles([
        ("threads", grouped(victim.group.threads)),
        ("ran", show::time(victim.time.map(|time| time.running_ns))),
        ("waited", show::time(victim.wait_ns)),
        ("median wait", show::time(victim.p50_ns)),
        ("p99", show::time(victim.p99_ns)),
        ("longest", show::time(victim.worst.first().map(|stall| stall.wait_ns))),
    ])
}

/// The time that has `cause`, and its entry in a legend, which names a culprit who has most of it.
fn key(victim: &Victim, cause: Cause) -> Option<(u64, (&'static str, String))> {
    let shares = || victim.causes.iter().filter(|share| share.cause == cause);
    let (top, ns) = (shares().next()?, shares().map(|share| share.ns).sum::<u64>());
    let share = ns as f64 / victim.wait_ns?.max(1) as f64;
    let by = top.by.as_deref().filter(|&by| by != "/" && share >= 0.05 && top.ns > ns / 2);
    let mostly = if top.ns < ns { "mostly " } else { "" };
    let by = by.map(|by| format!(" ({mostly}{})", show::cgroup(Some(by)))).unwrap_or_default();
    Some((ns, (colour(cause), format!("{cause} {}{by}", percent(share, 0)))))
}
