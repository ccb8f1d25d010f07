//! Why the kernel said no, and what would make it say yes.

use std::io;
use std::path::Path;

use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};
use tracemill_model::Error;
use tracemill_model::words::{counted, grouped};

/// What a capture asks of the kernel, as far as that bears on a refusal.
#[derive(Clone, Copy, Debug)]
pub struct Requirements {
    /// The highest `perf_event_paranoid` that allows it with no capability.
    pub paranoia: i32,
    pub descriptors: usize,
}

/// What decides whether this process may trace, and so which remedy can work.
#[derive(Clone, Copy, Debug)]
struct Rights {
    held: CapabilitySet,
    /// Capabilities in a user namespace count for nothing here.
    is_in_user_namespace: bool,
    /// Whether the kernel's lockdown is at `confidentiality`, which closes tracefs to everyone.
    is_locked_down: bool,
}

impl Rights {
    fn current() -> Self {
        let read = |path| std::fs::read_to_string(path).unwrap_or_default();
        let users = read("/proc/self/uid_map");
        Self {
            held: capabilities(None).map_or(CapabilitySet::empty(), |sets| sets.effective),
            is_in_user_namespace: !users.is_empty() && !users.contains(&u32::MAX.to_string()),
            is_locked_down: read("/sys/kernel/security/lockdown").contains("[confidentiality]"),
        }
    }
}

const LOCKDOWN: &str = "The kernel's lockdown is at `confidentiality`, which forbids tracepoints to \
    every user. Boot with lockdown=integrity, or use `record --own-only`, which needs none";
const USER_NAMESPACE: &str = "This process is in a user namespace, where root and capabilities do \
    not count for this. Run it in the host's, as in a container that is not rootless";

/// `perf_event_open` failed for `event`.
pub fn of_open(event: &str, requirements: Requirements, cause: io::Error) -> Error {
    let remedy = match Errno::from_io_error(&cause) {
        Some(Errno::ACCESS | Errno::PERM) => lacking_privilege(
            setting("perf_event_paranoid"),
            requirements.paranoia,
            Rights::current(),
        ),
        Some(Errno::MFILE) => format!(
            "This needs about {} descriptors, one for each event, CPU and followed thread, and \
             the limit on open files is {}. Raise it with `ulimit -n` or LimitNOFILE=",
            grouped(requirements.descriptors as u64 + 16),
            limit(Resource::Nofile, 1)
        ),
        Some(Errno::NFILE) => "The machine has too many open files. Raise fs.file-max".into(),
        Some(Errno::NOMEM) => "The machine, or this process's cgroup, is out of memory".into(),
        Some(Errno::NOSYS) => "This kernel, or this sandbox, has no perf_event_open".into(),
        _ => "This kernel cannot sample that event".into(),
    };
    Error::Refused(format!("cannot open {event}: {cause}. {remedy}"))
}

fn lacking_privilege(paranoia: Option<i32>, allowed: i32, rights: Rights) -> String {
    // Above 2 is Debian's and Android's level, which CAP_PERFMON may not pass.
    let (enough, name) = match paranoia {
        Some(3..) => {
            (CapabilitySet::SYS_ADMIN, "CAP_SYS_ADMIN (CAP_PERFMON is enough up to level 2)")
        }
        _ => (CapabilitySet::SYS_ADMIN | CapabilitySet::PERFMON, "CAP_PERFMON"),
    };
    let sandbox =
        "a seccomp profile or a security module such as SELinux must allow perf_event_open";
    let sysctl = format!("allow it to everyone with `sysctl kernel.perf_event_paranoid={allowed}`");
    let own_only = match allowed {
        ..2 => ". `record --own-only -- COMMAND` needs no privilege at level 2",
        _ => "",
    };
    match paranoia.filter(|&level| level > allowed) {
        Some(level) if rights.is_in_user_namespace => format!(
            "kernel.perf_event_paranoid is {level}. {USER_NAMESPACE}, or on the host {sysctl}{own_only}"
        ),
        _ if !rights.is_in_user_namespace && rights.held.intersects(enough) => {
            format!("This process has the capability, so something else forbids it: {sandbox}")
        }
        Some(level) => format!(
            "kernel.perf_event_paranoid is {level}. Run as root or with {name}, or {sysctl}{own_only}"
        ),
        None => format!(
            "kernel.perf_event_paranoid is not the obstacle. Another user's process needs root or \
             CAP_PERFMON in the host's user namespace. Otherwise, {sandbox}"
        ),
    }
}

