//! What to try next, once there is a verdict. A step must be one that the user can take, and that
//! would help: nobody can move a kernel thread, and no weight holds against a real-time one.

use tracemill_model::Policy;
use tracemill_model::filter::is_within;

use super::case::{Case, Holder, Thread};
use super::evidence::{MIN_NICE_GAP, MIN_STEAL};
use super::finding::{Advice, Culprits, MainCause, Target};
use crate::sched::causes::cause::{Cause, Share};
use crate::sched::causes::quota::Method;
use crate::sched::causes::thread_kind::ThreadKind;
use crate::sched::state::absence::Need;

/// A second cause is worth a mention from this share on.
const NOTABLE: f64 = 0.15;
const MAX_TARGETS: usize = 4;
/// More weight does little for a cgroup that has this many times its neighbour's.
const AMPLE_WEIGHT: u32 = 10;
/// A thread that waits this many times as long as it runs has next to no weight.
const IDLE_RATIO: u64 = 50;
/// The softirqs that run where a device interrupts. The others are the kernel's own housekeeping.
const DEVICE_SOFTIRQS: [&str; 6] = ["NET_RX", "NET_TX", "BLOCK", "IRQ_POLL", "TASKLET", "HI"];

type Steps<'a> = (Vec<Advice<'a>>, Option<(Advice<'a>, Option<f64>)>);

impl Advice<'_> {
    pub(super) fn against_interrupt(name: &str) -> Self {
        let softirq = name.strip_prefix("softirq ").unwrap_or_default();
        let is_device = name.starts_with("irq ") || DEVICE_SOFTIRQS.contains(&softirq);
        if is_device { Self::SteerInterrupts } else { Self::ProfileKernel }
    }
}

impl<'a> Case<'a> {
    pub fn advice(&self, main: &MainCause<'a>) -> Steps<'a> {
        let (top, causes) = (main.top, &self.victim.causes);
        // A service that uses up its quota in most periods would only be throttled for longer.
        let is_spent = |share: &&Share| {
            self.quota(share).is_some_and(|quota| 2 * quota.throttled_periods > quota.periods)
        };
        if let Some(quota) = causes.iter().find(is_spent) {
            let then = self.against(top, main).into_iter().find(|_| top.cause != Cause::Throttled);
            let quota = if top.cause == Cause::Throttled { top } else { quota };
            return (self.against(quota, main), then.map(|step| (step, None)));
        }
        let second =
            causes.iter().take(10).find(|it| it.cause != top.cause && it.cause.has_culprit());
        let then = second.filter(|second| self.share(second.ns) >= NOTABLE).and_then(|second| {
            let step = match second.cause {
                Cause::Throttled => self.against(second, main).into_iter().next(),
                // Nobody should be moved for the sake of a batch job.
                _ => self.move_away(second).filter(|_| !self.victim.always_runnable),
            };
            Some((step?, Some(self.share(second.ns))))
        });
        (self.against(top, main), then)
    }

    /// The steps against one culprit. There is at least one.
    fn against(&self, share: &'a Share, main: &MainCause<'a>) -> Vec<Advice<'a>> {
        let by = share.by.as_deref().unwrap_or_default();
        let (first, other) = match share.cause {
            Cause::Throttled => {
                let user = self.quota_user.filter(|user| user.quota == by);
                let limit =
                    user.map(|user| Advice::LimitNeighbour(vec![Target::Group(user.cgroup)]));
                (Advice::RaiseQuota(self.owner(share), by, self.quota(share)), limit)
            }
            Cause::Neighbour => return self.against_neighbour(share, main.culprits),
            Cause::Realtime => (
                self.move_away(share).unwrap_or_else(|| self.against_holder(share)),
                self.widen_affinity(),
            ),
            Cause::RtThrottled => (Advice::RaiseRtLimit { is_deadline: main.is_deadline }, None),
            Cause::Own => {
                let more = self.widen_affinity().unwrap_or(Advice::AddCpus);
                match self.favour(share) {
                    Some((step, true)) => (step, Some(more)),
                    _ => (more, None),
                }
            }
            Cause::Interrupt => (Advice::against_interrupt(by), None),
            _ => match self.steal() {
                Some((_, MIN_STEAL..)) => (Advice::ReduceSteal, None),
                _ if main.hides_interrupts => {
                    (Advice::RecordInterrupts(self.coverage.remedy_for(Need::Interrupts)), None)
                }
                steal => (Advice::LimitIdleStates { knows_steal: steal.is_some() }, None),
            },
        };
        [first].into_iter().chain(other).collect()
    }

