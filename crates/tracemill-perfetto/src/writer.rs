//! Sends each item to the part of the output that it belongs in.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use tracemill_analysis::followers::{Fact, PauseFinder, SchedTracker};
use tracemill_formats::convert::{Ending, Place, Writer};
use tracemill_model::filter::Window;
use tracemill_model::words::counted;
use tracemill_model::{
    Batch, Context, Error, Event, EventType, Field, Item, Loss, Losses, PayloadInt, PerType, Radix,
    Result, Scope, TraceInfo, Update, Value, View,
};

use crate::blocked::{self, Blocked};
use crate::interrupts::Interrupts;
use crate::output::{MAX_CPUS, Output};
use crate::processes;
use crate::scheduling::Scheduling;
use crate::schema::{bundle, clock, clock_snapshot, packet};
use crate::tracepoints::Tracepoints;
use crate::tracks::{Mark, Track, Tracks};

/// The pid of the first trace's threads, where it does not say what process they are in.
const FIRST_MADE_UP_PID: u32 = 2_100_000_000;

/// The fields of a type that mean something here.
struct Known {
    priorities: [Option<PayloadInt>; 2],
    /// How long one of a program's events lasted.
    duration: Option<Field>,
}

pub struct Perfetto<'a> {
    blocked: Blocked<'a>,
    path: PathBuf,
    out: Output,
    window: Window,
    /// By trace. Only a program's recording has one.
    finders: Vec<Option<PauseFinder>>,
    has_kernel: bool,
    has_left_out: bool,
    known: PerType<Known>,
    tracker: SchedTracker,
    scheduling: Scheduling,
    interrupts: Interrupts,
    tracepoints: Tracepoints,
    tracks: Tracks,
    /// From the first event that was written to the last.
    span: Option<Window>,
    /// How many events each remark applies to.
    remarks: BTreeMap<&'static str, u64>,
}

impl<'b> Perfetto<'b> {
    pub fn new(
        scratch: &Path,
        infos: &[TraceInfo],
        window: Window,
        blocked: Blocked<'b>,
    ) -> Result<Self> {
        let path = scratch.join("trace");
        let mut out = Output::create(&path).map_err(Error::Output)?;
        let finder = |info: &TraceInfo| (info.view == View::Program).then(PauseFinder::default);
        let finders: Vec<_> = infos.iter().map(finder).collect();
        Ok(Self {
            blocked,
            tracks: Tracks::new(infos.iter().map(title).collect(), &mut out),
            path,
            out,
            window,
            has_kernel: finders.iter().any(Option::is_none),
            has_left_out: false,
            finders,
            known: PerType::default(),
            tracker: SchedTracker::new(infos),
            scheduling: Scheduling::new(window),
            interrupts: Interrupts::default(),
            tracepoints: Tracepoints::default(),
            span: None,
            remarks: BTreeMap::new(),
        })
    }

    /// Writes what the tracker has just learnt, from `chosen` if it was a chosen event. Says
    /// whether that event is now in the output as a switch.
    #[inline(always)]
    fn follow(&mut self, chosen: Option<&Event<'_>>, time_ns: u64) -> bool {
        let Self { tracker, out, scheduling, .. } = self;
        let (mut wakeup, mut is_written) = (None, false);
        for &fact in tracker.facts() {
            match fact {
                Fact::Ran(run) => scheduling.ran(run),
                Fact::Woken(woken) => {
                    if let Some(other) = wakeup.replace(woken).filter(|_| chosen.is_some()) {
                        scheduling.wake(other, (tracker, out));
                    }
                }
                Fact::Switched(switch) => {
                    let wakeup = wakeup.take_if(|wakeup| Some(wakeup.thread) == switch.next);
                    // Without a CPU, or without its start, a run has no place on a CPU's track.
                    let is_placed = switch.cpu < MAX_CPUS && tracker.shows_runs();
                    let Some(event) = chosen.filter(|event| is_placed && event.cpu().is_some())
                    else {
                        scheduling.pass_over(switch.cpu, wakeup);
                        continue;
                    };
                    let [prev, next] = self.known.get(event, Known::of).priorities;
                    let priorities = [priority(prev, event), priority(next, event)];
                    scheduling.switch(switch, priorities, wakeup, (tracker, out));
                    is_written = true;
                }
                Fact::Interrupted(cpu) => {
                    let time_ns = time_ns.min(self.window.to_ns);
                    self.interrupts.follow((time_ns, cpu), chosen, (tracker, out));
                }
            }
        }
        if let Some(wakeup) = wakeup.filter(|_| chosen.is_some()) {
            scheduling.wake(wakeup, (tracker, out));
        }
        is_written
    }

