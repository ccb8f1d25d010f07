//! The cgroup file systems, version 1 or 2. A cgroup is named by its path from the root.

use std::fs;
use std::path::{Path, PathBuf};

use tracemill_model::filter::resolve_cgroup;
use tracemill_model::{CgroupSettings, Error, Quota, Result, Throttling};

use super::cgroup_files::{self, read};
use super::mounts::{self, Mount};

#[derive(Clone, Debug)]
pub struct Hierarchy {
    /// The mount whose cgroups the kernel names in samples, and can confine events to.
    root: PathBuf,
    /// On version 1 the quotas are in another hierarchy, whose members may differ.
    limits: Limits,
    /// Whether the mount shows only a part of the tree, as in a container.
    pub is_partial: bool,
}

#[derive(Clone, Debug)]
enum Limits {
    Unified,
    Separate(Option<PathBuf>),
}

impl Hierarchy {
    pub fn find() -> Option<Self> {
        let mut mounts = mounts::all();
        // Where a hierarchy is mounted twice, prefer the whole of it, and then the latest.
        mounts.reverse();
        mounts.sort_by_key(is_partial);
        let first_version = |controller: &str| {
            let has = |mount: &&Mount| mount.options.iter().any(|option| option == controller);
            mounts.iter().filter(|mount| mount.kind == "cgroup").find(has)
        };
        let unified = mounts.iter().find(|mount| mount.kind == "cgroup2");
        let ids = first_version("perf_event").or(unified)?;
        let limits = match first_version("cpu") {
            None if ids.kind == "cgroup2" => Limits::Unified,
            cpu => Limits::Separate(cpu.map(|mount| mount.point.clone())),
        };
        Some(Self { root: ids.point.clone(), limits, is_partial: is_partial(ids) })
    }

    /// What cannot be known on this machine.
    pub fn caveats(&self) -> impl Iterator<Item = String> {
        let separate = matches!(self.limits, Limits::Separate(_)).then_some(
            "with cgroup v1, events name a thread's perf_event cgroup, not its cpu cgroup. A quota \
             is known only where the two have the same path, as container runtimes arrange",
        );
        let partial = self.is_partial.then_some(
            "only a part of the cgroup tree is mounted here, so the cgroups outside it have no \
             names or quotas. Mount the host's /sys/fs/cgroup to see them",
        );
        separate.into_iter().chain(partial).map(String::from)
    }

    /// Whether the `cpu` controller's cgroups are the very ones that samples name.
    pub fn is_unified(&self) -> bool {
        matches!(self.limits, Limits::Unified)
    }

    pub fn folder(&self, cgroup: &Path) -> PathBuf {
        below(&self.root, cgroup)
    }

    /// The folder with the quota of `cgroup`, if that is not its own.
    pub fn separate_folder(&self, cgroup: &Path) -> Option<PathBuf> {
        match &self.limits {
            Limits::Separate(Some(root)) => Some(below(root, cgroup)),
            _ => None,
        }
    }

