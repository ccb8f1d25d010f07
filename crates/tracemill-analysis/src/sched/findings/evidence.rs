//! The facts that are given for a verdict.

use tracemill_model::Policy;
use tracemill_model::filter::ancestors;

use super::case::Case;
use super::finding::{Evidence, Held, UnknownCpu};
use crate::sched::causes::cause::{Cause, Share};
use crate::sched::causes::quota::Method;
use crate::sched::state::absence::Need;

/// Nice values that are this far apart differ threefold in weight.
pub(super) const MIN_NICE_GAP: i16 = 5;
/// From this share of a CPU on, a hypervisor's taking it is worth a mention.
pub(super) const MIN_STEAL: f64 = 0.1;
/// So is waiting with no cause.
const MIN_UNKNOWN: f64 = 0.1;

impl<'a> Case<'a> {
    pub fn evidence(&self, top: &'a Share) -> Vec<Evidence<'a>> {
        let mut evidence = self.quotas();
        let is_limit = matches!(top.cause, Cause::Throttled | Cause::RtThrottled);
        evidence.push(match self.victim.held_by.first() {
            Some(held) if is_limit => {
                let is_same = |it: &&Share| (it.cause, &it.by) == (held.cause, &held.by);
                let caused = self.victim.causes.iter().find(is_same).map_or(0, |share| share.ns);
                let is_innocent = held.cause.has_culprit() && caused < held.ns / 2;
                Evidence::Held(
                    Held(held, self.share(held.ns)),
                    is_innocent.then(|| self.share(caused)),
                )
            }
            _ => Evidence::Held(Held(top, self.share(top.ns)), None),
        });
        evidence.extend(self.priorities(top));
        if self.victim.quotas.is_empty() && top.cause.may_be_throttling(false) {
            evidence.push(match self.throttles.method {
                Method::None => Evidence::SchedExt(self.context.sched_ext().unwrap_or_default()),
                _ if self.is_surely_free() => Evidence::NotThrottled,
                Method::Events => Evidence::NotThrottled,
                Method::Pattern(_) => Evidence::NoPattern,
                Method::Timers(0) => Evidence::NoQuota,
                Method::Timers(timers) => Evidence::NoRefills(timers),
            });
        }
        if !is_limit && top.cause != Cause::Idle {
            evidence.extend(
                self.affinity()
                    .map(|cpus| Evidence::Pinned(self.worst_thread(), cpus, self.cpuset())),
            );
            let are_few = self.affinity().is_none()
                && self.has_all_cpus
                && self.cpus.len() < self.machine_cpus;
            let cpus = are_few.then(|| self.cpus.clone());
            evidence
                .extend(self.idle_elsewhere().map(|share| Evidence::IdleElsewhere(share, cpus)));
        }
        let unknown = self.share(self.total(Cause::Unknown));
        evidence.extend(
            (unknown >= MIN_UNKNOWN).then(|| Evidence::Unknown(unknown, self.why_unknown())),
        );
        evidence.extend(self.victim.always_runnable.then_some(Evidence::AlwaysRunnable));
        evidence.extend(self.stolen());
        evidence.extend(self.sleep_beside());
        let remedy = self.coverage.remedy_for(Need::Wakeups);
        evidence
            .extend(self.coverage.shows_only_preemptions().then_some(Evidence::NoWakeups(remedy)));
        evidence
    }

    /// The name of the thread that lost most time, if the victim has threads of other names too.
    fn worst_thread(&self) -> Option<&'a [u8]> {
        Some(self.thread?.name).filter(|_| self.victim.group.name.is_none())
    }

    pub fn stolen(&self) -> Option<Evidence<'a>> {
        let (cpu, share) = self.steal().filter(|&(_, share)| share >= MIN_STEAL)?;
        Some(Evidence::Steal(cpu, share))
    }

    pub fn quotas(&self) -> Vec<Evidence<'a>> {
        let mut evidence = Vec::new();
        for quota in self.victim.quotas.iter().take(3) {
            evidence.push(Evidence::Quota(quota));
            let user = self.quota_user.filter(|user| user.quota == quota.cgroup);
            evidence.extend(user.map(|user| Evidence::QuotaUser(user.cgroup, user.share)));
            let burst_ns = self.settings(&quota.cgroup).and_then(|settings| settings.burst_ns);
            evidence.extend(burst_ns.filter(|&ns| ns > 0).map(Evidence::Burst));
            let counted_ns = self.context.throttled_ns(&quota.cgroup);
            evidence.extend(counted_ns.filter(|&ns| ns > 0).map(Evidence::CpuStat));
        }
        evidence
    }

    /// The priorities and weights that decide between the victim and `top`.
    fn priorities(&self, top: &'a Share) -> Option<Evidence<'a>> {
        let (own, holder) = (self.thread?, self.holders_of(top).next().map(|it| it.thread));
        match (top.cause, self.rivals(top)) {
            (Cause::Realtime, _) => {
                let holder = holder.filter(|holder| holder.is_realtime())?;
                Some(Evidence::Realtime(holder.name, holder.prio?))
            }
            (Cause::RtThrottled, _) if own.is_realtime() => {
                Some(Evidence::OwnRealtime(own.prio?, self.context.rt_limit().flatten()))
            }
            (Cause::Neighbour, _) if own.is_realtime() => {
                Some(Evidence::OwnRealtime(own.prio?, None))
            }
            (Cause::Neighbour, Some(rivals)) => {
                if self.settings(rivals.own)?.idle == Some(true) {
                    return Some(Evidence::IdleCgroup(rivals.own));
                }
                let weight = |path| Some((path, self.settings(path)?.weight?));
                Some(Evidence::Weights([weight(rivals.own)?, weight(rivals.other?)?]))
            }
            (Cause::Neighbour | Cause::Own, None) => match own.params.map(|params| params.policy) {
                Some(policy @ (Policy::Idle | Policy::Batch)) => {
                    Some(Evidence::Policy(self.worst_thread(), policy))
                }
                _ => {
                    let (nice, others) = (own.nice()?, holder?.nice()?);
                    (nice != others).then_some(Evidence::Nice(
                        self.worst_thread(),
                        nice,
                        holder?.name,
                        others,
                    ))
                }
            },
            _ => None,
        }
    }

    /// The share of its waiting in which another CPU was idle, if that is most of it.
    pub fn idle_elsewhere(&self) -> Option<f64> {
        Some(self.share(self.victim.idle_elsewhere_ns)).filter(|&share| share > 0.5)
    }

    /// The outermost cgroup whose cpuset is all that the victim may use.
    pub fn cpuset(&self) -> Option<&'a str> {
        let (path, affinity) = (self.thread?.cgroup?, self.affinity()?);
        let confines = |path: &&str| {
            self.settings(path).is_some_and(|it| it.cpuset.as_ref() == Some(affinity))
        };
        ancestors(path).filter(|&path| path != "/").find(confines)
    }

    pub fn why_unknown(&self) -> UnknownCpu {
        match self.unplaced_ns > self.total(Cause::Unknown) / 2 {
            true => UnknownCpu::Unplaced,
            false => UnknownCpu::Unshown,
        }
    }
}
