//! Legacy LTT, above all the rules that no real trace at hand needs.

use proptest::prelude::*;
use tempfile::TempDir;
use tracemill::sched::{Latency, LatencyOptions};
use tracemill::{Item, LossUnit, Summary, Trace, View};
use tracemill_testkit::ltt::Stored::{Int, Text};
use tracemill_testkit::ltt::{Form, Ltt};

use crate::ctf::support::converted;
use crate::support::*;

const WRAP: u64 = 1 << 27;

fn written(t: Ltt) -> TempDir {
    let folder = TempDir::new().unwrap();
    t.write(folder.path()).unwrap();
    folder
}

fn opened(t: Ltt) -> (Trace, TempDir) {
    let folder = written(t);
    (tracemill::open(&folder).unwrap(), folder)
}

/// Every version in each byte order, word size and alignment.
fn shapes() -> impl Iterator<Item = Ltt> {
    let machines = [(false, 4, 0), (true, 8, 0), (false, 4, 4), (true, 4, 4), (false, 8, 8)];
    (3..=6).flat_map(move |minor| {
        machines.map(|(is_big_endian, word, alignment)| Ltt {
            minor,
            is_big_endian,
            word,
            alignment,
            ..Ltt::default()
        })
    })
}

/// The time, name and fields of each event that is not metadata.
fn events(trace: &mut Trace) -> Vec<String> {
    collect(trace, |item| match item {
        Item::Event(event) if !event.name().starts_with("metadata.") => {
            let fields: String =
                event.fields().map(|(name, value)| format!(" {name}={value}")).collect();
            Some(format!("{} {}{fields}", event.time_ns()?, event.name()))
        }
        _ => None,
    })
}

fn with_tick() -> Ltt {
    let mut t = Ltt::default();
    t.marker("a.tick", 0, " ");
    t
}

fn latency_of(trace: &mut Trace) -> Latency {
    Latency::of(trace, &LatencyOptions::default()).unwrap()
}

/// On CPU 0, the thread 7 is woken at `from`, gets the CPU at `to`, and then sleeps.
fn wait(t: &mut Ltt, file: &str, from: u64, to: u64) {
    t.scheduler_event(file, from, Ltt::WAKEUP, [7, 0, 1]);
    t.scheduler_event(file, to, Ltt::SWITCH, [0, 7, 0]);
    t.scheduler_event(file, to + 1, Ltt::SWITCH, [7, 0, 1]);
}

#[test]
fn every_shape_has_the_waits_of_the_simulation() {
    let truth = plain_history(2000);
    for t in shapes() {
        let (mut trace, _folder) = opened(t.replaying(&truth));
        assert_has_the_waits_of(&truth, &mut trace);
        assert!(times(&mut trace).is_sorted() && trace.is_complete());
    }
}

#[test]
fn every_kind_of_field_is_read_after_every_form_of_header() {
    for mut t in shapes() {
        let word = t.word.into();
        let network = if t.is_big_endian { 0x0a00_0001 } else { 0x0100_000a };
        t.marker("a.b", 2, "s %s c %c q %lld h %hu ip 0x%lX p %p z %zu 50%% %td");
        t.marker(
            "a.c",
            300,
            "byte #1u%d big #8u%llu short #2d%ld at #p%ld net #n4u%lu %+d a(b, c) %u",
        );
        let forms = [Form::Shortest, Form::Sized, Form::Full];
        for (cycles, form) in (10..).zip(forms) {
            let first = [
                Text(b"ab"),
                Int(1, 65),
                Int(8, -2),
                Int(2, 9),
                Int(word, 255),
                Int(word, 16),
                Int(word, 3),
                Int(word, -4),
            ];
            t.event_in(form, "a_0", cycles, 2, &first);
            let second = [
                Int(1, 200),
                Int(8, 1 << 40),
                Int(2, -3),
                Int(word, 1),
                Int(4, network),
                Int(4, -1),
                Int(4, 0),
            ];
            t.event_in(form, "a_0", cycles, 300, &second);
        }
        let shape = (t.minor, t.is_big_endian, t.word, t.alignment);
        let wanted = (10..13).flat_map(|time| {
            [
                format!("{time} a.b s=ab c=65 q=-2 h=9 ip=0xff p=0x10 z=3 50%=-4"),
                format!("{time} a.c byte=200 big=1099511627776 short=-3 at=0x1 net=167772161 field 6=-1 a(b,=0"),
            ]
        });
        assert_eq!(events(&mut opened(t).0), wanted.collect::<Vec<_>>(), "{shape:?}");
    }
}

