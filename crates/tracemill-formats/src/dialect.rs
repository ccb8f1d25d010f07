//! Declares an event type's dialect, with the tables of task states and softirqs that go with it.

use std::sync::Arc;

use tracemill_model::dialect::{Dialect, PrevState, State, TaskStates};
use tracemill_model::{EventType, Template};

/// Fields that mark the events of a trace.dat which have no dialect, so that no analysis follows
/// them: those that another instance recorded too, and the switches from threads that were not chosen.
pub const REPEAT: &str = "common_repeat";
pub const OUTSIDE: &str = "common_outside";
/// Linux keeps its pending softirqs in 32 bits.
const MAX_SOFTIRQS: i64 = 32;

#[derive(Debug)]
struct States {
    dialect: Dialect,
    /// What has the producer's letters for the states.
    template: Option<Arc<dyn Template>>,
}

/// `event_type` must have its fields and its template.
pub fn declare(event_type: &mut EventType, dialect: Dialect) {
    let template = event_type.template.clone();
    event_type.dialect = Some(dialect);
    if let Some(template) = event_type.field("vec").and(template.as_ref()) {
        event_type.softirq_names =
            (0..MAX_SOFTIRQS).map(|vec| template.label("vec", vec)).collect();
    }
    if event_type.field("prev_state").is_some() {
        event_type.task_states = Some(Arc::new(States { dialect, template }));
    }
}

impl TaskStates for States {
    fn get(&self, value: i64) -> PrevState {
        let letters = self.template.as_ref().and_then(|it| it.label("prev_state", value));
        let usual = PrevState::from(match self.dialect {
            Dialect::Linux | Dialect::Lttng => linux_state(value, letters.as_deref()),
            Dialect::Ltt => ltt_state(value),
            // RTEMS records no reason for a switch, only that a thread has terminated.
            Dialect::Rtems if value == 64 => State::Dead,
            Dialect::Rtems => State::Unknown,
        });
        let letter = letters.and_then(|it| it.bytes().next()).filter(u8::is_ascii_alphabetic);
        PrevState { letter: letter.unwrap_or(usual.letter), ..usual }
    }
}

/// The numbers change with the kernel, so this goes by the letters of its own `print fmt`.
fn linux_state(value: i64, letters: Option<&str>) -> State {
    match letters {
        _ if value == 0 => State::Runnable,
        Some(label) if label.starts_with('R') || label.ends_with('+') => State::Preempted,
        // Some 4.14 kernels store an index, and so print these impossible pairs for exits.
        Some("S|T" | "D|T") => State::Dead,
        Some(label) if label.contains(['X', 'Z', 'x']) => State::Dead,
        // `N` marks an idle kernel thread's sleep on kernels that have no `I`.
        Some(label) if label.contains('D') && !label.contains('N') => State::Uninterruptible,
        Some(_) => State::Sleeping,
        // With no letters, only the two lowest bits have always meant the same.
        None if value & 1 != 0 => State::Sleeping,
        None if value & 2 != 0 => State::Uninterruptible,
        None => State::Unknown,
    }
}

/// The bits of Linux 2.6, which has none for a preemption.
fn ltt_state(state: i64) -> State {
    const UNINTERRUPTIBLE: i64 = 2;
    const ZOMBIE_OR_DEAD: i64 = 16 | 32 | 64;
    match state {
        0 => State::Runnable,
        _ if state & ZOMBIE_OR_DEAD != 0 => State::Dead,
        _ if state & UNINTERRUPTIBLE != 0 => State::Uninterruptible,
        _ => State::Sleeping,
    }
}
