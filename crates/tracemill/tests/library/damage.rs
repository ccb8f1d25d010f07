//! Files that are cut, killed or overwritten give what is intact, and say that they are not whole.

use tracemill::filter::{Selection, Time};
use tracemill::listing::Listing;
use tracemill::sched::{Latency, LatencyOptions};
use tracemill::{LossUnit, OpenOptions, Result, Summary, Trace};
use tracemill_testkit::State::*;
use tracemill_testkit::{Options, Simulation};

use crate::support::{
    MS, file, json_lines, latency, listing_of, losses, one_wait, open, open_all, text, times,
};

fn simulated(options: Options) -> Vec<u8> {
    Simulation::default().record(options).0
}

fn borrowing(bytes: &[u8], lender: Options) -> Result<Trace> {
    let lender = file(&one_wait(lender, MS));
    open_all(
        OpenOptions { formats_from: Some(lender.path().into()), ..Default::default() },
        &[bytes],
    )
}

/// Checks that `damaged` has only events of `whole`, at least `share` of them, and is incomplete.
fn assert_part(damaged: &mut Trace, whole: &[u8], share: f64) {
    let (part, all) = (times(damaged), times(&mut open(whole)));
    assert!(part.len() < all.len() && part.len() as f64 >= share * all.len() as f64);
    assert!(part.is_sorted() && part.iter().all(|time_ns| all.binary_search(time_ns).is_ok()));
    assert!(!damaged.is_complete() && !losses(damaged).is_empty());
}

#[test]
fn a_cut_recording_gives_what_is_intact() {
    for options in [Options::new(), Options::new().pipe(), Options::new().zstd()] {
        let whole = simulated(options);
        assert_part(&mut open(&whole[..whole.len() / 2 + 1]), &whole, 0.4);
    }
}

#[test]
fn a_killed_recording_gives_the_time_cpu_and_thread_of_each_sample() {
    let mut trace = open(&one_wait(Options::new().killed(), MS));
    let lines = json_lines(&mut trace, Listing::default()).unwrap();
    let events: Vec<_> = (lines.iter().filter(|line| line.get("name").is_some()))
        .map(|line| ["time_ns", "cpu", "tid"].map(|key| line[key].as_u64().unwrap()))
        .collect();
    assert_eq!(events, [[MS, 0, 0], [3 * MS, 0, 0], [4 * MS, 0, 10]]);
    let summary = Summary::of(&mut trace).unwrap();
    assert_eq!((summary.events, summary.complete), (3, false));
    let error = Latency::of(&mut trace, &LatencyOptions::default()).unwrap_err();
    assert!(error.to_string().contains("--formats-from"), "{error}");
}

#[test]
fn formats_from_the_same_boot_decode_it_in_full() {
    let mut trace = borrowing(&simulated(Options::new().killed()), Options::new()).unwrap();
    let decoded = text(&mut trace);
    let events = decoded.lines().filter(|line| !line.contains("LOST"));
    assert!(events.eq(text(&mut open(&simulated(Options::new()))).lines()));
    let report = Latency::of(&mut trace, &LatencyOptions::default()).unwrap();
    assert!(report.total.waits > Some(1_000) && !report.coverage.complete);
}

#[test]
fn only_a_perf_data_can_lend_formats() {
    let lender = tempfile::NamedTempFile::new().unwrap();
    let dat = tracemill_testkit::trace_dat::TraceDat::new(Options::new());
    std::fs::write(&lender, dat.bytes()).unwrap();
    let options = OpenOptions { formats_from: Some(lender.path().into()), ..Default::default() };
    let error = options.open([&lender]).unwrap_err().to_string();
    assert!(error.contains("it is not a perf.data"), "{error}");
}

#[test]
fn formats_from_another_boot_are_refused() {
    let killed = simulated(Options::new().killed());
    for base_id in [299, 301, 900] {
        let error = borrowing(&killed, Options::new().base_id(base_id))
            .and_then(|mut trace| Latency::of(&mut trace, &LatencyOptions::default()))
            .unwrap_err();
        assert!(error.to_string().contains("not from the same boot"), "{base_id}: {error}");
    }
}

#[test]
fn a_recording_with_no_formats_has_none_to_lend() {
    let error = borrowing(&simulated(Options::new().killed()), Options::new().killed());
    assert!(error.unwrap_err().to_string().contains("no tracepoint formats"));
}

#[test]
fn a_files_own_formats_come_before_borrowed_ones() {
    let bytes = one_wait(Options::new(), MS);
    let mut trace = borrowing(&bytes, Options::new().base_id(301)).unwrap();
    assert_eq!(text(&mut trace), text(&mut open(&bytes)));
}

#[test]
fn reading_goes_on_after_damage_in_the_middle() {
    let whole = simulated(Options::new());
    for fill in [0, 0xff] {
        let (mut bytes, middle) = (whole.clone(), whole.len() / 2);
        bytes[middle..middle + 4096].fill(fill);
        let mut trace = open(&bytes);
        assert!(times(&mut trace).len() > 4_900 && !trace.is_complete());
        let damage = &trace.infos()[0].damage[0];
        assert!(damage.offset.abs_diff(middle as u64) < 200, "{damage}");
        assert!(losses(&mut trace).iter().any(|loss| loss.unit == LossUnit::Bytes));
    }
}

#[test]
fn damage_before_the_end_of_a_window_makes_its_report_incomplete() {
    let simulation = Simulation { events: 20_000, mean_gap_ns: MS, ..Simulation::default() };
    let (mut bytes, truth) = simulation.record(Options::new());
    let early = bytes.len() / 4;
    bytes[early..early + 4096].fill(0);
    let to = Some(Time::Clock(truth.first_ns.midpoint(truth.last_ns)));
    let selection = Selection { to, ..Selection::default() };
    let options = LatencyOptions { selection: selection.clone(), ..Default::default() };
    let coverage = Latency::of(&mut open(&bytes), &options).unwrap().coverage;
    assert!(coverage.losses.lost_bytes > 0 && !coverage.complete, "{coverage:?}");

    let mut trace = open(&bytes);
    json_lines(&mut trace, listing_of(selection)).unwrap();
    assert!(!trace.is_complete());
}

#[test]
fn a_section_that_claims_to_be_huge_is_refused() {
    let mut bytes = one_wait(Options::new(), MS);
    let size_of_attrs = 32..40;
    bytes[size_of_attrs].copy_from_slice(&(1_u64 << 60).to_le_bytes());
    let error = open_all(OpenOptions::default(), &[&bytes]).unwrap_err();
    assert!(error.to_string().contains("list of events is damaged"), "{error}");
}

#[test]
fn a_cpu_whose_records_are_all_cut_off_is_lost_from_the_earliest_event() {
    let mut t = Options::new().cpus(3).pipe().record();
    t.at(50 * MS).cpu(0).wakeup(20);
    // In between, it ran on CPU 2.
    t.at(MS).cpu(1).wakeup_on(10, 2);
    t.at(40 * MS).cpu(1).switch(0, Runnable, 10);
    t.at(2 * MS).cpu(2).switch(0, Runnable, 10);
    let bytes = t.bytes();
    let report = latency(&bytes[..bytes.len() - 20]);
    assert_eq!((report.total.waits, report.coverage.covered), (None, 0.0));
}
