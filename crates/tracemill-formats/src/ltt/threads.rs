//! Who is running, and what each thread is called. No event says either: they follow from the
//! switches, the state dump, forks and execs, once all channels are merged.

use tracemill_model::{ByteOrder, EventType, IdMap, Kind, PayloadInt, Update, until_nul};

/// The kernel keeps this much of a program's name.
const MAX_NAME_BYTES: usize = 15;
const UNKNOWN: u32 = u32::MAX;
/// A tid, and above it the thread's process.
type Ids = u64;

/// What the events of a type tell. A name is the offset of the place of its text.
pub enum Role {
    Switch { prev: PayloadInt, next: PayloadInt },
    Exists { tid: PayloadInt, pid: Option<PayloadInt>, name: usize },
    Fork { parent: PayloadInt, tid: PayloadInt, pid: PayloadInt },
    Exec { path: usize },
    Free { tid: PayloadInt },
}

#[derive(Default)]
pub struct Threads {
    cpus: Vec<Cpu>,
    /// The process of each thread.
    pids: IdMap<u32>,
}

#[derive(Clone, Copy)]
struct Cpu {
    running: Ids,
    /// The cycle up to which switches may be missing.
    blind_until: u64,
}

/// Whether an analysis of scheduling may need the events of a type.
pub fn bears_on_scheduling(event_type: &EventType) -> bool {
    const STEMS: [&str; 4] = ["sched_", "irq_e", "softirq_e", "process_"];
    let of_kernel = event_type.name.strip_prefix("kernel.").unwrap_or_default();
    STEMS.iter().any(|stem| of_kernel.starts_with(stem)) || Role::of(event_type).is_some()
}

impl Role {
    pub fn of(event_type: &EventType) -> Option<Self> {
        let int = |name| event_type.field(name)?.as_payload_int();
        let text = |name| {
            let field = event_type.field(name).filter(|field| matches!(field.kind, Kind::Text));
            Some(field?.offset as usize)
        };
        Some(match event_type.name.as_str() {
            "kernel.sched_schedule" => {
                Self::Switch { prev: int("prev_pid")?, next: int("next_pid")? }
            }
            "task_state.process_state" => {
                Self::Exists { tid: int("pid")?, pid: int("tgid"), name: text("name")? }
            }
            "kernel.process_fork" => Self::Fork {
                parent: int("parent_pid")?,
                tid: int("child_pid")?,
                pid: int("child_tgid")?,
            },
            "fs.exec" => Self::Exec { path: text("filename")? },
            "kernel.process_free" => Self::Free { tid: int("pid")? },
            _ => return None,
        })
    }
}

impl Threads {
    #[inline(always)]
    pub fn running(&self, cpu: u32) -> Ids {
        self.cpus.get(cpu as usize).map_or(Ids::MAX, |cpu| cpu.running)
    }

    pub fn lose(&mut self, cpu: u32, until: u64) {
        let cpu = self.cpu(cpu);
        *cpu = Cpu { running: Ids::MAX, blind_until: until.max(cpu.blind_until) };
    }

    /// Takes in the rewritten event whose payload is at `payload` of `block`. Gives who was running
    /// then, and any update.
    #[inline]
    pub fn follow(
        &mut self,
        role: &Role,
        cpu: u32,
        cycles: u64,
        block: &[u8],
        payload: usize,
    ) -> (Ids, Option<Update>) {
        let id = |field: &PayloadInt| field.read(&block[payload..]).map_or(UNKNOWN, |id| id as u32);
        let text = |at: usize| {
            let start = ByteOrder::Little.u32(block, payload + at).unwrap_or(0);
            until_nul(&block[start as usize..])
        };
        let running = self.running(cpu);
        let update = match role {
            Role::Switch { prev, next } => {
                let (prev, next) = (self.ids(id(prev)), self.ids(id(next)));
                let cpu = self.cpu(cpu);
                cpu.running = if cycles >= cpu.blind_until { next } else { Ids::MAX };
                return (prev, None);
            }
            Role::Exists { tid, pid, name } => {
                let (tid, pid) = (id(tid), pid.as_ref().map(id));
                pid.inspect(|&pid| self.pids.insert(tid, pid));
                (tid != 0).then(|| Update::Name { tid, pid, name: text(*name).into() })
            }
            Role::Fork { parent, tid, pid } => {
                let (parent_tid, tid, pid) = (id(parent), id(tid), id(pid));
                self.pids.insert(tid, pid);
                let parent_pid = self.pids.get(parent_tid).unwrap_or(parent_tid);
                Some(Update::Fork { tid, pid, parent_tid, parent_pid })
            }
            Role::Exec { path } => {
                let name = text(*path).rsplit(|&byte| byte == b'/').next().unwrap_or_default();
                let (tid, name) = (running as u32, name[..name.len().min(MAX_NAME_BYTES)].into());
                let pid = self.pids.get(tid);
                (tid != UNKNOWN && tid != 0).then_some(Update::Name { tid, pid, name })
            }
            Role::Free { tid } => {
                self.pids.remove(id(tid));
                None
            }
        };
        (running, update)
    }

    #[inline(always)]
    fn ids(&self, tid: u32) -> Ids {
        let pid = if tid == 0 { 0 } else { self.pids.get(tid).unwrap_or(UNKNOWN) };
        Ids::from(tid) | Ids::from(pid) << 32
    }

    #[inline(always)]
    fn cpu(&mut self, cpu: u32) -> &mut Cpu {
        if cpu as usize >= self.cpus.len() {
            self.cpus.resize(cpu as usize + 1, Cpu { running: Ids::MAX, blind_until: 0 });
        }
        &mut self.cpus[cpu as usize]
    }
}