#[test]
fn a_size_of_32_bits_follows_one_of_all_ones() {
    for form in [Form::Sized, Form::Full] {
        let (mut t, long) = (Ltt { alignment: 8, ..Ltt::default() }, "x".repeat(200_000));
        t.size = 1 << 20;
        t.marker("a.b", 0, "s %s");
        t.event_in(form, "a_0", 5, 0, &[Text(long.as_bytes())]);
        t.event("a_0", 6, 0, &[Text(b"next")]);
        assert_eq!(events(&mut opened(t).0), [format!("5 a.b s={long}"), "6 a.b s=next".into()]);
    }
}

#[test]
fn the_low_bits_wrap_and_the_scale_divides_the_frequency() {
    let mut t = Ltt { frequency: (3_000_000_000, 2), ..with_tick() };
    let cycles = [WRAP - 3, WRAP + 6, 2 * WRAP + 3, 1 << 62];
    cycles.iter().for_each(|&cycles| t.event("a_0", cycles, 0, &[]));
    let (mut trace, _folder) = opened(t);
    assert_eq!(events(&mut trace), cycles.map(|cycles| format!("{} a.tick", 2 * cycles / 3)));
    assert_eq!(trace.infos()[0].clock.origin_ns, Some(1_300_000_000_250_000_000));
}

#[test]
fn a_counter_that_slips_back_is_listed_as_a_wrap_but_makes_no_long_wait() {
    let mut t = Ltt::default().with_scheduler();
    t.scheduler_event("kernel_0", 5000, Ltt::WAKEUP, [7, 0, 1]);
    t.event_in(Form::LowBits, "kernel_0", 4000, Ltt::SWITCH, &[Int(4, 0), Int(4, 7), Int(2, 0)]);
    t.event_in(Form::Full, "kernel_0", 6000, Ltt::SWITCH, &[Int(4, 7), Int(4, 0), Int(2, 1)]);
    let (mut trace, _folder) = opened(t);
    assert!(times(&mut trace).ends_with(&[5000, WRAP + 4000, 6000]));
    assert_eq!(waits(row(&latency_of(&mut trace), 7)), (1, 0, 0));
    assert!(trace.infos()[0].warnings[0].contains("slips back"));
    trace.rewind().unwrap();
    let copy = converted(&mut trace, &Default::default());
    assert_eq!(waits(row(&latency_of(&mut copy.open()), 7)), (1, 0, 0));
}

#[test]
fn a_copy_keeps_the_waits_that_losses_in_other_channels_cover() {
    let mut t = Ltt::default().with_scheduler();
    for (file, end) in [("fs_0", 900), ("mm_0", 950)] {
        t.close(file, end - 890);
        t.file(file).events_lost = 5;
        t.close(file, end);
    }
    wait(&mut t, "kernel_0", 100, 130);
    let (mut trace, _folder) = opened(t);
    let copy = converted(&mut trace, &Default::default());
    assert_eq!(losses(&mut trace).len(), 2);
    for copy in [&copy.converted(Default::default()), &copy] {
        assert_eq!(losses(&mut copy.open()), losses(&mut trace));
        assert_eq!(waits(row(&latency_of(&mut copy.open()), 7)), (1, 30, 30));
    }
}

#[test]
fn a_file_without_its_first_sub_buffers_is_lost_until_it_starts() {
    let mut t = with_tick();
    t.close("a_0", 500 * MS);
    ["a_0", "metadata_0"].iter().for_each(|file| t.close(file, 900 * MS));
    t.file("a_0").bytes.drain(..256);
    let (mut trace, _folder) = opened(t);
    let gaps: Vec<_> = losses(&mut trace).iter().map(|it| (it.from_ns, it.to_ns)).collect();
    assert_eq!((gaps, trace.infos()[0].damage.len()), (vec![(0, 500 * MS)], 1));
}

#[test]
fn a_folder_is_read_once_and_only_for_its_channels() {
    let mut t = Ltt::default().with_scheduler();
    wait(&mut t, "kernel_0", 100, 130);
    let (mut trace, folder) = opened(t);
    let wanted = times(&mut trace);
    for name in ["README", "._kernel_0", "kernel_0.txt"] {
        std::fs::write(folder.path().join(name), "text").unwrap();
    }
    let mut twice = tracemill::OpenOptions::default().open([&folder, &folder]).unwrap();
    assert!(times(&mut twice) == wanted && twice.is_complete());
}

