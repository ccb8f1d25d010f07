use std::io::{Read, Seek};

use tracemill_model::{
    CgroupSettings, CpuSet, IoLimit, Item, LossUnit, Merge, Policy, PressureTotals, Quota,
    Resource, SchedParams, StealReading, Trace, TraceInfo, Update, View,
};

use super::*;
use crate::Input;

const FORMAT: &str = "name: tick\nID: 7\nformat:\n\
    \tfield:unsigned int n;\toffset:0;\tsize:4;\tsigned:0;\n\nprint fmt: \"n=%u\", REC->n\n";

fn description() -> Description {
    // A tracepoint with thread, time, CPU, payload and identifier, and `sample_id_all`.
    let mut attr = Vec::new();
    attr.halves([2, 64]);
    attr.words([
        7,
        1,
        0x10486,
        0,
        if cfg!(target_endian = "big") { 1 << 45 } else { 1 << 18 },
        0,
        0,
    ]);
    let formats = [("test".into(), vec![FORMAT.into()])].into();
    Description {
        events: vec![EventSetup { name: "test:tick".into(), attr }],
        tracing: Some(TracingData { formats, ..TracingData::default() }),
        command: ["tracemill", "record", "--cgroup", "/a"].map(String::from).into(),
        clock_pair: (5000, 1000),
        ..Description::default()
    }
}

fn updates() -> Vec<Update> {
    let limit = Some(Quota { quota_ns: 20, period_ns: 100 });
    let cpus = CpuSet::from_iter([0, 1, 70]);
    let params = SchedParams {
        policy: Policy::Idle,
        nice: -20,
        rt_priority: 99,
        affinity: cpus.clone(),
        is_kernel_thread: true,
    };
    let disk =
        IoLimit { device: (8, 16), write_bps: Some(5), read_iops: Some(6), ..IoLimit::default() };
    let all = CgroupSettings {
        weight: Some(3),
        idle: Some(true),
        burst_ns: Some(7),
        cpuset: Some(cpus),
        memory_high: Some(None),
        memory_max: Some(Some(4096)),
        io_max: Some(vec![disk, IoLimit::default()]),
    };
    let few = CgroupSettings { io_max: Some(Vec::new()), ..CgroupSettings::default() };
    let pressure = |resource, full_ns| Update::Pressure {
        path: "/a".into(),
        resource,
        totals: PressureTotals { some_ns: 9, full_ns },
    };
    vec![
        Update::Name { tid: 3, pid: Some(2), name: b"eight-by"[..].into() },
        Update::Cgroup { id: 9, path: "/a".into() },
        Update::InnerId { tid: 3, inner_tid: 1 },
        Update::Symbol { address: u64::MAX, name: "_text".into() },
        Update::Quota { path: "/a".into(), limit },
        Update::Quota { path: "/".into(), limit: None },
        Update::Throttling { path: "/a".into(), periods: 3, throttled_periods: 2, throttled_ns: 1 },
        Update::CountersRead,
        Update::Sched { tid: 3, params },
        Update::CgroupSettings { path: "/a b\r".into(), settings: all.into() },
        Update::CgroupSettings { path: "/".into(), settings: few.into() },
        pressure(Resource::Cpu, None),
        pressure(Resource::Memory, Some(0)),
        pressure(Resource::Io, Some(8)),
        Update::Steal { cpu: 1, reading: StealReading { total_ns: 2, at_ns: 3 } },
        Update::Recorder { pid: 77 },
        Update::SchedExt { name: "lavd".into() },
        Update::RtLimit { limit },
        Update::RtLimit { limit: None },
        Update::CgroupRemoved { id: 9 },
    ]
}

/// A round of updates, then three of 5,000 ticks each.
fn rounds() -> Vec<Vec<u8>> {
    let mut first = Records::default();
    first.note(0, &Note::View(View::Machine));
    updates().into_iter().for_each(|update| first.update(0, update));
    first.note(0, &Note::Settled);
    let mut rounds = vec![first];
    for from in [1, 5001, 10_001] {
        let round = rounds.push_mut(Records::default());
        for n in from..from + 5000 {
            record(&mut round.bytes, kind::SAMPLE, |body| {
                body.words([Description::id(0), 0, n.into()]);
                body.halves([0, 0, 4, n]);
            });
        }
        round.note(from.into(), &Note::Settled);
    }
    rounds[3].lost(20_000, 0, 12);
    rounds[3].note(21_000, &Note::Gap { cpu: 1, duration_ns: 5 });
    rounds.iter_mut().for_each(Records::end_round);
    rounds.into_iter().map(|round| round.bytes).collect()
}

