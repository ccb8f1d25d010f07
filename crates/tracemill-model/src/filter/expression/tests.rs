use proptest::prelude::*;

use super::*;
use crate::{
    Batch, Block, ByteOrder, Entry, Extent, Field, Int, Kind, Label, Roles, Symbols, Template,
    Text, Update,
};

#[derive(Debug)]
struct States;

impl Template for States {
    fn write(&self, _: &Event<'_>, _: &Symbols, _: &mut Text) -> Option<()> {
        None
    }

    fn label(&self, field: &str, value: i64) -> Option<String> {
        (field == "state").then(|| if value == 2 { "D" } else { "R+" }.into())
    }
}

/// An event with a field of each kind, then one with no fields, on CPU 3 at 1,000 ns.
fn batch() -> Batch {
    let int = |size, signed| Int::new(size, signed, ByteOrder::Little);
    let byte = int(1, false);
    let mut block = Block::default();
    let mut field = |name: &str, kind: Kind, bytes: &[u8]| {
        block.bytes.extend(bytes);
        let offset = (block.bytes.len() - bytes.len()) as u32;
        Field::new(name, offset, Extent::Fixed(bytes.len() as u32), kind)
    };
    let labels = [("low", 0..=5), ("one", 1..=1)];
    let labels = labels.map(|(name, values)| Label { name: name.into(), values });
    let element = Box::new(Field::integer("", 0, byte));
    let members = vec![Field::integer("x", 0, byte), Field::integer("y", 1, byte)];
    let fields = vec![
        field("state", Kind::Int(byte), &[2]),
        field("pid", Kind::Int(byte), &[77]),
        field("least", Kind::Int(int(8, true)), &i64::MIN.to_le_bytes()),
        field("most", Kind::Int(int(8, false)), &u64::MAX.to_le_bytes()),
        field("ratio", Kind::Float(int(8, false)), &2.5_f64.to_le_bytes()),
        field("name", Kind::Text, b"it's \"a\"\0"),
        field("cut", Kind::Text, b"caf\xc3"),
        field("digits", Kind::Text, b"007"),
        field("level", Kind::Enum(byte, labels.into()), &[1]),
        field("notable", Kind::Bool(byte), &[1]),
        field("args", Kind::Array { element, stride: 1 }, &[2, 9]),
        field("point", Kind::Struct(members), &[4, 5]),
        field("either", Kind::Variant(byte, vec![Field::integer("first", 1, byte)]), &[0]),
    ];
    let roles =
        Roles { tid: Some(fields[1].clone()), cgroup: Some(fields[0].clone()), ..Roles::default() };
    let bare = EventType { name: "test:bare".into(), roles, ..EventType::default() };
    let template: Option<Arc<dyn Template>> = Some(Arc::new(States));
    let full = EventType { name: "test:full".into(), fields, template, ..bare.clone() };
    let end = block.bytes.len() as u32;
    let entry = |type_index| Entry { time_ns: 1000, type_index, cpu: 3, end, ..Entry::default() };
    Batch::new([full, bare].map(Arc::new).into(), vec![Arc::new(block)], vec![entry(0), entry(1)])
}

/// Whether `text` holds for the full event, and for the bare one.
fn results(text: &str) -> [bool; 2] {
    let mut context = Context::default();
    context.apply(&Update::Name { tid: 77, pid: Some(70), name: b"worker/1"[..].into() });
    context.apply(&Update::Cgroup { id: 2, path: "/shop/web".into() });
    let mut expression: Expression = text.parse().unwrap_or_else(|error| panic!("{error}"));
    let batch = batch();
    let results: Vec<_> =
        batch.events().map(|event| expression.matches(&event, &context)).collect();
    results.try_into().unwrap()
}

fn check(holding: &[&str], failing: &[&str]) {
    holding.iter().for_each(|text| assert!(results(text)[0], "{text}"));
    failing.iter().for_each(|text| assert!(!results(text)[0], "{text}"));
}

#[test]
fn numbers_compare_exactly() {
    check(
        &["state=2", "state >= 2", "state<2.5", "state & 0x6", "ratio > 2", "ratio == 25e-1"],
        &["state != 2", "state > 2", "state & 5", "ratio <= 2", "ratio & 2", "name & 1"],
    );
    check(
        &[
            "least == -9223372036854775808",
            "most == 0xffffffffffffffff",
            "most < 18446744073709551615.0",
        ],
        &["most == -1", "most <= 18446744073709551614", "least == 0x8000000000000000"],
    );
}