/// Mapping a ring of `size` bytes for each of `cpus` failed. The user may have `chosen` that size.
pub fn of_map(size: usize, cpus: usize, is_chosen: bool, cause: io::Error) -> Error {
    let mut remedies = Vec::new();
    if Errno::from_io_error(&cause) == Some(Errno::PERM) {
        remedies.push(format!(
            "That is past the limit on locked memory: {} KiB an online CPU for all of a user's \
             captures (kernel.perf_event_mlock_kb), and {} KiB more (`ulimit -l`). Raise one, end \
             another capture, or add CAP_IPC_LOCK",
            setting("perf_event_mlock_kb").unwrap_or(0),
            limit(Resource::Memlock, 1024)
        ));
    }
    if is_chosen && size > rustix::param::page_size() {
        remedies.push("A smaller --buffer may fit".into());
    }
    let (size, cpus) = (grouped(size as u64 >> 10), counted(cpus as u64, "CPU"));
    remedies.insert(0, format!("cannot map a buffer of {size} KiB on each of {cpus}: {cause}"));
    Error::Refused(remedies.join(". "))
}

/// Reading a file below `root` failed.
pub fn of_tracefs(root: &Path, cause: io::Error) -> Error {
    if cause.kind() != io::ErrorKind::PermissionDenied {
        return Error::io(root.display(), cause);
    }
    let mut rights = Rights::current();
    // A file's mode gives EACCES. Lockdown gives this, even where securityfs is not mounted.
    rights.is_locked_down |= Errno::from_io_error(&cause) == Some(Errno::PERM);
    let remedy = closed_tracefs(root, rights);
    Error::Refused(format!("cannot read tracefs at {}: {cause}. {remedy}", root.display()))
}

fn closed_tracefs(root: &Path, rights: Rights) -> String {
    let readers = CapabilitySet::DAC_READ_SEARCH | CapabilitySet::DAC_OVERRIDE;
    if rights.is_locked_down {
        LOCKDOWN.into()
    } else if rights.is_in_user_namespace {
        USER_NAMESPACE.into()
    } else if rights.held.intersects(readers) {
        "This process may read any file, so a security module such as SELinux or AppArmor forbids \
         it, and must allow it"
            .into()
    } else {
        format!(
            "Run as root or with CAP_DAC_READ_SEARCH, or open it to a group with `mount -o \
             remount,mode=750,gid=GID {}`. Opening tracepoints also needs CAP_PERFMON, or \
             kernel.perf_event_paranoid=-1",
            root.display()
        )
    }
}

/// No tracefs has events. One may be `mounted` all the same, and belongs at `usual`.
pub fn of_missing_tracefs(mounted: Option<&Path>, usual: &str) -> Error {
    Error::Refused(missing_tracefs(mounted, usual, Rights::current()))
}

fn missing_tracefs(mounted: Option<&Path>, usual: &str, rights: Rights) -> String {
    match mounted {
        // A kernel that boots in lockdown makes none of the files.
        _ if rights.is_locked_down => format!("tracefs has no tracepoints. {LOCKDOWN}"),
        Some(root) => format!(
            "tracefs at {} has no tracepoints: the kernel was built without CONFIG_EVENT_TRACING, \
             or booted with lockdown=confidentiality. `record --own-only` needs none",
            root.display()
        ),
        None => format!(
            "tracefs is not mounted, so the kernel's tracepoints cannot be found. As root: mount \
             -t tracefs tracefs {usual}. In a container, mount the host's {usual} there"
        ),
    }
}

