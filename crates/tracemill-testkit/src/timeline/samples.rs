//! What can happen at a moment. Each method writes what the kernel would, and remembers the effect.

use std::io::{Seek, Write};
use std::mem;

use super::Moment;
use super::machine::{Task, comm};
use crate::tracefs::Value::{self, Comm, Number, Text};
use crate::{Kernel, State, Tracepoint};

const FLAG_HARDIRQ: u8 = 0x08;
const FLAG_SOFTIRQ: u8 = 0x10;
const LOCAL_TIMER_VECTOR: u32 = 236;

impl<W: Write + Seek> Moment<'_, W> {
    /// `sched_switch`. `prev` is taken on trust, so a test can leave a switch out. Idle is tid 0.
    pub fn switch(mut self, prev: u32, state: State, next: u32) -> Self {
        let (prev, next) = (*self.task(prev), *self.task(next));
        let state = Number(self.recording.options.kernel.state_number(state));
        let ([prev_comm, prev_tid, prev_prio], [comm, tid, prio]) = (fields(&prev), fields(&next));
        let values = [prev_comm, prev_tid, prev_prio, state, comm, tid, prio];
        self.sample(Tracepoint::Switch, &prev, &values);
        self.recording.machine.cpus[self.cpu as usize].running = next.tid;
        self
    }

    /// `sched_waking` of a thread that last ran on this CPU.
    pub fn waking(self, tid: u32) -> Self {
        let cpu = self.cpu;
        self.waking_on(tid, cpu)
    }

    /// `sched_waking`, with any `target_cpu`.
    pub fn waking_on(self, tid: u32, target_cpu: u32) -> Self {
        self.wake(Tracepoint::Waking, tid, target_cpu)
    }

    /// `sched_wakeup` onto this CPU.
    pub fn wakeup(self, tid: u32) -> Self {
        let cpu = self.cpu;
        self.wakeup_on(tid, cpu)
    }

    /// `sched_wakeup` onto any CPU.
    pub fn wakeup_on(self, tid: u32, target_cpu: u32) -> Self {
        self.wake(Tracepoint::Wakeup, tid, target_cpu)
    }

    /// `sched_wakeup_new` onto this CPU.
    pub fn wakeup_new(self, tid: u32) -> Self {
        let cpu = self.cpu;
        self.wakeup_new_on(tid, cpu)
    }

    /// `sched_wakeup_new` onto any CPU.
    pub fn wakeup_new_on(self, tid: u32, target_cpu: u32) -> Self {
        self.wake(Tracepoint::WakeupNew, tid, target_cpu)
    }

    /// `sched_migrate_task`.
    pub fn migrate(mut self, tid: u32, from_cpu: u32, to_cpu: u32) -> Self {
        let [comm, tid, prio] = fields(self.task(tid));
        self.fire(Tracepoint::Migrate, &[comm, tid, prio, from_cpu.into(), to_cpu.into()])
    }

    /// FORK and `sched_process_fork` of a new process, with its parent's name and cgroup.
    pub fn fork(self, parent: u32, child: u32) -> Self {
        self.create(parent, child, child)
    }

    /// FORK and `sched_process_fork` of a new thread in its parent's process.
    pub fn fork_thread(mut self, parent: u32, child: u32) -> Self {
        let pid = self.task(parent).pid;
        self.create(parent, child, pid)
    }

    /// COMM and `sched_process_exec`. The thread takes the last part of `path` as its name.
    pub fn exec(mut self, tid: u32, path: &str) -> Self {
        self = self.set_name(tid, path.rsplit('/').next().unwrap_or(path), true);
        let task = *self.task(tid);
        self.sample(Tracepoint::Exec, &task, &[Text(path), tid.into(), tid.into()]);
        self
    }

    /// COMM, as after `prctl`.
    pub fn rename(self, tid: u32, name: &str) -> Self {
        self.set_name(tid, name, false)
    }

    /// `sched_process_exit` and EXIT. The thread runs on until its last switch.
    pub fn exit(mut self, tid: u32) -> Self {
        let task = *self.task(tid);
        self.sample(Tracepoint::Exit, &task, &fields(&task));
        self.exit_record(tid)
    }

    /// `sched_stat_runtime`.
    pub fn stat_runtime(mut self, tid: u32, runtime_ns: u64) -> Self {
        let [comm, tid, _] = fields(self.task(tid));
        let vruntime = Number(self.time_ns);
        self.fire(Tracepoint::StatRuntime, &[comm, tid, Number(runtime_ns), vruntime])
    }

    /// `irq_handler_entry`.
    pub fn irq_entry(self, irq: u32, name: &str) -> Self {
        self.enter(FLAG_HARDIRQ).fire(Tracepoint::IrqEntry, &[irq.into(), Text(name)])
    }

    /// `irq_handler_exit`.
    pub fn irq_exit(self, irq: u32) -> Self {
        let handled = Number(1);
        self.fire(Tracepoint::IrqExit, &[irq.into(), handled]).leave(FLAG_HARDIRQ)
    }

    /// `softirq_entry`.
    pub fn softirq_entry(self, vector: u32) -> Self {
        self.enter(FLAG_SOFTIRQ).fire(Tracepoint::SoftirqEntry, &[vector.into()])
    }

    /// `softirq_exit`.
    pub fn softirq_exit(self, vector: u32) -> Self {
        self.fire(Tracepoint::SoftirqExit, &[vector.into()]).leave(FLAG_SOFTIRQ)
    }

    /// `local_timer_entry`.
    pub fn local_timer_entry(self) -> Self {
        self.enter(FLAG_HARDIRQ).fire(Tracepoint::LocalTimerEntry, &[LOCAL_TIMER_VECTOR.into()])
    }

    /// `local_timer_exit`.
    pub fn local_timer_exit(self) -> Self {
        self.fire(Tracepoint::LocalTimerExit, &[LOCAL_TIMER_VECTOR.into()]).leave(FLAG_HARDIRQ)
    }

    /// `hrtimer_expire_entry`, with the addresses of the timer and of its callback.
    pub fn hrtimer_expire(self, hrtimer: u64, function: u64) -> Self {
        let now = Number(self.time_ns);
        self.fire(Tracepoint::HrtimerExpire, &[Number(hrtimer), now, Number(function)])
    }

    /// `cgroup_attach_task`, after a CGROUP record for each cgroup that is new.
    pub fn cgroup_attach(mut self, tid: u32, path: &str) -> Self {
        let id = self.recording.machine.cgroup_id(path);
        for (id, path) in mem::take(&mut self.recording.machine.new_cgroups) {
            if self.recording.options.cgroups {
                self = self.cgroup_record(id, &path);
            }
        }
        self.task(tid).cgroup_id = id;
        let name = String::from_utf8_lossy(self.task(tid).name()).into_owned();
        let level = path.split('/').filter(|part| !part.is_empty()).count() as u32;
        let values = [Number(0), level.into(), Number(id), tid.into(), Text(path), Text(&name)];
        self.fire(Tracepoint::CgroupAttach, &values)
    }

    /// A sample of the custom tracepoint `name`. `fields` follows the 8 common bytes.
    pub fn custom(mut self, name: &str, fields: &[u8]) -> Self {
        let (attr, current) = (self.attr_named(name), self.current());
        self.sample_with_fields(attr, &current, 1, |_, out| {
            out.raw(fields);
        });
        self
    }

    fn attr_named(&self, name: &str) -> usize {
        let found = self.recording.attrs.formats.iter().position(|format| format.name == name);
        found.unwrap_or_else(|| panic!("no tracepoint {name:?} is declared"))
    }

    fn fire(mut self, tracepoint: Tracepoint, values: &[Value]) -> Self {
        let current = self.current();
        self.sample(tracepoint, &current, values);
        self
    }

    fn wake(mut self, tracepoint: Tracepoint, tid: u32, target_cpu: u32) -> Self {
        let [comm, tid, prio] = fields(self.task(tid));
        let (success, target) = (Number(1), target_cpu.into());
        match self.recording.options.kernel {
            Kernel::V6_1 => self.fire(tracepoint, &[comm, tid, prio, target]),
            Kernel::Old => self.fire(tracepoint, &[comm, tid, prio, success, target]),
        }
    }

    fn create(mut self, parent: u32, tid: u32, pid: u32) -> Self {
        let parent = *self.task(parent);
        self.recording.machine.insert(Task { tid, pid, ..parent });
        self = self.fork_record(parent.tid, tid);
        let name = Comm(parent.comm);
        self.sample(Tracepoint::Fork, &parent, &[name, parent.tid.into(), name, tid.into()]);
        self
    }

    fn set_name(mut self, tid: u32, name: &str, exec: bool) -> Self {
        self.task(tid).comm = comm(name);
        self.comm_record(tid, name, exec)
    }

    fn enter(self, flag: u8) -> Self {
        self.recording.machine.cpus[self.cpu as usize].interrupt_flags |= flag;
        self
    }

    fn leave(self, flag: u8) -> Self {
        self.recording.machine.cpus[self.cpu as usize].interrupt_flags &= !flag;
        self
    }
}

/// The name, tid and priority with which scheduler tracepoints describe a thread.
fn fields(task: &Task) -> [Value<'static>; 3] {
    [Comm(task.comm), task.tid.into(), task.prio.into()]
}
