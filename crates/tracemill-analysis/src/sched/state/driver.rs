//! The one place that wires the decoders to the tracker.
//!
//! [`Driver::run`] reads a whole trace. Those who read one themselves give the driver decoded
//! batches ([`Driver::feed`]), whole ones ([`Driver::skim`]) or single events
//! ([`Driver::take_event`]).

use tracemill_model::filter::{Selection, Window};
use tracemill_model::{
    Batch, Context, Decode, Decoded, Error, Event, Item, Loss, LossUnit, Losses, Result, Trace,
    TraceInfo, Types, Update, View,
};

use super::coverage::Coverage;
use super::selection;
use super::tracker::{Machine, Observer, Tracker};
use crate::sched::decode::decoder::{Decoder, Extras};
use crate::sched::decode::dialect::{EventDecoder, is_off_cpu_sample, shows_births};
use crate::sched::decode::event::{EventKind, MAX_CPUS, SchedEvent, State};
use crate::sched::decode::tables::SharedTables;

const THREADS_BETWEEN_TRIMS: usize = 1 << 13;
/// With more CPUs, the threads that take turns on them may not stay in the cache.
const MAX_CACHED_CPUS: usize = 32;
const PREFETCHED_ITEMS: usize = 256;

pub(crate) struct Driver {
    pub tracker: Tracker,
    /// One for each trace.
    pub decoders: Vec<Decoder>,
    window: Window,
    pub shared_tables: SharedTables,
    infos: Vec<TraceInfo>,
    pub losses: Losses,
    /// The traces that have had switches, in the order of their first.
    traces: Vec<usize>,
    /// The trace and time of the latest event, and of the latest one from another trace.
    latest: [(usize, u64); 2],
    /// Time between those traces, which none of them covers.
    between_ns: u64,
    /// Whether an event after the window has been seen.
    is_past_window: bool,
    /// How many event types have been looked at for births.
    types: usize,
    /// How many threads there were at the last check, and how many had ended at the last trim.
    trimming: (usize, usize),
}

impl Driver {
    pub fn new(infos: &[TraceInfo], extras: Extras) -> Self {
        let shared_tables = SharedTables::default();
        let decoder =
            |info: &TraceInfo| Decoder::new(info.view.clone(), extras, shared_tables.clone());
        let (losses, traces, latest, between_ns, is_past_window) = Default::default();
        let mut tracker = Tracker::default();
        if infos.iter().any(|info| info.has_call_chains) {
            tracker.machine.context = Context::with_mappings();
        }
        let kernels: Vec<_> = infos.iter().filter(|info| info.view != View::Program).collect();
        if let [only] = kernels[..] {
            tracker.expect_streams(&only.stream_spans);
        }
        Self {
            tracker,
            decoders: infos.iter().map(decoder).collect(),
            window: Window::ALL,
            shared_tables,
            infos: infos.to_vec(),
            losses,
            traces,
            latest,
            between_ns,
            is_past_window,
            types: 0,
            trimming: (0, 0),
        }
    }

    /// Reads `trace` from its start into the observer that `make` gives for the chosen times.
    pub fn run<O: Observer>(
        trace: &mut Trace,
        selection: &Selection,
        make: impl FnOnce(Window) -> O,
    ) -> Result<(O, Machine, Coverage)> {
        let extras = Extras { wakers: O::SHOWS_WAKERS, stacks: O::SHOWS_STACKS };
        let mut driver = Self::new(trace.infos(), extras);
        let decoders = driver.decoders.iter().map(Decoder::duplicate);
        let start_ns = trace.decode_with(decoders, selection.to.is_none())?;
        driver.window = selection.window(start_ns, &driver.infos)?;
        driver.tracker.gaps.start_at(driver.window.from_ns);
        let mut observer = make(driver.window);
        while !observer.is_done()
            && let Some(batch) = trace.next_batch().transpose()?
        {
            if !driver.is_past_window {
                driver.feed(&batch, &mut observer)?;
                driver.trim_interners();
                // What was chosen and has not turned up yet may do so later, and is then no error.
                let machine = &driver.tracker.machine;
                if driver.is_past_window && selection::is_found(machine, selection, &driver.infos) {
                    break;
                }
            }
            if driver.is_past_window {
                driver.tracker.machine.look_ahead(&batch, &driver.shared_tables);
            }
        }
        let (machine, mut coverage) = driver.finish(trace, &mut observer)?;
        if !selection.cpus.is_empty() {
            coverage.require_cpus()?;
            selection::check_cpus(&machine, selection, trace.infos())?;
        }
        coverage.inactive = selection::inactive_values(&machine, &selection.subject);
        Ok((observer, machine, coverage))
    }

