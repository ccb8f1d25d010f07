//! A running capture, as rounds of perf records: each round empties every ring once, and adds what
//! the kernel's records do not say.

mod cgroup_details;
mod cgroups;
mod cpu_buffer;
mod cpu_buffers;
mod machine;
mod options;
mod plan;
mod records;
mod stacks;
mod stopper;
mod threads;
mod timers;

use std::io::{self, Read};
use std::os::fd::AsFd;
use std::process::{Child, Command};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use tracemill_formats::perf_writer::{self, Description, Note, Records};
use tracemill_model::{
    Batch, Decode, Error, Registry, Result, Source, TraceInfo, Update, View, joined,
};

use self::cgroups::Cgroups;
pub use self::cpu_buffer::Counts;
pub use self::cpu_buffers::process;
use self::cpu_buffers::{CpuBuffers, Scope};
use self::machine::MachineState;
pub use self::options::{CaptureOptions, Target};
use self::plan::ThrottleEvents;
pub use self::records::copy_from;
use self::stacks::Stacks;
use self::stopper::ExitWatch;
pub use self::stopper::{StopSignal, Stopper};
use self::threads::Threads;
use crate::kernel::cgroupfs::Hierarchy;
use crate::kernel::{event, now_ns, procfs};

/// The longest time between rounds. The kernel reads the clock before it writes a record, and a
/// virtual CPU can be stopped in between, so a time is taken as settled only one tick later.
const TICK_NS: u64 = 100_000_000;
/// The time between readings of the counters, and of the active threads' policies.
const REVIEW_NS: u64 = 1_000_000_000;
/// For the output, and for reading /proc and the cgroups.
const SPARE_DESCRIPTORS: usize = 16;

/// What the users of a session choose beyond [`CaptureOptions`].
pub struct Setup<'a> {
    /// A program to run. The session ends with it.
    pub command: Option<&'a mut Command>,
    /// Whether to capture that program alone, whatever the target.
    pub is_command_only: bool,
    /// Whether to add what only an explanation needs, such as the names of threads and the timers
    /// of quotas. A monitor does without.
    pub is_whole: bool,
    /// Whether it may define kprobes, which outlive a process that ends without dropping it.
    pub may_probe: bool,
    /// Roughly the most bytes that a round should have.
    pub max_round: usize,
}

impl Default for Setup<'_> {
    fn default() -> Self {
        Self {
            command: None,
            is_command_only: false,
            is_whole: true,
            may_probe: false,
            max_round: usize::MAX,
        }
    }
}

pub struct Session {
    pub description: Description,
    /// What this machine does not let the session know.
    pub notices: Vec<String>,
    cpu_buffers: CpuBuffers,
    cgroups: Option<Cgroups>,
    machine: Option<MachineState>,
    stacks: Option<Stacks>,
    alarm: StopSignal,
    awaited: Option<ExitWatch>,
    /// Records that start the next round.
    prelude: Records,
    phase: Phase,
    deadline_ns: u64,
    /// When the latest tick began, and the one before it.
    ticks_ns: [u64; 2],
    reviewed_ns: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Starting,
    Running,
    Ended,
}

impl Session {
    /// Starts the events, and then any command.
    pub fn start(options: &CaptureOptions, setup: Setup<'_>) -> Result<(Self, Option<Child>)> {
        if !setup.is_command_only {
            return Self::start_here(options, Scope::of(&options.target)?, setup);
        }
        // Children inherit the events of the thread that starts them, so it must start no others.
        std::thread::scope(|scope| {
            let start = || Self::start_here(options, Scope::Children, setup);
            let thread = std::thread::Builder::new().spawn_scoped(scope, start);
            let thread = thread.map_err(|cause| Error::io("a thread to start on", cause))?;
            joined(thread.join())
        })
    }

