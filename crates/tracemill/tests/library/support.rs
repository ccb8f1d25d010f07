//! Short ways to open what the testkit wrote, and to look at it.

use std::io::Cursor;
use std::path::{Path, PathBuf};

use proptest::test_runner::{Config, RngSeed};
use serde_json::Value;
use tempfile::NamedTempFile;
use tracemill::filter::{Query, Selection, Subject, Time};
use tracemill::listing::{Format, Listing};
use tracemill::sched::explain::{Cause, ExplainOptions, Explanation, Victim};
use tracemill::sched::{Latency, LatencyOptions, LatencyRow};
use tracemill::{Input, Item, Loss, OpenOptions, Packet, Result, Symbols, Trace};
use tracemill_testkit::State::*;
use tracemill_testkit::{Options, Recording, Simulation, Truth};

pub const MS: u64 = 1_000_000;

/// The same cases on every run.
pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// A path from the repository's root.
pub fn committed(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

pub fn file(bytes: &[u8]) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    file
}

pub fn open_all(options: OpenOptions, traces: &[&[u8]]) -> Result<Trace> {
    let input = |bytes: &&[u8]| Input::from_reader("test", Cursor::new(bytes.to_vec()));
    let inputs = traces.iter().map(input).collect::<Result<Vec<_>>>()?;
    OpenOptions { rewindable: true, ..options }.open_inputs(inputs)
}

pub fn open(bytes: &[u8]) -> Trace {
    open_all(OpenOptions::default(), &[bytes]).unwrap()
}

pub fn latency(bytes: &[u8]) -> Latency {
    Latency::of(&mut open(bytes), &LatencyOptions::default()).unwrap()
}

pub fn explain(trace: &mut Trace, selection: Selection, symbols: &Symbols) -> Explanation {
    let options =
        ExplainOptions { selection, symbols: symbols.clone(), symfs: None, victims: usize::MAX };
    Explanation::of(trace, None, &options).unwrap()
}

pub fn in_cgroup(path: &str) -> Selection {
    let subject = Subject { cgroups: vec![path.into()], ..Subject::default() };
    Selection { subject, ..Selection::default() }
}

pub fn time(ns: u64) -> Option<Time> {
    Some(format!("{ns}ns").parse().unwrap())
}

/// The cause and the culprit that a verdict names.
pub fn verdict(victim: &Victim) -> Option<(Cause, Option<&str>)> {
    victim.verdict.as_ref().map(|verdict| (verdict.cause, verdict.by.as_deref()))
}

pub fn caused_ns(victim: &Victim, cause: Cause) -> u64 {
    victim.causes.iter().filter(|share| share.cause == cause).map(|share| share.ns).sum()
}

/// The one row of the thread `tid`.
pub fn row(latency: &Latency, tid: u32) -> &LatencyRow {
    let rows: Vec<_> = latency.rows.iter().filter(|row| row.group.tid == Some(tid)).collect();
    assert_eq!(rows.len(), 1, "rows of {tid} in {:#?}", latency.rows);
    rows[0]
}

/// The count, the sum and the longest of a row's waits.
pub fn waits(row: &LatencyRow) -> (u64, u64, u64) {
    (row.waits.unwrap(), row.wait_ns.unwrap(), row.max_ns.unwrap_or(0))
}

pub fn listed(trace: &mut Trace, listing: &Listing) -> Result<String> {
    let mut out = Vec::new();
    trace.rewind()?;
    listing.write(trace, &mut out)?;
    Ok(String::from_utf8(out).unwrap())
}

pub fn text(trace: &mut Trace) -> String {
    listed(trace, &Listing::default()).unwrap()
}

pub fn json_lines(trace: &mut Trace, listing: Listing) -> Result<Vec<Value>> {
    let lines = listed(trace, &Listing { format: Format::Json, ..listing })?;
    Ok(lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect())
}

/// What `pick` makes of each item, from the start of `trace`.
pub fn collect<T>(trace: &mut Trace, mut pick: impl FnMut(Item<'_>) -> Option<T>) -> Vec<T> {
    trace.rewind().unwrap();
    let mut picked = Vec::new();
    trace.for_each(|batch| picked.extend(batch.unwrap().items().filter_map(&mut pick)));
    picked
}

pub fn times(trace: &mut Trace) -> Vec<u64> {
    collect(trace, |item| if let Item::Event(event) = item { event.time_ns() } else { None })
}

pub fn losses(trace: &mut Trace) -> Vec<Loss> {
    collect(trace, |item| if let Item::Loss(loss) = item { Some(loss) } else { None })
}

/// On CPU 0, `tid` is woken at `start_ns`, waits `wait_ns`, runs for 1 ms and sleeps.
pub fn wait_and_run(t: &mut Recording, tid: u32, start_ns: u64, wait_ns: u64) {
    t.at(start_ns).wakeup(tid);
    t.at(start_ns + wait_ns).switch(0, Runnable, tid);
    t.at(start_ns + wait_ns + MS).switch(tid, Sleeping, 0);
}

/// A recording in which `web` (10) waits 2 ms from `start_ns`.
pub fn one_wait(options: Options, start_ns: u64) -> Vec<u8> {
    let mut t = options.record();
    t.thread(10, "web").cgroup("/shop/web");
    wait_and_run(&mut t, 10, start_ns, 2 * MS);
    t.bytes()
}

pub fn packets(trace: &mut Trace) -> Vec<Packet> {
    let mut packets = Vec::new();
    let keep = |_, packet| {
        packets.push(packet);
        Ok(())
    };
    trace.each_packet(keep).unwrap();
    packets
}

/// A history that switches and wakeups alone can tell.
pub fn plain_history(events: u64) -> Truth {
    let simulation =
        Simulation { events, forks: false, migrations: false, ..Simulation::default() };
    simulation.record(Options::new()).1
}

pub fn assert_has_the_waits_of(truth: &Truth, trace: &mut Trace) {
    let latency = Latency::of(trace, &LatencyOptions::default()).unwrap();
    for thread in &truth.threads {
        let own = truth.waits.iter().filter(|wait| wait.tid == thread.tid);
        let lengths: Vec<_> = own.map(|wait| wait.end_ns - wait.start_ns).collect();
        let wanted = (lengths.len() as u64, lengths.iter().sum(), *lengths.iter().max().unwrap());
        let row = row(&latency, thread.tid);
        assert_eq!((waits(row), row.group.name.as_ref()), (wanted, Some(&thread.name)));
    }
}

pub fn listing_of(selection: Selection) -> Listing {
    Listing { query: selection.into(), ..Listing::default() }
}

pub fn listing_named(glob: &str) -> Listing {
    Listing { query: Query { events: vec![glob.into()], ..Query::default() }, ..Listing::default() }
}

pub fn listing_meeting(condition: &str) -> Listing {
    let condition = Some(condition.parse().unwrap());
    Listing { query: Query { condition, ..Query::default() }, ..Listing::default() }
}