    /// Drops the interners' indexes of task infos once those are mostly of threads that have ended.
    /// The infos stay, since events that are still on their way refer to them.
    fn trim_interners(&mut self) {
        let (threads, (checked, ended_before)) =
            (&self.tracker.machine.threads, &mut self.trimming);
        if threads.len() > *checked + THREADS_BETWEEN_TRIMS {
            *checked = threads.len();
            let ended = threads.iter().filter(|thread| thread.state == State::Dead).count();
            if ended.saturating_sub(*ended_before) > threads.len() - ended {
                *ended_before = ended;
                self.decoders.iter().for_each(|decoder| decoder.interner().lock().forget_tasks());
            }
        }
    }

    fn learn(&mut self, types: &Types) {
        if types.len() > self.types {
            (self.types, self.tracker.hides_births) = (types.len(), !shows_births(types));
        }
    }

    /// Takes a batch from a [duplicate](Decode::duplicate) of one of the decoders.
    pub fn feed(&mut self, batch: &Batch, observer: &mut impl Observer) -> Result<()> {
        self.tracker.machine.extend_tables(&self.shared_tables);
        self.learn(batch.types());
        let is_wide = self.tracker.machine.cpus.len() > MAX_CACHED_CPUS;
        let (mut ahead, mut prefetched) = (batch.decoded_events(), if is_wide { 0 } else { !0 });
        for item in batch.decoded() {
            if prefetched == 0 {
                self.prefetch(ahead.by_ref().take(PREFETCHED_ITEMS), observer);
                prefetched = PREFETCHED_ITEMS;
            }
            prefetched -= 1;
            match item {
                Decoded::Event { time_ns, .. } if time_ns > self.window.to_ns => {
                    self.is_past_window = true;
                    break;
                }
                Decoded::Event { time_ns, cpu, trace, event } => {
                    self.take(time_ns, cpu, trace, event, observer)?
                }
                Decoded::Sideband(time_ns, item) => self.take_sideband(time_ns, item, observer),
            }
        }
        Ok(())
    }