    #[cold]
    fn remark(&mut self, remark: &'static str) {
        *self.remarks.entry(remark).or_default() += 1;
    }

    /// Writes an event as a slice or an instant, on its thread's track if it has a thread.
    #[inline(never)]
    fn mark(&mut self, event: &Event<'_>, start_ns: u64, context: &Context) {
        let trace = event.trace();
        let mut length_ns = 0;
        if let Some(finder) = &mut self.finders[trace] {
            finder.take(event);
            let duration = self.known.get(event, Known::of).duration.as_ref();
            length_ns = duration.and_then(|field| field.value(event)?.as_u64()).unwrap_or(0);
        }
        let tid = self.tracker.running(event).filter(|&tid| tid != 0);
        let track = match (tid, event.cpu()) {
            (Some(tid), _) if self.has_kernel && self.finders[trace].is_some() => {
                Track::ProgramThread(trace, tid)
            }
            (Some(tid), cpu) => match event.pid().or_else(|| context.task(tid)?.pid) {
                Some(pid) => Track::Thread(pid, tid),
                // A made-up process would take the thread from the one that the scheduler shows.
                None if self.tracker.shows_runs() => {
                    cpu.map_or(Track::Trace(trace), |cpu| Track::Cpu(trace, cpu))
                }
                None => Track::Thread(FIRST_MADE_UP_PID + trace as u32, tid),
            },
            (None, Some(cpu)) => Track::Cpu(trace, cpu),
            (None, None) => Track::Trace(trace),
        };
        let fields = event.values().filter(|(field, _)| field.scope >= Scope::CommonContext);
        let of = event.event_type();
        let chain = of.roles.call_chain.as_ref().filter(|chain| of.field(&chain.name).is_none());
        let fields = fields.chain(chain.and_then(|chain| Some((chain, chain.value(event)?))));
        let cpu = event.cpu().filter(|_| of.field("cpu").is_none());
        let arguments = (fields.map(|(field, value)| (field.name.as_str(), value)))
            .chain(cpu.map(|cpu| ("cpu", number(cpu.into()))));
        let mark =
            Mark { name: event.name(), start_ns, end_ns: start_ns.saturating_add(length_ns) };
        let thread = tid.and_then(|tid| context.name(tid));
        self.tracks.mark((track, thread), mark, arguments, &mut self.out);
    }

    fn write_pauses(&mut self) {
        for (trace, finder) in std::mem::take(&mut self.finders).into_iter().enumerate() {
            let (Window { from_ns, to_ns }, all) = (self.window, finder.map(PauseFinder::finish));
            let all = all.into_iter().flatten();
            for pause in all.filter(|pause| pause.start_ns <= to_ns && pause.end_ns() >= from_ns) {
                let texts = [("collector", &pause.collector), ("cause", &pause.cause)];
                let texts = texts.into_iter().filter_map(|(key, text)| {
                    Some((key, Value::Text(text.as_deref()?.as_bytes())))
                });
                let arguments = texts.chain(pause.gc_id.map(|id| ("gc_id", number(id))));
                let mark =
                    Mark { name: &pause.name, start_ns: pause.start_ns, end_ns: pause.end_ns() };
                self.tracks.mark((Track::Pauses(trace), None), mark, arguments, &mut self.out);
            }
        }
    }

