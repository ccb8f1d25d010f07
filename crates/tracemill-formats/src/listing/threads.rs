//! The columns about the running thread, laid out once and not for each of its events.

use tracemill_model::{Event, Literal, Text};

use super::LineContext;

/// Enough that the threads which run on a large machine at one time rarely share a slot.
const SLOTS: usize = 1024;

/// All that the columns may depend on.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Key {
    tid_and_pid: u64,
    cgroup: u64,
    revision: u64,
    /// The trace, and the layout if a format has several.
    variant: usize,
}

pub(super) struct ThreadColumns(Vec<(Key, Literal)>);

impl Default for ThreadColumns {
    fn default() -> Self {
        let unused = Key { tid_and_pid: 0, cgroup: 0, revision: u64::MAX, variant: 0 };
        Self(vec![(unused, Literal::default()); SLOTS])
    }
}

impl ThreadColumns {
    /// Appends what `lay_out` appends for the thread of `event`. `is_other` tells apart two
    /// layouts that a format may use for one thread.
    #[inline(always)]
    pub fn write(
        &mut self,
        event: &Event<'_>,
        around: &LineContext<'_, '_>,
        is_other: bool,
        out: &mut Text,
        lay_out: fn(&Event<'_>, &LineContext<'_, '_>, &mut Text),
    ) {
        let (tid, pid) = (event.tid().unwrap_or(u32::MAX), event.pid().unwrap_or(u32::MAX));
        let key = Key {
            tid_and_pid: u64::from(tid) | u64::from(pid) << 32,
            cgroup: event.cgroup_id().unwrap_or(0),
            revision: around.context.revision(),
            variant: 2 * event.trace() + usize::from(is_other),
        };
        let (held, columns) = &mut self.0[tid as usize % SLOTS];
        if *held == key {
            return out.literal(columns);
        }
        let start = out.position();
        lay_out(event, around, out);
        (*held, *columns) = (key, out.literal_from(start));
    }
}