    /// Brings into the cache what is known of the threads of `items`. Each loop has no branch that
    /// waits for memory, so its misses overlap, which the tracker's own cannot.
    #[inline(never)]
    fn prefetch<'a>(
        &self,
        items: impl Iterator<Item = Option<&'a SchedEvent>>,
        observer: &impl Observer,
    ) {
        let mut kinds = Vec::with_capacity(PREFETCHED_ITEMS);
        kinds.extend(items.flatten().map(|event| event.kind));
        let mut tasks = Vec::with_capacity(PREFETCHED_ITEMS);
        tasks.extend(kinds.into_iter().filter_map(|kind| match kind {
            EventKind::Switch { next: task, .. }
            | EventKind::Wakeup { thread: task, .. }
            | EventKind::Migration { thread: task, .. } => Some(task),
            _ => None,
        }));
        let machine = &self.tracker.machine;
        let threads: Vec<_> = tasks.into_iter().map(|task| machine.prefetch(task)).collect();
        threads.into_iter().for_each(|thread| observer.prefetch(thread));
    }

    /// Takes only as much of a batch as shows which figures the trace can support.
    pub fn skim(&mut self, batch: &Batch) -> Result<()> {
        let kernels = self.decoders.iter_mut().find(|decoder| decoder.view != View::Program);
        // One wakeup is enough to show that they are recorded.
        let batch = kernels.map(|decoder| decoder.skim(batch, self.tracker.seen.wakeups == 0));
        self.feed(&batch.unwrap_or_default(), &mut ())
    }

    /// Comes before [`Driver::take_event`] is given the events of a batch.
    pub fn begin_batch(&mut self, batch: &Batch) {
        self.learn(batch.types());
        self.decoders.iter_mut().for_each(|decoder| decoder.begin_batch(batch.types()));
        self.tracker.machine.extend_tables(&self.shared_tables);
    }

    /// Decodes and takes one event, and says whether it is a kernel's.
    #[inline(always)]
    pub fn take_event(&mut self, event: &Event<'_>, observer: &mut impl Observer) -> Result<bool> {
        let (decoder, machine) = (&mut self.decoders[event.trace()], &mut self.tracker.machine);
        let (Some(rule), Some(time_ns)) = (decoder.rule(event), event.time_ns()) else {
            return Ok(false);
        };
        let cpu = event.cpu().unwrap_or(u32::MAX);
        let current = machine.cpus.get(cpu as usize).and_then(|cpu| cpu.current);
        let is_told = current.is_some_and(|current| machine[current].is_identified);
        if is_told && matches!(rule.decoder, EventDecoder::Nothing) {
            self.tracker.advance(time_ns, cpu, observer);
            return Ok(true);
        }
        let mut decoded = None;
        decoder.event(event, is_told, |event| decoded = Some(event));
        if let Some(decoded) = &decoded {
            if decoder.has_interned() {
                machine.extend_tables(&self.shared_tables);
            }
            self.take(time_ns, event.cpu(), event.trace(), decoded, observer)?;
        }
        Ok(true)
    }

    #[inline(always)]
    fn take(
        &mut self,
        time_ns: u64,
        cpu: Option<u32>,
        trace: usize,
        event: &SchedEvent,
        observer: &mut impl Observer,
    ) -> Result<()> {
        // A recording that follows threads need not say where they ran.
        let stand_in = || {
            let is_one_sided =
                matches!(event.kind, EventKind::SwitchIn(_) | EventKind::SwitchOut(..));
            self.tracker.machine.lacks_cpus |= is_one_sided;
            is_one_sided.then_some(0)
        };
        let Some(cpu @ ..MAX_CPUS) = cpu.or_else(stand_in) else {
            return Ok(());
        };
        if self.latest[0].0 != trace {
            self.latest[1] = self.latest[0];
        }
        self.latest[0] = (trace, time_ns);
        if self.traces.last() != Some(&trace) && event.kind.is_switch() {
            self.change_trace(trace, time_ns, observer)?;
        }
        self.tracker.take(time_ns, cpu, event, observer);
        Ok(())
    }

    #[inline(never)]
    pub fn take_sideband(&mut self, time_ns: u64, item: Item<'_>, observer: &mut impl Observer) {
        let Window { from_ns, to_ns } = self.window;
        match item {
            Item::Loss(loss) if loss.from_ns <= to_ns => {
                // What another channel loses is counted, but hides no wait.
                let loss =
                    if loss.spares_switches { Loss { to_ns: loss.from_ns, ..loss } } else { loss };
                // The loss may open another recording, and no run reaches across to that.
                let known_ns = match self.is_of_one_recording() {
                    true => loss.from_ns,
                    false => loss.from_ns.min(self.end_of_followed_ns()),
                };
                self.tracker.lose(&Loss { from_ns: known_ns, ..loss }, observer);
                observer.lost(&loss);
                if loss.to_ns >= from_ns {
                    self.tracker.gaps.add(loss.from_ns, loss.to_ns);
                    self.losses.add(&Loss {
                        from_ns: loss.from_ns.max(from_ns),
                        to_ns: loss.to_ns.min(to_ns),
                        ..loss
                    });
                }
            }
            Item::Update { update, trace } => {
                match *update {
                    Update::Name { tid, pid, .. } if pid == Some(tid) => {
                        self.tracker.name_leader(tid, observer)
                    }
                    // Several recordings have gaps between them, which only their switches bound.
                    Update::Watching if self.is_of_one_recording() => {
                        self.tracker.watch(time_ns.min(to_ns))
                    }
                    _ => {}
                }
                self.tracker.machine.apply(time_ns, update);
                observer.updated(&self.tracker.machine, update);
                if let Update::Exit { tid, .. } = *update
                    && self.traces.last() == Some(&trace)
                {
                    self.tracker.exit(time_ns.min(to_ns), tid, observer);
                }
            }
            _ => {}
        }
    }

    /// The time of the latest event of the recording whose switches are being followed.
    fn end_of_followed_ns(&self) -> u64 {
        let latest = self.latest.iter().find(|(trace, _)| Some(trace) == self.traces.last());
        latest.map_or(0, |&(_, time_ns)| time_ns)
    }

    fn is_of_one_recording(&self) -> bool {
        self.infos.iter().filter(|info| info.view != View::Program).count() == 1
    }

    /// Recordings of one machine may follow each other, but one tracker cannot follow two at once.
    #[cold]
    fn change_trace(
        &mut self,
        trace: usize,
        time_ns: u64,
        observer: &mut impl Observer,
    ) -> Result<()> {
        if let Some(&before) = self.traces.last() {
            let (one, other) = (&self.infos[before], &self.infos[trace]);
            if self.traces.contains(&trace)
                || one.machine.host != other.machine.host
                || one.view != other.view
            {
                let (one, other) = (&one.path, &other.path);
                return Err(Error::Unanswerable(format!(
                    "{one} and {other} both have scheduler events, and are not recordings of one \
                     machine at different times. Analyse them one at a time"
                )));
            }
            // Ids of threads and cgroups start afresh at each boot.
            let kernels = one.machine.kernel.as_ref().zip(other.machine.kernel.as_ref());
            if kernels.is_some_and(|(one, other)| one != other)
                || one.clock.was_restarted(&other.clock)
            {
                let (one, other) = (&one.path, &other.path);
                return Err(Error::Unanswerable(format!(
                    "{one} and {other} seem to be from different boots, so one id may mean two \
                     threads or cgroups. Analyse them one at a time, or compare them with \
                     `tracemill explain --baseline`"
                )));
            }
            let from_ns = self.latest[1].1.min(time_ns);
            self.tracker.lose(
                &Loss {
                    from_ns,
                    to_ns: time_ns,
                    cpu: None,
                    unit: LossUnit::Events,
                    count: None,
                    spares_switches: false,
                },
                observer,
            );
            self.between_ns += self.window.overlap(from_ns, time_ns);
        }
        self.traces.push(trace);
        observer.entered(&self.tracker.machine, trace);
        Ok(())
    }

    /// Closes what is open, and says how far the trace supports what was observed.
    pub fn finish(
        mut self,
        trace: &Trace,
        observer: &mut impl Observer,
    ) -> Result<(Machine, Coverage)> {
        let Some(info) = self.traces.first().map(|&first| &trace.infos()[first]) else {
            let has_sums = trace.types().iter().any(|of| is_off_cpu_sample(of));
            return Err(super::coverage::no_switches(
                trace.infos(),
                self.window,
                &self.tracker,
                has_sums,
            ));
        };
        self.tracker.finish(if self.is_past_window { self.window.to_ns } else { 0 }, observer);
        self.window.check_reached(self.tracker.machine.now_ns)?;
        let from_ns = self.tracker.machine.start_ns.unwrap_or(0).max(self.window.from_ns);
        let (losses, complete) = (self.losses, trace.is_complete());
        let mut coverage =
            Coverage::new(&self.tracker, from_ns, losses, self.between_ns, info, complete);
        coverage.is_cut_by_window = self.is_past_window;
        self.tracker.machine.close_tables();
        Ok((self.tracker.machine, coverage))
    }
}
