//! Priorities, recorded settings, the advice that follows from them, and who is listed as a victim.

use tracemill::Symbols;
use tracemill::filter::Selection;
use tracemill::sched::explain::AdviceCode::*;
use tracemill::sched::explain::{AdviceCode, Cause, Explanation, Victim, Waits};
use tracemill_testkit::State::*;
use tracemill_testkit::{Options, Recording, format_text};

use crate::support::{MS, caused_ns, explain, open, verdict, wait_and_run};

/// The tags of the recorder's notes.
const CPU_MAX: u64 = 8;
const CPU_STAT: u64 = 9;
const SCHED: u64 = 14;
const SETTINGS: u64 = 15;
const MEMORY_PRESSURE: u64 = 17;
const STEAL: u64 = 19;
const SCHED_EXT: u64 = 21;

fn report(bytes: &[u8]) -> Explanation {
    explain(&mut open(bytes), Selection::default(), &Symbols::default())
}

/// The thread 10, whose listed waits must have the same causes.
fn web(bytes: &[u8]) -> Victim {
    let (mut selection, mut trace) = (Selection::default(), open(bytes));
    selection.subject.tids.push(10);
    let victim = explain(&mut trace, selection.clone(), &Symbols::default()).victim;
    let mut listed = [0; Cause::ALL.len()];
    let waits = Waits::of(&mut trace, &selection, &Symbols::default()).unwrap();
    let each = waits.each(|wait| {
        wait.causes.iter().for_each(|part| listed[part.cause as usize] += part.ns);
        Ok(())
    });
    each.unwrap();
    assert_eq!(listed, Cause::ALL.map(|cause| caused_ns(&victim, cause)));
    victim
}

/// On CPU 0, thread 10 waits 8 ms behind thread 20 time after time. CPU 1 is idle.
fn behind(set_up: impl Fn(&mut Recording)) -> Victim {
    let mut t = Options::new().cpus(2).record();
    set_up(&mut t);
    t.at(MS).switch(0, Runnable, 20).cpu(1).switch(30, Sleeping, 0);
    for start_ns in (1..=40).map(|round| round * 23 * MS) {
        t.at(start_ns).wakeup(10);
        t.at(start_ns + 8 * MS).switch(20, Sleeping, 10);
        t.at(start_ns + 9 * MS).wakeup(20).switch(10, Sleeping, 20);
    }
    web(&t.bytes())
}

#[track_caller]
fn assert_advises(victim: &Victim, advice: &[AdviceCode], fact: &str) {
    let verdict = victim.verdict.as_ref().unwrap();
    assert_eq!(verdict.advice, advice, "{verdict:?}");
    assert!(verdict.evidence.iter().any(|it| it.contains(fact)), "{verdict:?}");
}

fn apart(t: &mut Recording) {
    t.thread(10, "web").cgroup("/web");
    t.thread(20, "hog").cgroup("/batch");
    t.note(0, [SCHED, 10, 0, 0], "0-1");
}

#[test]
fn only_a_higher_priority_makes_a_real_time_cause() {
    let with = |own, other| {
        behind(|t| {
            t.thread(10, "web").cgroup("/web").prio(own);
            t.thread(20, "mixer").cgroup("/audio").prio(other);
            t.note(0, [SCHED, 10, 0, 0], "0-1");
        })
    };
    for own in [120, 60] {
        assert_eq!(verdict(&with(own, 49)), Some((Cause::Realtime, Some("/audio"))));
        assert_advises(
            &with(own, 49),
            &[MoveRealtime],
            "mixer is a real-time thread of priority 50",
        );
    }
    // No weight helps a real-time thread either.
    assert_eq!(verdict(&with(49, 49)), Some((Cause::Neighbour, Some("/audio"))));
    assert_advises(&with(49, 49), &[LimitNeighbour], "it is a real-time thread");
}

