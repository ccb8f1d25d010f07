//! Why the kernel said no, and what would make it say yes.

use std::io;
use std::path::Path;

use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};
use tracemill_model::Error;
use tracemill_model::words::grouped;

/// What a capture asks of the kernel, as far as that bears on a refusal.
#[derive(Clone, Copy, Debug)]
pub struct Demand {
    /// The highest `perf_event_paranoid` that allows it with no capability.
    pub paranoia: i32,
    pub descriptors: usize,
}

/// `perf_event_open` failed for `event`.
pub fn of_open(event: &str, demand: Demand, cause: io::Error) -> Error {
    let remedy = match Errno::from_io_error(&cause) {
        Some(Errno::ACCESS | Errno::PERM) => {
            let held = capabilities(None).map_or(CapabilitySet::empty(), |sets| sets.effective);
            lacking_privilege(setting("perf_event_paranoid"), demand.paranoia, held)
        }
        Some(Errno::MFILE) => format!(
            "This needs about {} descriptors, one for each event, CPU and followed thread, and \
             the limit on open files is {}. Raise it with `ulimit -n` or LimitNOFILE=",
            grouped(demand.descriptors as u64 + 16),
            limit(Resource::Nofile, 1)
        ),
        Some(Errno::NOSYS) => "This kernel, or this sandbox, has no perf_event_open".into(),
        _ => "This kernel cannot sample that event".into(),
    };
    Error::Refused(format!("cannot open {event}: {cause}. {remedy}"))
}

fn lacking_privilege(paranoia: Option<i32>, allowed: i32, held: CapabilitySet) -> String {
    // Above 2 is Debian's and Android's level, which CAP_PERFMON may not pass.
    let (enough, name) = match paranoia {
        Some(3..) => {
            (CapabilitySet::SYS_ADMIN, "CAP_SYS_ADMIN (CAP_PERFMON is enough up to level 2)")
        }
        _ => (CapabilitySet::SYS_ADMIN | CapabilitySet::PERFMON, "CAP_PERFMON"),
    };
    match paranoia.filter(|&level| level > allowed && !held.intersects(enough)) {
        Some(level) => format!(
            "kernel.perf_event_paranoid is {level}. Run as root or with {name}, or allow it to \
             everyone with `sysctl kernel.perf_event_paranoid={allowed}`{}",
            if allowed < 2 {
                ". `record --own-only -- COMMAND` needs no privilege at level 2"
            } else {
                ""
            }
        ),
        None => "kernel.perf_event_paranoid is not the obstacle. Another user's process needs \
                 root or CAP_PERFMON; a container needs CAP_PERFMON in the host's user namespace, \
                 and a seccomp profile that allows perf_event_open"
            .into(),
    }
}

/// Mapping a ring of `size` bytes for each of `cpus` failed.
pub fn of_map(size: usize, cpus: usize, cause: io::Error) -> Error {
    let remedy = match Errno::from_io_error(&cause) {
        Some(Errno::PERM) => format!(
            "That is past the limit on locked memory: {} KiB a CPU for all of a user's captures \
             (kernel.perf_event_mlock_kb), and {} KiB more (`ulimit -l`). Raise one, add \
             CAP_IPC_LOCK, or choose a smaller --buffer",
            setting("perf_event_mlock_kb").unwrap_or(0),
            limit(Resource::Memlock, 1024)
        ),
        _ => "Choose a smaller --buffer".into(),
    };
    let size = grouped(size as u64 >> 10);
    Error::Refused(format!(
        "cannot map a buffer of {size} KiB for each of {cpus} CPUs: {cause}. {remedy}"
    ))
}

/// Reading a file below `root` failed.
pub fn of_tracefs(root: &Path, cause: io::Error) -> Error {
    if cause.kind() != io::ErrorKind::PermissionDenied {
        return Error::io(root.display(), cause);
    }
    Error::Refused(format!(
        "cannot read tracefs at {0}: {cause}. Run as root or with CAP_DAC_READ_SEARCH, or open it \
         to a group with `mount -o remount,mode=750,gid=GID {0}`. Opening tracepoints also needs \
         CAP_PERFMON, or kernel.perf_event_paranoid=-1",
        root.display()
    ))
}

fn setting(name: &str) -> Option<i32> {
    std::fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok()?.trim().parse().ok()
}

fn limit(resource: Resource, unit: u64) -> String {
    getrlimit(resource).current.map_or_else(|| "unlimited".into(), |limit| grouped(limit / unit))
}

#[test]
fn the_setting_is_blamed_only_when_it_is_the_obstacle() {
    let (none, perfmon) = (CapabilitySet::empty(), CapabilitySet::PERFMON);
    assert!(lacking_privilege(Some(2), -1, none).contains("is 2. Run as root or with CAP_PERFMON"));
    assert!(
        lacking_privilege(Some(3), 2, perfmon).contains("is 3. Run as root or with CAP_SYS_ADMIN")
    );
    assert!(lacking_privilege(Some(2), -1, perfmon).contains("seccomp"));
    assert!(lacking_privilege(Some(2), 2, none).contains("Another user's process"));
}
