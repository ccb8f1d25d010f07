//! From a table's entities to the rows of a table.

use serde::{Deserialize, Serialize};
use tracemill_model::filter::{Identity, Subject};
use tracemill_model::{Error, Result};

use super::table::{Entity, EntityKey};
use crate::sched::state::absence::Need;
use crate::sched::state::coverage::Coverage;
use crate::sched::state::selection;
use crate::sched::state::tracker::{Machine, ThreadId};

/// What one row of a table stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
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
#[non_exhaustive]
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
    pub(crate) fn by_name(&self) -> impl Ord {
        (self.cpu, &self.name, &self.cgroup, self.pid, self.tid)
    }

    pub(crate) fn of_thread(thread: Identity<'_>) -> Self {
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

pub(crate) fn text(name: &[u8]) -> String {
    String::from_utf8_lossy(name).into_owned()
}

/// Who an entity is about. What was booked before its thread ran has the thread's cgroup.
pub(crate) fn identity(machine: &Machine, key: EntityKey) -> Identity<'_> {
    let thread = machine.identity(key.thread);
    Identity {
        cgroup: if key.cgroup == 0 { thread.cgroup } else { machine.cgroup_path(key.cgroup) },
        ..thread
    }
}

/// The indices of the entities of `subject`, in order. The idle task's are never among them.
pub(crate) fn choose(
    machine: &Machine,
    entities: &[Entity],
    subject: &Subject,
    coverage: &Coverage,
) -> Result<Vec<usize>> {
    let resolved = selection::resolve(machine, subject, coverage)?;
    let (matcher, is_everyone) = (resolved.matcher(), subject.is_everyone());
    let is_chosen = |&entity: &usize| {
        let key = entities[entity].key;
        key.thread != ThreadId::IDLE && (is_everyone || matcher.matches(identity(machine, key)))
    };
    let chosen: Vec<_> = (0..entities.len()).filter(is_chosen).collect();
    if !is_everyone && chosen.is_empty() && !resolved.matches_any(machine.active()) {
        return Err(selection::nobody(machine, &resolved, coverage));
    }
    Ok(chosen)
}

/// Sorts the `chosen` entities into groups, and gives each, in no useful order, with its members.
pub(crate) fn groups<'a>(
    machine: &'a Machine,
    entities: &'a [Entity],
    chosen: &'a mut [usize],
    by: GroupBy,
    coverage: &Coverage,
) -> Result<impl Iterator<Item = (Group, &'a [usize])> + use<'a>> {
    if by == GroupBy::Cgroup && machine.threads.iter().all(|thread| thread.cgroup == 0) {
        return Err(Error::Unanswerable(format!(
            "this trace has no cgroups to group by. {}",
            coverage.remedy_for(Need::Cgroups)
        )));
    }
    let key = move |&entity: &usize| {
        let key = entities[entity].key;
        let who = || identity(machine, key);
        match by {
            GroupBy::Thread => (Some(key.thread.0), None),
            GroupBy::Process => (who().pid, None),
            GroupBy::Name => (None, who().name),
            GroupBy::Cgroup => (None, who().cgroup.map(str::as_bytes)),
            GroupBy::Cpu => (Some(key.cpu), None),
        }
    };
    match by {
        GroupBy::Thread | GroupBy::Cpu => chosen.sort_by_key(key),
        _ => chosen.sort_by_cached_key(key),
    }
    let groups = chosen.chunk_by(move |a, b| key(a) == key(b));
    Ok(groups.map(move |members| (label(machine, entities, members, by), members)))
}

fn label(machine: &Machine, entities: &[Entity], members: &[usize], by: GroupBy) -> Group {
    let first = entities[members[0]].key;
    // A thread is shown in its last cgroup, unless the rows follow it from one to the next.
    let all = || common(entities, members, |key| machine.identity(key.thread));
    match by {
        GroupBy::Thread => Group::of_thread(machine.identity(first.thread)),
        GroupBy::Process => {
            let all = all();
            let name = |pid| machine.process_name(pid).map(text).or(all.name);
            Group { tid: None, name: all.pid.and_then(name), ..all }
        }
        GroupBy::Name => Group { tid: None, pid: None, ..all() },
        GroupBy::Cgroup => {
            let all = common(entities, members, |key| identity(machine, key));
            Group { cgroup: all.cgroup, threads: all.threads, ..Group::default() }
        }
        GroupBy::Cpu => {
            let threads = count_threads(entities, members);
            Group { cpu: Some(first.cpu), threads, ..Group::default() }
        }
    }
}

pub(crate) fn count_threads(entities: &[Entity], members: &[usize]) -> u64 {
    let threads = members.iter().map(|&entity| entities[entity].key.thread);
    let mut threads: Vec<_> = threads.filter(|&id| id != ThreadId::IDLE).collect();
    threads.sort();
    threads.dedup();
    threads.len() as u64
}

/// What the entities `members` have in common, where `who` says who each is.
pub(crate) fn common<'a>(
    entities: &[Entity],
    members: &[usize],
    who: impl Fn(EntityKey) -> Identity<'a>,
) -> Group {
    let all = || members.iter().map(|&entity| who(entities[entity].key));
    Group {
        tid: shared(all().map(|who| who.tid)),
        pid: shared(all().map(|who| who.pid)),
        name: shared(all().map(|who| who.name)).map(text),
        cgroup: shared(all().map(|who| who.cgroup)).map(String::from),
        cpu: None,
        threads: count_threads(entities, members),
    }
}

fn shared<T: PartialEq>(mut values: impl Iterator<Item = Option<T>>) -> Option<T> {
    let first = values.next()?;
    values.all(|value| value == first).then_some(first)?
}
