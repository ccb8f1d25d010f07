//! Real recordings, against the planted causes and the kernel's own schedstat and cpu.stat.

use std::collections::BTreeMap;

use serde_json::Value;
use tracemill::filter::Selection;
use tracemill::sched::explain::{Cause, Victim, Waits};
use tracemill::sched::{Latency, LatencyOptions, WaitKind};
use tracemill::{Item, Symbols, Trace};

use crate::support::{
    MS, caused_ns, collect, committed, explain, in_cgroup, open, row, time, verdict,
};

struct Scenario {
    name: String,
    trace: Trace,
    kallsyms: String,
    truth: Value,
}

impl Scenario {
    fn named(name: &str) -> Option<Self> {
        let folder = committed("tests/scenarios").join(name);
        let truth =
            serde_json::from_slice(&std::fs::read(folder.join("truth.json")).ok()?).unwrap();
        let trace = open(&std::fs::read(folder.join("perf.data.zst")).unwrap());
        let kallsyms = std::fs::read_to_string(folder.join("kallsyms.txt")).unwrap();
        Some(Self { name: name.into(), trace, kallsyms, truth })
    }

    fn all() -> impl Iterator<Item = Self> {
        let entries = committed("tests/scenarios").read_dir().unwrap();
        entries.filter_map(|entry| Self::named(entry.unwrap().file_name().to_str()?))
    }

    fn symbols(&self) -> Symbols {
        Symbols::from_kallsyms(&self.kallsyms).unwrap()
    }

    fn explain(&mut self, selection: Selection) -> Victim {
        let symbols = self.symbols();
        explain(&mut self.trace, selection, &symbols).victim
    }

    fn main_victim(&self) -> Selection {
        in_cgroup(self.truth["victim_cgroup"].as_str().unwrap())
    }
}

/// Whether `cause` and `by` are what truth.json has as `planted`.
fn is(planted: &Value, cause: Cause, by: Option<&str>) -> bool {
    planted["cause"].as_str().unwrap_or("none") == cause.to_string()
        && planted["by"].as_str().is_none_or(|planted| Some(planted) == by)
}

/// A verdict that names two possible owners of a quota must have the true one among them.
fn has_verdict(victim: &Victim, planted: &Value) -> bool {
    let other = victim.quotas.first().and_then(|quota| quota.or_ancestor.as_deref());
    verdict(victim).is_some_and(|(cause, by)| is(planted, cause, by.or(other)))
}

/// By tid, the time from each switch-in to the next switch-out, read from the events alone.
fn run_times(trace: &mut Trace) -> BTreeMap<u64, u64> {
    let switches = collect(trace, |item| {
        let Item::Event(event) = item else { return None };
        let tid = |name| event.get(name)?.as_u64();
        Some((event.time_ns()?, tid("prev_pid")?, tid("next_pid")?))
    });
    let (mut since, mut sums) = (BTreeMap::new(), BTreeMap::new());
    for (time_ns, prev, next) in switches {
        *sums.entry(prev).or_default() += since.remove(&prev).map_or(0, |ns| time_ns - ns);
        since.insert(next, time_ns);
    }
    sums
}

/// The sums of waits that agree with the schedstat of one thread.
///
/// The kernel reads its clock a little before each tracepoint fires, which under emulation is tens
/// of microseconds. A busy host may stop the guest between the two for far longer. At a switch-in the
/// kernel counts that as running and the trace as waiting, so the run times show how much it was.
fn allowed_wait_ns(tid: &str, kernel: &Value, run_times: &BTreeMap<u64, u64>) -> [u64; 2] {
    let [run_ns, delay_ns, slices] =
        ["run_ns", "run_delay_ns", "timeslices"].map(|key| kernel[key].as_u64().unwrap());
    let traced_run_ns = run_times.get(&tid.parse().unwrap()).copied().unwrap_or(0);
    let slack_ns = delay_ns / 200 + 40_000 * slices;
    [delay_ns.saturating_sub(slack_ns), delay_ns + slack_ns + run_ns.saturating_sub(traced_run_ns)]
}

#[test]
fn waits_agree_with_schedstat() {
    let mut compared = 0;
    for Scenario { name, mut trace, truth, .. } in Scenario::all() {
        let report = Latency::of(&mut trace, &LatencyOptions::default()).unwrap();
        let run_times = run_times(&mut trace);
        for (tid, kernel) in truth["threads"].as_object().unwrap() {
            let slices = kernel["timeslices"].as_u64().unwrap();
            if slices == 0 {
                continue;
            }
            let row = row(&report, tid.parse().unwrap());
            let about = format!("{name}: {kernel} but {row:?}");
            assert_eq!(row.waits, Some(slices), "{about}");
            assert_eq!(row.group.cgroup.as_deref(), kernel["cgroup"].as_str(), "{about}");
            let [least_ns, most_ns] = allowed_wait_ns(tid, kernel, &run_times);
            assert!((least_ns..=most_ns).contains(&row.wait_ns.unwrap()), "{about}");
            compared += 1;
        }
    }
    assert!(compared >= 20, "{compared}");
}

