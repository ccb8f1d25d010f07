//! The kprobe events that mark the start and the end of each throttling.
//!
//! Their definitions are global and outlive a process, so all recorders share one pair. Each holds
//! a shared lock on `kprobe_events`, which the kernel drops however the recorder ends. Whoever can
//! have that lock alone, on coming or going, knows that the pair is unused and removes it. That
//! needs no process ids, so it holds across containers.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::btf::Btf;

const GROUP: &str = "tracemill";
/// Each event, and the function that it marks.
const PROBES: [(&str, &str); 2] =
    [("throttle", "tg_throttle_down"), ("unthrottle", "tg_unthrottle_up")];
/// How long to wait for another recorder that is removing the pair, which may have been stopped.
const PATIENCE: Duration = Duration::from_secs(10);

/// A claim on the definitions. The events that use them must be closed before it is dropped.
pub struct ThrottleProbes {
    path: PathBuf,
    file: File,
}

impl ThrottleProbes {
    /// Removes what a killed recorder has left, unless another is using it.
    pub fn claim(tracefs: &Path) -> io::Result<Self> {
        let path = tracefs.join("kprobe_events");
        // To truncate this file would remove everyone's probes.
        let probes = Self { file: OpenOptions::new().append(true).open(&path)?, path };
        probes.remove_if_unused();
        let start = Instant::now();
        loop {
            match probes.file.try_lock_shared() {
                Err(TryLockError::WouldBlock) if start.elapsed() < PATIENCE => {
                    std::thread::sleep(Duration::from_millis(5))
                }
                locked => return locked.map(|()| probes).map_err(io::Error::from),
            }
        }
    }

    /// Defines the pair, unless another recorder has, and gives their names as tracepoints.
    pub fn define(&self) -> Result<[String; 2], String> {
        let btf = Btf::of_running_kernel().ok_or("this kernel has no BTF")?;
        for (event, function) in PROBES {
            let arguments = arguments(&btf, function)
                .ok_or_else(|| format!("this kernel's BTF does not show {function} as expected"))?;
            let line = format!("p:{GROUP}/{event} {function} {arguments}");
            let written = self.write(&line);
            if !self.definitions().lines().any(|defined| defined == line) {
                return Err(match written {
                    Err(cause) if cause.kind() != ErrorKind::AlreadyExists => {
                        format!("the kernel refuses a kprobe on {function}: {cause}")
                    }
                    _ => format!("another kprobe is called {GROUP}/{event}"),
                });
            }
        }
        Ok(PROBES.map(|(event, _)| format!("{GROUP}:{event}")))
    }

    fn remove_if_unused(&self) {
        // Of two that go at once, the later must find the lock free.
        if self.file.unlock().is_err() || self.file.try_lock().is_err() {
            return;
        }
        let definitions = self.definitions();
        for (event, function) in PROBES {
            let start = format!("p:{GROUP}/{event} {function} cgroup_id=");
            if definitions.lines().any(|line| line.starts_with(&start)) {
                // The kernel refuses while some other tracer has the event open.
                let _ = self.write(&format!("-:{GROUP}/{event}"));
            }
        }
        let _ = self.file.unlock();
    }

    fn definitions(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.path).unwrap_or_default()).into()
    }

    fn write(&self, line: &str) -> io::Result<()> {
        (&self.file).write_all(format!("{line}\n").as_bytes())
    }
}

impl Drop for ThrottleProbes {
    fn drop(&mut self) {
        self.remove_if_unused();
    }
}

/// Fetches `tg->css.cgroup->kn->id` and `rq->cpu` in `function(struct task_group *tg, void *rq)`.
/// The kernel would take a wrong offset in silence, so each type is checked.
fn arguments(btf: &Btf, function: &str) -> Option<String> {
    let group = btf.structure("task_group")?;
    let [first, _] = btf.parameters(function)?[..] else { return None };
    let (css_at, css) = btf.member(group, "css")?;
    let (cgroup_at, cgroup) = btf.member(css, "cgroup")?;
    let (node_at, node) = btf.member(btf.target(cgroup)?, "kn")?;
    let (id_at, id) = btf.member(btf.target(node)?, "id")?;
    let (cpu_at, cpu) = btf.member(btf.structure("rq")?, "cpu")?;
    let cgroup_at = css_at + cgroup_at;
    (btf.target(first)? == group && id.is_integer_of(8) && cpu.is_integer_of(4)).then(|| {
        format!(
            "cgroup_id=+{id_at}(+{node_at}(+{cgroup_at}($arg1))):u64 rq_cpu=+{cpu_at}($arg2):u32"
        )
    })
}
