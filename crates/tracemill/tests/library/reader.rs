//! Every shape of perf.data gives the same events.

use serde_json::json;
use tracemill::listing::Listing;
use tracemill::{FieldHandle, Input, Item, OpenOptions, Summary};
use tracemill_testkit::State::*;
use tracemill_testkit::{Options, Simulation, Tracepoint, format_text};

use crate::support::{
    MS, collect, file, json_lines, latency, one_wait, open, row, text, wait_and_run, waits,
};

fn simulation() -> Simulation {
    Simulation { events: 2_000, interrupts: true, stat_runtime: true, ..Simulation::default() }
}

fn plain_text() -> String {
    let (bytes, truth) = simulation().record(Options::new());
    let text = text(&mut open(&bytes));
    assert_eq!(text.lines().count() as u64, truth.samples);
    text
}

#[test]
fn tracepoints_are_found_by_name_whatever_their_ids() {
    // 301 is `sched_switch` in the second file, and `sched_waking` in the first.
    for base_id in [300, 301, 1, 60_000] {
        let bytes = one_wait(Options::new().base_id(base_id), MS);
        assert_eq!(waits(row(&latency(&bytes), 10)), (1, 2 * MS, 2 * MS));
        let lines =
            json_lines(&mut open(&bytes), Listing { all_fields: true, ..Default::default() });
        let switch = &lines.unwrap()[1];
        assert_eq!(switch["name"], "sched:sched_switch");
        assert_eq!(switch["fields"]["common_type"], base_id);
    }
}

#[test]
fn byte_order_long_size_pipe_mode_and_compression_change_nothing() {
    let choices: [fn(Options) -> Options; 5] = [
        Options::big_endian,
        |options| options.long_size(4),
        Options::pipe,
        Options::zstd,
        |options| options.id_index(false),
    ];
    let report = |bytes: &[u8]| serde_json::to_value(latency(bytes)).unwrap();
    let (plain_text, plain_report) = (plain_text(), report(&simulation().record(Options::new()).0));
    for set in 1..1 << choices.len() {
        let chosen = choices.iter().enumerate().filter(|(bit, _)| set >> bit & 1 == 1);
        let options = chosen.fold(Options::new(), |options, (_, choice)| choice(options));
        let (bytes, _) = simulation().record(options.clone());
        let mut trace = open(&bytes);
        assert!(text(&mut trace) == plain_text && trace.is_complete(), "{options:?}");
        assert!(report(&bytes) == plain_report, "{options:?}");
    }
}

#[test]
fn a_folder_gives_the_events_of_all_its_files() {
    for options in [Options::new(), Options::new().zstd().big_endian()] {
        let folder = tempfile::tempdir().unwrap();
        let mut t = simulation().fit(options).record_folder(&folder).unwrap();
        simulation().run(&mut t);
        t.finish().unwrap();
        assert!(text(&mut tracemill::open(&folder).unwrap()) == plain_text());

        let alone = tracemill::open(folder.path().join("data")).unwrap_err();
        assert!(alone.to_string().contains("name the whole folder"), "{alone}");
    }
}

#[test]
fn a_folder_that_lacks_a_file_is_incomplete() {
    for missing in ["data.0", "data.2", "data.3"] {
        let folder = tempfile::tempdir().unwrap();
        let mut t = simulation().fit(Options::new()).record_folder(&folder).unwrap();
        simulation().run(&mut t);
        t.finish().unwrap();
        std::fs::remove_file(folder.path().join(missing)).unwrap();
        let summary = Summary::of(&mut tracemill::open(&folder).unwrap()).unwrap();
        assert!(!summary.complete && summary.events > 1_000, "without {missing}");
        assert!(summary.traces[0].damage[0].path.ends_with(missing));
    }
}

#[test]
fn in_a_pid_namespace_threads_keep_their_global_ids_and_own_names() {
    let mut t = Options::new().pid_namespace(100).record();
    // Inside the namespace `inner` is 10, which is the tid of `outer` in the tracepoints.
    t.thread(10, "outer");
    t.thread(110, "inner");
    t.thread(111, "helper").pid(110);
    t.at(MS).wakeup(10).wakeup(110).wakeup(111);
    for (step, (prev, next)) in (2..).zip([(0, 10), (10, 110), (110, 111), (111, 0)]) {
        t.at(step * MS).switch(prev, Sleeping, next);
    }
    let report = latency(&t.bytes());
    for (tid, name, pid) in
        [(10, "outer", None), (110, "inner", Some(110)), (111, "helper", Some(110))]
    {
        let group = &row(&report, tid).group;
        assert_eq!((group.name.as_deref(), group.pid), (Some(name), pid));
    }
}

