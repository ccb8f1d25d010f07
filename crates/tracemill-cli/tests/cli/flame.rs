//! Stacks and blocked time in each output, from the committed recording of PostgreSQL.

use std::fs;

use tracemill_testkit::{Member, Options, State, Tracepoint};

use crate::support::{MS, Scratch, committed, shop};

fn row_lock() -> Scratch {
    Scratch::new(&fs::read(committed("examples/row-lock.perf.data.zst")).unwrap())
}

#[test]
fn folded_stacks_sum_to_the_blocked_time_of_explain() {
    let scratch = row_lock();
    let lines = scratch.run("flame --cgroup /db --state blocked -f folded -o -").ok();
    let us = |line: &str| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap();
    let blocked_us =
        scratch.run("explain --cgroup /db --json").json()["blocked_ns"].as_u64().unwrap() / 1000;
    assert!(
        lines.lines().map(us).sum::<u64>().abs_diff(blocked_us) <= lines.lines().count() as u64
    );
    let longest = lines.lines().max_by_key(|line| us(line)).unwrap();
    assert!(longest.starts_with("/db;postgres;[blocked on a lock];"), "{longest}");
    assert!(
        longest.contains(";heap_update;XactLockTableWait;")
            && longest.contains("do_epoll_wait_[k]")
    );
}

#[test]
fn a_copy_in_ctf_has_the_same_stacks_and_the_same_verdict() {
    let scratch = row_lock();
    scratch.run("convert -o copy").ends(0, &["written"]);
    let [original, copy] = ["perf.data", "copy"].map(|path| {
        let verdict = scratch.run(&format!("explain {path} --cgroup /db --json")).json();
        let stacks = scratch.run(&format!("flame {path} --cgroup /db -f folded -o -")).ok();
        (verdict["verdict"]["summary"].clone(), stacks)
    });
    assert_eq!(copy, original);
}

#[test]
fn a_copy_in_ctf_still_tells_a_mutex_from_a_condition_variable() {
    const FUTEX_WAIT: u64 = 0xffff_ffff_8100_0000;
    let members = [Member::CallChain, Member::RegsUser];
    let mut t = Options::new().call_chains().layout(Tracepoint::Switch, &members).record();
    t.note(0, [23, u64::MAX, FUTEX_WAIT, 0x100], "futex_wait");
    t.thread(10, "locker");
    t.thread(11, "waiter");
    t.at(MS).call_chain(&[FUTEX_WAIT]).syscall_args([0, 128, 2]).switch(10, State::Sleeping, 11);
    t.at(MS).call_chain(&[FUTEX_WAIT]).syscall_args([0, 393, 0]).switch(11, State::Sleeping, 0);
    t.at(2 * MS).wakeup(10).wakeup(11);
    let scratch = Scratch::new(&t.bytes());
    scratch.run("convert -o copy").ends(0, &["written"]);
    let stacks = scratch.run("flame copy -f folded -o -").ok();
    assert_eq!(stacks, "locker;[blocked on a lock];futex_wait_[k] 1000\n");
}

#[test]
fn perfetto_gets_blocked_time_from_a_compressed_file() {
    let scratch = row_lock();
    scratch.run("convert -o out.pftrace").ends(0, &["written"]);
    let written = fs::read(scratch.path("out.pftrace")).unwrap();
    assert!(written.windows(17).any(|text| text == b"blocked on a lock"));
}

#[test]
fn a_graph_replaces_an_earlier_one_and_nothing_else() {
    let scratch = row_lock().with("notes.svg", b"<svg/>");
    scratch.run("flame").ends(0, &["flame.svg: ", "written"]);
    scratch.run("flame").ends(0, &["written"]);
    scratch.run("flame -o notes.svg").ends(1, &["--force"]);
    assert!(fs::read_to_string(scratch.path("flame.svg")).unwrap().contains("<title>ProcSleep\n"));
}

