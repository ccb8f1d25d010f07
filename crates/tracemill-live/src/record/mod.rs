//! Recording to perf.data.

mod flight;

use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tracemill_analysis::sched::Stall;
use tracemill_formats::Output;
use tracemill_formats::perf_writer::{Description, Records, Writer};
use tracemill_model::filter::Subject;
use tracemill_model::{Error, Result};

pub use self::flight::Flight;
use crate::kernel::{cgroupfs, procfs};
use crate::session::{self, CaptureOptions, Counts, Session, Setup, Stopper, Target};

/// Room for the formats and for some events.
const MIN_LIMIT_BYTES: u64 = 64 << 10;
/// How long a command that outlasts the recording has to end by itself.
const GRACE: Duration = Duration::from_secs(2);

/// What to record, and where.
#[derive(Debug, Default)]
pub struct RecordOptions {
    /// The events and the subject. With `scheduling`, the whole machine is recorded whatever the
    /// target, since a subject's waits depend on what the others do.
    pub capture: CaptureOptions,
    /// A program to run as the subject. The recording ends with it, or else ends it.
    pub command: Option<Command>,
    /// Record the whole machine while that program runs.
    pub is_machine_wide: bool,
    /// The file; `-` is standard output.
    pub output: PathBuf,
    /// Compress, at this level of zstd.
    pub zstd_level: Option<i32>,
    /// End before the file passes this size. A flight recorder holds no more than this.
    pub max_bytes: Option<u64>,
    /// Hold only the latest events, in memory, and write them at the end.
    pub flight: Option<Flight>,
}

/// A recording in progress.
pub struct Recorder {
    session: SharedSession,
    stopper: Stopper,
    notices: Vec<String>,
    destination: Destination,
    child: Workload,
    subject: Subject,
    max_bytes: Option<u64>,
    flight: Option<Flight>,
    is_asked: Arc<AtomicBool>,
}

/// What a recording came to.
#[derive(Debug)]
#[non_exhaustive]
pub struct Recorded {
    /// Why it ended.
    pub ending: Ending,
    /// Whether a flight recorder held less of the past than asked, for want of room.
    pub is_short: bool,
    /// What the file holds.
    pub counts: Counts,
    /// The length of the file, or `None` if a flight recorder's trigger never came.
    pub bytes: Option<u64>,
    /// How the command ended, if it did so before the recording.
    pub status: Option<ExitStatus>,
}

/// Why a recording ended.
#[derive(Debug)]
#[non_exhaustive]
pub enum Ending {
    /// Its time was up, its subject ended, or it was stopped.
    Finished,
    /// The file reached its limit.
    Full,
    /// A thread of the subject stalled for as long as the trigger says.
    Triggered(Stall),
}

impl Recorder {
    /// Starts the events, and then any command. The file is not touched if that fails.
    pub fn start(mut options: RecordOptions) -> Result<Self> {
        let output = Output::checked(&options.output)?;
        if options.max_bytes.is_some_and(|bytes| bytes < MIN_LIMIT_BYTES) {
            return Err(Error::Usage("the size limit must be at least 64K".into()));
        }
        let mut subject = Subject::default();
        match &options.capture.target {
            Target::Machine => {}
            Target::Process(pid) => subject.pids.push(session::process(*pid)?),
            Target::Cgroup(wanted) => subject.cgroups.push(cgroupfs::required()?.resolve(wanted)?),
        }
        let is_command_subject =
            options.command.is_some() && subject.is_everyone() && !options.is_machine_wide;
        if options.capture.scheduling {
            options.capture.target = Target::Machine;
        }
        if let Some(command) = options.command.as_mut().filter(|_| output.is_standard()) {
            command.stdout(std::io::stderr());
        }
        let setup = Setup {
            command: options.command.as_mut(),
            is_command_only: is_command_subject && !options.capture.scheduling,
            may_probe: true,
            max_round: options.max_bytes.map_or(usize::MAX, |bytes| (bytes / 16) as usize),
            ..Setup::default()
        };
        let (mut session, child) = Session::start(&options.capture, setup)?;
        match (&child, subject.pids.first()) {
            (Some(child), _) if is_command_subject => subject.pids.push(child.id()),
            (None, Some(&pid)) => session.end_with(pid),
            _ => {}
        }
        if options.capture.scheduling && procfs::is_in_pid_namespace() {
            session.notices.push(
                "this is a pid namespace: the analyses will show the host's ids for threads, so \
                 choose them by --name or --cgroup"
                    .into(),
            );
        }
        let RecordOptions { max_bytes, flight, zstd_level, .. } = options;
        Ok(Self {
            stopper: session.stopper(),
            notices: std::mem::take(&mut session.notices),
            session: SharedSession(Arc::new(Mutex::new(Some(session)))),
            destination: Destination { output, zstd_level },
            child: Workload(child),
            subject,
            max_bytes,
            flight,
            is_asked: Arc::default(),
        })
    }

