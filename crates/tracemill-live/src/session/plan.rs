//! The events to open on each CPU, and how.

use std::ffi::CString;

use perf_event_open_sys::bindings::{self as sys, perf_event_attr};
use rustix::io::Errno;
use rustix::time::ClockId;
use tracemill_formats::perf_writer::{Description, EventSetup, TracingData};
use tracemill_model::{Error, Machine, Result, Update};

use super::CaptureOptions;
use crate::kernel::event::{self, ATTR_SIZE, PerfEvent, PerfScope};
use crate::kernel::refusal::{self, Requirements};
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
const TIMER: &str = "timer:hrtimer_expire_entry";
/// The start of the kernel's code, and the function that renews quotas, in the kernel's order.
const SYMBOLS: [&str; 2] = ["_text", "sched_cfs_period_timer"];

#[derive(Debug)]
pub struct Tracepoint {
    pub name: String,
    pub filter: Option<CString>,
    id: u64,
}

pub struct Plan {
    pub tracepoints: Vec<Tracepoint>,
    pub symbols: Vec<Update>,
    pub notices: Vec<String>,
    pub has_switches: bool,
    /// Whether the kernel is to tell of each new cgroup.
    pub names_cgroups: bool,
    pub requirements: Requirements,
    tracing: Option<TracingData>,
    /// What all the events have in common.
    base: perf_event_attr,
}

impl Plan {
    /// The plan for `options`. It is tried on `watched` and `cpu`, to learn what the kernel has.
    pub fn new(
        options: &CaptureOptions,
        has_timers: bool,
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
            tracepoints: Vec::new(),
            symbols: Vec::new(),
            notices: Vec::new(),
            has_switches: options.switches,
            names_cgroups: false,
            requirements: Requirements { paranoia, descriptors: 0 },
            tracing: None,
            base: base(options, watched),
        };
        plan.fit_to_kernel(watched, cpu)?;
        if has_tracepoints {
            let mut tracefs = Tracefs::find()?;
            plan.add_named(options, &mut tracefs)?;
            if options.scheduling && has_timers {
                plan.add_quota_timers(&mut tracefs)?;
            }
            if options.scheduling {
                SCHEDULING.into_iter().try_for_each(|name| plan.add(name, None, &mut tracefs))?;
            }
            plan.tracing = Some(tracefs.data);
        }
        Ok(plan)
    }

    /// Gives up, the newest first, the features that this kernel does not have.
    fn fit_to_kernel(&mut self, watched: PerfScope<'_>, cpu: u32) -> Result<()> {
        loop {
            match PerfEvent::open(&self.dummy(), watched, cpu) {
                Err(cause) if event::is(&cause, Errno::INVAL) && self.base.read_format != 0 => {
                    self.base.read_format = 0;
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

    fn add_quota_timers(&mut self, tracefs: &mut Tracefs) -> Result<()> {
        let addresses = procfs::symbols(SYMBOLS);
        let known = SYMBOLS.into_iter().zip(addresses);
        self.symbols.extend(
            known.filter_map(|(name, at)| Some(Update::Symbol { address: at?, name: name.into() })),
        );
        match addresses {
            [_, Some(at)] => {
                self.add(TIMER, CString::new(format!("function == {at:#x}")).ok(), tracefs)?
            }
            // The addresses are shown, so the kernel has no quotas.
            [Some(_), None] => {}
            [None, None] => self.notices.push(format!(
                "/proc/kallsyms shows no addresses, so quota timers are not recorded, and a wait \
                 cannot be put down to throttling. {}",
                refusal::of_hidden_addresses()
            )),
        }
        Ok(())
    }

    fn add(&mut self, name: &str, filter: Option<CString>, tracefs: &mut Tracefs) -> Result<()> {
        if let Some(known) = self.tracepoints.iter_mut().find(|known| known.name == name) {
            known.filter.take_if(|held| Some(&*held) != filter.as_ref());
            return Ok(());
        }
        let missing = || Error::Refused(format!("this kernel has no tracepoint {name}"));
        let id = tracefs.load(name)?.ok_or_else(missing)?;
        self.tracepoints.push(Tracepoint { name: name.into(), filter, id });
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

    /// The tracepoint at `index`; or, after the last, the event that brings the other records.
    pub fn attr(&self, index: usize) -> perf_event_attr {
        if let Some(tracepoint) = self.tracepoints.get(index) {
            return perf_event_attr {
                type_: sys::PERF_TYPE_TRACEPOINT,
                config: tracepoint.id,
                ..self.base
            };
        }
        let mut attr = self.dummy();
        attr.set_comm(1);
        attr.set_comm_exec(1);
        attr.set_task(1);
        attr.set_cgroup(self.names_cgroups.into());
        attr.set_context_switch(self.has_switches.into());
        attr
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
        self.tracepoints.get(index).map_or("dummy:u", |tracepoint| &tracepoint.name)
    }

    pub fn describe(&self) -> Result<Description> {
        let system = rustix::system::uname();
        let text = |text: &std::ffi::CStr| Some(text.to_string_lossy().into_owned());
        let event = |index| EventSetup {
            name: self.name(index).into(),
            // It has no bearing on samples, and perf before 6.0 would refuse it.
            attr: event::attr_bytes(&perf_event_attr { read_format: 0, ..self.attr(index) }),
        };
        Ok(Description {
            events: (0..=self.tracepoints.len()).map(event).collect(),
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
