//! Has the real `perf script` read what the kit writes. The tests need perf, so they are ignored
//! unless asked for: `cargo test -p tracemill-testkit -- --ignored`.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{Seek, Write};
use std::path::Path;
use std::process::Command;

use tracemill_testkit::State::*;
use tracemill_testkit::{Kernel, Options, Recording, Scope, Simulation, Tracepoint, format_text};

/// The lines that `perf script` prints, with runs of spaces made one.
fn script_path(path: &Path, flags: &[&str]) -> Vec<String> {
    let mut command = Command::new("perf");
    command.args(["script", "--ns", "-G", "-F", "comm,pid,tid,cpu,time,event,trace"]).args(flags);
    // perf 6.1 reads pipe mode reliably only from its standard input.
    let is_pipe = fs::read(path).is_ok_and(|bytes| bytes[8] == 16 || bytes[15] == 16);
    if is_pipe {
        command.args(["-i", "-"]).stdin(File::open(path).unwrap());
    } else {
        command.arg("-i").arg(path);
    }
    let output = command.output().expect("perf is installed");
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && !errors.contains("out of order"), "{errors}");
    let text = String::from_utf8_lossy(&output.stdout);
    text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

fn script(bytes: &[u8], flags: &[&str]) -> Vec<String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    script_path(file.path(), flags)
}

fn every_tracepoint<W: Write + Seek>(t: &mut Recording<W>) {
    t.thread(10, "web").cgroup("/shop/web");
    t.thread(11, "worker").pid(10).prio(100);
    t.at(1).waking(10);
    t.at(2).wakeup(10);
    t.at(3).switch(0, Runnable, 10);
    t.finished_round();
    t.at(4).fork(10, 12);
    t.at(6).cpu(1).migrate(12, 2, 1);
    t.at(5).wakeup_new_on(12, 2);
    t.at(7).cpu(1).switch(0, Runnable, 12);
    t.at(8).cpu(1).exec(12, "/bin/true");
    t.at(9).cpu(1).cgroup_attach(12, "/batch");
    t.at(10).cpu(1).exit(12);
    t.at(11).stat_runtime(10, 8);
    t.at(12).switch(10, Preempted, 11);
    t.at(13).irq_entry(24, "eth0").irq_exit(24).softirq_entry(3).softirq_exit(3);
    t.at(14).local_timer_entry().hrtimer_expire(0x1000, 0x2000).local_timer_exit();
    t.at(15).switch(11, Idle, 0);
}

fn script_every_tracepoint(options: Options) -> Vec<String> {
    let mut t = options.record();
    every_tracepoint(&mut t);
    script(&t.bytes(), &[])
}

fn expected() -> Vec<&'static str> {
    include_str!("every_tracepoint.txt").lines().collect()
}

#[test]
#[ignore = "needs perf"]
fn every_variant_prints_the_same() {
    let new = Options::new;
    for options in [
        new(),
        new().long_size(4),
        new().big_endian(),
        new().big_endian().long_size(4),
        new().big_endian().zstd(),
        new().pipe(),
        new().zstd(),
        new().pipe().zstd(),
        new().base_id(47).cgroups(false).id_index(false),
        new().call_chains().clock_data(1_700_000_000_000_000_000, 5),
        new().scope(Scope::Cpus(vec![0, 1])),
        new().scope(Scope::Threads(vec![10, 11])),
        new().scope(Scope::PerThread(vec![10, 11])),
        new().cpus(512),
        new().cpus(512).pipe(),
    ] {
        assert_eq!(script_every_tracepoint(options.clone()), expected(), "{options:?}");
    }
}

#[test]
#[ignore = "needs perf"]
fn a_folder_prints_the_same() {
    for options in [Options::new(), Options::new().zstd()] {
        let folder = tempfile::tempdir().unwrap();
        let mut t = options.record_folder(&folder).unwrap();
        every_tracepoint(&mut t);
        t.finish().unwrap();
        assert_eq!(script_path(folder.path(), &[]), expected());
    }
}

#[test]
#[ignore = "needs perf"]
fn states_follow_the_kernel() {
    let states = [Runnable, Preempted, Sleeping, Killable, Idle, Zombie, Dead, Raw(128)];
    for (kernel, letters) in
        [(Kernel::V6_1, "R R+ S D I Z X I"), (Kernel::Old, "R R+ S D|K D Z x K")]
    {
        let mut t = Options::new().kernel(kernel).record();
        for (time, state) in (1..).zip(states) {
            t.at(time).switch(10, state, 0);
        }
        let lines = script(&t.bytes(), &[]);
        assert_eq!(
            lines.iter().map(|line| field(line, "prev_state")).collect::<Vec<_>>().join(" "),
            letters
        );
    }
}

