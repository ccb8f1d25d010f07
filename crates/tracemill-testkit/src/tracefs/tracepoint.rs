//! The tracepoints that the writer knows, with their fields and `print fmt`.

use super::Kernel;
use super::format::Type::{self, Comm, Int, Long, Pid, Pointer, S64, Text, U64, Unsigned};

/// A tracepoint that [`Moment`](crate::Moment) has a method for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tracepoint {
    /// `sched:sched_switch`.
    Switch,
    /// `sched:sched_waking`.
    Waking,
    /// `sched:sched_wakeup`.
    Wakeup,
    /// `sched:sched_wakeup_new`.
    WakeupNew,
    /// `sched:sched_migrate_task`.
    Migrate,
    /// `sched:sched_process_fork`.
    Fork,
    /// `sched:sched_process_exec`.
    Exec,
    /// `sched:sched_process_exit`.
    Exit,
    /// `sched:sched_stat_runtime`.
    StatRuntime,
    /// `irq:irq_handler_entry`.
    IrqEntry,
    /// `irq:irq_handler_exit`.
    IrqExit,
    /// `irq:softirq_entry`.
    SoftirqEntry,
    /// `irq:softirq_exit`.
    SoftirqExit,
    /// `irq_vectors:local_timer_entry`.
    LocalTimerEntry,
    /// `irq_vectors:local_timer_exit`.
    LocalTimerExit,
    /// `timer:hrtimer_expire_entry`.
    HrtimerExpire,
    /// `cgroup:cgroup_attach_task`.
    CgroupAttach,
}

impl Tracepoint {
    /// All of them, in the order of their ids.
    pub const ALL: [Self; 17] = [
        Self::Switch,
        Self::Waking,
        Self::Wakeup,
        Self::WakeupNew,
        Self::Migrate,
        Self::Fork,
        Self::Exec,
        Self::Exit,
        Self::StatRuntime,
        Self::IrqEntry,
        Self::IrqExit,
        Self::SoftirqEntry,
        Self::SoftirqExit,
        Self::LocalTimerEntry,
        Self::LocalTimerExit,
        Self::HrtimerExpire,
        Self::CgroupAttach,
    ];

    /// Those of them that `perf sched record` takes. It has no `sched_wakeup`.
    pub const PERF_SCHED: [Self; 6] =
        [Self::Switch, Self::StatRuntime, Self::Fork, Self::WakeupNew, Self::Migrate, Self::Waking];

    /// The system and the name within it.
    pub(super) fn name(self) -> (&'static str, &'static str) {
        match self {
            Self::Switch => ("sched", "sched_switch"),
            Self::Waking => ("sched", "sched_waking"),
            Self::Wakeup => ("sched", "sched_wakeup"),
            Self::WakeupNew => ("sched", "sched_wakeup_new"),
            Self::Migrate => ("sched", "sched_migrate_task"),
            Self::Fork => ("sched", "sched_process_fork"),
            Self::Exec => ("sched", "sched_process_exec"),
            Self::Exit => ("sched", "sched_process_exit"),
            Self::StatRuntime => ("sched", "sched_stat_runtime"),
            Self::IrqEntry => ("irq", "irq_handler_entry"),
            Self::IrqExit => ("irq", "irq_handler_exit"),
            Self::SoftirqEntry => ("irq", "softirq_entry"),
            Self::SoftirqExit => ("irq", "softirq_exit"),
            Self::LocalTimerEntry => ("irq_vectors", "local_timer_entry"),
            Self::LocalTimerExit => ("irq_vectors", "local_timer_exit"),
            Self::HrtimerExpire => ("timer", "hrtimer_expire_entry"),
            Self::CgroupAttach => ("cgroup", "cgroup_attach_task"),
        }
    }

