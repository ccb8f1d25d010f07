//! The events to open on each CPU, and how.

use std::ffi::CString;
use std::io;
use std::ops::Range;

use perf_event_open_sys::bindings::{self as sys, perf_event_attr};
use rustix::io::Errno;
use rustix::time::ClockId;
use tracemill_formats::perf_writer::{Description, EventSetup, TracingData};
use tracemill_model::{Error, Machine, Result, Update};

use super::CaptureOptions;
use super::records::SAMPLE_FRONT;
use super::stacks::{Chain, Layouts, SLEEPS};
use super::timers::{self, NamedTimer, Timers};
use crate::kernel::event::{self, ATTR_SIZE, PerfEvent, PerfScope};
use crate::kernel::refusal::{self, Requirements};
use crate::kernel::throttle_probes::ThrottleProbes;
use crate::kernel::tracefs::Tracefs;
use crate::kernel::{self, cpus, procfs};

/// Events are enabled from the last and disabled from the first, so that an entry always has its
/// exit, and a wakeup its switch.
const SCHEDULING: [&str; 10] = [
    "irq:irq_handler_entry",
    "irq:irq_handler_exit",
    "irq:softirq_entry",
    "irq:softirq_exit",
    "sched:sched_process_exec",
    "sched:sched_process_fork",
    "sched:sched_migrate_task",
    "sched:sched_wakeup_new",
    "sched:sched_wakeup",
    "sched:sched_switch",
];
const WAKEUP: &str = "sched:sched_wakeup";
const WAKING: &str = "sched:sched_waking";
const SWITCH: &str = "sched:sched_switch";
const BLOCK: [&str; 4] = [
    "block:block_bio_queue",
    "block:block_rq_issue",
    "block:block_rq_complete",
    "block:block_bio_complete",
];

#[derive(Debug, Default)]
pub struct PlannedEvent {
    pub name: String,
    pub filter: Option<CString>,
    /// That of the tracepoint.
    id: u64,
    chain: Chain,
    /// Where its samples have a block device that is to be named.
    device: Option<usize>,
}

/// How a plan learns of throttling, if it is one of scheduling.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ThrottleEvents {
    None,
    Timers,
    /// Timers, and kprobes too unless cgroup v1 would give their cgroups other ids.
    Exact {
        is_unified: bool,
    },
}

/// A field in the samples of one event.
#[derive(Clone, Copy)]
pub struct SampleField {
    /// The event's stored id.
    pub id: u64,
    /// From the start of a sample.
    pub offset: usize,
}

pub struct Plan {
    /// Those that take samples.
    pub events: Vec<PlannedEvent>,
    pub symbols: Vec<Update>,
    pub notices: Vec<String>,
    pub has_switches: bool,
    /// Whether the kernel is to tell of each new cgroup.
    pub names_cgroups: bool,
    /// Whether it is to put build ids in its records of mappings.
    has_build_ids: bool,
    /// And to tell of the namespaces of processes.
    has_namespaces: bool,
    pub requirements: Requirements,
    /// The thread that a wakeup is for, if its id there is one that `/proc` knows.
    pub wakee: Option<SampleField>,
    /// The functions of timers that are chosen by name, each with the address to store.
    pub stand_ins: Vec<(SampleField, usize)>,
    /// Events that were opened to try them. To close the last of a kind makes the kernel wait.
    trials: Vec<PerfEvent>,
    /// It is dropped after all events.
    probes: Option<ThrottleProbes>,
    tracing: Option<TracingData>,
    /// What all the events have in common.
    base: perf_event_attr,
}