#[test]
#[ignore = "needs perf"]
fn side_records_and_custom_tracepoints_in_a_pid_namespace() {
    let format = format_text("hello", 9, &[("int n", 8, 4, true)], r#""n=%d", REC->n"#);
    let mut t = Options::new().pid_namespace(100).switch_events().custom("demo", &format).record();
    t.thread(110, "web").cgroup("/web").running_on(0);
    t.at(1).custom("hello", &(-5_i32).to_le_bytes()).wakeup(110);
    t.at(2).fork_thread(110, 111).rename(111, "pool").mmap2(110, 0x1000, 0x2000, 0, "/bin/web");
    t.at(3).switch_out(110, true).switch_in(111);
    t.at(4).cpu_wide_switch_out(111, false, 110).cpu_wide_switch_in(110, 111);
    t.at(5).lost(7).lost_samples(Tracepoint::Switch, 2).exit_record(111);
    t.closing_lost_samples(Tracepoint::Switch, 0, 7);
    t.bpf_lost_samples(Tracepoint::Switch, 3);
    let flags =
        ["task", "mmap", "switch", "lost", "cgroup"].map(|kind| format!("--show-{kind}-events"));
    let lines = script(&t.bytes(), &flags.each_ref().map(String::as_str));
    assert_eq!(lines, include_str!("side_records.txt").lines().collect::<Vec<_>>());
}

fn field<'a>(line: &'a str, name: &str) -> &'a str {
    let value = line.split(' ').find_map(|word| word.strip_prefix(name)?.strip_prefix('='));
    value.unwrap_or_else(|| panic!("no {name} in {line}"))
}

/// Works out each wait's tid, start and end from perf's text alone.
fn waits_in(lines: &[String], waking_only: bool) -> Vec<(u32, u64, u64)> {
    let wakeup = if waking_only { "sched:sched_waking:" } else { "sched:sched_wakeup:" };
    let (mut waits, mut since) = (Vec::new(), HashMap::new());
    // For each running thread, whether a wakeup has come for it since it switched in.
    let mut running = HashMap::new();
    for line in lines {
        let words: Vec<_> = line.split(' ').collect();
        let time: u64 = words[3].replace(['.', ':'], "").parse().unwrap();
        let tid = |name| field(line, name).parse::<u32>().unwrap();
        if words[4] == wakeup || words[4] == "sched:sched_wakeup_new:" {
            match running.get_mut(&tid("pid")) {
                Some(woken) => *woken = true,
                None => _ = since.insert(tid("pid"), time),
            }
        } else if words[4] == "sched:sched_switch:" {
            let woken_early = running.remove(&tid("prev_pid")) == Some(true) && waking_only;
            if woken_early || field(line, "prev_state").starts_with('R') {
                since.insert(tid("prev_pid"), time);
            }
            let next = tid("next_pid");
            if next != 0 {
                waits.push((next, since.remove(&next).unwrap(), time));
                running.insert(next, false);
            }
        }
    }
    waits
}

#[test]
#[ignore = "needs perf"]
fn simulated_waits_are_those_that_perf_shows() {
    for (seed, waking_only, round_markers) in [(1, false, true), (2, true, true), (3, false, false)]
    {
        let noisy = Simulation { interrupts: true, stat_runtime: true, ..Simulation::default() };
        let (bytes, truth) =
            Simulation { seed, waking_only, round_markers, ..noisy }.record(Options::new());
        let lines = script(&bytes, &[]);
        assert_eq!(lines.len() as u64, truth.samples);
        let waits: Vec<_> = truth.waits.iter().map(|w| (w.tid, w.start_ns, w.end_ns)).collect();
        assert_eq!(waits_in(&lines, waking_only), waits);
    }
}

#[test]
#[ignore = "needs perf"]
fn simulated_losses_are_those_that_perf_shows() {
    let simulation = Simulation { lose_one_in: Some(200), ..Simulation::default() };
    let (bytes, truth) = simulation.record(Options::new());
    let lines = script(&bytes, &["--show-lost-events"]);
    let counts: Vec<u64> = (lines.iter())
        .filter_map(|line| line.split_once("PERF_RECORD_LOST lost "))
        .map(|(_, count)| count.parse().unwrap())
        .collect();
    assert!(counts.len() > 5);
    assert_eq!(counts, truth.losses.iter().map(|loss| loss.records).collect::<Vec<_>>());
    assert_eq!((lines.len() - counts.len()) as u64, truth.samples);
}