#[test]
fn text_is_quoted_or_bare() {
    check(
        &[
            r#"name == "it's \"a\"""#,
            r#"name = 'it\'s "a"'"#,
            "name ~ it?s*",
            "name > a",
            "cut ~ caf*",
        ],
        &["name == it", "name ~ it", "name !~ *", "digits == 7"],
    );
    check(&["digits == 007", "pid ~ 7?", "pid == '77'", "notable == true"], &["pid == x"]);
}

#[test]
fn an_integer_compared_with_text_is_its_label() {
    check(
        &[
            "state == D",
            "state != 'R+'",
            "state ~ D*",
            "level == low",
            "level == one",
            "level == 1",
        ],
        &["state == R+", "state != D", "level != one", "level == high"],
    );
}

#[test]
fn a_bare_word_may_name_a_field() {
    check(
        &["state != pid", "state == args[0]", "point.x < point.y", "state < cpu", "name == name"],
        &["name == 'name'", "name ~ name", "state == args[2]", "state != args[2]"],
    );
}

#[test]
fn paths_lead_into_compound_values() {
    check(
        &["args[1] == 9", "point.y == 5", "either == 77", "either.first == 77"],
        &["args[2] != 0", "point.z != 0", "args != 0", "state.x != 0", "either.second != 0"],
    );
}

#[test]
fn built_ins_stand_in_for_fields_that_a_type_lacks() {
    let everywhere =
        "cpu == 3 && tid == 77 && time_ns == 1000 && comm == worker/1 && cgroup ~ /shop/*";
    assert_eq!(results(everywhere), [true, true]);
    assert_eq!(results("pid == 70"), [false, true]);
    assert_eq!(results("event == test:full"), [true, false]);
    assert_eq!(results("event != full"), [false, true]);
}

#[test]
fn a_comparison_on_a_missing_field_is_false() {
    assert_eq!(results("state != 9"), [true, false]);
    assert_eq!(results("name !~ x"), [true, false]);
    assert_eq!(results("!(state == 9)"), [true, true]);
}

#[test]
fn not_binds_most_tightly_and_or_least() {
    check(
        &[
            "cpu == 3 || cpu == 0 && cpu == 0",
            "not cpu == 0 AND cpu == 3",
            "!!(cpu=3)",
            "cpu=0 or cpu&1&&cpu&2",
        ],
        &["(cpu == 3 || cpu == 0) && cpu == 0", "not cpu == 3 and cpu == 0"],
    );
}

#[test]
fn unknown_names_are_listed_once() {
    let expression: Expression =
        "stat == 1 || point.x == y || cpu == 1 || stat > 2".parse().unwrap();
    assert_eq!(expression.unknown_names(batch().types()), ["stat"]);
}

#[test]
fn a_mistake_has_a_caret_under_it() {
    let message = |text: &str| text.parse::<Expression>().unwrap_err().to_string();
    assert_eq!(message("é == 1 &&"), "expected the name of a field\n    é == 1 &&\n             ^");
    for (text, problem, column) in [
        ("", "the name of a field", 0),
        ("a 1", "one of ==", 2),
        ("a && b", "one of ==", 2),
        ("a == ", "a value", 5),
        ("a == D|K", "needs quotes", 6),
        ("a == 'b", "never closed", 5),
        ("(a == 1", "or `)`", 7),
        ("a == 1)", "has no `(`", 6),
        ("a & 1.5", "needs an integer", 4),
        ("a < 18446744073709551616", "64 bits", 4),
        ("a < -9223372036854775809", "64 bits", 4),
        (&"(".repeat(100_000), "nested", 101),
        (&format!("a == {} b", "x".repeat(70_000)), "or the end", 70_006),
    ] {
        let message = message(text);
        assert!(message.contains(problem), "{message}");
        assert_eq!(message.lines().last().unwrap().find('^'), Some(4 + column), "{message}");
    }
}

#[test]
fn a_long_chain_is_not_deep() {
    assert_eq!(results(&("cpu == 0 || ".repeat(20_000) + "cpu == 3")), [true, true]);
}

proptest! {
    #[test]
    fn no_text_panics(text in r#"((state|args|name|not|or|0x|-1|é| )|[()\[\]&|!=<>~"'\\.*0]){0,12}"#) {
        if text.parse::<Expression>().is_ok() {
            results(&text);
        }
    }
}