impl Plan {
    /// The plan for `options`. It is tried on `watched` and `cpu`, to learn what the kernel has.
    pub fn new(
        options: &CaptureOptions,
        throttle_events: ThrottleEvents,
        watched: PerfScope<'_>,
        cpu: u32,
    ) -> Result<Self> {
        let has_tracepoints = options.scheduling || !options.tracepoints.is_empty();
        if !has_tracepoints && !options.switches {
            return Err(Error::Usage("name at least one tracepoint to capture".into()));
        }
        let paranoia = match watched {
            _ if has_tracepoints => -1,
            PerfScope::Thread(_) => 2,
            _ => 0,
        };
        let mut plan = Self {
            events: Vec::new(),
            has_build_ids: options.scheduling && options.stacks,
            has_namespaces: options.scheduling && options.stacks,
            symbols: Vec::new(),
            notices: Vec::new(),
            has_switches: options.switches,
            names_cgroups: false,
            requirements: Requirements { paranoia, descriptors: 0 },
            wakee: None,
            stand_ins: Vec::new(),
            trials: Vec::new(),
            probes: None,
            tracing: None,
            base: base(options, watched),
        };
        plan.fit_to_kernel(watched, cpu)?;
        if has_tracepoints {
            let mut tracefs = Tracefs::find()?;
            let is_exact = matches!(throttle_events, ThrottleEvents::Exact { .. });
            let claim = is_exact.then(|| ThrottleProbes::claim(&tracefs.root));
            plan.add_named(options, &mut tracefs)?;
            let has_stacks = options.scheduling && options.stacks;
            if has_stacks {
                plan.add_blocking(&mut tracefs)?;
            }
            if options.scheduling {
                plan.add_scheduling(throttle_events, claim.as_ref(), (watched, cpu), &mut tracefs)?;
            }
            for event in plan.events.iter_mut().filter(|_| has_stacks) {
                match &*event.name {
                    WAKING => event.chain = Chain::Kernel,
                    SWITCH => (event.chain, event.filter) = (Chain::Sleep, Some(SLEEPS.into())),
                    _ => {}
                }
            }
            plan.probes = claim.and_then(Result::ok);
            plan.tracing = Some(tracefs.data);
        }
        Ok(plan)
    }

    /// Gives up, the newest first, the features that this kernel does not have.
    fn fit_to_kernel(&mut self, watched: PerfScope<'_>, cpu: u32) -> Result<()> {
        loop {
            let mut attr = self.dummy();
            attr.set_build_id(self.has_build_ids.into());
            attr.set_namespaces(self.has_namespaces.into());
            match PerfEvent::open(&attr, watched, cpu) {
                Err(cause) if event::is(&cause, Errno::ACCESS) && self.has_namespaces => {
                    self.has_namespaces = false;
                }
                Err(cause) if event::is(&cause, Errno::INVAL) && self.base.read_format != 0 => {
                    self.base.read_format = 0;
                }
                Err(cause) if event::is(&cause, Errno::INVAL) && self.has_build_ids => {
                    self.has_build_ids = false;
                }
                Err(cause) if event::is(&cause, Errno::INVAL) && self.has_cgroups() => {
                    self.base.sample_type &= !u64::from(sys::PERF_SAMPLE_CGROUP);
                    self.notices.push(
                        "this kernel does not say which cgroup an event is from; that needs \
                         Linux 5.7, with CONFIG_CGROUP_PERF"
                            .into(),
                    );
                }
                Err(cause) if !event::is(&cause, Errno::SRCH) => {
                    return Err(refusal::of_open("perf events", self.requirements, cause));
                }
                _ => return Ok(()),
            }
        }
    }

    fn add_named(&mut self, options: &CaptureOptions, tracefs: &mut Tracefs) -> Result<()> {
        let filter = options.filter.as_deref().map(CString::new).transpose();
        let filter = filter.map_err(|_| Error::Usage("a filter cannot hold a NUL".into()))?;
        for pattern in &options.tracepoints {
            for name in tracefs.matching(pattern)? {
                self.add(&name, filter.clone(), tracefs)?;
            }
        }
        if !options.tracepoints.is_empty() {
            tracefs.load_strings();
        }
        Ok(())
    }

