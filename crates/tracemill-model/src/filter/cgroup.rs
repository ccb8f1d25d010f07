//! Naming a cgroup by its path, or by a part of it.

use std::collections::BTreeSet;

use crate::words::near_matches;
use crate::{Error, Result, printable};

/// Whether `path` is the cgroup `ancestor` or one below it.
#[inline]
pub fn is_within(path: &str, ancestor: &str) -> bool {
    let below = path.strip_prefix(ancestor.trim_end_matches('/'));
    below.is_some_and(|below| below.is_empty() || below.starts_with('/'))
}

/// The cgroups from the root down to `path`, that one included.
pub fn ancestors(path: &str) -> impl DoubleEndedIterator<Item = &str> {
    let above = path.match_indices('/').map(|(at, _)| &path[..at.max(1)]);
    above.filter(move |above| *above != path).chain([path])
}

/// `wanted` as a trace would spell it: without the mount point or a closing slash.
pub(super) fn normalise(wanted: &str) -> &str {
    let path =
        wanted.strip_prefix("/sys/fs/cgroup").filter(|path| is_within(path, "/")).unwrap_or(wanted);
    Some(path.trim_end_matches('/')).filter(|path| !path.is_empty()).unwrap_or("/")
}

/// The path of the one cgroup, among `known` and their ancestors, that `wanted` names. With a leading
/// `/` that is the whole path. Otherwise it is the end of the path, or else any part.
pub fn resolve_cgroup<'a>(
    wanted: &str,
    known: impl IntoIterator<Item = &'a str>,
) -> Result<String> {
    let paths: BTreeSet<_> = known.into_iter().flat_map(ancestors).collect();
    let wanted = normalise(wanted);
    if paths.contains(wanted) {
        return Ok(wanted.into());
    } else if paths.is_empty() {
        let problem = "this trace has no cgroups to choose from. Use --pid, --tid or --name";
        return Err(Error::Unanswerable(problem.into()));
    }
    let unmatched = |paths: &BTreeSet<&str>| {
        let nearest = near_matches(wanted, paths);
        Err(Error::Unanswerable(format!("no cgroup matches {wanted:?}.{nearest}")))
    };
    if wanted.starts_with('/') {
        return unmatched(&paths);
    }
    // systemd spells the dashes of a pod's id as underscores, and those of a unit's as `\x2d`.
    let plain = |text: &str| text.replace('_', "-").replace("\\x2d", "-");
    let (part, end) = (plain(wanted), plain(&format!("/{wanted}")));
    for fits in [&(|path: &str| path.ends_with(&end)) as &dyn Fn(&str) -> bool, &|path| {
        path.contains(&part)
    }] {
        let mut matching: BTreeSet<_> =
            paths.iter().copied().filter(|path| fits(&plain(path))).collect();
        // CRI-O and podman give a container's id to the scope of its monitor too.
        let is_conmon = |path: &&str| path.contains("-conmon-");
        if !matching.iter().all(is_conmon) {
            matching.retain(|path| !is_conmon(path));
        }
        let is_topmost =
            |path: &&str| !ancestors(path).any(|above| above != *path && matching.contains(above));
        match matching.iter().copied().filter(is_topmost).collect::<Vec<_>>()[..] {
            [] => {}
            [only] => return Ok(only.into()),
            ref several => {
                let (count, some) =
                    (several.len(), printable(several[..several.len().min(5)].join(", ")));
                return Err(Error::Unanswerable(format!(
                    "{wanted:?} is part of {count} cgroups, such as {some}"
                )));
            }
        }
    }
    unmatched(&paths)
}