#[test]
fn a_real_time_thread_that_gives_way_to_a_normal_one_has_reached_the_limit() {
    let mut t = Recording::new();
    t.thread(10, "loop").prio(49).running_on(0);
    t.thread(20, "shell");
    t.thread(30, "migration/0").prio(0);
    for start_ns in (1..=4).map(|second| second * 1_000 * MS) {
        t.at(start_ns).wakeup(20).switch(10, Runnable, 20);
        t.at(start_ns + 10 * MS).wakeup(30).switch(20, Sleeping, 30);
        t.at(start_ns + 11 * MS).switch(30, Sleeping, 0);
        t.at(start_ns + 50 * MS).switch(0, Runnable, 10);
        t.at(start_ns + 90 * MS).wakeup(30).switch(10, Runnable, 30);
        t.at(start_ns + 91 * MS).switch(30, Sleeping, 10);
    }
    let victim = web(&t.bytes());
    assert_eq!(
        [Cause::RtThrottled, Cause::Realtime].map(|it| caused_ns(&victim, it)),
        [200 * MS, 4 * MS]
    );
    assert_advises(&victim, &[RaiseRtLimit], "real-time thread of priority 50");
}

#[test]
fn recorded_settings_are_stated_and_choose_the_advice() {
    let with = |notes: &[([u64; 4], &str)]| {
        behind(|t| {
            apart(t);
            notes.iter().for_each(|&(words, text)| t.note(0, words, text));
        })
    };
    let weights = |own: &str| {
        with(&[([SETTINGS, 0, 0, 0], own), ([SETTINGS, 0, 0, 0], "/batch\nweight 100")])
    };
    assert_advises(&with(&[]), &[LimitNeighbour, RaiseWeight], "another CPU was idle");
    assert_advises(&weights("/web\nweight 5"), &[RaiseWeight, LimitNeighbour], "cpu.weight of 5");
    assert_advises(&weights("/web\nweight 5000"), &[LimitNeighbour], "cpu.weight of 5000");
    assert_advises(&weights("/web\nweight 0\nidle 1"), &[ChangePolicy, LimitNeighbour], "cpu.idle");
    let pinned = with(&[([SCHED, 10, 0, 0], "0")]);
    assert_advises(&pinned, &[WidenAffinity, LimitNeighbour, RaiseWeight], "it is pinned to CPU 0");
    let stolen = with(&[([STEAL, 0, 0, 0], ""), ([STEAL, 0, 400, 1_000], "")]);
    assert_advises(&stolen, &[LimitNeighbour, RaiseWeight], "the hypervisor took 40% of CPU 0");
    let ext = with(&[([SCHED_EXT, 0, 0, 0], "lavd")]);
    assert_advises(&ext, &[LimitNeighbour], "sched_ext scheduler lavd");
    assert!(ext.verdict.unwrap().evidence.iter().all(|it| !it.contains("quota")));
}

#[test]
fn nice_and_policy_are_advised_only_where_the_two_compete_as_threads() {
    let with = |cgroup, prio, policy| {
        behind(|t| {
            t.thread(10, "web").cgroup(cgroup).prio(prio);
            t.thread(20, "hog").cgroup("/app");
            t.note(0, [SCHED, 10, policy, 0], "0-1");
        })
    };
    assert_advises(&with("/app", 139, 0), &[LowerNice, LimitNeighbour], "nice 19, and hog at 0");
    assert_advises(&with("/app", 120, 5), &[ChangePolicy, LimitNeighbour], "it is SCHED_IDLE");
    assert_advises(&with("/web", 139, 0), &[LimitNeighbour, RaiseWeight], "held the CPU");
}

#[test]
fn kernel_threads_the_recorder_and_siblings_are_not_to_be_moved() {
    for (name, pid, first) in [
        ("kcompactd0", 20, ReduceCompaction),
        ("rcu_preempt", 20, ProfileKernel),
        ("perf", 20, MoveRecorder),
        ("web-io", 10, AddCpus),
        ("ffmpeg", 20, LimitNeighbour),
    ] {
        let victim = behind(|t| {
            t.thread(10, "web");
            t.thread(20, name).pid(pid);
        });
        assert_eq!(victim.verdict.unwrap().advice[0], first, "{name}");
    }
}