#[test]
fn a_handle_reads_what_a_name_does() {
    let mut handle = FieldHandle::new("next_pid");
    for base_id in [300, 7] {
        let bytes = one_wait(Options::new().base_id(base_id), MS);
        let values = collect(&mut open(&bytes), |item| {
            let Item::Event(event) = item else { return None };
            assert_eq!(handle.int(&event), event.get("next_pid").and_then(|pid| pid.as_i64()));
            Some((handle.int(&event), event.get("common_pid")?.as_i64()?))
        });
        assert_eq!(values, [(None, 0), (Some(10), 0), (Some(0), 10)]);
    }
}

#[test]
fn samples_carry_their_thread_cgroup_and_call_chain() {
    let mut t = Options::new().call_chains().record();
    t.thread(11, "worker").pid(10).cgroup("/shop/web").running_on(2);
    let user_marker = -512_i64 as u64;
    t.at(5).cpu(2).call_chain(&[user_marker, 0x1000, 0x2000]).migrate(11, 2, 1);
    let fields = json!({"comm": "worker", "pid": 11, "prio": 120, "orig_cpu": 2, "dest_cpu": 1});
    assert_eq!(
        json_lines(&mut open(&t.bytes()), Listing::default()).unwrap(),
        [json!({
            "time_ns": 5, "name": "sched:sched_migrate_task", "cpu": 2, "tid": 11, "pid": 10,
            "comm": "worker", "cgroup": "/shop/web", "fields": fields, "call_chain": [0x1000, 0x2000],
        })]
    );
}

#[test]
fn a_format_that_cannot_be_evaluated_prints_names_and_values() {
    let fields = [("int n", 8, 4, true), ("u16 pair[2]", 12, 4, false)];
    let format = format_text("odd", 9, &fields, r#""%d", kernel_function(REC->n)"#);
    let mut t = Options::new().custom("demo", &format).record();
    t.at(1).custom("odd", &[0xfb, 0xff, 0xff, 0xff, 1, 0, 2, 0]);
    let line = text(&mut open(&t.bytes()));
    assert!(line.ends_with("demo:odd: n=-5 pair=[1,2]\n"), "{line}");
}

#[test]
fn the_summary_has_the_machine_the_clock_and_unknown_records() {
    let mut t = Options::new().hostname("db-7").clock_data(1_000_000 * MS, 4 * MS).record();
    t.at(5).wakeup(10).record(55, 0, &[0; 8]);
    t.at(9).wakeup(11);
    let summary = Summary::of(&mut open(&t.bytes())).unwrap();
    assert_eq!((summary.events, summary.first_ns, summary.last_ns), (2, Some(5), Some(9)));
    let info = &summary.traces[0];
    assert_eq!((info.machine.host.as_deref(), info.machine.cpus), (Some("db-7"), Some(4)));
    assert_eq!(
        (&*info.clock.name, info.clock.origin_ns),
        ("CLOCK_MONOTONIC", Some(999_996_000_000))
    );
    assert!(summary.complete && info.skipped_records["type 55"] == 1);
}

#[test]
fn a_file_rewinds_and_a_plain_pipe_says_why_it_cannot() {
    let bytes = one_wait(Options::new().pipe().tracepoints(&Tracepoint::PERF_SCHED), MS);
    let mut trace = tracemill::open(file(&bytes)).unwrap();
    assert_eq!(text(&mut trace), text(&mut trace));

    let input = Input::from_reader("pipe", std::io::Cursor::new(bytes)).unwrap();
    let mut trace = OpenOptions::default().open_inputs([input]).unwrap();
    assert_eq!(text(&mut trace).lines().count(), 2);
    assert!(trace.rewind().unwrap_err().to_string().contains("rewindable"));
}

#[test]
fn metadata_among_a_pipes_first_samples_costs_no_wait() {
    let mut t = Options::new().pipe().record();
    wait_and_run(&mut t, 10, MS, 2 * MS);
    t.raw_record(65, 0, &[0; 72]);
    // More than is read at a time, with no sample.
    (0..5).for_each(|_| t.raw_record(82, 0, &[0; 60_000]));
    wait_and_run(&mut t, 10, 10 * MS, 3 * MS);
    assert_eq!(waits(row(&latency(&t.bytes()), 10)), (2, 5 * MS, 3 * MS));
}