#[test]
fn names_from_a_trace_stay_text() {
    let mut t = Options::new().call_chains().record();
    t.thread(10, "<script>;\x1b");
    t.note(0, [23, u64::MAX, 0xffff_ffff_8100_0000, 0x10000], "</svg>]]>\n;\u{ffff}");
    t.at(MS).switch(10, State::Uninterruptible, 0);
    t.at(90 * MS).wakeup(10).switch(0, State::Runnable, 10);
    let scratch = Scratch::new(&t.bytes());
    let graph = scratch.run("flame -o -").ok();
    assert_eq!((graph.matches("<script>").count(), graph.matches("]]>").count()), (1, 1));
    assert!(graph.contains("&lt;/svg&gt;") && !graph.contains(['\x1b', '\u{ffff}']));
    let folded = scratch.run("flame -f folded -o -").ok();
    assert!(
        folded.lines().count() == 1 && folded.starts_with("/;<script>:\\x1b;[blocked"),
        "{folded}"
    );
}

#[test]
fn a_trace_with_no_stacks_says_how_to_get_them() {
    let scratch = Scratch::new(&shop(Options::new()));
    scratch.run("flame").ends(1, &["no stacks", "tracemill record"]);
    assert_eq!(scratch.names(), ["perf.data"]);
}

#[test]
fn timehist_shows_the_programs_frames() {
    let scratch = row_lock();
    let lines = scratch.run("sched timehist --cgroup /db").ok();
    assert!(
        lines.contains(" <- ... <- epoll_wait <- WaitEventSetWait <- WaitLatch <- ProcSleep\n")
    );
    assert!(!scratch.run("sched timehist --max-stack 0").ok().contains("<-"));
    let rows = scratch.run("sched timehist --cgroup /db --json").json();
    let has = |row: &serde_json::Value| {
        row["frames"].as_array().is_some_and(|it| it.contains(&"heap_update".into()))
    };
    assert!(rows["rows"].as_array().unwrap().iter().any(has));
}

/// What `perf record --off-cpu` writes to a pipe for `web` (10), which was twice off the CPUs for 2 ms.
fn off_cpu_samples(is_embedded: bool) -> Vec<u8> {
    const ID: u64 = 7;
    let bytes =
        |words: &[u64]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();
    let record = |kind: u64, body: Vec<u8>| {
        [bytes(&[kind | 2 << 32 | (8 + body.len() as u64) << 48]), body].concat()
    };
    // IDENTIFIER, IP, TID and TIME; then RAW, or else PERIOD and CALLCHAIN.
    let members = 1 << 16 | 7 | if is_embedded { 1 << 10 } else { 1 << 8 | 1 << 5 };
    let mut attr = [0; 17];
    // The software event BPF_OUTPUT, in an attribute of 128 bytes.
    (attr[0], attr[1], attr[2], attr[3], attr[16]) = (1 | 128 << 32, 10, 1, members, ID);
    let (ids, chain) = (10 | 10 << 32, [3, -512i64 as u64, 0x1800, 0x1900]);
    let sums = bytes(&[&[2 * MS][..], &chain].concat());
    let rest = match is_embedded {
        true => [&60u32.to_le_bytes()[..], &bytes(&[ids]), &sums, &[0; 12]].concat(),
        false => sums,
    };
    let sample = |time_ns| record(9, [bytes(&[ID, 0x1800, ids, time_ns]), rest.clone()].concat());
    let parts = [
        [b"PERFILE2".to_vec(), bytes(&[16])].concat(),
        record(64, bytes(&attr)),
        record(78, [bytes(&[2, ID]), b"offcpu-time\0\0\0\0\0".to_vec()].concat()),
        record(3, [bytes(&[ids]), b"web\0\0\0\0\0".to_vec()].concat()),
        sample(u64::MAX << 32),
        sample((u64::MAX << 32) + 1),
    ];
    parts.concat()
}

#[test]
fn perfs_off_cpu_sums_are_drawn_and_give_no_verdict() {
    for is_embedded in [false, true] {
        let scratch = Scratch::new(&off_cpu_samples(is_embedded));
        let run = scratch.run("flame --name web -f folded -o -").ends(0, &["blocked from idle"]);
        assert_eq!(run.out, "web;[undecided];0x1900;0x1800 4000\n");
        scratch.run("flame --from +1s").ends(2, &["whole recording"]);
        scratch.run("explain").ends(1, &["tracemill flame"]);
    }
}
