//! `report`. `.ci/check-report` opens its pages in a browser.

use std::fs;

use serde_json::Value;
use tracemill_testkit::Options;
use tracemill_testkit::State::*;

use crate::jvm::recordings;
use crate::support::{MS, Scratch, committed, shop};

fn sections(page: &str) -> Vec<&str> {
    page.split("<section id=\"").skip(1).map(|rest| rest.split_once('"').unwrap().0).collect()
}

/// The page without its tags, in which each run of spaces is one.
fn words(page: &str) -> String {
    let texts = page.split('<').filter_map(|part| Some(part.split_once('>')?.1));
    texts.flat_map(str::split_whitespace).collect::<Vec<_>>().join(" ")
}

fn data(page: &str) -> Value {
    let (_, rest) = page.split_once(r#"type="application/json">"#).unwrap();
    serde_json::from_str(rest.split_once("</script>").unwrap().0).unwrap()
}

#[test]
fn it_says_what_explain_says() {
    let example = |name| fs::read(committed(&format!("examples/noisy-neighbour.{name}"))).unwrap();
    let scratch = Scratch::new(&example("perf.data.zst")).with("symbols", &example("kallsyms"));
    for subject in ["", "--cgroup /shop/web"] {
        let page = scratch.run(&format!("report -o - --kallsyms symbols {subject}")).ok();
        let explained = scratch.run(&format!("explain --json --kallsyms symbols {subject}")).json();
        let verdict = &explained["verdict"];
        assert!(page.contains(&format!("<h1>{}</h1>", verdict["summary"].as_str().unwrap())));
        for line in verdict["evidence"].as_array().unwrap().iter().chain([&verdict["next"]]) {
            assert!(words(&page).contains(line.as_str().unwrap()), "{line}");
        }
        let stall = &data(&page)["stalls"][0];
        let length_ns = stall["to"].as_u64().unwrap() - stall["from"].as_u64().unwrap();
        assert_eq!(length_ns, explained["worst"][0]["wait_ns"]);
    }
}

#[test]
fn it_has_the_sections_that_the_traces_support() {
    let scratch = recordings("G1New", None);
    let page = |arguments: &str| scratch.run(&format!("report -o - {arguments}")).ok();
    let waits = ["verdict", "stalls", "culprits", "lengths", "timeline"];
    assert_eq!(sections(&page("--cgroup /jvm")), [&waits[..], &["recording"]].concat());
    let both = page("perf.data app.jfr --cgroup /jvm");
    assert_eq!(sections(&both), [&waits[..], &["pauses", "recording"]].concat());
    assert_eq!(data(&both)["pauses"].as_array().unwrap().len(), 12);

    let alone = page("app.jfr");
    assert_eq!(sections(&alone), ["verdict", "pauses", "recording"]);
    let verdict = scratch.run("pauses app.jfr").ok();
    assert!(alone.contains(&format!("<h1>{}</h1>", verdict.lines().next().unwrap())));
    assert!(alone.contains("<polyline"));

    scratch.run("convert -o wakeups -e sched_wakeup").ends(0, &[]);
    let bare = page("wakeups");
    assert_eq!(sections(&bare), ["verdict", "recording"]);
    assert!(bare.contains("no scheduler events") && bare.contains("24 events"));
    scratch.run("convert -o switches -e sched_switch").ends(0, &[]);
    assert_eq!(
        sections(&page("switches")),
        ["verdict", "stalls", "culprits", "usage", "timeline", "recording"]
    );
}

#[test]
fn chosen_cpus_leave_out_other_cpus_and_no_pause() {
    let scratch = Scratch::new(&shop(Options::new()));
    for (flags, cpus, switches) in
        [("", &[0, 1][..], 5), ("--cpu 0", &[0], 4), ("--cpu 1", &[1], 1)]
    {
        let page = scratch.run(&format!("report -o - {flags}")).ok();
        let data = data(&page);
        let lanes =
            data["lanes"].as_array().unwrap().iter().map(|lane| lane["cpu"].as_u64().unwrap());
        assert_eq!(lanes.collect::<Vec<_>>(), cpus);
        assert!(words(&page).contains(&format!("sched:sched_switch {switches} ")), "{flags}");
    }
    // A JVM's events are on no CPU.
    let page = recordings("G1New", None).run("report -o - perf.data app.jfr --cpu 0").ok();
    assert_eq!(data(&page)["pauses"].as_array().unwrap().len(), 12);
    assert!(words(&page).contains("jdk.GCPhasePause 12 "));
}

#[test]
fn a_loss_is_drawn_where_it_happened() {
    let mut t = Options::new().cpus(1).record();
    t.thread(10, "a");
    t.at(100 * MS).wakeup(10);
    t.at(120 * MS).switch(0, Runnable, 10);
    t.at(150 * MS).lost(7);
    t.at(200 * MS).switch(10, Sleeping, 0);
    let page = Scratch::new(&t.bytes()).run("report -o -").ok();
    assert!(page.contains(r#"style="left:20%;width:30%" title="7 events lost on CPU 0""#));
    assert!(
        words(&page).contains("Coverage 100 ms, 1 CPU, 7 events lost, 70.0% of the time covered")
    );
    assert_eq!(data(&page)["losses"][0].as_array().unwrap()[..2], [20 * MS, 50 * MS]);
}

#[test]
fn text_from_a_trace_is_never_markup() {
    const NAME: &str = "</script><b>\"&";
    let mut t = Options::new().cpus(1).hostname(NAME).cmdline(&[NAME]).record();
    t.thread(10, NAME).cgroup(&format!("/a{NAME}"));
    t.thread(11, NAME).cgroup(&format!("/b{NAME}")).running_on(0);
    t.at(MS).wakeup(10).irq_entry(1, NAME);
    t.at(30 * MS).irq_exit(1);
    t.at(60 * MS).switch(11, Preempted, 10);
    t.at(90 * MS).switch(10, Sleeping, 11);
    let page = Scratch::new(&t.bytes()).run("report -o -").ok();
    assert_eq!(page.matches("</script>").count(), 2);
    assert!(!page.contains("<b>\"") && page.contains("&lt;/script&gt;&lt;b&gt;&quot;&amp;"));
    assert!(data(&page)["names"].as_array().unwrap().contains(&NAME.into()));
}

#[test]
fn only_an_earlier_report_is_replaced_without_force() {
    let scratch = Scratch::new(&shop(Options::default())).with("notes", b"precious");
    scratch.run("report").ends(0, &["report.html: written"]);
    scratch.run("report --tid 10").ends(0, &[]);
    scratch.run("report --name mistyped").ends(1, &["mistyped"]);
    scratch.run("report --from 7").ends(1, &["after the last event"]);
    assert!(fs::read_to_string(scratch.path("report.html")).unwrap().contains("web (10)"));
    scratch.run("report -o notes").ends(1, &["--force"]);
    scratch.run("report -o perf.data --force").ends(1, &["destroy the input"]);
    scratch.run("report -o notes --force").ends(0, &[]);
    assert_eq!(fs::read_dir(scratch.path("")).unwrap().count(), 3);
}

#[test]
fn a_damaged_trace_gives_a_page_that_says_so() {
    let bytes = shop(Options::default().pipe());
    let run = Scratch::new(&[]).feed("report - -o -", &bytes[..bytes.len() - 20]).ends(3, &[]);
    assert!(run.out.contains("the trace is damaged") && run.out.contains("at byte"));
}
