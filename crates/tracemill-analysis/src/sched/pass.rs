//! One reading of a trace, through the dialects and the tracker.

use rustc_hash::FxHashMap;
use tracemill_model::filter::{Selection, Window};
use tracemill_model::{
    Batch, Error, Event, Item, Loss, LossUnit, Losses, PerType, Result, Trace, TraceInfo, Update,
};

use super::coverage::Coverage;
use super::dialect::{Meaning, Named, Rule, id};
use super::tracker::{MOST_CPUS, Machine, Observer, State, Tracker};

pub(crate) struct Pass {
    pub window: Window,
    rules: PerType<Option<Rule>>,
    steps: Steps,
    losses: Losses,
    /// Whether an event after the window has been seen.
    is_past_window: bool,
}

/// The part of a pass that acts on a rule.
struct Steps {
    tracker: Tracker,
    infos: Vec<TraceInfo>,
    /// The traces that have had switches, in the order of their first.
    traces: Vec<usize>,
    /// Time between those traces, which none of them covers.
    gaps_ns: u64,
    last_switch_ns: u64,
    failure: Option<Error>,
    /// The index of each source of interrupts, by its event's name and number.
    interrupts: FxHashMap<(usize, i64), u32>,
}

impl Pass {
    pub fn new(trace: &Trace, selection: &Selection) -> Result<Self> {
        let (tracker, traces, gaps_ns, last_switch_ns, failure, interrupts) = Default::default();
        let infos = trace.infos().to_vec();
        let steps = Steps { tracker, infos, traces, gaps_ns, last_switch_ns, failure, interrupts };
        let (rules, losses) = Default::default();
        Ok(Self { window: selection.window(trace)?, rules, steps, losses, is_past_window: false })
    }

    /// Reads the rest of `trace` into `observer`.
    pub fn run(
        mut self,
        trace: &mut Trace,
        observer: &mut impl Observer,
    ) -> Result<(Machine, Coverage)> {
        while !self.is_done()
            && let Some(batch) = trace.next()
        {
            self.feed(&batch?, observer);
        }
        self.finish(trace, observer)
    }

    pub fn is_done(&self) -> bool {
        self.is_past_window || self.steps.failure.is_some()
    }

    pub fn feed(&mut self, batch: &Batch, observer: &mut impl Observer) {
        for item in batch.items() {
            match item {
                Item::Event(event) => {
                    let view = || &self.steps.infos[event.trace()].view;
                    let rule = self.rules.get(&event, |of| Rule::new(of, batch.types(), view()));
                    let (Some(rule), Some(time_ns)) = (rule, event.time_ns()) else { continue };
                    if time_ns > self.window.to_ns {
                        self.is_past_window = true;
                        return;
                    }
                    self.steps.take(rule, &event, time_ns, observer);
                }
                Item::Loss(loss) if loss.from_ns <= self.window.to_ns => {
                    self.steps.tracker.lose(&loss, observer);
                    if loss.to_ns >= self.window.from_ns {
                        let (from_ns, to_ns) = (
                            loss.from_ns.max(self.window.from_ns),
                            loss.to_ns.min(self.window.to_ns),
                        );
                        self.losses.add(&Loss { from_ns, to_ns, ..loss });
                    }
                }
                Item::Loss(_) => {}
                Item::Update { update, .. } => {
                    self.steps.tracker.machine.context.apply(update);
                    if let Update::Exit { tid, .. } = *update {
                        self.steps.tracker.exit(tid, observer);
                    }
                }
            }
        }
    }

    /// Closes what is open, and says how far the trace supports what was observed.
    pub fn finish(
        self,
        trace: &Trace,
        observer: &mut impl Observer,
    ) -> Result<(Machine, Coverage)> {
        let Steps { mut tracker, traces, gaps_ns, failure, .. } = self.steps;
        failure.map_or(Ok(()), Err)?;
        tracker.finish(if self.is_past_window { self.window.to_ns } else { 0 }, observer);
        let Some(info) = traces.first().map(|&first| &trace.infos()[first]) else {
            return Err(super::coverage::no_switches(trace.infos(), self.window));
        };
        self.window.check_reached(tracker.machine.now_ns)?;
        let from_ns = tracker.start_ns.unwrap_or(0).max(self.window.from_ns);
        let coverage =
            Coverage::new(&tracker, from_ns, self.losses, gaps_ns, info, trace.is_complete());
        Ok((tracker.machine, coverage))
    }
}