#[test]
fn both_counters_of_loss_wrap() {
    let mut t = with_tick();
    let readings = [(5, 0), (5, 1), (u32::MAX - 1, u32::MAX), (3, 2), (3, 2)];
    for (end, (events_lost, corrupt)) in (100..).step_by(100).zip(readings) {
        (t.file("a_0").events_lost, t.file("a_0").corrupt) = (events_lost, corrupt);
        t.close("a_0", end);
    }
    let (mut trace, _folder) = opened(t);
    let most = u64::from(u32::MAX);
    let each: Vec<_> =
        packets(&mut trace).into_iter().filter(|packet| packet.stream == "a_0").collect();
    let lost: Vec<_> =
        each.iter().filter_map(|packet| packet.lost_events.zip(packet.lost_packets)).collect();
    assert_eq!(lost, [(5, 0), (0, 1), (most - 6, most - 1), (5, 3), (0, 0)]);
    assert_eq!(
        (each[1].offset, each[1].size, each[1].data_size, each[1].end_ns),
        (256, 256, 68, Some(200))
    );
    let last = losses(&mut trace).pop().unwrap();
    assert_eq!(
        (last.from_ns, last.to_ns, last.unit, last.count),
        (300, 400, LossUnit::Events, Some(5))
    );
    let summary = Summary::of(&mut trace).unwrap();
    assert_eq!(
        (summary.losses.lost_events, summary.losses.lost_packets, summary.complete),
        (most + 4, most + 3, true)
    );
}

#[test]
fn only_a_loss_in_the_kernel_channel_hides_a_wait() {
    for (file, waits) in [("kernel_0", 0), ("vm_state_0", 1)] {
        let mut t = Ltt::default().with_scheduler();
        wait(&mut t, "kernel_0", 100, 150);
        t.file(file).events_lost = 9;
        t.close(file, 500);
        let latency = latency_of(&mut opened(t).0);
        let counted: u64 = latency.rows.iter().filter_map(|row| row.waits).sum();
        assert_eq!((counted, latency.coverage.losses.lost_events), (waits, 9));
    }
}

#[test]
fn a_flight_recording_counts_from_when_every_cpu_has_begun() {
    let mut t = Ltt::default().with_scheduler();
    (t.file("flight-kernel_0").begin, t.file("flight-kernel_1").begin) = (1000, 2000);
    wait(&mut t, "flight-kernel_0", 1100, 1200);
    wait(&mut t, "flight-kernel_0", 2100, 2130);
    t.scheduler_event("flight-kernel_1", 2050, Ltt::SWITCH, [0, 8, 0]);
    let (mut trace, _folder) = opened(t);
    let gaps: Vec<_> =
        losses(&mut trace).iter().map(|loss| (loss.from_ns, loss.to_ns, loss.count)).collect();
    assert_eq!(gaps, [(1000, 1000, None), (1000, 2000, None)]);
    assert_eq!(waits(row(&latency_of(&mut trace), 7)), (1, 30, 30));
}

#[test]
fn metadata_is_joined_across_files_and_an_id_alone_has_no_fields() {
    let mut t = Ltt::default();
    t.identify("vm_state.late", 0);
    t.identify("vm_state.late", 0);
    t.format("metadata_2", "vm_state.late", "n %d");
    t.identify("vm_state.bare", 1);
    t.marker("vm_state.unused", 2, "irqstate #1%d");
    t.event("vm_state_2", 5, 0, &[Int(4, 8)]);
    t.event("vm_state_2", 6, 1, &[]);
    t.file("notes_1").bytes = b"no trace".into();
    let (mut trace, _folder) = opened(t);
    assert_eq!(events(&mut trace), ["5 vm_state.late n=8", "6 vm_state.bare"]);
    assert!(trace.is_complete());
}

#[test]
fn an_event_that_cannot_be_decoded_costs_its_sub_buffer_unless_it_has_a_size() {
    let cases = [
        (Form::Shortest, 9, "no event with the id 9", 2),
        (Form::Sized, 9, "no event with the id 9", 3),
        (Form::Shortest, 1, "malformed", 2),
        (Form::Shortest, 2, "two formats", 2),
        (Form::Sized, 0, "claims 4 bytes", 2),
    ];
    for (form, id, problem, kept) in cases {
        let mut t = with_tick();
        t.marker("a.bad", 1, "irqstate #1%d");
        ["x %d", "y %d"].iter().for_each(|format| t.marker("a.twice", 2, format));
        t.event("a_0", 10, 0, &[]);
        t.event_in(form, "a_0", 11, id, &[Int(4, 0)]);
        t.event("a_0", 12, 0, &[]);
        t.close("a_0", 20);
        t.event("a_0", 30, 0, &[]);
        let (mut trace, _folder) = opened(t);
        assert_eq!((events(&mut trace).len(), losses(&mut trace).len()), (kept, 1));
        assert!(
            trace.infos()[0].damage[0].problem.contains(problem),
            "{:?}",
            trace.infos()[0].damage
        );
    }
}

