//! What to capture.

use std::time::Duration;

/// Whose events to capture.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Target {
    /// Everyone's, on every CPU.
    #[default]
    Machine,
    /// Those of a process and of its descendants, present and future. The capture ends with it.
    Process(u32),
    /// Those of a cgroup and of the cgroups below it, by its path or a unique part of that.
    Cgroup(String),
}

/// What to capture, from whom, and for how long.
#[derive(Clone, Debug, Default)]
pub struct CaptureOptions {
    /// Tracepoints, each as `subsystem:name` or `name`, in which `*` and `?` are wildcards.
    pub tracepoints: Vec<String>,
    /// A test for the kernel to apply to each of those, such as `prev_pid != 0`.
    pub filter: Option<String>,
    /// Also capture what `explain` needs. That gives waits only if the target is the machine.
    pub scheduling: bool,
    /// With `scheduling`, also capture what explains a sleep: its stack, its waker, the block events,
    /// and CPU samples. Stacks are unwound at once, and the names of their frames come as updates.
    pub stacks: bool,
    /// Also capture each time that the target gets or leaves a CPU. For a process of one's own,
    /// that needs no privilege.
    pub switches: bool,
    /// Whose events.
    pub target: Target,
    /// Stop after this long.
    pub duration: Option<Duration>,
    /// The size of each CPU's ring, which is rounded up to a power of two. The default is 4 MiB,
    /// and 16 MiB with stacks; or less where there are many CPUs or little memory may be locked.
    pub buffer_bytes: Option<u64>,
}

impl CaptureOptions {
    /// Options for these tracepoints, on the whole machine, until stopped.
    pub fn new(tracepoints: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { tracepoints: tracepoints.into_iter().map(Into::into).collect(), ..Self::default() }
    }
}