    /// The process or cgroup that was chosen, as an analysis of the file would choose it.
    pub fn subject(&self) -> &Subject {
        &self.subject
    }

    /// What this machine does not let the recording know, each with any remedy.
    pub fn notices(&self) -> &[String] {
        &self.notices
    }

    /// A function that ends the recording from any thread. A flight recorder then writes its file.
    pub fn finisher(&self) -> impl Fn() + Send + use<> {
        let (stopper, is_asked) = (self.stopper.clone(), self.is_asked.clone());
        move || {
            is_asked.store(true, Ordering::SeqCst);
            stopper.stop();
        }
    }

    /// A function for a program that is about to die without dropping the recorder, which may be
    /// stuck on its output. It closes the events and removes their kprobes, from any thread.
    pub fn abandoner(&self) -> impl Fn() + Send + use<> {
        let (stopper, session) = (self.stopper.clone(), Arc::downgrade(&self.session.0));
        move || {
            stopper.stop();
            session.upgrade().into_iter().for_each(|session| SharedSession(session).close());
        }
    }

    /// Records until the end.
    pub fn run(self) -> Result<Recorded> {
        let Self { session, destination, mut child, subject, max_bytes, flight, is_asked, .. } =
            self;
        let recorded = match flight {
            Some(flight) => flight.run(&session, &subject, max_bytes, &destination, &is_asked),
            None => stream(&session, max_bytes.unwrap_or(u64::MAX), &destination),
        };
        let status = child.0.as_mut().and_then(|child| child.try_wait().ok()?);
        session.close();
        Ok(Recorded { status, ..recorded? })
    }
}

/// A session that another thread can end. It is never locked while the output is being written.
struct SharedSession(Arc<Mutex<Option<Session>>>);

impl SharedSession {
    fn lock(&self) -> MutexGuard<'_, Option<Session>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn with<T>(&self, act: impl FnOnce(&mut Session) -> Result<T>) -> Result<T> {
        act(self.lock().as_mut().ok_or_else(abandoned)?)
    }

    /// When it returns, the session is gone, whichever thread has dropped it.
    fn close(&self) {
        *self.lock() = None;
    }
}

fn abandoned() -> Error {
    Error::Refused("the recording was abandoned".into())
}

struct Destination {
    output: Output,
    zstd_level: Option<i32>,
}

impl Destination {
    /// Writes all that precedes the events.
    fn begin(&self, description: &Description) -> Result<Writer> {
        let file = self.output.create()?;
        let writer = match self.output.is_stream() {
            true => Writer::to_pipe(file, description, self.zstd_level),
            false => Writer::to_file(file, description, self.zstd_level),
        };
        writer.map_err(|cause| self.output.error(cause))
    }
}

fn stream(session: &SharedSession, max_bytes: u64, destination: &Destination) -> Result<Recorded> {
    let description = session.with(|session| Ok(session.description.clone()))?;
    let (mut writer, output) = (destination.begin(&description)?, &destination.output);
    let mut round = Records::default();
    let (mut ending, mut counts) = (Ending::Finished, Counts::default());
    writer.limit_to(max_bytes);
    while let Some(so_far) =
        session.with(|of| Ok(of.next_round(&mut round)?.then(|| of.counts())))?
    {
        if !writer.write_round(&round.bytes).map_err(|cause| output.error_midway(cause))? {
            ending = Ending::Full;
            break;
        }
        counts = so_far;
    }
    let bytes = Some(writer.finish().map_err(|cause| output.error_midway(cause))?);
    Ok(Recorded { ending, is_short: false, counts, bytes, status: None })
}

/// The command, which is asked to end when the recorder does.
struct Workload(Option<Child>);

impl Drop for Workload {
    fn drop(&mut self) {
        let Some(child) = &mut self.0 else { return };
        let is_running = |child: &mut Child| matches!(child.try_wait(), Ok(None));
        if is_running(child) && kill_process(Pid::from_child(child), Signal::TERM).is_ok() {
            let start = Instant::now();
            while is_running(child) && start.elapsed() < GRACE {
                std::thread::sleep(Duration::from_millis(5));
            }
        }
    }
}
