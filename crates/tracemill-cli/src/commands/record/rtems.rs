//! Saving the records of a running RTEMS target, which works on every system.

use std::path::Path;

use tracemill::output::Output;
use tracemill::rtems::{Target, Until};
use tracemill::words::counted;
use tracemill::{Damage, Result, Summary, TraceInfo};

use super::{Flags, say_next};
use crate::outcome::{Outcome, say};
use crate::stop;

pub fn run(address: &str, flags: &Flags, outcome: &mut Outcome) -> Result<()> {
    let path = flags.output.as_deref().unwrap_or(Path::new("rtems.bin"));
    let output = Output::checked(path)?;
    let until = Until { duration: flags.duration, bytes: flags.max_size, flag: stop::on_signal() };
    let (target, mut file) = (Target::connect(address, until)?, output.create()?);
    say(format!("recording {address}{}", flags.duration.map_or(" until Ctrl-C", |_| "")));
    let (bytes, problem) = target.save(&mut file).map_err(|cause| output.error_midway(cause))?;
    let damage = problem.map(|problem| Damage { path: address.into(), offset: bytes, problem });
    outcome.note(TraceInfo { damage: damage.into_iter().collect(), ..TraceInfo::default() });
    let bytes = counted(bytes, "byte");
    if output.is_stream() {
        say(format!("wrote {bytes}"));
    } else {
        let Summary { events, losses, .. } = Summary::of(&mut tracemill::open(path)?)?;
        say(format!("wrote {}: {}, {losses}, {bytes}", path.display(), counted(events, "event")));
        say_next("sched top", path, "");
    }
    Ok(())
}
