//! CPUs that have no events, though threads run on them: a stream that is missing, starts late,
//! ends early or has a hole, with no loss recorded.

use std::collections::BTreeMap;

use tracemill_model::filter::Window;

use super::{MAX_CPUS, Observer, ThreadId, Tracker};

/// A recorder starts and stops the CPUs one after another. One that is silent for no longer than
/// this has missed nothing.
const SKEW_NS: u64 = 50_000_000;

impl Tracker {
    /// `cpu` has its first event, or its first after a silence that hid some.
    #[cold]
    pub(super) fn hear(&mut self, cpu: u32, observer: &mut impl Observer) {
        let now_ns = self.machine.now_ns;
        let start_ns = *self.machine.start_ns.get_or_insert(now_ns);
        self.gaps.start_at(start_ns);
        for (from_ns, late) in std::mem::take(&mut self.stream_starts) {
            if from_ns.saturating_sub(start_ns) > SKEW_NS {
                self.go_silent(late, observer);
            }
        }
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
        let state = self.cpu(cpu);
        state.has_run_unseen |= state.latest_ns.is_none();
        let known_ns = self.quiet_since_ns(cpu).max(self.all_blind_ns);
        if self.machine.now_ns.saturating_sub(known_ns) > SKEW_NS {
            self.go_silent(cpu, observer);
        }
    }

    fn quiet_since_ns(&mut self, cpu: u32) -> u64 {
        let (start_ns, cpu) = (self.machine.start_ns, self.cpu(cpu));
        // A recorded loss on this CPU has moved `since_ns` to its end.
        cpu.latest_ns.or(start_ns).unwrap_or(0).max(cpu.since_ns)
    }

    /// Events of `cpu` are missing, from its latest until its next.
    #[cold]
    pub(super) fn go_silent(&mut self, cpu: u32, observer: &mut impl Observer) {
        if self.cpu(cpu).is_silent {
            return;
        }
        let quiet_ns = self.quiet_since_ns(cpu);
        // One that only starts late leaves the rest of the trace sound.
        self.seen.missed_switches += u64::from(self.cpu(cpu).latest_ns.is_some());
        self.end_run(cpu, quiet_ns, observer);
        self.doubt(cpu, observer);
        let state = self.cpu(cpu);
        state.heard_before_silence_ns = state.latest_ns.take();
        (state.is_silent, state.has_run_unseen, state.since_ns) = (true, true, quiet_ns);
        self.machine.silent_cpus += 1;
        observer.went_blind(&self.machine);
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

    /// Takes note of when each CPU's stream begins and ends.
    pub fn expect_streams(&mut self, spans: &BTreeMap<u32, Window>) {
        let spans = || spans.iter().filter(|(cpu, _)| **cpu < MAX_CPUS);
        let ends = || spans().map(|(&cpu, span)| (span.to_ns, cpu)).filter(|end| end.0 < u64::MAX);
        let last_ns = ends().map(|(end_ns, _)| end_ns).max().unwrap_or(0);
        self.early_ends = ends().filter(|(end_ns, _)| last_ns - end_ns > SKEW_NS).collect();
        self.early_ends.sort_by(|a, b| b.cmp(a));
        self.stream_starts = spans().map(|(&cpu, span)| (span.from_ns, cpu)).collect();
    }

    /// Some streams have ended, long before the trace does. A CPU that goes offline leaves no
    /// thread behind, so if one of them has any, the rest of its stream is missing.
    #[cold]
    pub(super) fn end_streams(&mut self, observer: &mut impl Observer) {
        let now_ns = self.machine.now_ns;
        while let Some((_, cpu)) = self.early_ends.pop_if(|(end_ns, _)| *end_ns < now_ns) {
            self.cpu(cpu).has_ended = true;
            // A thread that turns up from now on may have come from there.
            self.machine.lost_until_ns = self.machine.lost_until_ns.max(1);
            let machine = &self.machine;
            if machine.cpus[cpu as usize].current.is_some_and(|id| id != ThreadId::IDLE)
                || machine.thread_ids().any(|id| machine[id].cpu == cpu && machine[id].is_waiting())
            {
                self.go_silent(cpu, observer);
            }
        }
    }

    /// At the end of the trace, settles what each CPU's silence means.
    pub(super) fn settle_silences(&mut self, observer: &mut impl Observer) {
        // A thread that was woken and has not run since is queued where it last ran.
        for id in self.machine.thread_ids() {
            if let Some((_, start_ns)) = self.machine[id].wait() {
                if self.cpu(self.machine[id].cpu).has_ended {
                    self.go_silent(self.machine[id].cpu, observer);
                }
                let queued_ns = &mut self.cpu(self.machine[id].cpu).first_queued_ns;
                *queued_ns = Some(queued_ns.unwrap_or(start_ns).min(start_ns));
            }
        }
        let end_ns = self.machine.now_ns;
        let skew_ns = SKEW_NS.min((end_ns - self.machine.start_ns.unwrap_or(0).min(end_ns)) / 2);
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

    /// The time so far in which some CPU's events are missing.
    pub fn uncovered_ns(&self) -> u64 {
        let silent = self.machine.cpus.iter().filter(|cpu| cpu.is_silent);
        let until_ns = silent.map(|cpu| cpu.since_ns).fold(self.machine.now_ns, u64::min);
        self.gaps.total_ns(until_ns) + (self.machine.now_ns - until_ns)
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
