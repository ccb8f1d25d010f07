//! The parts about blocked time.

use maud::{Markup, html};
use tracemill::printable;
use tracemill::sched::explain::{Blocking, Root, RootCause, Victim};

use super::markup::{table, tiles};
use crate::show::{self, Wording, blocked, explain, first};

/// The figures and the roots of a victim whose verdict is that it is blocked.
pub fn summary(victim: &Victim) -> Markup {
    let Blocking { blocked_ns, idle_ns, roots, worst_blocked, .. } = &victim.blocking;
    let colour = |root: &Root| match root.cause {
        RootCause::Runnable(_) | RootCause::Unknown => root.cause.name(),
        _ => "plain",
    };
    html! {
        (tiles([
            ("threads", tracemill::words::grouped(victim.group.threads)),
            ("ran", show::time(victim.time.map(|time| time.running_ns))),
            ("runnable", show::time(victim.wait_ns)),
            ("blocked", show::time(*blocked_ns)),
            ("idle", show::time(*idle_ns)),
            ("longest stall", show::time(worst_blocked.first().map(|stall| stall.blocked_ns))),
        ]))
        (table(&blocked::roots(first(roots), blocked_ns.unwrap_or(0)), colour))
    }
}

/// Where each of those victims slept, and its longest stalls with their chains of wakeups.
pub fn section(victims: &[Victim], words: &Wording<'_>) -> Option<Markup> {
    let mut chosen = victims.iter().filter(|victim| explain::is_blocked(victim)).peekable();
    chosen.peek()?;
    Some(html! { @for victim in chosen {
        @let Blocking { stacks, worst_blocked, .. } = &victim.blocking;
        h3 { (printable(&victim.subject)) }
        (table(&blocked::stacks(first(&blocked::by_place(stacks))), |_| ""))
        ul { @for stall in worst_blocked { li {
            (words.time(stall.start_ns)) " " (blocked::stall(stall))
            ul { @for chain in blocked::chains(stall) { li { (chain) } } }
        } } }
        @if !stacks.is_empty() { p { code { (words.command_to_draw(victim)) } } }
    } })
}
