//! Recordings that see only a part of the machine. No partial sum may pass for the wait.

use tracemill::convert::{Conversion, Format};
use tracemill::filter::{Query, Selection};
use tracemill::sched::explain::Explanation;
use tracemill::sched::{GroupBy, Latency, LatencyOptions, Moment, each_switch};
use tracemill::{Summary, View};
use tracemill_testkit::State::*;
use tracemill_testkit::{Options, Recording, Scope, Tracepoint};

use crate::support::{MS, committed, latency, one_wait, open, open_all, row};

fn recorded(name: &str, view: View) -> Latency {
    let bytes = std::fs::read(committed(&format!("tests/partial-views/{name}.data.zst"))).unwrap();
    let summary = Summary::of(&mut open(&bytes)).unwrap();
    assert_eq!(summary.traces[0].view, view);
    assert!(!summary.analyses["sched latency"].supported);
    latency(&bytes)
}

fn assert_no_waits(report: &Latency, reason: &str) {
    let given = report.coverage.absent.waits().expect("a reason");
    assert!(given.contains(reason) && given.contains("Record"), "{given}");
    assert!(!report.rows.is_empty());
    for row in report.rows.iter().chain([&report.total]) {
        assert_eq!([row.waits, row.wait_ns, row.p50_ns, row.p99_ns, row.max_ns], [None; 5]);
    }
}

#[test]
fn one_cgroup_gives_switches_but_no_waits() {
    let report = recorded("cgroup", View::Cgroups);
    assert_no_waits(&report, "only a cgroup");
    assert_eq!((row(&report, 141).switches, row(&report, 142).switches), (131, 137));
    assert_eq!(report.total.run_ns, None);
}

#[test]
fn one_process_gives_run_time_and_preemptions_but_no_sum() {
    let report = recorded("task", View::Threads);
    assert_no_waits(&report, "only some threads");
    for (tid, ran_ns, waited_ns) in [(141, 427 * MS, 1_380 * MS), (142, 429 * MS, 1_317 * MS)] {
        let row = row(&report, tid);
        assert!(row.run_ns.unwrap().abs_diff(ran_ns) < ran_ns / 20, "{row:?}");
        assert!((waited_ns / 2..waited_ns).contains(&row.preemption_wait_ns.unwrap()), "{row:?}");
    }
}

#[test]
fn some_cpus_give_run_time_but_no_waits() {
    let report = latency(&one_wait(Options::new().scope(Scope::Cpus(vec![0, 1])), MS));
    assert_no_waits(&report, "only some CPUs");
    assert_eq!(row(&report, 10).run_ns, Some(MS));
}

#[test]
fn switches_without_wakeups_give_only_preemption_waits() {
    let mut t = Options::new().tracepoints(&[Tracepoint::Switch]).record();
    t.at(MS).switch(10, Sleeping, 20);
    t.at(2 * MS).switch(20, Preempted, 10);
    t.at(5 * MS).switch(10, Sleeping, 20);
    let report = latency(&t.bytes());
    assert_no_waits(&report, "no wakeups");
    assert_eq!(row(&report, 20).preemption_wait_ns, Some(3 * MS));
}

#[test]
fn a_filtered_recording_is_found_out_by_its_missing_switches() {
    let mut t = Recording::new();
    for turn in 1..50 {
        t.at(turn * MS).switch(10, Preempted, 20);
    }
    assert_no_waits(&latency(&t.bytes()), "no loss is recorded");
}

#[test]
fn switch_records_stand_in_for_the_tracepoint() {
    let mut t = Options::new().tracepoints(&[Tracepoint::Wakeup]).switch_events().record();
    t.thread(10, "web");
    t.at(MS).wakeup(10);
    t.at(3 * MS).cpu_wide_switch_out(0, true, 10).cpu_wide_switch_in(10, 0);
    t.at(4 * MS).cpu_wide_switch_out(10, true, 0).cpu_wide_switch_in(0, 10);
    t.at(9 * MS).cpu_wide_switch_out(0, true, 10).cpu_wide_switch_in(10, 0);
    let bytes = t.bytes();
    let report = latency(&bytes);
    let web = row(&report, 10);
    assert_eq!((web.wakeup_wait_ns, web.preemption_wait_ns), (Some(2 * MS), Some(5 * MS)));
    assert_eq!((web.group.name.as_deref(), web.run_ns), (Some("web"), Some(MS)));
    assert_eq!(Summary::of(&mut open(&bytes)).unwrap().events, 1);
}

#[test]
fn switch_records_beside_the_tracepoint_count_nothing_twice() {
    let mut t = Options::new().switch_events().record();
    t.at(MS).wakeup(10);
    t.at(3 * MS).switch(0, Runnable, 10).cpu_wide_switch_out(0, true, 10).cpu_wide_switch_in(10, 0);
    t.at(4 * MS).switch(10, Sleeping, 0).cpu_wide_switch_out(10, false, 0);
    let report = latency(&t.bytes());
    let web = row(&report, 10);
    assert_eq!((web.waits, web.switches, report.coverage.missed_switches), (Some(1), 1, 0));
}