    fn against_neighbour(&self, share: &'a Share, culprits: Culprits) -> Vec<Advice<'a>> {
        let on_neighbour = match self.move_away(share) {
            _ if culprits == Culprits::Many => Advice::SpreadLoad,
            Some(step) => step,
            None => self.against_holder(share),
        };
        let (favour, is_main_reason) = self.favour(share).unzip();
        // A batch job that gets most of its CPU has no claim on anyone else's.
        let time = self.severity.time;
        if self.victim.always_runnable && time.running_ns > time.waiting_ns {
            return vec![self.widen_affinity().unwrap_or(Advice::AddCpus)];
        }
        let (widen, on_neighbour) = (self.widen_affinity(), Some(on_neighbour));
        let steps = match (is_main_reason, self.affinity()) {
            (Some(true), _) => [favour, widen, on_neighbour],
            (_, Some(_)) => [widen, on_neighbour, favour],
            _ => [on_neighbour, favour, widen],
        };
        steps.into_iter().flatten().collect()
    }

    /// Moving the culprit of `share`, and those that cause about as much, if it can be moved.
    fn move_away(&self, share: &'a Share) -> Option<Advice<'a>> {
        let mut targets = self.targets(share)?;
        let is_alike =
            |it: &&Share| it.cause == share.cause && it.by != share.by && it.ns >= share.ns / 2;
        let others = self.victim.causes.iter().filter(is_alike).filter_map(|it| self.targets(it));
        targets.extend(others.flatten());
        targets.truncate(MAX_TARGETS);
        Some(match share.cause {
            Cause::Realtime => Advice::MoveRealtime(targets),
            _ => Advice::LimitNeighbour(targets),
        })
    }

    /// What to move of the culprit of `share`, if most of its time is that of another program's.
    fn targets(&self, share: &'a Share) -> Option<Vec<Target<'a>>> {
        let all = self.holders_of(share);
        let movable =
            all.clone().filter(|it| it.thread.kind == ThreadKind::Program && !it.is_sibling);
        let time_ns = |holder: &Holder<'_>| holder.ns as f64;
        (2.0 * movable.clone().map(time_ns).sum::<f64>() > all.map(time_ns).sum()).then_some(())?;
        let by = share.by.as_deref()?;
        // A policy is a thread's. Threads are also named where their cgroup has the victim too.
        let is_shared = by == "/" || self.cgroups.iter().flatten().any(|&own| is_within(own, by));
        let named = movable.enumerate().filter(|&(rank, it)| rank == 0 || it.ns >= share.ns / 10);
        Some(match is_shared || share.cause == Cause::Realtime {
            true => named.map(|(_, it)| Target::Thread(it.thread.name)).collect(),
            false if self.cgroups.is_none() && self.holders_of(share).count() > 1 => {
                vec![Target::Process(by)]
            }
            false => vec![Target::Group(by)],
        })
    }

    /// The step against threads that cannot be moved.
    fn against_holder(&self, share: &Share) -> Advice<'a> {
        let holder = self
            .holders_of(share)
            .find(|it| it.thread.kind != ThreadKind::Program || it.is_sibling);
        let Some(Holder { thread, .. }) = holder else { return Advice::SpreadLoad };
        let is_named =
            |starts: &[&str]| starts.iter().any(|it| thread.name.starts_with(it.as_bytes()));
        match thread.kind {
            ThreadKind::Program if share.cause == Cause::Realtime => {
                Advice::MoveRealtime(vec![Target::Thread(thread.name)])
            }
            ThreadKind::Program => Advice::AddCpus,
            ThreadKind::Recorder => Advice::MoveRecorder,
            ThreadKind::Kernel if is_named(&["irq/", "napi/"]) => Advice::SteerInterrupts,
            ThreadKind::Kernel if is_named(&["kswapd"]) => Advice::AddMemory,
            ThreadKind::Kernel if is_named(&["kcompactd", "khugepaged"]) => {
                Advice::ReduceCompaction
            }
            ThreadKind::Kernel => Advice::ProfileKernel,
        }
    }

    /// How to give the victim more of a contended CPU, and whether it has been given little.
    fn favour(&self, neighbour: &'a Share) -> Option<(Advice<'a>, bool)> {
        // A sched_ext scheduler need not heed weights or nice values.
        let thread = self.thread.filter(|it| {
            it.kind != ThreadKind::Kernel
                && !it.is_realtime()
                && self.throttles.method != Method::None
        })?;
        let subject = &self.victim.subject;
        if let Some(rivals) = self.rivals(neighbour) {
            let weight = |path| self.settings(path)?.weight;
            let weights = weight(rivals.own).zip(rivals.other.and_then(weight));
            let is_idle = self.settings(rivals.own).is_some_and(|it| it.idle == Some(true));
            let is_ample = weights.is_some_and(|(own, other)| own / AMPLE_WEIGHT >= other.max(1));
            let is_low = weights.is_some_and(|(own, other)| own <= other / 2);
            return match is_idle {
                true => Some((Advice::ClearCpuIdle(rivals.own), true)),
                false => (!is_ample).then_some((Advice::RaiseWeight(rivals.own), is_low)),
            };
        }
        let holder = self.holders_of(neighbour).next();
        let own = if neighbour.cause == Cause::Own {
            Target::Thread(thread.name)
        } else {
            Target::Group(subject)
        };
        let is_idle = |it: &Thread<'_>| it.params.is_some_and(|it| it.policy == Policy::Idle);
        let others = holder.and_then(|it| it.thread.nice()).unwrap_or(0);
        let time = self.severity.time;
        let is_apart = self.cgroups.is_none() && holder.is_none_or(|it| !it.is_sibling);
        // Nice values count only within a cgroup. Each step of them is a factor of 1.25 in weight.
        let gets_more = |nice: i16| {
            self.share_of_time(time.running_ns) > 4.0 / (1.0 + 1.25f64.powi((nice - others).into()))
        };
        let may_be_idle = thread.params.is_none() && time.running_ns < time.waiting_ns / IDLE_RATIO;
        Some(match thread.nice().unwrap_or(0) {
            nice if is_apart && nice > others && gets_more(nice) => {
                (Advice::RaiseUnknownWeight(subject, false), false)
            }
            _ if is_idle(&thread) && !holder.is_some_and(|it| is_idle(&it.thread)) => {
                (Advice::ChangePolicy(own), true)
            }
            nice if nice > 0 && nice >= others + MIN_NICE_GAP => {
                (Advice::LowerNice(own, nice), true)
            }
            nice if nice == -20 || nice + 2 * MIN_NICE_GAP <= others => return None,
            _ if is_apart => (Advice::RaiseUnknownWeight(subject, may_be_idle), false),
            _ => (Advice::RaisePriority(subject), false),
        })
    }

    /// If it waited for some CPUs while others were idle, and is confined to those or may be.
    fn widen_affinity(&self) -> Option<Advice<'a>> {
        let thread = self.thread.filter(|thread| thread.kind != ThreadKind::Kernel)?;
        let is_confined = match thread.params {
            Some(_) => self.affinity().is_some(),
            None => self.has_all_cpus && 2 * self.cpus.len() <= self.machine_cpus,
        };
        (is_confined && self.idle_elsewhere().is_some())
            .then(|| Advice::WidenAffinity(self.cpuset()))
    }
}