    /// The fields after the common ones.
    #[rustfmt::skip]
    pub(super) fn fields(self, kernel: Kernel) -> &'static [(Type, &'static str)] {
        match self {
            Self::Switch => &[
                (Comm, "prev_comm"), (Pid, "prev_pid"), (Int, "prev_prio"), (Long, "prev_state"),
                (Comm, "next_comm"), (Pid, "next_pid"), (Int, "next_prio"),
            ],
            Self::Waking | Self::Wakeup | Self::WakeupNew => match kernel {
                Kernel::V6_1 => &[(Comm, "comm"), (Pid, "pid"), (Int, "prio"), (Int, "target_cpu")],
                Kernel::Old => &[
                    (Comm, "comm"), (Pid, "pid"), (Int, "prio"), (Int, "success"),
                    (Int, "target_cpu"),
                ],
            },
            Self::Migrate => &[
                (Comm, "comm"), (Pid, "pid"), (Int, "prio"), (Int, "orig_cpu"), (Int, "dest_cpu"),
            ],
            Self::Fork => &[
                (Comm, "parent_comm"), (Pid, "parent_pid"),
                (Comm, "child_comm"), (Pid, "child_pid"),
            ],
            Self::Exec => &[(Text, "filename"), (Pid, "pid"), (Pid, "old_pid")],
            Self::Exit => &[(Comm, "comm"), (Pid, "pid"), (Int, "prio")],
            Self::StatRuntime => &[
                (Comm, "comm"), (Pid, "pid"), (U64, "runtime"), (U64, "vruntime"),
            ],
            Self::IrqEntry => &[(Int, "irq"), (Text, "name")],
            Self::IrqExit => &[(Int, "irq"), (Int, "ret")],
            Self::SoftirqEntry | Self::SoftirqExit => &[(Unsigned, "vec")],
            Self::LocalTimerEntry | Self::LocalTimerExit => &[(Int, "vector")],
            Self::HrtimerExpire => &[(Pointer, "hrtimer"), (S64, "now"), (Pointer, "function")],
            Self::CgroupAttach => &[
                (Int, "dst_root"), (Int, "dst_level"), (U64, "dst_id"), (Int, "pid"),
                (Text, "dst_path"), (Text, "comm"),
            ],
        }
    }

    pub(super) fn print_fmt(self, kernel: Kernel) -> String {
        const TASK: &str = "REC->comm, REC->pid, REC->prio";
        let (template, arguments) = match self {
            Self::Switch => (
                "prev_comm=%s prev_pid=%d prev_prio=%d prev_state=%s%s ==> \
                 next_comm=%s next_pid=%d next_prio=%d",
                format!(
                    "REC->prev_comm, REC->prev_pid, REC->prev_prio, {}, \
                     REC->next_comm, REC->next_pid, REC->next_prio",
                    kernel.state_arguments()
                ),
            ),
            Self::Waking | Self::Wakeup | Self::WakeupNew => match kernel {
                Kernel::V6_1 => {
                    ("comm=%s pid=%d prio=%d target_cpu=%03d", format!("{TASK}, REC->target_cpu"))
                }
                Kernel::Old => (
                    "comm=%s pid=%d prio=%d success=%d target_cpu=%03d",
                    format!("{TASK}, REC->success, REC->target_cpu"),
                ),
            },
            Self::Migrate => (
                "comm=%s pid=%d prio=%d orig_cpu=%d dest_cpu=%d",
                format!("{TASK}, REC->orig_cpu, REC->dest_cpu"),
            ),
            Self::Fork => (
                "comm=%s pid=%d child_comm=%s child_pid=%d",
                "REC->parent_comm, REC->parent_pid, REC->child_comm, REC->child_pid".into(),
            ),
            Self::Exec => (
                "filename=%s pid=%d old_pid=%d",
                "__get_str(filename), REC->pid, REC->old_pid".into(),
            ),
            Self::Exit => ("comm=%s pid=%d prio=%d", TASK.into()),
            Self::StatRuntime => (
                "comm=%s pid=%d runtime=%Lu [ns] vruntime=%Lu [ns]",
                "REC->comm, REC->pid, (unsigned long long)REC->runtime, \
                 (unsigned long long)REC->vruntime"
                    .into(),
            ),
            Self::IrqEntry => ("irq=%d name=%s", "REC->irq, __get_str(name)".into()),
            Self::IrqExit => {
                ("irq=%d ret=%s", r#"REC->irq, REC->ret ? "handled" : "unhandled""#.into())
            }
            Self::SoftirqEntry | Self::SoftirqExit => (
                "vec=%u [action=%s]",
                format!("REC->vec, __print_symbolic(REC->vec, {})", softirq_symbols()),
            ),
            Self::LocalTimerEntry | Self::LocalTimerExit => ("vector=%d", "REC->vector".into()),
            Self::HrtimerExpire => (
                "hrtimer=%p function=%ps now=%llu",
                "REC->hrtimer, REC->function, (unsigned long long) REC->now".into(),
            ),
            Self::CgroupAttach => (
                "dst_root=%d dst_id=%llu dst_level=%d dst_path=%s pid=%d comm=%s",
                "REC->dst_root, REC->dst_id, REC->dst_level, __get_str(dst_path), REC->pid, \
                 __get_str(comm)"
                    .into(),
            ),
        };
        format!(r#""{template}", {arguments}"#)
    }
}

fn softirq_symbols() -> String {
    let names = "HI TIMER NET_TX NET_RX BLOCK IRQ_POLL TASKLET SCHED HRTIMER RCU".split(' ');
    let symbols = names.enumerate().map(|(vector, name)| format!(r#"{{ {vector}, "{name}" }}"#));
    symbols.collect::<Vec<_>>().join(", ")
}