    fn start_here(
        options: &CaptureOptions,
        scope: Scope,
        setup: Setup<'_>,
    ) -> Result<(Self, Option<Child>)> {
        let alarm = StopSignal::new()?;
        let mut hierarchy = Hierarchy::find();
        let is_unified = hierarchy.as_ref().is_some_and(Hierarchy::is_unified);
        let throttle_events = match (setup.is_whole, setup.may_probe) {
            (true, true) => ThrottleEvents::Exact { is_unified },
            (true, false) => ThrottleEvents::Timers,
            (false, _) => ThrottleEvents::None,
        };
        let mut cpu_buffers = CpuBuffers::new(options, throttle_events, scope)?;
        hierarchy.take_if(|_| !cpu_buffers.plan.has_cgroups());
        // The kernel's paths are from the true root, and would not fit those of a partial mount.
        cpu_buffers.plan.names_cgroups = cpu_buffers.plan.has_cgroups()
            && matches!(cpu_buffers.scope, Scope::Machine)
            && hierarchy.as_ref().is_some_and(|found| !found.is_partial);
        cpu_buffers.open(options.buffer_bytes.is_none(), setup.max_round)?;
        event::make_room(alarm.as_fd(), SPARE_DESCRIPTORS).map_err(|cause| {
            Error::Refused(format!(
                "the events leave no descriptors for reading names and cgroups: {cause}. Raise \
                 the limit with ulimit -n"
            ))
        })?;

        let mut notices = std::mem::take(&mut cpu_buffers.plan.notices);
        match &hierarchy {
            Some(hierarchy) => notices.extend(hierarchy.caveats()),
            None if cpu_buffers.plan.has_cgroups() => {
                notices.push(
                    "no cgroup file system is mounted, so cgroups have no names or quotas".into(),
                );
            }
            None => {}
        }
        let has_settings = setup.is_whole && (options.scheduling || options.switches);
        if setup.is_whole && procfs::is_ours() {
            cpu_buffers.drain.threads = Some(Threads::new(has_settings));
        } else if setup.is_whole {
            notices.push(
                "/proc is not that of this pid namespace, so only events name threads".into(),
            );
        }
        let stacks =
            cpu_buffers.plan.layouts().map(|of| Stacks::start(of, &mut notices)).transpose()?;
        let mut prelude = Records::default();
        tell_constants(&cpu_buffers, &mut prelude);
        let cgroups =
            hierarchy.map(|hierarchy| Cgroups::new(hierarchy, has_settings, &mut prelude));
        let machine = has_settings.then(|| MachineState::new(0, &mut prelude));
        let description = cpu_buffers.plan.describe()?;

        cpu_buffers.enable()?;
        let start_ns = now_ns();
        let spawn = |command: &mut Command| {
            command.spawn().map_err(|cause| Error::io(command.get_program().display(), cause))
        };
        let child = setup.command.map(spawn).transpose()?;
        tell_presence(&cpu_buffers, now_ns(), &mut prelude);
        let followed = if let Scope::Tree(pid) = cpu_buffers.scope { Some(pid) } else { None };
        let duration_ns = options.duration.and_then(|duration| duration.as_nanos().try_into().ok());
        let session = Self {
            description,
            notices,
            cpu_buffers,
            cgroups,
            machine,
            stacks,
            alarm,
            awaited: child.as_ref().map(Child::id).or(followed).map(ExitWatch::new),
            prelude,
            phase: Phase::Starting,
            deadline_ns: start_ns.saturating_add(duration_ns.unwrap_or(u64::MAX)),
            ticks_ns: [start_ns; 2],
            reviewed_ns: start_ns,
        };
        Ok((session, child))
    }

    pub fn stopper(&self) -> Stopper {
        self.alarm.stopper()
    }

    /// A test of whether the session's time is up or it has been stopped, for any thread.
    pub fn is_due_to_end(&self) -> impl Fn() -> bool + Send + use<> {
        let (stopper, deadline_ns) = (self.stopper(), self.deadline_ns);
        move || now_ns() >= deadline_ns || stopper.is_used()
    }

