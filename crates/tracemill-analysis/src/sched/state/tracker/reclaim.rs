//! Keeping the tracker's memory flat on a stream that has no end.

use super::{ThreadId, Tracker};
use crate::sched::decode::event::State;

/// How long a thread is remembered after its end. Observers may refer to it for less than that.
const AFTERLIFE_NS: u64 = 5_000_000_000;
/// A thread that has not been seen for this long since a loss may have ended in it.
const MISSING_NS: u64 = 60_000_000_000;

impl Tracker {
    /// Forgets the threads that have ended. Returns how many are left.
    pub fn reclaim_threads(&mut self) -> usize {
        let is_gone = |&id: &ThreadId| {
            let thread = &self.machine[id];
            let seen_ns = thread.wait().map_or(thread.since_ns, |(_, start_ns)| start_ns);
            let silent_ns = self.machine.now_ns.saturating_sub(seen_ns);
            let holds_cpu = self
                .machine
                .cpus
                .get(thread.cpu as usize)
                .is_some_and(|cpu| cpu.current == Some(id));
            let is_missing = seen_ns <= self.machine.blind_ns()
                && self.machine.blind_ns() > 0
                && silent_ns > MISSING_NS;
            !holds_cpu && (is_missing || (thread.state == State::Dead && silent_ns > AFTERLIFE_NS))
        };
        let (gone, left): (Vec<_>, Vec<_>) =
            self.machine.thread_ids().filter(|&id| self.machine[id].tid != 0).partition(is_gone);
        self.machine.vacate(gone);
        left.len()
    }

    /// Makes ready for the indices of task infos to take on new meanings.
    pub fn forget_tasks(&mut self) {
        self.machine.threads.iter_mut().for_each(|thread| thread.task_id = [None; 2]);
    }
}
