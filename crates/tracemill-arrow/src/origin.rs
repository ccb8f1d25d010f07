//! The two columns that tell one recording of a fleet from another.

use tracemill::Trace;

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
    /// The machine, if it is known.
    pub host: Option<String>,
    /// The recording.
    pub trace: String,
    /// Whether it is what a program says of itself, and so has pauses but no waits.
    pub is_program: bool,
}

impl Labels {
    /// The origin of each of the traces that are merged in `trace`.
    pub fn origins(&self, trace: &Trace) -> Vec<Origin> {
        let origin = |(index, info): (usize, &tracemill::TraceInfo)| Origin {
            host: self.host.clone().or_else(|| info.machine.host.clone()),
            trace: match &self.trace {
                Some(label) if trace.infos().len() > 1 => format!("{label}#{index}"),
                Some(label) => label.clone(),
                None => info.path.clone(),
            },
            is_program: info.view == tracemill::View::Program,
        };
        trace.infos().iter().enumerate().map(origin).collect()
    }
}
