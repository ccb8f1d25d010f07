//! CPU quotas. A timer refills a cgroup's pool in each period, and each CPU draws slices from it.

use super::kernel::{Kernel, NEVER, PERIOD_TIMER, SLACK_TIMER};
use super::{MS, Quota, Throttle};

const SLICE_NS: i64 = 5 * MS as i64;
/// A CPU on which the cgroup has nothing more to run keeps this much, and returns the rest.
const KEPT_NS: i64 = MS as i64;
/// What is returned is handed to throttled CPUs after this long, unless a refill is near.
const SLACK_DELAY_NS: u64 = 5 * MS;
const NEAR_REFILL_NS: u64 = 2 * MS;

pub(super) struct Bandwidth {
    quota: Quota,
    pool_ns: i64,
    /// Whether nothing has been drawn in this period. The timer then stops at its end.
    is_idle: bool,
    period_timer_ns: u64,
    slack_timer_ns: u64,
    /// Where the period timer was started, and so fires.
    timer_cpu: usize,
    /// The CPUs on which it is throttled, in the order in which they were.
    throttled: Vec<usize>,
}

impl Bandwidth {
    pub fn new(quota: Quota) -> Self {
        Self {
            quota,
            pool_ns: quota.quota_ns as i64,
            is_idle: false,
            period_timer_ns: NEVER,
            slack_timer_ns: NEVER,
            timer_cpu: 0,
            throttled: Vec::new(),
        }
    }

    pub fn next_timer_ns(&self) -> u64 {
        self.period_timer_ns.min(self.slack_timer_ns)
    }

    /// Takes as much of `wanted_ns` as there is, and starts the period timer if it has stopped.
    fn draw(&mut self, wanted_ns: i64, cpu: usize, now_ns: u64) -> i64 {
        if self.period_timer_ns == NEVER {
            let Quota { period_ns, offset_ns, .. } = self.quota;
            self.period_timer_ns = (now_ns + 1 - offset_ns).next_multiple_of(period_ns) + offset_ns;
            self.timer_cpu = cpu;
        }
        let drawn_ns = wanted_ns.min(self.pool_ns);
        self.pool_ns -= drawn_ns;
        self.is_idle &= drawn_ns == 0;
        drawn_ns
    }
}

