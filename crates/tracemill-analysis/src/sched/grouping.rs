//! From a ledger's accounts to the rows of a table.

use serde::{Deserialize, Serialize};
use tracemill_model::filter::{Identity, Subject};
use tracemill_model::{Error, Result};

use super::ledger::{Account, Holder};
use super::tracker::{Machine, ThreadId};
use super::{Coverage, selection};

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

/// The indices of the accounts of `subject`, in order. The idle task's are never among them.
pub(super) fn choose(
    machine: &Machine,
    accounts: &[Account],
    subject: &Subject,
    coverage: &Coverage,
) -> Result<Vec<usize>> {
    let resolved = selection::resolve(machine, subject, coverage)?;
    let (matcher, is_everyone) = (resolved.matcher(), subject.is_everyone());
    let is_chosen = |&account: &usize| {
        let holder = accounts[account].holder;
        holder.thread != ThreadId::IDLE
            && (is_everyone || matcher.matches(identity(machine, holder)))
    };
    let chosen: Vec<_> = (0..accounts.len()).filter(is_chosen).collect();
    if !is_everyone && chosen.is_empty() && !resolved.matches_any(machine.active()) {
        return Err(selection::nobody(machine, &resolved, coverage));
    }
    Ok(chosen)
}

/// Sorts the `chosen` accounts into groups, and gives each, in no useful order, with its members.
pub(super) fn groups<'a>(
    machine: &'a Machine,
    accounts: &'a [Account],
    chosen: &'a mut [usize],
    by: GroupBy,
    coverage: &Coverage,
) -> Result<impl Iterator<Item = (Group, &'a [usize])> + use<'a>> {
    if by == GroupBy::Cgroup && machine.threads.iter().all(|thread| thread.cgroup == 0) {
        return Err(Error::Unanswerable(format!(
            "this trace has no cgroups to group by. {}",
            coverage.tool.for_no_cgroups()
        )));
    }
    let key = move |&account: &usize| {
        let holder = accounts[account].holder;
        let who = || identity(machine, holder);
        match by {
            GroupBy::Thread => (Some(holder.thread.0), None),
            GroupBy::Process => (who().pid, None),
            GroupBy::Name => (None, who().name),
            GroupBy::Cgroup => (None, who().cgroup.map(str::as_bytes)),
            GroupBy::Cpu => (Some(holder.cpu), None),
        }
    };
    match by {
        GroupBy::Thread | GroupBy::Cpu => chosen.sort_by_key(key),
        _ => chosen.sort_by_cached_key(key),
    }
    let groups = chosen.chunk_by(move |a, b| key(a) == key(b));
    Ok(groups.map(move |members| (label(machine, accounts, members, by), members)))
}

fn label(machine: &Machine, accounts: &[Account], members: &[usize], by: GroupBy) -> Group {
    let first = accounts[members[0]].holder;
    // A thread is shown in its last cgroup, unless the rows follow it from one to the next.
    let all = || common(accounts, members, |holder| machine.identity(holder.thread));
    match by {
        GroupBy::Thread => Group::of_thread(machine.identity(first.thread)),
        GroupBy::Process => {
            let all = all();
            let name = |pid| machine.process_name(pid).map(text).or(all.name);
            Group { tid: None, name: all.pid.and_then(name), ..all }
        }
        GroupBy::Name => Group { tid: None, pid: None, ..all() },
        GroupBy::Cgroup => {
            let all = common(accounts, members, |holder| identity(machine, holder));
            Group { cgroup: all.cgroup, threads: all.threads, ..Group::default() }
        }
        GroupBy::Cpu => {
            let threads = count_threads(accounts, members);
            Group { cpu: Some(first.cpu), threads, ..Group::default() }
        }
    }
}

pub(super) fn count_threads(accounts: &[Account], members: &[usize]) -> u64 {
    let threads = members.iter().map(|&account| accounts[account].holder.thread);
    let mut threads: Vec<_> = threads.filter(|&id| id != ThreadId::IDLE).collect();
    threads.sort();
    threads.dedup();
    threads.len() as u64
}

/// What the accounts `members` have in common, where `who` says who each is.
pub(super) fn common<'a>(
    accounts: &[Account],
    members: &[usize],
    who: impl Fn(Holder) -> Identity<'a>,
) -> Group {
    let all = || members.iter().map(|&account| who(accounts[account].holder));
    Group {
        tid: shared(all().map(|who| who.tid)),
        pid: shared(all().map(|who| who.pid)),
        name: shared(all().map(|who| who.name)).map(text),
        cgroup: shared(all().map(|who| who.cgroup)).map(String::from),
        cpu: None,
        threads: count_threads(accounts, members),
    }
}

fn shared<T: PartialEq>(mut values: impl Iterator<Item = Option<T>>) -> Option<T> {
    let first = values.next()?;
    values.all(|value| value == first).then_some(first)?
}