    pub fn children(&self, cgroup: &Path) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.folder(cgroup)).into_iter().flatten().flatten();
        let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        folders.map(|entry| cgroup.join(entry.file_name())).collect()
    }

    /// The cgroup that `wanted` names: by its folder, its path, or a unique part of that.
    pub fn resolve(&self, wanted: &str) -> Result<String> {
        let inside = Path::new(wanted).strip_prefix(&self.root).unwrap_or(Path::new(wanted));
        let path: PathBuf = Path::new("/").join(inside).components().collect();
        if self.folder(&path).is_dir() && !path.iter().any(|part| part == "..") {
            return Ok(path.to_string_lossy().into());
        }
        let (mut all, mut visited) = (vec![PathBuf::from("/")], 0);
        while let Some(cgroup) = all.get(visited) {
            all.extend(self.children(cgroup));
            visited += 1;
        }
        resolve_cgroup(wanted, all.iter().filter_map(|path| path.to_str()))
    }

    /// The quota of `cgroup` itself: `None` if that cannot be known, `Some(None)` if it has none.
    pub fn quota(&self, cgroup: &Path) -> Option<Option<Quota>> {
        let text = match self.limits {
            // Without the cpu controller there is no such file, and no limit.
            Limits::Unified => match read(&self.folder(cgroup), "cpu.max") {
                None if self.folder(cgroup).join("cpu.max").exists() => return None,
                text => text.unwrap_or_default(),
            },
            // The threads in the root of one hierarchy may be anywhere in the other.
            Limits::Separate(_) if cgroup == Path::new("/") => return None,
            Limits::Separate(_) => {
                let folder = self.separate_folder(cgroup)?;
                read(&folder, "cpu.cfs_quota_us")? + &read(&folder, "cpu.cfs_period_us")?
            }
        };
        Some(parse_quota(&text))
    }

    pub fn settings(&self, cgroup: &Path) -> CgroupSettings {
        match self.separate_folder(cgroup) {
            // The threads in the root of one hierarchy may be anywhere in the other.
            Some(_) if cgroup == Path::new("/") => CgroupSettings::default(),
            Some(folder) => cgroup_files::version_1_settings(&folder),
            None => cgroup_files::settings(&self.folder(cgroup)),
        }
    }

    pub fn throttling(&self, cgroup: &Path) -> Option<Throttling> {
        let folder = self.separate_folder(cgroup).unwrap_or_else(|| self.folder(cgroup));
        parse_throttling(&read(&folder, "cpu.stat")?)
    }
}

/// The hierarchy, for a caller that cannot do without.
pub fn required() -> Result<Hierarchy> {
    Hierarchy::find().ok_or_else(|| {
        Error::Refused(
            "neither cgroup v2 nor the perf_event controller of v1 is mounted. As root: \
             mount -t cgroup2 cgroup2 /sys/fs/cgroup"
                .into(),
        )
    })
}

fn is_partial(mount: &Mount) -> bool {
    match mount.kind.as_str() {
        "cgroup2" => mount.point.join("cgroup.type").exists(),
        "cgroup" => !mount.point.join("release_agent").exists(),
        _ => false,
    }
}

fn below(root: &Path, cgroup: &Path) -> PathBuf {
    root.join(cgroup.strip_prefix("/").unwrap_or(cgroup))
}

/// From the quota and the period in microseconds. No limit is `max` or `-1`.
fn parse_quota(text: &str) -> Option<Quota> {
    let mut times = text.split_whitespace().map(|word| word.parse::<u64>().ok()?.checked_mul(1000));
    Some(Quota { quota_ns: times.next()??, period_ns: times.next()?? })
}

fn parse_throttling(text: &str) -> Option<Throttling> {
    let value =
        |key: &str| text.lines().find_map(|line| line.strip_prefix(key)?.parse::<u64>().ok());
    Some(Throttling {
        periods: value("nr_periods ")?,
        throttled_periods: value("nr_throttled ")?,
        throttled_ns: value("throttled_time ")
            .or_else(|| value("throttled_usec ")?.checked_mul(1000))?,
    })
}

#[test]
fn both_versions_give_nanoseconds() {
    let quota = Some(Quota { quota_ns: 5_000_000, period_ns: 100_000_000 });
    assert_eq!(["5000 100000\n", "5000\n100000\n"].map(parse_quota), [quota; 2]);
    assert_eq!(["max 100000\n", "-1\n100000\n", ""].map(parse_quota), [None; 3]);
    let reading = Some(Throttling { periods: 3, throttled_periods: 2, throttled_ns: 7000 });
    for time in ["throttled_usec 7", "throttled_time 7000"] {
        assert_eq!(parse_throttling(&format!("nr_periods 3\nnr_throttled 2\n{time}\n")), reading);
    }
}
