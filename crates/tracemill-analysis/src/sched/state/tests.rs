//! What is decoded, where no report shows it.

use tempfile::NamedTempFile;
use tracemill_model::filter::Selection;
use tracemill_model::{Decode, Merge, Registry, Source, Trace};
use tracemill_testkit::{Options, Simulation, State::*};

use super::driver::Driver;
use super::tracker::{Machine, Observer, ThreadId};
use crate::sched::decode::decoder::Extras;
use crate::sched::decode::event::SchedEvent;
use crate::sched::decode::tables::Tables;

fn file(bytes: &[u8]) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    file
}

fn open(file: &NamedTempFile, registry: &Registry) -> Box<dyn Source> {
    let input = tracemill_formats::Input::open(file.path()).unwrap();
    tracemill_formats::open(input, registry, &Default::default()).unwrap()
}

/// The tid, priority and frames of each thread that is queued.
struct Queued<const SHOWS_STACKS: bool>(Vec<(u32, i16, Vec<u64>)>);

impl<const SHOWS_STACKS: bool> Observer for Queued<SHOWS_STACKS> {
    const SHOWS_STACKS: bool = SHOWS_STACKS;

    fn queued(&mut self, machine: &Machine, id: ThreadId) {
        let thread = &machine[id];
        let frames =
            thread.stack.map(|id| machine.tables.stacks[usize::from(id)].addresses.to_vec());
        self.0.push((thread.tid, thread.prio.unwrap().into(), frames.unwrap_or_default()));
    }
}

/// What is queued, and how many stacks there are.
fn follow<const SHOWS_STACKS: bool>(options: Options) -> (Vec<(u32, i16, Vec<u64>)>, usize) {
    let mut t = options.call_chains().record();
    t.thread(10, "audio").prio(49);
    t.thread(11, "batch").prio(139);
    t.at(100).call_chain(&[1, 2]).switch(10, Sleeping, 11);
    t.thread(10, "audio").prio(-1i32 as u32);
    t.at(200).call_chain(&[3]).wakeup(10);
    t.at(300).call_chain(&[1, 2]).switch(11, Runnable, 10);
    let file = file(&t.bytes());
    let open = move || {
        let registry = Registry::default();
        Merge::new(registry.clone(), vec![open(&file, &registry)], &[])
    };
    let (mut trace, make) = (Trace::new(vec![], open).unwrap(), |_| Queued::<SHOWS_STACKS>(vec![]));
    let (queued, machine, _) = Driver::run(&mut trace, &Selection::default(), make).unwrap();
    (queued.0, machine.tables.stacks.len())
}

#[test]
fn threads_have_their_latest_priorities_and_stacks() {
    for options in [Options::new(), Options::new().big_endian()] {
        let queued = vec![(10, -1, vec![1, 2]), (11, 139, vec![])];
        assert_eq!(follow::<true>(options), (queued, 1));
    }
}

#[test]
fn stacks_are_read_only_for_an_observer_that_asks() {
    let queued = vec![(10, -1, vec![]), (11, 139, vec![])];
    assert_eq!(follow::<false>(Options::new()), (queued, 0));
}

/// Each item as it is decoded, and what is known at the end. Before each batch, a helper is called
/// as often as `turns` says. Also returns how many chunks it read.
fn decode(file: &NamedTempFile, mut turns: impl Iterator<Item = usize>) -> (Vec<String>, usize) {
    let mut source = open(file, &Registry::default());
    let driver = Driver::new(&[source.info()], Extras { wakers: false, stacks: true });
    assert!(source.decode_with(driver.decoders[0].duplicate()).is_none());
    let mut helper = source.helper().unwrap();
    let (mut lines, mut helped, mut tables) = (Vec::new(), 0, Tables::default());
    while let Some(batch) = source.next_batch().unwrap() {
        driver.shared_tables.move_to(&mut tables);
        lines.extend(batch.decoded::<SchedEvent>().map(|item| {
            // Task ids are given in any order, so each is replaced by what it stands for.
            let text = format!("{item:?}");
            let task = |part: &str| {
                let (id, rest) = part.split_once(')').unwrap();
                let task = &tables.tasks[id.parse::<usize>().unwrap() - 1];
                format!("{task:?}{rest}")
            };
            let mut parts = text.split("TaskId(");
            parts.next().unwrap().to_owned() + &parts.map(task).collect::<String>()
        }));
        helped += (0..turns.next().unwrap()).filter(|_| helper()).count();
    }
    lines.push(format!("{:?}", (source.info(), tables.interrupts, tables.timers, tables.stacks)));
    (lines, helped)
}

#[test]
fn reading_ahead_changes_nothing_even_with_damage() {
    for seed in 0..6 {
        let (events, mean_gap_ns, ring_bytes) = (30_000, 200_000, 50_000);
        let simulation = Simulation {
            seed,
            events,
            mean_gap_ns,
            ring_bytes,
            interrupts: true,
            ..Simulation::default()
        };
        let options =
            [Options::new(), Options::new().call_chains().pipe()][seed as usize / 3].clone();
        let mut bytes = simulation.record(options).0;
        let middle = bytes.len() / 2;
        match seed % 3 {
            0 => {}
            1 => bytes[middle..middle + 5000].fill(0xff),
            _ => drop(bytes.drain(middle..middle + 3)),
        }
        let file = file(&bytes);
        let (serial, _) = decode(&file, std::iter::repeat(0));
        assert_eq!(serial.last().unwrap().contains("Damage {"), seed % 3 > 0, "seed {seed}");
        for turns in [&[1][..], &[0, 3, 20]] {
            let (lines, helped) = decode(&file, turns.iter().copied().cycle());
            assert!(helped > 3, "seed {seed}: only {helped} chunks were read ahead");
            assert_eq!(
                lines.iter().zip(&serial).find(|(one, other)| one != other),
                None,
                "seed {seed}"
            );
        }
    }
}

#[test]
fn a_stack_that_is_first_met_ahead_keeps_its_user_frames() {
    let (mut t, kernel) = (Options::new().cpus(1).call_chains().record(), 0xffff_ffff_8100_0000);
    t.thread(10, "worker");
    t.at(1).call_chain(&[kernel]).switch(10, Sleeping, 0);
    for round in 1..20_000 {
        t.at(round * 400_000).switch(0, Runnable, 10);
        t.at(round * 400_000 + 500).call_chain(&[kernel, 1 + round / 500]).switch(10, Sleeping, 0);
        if round % 100 == 0 {
            t.finished_round();
        }
    }
    let file = file(&t.bytes());
    let (serial, _) = decode(&file, std::iter::repeat(0));
    let (lines, helped) = decode(&file, [0, 3, 20].into_iter().cycle());
    assert!(helped > 3, "only {helped} chunks were read ahead");
    assert_eq!(lines.iter().zip(&serial).find(|(one, other)| one != other), None);
}
