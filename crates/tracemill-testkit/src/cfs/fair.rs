//! Who runs next: the strongest real-time thread, or else the least virtual runtime at each level.

use super::kernel::Kernel;
use super::{MS, Policy};

const NICE_0_WEIGHT: u64 = 1024;

/// What competes for a CPU within a cgroup.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Entity {
    Thread(usize),
    Group(usize),
}

/// One cgroup on one CPU: the kernel's `cfs_rq`, and the entity that stands for it in its parent.
#[derive(Clone, Default)]
pub(super) struct GroupQueue {
    vruntime: i64,
    min_vruntime: i64,
    /// What it has drawn from its quota and not yet used. Below 0, a debt.
    pub runtime_remaining: i64,
    pub throttled_since_ns: Option<u64>,
}

impl Kernel<'_> {
    fn root(&self) -> usize {
        self.host.cgroups.len()
    }

    /// The unit of the scheduler's tunables, which grow with the logarithm of the number of CPUs.
    fn granularity_ns(&self) -> u64 {
        u64::from(1 + self.host.cpus.min(8).ilog2()) * MS
    }

    fn latency_ns(&self) -> u64 {
        6 * self.granularity_ns()
    }

    /// The thread and each cgroup above it, each with its parent. Empty for a real-time thread.
    fn levels(&self, thread: usize) -> Vec<(Entity, usize)> {
        let groups = self.threads[thread].groups.iter().copied();
        let entities =
            [Entity::Thread(thread)].into_iter().chain(groups.clone().map(Entity::Group));
        let is_fair = matches!(self.host.tasks[thread].policy, Policy::Nice(_));
        entities.zip(groups.chain([self.root()])).filter(|_| is_fair).collect()
    }

    /// The children of `group` that could run on `cpu`.
    fn queued(&self, cpu: usize, group: usize) -> impl Iterator<Item = Entity> {
        self.children[group].iter().copied().filter(move |&child| self.is_on_queue(cpu, child))
    }

    pub fn is_empty(&self, cpu: usize, group: usize) -> bool {
        self.queued(cpu, group).next().is_none()
    }

    fn is_on_queue(&self, cpu: usize, entity: Entity) -> bool {
        match entity {
            Entity::Thread(it) => self.threads[it].is_queued && self.threads[it].cpu == cpu,
            Entity::Group(group) => {
                self.cpus[cpu].queues[group].throttled_since_ns.is_none()
                    && !self.is_empty(cpu, group)
            }
        }
    }

    fn vruntime(&self, cpu: usize, entity: Entity) -> i64 {
        match entity {
            Entity::Thread(thread) => self.threads[thread].vruntime,
            Entity::Group(group) => self.cpus[cpu].queues[group].vruntime,
        }
    }

    fn set_vruntime(&mut self, cpu: usize, entity: Entity, vruntime: i64) {
        match entity {
            Entity::Thread(thread) => self.threads[thread].vruntime = vruntime,
            Entity::Group(group) => self.cpus[cpu].queues[group].vruntime = vruntime,
        }
    }

    fn weight(&self, cpu: usize, entity: Entity) -> u64 {
        match entity {
            Entity::Thread(thread) => {
                let nice = self.host.tasks[thread].policy.prio() as i32 - 120;
                (NICE_0_WEIGHT as f64 / 1.25_f64.powi(nice)) as u64
            }
            // A cgroup's weight is shared among the CPUs on which it has runnable threads.
            Entity::Group(group) => {
                let all =
                    self.threads.iter().filter(|it| it.is_queued && it.groups.contains(&group));
                let (here, all) =
                    all.fold((0, 0), |(here, all), it| (here + u64::from(it.cpu == cpu), all + 1));
                let weight = self.host.cgroups[group].weight * NICE_0_WEIGHT / 100;
                (weight * here.max(1) / u64::max(all, 1)).max(2)
            }
        }
    }

    /// Who should run. The current thread keeps the CPU unless it is `lead_ns` ahead of another.
    pub fn pick(&self, cpu: usize, lead_ns: u64) -> Option<usize> {
        let curr = self.cpus[cpu].curr;
        let real_time = self.host.tasks.iter().enumerate().filter(|&(thread, task)| {
            matches!(task.policy, Policy::Fifo(_)) && self.is_on_queue(cpu, Entity::Thread(thread))
        });
        let rank =
            |&(thread, task): &(usize, &super::Task)| (task.policy.prio(), Some(thread) != curr);
        if let Some((thread, _)) = real_time.min_by_key(rank) {
            return Some(thread);
        }
        let is_current = |entity| match entity {
            Entity::Thread(thread) => Some(thread) == curr,
            Entity::Group(group) => curr.is_some_and(|it| self.threads[it].groups.contains(&group)),
        };
        let rank = |&entity: &Entity| {
            self.vruntime(cpu, entity) - if is_current(entity) { lead_ns as i64 } else { 0 }
        };
        let mut group = self.root();
        loop {
            match self.queued(cpu, group).min_by_key(rank)? {
                Entity::Thread(thread) => return Some(thread),
                Entity::Group(child) => group = child,
            }
        }
    }

    /// Charges the current thread and its cgroups for the time since they were last charged.
    pub fn update_curr(&mut self, cpu: usize) {
        let ran_ns = self.now_ns - std::mem::replace(&mut self.cpus[cpu].charged_ns, self.now_ns);
        let Some(curr) = self.cpus[cpu].curr else { return };
        for (entity, parent) in self.levels(curr) {
            let virtual_ns = ran_ns * NICE_0_WEIGHT / self.weight(cpu, entity);
            self.set_vruntime(cpu, entity, self.vruntime(cpu, entity) + virtual_ns as i64);
            let least = self.queued(cpu, parent).map(|child| self.vruntime(cpu, child)).min();
            let queue = &mut self.cpus[cpu].queues[parent];
            queue.min_vruntime = queue.min_vruntime.max(least.unwrap_or(0));
            if let Entity::Group(group) = entity {
                self.cpus[cpu].need_resched |= !self.charge_runtime(cpu, group, ran_ns);
            }
        }
    }

    /// Preempts the current thread once it has had its share of the latency.
    pub fn tick(&mut self, cpu: usize) {
        self.update_curr(cpu);
        let Some(curr) = self.cpus[cpu].curr else { return };
        let share = |slice_ns, (entity, parent)| {
            let all: u64 = self.queued(cpu, parent).map(|child| self.weight(cpu, child)).sum();
            slice_ns * self.weight(cpu, entity) / all.max(1)
        };
        let slice_ns = self.levels(curr).into_iter().fold(self.latency_ns(), share);
        let is_over = self.now_ns - self.cpus[cpu].picked_ns > slice_ns;
        self.cpus[cpu].need_resched |= is_over && self.pick(cpu, 0) != Some(curr);
    }

    /// Lets a thread that has just woken take the CPU, if it is far enough behind.
    pub fn check_preempt(&mut self, thread: usize) {
        let cpu = self.threads[thread].cpu;
        self.cpus[cpu].need_resched |= self.pick(cpu, self.granularity_ns()) == Some(thread);
    }

    pub fn enqueue(&mut self, thread: usize) {
        let cpu = self.threads[thread].cpu;
        self.update_curr(cpu);
        let mut joining = self.levels(thread);
        joining.retain(|&(entity, _)| !self.is_on_queue(cpu, entity));
        self.threads[thread].is_queued = true;
        for (entity, parent) in joining {
            self.place(cpu, entity, parent);
            if let Entity::Group(group) = entity
                && self.is_on_queue(cpu, entity)
                && !self.charge_runtime(cpu, group, 0)
            {
                self.throttle(cpu, group);
            }
        }
    }

    /// Puts a cgroup that is no longer throttled, and those above it, back on their queues.
    pub fn requeue(&mut self, cpu: usize, group: usize) {
        let parent = |child| self.children.iter().position(|of| of.contains(&Entity::Group(child)));
        let path: Vec<_> = std::iter::successors(Some(group), |&child| parent(child)).collect();
        for pair in path.windows(2) {
            self.place(cpu, Entity::Group(pair[0]), pair[1]);
        }
        // This preempts nobody: on a busy CPU, the cgroup waits for a tick.
        self.cpus[cpu].need_resched |= self.cpus[cpu].curr.is_none();
    }

    /// An entity that has been away gets a head start of half the latency at most.
    fn place(&mut self, cpu: usize, entity: Entity, parent: usize) {
        let least = self.cpus[cpu].queues[parent].min_vruntime - self.latency_ns() as i64 / 2;
        self.set_vruntime(cpu, entity, self.vruntime(cpu, entity).max(least));
    }

    pub fn dequeue(&mut self, thread: usize) {
        self.threads[thread].is_queued = false;
        self.return_runtime(thread);
    }

    /// Keeps a migrating thread as far ahead on its new queue as it was on its old one.
    pub fn move_vruntime(&mut self, thread: usize, from: usize, to: usize) {
        let group = self.threads[thread].groups.first().copied().unwrap_or(self.root());
        let [old, new] = [from, to].map(|cpu| self.cpus[cpu].queues[group].min_vruntime);
        self.threads[thread].vruntime += new - old;
    }
}