    /// Also ends the session when the process `pid` ends.
    pub fn end_with(&mut self, pid: u32) {
        self.awaited = Some(ExitWatch::new(pid));
    }

    /// What the rounds so far have held.
    pub fn counts(&self) -> Counts {
        self.cpu_buffers.drain.counts
    }

    /// Makes the rounds from the next one on a recording that needs none of the earlier ones.
    pub fn restate(&mut self) {
        tell_constants(&self.cpu_buffers, &mut self.prelude);
        let (now_ns, out) = (now_ns(), &mut self.prelude);
        self.cgroups.iter_mut().for_each(|all| all.restate(self.ticks_ns[0], now_ns, out));
        self.machine.iter_mut().for_each(|machine| *machine = MachineState::new(now_ns, out));
        self.cpu_buffers.drain.threads.iter_mut().for_each(Threads::forget);
        self.stacks.iter_mut().for_each(Stacks::restate);
    }

    /// The id of the CPU samples, if there are any.
    pub fn clock_id(&self) -> Option<u64> {
        self.cpu_buffers.plan.clock_id()
    }

    /// Waits for the next round, and puts it in `out`. Returns false if there are no more.
    pub fn next_round(&mut self, out: &mut Records) -> Result<bool> {
        out.bytes.clear();
        out.bytes.append(&mut self.prelude.bytes);
        match self.phase {
            Phase::Starting => self.phase = Phase::Running,
            Phase::Running => match self.stacks.as_mut().map(Stacks::buffer) {
                Some(raw) => self.gather_with_stacks(raw, out)?,
                None => self.gather(out)?,
            },
            Phase::Ended => return Ok(false),
        }
        out.end_round();
        Ok(true)
    }

    /// The bytes of stacks reach `raw`, and never `out`.
    fn gather_with_stacks(&mut self, mut raw: Records, out: &mut Records) -> Result<()> {
        self.gather(&mut raw)?;
        let Self { stacks: Some(stacks), cpu_buffers, phase, .. } = self else { return Ok(()) };
        stacks.rewrite(raw, *phase == Phase::Ended, out, || cpu_buffers.set_aside())
    }

    fn gather(&mut self, out: &mut Records) -> Result<()> {
        let next_tick_ns = self.ticks_ns[0] + TICK_NS;
        let is_behind = self.cgroups.as_ref().is_some_and(Cgroups::is_behind);
        let is_stopped =
            self.wait(if is_behind { 0 } else { next_tick_ns.min(self.deadline_ns) })?;
        let began_ns = now_ns();
        let is_last = is_stopped || began_ns >= self.deadline_ns;
        if is_last || began_ns >= next_tick_ns {
            tell_presence(&self.cpu_buffers, began_ns, out);
        }
        if is_last {
            self.cpu_buffers.finish(self.ticks_ns[1], out)?;
            self.phase = Phase::Ended;
        } else {
            self.cpu_buffers.drain(out);
        }
        self.cpu_buffers.drain.threads.iter_mut().for_each(|all| all.describe(now_ns(), out));
        if let Some(cgroups) = &mut self.cgroups {
            cgroups.take_changes(began_ns, out);
            cgroups.catch_up(self.ticks_ns[1], out);
            while is_last && cgroups.is_behind() {
                cgroups.catch_up(self.ticks_ns[1], out);
            }
        }
        if is_last || began_ns >= self.reviewed_ns + REVIEW_NS {
            self.review(is_last, out);
            self.reviewed_ns = began_ns;
        }
        if !is_last && began_ns >= next_tick_ns {
            // A CPU that left and came back is noticed only after a whole tick with no record.
            self.cpu_buffers.follow_hotplug(self.ticks_ns[1], out)?;
            out.note(self.ticks_ns[1] - 1, &Note::Settled);
            self.ticks_ns = [began_ns, self.ticks_ns[0]];
        }
        Ok(())
    }

