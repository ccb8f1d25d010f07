//! `pauses`, and `explain` with a JVM's recording.

use tracemill_testkit::Options;
use tracemill_testkit::State::*;
use tracemill_testkit::jfr::Chunk;

use crate::support::{MS, Scratch};

const START: u64 = 1_700_000_000_000_000_000;

/// Twelve pauses of 4 ms of work. From the seventh on, a hog takes the CPU for 8 ms of each.
pub fn recordings(collector: &str, lost_bytes: Option<u64>) -> Scratch {
    let mut t = Options::new().cpus(1).clock_data(START, 1000 * MS).record();
    t.thread(101, "VM Thread").cgroup("/jvm");
    t.thread(200, "hog").cgroup("/batch");
    let mut chunk = Chunk::new(START);
    chunk.thread(101, "VM Thread");
    for index in 0..12 {
        let (start_ns, hog_ms) = ((10 + 30 * index) * MS, index / 6 * 8);
        let length_ns = (4 + hog_ms) * MS;
        t.at(999 * MS + start_ns).wakeup(101).wakeup(200).switch(0, Runnable, 101);
        t.at(1001 * MS + start_ns).switch(101, Preempted, 200);
        t.at((1001 + hog_ms) * MS + start_ns).switch(200, Sleeping, 101);
        t.at(1001 * MS + start_ns + length_ns).switch(101, Sleeping, 0);
        chunk.pause(101, index, collector, START + start_ns, length_ns);
        chunk.event("jdk.G1MMU", START + start_ns + length_ns, |fields| {
            fields.int(20).int(4 + hog_ms).int(10)
        });
    }
    if let Some(amount) = lost_bytes {
        chunk.event("jdk.DataLoss", START + 20 * MS, |fields| fields.int(amount));
    }
    Scratch::new(&t.bytes()).with("app.jfr", &chunk.bytes())
}

#[test]
fn reports() {
    let scratch = recordings("G1New", None);
    let commands = [
        "pauses app.jfr -n 2",
        "pauses app.jfr --events --to +35ms",
        "pauses --tid 101 --goal 5ms/50ms -w 10ms,1s -n 1",
    ];
    let mut transcript = commands
        .map(|command| format!("$ tracemill {command}\n{}\n", scratch.run(command).ok()))
        .concat();
    let explained = scratch.run("explain perf.data app.jfr --cgroup /jvm").ok();
    // The rest is the report on the subject's waits.
    transcript += &explained.split_inclusive("\n\n").take(4).collect::<String>();
    insta::assert_snapshot!(transcript);
}

#[test]
fn json_has_every_pause_and_the_chosen_windows() {
    let report = recordings("G1New", None).run("pauses app.jfr --json --window 24ms").json();
    assert_eq!(
        (
            report["pauses"].as_array().unwrap().len(),
            report["goal"]["violations"].as_array().unwrap().len()
        ),
        (12, 6)
    );
    let first = serde_json::json!({"start_ns": START + 10 * MS, "duration_ns": 4 * MS, "gc_id": 0, "name": "GC Pause", "collector": "G1New", "cause": null});
    assert_eq!((&report["pauses"][0], &report["mmu"][0]["utilization"]), (&first, &0.5.into()));
}

#[test]
fn every_result_shows_lost_data_and_keeps_names_as_text() {
    let scratch = recordings("G1\x1b[2J", Some(777));
    for command in
        ["info", "print", "pauses", "pauses --events", "explain perf.data", "convert -o out"]
    {
        let run = scratch.run(&format!("{command} app.jfr")).ends(0, &[]);
        let all = run.out + &run.err;
        assert!(all.contains("777 bytes") && !all.contains('\x1b'), "{command}: {all}");
    }
    assert_eq!(scratch.run("pauses out --json").json()["pause_ns"], 96 * MS);
}