#[test]
fn reading_resumes_after_a_bad_header() {
    let mut t = with_tick();
    for cycles in [10, 20, 30] {
        t.event("a_0", cycles, 0, &[]);
        t.close("a_0", cycles + 5);
    }
    t.file("a_0").bytes[256 + 17] = 0;
    let (mut trace, _folder) = opened(t);
    assert_eq!(events(&mut trace), ["10 a.tick", "30 a.tick"]);
    assert_eq!((losses(&mut trace)[0].count, trace.infos()[0].damage[0].offset), (Some(256), 256));
}

#[test]
fn a_cpu_whose_file_is_empty_was_not_recorded() {
    let mut t = Ltt::default().with_scheduler();
    wait(&mut t, "kernel_0", 100, 150);
    t.file("kernel_1");
    let (trace, _folder) = opened(t);
    assert_eq!(trace.infos()[0].view, View::Cpus(vec![0]));
    assert!(trace.infos()[0].damage[0].problem.contains("the file is empty"));
}

#[test]
fn a_cut_file_is_lost_up_to_the_latest_end_of_any() {
    for (length, from_ns) in [(256, 15), (260, 10)] {
        let mut t = with_tick();
        t.close("metadata_0", 5);
        t.event("a_0", 10, 0, &[]);
        t.close("a_0", 15);
        ["a_0", "metadata_0"].iter().for_each(|file| t.close(file, 900 * MS));
        t.file("a_0").bytes.truncate(length);
        let (mut trace, _folder) = opened(t);
        let gaps: Vec<_> = losses(&mut trace).iter().map(|it| (it.from_ns, it.to_ns)).collect();
        assert_eq!((gaps, trace.infos()[0].damage.len()), (vec![(from_ns, 900 * MS)], 1));
    }
}

#[test]
fn names_pass_through_forks_and_change_at_execs() {
    let mut t = Ltt::default().with_scheduler();
    t.marker("kernel.process_fork", 1, "parent_pid %d child_pid %d child_tgid %d");
    t.marker("fs.exec", 0, "filename %s");
    t.thread(7, 7, "sh");
    t.scheduler_event("kernel_0", 10, Ltt::SWITCH, [0, 7, 0]);
    for child in [8, 9] {
        t.event("kernel_0", 20, 1, &[Int(4, 7), Int(4, child), Int(4, child)]);
    }
    t.scheduler_event("kernel_0", 30, Ltt::SWITCH, [7, 8, 1]);
    t.event("fs_0", 35, 0, &[Text(b"/bin/ls")]);
    t.scheduler_event("kernel_0", 40, Ltt::SWITCH, [8, 9, 64]);
    t.scheduler_event("kernel_0", 50, Ltt::SWITCH, [9, 0, 1]);
    let (mut trace, _folder) = opened(t);
    let latency = latency_of(&mut trace);
    assert_eq!(
        [8, 9].map(|tid| row(&latency, tid).group.name.as_deref()),
        [Some("ls"), Some("sh")]
    );
    let exec = json_lines(&mut trace, listing_named("fs.exec"));
    assert_eq!(exec.unwrap()[0]["tid"], 8);
}

#[test]
fn what_cannot_be_read_is_refused_with_the_cause() {
    let refusal = |t| tracemill::open(written(t).path()).unwrap_err().to_string();
    assert!(refusal(Ltt { minor: 2, ..with_tick() }).contains("is 2.2, and only 2.3 to 2.6"));
    assert!(refusal(Ltt { frequency: (0, 1), ..with_tick() }).contains("0 / 1 Hz"));
    let mut t = Ltt::default();
    t.event("kernel_0", 1, 0, &[]);
    assert!(refusal(t).contains("no metadata_0"));
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn a_file_cut_inside_a_sub_buffer_is_never_complete(cut in 1..8192_usize) {
        let mut t = Ltt { minor: 3, ..Ltt::default() }.replaying(&plain_history(3000));
        t.finish();
        t.file("kernel_0").bytes.truncate(cut - usize::from(cut == 4096));
        prop_assert!(!Summary::of(&mut opened(t).0).unwrap().complete);
    }
}
