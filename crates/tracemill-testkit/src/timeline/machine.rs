//! What the recorded kernel would know, so that a test need not repeat it on every line.

use std::collections::HashMap;

const ROOT_CGROUP_ID: u64 = 1;

#[derive(Clone, Copy)]
pub(super) struct Task {
    pub tid: u32,
    pub pid: u32,
    pub comm: [u8; 16],
    pub prio: u32,
    pub cgroup_id: u64,
}

impl Task {
    /// A process of one thread, in the root cgroup.
    pub fn new(tid: u32, name: &str) -> Self {
        Self { tid, pid: tid, comm: comm(name), prio: 120, cgroup_id: ROOT_CGROUP_ID }
    }

    pub fn name(&self) -> &[u8] {
        self.comm.split(|&byte| byte == 0).next().unwrap_or_default()
    }
}

/// A name cut to 15 bytes, as the kernel cuts it.
pub(super) fn comm(name: &str) -> [u8; 16] {
    let mut comm = [0; 16];
    let len = name.len().min(15);
    comm[..len].copy_from_slice(&name.as_bytes()[..len]);
    comm
}

pub(super) struct Cpu {
    pub running: u32,
    /// The `common_flags` bits that say which kinds of interrupt it is in.
    pub interrupt_flags: u8,
    idle: Task,
}

pub(super) struct Machine {
    pub cpus: Vec<Cpu>,
    tasks: HashMap<u32, Task>,
    cgroup_ids: HashMap<String, u64>,
    /// Cgroups that no CGROUP record has named yet, parents first.
    pub new_cgroups: Vec<(u64, String)>,
}

impl Machine {
    pub fn new(cpus: u32) -> Self {
        let cpu = |cpu| Cpu {
            running: 0,
            interrupt_flags: 0,
            idle: Task::new(0, &format!("swapper/{cpu}")),
        };
        Self {
            cpus: (0..cpus).map(cpu).collect(),
            tasks: HashMap::new(),
            cgroup_ids: HashMap::from([("/".into(), ROOT_CGROUP_ID)]),
            new_cgroups: vec![(ROOT_CGROUP_ID, "/".into())],
        }
    }

    /// The thread `tid`, where 0 is the idle thread of `cpu`. One never declared is `task-TID`.
    pub fn task(&mut self, tid: u32, cpu: u32) -> &mut Task {
        match tid {
            0 => &mut self.cpus[cpu as usize].idle,
            _ => self.tasks.entry(tid).or_insert_with(|| Task::new(tid, &format!("task-{tid}"))),
        }
    }

    pub fn insert(&mut self, task: Task) {
        self.tasks.insert(task.tid, task);
    }

    /// The id of a cgroup, which is made, with its ancestors, on first use.
    pub fn cgroup_id(&mut self, path: &str) -> u64 {
        assert!(path.starts_with('/'), "the cgroup path {path:?} is not absolute");
        if let Some(&id) = self.cgroup_ids.get(path) {
            return id;
        }
        if let Some((parent, _)) = path.rsplit_once('/').filter(|(parent, _)| !parent.is_empty()) {
            self.cgroup_id(parent);
        }
        let id = ROOT_CGROUP_ID + self.cgroup_ids.len() as u64;
        self.cgroup_ids.insert(path.into(), id);
        self.new_cgroups.push((id, path.into()));
        id
    }
}
