//! The formats of `flame`.

pub mod folded;
pub mod pprof;
pub mod svg;

use std::borrow::Cow;

use tracemill::sched::explain::{OffCpuStack, SleepState};
use tracemill::sched::short_cgroup;

/// What a frame of a flame graph stands for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
    /// A cgroup or a thread.
    Owner,
    State(SleepState),
    User,
    Kernel,
}

/// The frames of `stack` from the bottom: its cgroup, its thread, its state, and its functions.
fn frames(stack: &OffCpuStack) -> impl DoubleEndedIterator<Item = (Kind, Cow<'_, str>)> {
    let state = match stack.state.on() {
        Some(on) => format!("[blocked {}]", on.phrase()),
        None => format!("[{}]", stack.state.name()),
    };
    let cgroup = stack.cgroup.as_deref().map(|path| (Kind::Owner, short_cgroup(path).into()));
    let own =
        [(Kind::Owner, stack.thread.as_str().into()), (Kind::State(stack.state), state.into())];
    let user = stack.frames.len() - stack.kernel_frames;
    let functions = stack.frames.iter().enumerate().map(move |(depth, name)| {
        (if depth < user { Kind::User } else { Kind::Kernel }, Cow::Borrowed(&**name))
    });
    cgroup.into_iter().chain(own).chain(functions)
}