fn following_threads() -> Recording {
    let mut t = Options::new().scope(Scope::Threads(vec![10, 11])).switch_events().record();
    t.thread(10, "main");
    t.thread(11, "worker").pid(10);
    t
}

#[test]
fn runs_reach_from_the_recorders_start_and_to_its_end() {
    let mut t = following_threads();
    t.note(100 * MS, [13, 0, 0, 0], "");
    t.at(130 * MS).switch_out(10, false);
    t.at(150 * MS).switch_in(11);
    t.note(200 * MS, [13, 0, 0, 0], "");
    let report = latency(&t.bytes());
    assert_eq!([10, 11].map(|tid| row(&report, tid).run_ns), [Some(30 * MS), Some(50 * MS)]);
    assert_eq!(report.coverage.duration_ns(), 100 * MS);
}

#[test]
fn a_thread_that_runs_a_new_program_takes_over_from_the_first() {
    let mut t = following_threads();
    t.at(MS).switch_in(10);
    t.at(3 * MS).exit_record(10);
    t.at(4 * MS).switch_in(11);
    t.at(5 * MS).comm_record(10, "next", true);
    t.at(9 * MS).switch_out(10, false);
    t.at(100 * MS).switch_in(10);
    t.at(101 * MS).exit_record(10);
    let bytes = t.bytes();
    let report = latency(&bytes);
    let mut runs: Vec<_> =
        report.rows.iter().map(|row| (row.group.name.as_deref().unwrap(), row.run_ns)).collect();
    runs.sort();
    assert_eq!(runs, [("main", Some(2 * MS)), ("next", Some(6 * MS))]);

    let mut ends = Vec::new();
    let visit = |moment: Moment<'_>| {
        if let Moment::Switch(switch) = moment {
            ends.extend(switch.run_ns.map(|run_ns| (run_ns / MS, switch.state)));
        }
        Ok(())
    };
    each_switch(&mut open(&bytes), &Selection::default(), visit).unwrap();
    assert_eq!(ends, [(2, b'X'), (5, b'S'), (1, b'X')]);
}

#[test]
fn switches_that_name_no_cpu_are_put_on_none() {
    let ctf = crate::ctf::support::Folder::new(
        r#"typealias integer { size = 8; } := u8; typealias integer { size = 32; signed = 1; } := int;
        trace { byte_order = le; }; clock { name = c; };
        env { recorded = "some threads"; auxiliary_events = "perf:switch_in perf:switch_out"; };
        stream { event.header := struct { u8 id; integer { size = 8; map = clock.c.value; } timestamp; };
                 event.context := struct { int tid; }; };
        event { name = "perf:switch_in"; id = 0; }; event { name = "perf:switch_out"; id = 1; };"#,
    );
    let ctf = ctf.with("events", [0, 10, 7, 0, 0, 0, 1, 30, 7, 0, 0, 0]);
    let report = Latency::of(&mut ctf.open(), &LatencyOptions::default()).unwrap();
    assert_eq!((row(&report, 7).run_ns, report.coverage.cpus), (Some(20), 0));
    let selection = Selection { cpus: vec![0], ..Selection::default() };
    for options in [
        LatencyOptions { by: GroupBy::Cpu, ..LatencyOptions::default() },
        LatencyOptions { selection, ..LatencyOptions::default() },
    ] {
        let refusal = Latency::of(&mut ctf.open(), &options).unwrap_err().to_string();
        assert!(refusal.contains("--sample-cpu"), "{refusal}");
    }
}

#[test]
fn another_recorders_presence_stretches_no_run() {
    let options = || Options::new().clock_data(1_700_000_000_000 * MS, 0);
    let mut quiet = options().scope(Scope::Threads(vec![10])).switch_events().record();
    quiet.note(9_000 * MS, [13, 0, 0, 0], "");
    let traces = [&one_wait(options(), MS)[..], &quiet.bytes()];
    let mut both = open_all(Default::default(), &traces).unwrap();
    let report = Latency::of(&mut both, &LatencyOptions::default()).unwrap();
    assert_eq!(report.coverage.duration_ns(), 3 * MS);
}

#[test]
fn a_cpu_whose_events_are_missing_makes_no_long_wait() {
    let report = |is_heard: bool| {
        let mut t = Options::new().cpus(2).record();
        t.at(MS).cpu(is_heard.into()).irq_entry(1, "disk").irq_exit(1);
        t.at(2 * MS).cpu(0).switch(10, Preempted, 20);
        // CPU 1 takes 10 from the queue, and runs 30 again and again.
        for turn in 1..10 {
            t.at(turn * 100 * MS).cpu(0).wakeup_on(30, 1);
        }
        t.at(950 * MS).cpu(0).switch(20, Sleeping, 10);
        latency(&t.bytes())
    };
    assert_no_waits(&report(false), "only some CPUs");
    let report = report(true);
    assert_eq!((row(&report, 10).max_ns, row(&report, 10).discarded_waits), (None, 1));
    assert!(report.coverage.missed_switches > 0);
}

