//! Kernel traces from LTTng and from perf's own converter.

use tracemill::sched::{Latency, LatencyOptions, Top, TopOptions};

use super::support::{Folder, LTTNG, Packet};
use crate::support::{MS, json_lines, listing_meeting, row, waits};

const EVENTS: &str = r#"
event { name = sched_switch; id = 0; fields := struct {
    char _prev_comm[16]; int _prev_tid, _prev_state; char _next_comm[16]; int _next_tid; }; };
event { name = sched_waking; id = 1; fields := struct { char _comm[16]; int _tid, _target_cpu; }; };
event { name = irq_softirq_entry; id = 2; fields := struct { int _vec; }; };
event { name = irq_softirq_exit; id = 3; fields := struct { int _vec; }; };
event { name = lttng_statedump_process_state; id = 40; fields := struct { char _name[16]; int _tid, _pid; }; };
"#;

fn thread(name: &str, numbers: &[i32]) -> Vec<u8> {
    let name = format!("{name:\0<16}").into_bytes();
    name.into_iter().chain(numbers.iter().flat_map(|number| number.to_le_bytes())).collect()
}

/// `web` waits 2 ms after a wakeup, leaves its CPU in `state`, and is back 3 ms later.
fn trace(release: &str, state: i32) -> Folder {
    let switch = |prev, next| [thread("web", prev), thread("web", next)].concat();
    let packet = Packet::new(0, 0, 0)
        .event(40, 0, &thread("web", &[11, 10]))
        .event(1, MS, &thread("web", &[11, 0]))
        .event(0, 3 * MS, &switch(&[0, 0], &[11]))
        .event(2, 4 * MS, &[3, 0, 0, 0])
        .event(3, 5 * MS, &[3, 0, 0, 0])
        .event(0, 6 * MS, &switch(&[11, state], &[0]))
        .event(0, 9 * MS, &switch(&[0, 0], &[11]))
        .event(0, 10 * MS, &switch(&[11, 1], &[0]));
    let environment = format!(r#"env {{ domain = "kernel"; kernel_release = "{release}"; }};"#);
    Folder::new([LTTNG, &environment, EVENTS].concat()).with("chan", packet.bytes())
}

#[test]
fn a_state_is_read_by_the_numbering_of_its_kernel() {
    for (release, state, is_preempted) in [
        ("3.2.0", 512, true),
        ("3.14.23", 512, false),
        ("3.14.23", 1024, true),
        ("4.4.3-1", 2048, true),
        ("4.4.3-1", 1026, false),
        ("4.15.0", 4096, true),
        ("4.15.0", 258, false),
        ("6.1.0", 256, true),
        ("6.1.0", 128, false),
    ] {
        let latency =
            Latency::of(&mut trace(release, state).open(), &LatencyOptions::default()).unwrap();
        let wanted = if is_preempted { (2, 5 * MS, 3 * MS) } else { (1, 2 * MS, 2 * MS) };
        assert_eq!(waits(row(&latency, 11)), wanted, "{release} {state}");
    }
}

#[test]
fn the_state_dump_gives_processes_and_interrupts_are_followed() {
    let folder = trace("6.1.0", 2);
    let latency = Latency::of(&mut folder.open(), &LatencyOptions::default()).unwrap();
    assert_eq!(row(&latency, 11).group.pid, Some(10));
    let top =
        serde_json::to_value(Top::of(&mut folder.open(), &TopOptions::default()).unwrap()).unwrap();
    assert_eq!(top["interrupt_ns"], MS, "{top}");
    let listing = listing_meeting("prev_state == D");
    assert_eq!(json_lines(&mut folder.open(), listing).unwrap()[0]["time_ns"], 6 * MS);
}

#[test]
fn perfs_own_converter_has_the_cpu_and_the_thread_in_the_payload() {
    let metadata = r#"
        typealias integer { size = 32; signed = true; align = 1; } := int;
        trace { byte_order = le; };
        env { domain = "kernel"; tracer_name = "perf"; release = "5.4.0"; };
        stream { event.header := struct { int timestamp; } align(8); };
        event { name = "sched:sched_switch"; fields := struct {
            int perf_tid, perf_cpu, common_pid; string prev_comm; int prev_pid, prev_state; string next_comm; int next_pid; }; };"#;
    let switch = |time: i32, prev: i32, state: i32, next: i32| {
        let words =
            |words: &[i32]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();
        [
            words(&[time, prev, 2, prev]),
            b"db\0".into(),
            words(&[prev, state]),
            b"db\0".into(),
            words(&[next]),
        ]
        .concat()
    };
    let folder = Folder::new(metadata)
        .with("perf_stream_0", [switch(10, 7, 256, 8), switch(50, 8, 1, 7)].concat());
    let latency = Latency::of(&mut folder.open(), &LatencyOptions::default()).unwrap();
    assert_eq!(
        (waits(row(&latency, 7)), row(&latency, 7).group.name.as_deref()),
        ((1, 40, 40), Some("db"))
    );
    assert_eq!([&folder.json()[0]["cpu"], &folder.json()[0]["tid"]], [2, 7]);
}

#[test]
fn contexts_name_the_running_thread_as_it_changes() {
    let metadata = LTTNG.replace(
        "event.header :=",
        "event.context := struct { char _procname[16]; int _vtid; }; event.header :=",
    );
    let steps = [("a", 5), ("b", 6), ("renamed", 6), ("a", 5)];
    let packet =
        steps.iter().zip(1..).fold(Packet::new(0, 0, 0), |packet, (&(name, tid), time)| {
            packet.event(0, time, &thread(name, &[tid]))
        });
    let lines = Folder::new(metadata + "event { name = e; };").with("chan", packet.bytes()).json();
    let shown: Vec<_> = lines
        .iter()
        .map(|line| (line["comm"].as_str().unwrap(), line["tid"].as_i64().unwrap() as i32))
        .collect();
    assert_eq!(shown, steps);
}
