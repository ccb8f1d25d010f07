//! Metadata in each wrapping, and what is refused.

use serde_json::json;

use super::support::{Folder, LTTNG, Packet, TICK, ctf2, file};

fn packetized(text: &str, length: usize) -> Vec<u8> {
    let packet = |part: &[u8]| {
        let (content, total) = (8 * (37 + part.len() as u32), 8 * (40 + length as u32));
        let words = [0x75d1_1d57, 0, 0, 0, 0, 0, content, total].map(u32::to_le_bytes).concat();
        let mut bytes = [&words[..], &[0, 0, 0, 1, 8], part].concat();
        bytes.resize(total as usize / 8, 0);
        bytes
    };
    text.as_bytes().chunks(length).flat_map(packet).collect()
}

#[test]
fn line_endings_a_byte_order_mark_and_packets_change_nothing() {
    let (plain, stream) =
        ([LTTNG, "// A comment\n", TICK].concat(), file(&[Packet::ticks(0, 0, &[5, 6])]));
    let read = |metadata: &[u8]| Folder::new(metadata).with("chan", &stream).fields();
    let marked = format!("\u{feff}{}", plain.replace('\n', "\r\n"));
    for metadata in [
        plain.clone().into_bytes(),
        packetized(&plain, 7),
        packetized(&marked, 100),
        marked.into_bytes(),
    ] {
        assert_eq!(read(&metadata), [json!({"n": 5}), json!({"n": 6})]);
    }
    let json =
        ctf2(&[], vec![("s", json!({"type": "null-terminated-string"}))]).replace('\n', "\r\n");
    assert_eq!(
        Folder::new(format!("\u{feff}{json}")).with("chan", "a\0").fields(),
        [json!({"s": "a"})]
    );
}

#[track_caller]
fn refused(metadata: &str, wanted: &str) {
    let message = Folder::new(metadata).try_open().unwrap_err().to_string();
    assert!(message.contains("metadata: ") && message.contains(wanted), "{message}");
}

#[test]
fn a_flaw_has_its_line_and_column() {
    let event = |fields| {
        format!(
            "trace {{ byte_order = le; }};\r\ntypealias integer {{ size = 8; }} := u8;\nevent {{ fields := struct {{\n{fields}\n}}; }};"
        )
    };
    refused(&event("  u8 a b c;"), "line 4, column 3: no type is called `u8 a b`");
    refused(&event("/* é */ u8 a[n];"), "line 4, column 14: `n` is not an earlier field");
    refused(&event("u8 a; u8 a;"), "line 4, column 10: there is already a field called `a`");
    refused(
        &event("u8 n; variant <n> { u8 a; } v;"),
        "line 4, column 16: `n` is not an enumeration",
    );
    refused(
        &event("integer { size = 0; } a;"),
        "line 4, column 11: `size` must be a number above zero",
    );
    refused(&event("enum : u8 { a = 256 } e;"), "line 4, column 13: the values of `a` do not fit");
    refused(&event("u8 a; /*"), "line 4, column 7: this comment never ends");
    refused("", "line 1, column 1: expected a `trace` block");
    refused(
        "\x1e{\"type\": \"preamble\",\n  \"version\": 2,}",
        "line 2, column 16: trailing comma",
    );
    refused(
        &ctf2(&[], vec![("a", json!({"type": "list"}))]),
        "line 8, column 2: in \"payload-field-class\": in \"a\": \"list\" is not",
    );
}

#[test]
fn metadata_that_would_unfold_without_bound_is_refused() {
    let start = "trace { byte_order = le; }; typealias integer { size = 8; } := t0;";
    let chain = |count, body: fn(usize) -> String| {
        (0..count).fold(start.to_string(), |text, n| text + &body(n))
    };
    refused(
        &chain(60, |n| format!("typealias struct {{ t{n} a; t{n} b; }} := t{};", n + 1)),
        "limit of 500000 fields",
    );
    refused(&chain(100, |n| format!("typedef t{n} t{}[1];", n + 1)), "deeper than the limit of 64");
    refused(&chain(100_000, |_| "struct {".into()), "deeper than the limit of 64");
    refused(&chain(100_000, |_| "enum :".into()), "must be stored in an integer");
}

#[test]
fn one_file_of_a_trace_points_to_its_folder() {
    let folder = Folder::ticks(&[&[Packet::ticks(0, 0, &[1])]]);
    for name in ["metadata", "chan_0"] {
        assert!(
            tracemill::open(folder.join(name)).unwrap_err().to_string().contains("name its folder")
        );
    }
}

#[test]
fn a_top_level_structure_needs_no_semicolon() {
    let types = "struct a { uint32_t n; } struct b { struct a inner; }\n";
    let event = "event { name = e; fields := struct b; };";
    let folder = Folder::new([LTTNG, types, event].concat());
    let folder = folder.with("chan", Packet::ticks(0, 0, &[7]).bytes());
    assert_eq!(folder.fields(), [json!({"inner": {"n": 7}})]);
}

#[test]
fn log_levels_are_read_under_the_namespace_of_lttng_too() {
    for owner in ["babeltrace.org,2020", "lttng.org,2009"] {
        let attributes = json!({owner: {"log-level": "warning", "emf-uri": "a:b"}});
        let named = format!(r#""attributes": {attributes}, "name": "e""#);
        let metadata = ctf2(&[], Vec::new()).replace(r#""name": "e""#, &named);
        let copy = Folder::new(metadata).converted(Default::default()).metadata();
        assert!(copy.contains("loglevel = 4;") && copy.contains("a:b"), "{copy}");
    }
}