    /// Reads what changes with no sign.
    fn review(&mut self, is_last: bool, out: &mut Records) {
        let (drain, now_ns) = (&mut self.cpu_buffers.drain, now_ns());
        if let Some(cgroups) = &mut self.cgroups {
            cgroups.review(std::mem::take(&mut drain.new_cgroups), is_last, now_ns, out);
        }
        self.machine.iter_mut().for_each(|machine| machine.review(now_ns, out));
        drain.threads.iter_mut().for_each(|threads| threads.review(now_ns, out));
    }

    /// Sleeps until there is work or it is `until_ns`, and says whether the session is to end.
    fn wait(&self, until_ns: u64) -> Result<bool> {
        let process = self.awaited.as_ref().and_then(|awaited| awaited.fd.as_ref());
        let enders = [self.alarm.as_fd()].into_iter().chain(process.map(AsFd::as_fd));
        let others =
            self.cpu_buffers.rings().chain(self.cgroups.as_ref().and_then(Cgroups::changes));
        let mut fds: Vec<_> = enders
            .clone()
            .chain(others)
            .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN))
            .collect();
        let timeout = Timespec::try_from(Duration::from_nanos(until_ns.saturating_sub(now_ns())));
        match poll(&mut fds, timeout.ok().as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(cause) => return Err(Error::io("waiting for events", cause.into())),
        }
        let is_ready = fds[..enders.count()].iter().any(|fd| !fd.revents().is_empty());
        Ok(is_ready || self.awaited.as_ref().is_some_and(ExitWatch::has_ended_unseen))
    }

    /// The session as a source of batches, of which an empty one follows each tick. `each` sees
    /// every round first.
    pub fn follow(
        self,
        registry: &Registry,
        each: impl FnMut(&mut Self, &[u8]) + Send + 'static,
    ) -> Result<Box<dyn Source>> {
        let description = self.description.clone();
        let rounds = Rounds { session: self, round: Records::default(), taken: 0, each };
        Ok(Box::new(Strict(perf_writer::follow(
            "the running kernel",
            &description,
            rounds,
            registry,
        )?)))
    }
}

/// What holds for a whole recording, and the mark that its events may follow.
fn tell_constants(cpu_buffers: &CpuBuffers, out: &mut Records) {
    out.note(0, &Note::View(cpu_buffers.scope.view()));
    cpu_buffers.plan.symbols.iter().for_each(|symbol| out.update(0, symbol.clone()));
    out.note(0, &Note::Settled);
}

/// Only this shows how long a thread ran before its first switch, and after its last.
fn tell_presence(cpu_buffers: &CpuBuffers, time_ns: u64, out: &mut Records) {
    if cpu_buffers.plan.has_switches && cpu_buffers.scope.view() == View::Threads {
        out.update(time_ns, Update::Watching);
    }
}

/// A source of which damage can only mean that the session failed.
struct Strict(Box<dyn Source>);

impl Source for Strict {
    fn next_batch(&mut self) -> Result<Option<Batch>> {
        match self.0.next_batch()? {
            None if let Some(damage) = self.info().damage.pop() => {
                Err(Error::invalid(damage.path, damage.problem))
            }
            batch => Ok(batch.map(Batch::sorted)),
        }
    }

    fn decode_with(&mut self, decoder: Box<dyn Decode>) -> Option<Box<dyn Decode>> {
        self.0.decode_with(decoder)
    }

    fn info(&self) -> TraceInfo {
        self.0.info()
    }
}

struct Rounds<F> {
    session: Session,
    round: Records,
    taken: usize,
    each: F,
}

impl<F: FnMut(&mut Session, &[u8])> Read for Rounds<F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.taken == self.round.bytes.len() {
            self.taken = 0;
            if self.session.next_round(&mut self.round).map_err(io::Error::other)? {
                (self.each)(&mut self.session, &self.round.bytes);
            }
        }
        let length = (&self.round.bytes[self.taken..]).read(buffer)?;
        self.taken += length;
        Ok(length)
    }
}