/// What would make `/proc/kallsyms` show its addresses.
pub fn of_hidden_addresses() -> String {
    hidden_addresses(setting("kptr_restrict"), Rights::current())
}

fn hidden_addresses(kptr_restrict: Option<i32>, rights: Rights) -> String {
    let sysctl = "`sysctl kernel.kptr_restrict=1`";
    let has_right = rights.held.contains(CapabilitySet::SYSLOG) && !rights.is_in_user_namespace;
    match (kptr_restrict, has_right) {
        (Some(2..), true) => format!("That needs {sysctl}"),
        (Some(2..), false) => format!("That needs {sysctl}, and the host's root or CAP_SYSLOG"),
        (_, false) => "That needs the host's root or CAP_SYSLOG".into(),
        (_, true) => "A sandbox hides that file, or the kernel was built without it".into(),
    }
}

fn setting(name: &str) -> Option<i32> {
    std::fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok()?.trim().parse().ok()
}

fn limit(resource: Resource, unit: u64) -> String {
    getrlimit(resource).current.map_or_else(|| "unlimited".into(), |limit| grouped(limit / unit))
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOBODY: Rights =
        Rights { held: CapabilitySet::empty(), is_in_user_namespace: false, is_locked_down: false };
    const ROOT: Rights = Rights { held: CapabilitySet::all(), ..NOBODY };
    const ROOTLESS: Rights = Rights { is_in_user_namespace: true, ..ROOT };
    const LOCKED_DOWN: Rights = Rights { is_locked_down: true, ..ROOT };

    #[test]
    fn the_setting_is_blamed_only_when_it_is_the_obstacle() {
        let perfmon = Rights { held: CapabilitySet::PERFMON, ..NOBODY };
        for (paranoia, allowed, rights, words) in [
            (2, -1, NOBODY, "is 2. Run as root or with CAP_PERFMON"),
            (3, 2, perfmon, "is 3. Run as root or with CAP_SYS_ADMIN"),
            (2, -1, perfmon, "seccomp"),
            (2, 2, NOBODY, "Another user's process"),
            (2, -1, ROOTLESS, "is 2. This process is in a user namespace"),
        ] {
            let remedy = lacking_privilege(Some(paranoia), allowed, rights);
            assert!(remedy.contains(words), "{remedy}");
        }
    }

    #[test]
    fn root_is_never_told_to_be_root() {
        let root = Path::new("/t");
        for (remedy, words) in [
            (closed_tracefs(root, LOCKED_DOWN), "lockdown=integrity"),
            (closed_tracefs(root, ROOTLESS), "user namespace"),
            (closed_tracefs(root, ROOT), "SELinux"),
            (missing_tracefs(None, "/t", LOCKED_DOWN), "lockdown=integrity"),
            (missing_tracefs(Some(root), "/t", ROOT), "CONFIG_EVENT_TRACING"),
            (lacking_privilege(Some(2), -1, ROOT), "seccomp"),
            (hidden_addresses(Some(2), ROOT), "kptr_restrict=1"),
            (hidden_addresses(Some(0), ROOT), "sandbox"),
        ] {
            let asks_for_root = remedy.contains("s root") || remedy.contains("needs root");
            assert!(remedy.contains(words) && !asks_for_root, "{remedy}");
        }
        assert!(closed_tracefs(root, NOBODY).starts_with("Run as root"));
    }

    #[test]
    fn only_a_buffer_that_was_chosen_can_be_made_smaller() {
        let said = |is_chosen| of_map(1 << 20, 2, is_chosen, Errno::PERM.into()).to_string();
        assert!(said(true).contains("--buffer") && !said(false).contains("--buffer"));
    }
}