impl Kernel<'_> {
    /// Whether a quota stops, or would stop, `thread` on `cpu`.
    pub fn is_throttled(&self, thread: usize, cpu: usize) -> bool {
        let queues = &self.cpus[cpu].queues;
        self.threads[thread].groups.iter().any(|&it| queues[it].throttled_since_ns.is_some())
    }

    /// Charges `ran_ns` to `group` on `cpu`, and says whether it may go on.
    pub fn charge_runtime(&mut self, cpu: usize, group: usize, ran_ns: u64) -> bool {
        self.cpus[cpu].queues[group].runtime_remaining -= ran_ns as i64;
        self.top_up(cpu, group, SLICE_NS)
    }

    /// If `group` has no runtime on `cpu`, brings that towards `target_ns`. Says whether it has any.
    fn top_up(&mut self, cpu: usize, group: usize, target_ns: i64) -> bool {
        let Some(bandwidth) = &mut self.bandwidths[group] else { return true };
        let remaining = &mut self.cpus[cpu].queues[group].runtime_remaining;
        if *remaining <= 0 {
            *remaining += bandwidth.draw(target_ns - *remaining, cpu, self.now_ns);
        }
        *remaining > 0
    }

    /// Throttles those cgroups of a thread that have run out, as it is about to leave its CPU.
    pub fn throttle_exhausted(&mut self, thread: usize) {
        let cpu = self.threads[thread].cpu;
        for group in self.threads[thread].groups.clone() {
            if !self.top_up(cpu, group, 1) {
                self.throttle(cpu, group);
            }
        }
    }

    pub fn throttle(&mut self, cpu: usize, group: usize) {
        let since_ns = &mut self.cpus[cpu].queues[group].throttled_since_ns;
        if since_ns.is_none() {
            *since_ns = Some(self.now_ns);
            self.bandwidth(group).throttled.push(cpu);
        }
    }

    /// Returns the spare runtime of the cgroups that `thread` has left empty on its CPU.
    pub fn return_runtime(&mut self, thread: usize) {
        let (cpu, now_ns) = (self.threads[thread].cpu, self.now_ns);
        for group in self.threads[thread].groups.clone() {
            let spare_ns = self.cpus[cpu].queues[group].runtime_remaining - KEPT_NS;
            if spare_ns > 0 && self.bandwidths[group].is_some() && self.is_empty(cpu, group) {
                self.cpus[cpu].queues[group].runtime_remaining = KEPT_NS;
                let bandwidth = self.bandwidth(group);
                bandwidth.pool_ns += spare_ns;
                if bandwidth.pool_ns > SLICE_NS
                    && !bandwidth.throttled.is_empty()
                    && now_ns + SLACK_DELAY_NS + NEAR_REFILL_NS <= bandwidth.period_timer_ns
                {
                    bandwidth.slack_timer_ns =
                        bandwidth.slack_timer_ns.min(now_ns + SLACK_DELAY_NS);
                }
            }
        }
    }

    pub fn fire_timers(&mut self) {
        for group in 0..self.bandwidths.len() {
            let Some(Bandwidth { period_timer_ns, slack_timer_ns, timer_cpu, .. }) =
                self.bandwidths[group]
            else {
                continue;
            };
            let address = 0xffff_8880_0000_0000 + 0x1000 * group as u64;
            if period_timer_ns <= self.now_ns {
                self.fire(timer_cpu, address, PERIOD_TIMER);
                self.refill(group);
            }
            if slack_timer_ns <= self.now_ns {
                self.fire(timer_cpu, address + 0x40, SLACK_TIMER);
                self.bandwidth(group).slack_timer_ns = NEVER;
                if self.bandwidth(group).pool_ns > SLICE_NS {
                    self.distribute(group);
                }
            }
        }
    }

    fn refill(&mut self, group: usize) {
        let bandwidth = self.bandwidth(group);
        let is_throttled = !bandwidth.throttled.is_empty();
        bandwidth.pool_ns = bandwidth.quota.quota_ns as i64;
        bandwidth.period_timer_ns = match bandwidth.is_idle && !is_throttled {
            true => NEVER,
            false => bandwidth.period_timer_ns + bandwidth.quota.period_ns,
        };
        bandwidth.is_idle = !is_throttled;
        self.truth.cgroups[group].periods += 1;
        self.truth.cgroups[group].throttled_periods += u64::from(is_throttled);
        self.distribute(group);
    }

    /// Pays the debts of the throttled CPUs in turn, as far as the pool goes.
    fn distribute(&mut self, group: usize) {
        while let Some(&cpu) = self.bandwidth(group).throttled.first()
            && self.top_up(cpu, group, 1)
        {
            self.bandwidth(group).throttled.remove(0);
            self.truth.cgroups[group].throttled_ns += self.end_throttle(cpu, group);
            self.requeue(cpu, group);
        }
    }

    /// Puts the throttles that are still open in the truth.
    pub fn close_throttles(&mut self) {
        for group in 0..self.bandwidths.len() {
            (0..self.cpus.len()).for_each(|cpu| _ = self.end_throttle(cpu, group));
        }
    }

    /// Returns its length.
    fn end_throttle(&mut self, cpu: usize, cgroup: usize) -> u64 {
        let since_ns = self.cpus[cpu].queues[cgroup].throttled_since_ns.take();
        let Some(start_ns) = since_ns else { return 0 };
        self.truth.throttles.push(Throttle {
            cgroup,
            cpu: cpu as u32,
            start_ns,
            end_ns: self.now_ns,
        });
        self.now_ns - start_ns
    }

    fn bandwidth(&mut self, group: usize) -> &mut Bandwidth {
        self.bandwidths[group].as_mut().expect("the cgroup has a quota")
    }
}