/// `/pod` is throttled for the last 30 ms of each period, as the kernel's events say. Before that,
/// its child waits `behind_ms` for a hog.
fn throttled_by_events(behind_ms: u64) -> Victim {
    let fields = [("u64 cgroup_id", 8, 8, false), ("u32 rq_cpu", 16, 4, false)];
    let format = |name, id| format_text(name, id, &fields, r#""%d", REC->rq_cpu"#);
    let options = Options::new().custom("tracemill", &format("throttle", 8));
    let mut t = options.custom("tracemill", &format("unthrottle", 9)).record();
    t.thread(10, "web").cgroup("/pod/web");
    t.thread(11, "pause").cgroup("/pod");
    t.thread(20, "hog").cgroup("/batch").running_on(0);
    t.note(0, [CPU_MAX, 10 * MS, 100 * MS, 0], "/pod");
    let [parent, child] =
        ["/pod", "/pod/web"].map(|path| [&t.cgroup_id(path).to_le_bytes()[..], &[0; 4]].concat());
    t.at(999 * MS).wakeup(10);
    for start_ns in (10..20).map(|period| period * 100 * MS) {
        t.at(start_ns + behind_ms * MS).switch(20, Preempted, 10);
        t.at(start_ns + 70 * MS).custom("throttle", &parent).custom("throttle", &child);
        t.at(start_ns + 70 * MS).switch(10, Preempted, 20);
        t.at(start_ns + 100 * MS).custom("unthrottle", &child).custom("unthrottle", &parent);
    }
    web(&t.bytes())
}

#[test]
fn the_kernels_events_place_throttling_and_name_its_owner() {
    let victim = throttled_by_events(5);
    assert_eq!(verdict(&victim), Some((Cause::Throttled, Some("/pod"))));
    assert_eq!(
        [Cause::Throttled, Cause::Neighbour].map(|it| caused_ns(&victim, it)),
        [300 * MS, 51 * MS]
    );
    assert_advises(&victim, &[RaiseQuota], "in 10 of 11 periods");
}

#[test]
fn moving_a_neighbour_is_not_promised_to_help_one_that_uses_up_its_quota() {
    assert_advises(&throttled_by_events(20), &[RaiseQuota], "/pod runs");
    let victim = throttled_by_events(60);
    assert_eq!(verdict(&victim), Some((Cause::Neighbour, Some("/batch"))));
    assert_advises(&victim, &[RaiseQuota, LimitNeighbour], "/pod runs");
    assert!(!victim.verdict.unwrap().next.contains("save"));
}

#[test]
fn cpu_stat_is_enough_for_a_verdict_on_three_periods() {
    let with = |throttled_periods, throttled_ns| {
        let mut t = Recording::new();
        t.thread(10, "web").cgroup("/web").running_on(0);
        t.thread(20, "hog").cgroup("/batch");
        t.note(0, [CPU_MAX, 20 * MS, 100 * MS, 0], "/web");
        t.note(0, [CPU_STAT, 0, 0, 0], "/web");
        t.at(1_000 * MS).wakeup(20);
        for start_ns in [1_000 * MS, 1_100 * MS, 1_200 * MS] {
            t.at(start_ns + 20 * MS).switch(10, Preempted, 20);
            t.at(start_ns + 100 * MS).switch(20, Preempted, 10);
        }
        t.at(1_301 * MS).switch(10, Sleeping, 20);
        t.note(1_301 * MS + 1, [CPU_STAT, 3, throttled_periods, throttled_ns], "/web");
        web(&t.bytes())
    };
    assert_eq!(verdict(&with(3, 230 * MS)), Some((Cause::Throttled, Some("/web"))));
    assert_eq!(caused_ns(&with(3, 230 * MS), Cause::Throttled), 230 * MS);
    assert_eq!(verdict(&with(0, 0)), Some((Cause::Neighbour, Some("/batch"))));
}

/// Each of `threads` is a tid, a name, a process, and the milliseconds of each of its 19 waits.
fn waiting(threads: &[(u32, &str, u32, u64)]) -> Recording {
    let mut t = Options::new().cgroups(false).cpus(threads.len() as u32).record();
    threads.iter().for_each(|&(tid, name, pid, _)| _ = t.thread(tid, name).pid(pid));
    let mut events = Vec::new();
    for (cpu, &(tid, .., wait_ms)) in (0..).zip(threads) {
        for start_ms in (1..20).map(|round| round * 217) {
            events.extend(
                [0, wait_ms, wait_ms + 1]
                    .into_iter()
                    .zip(0..)
                    .map(|(ms, step)| (start_ms + ms, step, cpu, tid)),
            );
        }
    }
    events.sort();
    for (ms, step, cpu, tid) in events {
        let now = t.at(ms * MS).cpu(cpu);
        _ = match step {
            0 => now.wakeup(tid),
            1 => now.switch(0, Runnable, tid),
            _ => now.switch(tid, Sleeping, 0),
        };
    }
    t
}

#[test]
fn services_are_listed_first_and_by_process_and_the_recorder_is_only_a_note() {
    let threads = [
        (2, "rcu_preempt", 2, 60),
        (3, "kworker/0:1", 3, 150),
        (4, "perf", 4, 90),
        (10, "java", 10, 12),
        (11, "GC Thread#0", 10, 12),
    ];
    let report = report(&waiting(&threads).bytes());
    let listed: Vec<_> =
        report.victims.iter().flatten().map(|it| (&*it.subject, it.group.threads)).collect();
    assert_eq!(listed, [("java", 2), ("kworker/0:1", 1)]);
    assert!(report.notes[0].starts_with("The recorder itself waited 1.71 s"), "{:?}", report.notes);
}

#[test]
fn a_thread_that_is_mostly_in_state_d_is_blocked_and_ranked_by_that() {
    let mut t = Recording::new();
    t.thread(10, "redis").cgroup("/cache");
    t.thread(11, "web").cgroup("/web");
    t.note(0, [SETTINGS, 0, 0, 0], "/cache\nmemory_high 67108864");
    t.note(0, [MEMORY_PRESSURE, 0, 0, 0], "/cache");
    for start_ns in (1..40).map(|round| round * 103 * MS) {
        t.at(start_ns).wakeup(10).switch(0, Runnable, 10);
        t.at(start_ns + MS).switch(10, Uninterruptible, 0);
        wait_and_run(&mut t, 11, start_ns + 2 * MS, 15 * MS);
    }
    t.note(4_100 * MS, [MEMORY_PRESSURE, 3_000 * MS, 0, 0], "/cache");
    let first = report(&t.bytes()).victim;
    assert_eq!((&*first.subject, verdict(&first)), ("/cache", Some((Cause::Blocked, None))));
    assert_advises(&first, &[RaiseMemoryLimit], "memory.high of 64 MiB");
}

#[test]
fn a_stray_wait_is_no_verdict_and_a_blip_is_no_change() {
    let with = |wait_ms: u64, rounds: std::ops::Range<u64>| {
        let mut t = Recording::new();
        t.thread(10, "web");
        let wait_ns = |round| if rounds.contains(&round) { wait_ms * MS } else { 10_000 };
        let mut start_ns = MS;
        for round in 0..400 {
            wait_and_run(&mut t, 10, start_ns, wait_ns(round));
            start_ns += wait_ns(round) + 5 * MS;
        }
        web(&t.bytes())
    };
    for wait_ms in [9, 11, 30] {
        assert_eq!(verdict(&with(wait_ms, 200..201)), Some((Cause::None, None)), "{wait_ms}");
    }
    let (stall, lasting) = (with(70, 200..201), with(9, 200..400));
    assert!(verdict(&stall) == Some((Cause::Idle, None)) && stall.change.is_none(), "{stall:?}");
    assert!(lasting.change.is_some());
}
