//! Why a request could not be carried out.

use std::io;

/// The result of reading or analysing a trace.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure that leaves nothing to show. Damage that leaves part of a trace readable is no
/// error: it is listed in [`TraceInfo::damage`](crate::TraceInfo::damage).
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The operating system refused to read a file.
    #[error("{path}: {cause}")]
    Io {
        /// The file, as the user named it.
        path: String,
        /// What the system said.
        cause: io::Error,
    },
    /// A file is not what it should be.
    #[error("{path}: {problem}")]
    Invalid {
        /// The file, as the user named it.
        path: String,
        /// The place, the cause and any remedy.
        problem: String,
    },
    /// The output could not be written.
    #[error("cannot write the output: {0}")]
    Output(io::Error),
    /// A filter or another argument is malformed, whatever the trace holds.
    #[error("{0}")]
    Usage(String),
    /// The running kernel will not do what was asked. The text says why, and what would help.
    #[error("{0}")]
    Refused(String),
    /// The traces cannot answer the request. The text says why, and what would.
    #[error("{0}")]
    Unanswerable(String),
    /// The caller asked for the reading to [stop](crate::Trace::stop_on).
    #[error("the reading was stopped")]
    Stopped,
}

#[doc(hidden)]
impl Error {
    /// An [`Error::Io`] about `path`.
    pub fn io(path: impl ToString, cause: io::Error) -> Self {
        Self::Io { path: path.to_string(), cause }
    }

    /// An [`Error::Invalid`] about `path`.
    pub fn invalid(path: impl ToString, problem: impl ToString) -> Self {
        Self::Invalid { path: path.to_string(), problem: problem.to_string() }
    }
}
