//! The threads that a question is about.

use std::fmt;

use wildmatch::WildMatch;

use super::cgroup::{is_within, normalise, resolve_cgroup};
use crate::context::Identity;
use crate::words::near_matches;
use crate::{Error, Result};

/// A set of threads. A thread must meet every criterion that is given, by any of its values.
/// With none given it is every thread.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Subject {
    /// Thread ids.
    pub tids: Vec<u32>,
    /// Process ids.
    pub pids: Vec<u32>,
    /// Thread names, in which `*` stands for any text and `?` for any character.
    pub names: Vec<String>,
    /// Cgroups with their descendants, each by its path, which starts with `/`, or else by a unique
    /// part of that.
    pub cgroups: Vec<String>,
}

/// A [`Subject`] that is ready to be tested against.
#[derive(Clone, Debug)]
pub struct Matcher {
    subject: Subject,
    names: Vec<WildMatch>,
}

impl Subject {
    /// Whether this is every thread.
    pub fn is_everyone(&self) -> bool {
        *self == Self::default()
    }
}

#[doc(hidden)]
impl Subject {
    /// The same subject with each cgroup by its whole path, chosen from `known`.
    pub fn resolved<'a>(&self, known: impl IntoIterator<Item = &'a str> + Clone) -> Result<Self> {
        let cgroups = self.cgroups.iter().map(|wanted| resolve_cgroup(wanted, known.clone()));
        Ok(Self { cgroups: cgroups.collect::<Result<_>>()?, ..self.clone() })
    }

    /// Prepares the tests. Cgroups are taken as whole paths: see [`Subject::resolved`].
    pub fn matcher(&self) -> Matcher {
        let cgroups = self.cgroups.iter().map(|path| normalise(path).into()).collect();
        let names = self.names.iter().map(|name| WildMatch::new(name)).collect();
        Matcher { subject: Self { cgroups, ..self.clone() }, names }
    }

    /// Each value of each criterion, as a subject of its own.
    pub fn values(&self) -> impl Iterator<Item = Self> {
        let none = Self::default;
        (self.cgroups.iter().map(move |path| Self { cgroups: vec![path.clone()], ..none() }))
            .chain(self.pids.iter().map(move |&pid| Self { pids: vec![pid], ..none() }))
            .chain(self.tids.iter().map(move |&tid| Self { tids: vec![tid], ..none() }))
            .chain(self.names.iter().map(move |name| Self { names: vec![name.clone()], ..none() }))
    }

    /// Whether any of `known` matches.
    pub fn matches_any<'a>(&self, known: impl IntoIterator<Item = Identity<'a>>) -> bool {
        let matcher = self.matcher();
        known.into_iter().any(|thread| matcher.matches(thread))
    }

    /// The error for when none of `known` matches, with those that come nearest.
    pub fn unmatched<'a>(&self, known: impl IntoIterator<Item = Identity<'a>>) -> Error {
        let name = |thread: &Identity<'_>| {
            String::from_utf8_lossy(thread.name.unwrap_or(b"?")).into_owned()
        };
        let by_id = |wanted: u32,
                     id: fn(&Identity<'_>) -> Option<u32>,
                     known: Vec<Identity<'_>>| {
            let mut ids: Vec<_> =
                known.iter().filter_map(|thread| Some((id(thread)?, thread))).collect();
            ids.sort_by_key(|&(id, thread)| (id.abs_diff(wanted), id, thread.tid));
            ids.dedup_by_key(|&mut (id, _)| id);
            let nearest = ids.iter().take(5).map(|(id, thread)| format!("{id} ({})", name(thread)));
            near_matches(&wanted.to_string(), nearest)
        };
        let known: Vec<_> = known.into_iter().collect();
        let nearest = match self {
            Self { names, .. } if !names.is_empty() => {
                near_matches(&names[0], known.iter().filter(|who| who.tid.is_some()).map(name))
            }
            Self { tids, .. } if !tids.is_empty() => by_id(tids[0], |thread| thread.tid, known),
            Self { pids, .. } if !pids.is_empty() => by_id(pids[0], |thread| thread.pid, known),
            _ => near_matches(
                &self.cgroups.concat(),
                known.iter().filter_map(|thread| thread.cgroup),
            ),
        };
        Error::Unanswerable(format!("no thread in the trace matches {self}.{nearest}"))
    }
}

/// Shows the subject as the flags that choose it.
impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let flags = (self.cgroups.iter().map(|path| format!("--cgroup {path}")))
            .chain(self.pids.iter().map(|pid| format!("--pid {pid}")))
            .chain(self.tids.iter().map(|tid| format!("--tid {tid}")))
            .chain(self.names.iter().map(|name| format!("--name {name}")));
        f.write_str(&crate::printable(flags.collect::<Vec<_>>().join(" ")))
    }
}

impl Matcher {
    /// What it tests for.
    pub fn subject(&self) -> &Subject {
        &self.subject
    }

    /// Whether `thread` is part of the subject.
    #[inline]
    pub fn matches(&self, thread: Identity<'_>) -> bool {
        fn meets<W, T: Copy>(wanted: &[W], value: Option<T>, fits: impl Fn(&W, T) -> bool) -> bool {
            wanted.is_empty()
                || value.is_some_and(|value| wanted.iter().any(|one| fits(one, value)))
        }
        let Subject { tids, pids, cgroups, .. } = &self.subject;
        meets(tids, thread.tid, |&wanted, tid| wanted == tid)
            && meets(pids, thread.pid, |&wanted, pid| wanted == pid)
            && meets(cgroups, thread.cgroup, |wanted, path| is_within(path, wanted))
            && meets(&self.names, thread.name, |glob, name| {
                glob.matches(&String::from_utf8_lossy(name))
            })
    }
}
