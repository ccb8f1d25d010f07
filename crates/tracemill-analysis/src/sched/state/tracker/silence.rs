//! CPUs that have no events, though threads run on them: a stream that is missing, starts late,
//! ends early or has a hole, with no loss recorded.

use super::{Cpu, Observer, ThreadId, Tracker};

/// A recorder starts and stops the CPUs one after another. One that is silent for no longer than
/// this has missed nothing.
const SKEW_NS: u64 = 50_000_000;
const MAX_QUOTA_PERIOD_NS: u64 = 1_000_000_000;

impl Tracker {
    /// `cpu` has its first event, or its first after a silence that hid some.
    #[cold]
    pub(super) fn hear(&mut self, cpu: u32) {
        let now_ns = self.machine.now_ns;
        let start_ns = *self.start_ns.get_or_insert(now_ns);
        self.gaps.start_at(start_ns);
        if self.cpu(cpu).heard_before_silence_ns.is_none() {
            self.all_recording_ns = now_ns;
        }
        self.end_silence(cpu);
        let known_ns = self.all_blind_ns.max(start_ns);
        let cpu = self.cpu(cpu);
        cpu.since_ns = if cpu.has_run_unseen { now_ns } else { known_ns }.max(cpu.since_ns);
        cpu.latest_ns = Some(now_ns);
    }

    /// A thread has run on `cpu` and no event shows it. Unless a loss or the recorder's start
    /// explains that, nothing is sure until the CPU has an event again.
    #[cold]
    pub(super) fn note_unseen_run(&mut self, cpu: u32, observer: &mut impl Observer) {
        let (now_ns, start_ns) = (self.machine.now_ns, self.start_ns.unwrap_or(0));
        let state = self.cpu(cpu);
        let heard_ns = state.latest_ns;
        state.has_run_unseen |= heard_ns.is_none();
        // A recorded loss on this CPU has moved `since_ns` to its end.
        let quiet_ns = heard_ns.unwrap_or(start_ns).max(state.since_ns);
        if state.is_silent || now_ns.saturating_sub(quiet_ns.max(self.all_blind_ns)) <= SKEW_NS {
            return;
        }
        // One that only starts late leaves the rest of the trace sound.
        self.seen.missed_switches += u64::from(heard_ns.is_some());
        self.end_run(cpu, quiet_ns, observer);
        self.doubt(cpu, observer);
        let state = self.cpu(cpu);
        state.heard_before_silence_ns = state.latest_ns.take();
        (state.is_silent, state.has_run_unseen, state.since_ns) = (true, true, quiet_ns);
        self.machine.silent_cpus += 1;
    }

    /// A thread turns out to hold `cpu`, though it was still elsewhere at `absent_ns`. If this is
    /// the CPU's first event, it was not yet recording then.
    pub(super) fn note_late_start(&mut self, cpu: u32, absent_ns: u64) {
        let (now_ns, state) = (self.machine.now_ns, &self.machine.cpus[cpu as usize]);
        if !state.has_had_current() && absent_ns.saturating_sub(state.since_ns) > SKEW_NS {
            self.gaps.add(state.since_ns, now_ns);
            self.machine.lost_until_ns = self.machine.lost_until_ns.max(now_ns);
        }
    }

    /// The stream of `cpu` ended at `end_ns`. A CPU that goes offline leaves no thread behind, so
    /// if this one has any, the rest of its stream is missing.
    pub fn end_stream(&mut self, cpu: u32, end_ns: u64, observer: &mut impl Observer) {
        let machine = &self.machine;
        let Some(&Cpu { latest_ns: Some(latest_ns), current, .. }) = machine.cpus.get(cpu as usize)
        else {
            return;
        };
        // perf ends a stream at its last event, after which a throttled thread may well wait.
        let is_flushed = end_ns > latest_ns;
        let silent_ns = machine.now_ns.saturating_sub(end_ns);
        let is_queued = |id| machine[id].cpu == cpu && machine[id].is_waiting();
        if silent_ns > if is_flushed { SKEW_NS } else { MAX_QUOTA_PERIOD_NS }
            && ((is_flushed && current.is_some_and(|id| id != ThreadId::IDLE))
                || machine.thread_ids().any(is_queued))
        {
            self.note_unseen_run(cpu, observer);
        }
    }

    /// At the end of the trace, settles what each CPU's silence means.
    pub(super) fn settle_silences(&mut self, observer: &mut impl Observer) {
        // A thread that was woken and has not run since is queued where it last ran.
        for id in self.machine.thread_ids() {
            if let Some((_, start_ns)) = self.machine[id].wait() {
                let queued_ns = &mut self.cpu(self.machine[id].cpu).first_queued_ns;
                *queued_ns = Some(queued_ns.unwrap_or(start_ns).min(start_ns));
            }
        }
        let end_ns = self.machine.now_ns;
        let skew_ns = SKEW_NS.min((end_ns - self.start_ns.unwrap_or(0).min(end_ns)) / 2);
        for cpu in 0..self.machine.cpus.len() as u32 {
            if end_ns - self.cpu(cpu).latest_ns.unwrap_or(0) > SKEW_NS {
                self.count_escape(cpu, observer);
            }
            self.end_silence(cpu);
            let state = self.cpu(cpu);
            state.latest_ns = state.latest_ns.or(state.heard_before_silence_ns);
            state.first_queued_ns.take_if(|queued_ns| end_ns - *queued_ns <= skew_ns);
        }
    }

    fn end_silence(&mut self, cpu: u32) {
        let (now_ns, state) = (self.machine.now_ns, self.cpu(cpu));
        if std::mem::take(&mut state.is_silent) {
            state.doubt_ns = now_ns;
            let since_ns = state.since_ns;
            self.gaps.add(since_ns, now_ns);
            self.machine.silent_cpus -= 1;
            self.machine.lost_until_ns = self.machine.lost_until_ns.max(now_ns);
        }
    }
}
