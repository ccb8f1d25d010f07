//! `prev_state`, whose numbers change with the kernel.

/// The kernel that a recording claims to come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kernel {
    /// Linux 6.1: preempted is 256, and 128 is `I`.
    V6_1,
    /// Linux 3.10: preempted is 1024, 128 is `K`, and wakeups have a `success` field.
    Old,
}

/// The state in which a thread leaves its CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// `R`.
    Runnable,
    /// `R+`.
    Preempted,
    /// `S`.
    Sleeping,
    /// `D`.
    Uninterruptible,
    /// `D|K` on the old kernel, `D` on the new.
    Killable,
    /// `I`, or `D` on the old kernel, which has no such state.
    Idle,
    /// `T`.
    Stopped,
    /// `Z`.
    Zombie,
    /// `X`, or `x` on the old kernel.
    Dead,
    /// This number, whatever the kernel.
    Raw(u64),
}

impl Kernel {
    pub(crate) fn release(self) -> &'static str {
        match self {
            Self::V6_1 => "6.1.0",
            Self::Old => "3.10.0",
        }
    }

    pub(crate) fn state_number(self, state: State) -> u64 {
        let (new, old) = match state {
            State::Runnable => (0, 0),
            State::Preempted => (256, 1024),
            State::Sleeping => (1, 1),
            State::Uninterruptible => (2, 2),
            State::Killable => (2, 130),
            State::Idle => (128, 2),
            State::Stopped => (4, 4),
            State::Zombie => (32, 16),
            State::Dead => (16, 64),
            State::Raw(number) => (number, number),
        };
        if self == Self::Old { old } else { new }
    }

    /// The two `print fmt` arguments that show the state: its letters, and the plus sign.
    pub(crate) fn state_arguments(self) -> String {
        let (letters, preempted) = match self {
            Self::V6_1 => {
                // The kernel leaves this sum unevaluated, so a reader has to work it out.
                let bits = [0, 1, 2, 4, 8, 16, 32, 64].map(|bit| format!("{bit:#010x}"));
                ("SDTtXZPI", format!("((({}) + 1) << 1)", bits.join(" | ")))
            }
            Self::Old => ("SDTtZXxKWP", "1024".into()),
        };
        let flags: Vec<_> = (letters.chars().enumerate())
            .map(|(bit, letter)| match self {
                Self::V6_1 => format!(r#"{{ {:#010x}, "{letter}" }}"#, 1 << bit),
                Self::Old => format!(r#"{{ {}, "{letter}" }}"#, 1 << bit),
            })
            .collect();
        let masked = format!("REC->prev_state & ({preempted} - 1)");
        format!(
            r#"({masked}) ? __print_flags({masked}, "|", {}) : "R", REC->prev_state & {preempted} ? "+" : """#,
            flags.join(", ")
        )
    }
}