#[test]
fn each_victim_has_its_planted_cause_and_the_kernels_figures() {
    let mut throttled = 0;
    for mut scenario in Scenario::all() {
        let (truth, run_times) = (scenario.truth.clone(), run_times(&mut scenario.trace));
        for (path, planted) in truth["victims"].as_object().unwrap() {
            let victim = scenario.explain(in_cgroup(path));
            let about =
                format!("{}, {path}: {:?} {:?}", scenario.name, victim.causes, victim.quotas);
            assert!(has_verdict(&victim, planted), "{about}");

            let threads = truth["groups"][path]["threads"].as_object().unwrap();
            let each = threads.iter().map(|(tid, kernel)| allowed_wait_ns(tid, kernel, &run_times));
            let [least_ns, most_ns] = each.fold([0, 0], |sum, it| [sum[0] + it[0], sum[1] + it[1]]);
            assert!((least_ns..=most_ns).contains(&victim.wait_ns.unwrap()), "{about}");

            let holder = planted["by"].as_str().filter(|_| planted["cause"] == "throttled");
            let group = &truth["groups"][holder.unwrap_or(path)];
            let [periods, stopped_us] = ["nr_throttled", "throttled_usec"]
                .map(|key| group["cgroup_delta"][key].as_u64().unwrap());
            assert_eq!(victim.quotas.len(), usize::from(periods > 0), "{about}");
            let Some(quota) = victim.quotas.first() else { continue };
            if quota.or_ancestor.is_some() {
                // The owner may be left open only between two cgroups that both have a limit.
                for owner in quota.or_ancestor.iter().chain([&quota.cgroup]) {
                    let limit = truth["groups"][owner]["settings"]["cpu.max"].as_str().unwrap();
                    assert!(!limit.starts_with("max"), "{about}");
                }
                continue;
            }
            assert!(quota.throttled_periods.abs_diff(periods) <= 1 + periods / 20, "{about}");
            let limit =
                truth["changes"][0]["value"].as_str().or(group["settings"]["cpu.max"].as_str());
            for (set_us, ns) in limit.unwrap().split(' ').zip([quota.quota_ns, quota.period_ns]) {
                let set_ns = 1000 * set_us.parse::<u64>().unwrap();
                assert!(ns.abs_diff(set_ns) <= set_ns / 12, "{about}");
            }
            // `cpu.stat` sums over CPUs, which is the same as over threads only if there is one.
            if holder.is_none_or(|holder| holder == path) && victim.group.threads == 1 {
                let ns = caused_ns(&victim, Cause::Throttled);
                assert!(ns.abs_diff(stopped_us * 1000) <= stopped_us * 1000 / 20, "{about}");
                throttled += 1;
            }
        }
    }
    assert!(throttled >= 13, "{throttled}");
}

#[test]
fn a_second_cause_and_a_rise_are_found_only_where_they_were_planted() {
    for mut scenario in Scenario::all() {
        let victim = scenario.explain(scenario.main_victim());
        let Scenario { name, truth, .. } = scenario;
        let second = &victim.causes[1];
        assert!(
            truth["also"].is_null() || is(&truth["also"], second.cause, second.by.as_deref()),
            "{name}"
        );
        assert_eq!(
            victim.change.is_some(),
            !truth["rise"].is_null(),
            "{name}: {:?}",
            victim.change
        );
        if let Some(change) = victim.change {
            assert!(is(&truth["rise"], change.rise.cause.unwrap(), change.rise.by.as_deref()));
            let planted_ns = truth["changes"][0]["time_ns"].as_u64().unwrap();
            assert!(change.at_ns.abs_diff(planted_ns) < 150 * MS, "{name}: {change:?}");
        }
    }
}

#[test]
fn with_no_subject_the_starved_services_come_first() {
    for mut scenario in Scenario::all() {
        let symbols = scenario.symbols();
        let ranked = explain(&mut scenario.trace, Selection::default(), &symbols).victims.unwrap();
        let planted = scenario.truth["victims"].as_object().unwrap();
        for victim in &ranked[..planted.len()] {
            let planted = planted.get(victim.group.cgroup.as_ref().unwrap());
            let is_right = planted.is_some_and(|planted| has_verdict(victim, planted));
            assert!(is_right, "{}: {} {:?}", scenario.name, victim.subject, victim.verdict);
        }
    }
}

#[test]
fn a_short_trace_may_have_no_verdict_but_never_blames_a_neighbour_for_a_quota() {
    for mut scenario in Scenario::all() {
        if scenario.truth["planted"]["cause"] != "throttled" || !scenario.truth["also"].is_null() {
            continue;
        }
        let whole = scenario.explain(scenario.main_victim());
        let start_ns = whole.worst.iter().map(|stall| stall.start_ns).min().unwrap();
        for symbols in [scenario.symbols(), Symbols::default()] {
            for length_ms in [60, 150, 250, 350, 500, 800] {
                let selection =
                    Selection { to: time(start_ns + length_ms * MS), ..scenario.main_victim() };
                let victim = explain(&mut scenario.trace, selection, &symbols).victim;
                let is_fair = matches!(verdict(&victim), None | Some((Cause::Throttled, _)));
                assert!(is_fair, "{}, {length_ms} ms: {:?}", scenario.name, victim.verdict);
            }
        }
    }
}