    /// The events that explain sleeps, besides the stacks of switches.
    fn add_blocking(&mut self, tracefs: &mut Tracefs) -> Result<()> {
        self.events.push(PlannedEvent {
            name: "cpu-clock".into(),
            chain: Chain::Clock,
            ..PlannedEvent::default()
        });
        for name in BLOCK {
            // A kernel may be built with no block layer.
            if tracefs.load(name)?.is_some() {
                self.add(name, None, tracefs)?;
                let device =
                    self.field(0, tracefs.place_of(name, "dev"), 4).map(|field| field.offset);
                self.events
                    .iter_mut()
                    .filter(|of| of.name == name)
                    .for_each(|of| of.device = device);
            }
        }
        self.add(WAKING, None, tracefs)
    }

    fn add_scheduling(
        &mut self,
        throttle_events: ThrottleEvents,
        claim: Option<&io::Result<ThrottleProbes>>,
        trial: (PerfScope<'_>, u32),
        tracefs: &mut Tracefs,
    ) -> Result<()> {
        let timers = (throttle_events != ThrottleEvents::None).then(Timers::find);
        let lacks_quotas = matches!(timers, Some(Timers::Shown(_, None)) | None);
        let has_timers = match timers {
            Some(Timers::Shown(symbols, filter)) => {
                self.symbols = symbols;
                filter
                    .map(|filter| self.add(timers::TRACEPOINT, Some(filter), tracefs))
                    .transpose()?
                    .is_some()
            }
            Some(Timers::Hidden) => self.add_named_timers(trial, tracefs)?,
            None => false,
        };
        SCHEDULING.into_iter().try_for_each(|name| self.add(name, None, tracefs))?;
        if !procfs::is_in_pid_namespace() {
            let index = self.events.iter().position(|of| of.name == WAKEUP);
            self.wakee =
                index.and_then(|index| self.field(index, tracefs.place_of(WAKEUP, "pid"), 4));
        }
        if lacks_quotas {
            return Ok(());
        }
        let probes = match claim {
            _ if throttle_events == (ThrottleEvents::Exact { is_unified: false }) => {
                Some(Err("they need cgroup v2".into()))
            }
            Some(Ok(probes)) => Some(self.add_probes(probes, trial, tracefs)),
            Some(Err(cause)) => Some(Err(format!("kprobes cannot be defined: {cause}"))),
            None => None,
        };
        match probes {
            Some(Ok(())) => {}
            Some(Err(why)) if has_timers => self.notices.push(format!(
                "throttling will be inferred from timers, with no exact events: {why}"
            )),
            None if has_timers => {}
            _ => self.notices.push(format!(
                "/proc/kallsyms shows no addresses, so quota timers are not recorded, and \
                 throttling can only be inferred from its pattern. {}",
                refusal::of_hidden_addresses()
            )),
        }
        Ok(())
    }

    /// Says whether the kernel lets the quotas' timers be chosen by name.
    fn add_named_timers(
        &mut self,
        (watched, cpu): (PerfScope<'_>, u32),
        tracefs: &mut Tracefs,
    ) -> Result<bool> {
        // The user's own choice of timers would have some of them recorded twice.
        if self.events.iter().any(|known| known.name == timers::TRACEPOINT) {
            return Ok(false);
        }
        let Some(id) = tracefs.load(timers::TRACEPOINT)? else { return Ok(false) };
        let function = tracefs.place_of(timers::TRACEPOINT, "function");
        let attr = self.tracepoint(id);
        for timer in NamedTimer::all() {
            let (filter, index) = (timer.filter(), self.events.len());
            let tried = PerfEvent::open(&attr, watched, cpu)
                .and_then(|event| event.set_filter(&filter).map(|()| event));
            let (Ok(event), Some(field)) =
                (tried, self.field(index, function.clone(), size_of::<usize>()))
            else {
                break;
            };
            self.trials.push(event);
            self.events.push(PlannedEvent {
                name: timers::TRACEPOINT.into(),
                filter: Some(filter),
                id,
                ..PlannedEvent::default()
            });
            self.stand_ins.push((field, timer.stand_in));
            self.symbols.push(timer.symbol());
        }
        Ok(!self.stand_ins.is_empty())
    }

    /// They come last, so that they are enabled first, and cover every switch.
    fn add_probes(
        &mut self,
        probes: &ThrottleProbes,
        (watched, cpu): (PerfScope<'_>, u32),
        tracefs: &mut Tracefs,
    ) -> Result<(), String> {
        let mut pair = Vec::new();
        for name in probes.define()? {
            let id = tracefs.load(&name).ok().flatten().ok_or(format!("{name} cannot be read"))?;
            let event = PerfEvent::open(&self.tracepoint(id), watched, cpu);
            self.trials.push(event.map_err(|cause| format!("{name} cannot be opened: {cause}"))?);
            pair.push(PlannedEvent { name, id, ..PlannedEvent::default() });
        }
        pair.retain(|probe| self.events.iter().all(|known| known.name != probe.name));
        self.events.extend(pair);
        Ok(())
    }

    /// The field at `place` in the payload of the event at `index`, if it has this `size`.
    fn field(&self, index: usize, place: Option<Range<usize>>, size: usize) -> Option<SampleField> {
        let offset = self.front() + 4 + place.filter(|place| place.len() == size)?.start;
        Some(SampleField { id: Description::id(index), offset })
    }

    /// The size of what precedes a sample's call chain, or else the length of its payload.
    fn front(&self) -> usize {
        let has_period = self.base.sample_type & u64::from(sys::PERF_SAMPLE_PERIOD) != 0;
        SAMPLE_FRONT + 8 * usize::from(has_period)
    }

    /// What it takes to unwind the stacks, if there are any.
    pub fn layouts(&self) -> Option<Layouts> {
        let events = self.events.iter().map(|event| (event.chain, event.device));
        self.clock_id().map(|_| Layouts { front: self.front(), events: events.collect() })
    }

    /// The id of the CPU samples, which come with stacks.
    pub fn clock_id(&self) -> Option<u64> {
        self.events.iter().position(|event| event.chain == Chain::Clock).map(Description::id)
    }

    fn add(&mut self, name: &str, filter: Option<CString>, tracefs: &mut Tracefs) -> Result<()> {
        if let Some(known) = self.events.iter_mut().find(|known| known.name == name) {
            known.filter.take_if(|held| Some(&*held) != filter.as_ref());
            return Ok(());
        }
        let missing = || Error::Refused(format!("this kernel has no tracepoint {name}"));
        let id = tracefs.load(name)?.ok_or_else(missing)?;
        self.events.push(PlannedEvent { name: name.into(), filter, id, ..PlannedEvent::default() });
        Ok(())
    }

    pub fn has_cgroups(&self) -> bool {
        self.base.sample_type & u64::from(sys::PERF_SAMPLE_CGROUP) != 0
    }

    /// Has the events start by themselves in a child that runs a new program.
    pub fn start_on_exec(&mut self) {
        self.base.set_enable_on_exec(1);
    }

    /// Has a ring wake its reader each time that this many bytes have been written.
    pub fn wake_every(&mut self, bytes: u32) {
        self.base.set_watermark(1);
        self.base.wakeup_watermark = bytes;
    }

    /// The event at `index`; or, after the last, the event that brings the other records.
    pub fn attr(&self, index: usize) -> perf_event_attr {
        if let Some(event) = self.events.get(index) {
            return event.chain.opened(self.tracepoint(event.id));
        }
        let mut attr = self.dummy();
        attr.set_mmap(self.clock_id().is_some().into());
        attr.set_mmap2(attr.mmap());
        attr.set_build_id(self.has_build_ids.into());
        attr.set_namespaces(self.has_namespaces.into());
        attr.set_comm(1);
        attr.set_comm_exec(1);
        attr.set_task(1);
        attr.set_cgroup(self.names_cgroups.into());
        attr.set_context_switch(self.has_switches.into());
        attr
    }

    /// The event that takes the switches for which the one at `index` has no stack to give.
    pub fn sibling(&self, index: usize) -> Option<perf_event_attr> {
        let event = self.events.get(index).filter(|event| event.chain == Chain::Sleep)?;
        let mut attr = self.tracepoint(event.id);
        attr.set_disabled(0);
        attr.set_enable_on_exec(0);
        Some(attr)
    }

    fn tracepoint(&self, id: u64) -> perf_event_attr {
        perf_event_attr { type_: sys::PERF_TYPE_TRACEPOINT, config: id, ..self.base }
    }

    /// An event that writes nothing, and that no thread inherits.
    pub fn placeholder(&self) -> perf_event_attr {
        let mut attr = self.dummy();
        attr.set_inherit(0);
        attr.set_enable_on_exec(0);
        attr
    }

    fn dummy(&self) -> perf_event_attr {
        let config = sys::PERF_COUNT_SW_DUMMY.into();
        let mut attr = perf_event_attr { type_: sys::PERF_TYPE_SOFTWARE, config, ..self.base };
        attr.sample_type &= !u64::from(sys::PERF_SAMPLE_RAW);
        attr.set_exclude_kernel(1);
        attr.set_exclude_hv(1);
        attr
    }

    pub fn name(&self, index: usize) -> &str {
        self.events.get(index).map_or("dummy:u", |event| &event.name)
    }

    pub fn describe(&self) -> Result<Description> {
        let system = rustix::system::uname();
        let text = |text: &std::ffi::CStr| Some(text.to_string_lossy().into_owned());
        let chain =
            |index| self.events.get(index).map_or(Chain::None, |of: &PlannedEvent| of.chain);
        let event = |index| EventSetup {
            name: self.name(index).into(),
            // It has no bearing on samples, and perf before 6.0 would refuse it.
            attr: event::attr_bytes(&perf_event_attr {
                read_format: 0,
                ..chain(index).stored(self.attr(index))
            }),
        };
        Ok(Description {
            events: (0..=self.events.len()).map(event).collect(),
            tracing: self.tracing.clone(),
            machine: Machine {
                host: text(system.nodename()),
                kernel: text(system.release()),
                arch: text(system.machine()),
                cpus: Some(cpus::that_are("online")?.len() as u32),
                recorder: Some(concat!("tracemill ", env!("CARGO_PKG_VERSION")).into()),
                command: None,
            },
            possible_cpus: cpus::that_are("possible")?.last().map_or(1, |last| last + 1),
            command: std::env::args_os().map(|word| word.to_string_lossy().into()).collect(),
            clock_pair: clock_pair(),
        })
    }
}

fn base(options: &CaptureOptions, watched: PerfScope<'_>) -> perf_event_attr {
    let mut members = sys::PERF_SAMPLE_IDENTIFIER
        | sys::PERF_SAMPLE_TID
        | sys::PERF_SAMPLE_TIME
        | sys::PERF_SAMPLE_CPU;
    if options.scheduling || !options.tracepoints.is_empty() {
        members |= sys::PERF_SAMPLE_RAW | sys::PERF_SAMPLE_CGROUP;
    }
    if !options.tracepoints.is_empty() {
        // Without it, a tracepoint that counts nanoseconds would write a sample for each of them.
        members |= sys::PERF_SAMPLE_PERIOD;
    }
    let mut attr = perf_event_attr {
        size: ATTR_SIZE,
        sample_type: members.into(),
        read_format: sys::PERF_FORMAT_LOST.into(),
        clockid: ClockId::Monotonic as i32,
        ..perf_event_attr::default()
    };
    attr.sample_period = 1;
    attr.set_disabled(1);
    attr.set_sample_id_all(1);
    attr.set_use_clockid(1);
    attr.set_inherit(matches!(watched, PerfScope::Thread(_)).into());
    attr
}

/// The wall clock and the events' clock, from the try that was disturbed least.
fn clock_pair() -> (u64, u64) {
    let read = |_| {
        let (before, wall, after) =
            (kernel::now_ns(), kernel::clock_ns(ClockId::Realtime), kernel::now_ns());
        (after - before, (wall, before.midpoint(after)))
    };
    (0..5).map(read).min().unwrap_or_default().1
}