fn written(zstd_level: Option<i32>, is_finished: bool) -> Vec<u8> {
    let mut file = tempfile::tempfile().unwrap();
    let mut writer =
        Writer::to_file(file.try_clone().unwrap(), &description(), zstd_level).unwrap();
    rounds().iter().for_each(|round| assert!(writer.write_round(round).unwrap()));
    let length = if is_finished { writer.finish().unwrap() } else { writer.length };
    let mut bytes = Vec::new();
    file.rewind().and_then(|()| file.read_to_end(&mut bytes)).unwrap();
    assert_eq!(bytes.len() as u64, length);
    bytes
}

/// Checks the updates, and returns how many ticks there are in order, and the counts of the losses.
fn read(bytes: Vec<u8>) -> (u64, Vec<Option<u64>>, TraceInfo) {
    let mut trace = Trace::new(Vec::new(), move || {
        let registry = Registry::default();
        let input = Input::from_reader("test", io::Cursor::new(bytes.clone()))?;
        Merge::new(registry.clone(), vec![crate::open(input, &registry, &Default::default())?], &[])
    })
    .unwrap();
    let (mut ticks, mut losses, mut found) = (0, Vec::new(), Vec::new());
    for batch in &mut trace {
        for item in batch.unwrap().items() {
            match item {
                Item::Event(event) => {
                    ticks += 1;
                    assert_eq!(event.get("n").and_then(|n| n.as_u64()), Some(ticks));
                }
                Item::Loss(loss) => {
                    losses.extend((loss.unit == LossUnit::Events).then_some(loss.count))
                }
                Item::Update { update, .. } => found.push(update.clone()),
            }
        }
    }
    assert_eq!(found, updates());
    (ticks, losses, trace.infos()[0].clone())
}

#[test]
fn a_file_reads_back_plain_or_compressed() {
    for level in [None, Some(1)] {
        let (ticks, losses, info) = read(written(level, true));
        assert_eq!((ticks, losses), (15_000, vec![Some(12), None]));
        assert_eq!(
            (info.damage, info.view, info.clock.origin_ns),
            (vec![], View::Machine, Some(4000))
        );
    }
    assert!(written(Some(1), true).len() < written(None, true).len() / 4);
}

#[test]
fn a_file_that_was_never_finished_keeps_its_events_and_formats() {
    for level in [None, Some(1)] {
        let (ticks, _, info) = read(written(level, false));
        assert_eq!((ticks, info.damage.len()), (15_000, 1));
    }
}

#[test]
fn a_file_that_is_cut_keeps_its_formats() {
    let whole = written(None, true);
    for (length, fewest) in [(whole.len() / 2, 7000), (whole.len() - 20, 15_000)] {
        let (ticks, _, info) = read(whole[..length].to_vec());
        assert!(ticks >= fewest && !info.damage.is_empty(), "{ticks} ticks in {length} bytes");
    }
}

#[test]
fn a_pipe_reads_back() {
    let (ticks, _, info) = read([pipe_head(&description(), None), rounds().concat()].concat());
    assert_eq!((ticks, info.damage), (15_000, vec![]));
}

#[test]
fn a_follower_releases_what_is_settled_without_waiting_for_more() {
    struct Rounds(std::vec::IntoIter<Vec<u8>>, io::Cursor<Vec<u8>>);
    impl Read for Rounds {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            if self.1.position() == self.1.get_ref().len() as u64 {
                self.1 = io::Cursor::new(self.0.next().expect("it read past the last round"));
            }
            self.1.read(buffer)
        }
    }
    let rounds = Rounds(rounds().into_iter(), io::Cursor::default());
    let mut source = follow("test", &description(), rounds, &Registry::default()).unwrap();
    let mut ticks = 0;
    while ticks < 10_001 {
        ticks += source.next_batch().unwrap().unwrap().sorted().events().count();
    }
    assert_eq!(ticks, 10_001);
}

#[test]
fn notes_are_no_smaller_than_perf_expects() {
    for (name, size) in [("", 80), ("sched_cfs_period_timer", 80), (&"x".repeat(24), 88)] {
        let (mut records, symbol) =
            (Records::default(), Update::Symbol { address: 1, name: name.into() });
        records.note(1, &Note::Settled);
        records.update(2, symbol.clone());
        assert_eq!(Note::first_in(&records.bytes), Some((80, 1, Note::Settled)));
        assert_eq!(Note::first_in(&records.bytes[80..]), Some((size, 2, Note::Update(symbol))));
    }
}