impl Steps {
    /// An event that lacks a field which its type declares is passed over.
    #[inline(always)]
    fn take(
        &mut self,
        rule: &mut Rule,
        event: &Event<'_>,
        time_ns: u64,
        observer: &mut impl Observer,
    ) -> Option<()> {
        let is_per_thread = matches!(
            rule.meaning,
            Meaning::SwitchIn | Meaning::SwitchOut(_) | Meaning::Departure { .. }
        );
        let cpu = event.cpu().or(is_per_thread.then_some(0)).filter(|&cpu| cpu < MOST_CPUS)?;
        let is_switch = is_per_thread
            || matches!(rule.meaning, Meaning::Switch { .. } | Meaning::Handover { .. });
        if is_switch {
            if self.traces.last() != Some(&event.trace()) {
                self.change_trace(event.trace(), time_ns, observer);
            }
            self.last_switch_ns = time_ns;
        }
        let tracker = &mut self.tracker;
        tracker.advance(time_ns, cpu);
        if tracker.is_curious(cpu)
            && let Some(tid) = rule.running.as_ref().and_then(|running| id(running, event))
            && !is_switch
        {
            tracker.running(cpu, tid, event, observer);
        }
        let a_cpu = |field| id(field, event).filter(|&cpu| cpu < MOST_CPUS);
        let unnamed = |tid| Named { tid, name: None };
        match &mut rule.meaning {
            Meaning::Nothing => {}
            Meaning::Switch { prev, states, next } => {
                tracker.switch(
                    cpu,
                    (prev.read(event)?, states.read(event)?),
                    next.read(event)?,
                    event,
                    observer,
                );
            }
            Meaning::Wakeup { stage, thread, cpu: target, succeeded } => {
                if succeeded.as_ref().is_none_or(|succeeded| succeeded.int(event) != Some(0)) {
                    tracker.wake(
                        *stage,
                        thread.read(event)?,
                        cpu,
                        target.as_ref().and_then(a_cpu),
                        observer,
                    );
                }
            }
            Meaning::Migration { thread, cpu } => {
                tracker.migrate(thread.read(event)?, a_cpu(cpu)?, observer)
            }
            Meaning::Fork { parent, child } => {
                tracker.fork(cpu, id(parent, event)?, child.read(event)?, observer)
            }
            Meaning::Exec { old_tid, tid } => {
                tracker.exec(id(old_tid, event)?, id(tid, event)?, observer)
            }
            Meaning::InterruptEntry { number, name } => {
                let number = number.as_ref().and_then(|number| number.int(event)).unwrap_or(0);
                let key = (std::ptr::from_ref(event.event_type()).addr(), number);
                let source = *self.interrupts.entry(key).or_insert_with(|| {
                    tracker.machine.interrupts.push(name(event));
                    tracker.machine.interrupts.len() as u32 - 1
                });
                tracker.enter_interrupt(cpu, source, observer);
            }
            Meaning::InterruptExit => tracker.exit_interrupt(cpu, observer),
            Meaning::Timer { timer, function } => {
                observer.timer(
                    &tracker.machine,
                    cpu,
                    timer.int(event)? as u64,
                    function.int(event)? as u64,
                );
            }
            Meaning::Handover { state, next } => {
                // A thread that has exited no longer has an id.
                let holder = tracker.machine.cpus[cpu as usize]
                    .holder
                    .map(|holder| tracker.machine[holder].tid);
                let prev =
                    event.tid().map(|tid| (tid, *state)).or(holder.map(|tid| (tid, State::Dead)))?;
                let next = unnamed(id(next, event)?);
                tracker.switch(cpu, (unnamed(prev.0), prev.1), next, event, observer);
            }
            Meaning::Departure { prev, states } => {
                tracker.switch_out(cpu, (prev.read(event)?, states.read(event)?), event, observer)
            }
            Meaning::SwitchIn => tracker.switch_in(cpu, event.tid()?, event, observer),
            Meaning::SwitchOut(state) => {
                tracker.switch_out(cpu, (unnamed(event.tid()?), *state), event, observer)
            }
        }
        Some(())
    }

    /// Recordings of one machine may follow each other, but one tracker cannot follow two at once.
    #[cold]
    fn change_trace(&mut self, trace: usize, time_ns: u64, observer: &mut impl Observer) {
        if let Some(&before) = self.traces.last() {
            let (one, other) = (&self.infos[before], &self.infos[trace]);
            if self.traces.contains(&trace)
                || one.machine.host != other.machine.host
                || one.view != other.view
            {
                let (one, other) = (&one.path, &other.path);
                self.failure.get_or_insert(Error::Unanswerable(format!(
                    "{one} and {other} both have scheduler events, and are not recordings of one \
                     machine at different times. Analyse them one at a time"
                )));
                return;
            }
            let gap = Loss {
                from_ns: self.last_switch_ns,
                to_ns: time_ns,
                cpu: None,
                unit: LossUnit::Events,
                count: None,
            };
            self.tracker.lose(&gap, observer);
            self.gaps_ns += time_ns.saturating_sub(self.last_switch_ns);
        }
        self.traces.push(trace);
    }
}
