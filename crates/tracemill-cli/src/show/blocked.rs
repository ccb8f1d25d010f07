//! The tables and chains of blocked time, for the terminal and for the HTML page alike.

use tracemill::printable;
use tracemill::sched::explain::{BlockedStall, Chain, Root, RootCause, StackTime};
use tracemill::words::{duration, percent};

use crate::show::{self, Table};

/// A stall shows this many of its chains, if each has a fiftieth of it.
const CHAINS: usize = 4;

pub fn roots(roots: &[Root], blocked_ns: u64) -> Table<'_, Root> {
    let (mut table, share) = (Table::new(roots), |root: &Root| root.ns as f64 / blocked_ns as f64);
    table
        .left("ROOT CAUSE", |root| root.cause.name().into())
        .left("BY", |root| {
            let by = root.by.as_deref().map(|by| show::cgroup(Some(by))).unwrap_or_default();
            root.limit.map_or(by.clone(), |limit| format!("{limit} of {by}"))
        })
        .left("THREAD", |root| root.thread.as_ref().map(printable).unwrap_or_default())
        .left("WAITED FOR", |root| root.waited_for().unwrap_or_default())
        .right("BLOCKED", |root| duration(root.ns))
        .right("SHARE", |root| percent(share(root), 1))
        .bars(|root| Some(share(root)));
    table
}

/// `stacks`, with those that would look the same in a table summed.
pub fn by_place(stacks: &[StackTime]) -> Vec<StackTime> {
    let mut rows = Vec::<StackTime>::new();
    for stack in stacks {
        let key = |it: &StackTime| (it.on, it.waker.clone(), it.stack.place());
        match rows.iter_mut().find(|row| key(row) == key(stack)) {
            Some(row) => row.ns = row.ns.saturating_add(stack.ns),
            None => rows.push(stack.clone()),
        }
    }
    rows.sort_by_key(|row| std::cmp::Reverse(row.ns));
    rows
}

pub fn stacks(stacks: &[StackTime]) -> Table<'_, StackTime> {
    let mut table = Table::new(stacks);
    table
        .left("ASLEEP ON", |row| row.on.map_or("undecided", |on| on.name()).into())
        .right("TIME", |row| duration(row.ns))
        .left("WOKEN BY", |row| row.waker.as_ref().map(printable).unwrap_or_default())
        .left("IN", |row| row.stack.place().unwrap_or_default());
    table
}

pub fn stall(stall: &BlockedStall) -> String {
    let BlockedStall { group, blocked_ns, on, stack, is_open, .. } = stall;
    let (name, tid) = (show::name(group.name.as_deref()), show::id(group.tid));
    let place = stack.place().map(|place| format!(" in {place}")).unwrap_or_default();
    let open = if *is_open { ", and still blocked" } else { "" };
    format!("{name} ({tid})  {} {}{place}{open}", duration(*blocked_ns), on.phrase())
}

/// A line for each of the main chains of `stall`.
pub fn chains(stall: &BlockedStall) -> Vec<String> {
    let main = stall.chains.iter().take(CHAINS).filter(|it| it.root.ns >= stall.blocked_ns / 50);
    let line = |Chain { threads, root, .. }: &Chain| {
        let links = threads.iter().map(|link| {
            let cgroup = link
                .group
                .cgroup
                .as_deref()
                .filter(|&it| Some(it) != stall.group.cgroup.as_deref());
            let cgroup =
                cgroup.map(|it| format!(", {}", show::cgroup(Some(it)))).unwrap_or_default();
            let on = link.on.map(|on| format!(" {}", on.phrase())).unwrap_or_default();
            format!(
                "{} ({}{cgroup}){on}",
                show::name(link.group.name.as_deref()),
                show::id(link.group.tid)
            )
        });
        let (links, time) = (links.collect::<Vec<_>>().join(" → "), duration(root.ns));
        match (links.is_empty(), root.cause == RootCause::Unknown && root.thread.is_none()) {
            (true, _) => format!("{time:>7}  {}", root.activity()),
            (_, true) => format!("{time:>7}  {links}, for a reason that is not shown"),
            _ => format!("{time:>7}  {links}, {}", root.activity()),
        }
    };
    main.map(line).collect()
}
