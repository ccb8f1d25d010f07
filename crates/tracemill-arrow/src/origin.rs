//! The two columns that tell one recording of a fleet from another.

use tracemill::{Trace, TraceInfo, View};

/// What to put in the columns `host` and `trace`, where the trace's own will not do.
#[derive(Clone, Debug, Default)]
pub struct Labels {
    /// In place of the host name that the trace has, if it has one.
    pub host: Option<String>,
    /// In place of its path. If there are several traces, each gets its index after a `#`.
    pub trace: Option<String>,
}

/// Where a row comes from.
#[derive(Clone, Debug)]
pub struct Origin {
    /// The machine. If that is unknown it is empty, since a join would drop the rows of a null.
    pub host: String,
    /// The recording.
    pub trace: String,
    /// Whether it is what a program says of itself, and so has pauses but no waits.
    pub is_program: bool,
}

impl Labels {
    /// The origin of each of the traces that are merged in `trace`.
    pub fn origins(&self, trace: &Trace) -> Vec<Origin> {
        // A program is taken to have run on the machine whose kernel was recorded with it.
        let kernels = trace.infos().iter().filter(|info| !is_program(info));
        let mut hosts = kernels.map(|info| info.machine.host.as_ref());
        let beside = hosts.next().filter(|&first| hosts.all(|host| host == first)).flatten();
        let origin = |(index, info): (usize, &TraceInfo)| Origin {
            host: (self.host.as_ref().or(info.machine.host.as_ref()))
                .or(beside.filter(|_| is_program(info)))
                .cloned()
                .unwrap_or_default(),
            trace: match &self.trace {
                Some(label) if trace.infos().len() > 1 => format!("{label}#{index}"),
                Some(label) => label.clone(),
                None => info.path.clone(),
            },
            is_program: is_program(info),
        };
        trace.infos().iter().enumerate().map(origin).collect()
    }
}

fn is_program(info: &TraceInfo) -> bool {
    info.view == View::Program
}