#[test]
fn symbols_from_another_boot_serve() {
    let mut scenario = Scenario::named("quota-and-neighbour").unwrap();
    let expected = scenario.explain(scenario.main_victim());
    scenario.kallsyms = scenario.kallsyms.replace("ffffffff81", "ffffffff9a");
    let moved = scenario.explain(scenario.main_victim());
    assert_eq!(verdict(&moved), Some((Cause::Throttled, Some("/shop/api"))));
    assert_eq!(moved.causes, expected.causes);
}

#[test]
fn the_listed_waits_sum_to_what_explain_and_latency_give() {
    for mut scenario in Scenario::all() {
        let (everyone, symbols) = (Selection::default(), scenario.symbols());
        let victim = scenario.explain(scenario.main_victim());
        let total = Latency::of(&mut scenario.trace, &LatencyOptions::default()).unwrap().total;
        for selection in [scenario.main_victim(), everyone] {
            let waits = Waits::of(&mut scenario.trace, &selection, &symbols).unwrap();
            let (mut causes, mut whole) = (BTreeMap::new(), [0; 3]);
            let listed = waits.each(|wait| {
                for part in wait.causes.iter().filter(|_| wait.thread.cgroup == victim.group.cgroup)
                {
                    *causes.entry((part.cause, part.by)).or_default() += part.ns;
                }
                let wakeups = u64::from(wait.kind == Some(WaitKind::Wakeup));
                let [count, ns, woken] = whole;
                if !wait.is_cut {
                    whole = [count + 1, ns + wait.wait_ns, woken + wakeups];
                }
                Ok(())
            });
            listed.unwrap();
            causes.retain(|_, ns| *ns > 0);
            let shares = victim.causes.iter().map(|one| ((one.cause, one.by.as_deref()), one.ns));
            assert_eq!(causes, shares.collect(), "{}", scenario.name);
            if selection.subject.is_everyone() {
                assert_eq!(whole.map(Some), [total.waits, total.wait_ns, total.wakeup_waits]);
            }
        }
    }
}

#[test]
fn without_symbols_the_pattern_gives_the_same_cause_and_about_the_same_time() {
    for mut scenario in Scenario::all() {
        let (selection, name) = (scenario.main_victim(), scenario.name.clone());
        let known = scenario.explain(selection.clone());
        let blind = explain(&mut scenario.trace, selection, &Symbols::default()).victim;
        let [cause, blind_cause] = [&known, &blind].map(|it| verdict(it).map(|(cause, _)| cause));
        let [ns, blind_ns] = [&known, &blind].map(|it| caused_ns(it, Cause::Throttled));
        assert_eq!(blind_cause, cause, "{name}: {:?}", blind.reason);
        // Heavier neighbours can hide the pattern of a quota that is the lesser cause.
        let least_ns = if cause == Some(Cause::Throttled) { ns } else { 0 };
        let error_ns = blind_ns.abs_diff(blind_ns.clamp(least_ns, ns));
        assert!(error_ns <= known.wait_ns.unwrap() / 10, "{name}: {blind_ns} for {ns}");
    }
}

#[test]
fn without_symbols_many_quotas_are_not_taken_for_one_of_their_parents() {
    let mut scenario = Scenario::named("twenty-quotas").unwrap();
    for path in scenario.truth["victims"].as_object().unwrap().keys() {
        let victim = explain(&mut scenario.trace, in_cgroup(path), &Symbols::default()).victim;
        assert_eq!(verdict(&victim), Some((Cause::Throttled, Some(&**path))));
        assert!(victim.quotas.iter().all(|quota| quota.cgroup == *path), "{path}");
    }
}

#[test]
fn choosing_cpus_moves_no_quota_and_acquits_only_there() {
    let on = |name, cpu| {
        let mut scenario = Scenario::named(name).unwrap();
        scenario.explain(Selection { cpus: vec![cpu], ..scenario.main_victim() })
    };
    assert_eq!(verdict(&on("parent-quota", 1)), Some((Cause::Throttled, Some("/pod"))));
    let summary = on("interrupt-storm", 0).verdict.unwrap().summary;
    assert!(summary.contains("not the problem for /shop/web on the chosen CPUs"), "{summary}");
}

#[test]
fn a_calm_siblings_parent_is_not_blamed_in_a_part_of_the_trace() {
    let mut scenario = Scenario::named("calm-sibling").unwrap();
    for to in ["+1s", "+1.44s", "+2s"] {
        let victim = scenario.explain(Selection { to: to.parse().ok(), ..scenario.main_victim() });
        assert_eq!(verdict(&victim), Some((Cause::Throttled, Some("/pod/app"))), "{to}");
    }
}
