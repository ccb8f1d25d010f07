//! trace.dat, in the shapes that few real files have.

use proptest::prelude::*;
use proptest::sample::Index;
use tracemill::listing::Listing;
use tracemill::sched::{Latency, LatencyOptions};
use tracemill::{Item, LossUnit, OpenOptions, Summary, Trace, View};
use tracemill_testkit::State::*;
use tracemill_testkit::trace_dat::TraceDat;
use tracemill_testkit::{Options, format_text};

use crate::support::*;

pub const SHAPES: [(u8, &str); 4] = [(6, "none"), (7, "none"), (7, "zstd"), (7, "zlib")];

pub fn shaped((version, compression): (u8, &'static str), options: Options) -> TraceDat {
    TraceDat { version, compression, page_size: 1024, ..TraceDat::new(options) }
}

/// A switch at each of `times` on `cpu`.
fn switches(t: &mut TraceDat, cpu: u32, times: &[u64]) {
    let payload = t.switch(0, Runnable, 0);
    times.iter().for_each(|&ticks| _ = t.ring("", cpu).event(ticks, &payload));
}

pub fn gaps(trace: &mut Trace) -> Vec<(Option<u32>, u64, u64, Option<u64>)> {
    losses(trace).iter().map(|loss| (loss.cpu, loss.from_ns, loss.to_ns, loss.count)).collect()
}

fn refusal(bytes: &[u8]) -> String {
    open_all(OpenOptions::default(), &[bytes]).unwrap_err().to_string()
}

#[test]
fn every_shape_has_the_waits_of_the_simulation() {
    let truth = plain_history(2000);
    for shape in SHAPES {
        let plain = Options::new;
        for options in
            [plain(), plain().big_endian(), plain().long_size(4), plain().big_endian().long_size(4)]
        {
            let mut trace = open(&shaped(shape, options).replaying(&truth).bytes());
            assert_has_the_waits_of(&truth, &mut trace);
            assert!(times(&mut trace).is_sorted() && trace.is_complete());
        }
    }
}

#[test]
fn long_gaps_absolute_times_and_discarded_events_move_the_clock() {
    const HIGH: u64 = 1 << 60;
    for options in [Options::new(), Options::new().big_endian()] {
        let mut t = TraceDat::new(options);
        let (short, long) =
            (t.switch(0, Runnable, 0), [t.switch(0, Runnable, 0), vec![7; 201]].concat());
        let ring = t.ring("", 0).event(HIGH, &short).event(HIGH + (5 << 30), &long);
        ring.discarded(HIGH + (5 << 30) + 9, 40).event(HIGH + (5 << 30) + 10, &short);
        ring.stamp(HIGH + 77).event(HIGH + 80, &short);
        let wanted = [0, 5 << 30, (5 << 30) + 10, 80].map(|ticks| HIGH + ticks);
        assert_eq!(times(&mut open(&t.bytes())), wanted);
    }
}

#[test]
fn a_loss_lasts_from_the_event_before_it_to_the_one_after() {
    for shape in SHAPES {
        let mut t = shaped(shape, Options::new().long_size(4));
        switches(&mut t, 0, &[10, 20]);
        t.ring("", 0).lose(Some(7));
        switches(&mut t, 0, &[50]);
        t.ring("", 0).lose(None);
        switches(&mut t, 0, &[90]);
        // This ring was overwritten, so what it had while the other was recording is gone.
        t.ring("", 1).lose(Some(3));
        switches(&mut t, 1, &[40]);
        let mut trace = open(&t.bytes());
        let wanted =
            [(Some(1), 10, 40, Some(3)), (Some(0), 20, 50, Some(7)), (Some(0), 50, 90, None)];
        assert_eq!(gaps(&mut trace), wanted);
        let lost: Vec<_> = packets(&mut trace).iter().map(|packet| packet.lost_events).collect();
        assert_eq!(lost, [Some(0), Some(7), None, Some(3)]);
    }
}

#[test]
fn events_that_a_full_ring_refused_are_a_loss() {
    for (read, from_ns) in [(0, 30), (2, 10)] {
        let mut t = TraceDat::new(Options::new());
        switches(&mut t, 0, &[10, 99]);
        switches(&mut t, 1, &[20, 30]);
        let statistics = format!("CPU: 1\noverrun: 0\ndropped events: 12\nread events: {read}\n\0");
        t.notes.push((2, statistics.into()));
        assert_eq!(gaps(&mut open(&t.bytes())), [(Some(1), from_ns, 99, Some(12))]);
    }
}

#[test]
fn a_ctf_copy_has_the_waits_and_the_advice_of_its_source() {
    let truth = plain_history(1000);
    let t = shaped((6, "none"), Options::new()).replaying_in("first", &truth);
    let bytes = t.replaying_in("second", &truth).bytes();
    let copy = crate::ctf::support::converted(&mut open(&bytes), &Default::default());
    assert_has_the_waits_of(&truth, &mut copy.open());
    for mut trace in [open(&bytes), copy.open()] {
        let latency = Latency::of(&mut trace, &LatencyOptions::default()).unwrap();
        let reason = latency.coverage.absent.interrupt_time.unwrap();
        assert!(reason.ends_with("added to trace-cmd record"), "{reason}");
    }
}

#[test]
fn instances_merge_and_a_tracepoint_in_two_is_followed_once() {
    let truth = plain_history(1000);
    for shape in SHAPES {
        let t = shaped(shape, Options::new()).replaying_in("first", &truth);
        let mut trace = open(&t.replaying_in("second", &truth).bytes());
        assert_has_the_waits_of(&truth, &mut trace);
        let instances = collect(&mut trace, |item| match item {
            Item::Event(event) => Some(event.get("instance")?.to_string()),
            _ => None,
        });
        assert!(
            instances.len() > 500 && instances.chunks(2).all(|pair| pair == ["first", "second"])
        );
    }
}

#[test]
fn a_cpu_with_no_data_was_idle_unless_a_thread_was_woken_there() {
    for (target, view) in [(1, View::Machine), (0, View::Cpus(vec![1]))] {
        for shape in SHAPES {
            let mut t = shaped(shape, Options::new());
            let wakeup = t.wakeup(0, 7, target);
            t.ring("", 1).event(1, &wakeup);
            assert_eq!(open(&t.bytes()).infos()[0].view, view);
        }
    }
}

#[test]
fn only_a_loss_in_an_instance_with_scheduler_events_hides_switches() {
    let mut t = TraceDat::new(Options::new());
    let (switch, other) = (t.switch(0, Runnable, 0), t.payload(999, 1, &[0; 4]));
    t.ring("", 0).event(1, &switch).lose(Some(1)).event(9, &switch);
    t.ring("net", 0).event(2, &other).lose(Some(2)).event(8, &other);
    let all = losses(&mut open(&t.bytes()));
    let spared: Vec<_> = all.iter().map(|loss| (loss.count, loss.spares_switches)).collect();
    assert_eq!(spared, [(Some(1), false), (Some(2), true)]);
}

#[test]
fn markers_messages_and_stacks_use_the_files_symbols() {
    let ip = ("unsigned long ip", 8, 8, false);
    let formats = [
        format_text("print", 5, &[ip, ("char buf[]", 16, 0, true)], ""),
        format_text(
            "bprint",
            6,
            &[ip, ("const char * fmt", 16, 8, false), ("u32 buf[]", 24, 0, false)],
            "",
        ),
        format_text("bputs", 7, &[ip, ("const char * str", 16, 8, false)], ""),
        format_text(
            "kernel_stack",
            4,
            &[("int size", 8, 4, true), ("unsigned long caller[8]", 16, 64, false)],
            "",
        ),
    ];
    let mut t =
        TraceDat::new(formats.iter().fold(Options::new(), |all, text| all.custom("ftrace", text)));
    t.symbols = "1000 T work\n1800 t $x\n2000 t rest\t[module]\n".into();
    t.strings =
        "0x10 : \"%c%hd %s|%-4d|%*lx %pS %pI4 100%% \\\"q\\\"\\n\"\n0x20 : \"50% done\"\n".into();
    let words =
        |words: &[u64]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();
    let arguments =
        [&b"x\0\xfe\xffab\0\0\x07\0\0\0\x03\0\0\0"[..], &words(&[0xf, 0x2004]), b"10.0.0.1\0"];
    let events = [
        (5, [words(&[0x1900]), b"hello\n\0".into()].concat()),
        (6, [words(&[0x1000, 0x10]), arguments.concat()].concat()),
        (7, words(&[0x2000, 0x20])),
        (6, words(&[0x1000, 0x30])),
        (4, words(&[2, 0x1004, 0x2008])),
        (999, b"\x01\x02\x03\x04".into()),
    ];
    for (ticks, (id, fields)) in (1..).zip(events) {
        let payload = t.payload(id, 1, &fields);
        t.ring("", 0).event(ticks, &payload);
    }
    let mut trace = open(&t.bytes());
    let text = text(&mut trace);
    let shown: Vec<_> = text.lines().map(|line| line.split_once("ftrace:").unwrap().1).collect();
    let wanted = [
        "print: work: hello",
        "bprint: work: x-2 ab|7   |  f rest+0x4 10.0.0.1 100% \"q\"",
        "bputs: rest: 50% done",
        "bprint: work: (NO FORMAT FOUND at 30)",
        "kernel_stack: => work => rest",
        "undescribed: id=999 raw=01020304",
    ];
    assert_eq!(shown, wanted);
    assert_eq!(
        json_lines(&mut trace, Listing::default()).unwrap()[2]["fields"]["message"],
        "50% done"
    );
}

#[test]
fn a_thread_that_was_not_saved_is_named_by_its_switch() {
    let mut t = TraceDat::new(Options::new());
    t.names.insert(7, "web".into());
    let (switch, wakeup) = (t.switch(0, Runnable, 7), t.wakeup(7, 8, 0));
    t.names.clear();
    t.ring("", 0).event(1, &switch).event(2, &wakeup);
    assert!(text(&mut open(&t.bytes())).contains(" web       7 sched:sched_wakeup"));
}

#[test]
fn with_no_forks_recorded_a_thread_that_turns_up_has_not_waited_since_the_start() {
    let mut t = TraceDat::new(Options::new());
    let events = [t.wakeup(0, 7, 0), t.switch(0, Runnable, 7), t.switch(7, Sleeping, 8)];
    (1..).zip(events).for_each(|(ms, payload)| _ = t.ring("", 0).event(ms * MS, &payload));
    let latency = latency(&t.bytes());
    assert_eq!((latency.cut_waits.len(), latency.discarded_waits), (0, 1));
}

#[test]
fn ticks_become_nanoseconds_as_the_options_say() {
    let scale = [&3_u32.to_le_bytes()[..], &1_u32.to_le_bytes(), &[0; 8]].concat();
    let readings = [0, 2000, 100, 300, 1, 1].map(u64::to_le_bytes).concat();
    let guest = [&[0; 8][..], &[1_u32, 1, 2].map(u32::to_le_bytes).concat(), &readings].concat();
    let cases = [
        ("x86-tsc", (14, scale), 1500),
        ("local", (7, b"-250\0".into()), 750),
        ("local", (12, guest), 1200),
        ("uptime", (11, vec![0; 8]), 10_000_000_000),
        ("mono", (1, b"0x10\0".into()), 1000),
    ];
    for (clock, note, time_ns) in cases {
        let origin_ns = (note.0 == 1).then_some(16_000);
        let mut t = TraceDat { clock, notes: vec![note], ..TraceDat::new(Options::new()) };
        switches(&mut t, 0, &[1000]);
        let mut trace = open(&t.bytes());
        let read = collect(&mut trace, |item| match item {
            Item::Event(event) => event.time_ns().zip(event.ticks()),
            _ => None,
        });
        assert_eq!((read, trace.infos()[0].clock.origin_ns), (vec![(time_ns, 1000)], origin_ns));
    }
}

#[test]
fn a_clock_of_unknown_rate_gives_no_durations() {
    let t = TraceDat { clock: "x86-tsc", ..TraceDat::new(Options::new()) };
    let mut trace = open(&t.replaying(&plain_history(200)).bytes());
    let summary = Summary::of(&mut trace).unwrap();
    assert!(summary.events > 50 && summary.first_ns.is_none());
    let error = Latency::of(&mut trace, &LatencyOptions::default()).unwrap_err();
    assert!(error.to_string().contains("no times"), "{error}");
    assert!(error.to_string().ends_with("trace-cmd record -C mono"), "{error}");
}

#[test]
fn what_cannot_be_read_is_refused_with_the_cause() {
    let empty = |version, compression| {
        TraceDat { version, compression, ..TraceDat::new(Options::new()) }.bytes()
    };
    assert!(refusal(&empty(8, "none")).contains("version 8, not 6 or 7"));
    assert!(refusal(&empty(7, "lzma")).contains("`lzma`"));
    let mut latency = empty(6, "none");
    let mark = latency.windows(9).position(|word| word == b"flyrecord").unwrap();
    latency[mark..mark + 9].copy_from_slice(b"latency  ");
    assert!(refusal(&latency).contains("latency tracer"));
}

#[test]
fn a_bad_page_costs_only_its_own_events() {
    let mut t = shaped(SHAPES[0], Options::new());
    switches(&mut t, 0, &(100..142).collect::<Vec<_>>());
    let mut bytes = t.bytes();
    let second_page = bytes.len() - 2048;
    bytes[second_page + 10] = 0xff;
    let mut trace = open(&bytes);
    assert_eq!(times(&mut trace), (100..114).chain(128..142).collect::<Vec<_>>());
    assert_eq!(
        (gaps(&mut trace), losses(&mut trace)[0].unit),
        (vec![(Some(0), 113, 128, Some(1024))], LossUnit::Bytes)
    );
    assert_eq!(trace.infos()[0].damage[0].offset, second_page as u64);
}

#[test]
fn a_cut_file_gives_the_events_before_the_cut() {
    let truth = plain_history(3000);
    let cpus_and_times = |trace: &mut Trace| {
        collect(trace, |item| {
            if let Item::Event(event) = item { event.cpu().zip(event.time_ns()) } else { None }
        })
    };
    for shape in SHAPES {
        let bytes = shaped(shape, Options::new()).replaying(&truth).bytes();
        let whole = cpus_and_times(&mut open(&bytes));
        let mut trace = open(&bytes[..bytes.len() * 7 / 8]);
        let kept = cpus_and_times(&mut trace);
        assert!(
            kept.len() > whole.len() / 2 && kept.iter().all(|event| whole.contains(event)),
            "{shape:?}"
        );
        assert!(!trace.is_complete() && !losses(&mut trace).is_empty(), "{shape:?}");
    }
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn a_file_cut_anywhere_is_never_complete(shape: Index, cut: Index) {
        let bytes = shaped(*shape.get(&SHAPES), Options::new()).replaying(&plain_history(300)).bytes();
        let trace = open_all(OpenOptions::default(), &[&bytes[..cut.index(bytes.len())]]);
        let summary = trace.and_then(|mut trace| Summary::of(&mut trace));
        prop_assert!(!summary.is_ok_and(|summary| summary.complete));
    }
}