#[test]
fn requests_that_cannot_be_met_say_why() {
    let scratch = recordings("G1New", None);
    scratch.run("pauses app.jfr --goal 100ms/10ms").ends(2, &["10ms/100ms"]);
    scratch.run("pauses app.jfr --window 0ms").ends(2, &["more than zero"]);
    scratch.run("pauses app.jfr --tid 101").ends(2, &["stops every thread"]);
    std::fs::copy(scratch.path("app.jfr"), scratch.path("other.jfr")).unwrap();
    scratch.run("pauses app.jfr other.jfr").ends(2, &["one JVM"]);
    scratch.run("pauses --gc-only").ends(2, &["a JVM's recording"]);
    scratch.run("pauses --events").ends(1, &["--goal"]);
    scratch.run("explain app.jfr").ends(1, &["tracemill pauses"]);
}

#[test]
fn a_neighbour_is_not_taken_for_the_jvm() {
    let said = recordings("G1New", None).run("explain perf.data app.jfr --name hog").ok();
    assert!(said.contains("no thread of the subject is the JVM's"), "{said}");
}

#[test]
fn a_missing_chunk_is_a_loss_and_a_repeated_one_counts_once() {
    let chunk = |start_ns, gc_id| {
        let mut chunk = Chunk::new(start_ns);
        chunk.thread(101, "VM Thread");
        chunk.pause(101, gc_id, "G1New", start_ns + MS, MS);
        chunk.bytes()
    };
    let (first, later) = (chunk(START, 0), chunk(START + 3_600_000 * MS, 1));
    let report = |bytes: &[u8]| {
        let report = Scratch::new(bytes).run("pauses --json").json();
        [&report["pause_ns"], &report["losses"]].map(|figure| figure.as_u64().unwrap())
    };
    assert_eq!(report(&first.repeat(2)), [MS, 0]);
    assert_eq!(report(&[&first[..], &later].concat()), [2 * MS, 1]);

    let scratch = Scratch::new(&[&first[..], &later[..40]].concat());
    scratch.run("convert -o copy").ends(3, &["cut short"]);
    assert_eq!(scratch.run("info copy --json").json()["losses"], 1);
}

#[test]
fn a_folder_of_two_jvms_is_refused_as_two_arguments_are() {
    let bytes = |start_ns| Chunk::new(start_ns).pause(101, 0, "G1New", start_ns, MS).bytes();
    let scratch = recordings("G1New", None);
    std::fs::create_dir(scratch.path("jvms")).unwrap();
    let scratch =
        scratch.with("jvms/a.jfr", &bytes(START)).with("jvms/b.jfr", &bytes(START + 5 * MS));
    for command in ["pauses jvms", "explain perf.data jvms"] {
        scratch.run(command).ends(2, &["more than one JVM"]);
    }
    assert!(scratch.run("report jvms -o -").ok().contains("more than one JVM"));
}

#[test]
fn the_headline_counts_allocation_stalls_unless_only_gc_is_asked_for() {
    let mut chunk = Chunk::new(START);
    chunk.pause(101, 0, "Z", START, MS).pause(101, 1, "Z", START + 999 * MS, MS);
    chunk.event("jdk.ZAllocationStall", START + 100 * MS, |length| length.int(600 * MS));
    let scratch = Scratch::new(&chunk.bytes());
    let all = scratch.run("pauses --goal 50ms/100ms").ok();
    let total = "3 stops, 602 ms in all: 60.2% of 1.00 s, with 2.00 ms in GC pauses";
    assert!(all.contains("was missed after 1 stop.") && all.contains(total), "{all}");
    assert!(scratch.run("report -o -").ok().contains(total));
    let gc = scratch.run("pauses --goal 50ms/100ms --gc-only").ok();
    assert!(gc.contains("was met.") && gc.contains("2 pauses, 2.00 ms in all"), "{gc}");
}

#[test]
fn lost_samples_hide_no_pause_in_a_conversion_either() {
    let mut chunk = Chunk::new(START);
    chunk.pause(101, 0, "Z", START, MS).pause(101, 1, "Z", START + 999 * MS, MS);
    chunk.event("jdk.CPUTimeSamplesLost", START + 100 * MS, |count| count.int(7));
    let scratch = Scratch::new(&chunk.bytes());
    scratch.run("convert -o copy").ends(0, &["7 events lost"]);
    let report = scratch.run("pauses copy --goal 50ms/100ms --json").json();
    assert_eq!((&report["goal"]["met"], &report["lost_events"]), (&true.into(), &7.into()));
}