#[test]
fn a_thread_queued_on_a_cpu_with_no_stream_has_no_long_wait() {
    let mut t = Options::new().cpus(2).record();
    t.at(MS).cpu(1).switch(10, Preempted, 20).wakeup_on(30, 0);
    t.at(3_000 * MS).cpu(1).switch(20, Sleeping, 10);
    let bytes = t.bytes();
    // perf.data is one file, so CPU 0 was recorded, and something has held it all along.
    assert_eq!(latency(&bytes).cut_waits[0].at_least_ns, 2_999 * MS);

    let folder = tempfile::tempdir().unwrap();
    let conversion = Conversion { format: Format::Ctf, query: Query::default(), force: false };
    conversion.write(&mut open(&bytes), folder.path()).unwrap();
    let report =
        Latency::of(&mut tracemill::open(folder.path()).unwrap(), &Default::default()).unwrap();
    assert_no_waits(&report, "CPU 0, which has no events");
    assert!(report.cut_waits.is_empty());
}

#[test]
fn the_time_before_a_late_cpus_first_event_is_nobodys_run() {
    let mut t = Options::new().cpus(2).record();
    (1..6).for_each(|turn| _ = t.at(turn * 100 * MS).cpu(0).wakeup_on(30, 1));
    t.at(600 * MS).cpu(1).switch(40, Sleeping, 0);
    t.at(1_100 * MS).cpu(0).wakeup(10);
    let report = latency(&t.bytes());
    assert_eq!((row(&report, 40).run_ns, report.coverage.covered), (None, 0.5));
}

/// CTF with no index, of CPU 0 busy for two seconds, and what `second` does on CPU 1 meanwhile.
fn with_a_short_stream(packet: [u8; 2], second: [u8; 4]) -> Latency {
    let ctf = crate::ctf::support::Folder::new(
        r#"typealias integer { size = 8; } := u8; trace { byte_order = le; };
        env { domain = "kernel"; }; clock { name = c; freq = 100; };
        typealias integer { size = 8; map = clock.c.value; } := time;
        typealias integer { size = 64; map = clock.c.value; } := whole;
        stream { packet.context := struct { whole timestamp_begin; time timestamp_end; u8 packet_size; u8 cpu_id; };
                 event.header := struct { time timestamp; }; };
        event { name = sched_switch; fields := struct { u8 prev_tid; u8 prev_state; u8 next_tid; }; };"#,
    );
    let stream = |[begin, end]: [u8; 2], cpu: u8, events: &[u8]| {
        let bits = 8 * (11 + events.len() as u8);
        [&u64::from(begin).to_le_bytes()[..], &[end, bits, cpu], events].concat()
    };
    let first = stream([0, 200], 0, &[1, 10, 0, 11, 150, 11, 0, 30, 190, 30, 0, 10]);
    let ctf = ctf.with("cpu0", first).with("cpu1", stream(packet, 1, &second));
    Latency::of(&mut ctf.open(), &LatencyOptions::default()).unwrap()
}

#[test]
fn a_thread_that_turns_up_after_a_stream_has_ended_has_not_waited_from_the_start() {
    let from_start =
        |report: &Latency| report.cut_waits.iter().any(|cut| cut.group.tid == Some(30));
    assert!(from_start(&with_a_short_stream([0, 200], [1, 20, 0, 21])));
    let report = with_a_short_stream([0, 100], [1, 20, 0, 21]);
    assert!(!from_start(&report) && report.coverage.covered < 0.6 && report.total.waits.is_none());
}

#[test]
fn a_stream_that_begins_late_has_no_run_before_that() {
    let report = with_a_short_stream([100, 200], [100, 20, 0, 21]);
    assert_eq!(row(&report, 20).run_ns, None);
    assert!(report.coverage.covered < 0.6);
}

#[test]
fn a_loss_before_the_first_event_adds_nothing_to_a_threads_time() {
    let mut t = Recording::new();
    t.thread(10, "web").running_on(0);
    t.at(60_000 * MS).lost(5);
    t.at(60_001 * MS).switch(10, Preempted, 20);
    t.at(60_100 * MS).switch(20, Sleeping, 10);
    t.at(61_000 * MS).switch(10, Sleeping, 0);
    let report = Explanation::of(&mut open(&t.bytes()), None, &Default::default()).unwrap();
    assert_eq!(report.victim.time.unwrap().span_ns(), report.coverage.duration_ns());
}
