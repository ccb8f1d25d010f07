//! No damage makes a command panic or hang, and a cut file never passes as whole.

use std::sync::LazyLock;
use std::sync::mpsc::channel;
use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use tracemill::filter::Selection;
use tracemill::listing::{Format, Listing};
use tracemill::sched::explain::{ExplainOptions, Explanation};
use tracemill::sched::{
    Check, CheckOptions, GroupBy, Latency, LatencyOptions, Moment, RunSummary, Top, TopOptions,
    each_switch,
};
use tracemill::{OpenOptions, Result, Summary, Trace};
use tracemill_testkit::{Options, Simulation};

use crate::support::{in_cgroup, json_lines, listed, open_all, seeded};
use crate::verdicts::{symbols, throttled};

/// Far beyond the milliseconds that a case takes, even on a busy machine.
const HANG: Duration = Duration::from_secs(60);

static ORIGINALS: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    let simulation = Simulation {
        events: 150,
        threads: 6,
        interrupts: true,
        ring_bytes: 1024,
        lose_one_in: Some(40),
        longest_loss: 5,
        ..Simulation::default()
    };
    let plain = Options::new;
    [plain(), plain().pipe(), plain().zstd(), plain().big_endian().call_chains(), plain().killed()]
        .map(|options| simulation.record(options).0)
        .into_iter()
        .chain([throttled(plain(), 12)])
        .collect()
});

#[derive(Clone, Debug)]
pub enum Mutation {
    Cut,
    Fill { byte: u8, length: usize },
    Flip { bit: u8 },
}

pub fn mutations() -> impl Strategy<Value = Mutation> {
    let fill = (select(vec![0, 0x7f, 0xff]), select(vec![1, 2, 4, 8, 300]));
    prop_oneof![
        1 => Just(Mutation::Cut),
        4 => fill.prop_map(|(byte, length)| Mutation::Fill { byte, length }),
        6 => (0..8_u8).prop_map(|bit| Mutation::Flip { bit }),
    ]
}

pub fn mutate(bytes: &mut Vec<u8>, at: usize, mutation: &Mutation) {
    match *mutation {
        Mutation::Cut => bytes.truncate(at + 1),
        Mutation::Fill { byte, length } => {
            bytes[at..].iter_mut().take(length).for_each(|b| *b = byte)
        }
        Mutation::Flip { bit } => bytes[at] ^= 1 << bit,
    }
}

/// Any command may refuse the file. What it writes must still be text, and JSON must parse.
fn run_every_command(trace: Result<Trace>) {
    let Ok(mut trace) = trace else { return };
    _ = trace.each_packet(|_, _| Ok(()));
    _ = Summary::of(&mut trace);
    _ = Latency::of(&mut trace, &LatencyOptions { histogram: true, ..Default::default() });
    _ = Top::of(&mut trace, &TopOptions { by: GroupBy::Cpu, ..Default::default() });
    let mut baseline = open_all(OpenOptions::default(), &[&ORIGINALS[0]]).unwrap();
    for selection in [Selection::default(), in_cgroup("/")] {
        let options = ExplainOptions { selection, symbols: symbols(), ..Default::default() };
        _ = Explanation::of(&mut trace, Some(&mut baseline), &options);
    }
    _ = Check::of(&mut trace, Some(&mut baseline), &CheckOptions::default());
    let mut runs = RunSummary::default();
    _ = each_switch(&mut trace, &Selection::default(), |moment| {
        if let Moment::Switch(switch) = moment {
            runs.add(switch);
            switch.holders().flatten().for_each(|holder| _ = holder.identity());
        }
        Ok(())
    });
    _ = runs.rows();
    _ = json_lines(&mut trace, Listing { all_fields: true, ..Listing::default() });
    for format in [Format::Text, Format::Perf] {
        let lines = listed(&mut trace, &Listing { format, ..Listing::default() });
        assert!(
            !lines.unwrap_or_default().contains(|c: char| c.is_control() && !"\n\t".contains(c))
        );
    }
}

/// Whether every command ends, with no panic, on the trace that `open` gives.
pub fn survives(open: impl FnOnce() -> Result<Trace> + Send + 'static) -> bool {
    let (done, wait) = channel();
    std::thread::spawn(move || {
        run_every_command(open());
        done.send(())
    });
    wait.recv_timeout(HANG).is_ok()
}

proptest! {
    #![proptest_config(seeded(600))]

    #[test]
    fn no_damage_causes_a_panic_or_a_hang(
        original: Index,
        edits in prop::collection::vec((any::<Index>(), any::<bool>(), mutations()), 1..6),
    ) {
        let mut bytes = original.get(&ORIGINALS).clone();
        for (at, is_near_header, mutation) in edits {
            let at = at.index(if is_near_header { bytes.len().min(4096) } else { bytes.len() });
            mutate(&mut bytes, at, &mutation);
        }
        prop_assert!(survives(move || open_all(OpenOptions::default(), &[&bytes])));
    }

    #[test]
    fn a_file_cut_anywhere_is_never_complete(cut: Index) {
        let bytes = &ORIGINALS[0];
        let trace = open_all(OpenOptions::default(), &[&bytes[..cut.index(bytes.len())]]);
        let summary = trace.and_then(|mut trace| Summary::of(&mut trace));
        prop_assert!(!summary.is_ok_and(|summary| summary.complete));
    }
}