    /// Lets Perfetto show the time of day.
    fn write_clock(&mut self, info: &TraceInfo, time_ns: u64) {
        const REALTIME: u32 = 1;
        const BOOTTIME: u32 = 6;
        let wall_ns = info.clock.origin_ns.map(|origin_ns| origin_ns + i128::from(time_ns));
        let Some(wall_ns @ 0..) = wall_ns.and_then(|ns| i64::try_from(ns).ok()) else { return };
        self.out.packet(|out| {
            out.message(packet::CLOCK_SNAPSHOT, |out| {
                for (id, ns) in [(BOOTTIME, time_ns), (REALTIME, wall_ns as u64)] {
                    out.message(clock_snapshot::CLOCKS, |out| {
                        out.uint(clock::ID, id);
                        out.uint(clock::TIMESTAMP, ns);
                    });
                }
            })
        });
    }
}

impl Writer for Perfetto<'_> {
    fn begin_batch(&mut self, batch: &Batch) {
        self.tracker.begin_batch(batch);
    }

    #[inline(always)]
    fn event(&mut self, event: &Event<'_>, _: Place<'_>, context: &Context) -> Result<()> {
        let time_ns = event.time_ns().unwrap_or_else(|| {
            self.remark("had no time, and stand 1 ns apart in their order");
            self.span.map_or(0, |span| span.to_ns + 1)
        });
        if time_ns > i64::MAX as u64 {
            self.remark("are later than Perfetto can count, and are left out");
            return Ok(());
        }
        let moment = Window { from_ns: time_ns, to_ns: time_ns };
        self.span = Some(self.span.map_or(moment, |span| span.hull(moment)));
        let is_kernels = self.tracker.take_event(event)?;
        if self.follow(Some(event), time_ns) || event.event_type().auxiliary {
            return Ok(());
        }
        match event.cpu().filter(|_| is_kernels) {
            Some(cpu @ ..MAX_CPUS) => {
                let tid = self.tracker.running(event).unwrap_or(0);
                if self.tracepoints.write(event, (time_ns, cpu, tid), &mut self.out) {
                    return self.out.check().map_err(Error::Output);
                }
            }
            Some(_) => self.remark("are on CPUs above 1,023, which have no scheduling tracks"),
            None => {}
        }
        self.mark(event, time_ns, context);
        self.out.check().map_err(Error::Output)
    }

    fn loss(&mut self, loss: &Loss, place: Place<'_>) -> Result<()> {
        self.left_out(Item::Loss(*loss), place)?;
        let (trace, _) = place.batch.block(place.block);
        let mut sum = Losses::default();
        sum.add(loss);
        // A loss before the first event may be said to begin at boot.
        let first_ns = self.span.map_or(loss.to_ns, |span| span.from_ns);
        let start_ns = loss.from_ns.max(self.window.from_ns);
        let start_ns = if start_ns == 0 { first_ns } else { start_ns }.min(i64::MAX as u64);
        let end_ns = if loss.to_ns == u64::MAX { start_ns } else { loss.to_ns };
        let mark = Mark { name: &sum.to_string(), start_ns, end_ns: end_ns.min(self.window.to_ns) };
        let unit = loss.unit.to_string();
        let arguments = loss.count.map(|count| (&*unit, number(count))).into_iter();
        self.tracks.mark((Track::Losses(trace, loss.cpu), None), mark, arguments, &mut self.out);
        // This makes Perfetto warn of the loss when it opens the file.
        let cpu = loss.cpu.filter(|&cpu| cpu < MAX_CPUS).unwrap_or(0);
        self.out.about_cpu(cpu, |out| out.uint(bundle::LOST_EVENTS, true));
        Ok(())
    }

    fn update(&mut self, update: &Update, time_ns: u64, place: Place<'_>) -> Result<()> {
        let (trace, _) = place.batch.block(place.block);
        self.tracker.take_sideband(time_ns, Item::Update { trace, update }, trace);
        self.follow(None, self.tracker.now_ns());
        Ok(())
    }

    fn left_out(&mut self, item: Item<'_>, place: Place<'_>) -> Result<()> {
        match item {
            Item::Event(event) => {
                self.has_left_out = true;
                self.finders[event.trace()].iter_mut().for_each(|finder| finder.take(&event));
                self.tracker.take_event(&event)?;
            }
            Item::Loss(loss) => {
                self.tracker.take_sideband(loss.from_ns, item, place.batch.block(place.block).0)
            }
            _ => {}
        }
        self.follow(None, self.tracker.now_ns());
        Ok(())
    }

    fn finish(mut self, ending: Ending<'_>) -> Result<(PathBuf, Vec<String>)> {
        let Ending { infos, contexts, .. } = ending;
        let Window { from_ns, to_ns } = self.span.unwrap_or(Window { from_ns: 0, to_ns: 0 });
        // The waits that are still open have no event to be chosen by.
        let is_whole = !self.has_left_out && self.scheduling.has_begun();
        self.tracker.finish();
        for &fact in self.tracker.facts() {
            match fact {
                Fact::Ran(run) => self.scheduling.ran(run),
                Fact::Woken(wakeup) if is_whole => {
                    self.scheduling.wake(wakeup, (&self.tracker, &mut self.out))
                }
                _ => {}
            }
        }
        self.scheduling.finish((&self.tracker, &mut self.out));
        let mut remarks = Vec::new();
        match &self.blocked {
            Some(Ok(sleeps)) => blocked::write(sleeps, &mut self.tracks, &mut self.out)?,
            Some(Err(reason)) => remarks.push(format!("it has no blocked time: {reason}")),
            None => {}
        }
        for (pid, tid) in self.tracks.threads() {
            let made_up = pid.checked_sub(FIRST_MADE_UP_PID).and_then(|at| infos.get(at as usize));
            let name = |id| {
                let name = contexts.iter().find_map(|context| context.name(id))?;
                Some(String::from_utf8_lossy(name).into_owned())
            };
            let process = made_up.map(title).or_else(|| name(pid));
            processes::write_thread(to_ns, (pid, process), (tid, name(tid)), &mut self.out);
        }
        if self.scheduling.has_begun() {
            processes::write_threads(&self.tracker, (from_ns, to_ns), &mut self.out);
        }
        self.write_pauses();
        for (trace, info) in infos.iter().enumerate() {
            for damage in &info.damage {
                let mark = Mark { name: "the trace is damaged", start_ns: to_ns, end_ns: to_ns };
                let problem = damage.to_string();
                let arguments = [("problem", Value::Text(problem.as_bytes()))].into_iter();
                self.tracks.mark(
                    (Track::Losses(trace, None), None),
                    mark,
                    arguments,
                    &mut self.out,
                );
            }
        }
        infos.iter().take(1).for_each(|info| self.write_clock(info, from_ns));
        self.out.finish().map_err(Error::Output)?;
        let remark = |(remark, count)| format!("{} {remark}", counted(count, "event"));
        remarks.extend(self.remarks.into_iter().map(remark));
        Ok((self.path, remarks))
    }
}

impl Known {
    fn of(event_type: &EventType) -> Self {
        Self {
            priorities: ["prev_prio", "next_prio"]
                .map(|name| event_type.field(name)?.as_payload_int()),
            duration: event_type.field("duration").cloned(),
        }
    }
}

#[inline(always)]
fn priority(field: Option<PayloadInt>, event: &Event<'_>) -> Option<i64> {
    field?.read(event.payload())
}

fn number(value: u64) -> Value<'static> {
    Value::Unsigned(value, Radix::Decimal)
}

fn title(info: &TraceInfo) -> String {
    let name = Path::new(&info.path).file_name();
    name.map_or_else(|| info.path.clone(), |name| name.to_string_lossy().into_owned())
}
