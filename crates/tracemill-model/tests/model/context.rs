//! Names, mappings, symbols and scheduling settings.

use proptest::prelude::*;
use tracemill_model::{
    Context, CpuSet, Mapping, Policy, SchedParams, Steal, StealReading, Symbols, Update,
};

fn map(pid: u32, start: u64, end: u64, file_offset: u64) -> Update {
    let mapping =
        Mapping { start, end, file_offset, path: b"/bin/web"[..].into(), ..Mapping::default() };
    Update::Map { pid: Some(pid), mapping }
}

fn file_offset(context: &Context, pid: u32, address: u64) -> Option<u64> {
    context.mapping(Some(pid), address).map(|found| found.file_offset + address - found.start)
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn an_address_is_in_the_latest_mapping_that_covered_it(
        ranges in prop::collection::vec((0..30_u64, 0..30_u64), 0..8),
    ) {
        let (mut context, mut by_address) = (Context::with_mappings(), [None; 32]);
        for (base, (start, end)) in (0..).step_by(100).zip(ranges) {
            context.apply(&map(1, start, end, base));
            (start..end).for_each(|at| by_address[at as usize] = Some(base + at - start));
        }
        prop_assert!((0..32).map(|address| file_offset(&context, 1, address)).eq(by_address));
    }
}

#[test]
fn a_child_starts_with_its_parents_name_and_mappings_and_then_has_its_own() {
    let mut context = Context::with_mappings();
    for update in [
        Update::Name { tid: 1, pid: Some(1), name: b"shell"[..].into() },
        map(1, 0, 10, 100),
        Update::Fork { tid: 2, pid: 2, parent_tid: 1, parent_pid: 1 },
        map(2, 5, 10, 200),
        Update::Exit { tid: 2, pid: 2 },
    ] {
        context.apply(&update);
    }
    assert_eq!((context.name(2), context.name(3)), (Some(&b"shell"[..]), None));
    let offsets = [(2, 0), (2, 5), (1, 5)].map(|(pid, at)| file_offset(&context, pid, at));
    assert_eq!(offsets, [Some(100), Some(200), Some(105)]);
}

#[test]
fn the_past_outlives_an_exec_an_exit_and_the_reuse_of_an_id() {
    let mut context = Context::with_mappings();
    let fork = Update::Fork { tid: 2, pid: 2, parent_tid: 1, parent_pid: 1 };
    let other = Mapping { start: 0, end: 10, file_offset: 300, ..Mapping::default() };
    for (time_ns, update) in [
        (0, map(1, 0, 10, 100)),
        (10, fork.clone()),
        (20, Update::Exec { pid: 2 }),
        (21, map(2, 0, 10, 200)),
        (30, Update::Map { pid: Some(2), mapping: other }),
        (40, Update::Exit { tid: 2, pid: 2 }),
        (50, fork),
    ] {
        context.apply_at(time_ns, &update);
    }
    let at = |time_ns| context.mappings(Some(2), time_ns).first().map(|found| found.file_offset);
    assert_eq!([5, 15, 25, 45, 55].map(at), [None, Some(100), Some(200), Some(300), Some(100)]);
}

#[test]
fn when_mappings_are_too_many_those_of_the_processes_that_ended_first_go() {
    let mut context = Context::with_mappings();
    context.apply(&map(1, 0, 10, 0));
    for pid in 2..=200_000 {
        context.apply(&map(pid, 0, 10, 0));
        context.apply(&Update::Exit { tid: pid, pid });
    }
    let is_known = [1, 2, 150_000, 200_000].map(|pid| context.mapping(Some(pid), 0).is_some());
    assert_eq!(is_known, [true, false, true, true]);
}

#[test]
fn kallsyms_is_read_with_any_line_ending() {
    for ending in ["\n", "\r\n", "\r"] {
        let text = ["2000 t second\t[module]", "", "1000 T first", ""].join(ending);
        let symbols = Symbols::from_kallsyms(&text).unwrap();
        let found = [0xfff, 0x1010, 0x2000, 0x200_0000].map(|address| symbols.find(address));
        assert_eq!(found, [None, Some(("first", 0x10)), Some(("second", 0)), None]);
    }
}

#[test]
fn a_useless_kallsyms_is_refused_with_the_cause() {
    for (text, cause) in [("", "empty"), ("0000 T hidden", "root"), ("10 T a\r\nb", "line 2")] {
        assert!(Symbols::from_kallsyms(text).unwrap_err().contains(cause), "{text:?}");
    }
}

#[test]
fn a_list_of_cpus_is_put_in_order_and_joined() {
    let set = CpuSet::parse("8,2-3,0-1,2\n").unwrap();
    assert_eq!((set.to_string(), set.len()), ("0-3,8".into(), 5));
    assert_eq!((set.contains(3), set.contains(4)), (true, false));
    assert_eq!(set.iter().collect::<CpuSet>(), set);
    assert_eq!(["", "3-1", "0-x"].map(CpuSet::parse), [Some(CpuSet::default()), None, None]);
}

#[test]
fn a_child_inherits_its_policy_but_only_kthreadd_makes_kernel_threads() {
    let affinity = CpuSet::from_iter([1]);
    let params = SchedParams {
        policy: Policy::Fifo,
        nice: 0,
        rt_priority: 9,
        affinity,
        is_kernel_thread: true,
    };
    let mut context = Context::default();
    context.apply(&Update::Sched { tid: 2, params: params.clone() });
    for (parent, child) in [(2, 3), (3, 4)] {
        context.apply(&Update::Fork {
            tid: child,
            pid: child,
            parent_tid: parent,
            parent_pid: parent,
        });
    }
    let program = SchedParams { is_kernel_thread: false, ..params.clone() };
    assert_eq!([3, 4].map(|tid| context.task(tid)?.sched.clone()), [Some(params), Some(program)]);
}

#[test]
fn steal_needs_two_readings() {
    let mut context = Context::default();
    let steals = [(500, 1000), (510, 1050), (540, 1100)].map(|(total_ns, at_ns)| {
        context.apply(&Update::Steal { cpu: 1, reading: StealReading { total_ns, at_ns } });
        context.steal(1)
    });
    assert_eq!((steals[0], steals[2]), (None, Some(Steal { steal_ns: 40, of_ns: 100 })));
}
