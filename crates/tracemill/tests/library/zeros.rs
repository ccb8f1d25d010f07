//! Stretches of zeros, as a crash or a bad copy leaves, in perf.data and trace.dat.

use std::collections::HashSet;
use std::fs;

use tracemill::{Item, Loss, Trace};
use tracemill_testkit::{Options, Simulation};

use crate::ftrace::{SHAPES, shaped};
use crate::support::{collect, losses, open, plain_history};

type Event = (u32, u64, Vec<u8>);

fn events(trace: &mut Trace) -> HashSet<Event> {
    let events = collect(trace, |item| match item {
        Item::Event(event) => Some((event.cpu()?, event.time_ns()?, event.payload().to_vec())),
        _ => None,
    });
    events.into_iter().collect()
}

/// Checks that `damaged` has no false event, and a loss for each that it lacks between its ends.
fn assert_accounts_for(whole: &HashSet<Event>, damaged: &mut Trace, case: &str) {
    let (kept, losses) = (events(damaged), losses(damaged));
    assert!(kept.is_subset(whole), "{case}: {:?}", kept.difference(whole).next());
    assert!(kept.len() == whole.len() || !(damaged.is_complete() || losses.is_empty()), "{case}");
    let times = || kept.iter().map(|event| event.1);
    let Some((first_ns, last_ns)) = times().min().zip(times().max()) else { return };
    let is_inside = |event: &&Event| (first_ns..=last_ns).contains(&event.1);
    for &(cpu, time_ns, _) in whole.difference(&kept).filter(is_inside) {
        let covers = |loss: &Loss| {
            loss.cpu.is_none_or(|own| own == cpu) && (loss.from_ns..=loss.to_ns).contains(&time_ns)
        };
        assert!(losses.iter().any(covers), "{case}: CPU {cpu} at {time_ns}, in {losses:?}");
    }
}

fn zeroed(bytes: &[u8], at: usize, length: usize) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    bytes[at..].iter_mut().take(length).for_each(|byte| *byte = 0);
    bytes
}

#[test]
fn zeros_anywhere_in_the_pages_of_a_trace_dat_are_damage_and_a_loss() {
    let truth = plain_history(2000);
    for shape in SHAPES {
        let bytes = shaped(shape, Options::new()).replaying(&truth).bytes();
        let whole = events(&mut open(&bytes));
        let mut empty = shaped(shape, Options::new()).replaying(&truth);
        empty.rings.clear();
        let start = empty.bytes().len().next_multiple_of(1024);
        // These reach the head, the middle and the tail of each CPU, and the inside of an event.
        for page in (start..bytes.len() - 4096).step_by(1024) {
            for (at, length) in [(page, 1024), (page, 3072), (page + 404, 2048)] {
                let mut trace = open(&zeroed(&bytes, at, length));
                assert_accounts_for(&whole, &mut trace, &format!("{shape:?}, {length} at {at}"));
            }
        }
    }
}

#[test]
fn zeroed_pages_in_a_row_are_one_place() {
    let bytes = shaped(SHAPES[0], Options::new()).replaying(&plain_history(2000)).bytes();
    let at = bytes.len() - 8 * 1024;
    let mut trace = open(&zeroed(&bytes, at, 4096));
    assert_eq!(losses(&mut trace).iter().map(|loss| loss.count).collect::<Vec<_>>(), [Some(4096)]);
    let [damage] = &trace.infos()[0].damage[..] else { panic!("{:?}", trace.infos()[0].damage) };
    assert!(damage.offset == at as u64 && damage.problem.contains("4,096 bytes"), "{damage}");
}

fn simulation() -> Simulation {
    Simulation { events: 3000, ..Simulation::default() }
}

#[test]
fn zeroed_or_missing_records_of_a_perf_data_are_damage_and_a_loss() {
    let new = Options::new;
    for options in [new(), new().pipe(), new().zstd_chunk(2000), new().pipe().zstd_chunk(2000)] {
        let bytes = simulation().record(options.clone()).0;
        let whole = events(&mut open(&bytes));
        for at in (bytes.len() / 3..bytes.len() * 2 / 3).step_by(bytes.len() / 50) {
            let case = format!("{options:?}, at {at}");
            assert_accounts_for(&whole, &mut open(&zeroed(&bytes, at, 4096)), &case);
            let mut shortened = open(&[&bytes[..at], &bytes[at + 4099..]].concat());
            assert!(!losses(&mut shortened).is_empty() && !shortened.is_complete(), "{case}");
        }
    }
}

#[test]
fn zeros_in_one_file_of_a_folder_are_damage_and_a_loss() {
    for options in [Options::new(), Options::new().zstd_chunk(2000)] {
        let folder = tempfile::tempdir().unwrap();
        let mut t = simulation().fit(options).record_folder(&folder).unwrap();
        simulation().run(&mut t);
        t.finish().unwrap();
        let whole = events(&mut tracemill::open(folder.path()).unwrap());
        let path = folder.path().join("data.1");
        let bytes = fs::read(&path).unwrap();
        for at in [0, bytes.len() / 2, bytes.len() - 2048] {
            fs::write(&path, zeroed(&bytes, at, 4096)).unwrap();
            let mut trace = tracemill::open(folder.path()).unwrap();
            assert_accounts_for(&whole, &mut trace, &format!("at {at}"));
            assert!(!trace.is_complete());
        }
    }
}
