//! From a ledger's accounts to the rows of a table.

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};
use tracemill_model::filter::{Identity, Subject};
use tracemill_model::{Error, HOW_TO_RECORD, Result};

use super::ledger::{Account, Holder, Totals};
use super::tracker::{Machine, ThreadId};

/// What one row of a table stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GroupBy {
    /// A thread. One that reuses a tid has a row of its own.
    Thread,
    /// The threads of a process.
    Process,
    /// The threads that have the same name when last seen.
    Name,
    /// A cgroup, without its descendants, for the time that each thread was in it.
    Cgroup,
    /// A CPU. A wait counts where it ended.
    Cpu,
}

/// Who or what a row is about. A member is `None` if it is unknown, or if the row mixes several.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Group {
    /// The thread.
    pub tid: Option<u32>,
    /// The process.
    pub pid: Option<u32>,
    /// The name of the thread or process, when last seen.
    pub name: Option<String>,
    /// The path of the cgroup; for a thread, the last that it was in.
    pub cgroup: Option<String>,
    /// The CPU, in a table by CPU.
    pub cpu: Option<u32>,
    /// How many threads the row covers.
    pub threads: u64,
}

impl Group {
    /// A key that sorts groups by name, and then by number.
    pub(super) fn by_name(&self) -> impl Ord {
        (self.cpu, &self.name, &self.cgroup, self.pid, self.tid)
    }

    pub(super) fn of_thread(thread: Identity<'_>) -> Self {
        let Identity { tid, pid, name, cgroup } = thread;
        Self {
            tid,
            pid,
            name: name.map(text),
            cgroup: cgroup.map(String::from),
            cpu: None,
            threads: 1,
        }
    }
}

pub(super) fn text(name: &[u8]) -> String {
    String::from_utf8_lossy(name).into_owned()
}

/// Who an account is about. What was booked before its thread ran has the thread's cgroup.
pub(super) fn identity(machine: &Machine, holder: Holder) -> Identity<'_> {
    let thread = machine.identity(holder.thread);
    Identity {
        cgroup: if holder.cgroup == 0 { thread.cgroup } else { machine.cgroup_path(holder.cgroup) },
        ..thread
    }
}

/// Says of each account whether it is of `subject`. The idle task's never are.
pub(super) fn choose(
    machine: &Machine,
    accounts: &[Account],
    subject: &Subject,
) -> Result<Vec<bool>> {
    let resolved = subject.resolved(machine.context.cgroup_paths().collect::<Vec<_>>())?;
    let matcher = resolved.matcher();
    let is_chosen = |holder: Holder| {
        holder.thread != ThreadId::IDLE && matcher.matches(identity(machine, holder))
    };
    let chosen: Vec<_> = accounts.iter().map(|account| is_chosen(account.holder)).collect();
    let threads = || machine.thread_ids().map(|id| machine.identity(id));
    if !subject.is_everyone()
        && !chosen.contains(&true)
        && !threads().any(|thread| matcher.matches(thread))
    {
        return Err(resolved.unmatched(threads()));
    }
    Ok(chosen)
}

/// Sums `accounts` by `by`, in no useful order.
pub(super) fn group<'a>(
    machine: &Machine,
    accounts: impl Iterator<Item = &'a Account>,
    by: GroupBy,
) -> Result<impl Iterator<Item = (Group, Totals)>> {
    if by == GroupBy::Cgroup && machine.threads.iter().all(|thread| thread.cgroup == 0) {
        let advice = format!("Record them with: {HOW_TO_RECORD}");
        return Err(Error::Unanswerable(format!(
            "this trace has no cgroups to group by. {advice}"
        )));
    }
    let mut groups: BTreeMap<_, Vec<&Account>> = BTreeMap::new();
    for account in accounts {
        let (holder, who) = (account.holder, identity(machine, account.holder));
        let key = match by {
            GroupBy::Thread => (Some(holder.thread.0), None),
            GroupBy::Process => (who.pid, None),
            GroupBy::Name => (None, who.name),
            GroupBy::Cgroup => (None, who.cgroup.map(str::as_bytes)),
            GroupBy::Cpu => (holder.cpu, None),
        };
        groups.entry(key).or_default().push(account);
    }
    Ok(groups.into_values().map(move |accounts| {
        let mut totals = Totals::default();
        accounts.iter().for_each(|account| totals.merge(&account.totals));
        (label(machine, &accounts, by), totals)
    }))
}

fn label(machine: &Machine, accounts: &[&Account], by: GroupBy) -> Group {
    let holder = accounts[0].holder;
    if by == GroupBy::Thread {
        return Group::of_thread(machine.identity(holder.thread));
    }
    // A thread is shown in its last cgroup, unless the rows follow it from one to the next.
    let member = |account: &&Account| match by {
        GroupBy::Cgroup => identity(machine, account.holder),
        _ => machine.identity(account.holder.thread),
    };
    let members = || accounts.iter().map(member);
    let (pid, name) =
        (|| shared(members().map(|who| who.pid)), || shared(members().map(|who| who.name)));
    let cgroup = shared(members().map(|who| who.cgroup)).map(String::from);
    let group =
        Group { cgroup, threads: count_threads(accounts.iter().copied()), ..Group::default() };
    match by {
        GroupBy::Process => {
            let name = pid().and_then(|pid| machine.process_name(pid).or_else(name));
            Group { pid: pid(), name: name.map(text), ..group }
        }
        GroupBy::Name => Group { name: name().map(text), ..group },
        GroupBy::Cgroup | GroupBy::Thread => group,
        GroupBy::Cpu => Group { cpu: holder.cpu, cgroup: None, ..group },
    }
}

pub(super) fn count_threads<'a>(accounts: impl Iterator<Item = &'a Account>) -> u64 {
    let threads = accounts.map(|account| account.holder.thread).filter(|&id| id != ThreadId::IDLE);
    threads.collect::<FxHashSet<_>>().len() as u64
}

/// What all of `accounts` have in common.
pub(super) fn common(machine: &Machine, accounts: &[&Account]) -> Group {
    let members = || accounts.iter().map(|account| identity(machine, account.holder));
    Group {
        tid: shared(members().map(|who| who.tid)),
        pid: shared(members().map(|who| who.pid)),
        name: shared(members().map(|who| who.name)).map(text),
        cgroup: shared(members().map(|who| who.cgroup)).map(String::from),
        cpu: None,
        threads: count_threads(accounts.iter().copied()),
    }
}

fn shared<T: PartialEq>(mut values: impl Iterator<Item = Option<T>>) -> Option<T> {
    let first = values.next()?;
    values.all(|value| value == first).then_some(first)?
}
