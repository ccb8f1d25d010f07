//! Call chains whose user frames come in later records.

use tracemill::{Item, Trace};
use tracemill_testkit::State::*;
use tracemill_testkit::{Options, Recording};

use crate::support::{MS, collect, latency, open, row, waits};

const KERNEL: u64 = -128_i64 as u64;
const DEFERRED: u64 = -640_i64 as u64;
const SCHEDULE: u64 = 0xffff_ffff_8100_0000;

/// Each event's frames, `pid` or `prev_pid`, and cgroup.
fn chains(trace: &mut Trace) -> Vec<(Vec<u64>, u64, Option<u64>)> {
    collect(trace, |item| {
        let Item::Event(event) = item else { return None };
        let tid = event.get("pid").or(event.get("prev_pid"))?.as_u64()?;
        Some((event.call_chain()?.collect(), tid, event.cgroup_id()))
    })
}

fn sleep(t: &mut Recording, time_ns: u64, tid: u32, cookie: u64) {
    t.at(time_ns).call_chain(&[KERNEL, SCHEDULE, DEFERRED, cookie]).switch(tid, Sleeping, 0);
}

#[test]
fn user_frames_join_their_samples_however_late_they_come() {
    let new = Options::new;
    for options in [new(), new().big_endian(), new().pipe(), new().zstd(), new().pipe().zstd()] {
        let mut t = options.defer_call_chains().record();
        t.thread(10, "web").cgroup("/web").running_on(0);
        let web = Some(t.cgroup_id("/web"));
        // CPU 1's ring is copied first, so these frames precede their sample in the file.
        t.at(3 * MS).cpu(1).deferred_call_chain(0x3_0000_0000, &[0x3000]);
        t.at(MS).call_chain(&[KERNEL, SCHEDULE + 8, DEFERRED, 0x1_0000_0000]).wakeup(11);
        sleep(&mut t, MS + 1, 10, 0x1_0000_0000);
        sleep(&mut t, 2 * MS, 11, 0x3_0000_0000);
        // This thread never wakes.
        sleep(&mut t, 4 * MS, 12, 0x5_0000_0000);
        for second in 1..5 {
            t.at(second * 1000 * MS).cpu(2).comm_record(13, "other", false);
            t.finished_round();
        }
        t.at(9000 * MS).cpu(1).deferred_call_chain(0x1_0000_0000, &[0x1000, 0x2000]);
        let mut trace = open(&t.bytes());
        let wanted = [
            (vec![SCHEDULE + 8, 0x1000, 0x2000], 11, web),
            (vec![SCHEDULE, 0x1000, 0x2000], 10, web),
            (vec![SCHEDULE, 0x3000], 11, Some(1)),
            (vec![SCHEDULE], 12, Some(1)),
        ];
        assert_eq!(chains(&mut trace), wanted);
        assert!(trace.is_complete() && trace.infos()[0].skipped_records.is_empty());
    }
}

#[test]
fn each_of_many_cookies_finds_its_own_frames() {
    let mut t = Options::new().defer_call_chains().record();
    t.use_rings(1 << 16, true);
    for n in 1..=3000 {
        let cookie = n << 32 | (n % 4);
        t.at(n * MS).wakeup(10);
        t.at(n * MS + 100).switch(0, Runnable, 10);
        t.at(n * MS + 200).cpu(1).deferred_call_chain(cookie, &vec![n; n as usize % 5]);
        sleep(&mut t, n * MS + 300, 10, cookie);
    }
    let bytes = t.bytes();
    for (n, events) in (1..).zip(chains(&mut open(&bytes)).chunks(3)) {
        assert_eq!(events[2].0, [vec![SCHEDULE], vec![n; n as usize % 5]].concat());
    }
    assert_eq!(waits(row(&latency(&bytes), 10)), (3000, 300_000, 100));
}

#[test]
fn a_chain_too_long_for_a_record_keeps_its_innermost_frames() {
    let (mut t, frames) = (Options::new().defer_call_chains().record(), Vec::from_iter(1..8180));
    sleep(&mut t, MS, 10, 7);
    t.at(2 * MS).deferred_call_chain(7, &frames);
    let (chain, tid, _) = chains(&mut open(&t.bytes())).remove(0);
    assert!(chain.len() > 8100 && frames.starts_with(&chain[1..]) && tid == 10);
}

#[test]
fn a_record_that_claims_more_frames_than_it_has_is_damage() {
    let mut t = Options::new().defer_call_chains().record();
    sleep(&mut t, MS, 10, 7);
    t.at(2 * MS).record(22, 0, [7, 2, 0x1000].map(u64::to_le_bytes).as_flattened());
    let mut trace = open(&t.bytes());
    assert_eq!(chains(&mut trace)[0].0, [SCHEDULE]);
    assert!(!trace.is_complete());
}
