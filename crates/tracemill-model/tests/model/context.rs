//! Names, mappings and symbols.

use proptest::prelude::*;
use tracemill_model::{Context, Mapping, Symbols, Update};

fn map(pid: u32, start: u64, end: u64, file_offset: u64) -> Update {
    let mapping = Mapping { start, end, file_offset, path: b"/bin/web"[..].into() };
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
