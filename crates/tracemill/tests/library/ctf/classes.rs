//! The field classes that the random types leave out.

use serde_json::{Value, json};
use tracemill::convert::Format;

use super::support::{Folder, ctf2};

fn number(kind: &str, bits: u32) -> Value {
    json!({"type": format!("fixed-length-{kind}"), "length": bits, "byte-order": "little-endian"})
}

fn with(mut class: Value, key: &str, value: Value) -> Value {
    class[key] = value;
    class
}

/// Checks the text of the one event in `bytes`, and that CTF 2 keeps it.
#[track_caller]
fn check(members: Vec<(&str, Value)>, bytes: &[u8], text: &str) -> Folder {
    let folder = Folder::new(ctf2(&[], members)).with("stream", bytes);
    assert_eq!(folder.babeltrace(), format!("e: {{ {text} }}\n"));
    assert_eq!(folder.converted(Format::Ctf2).babeltrace(), folder.babeltrace());
    folder
}

#[test]
fn integers_have_their_bases_and_any_length() {
    let signed =
        |base: u32| with(number("signed-integer", 8), "preferred-display-base", base.into());
    let leb128 = |kind| json!({"type": format!("variable-length-{kind}-integer")});
    let members = vec![
        ("x", signed(16)),
        ("o", signed(8)),
        ("b", signed(2)),
        ("u", leb128("unsigned")),
        ("s", leb128("signed")),
    ];
    // The last two are the examples in the DWARF standard.
    check(
        members,
        &[0xfe, 0xfe, 5, 0xb9, 0x64, 0xff, 0x7e],
        "x = 0xFE, o = 0776, b = 0b00000101, u = 12857, s = -129",
    );
    let wide = check(
        vec![("w", number("unsigned-integer", 72))],
        &[1, 2, 3, 4, 5, 6, 7, 8, 9],
        "w = { 09 08 07 06 05 04 03 02 01 }",
    );
    assert_eq!(wide.fields(), [json!({"w": "090807060504030201"})]);
}

#[test]
fn a_variable_length_integer_past_64_bits_is_damage() {
    let metadata = ctf2(&[], vec![("u", json!({"type": "variable-length-unsigned-integer"}))]);
    let folder = Folder::new(metadata).with("stream", [&[0x80; 9][..], &[2]].concat());
    let damage = super::damage::problems(&folder);
    assert!(damage[0].contains("does not fit 64 bits"), "{damage:?}");
}

#[test]
fn floats_of_each_width() {
    let members = [16, 32].map(|bits| number("floating-point-number", bits));
    let bytes = [&0xc248_u16.to_le_bytes()[..], &1.5e-7_f32.to_le_bytes()].concat();
    check(
        ["half", "single"].into_iter().zip(members).collect(),
        &bytes,
        "half = -3.14062, single = 1.5e-07",
    );
}

#[test]
fn wide_text_becomes_utf8() {
    let ended = json!({"type": "null-terminated-string", "encoding": "utf-16be"});
    let sized = json!({"type": "static-length-string", "encoding": "utf-32le", "length": 12});
    let mut bytes: Vec<_> = "é🙂\0".encode_utf16().flat_map(u16::to_be_bytes).collect();
    bytes.extend("ß\0x".chars().flat_map(|character| u32::from(character).to_le_bytes()));
    check(vec![("a", ended), ("b", sized)], &bytes, r#"a = "é🙂", b = "ß""#);
}

#[test]
fn bit_maps_booleans_optionals_and_blobs_have_stand_ins_in_tsdl() {
    let flags = with(
        number("bit-map", 8),
        "flags",
        json!({"low": [[0, 1]], "mid": [[2, 2]], "top": [[7, 7]]}),
    );
    let optional = |of| json!({"type": "optional", "selector-field-location": {"path": [of]}, "field-class": number("unsigned-integer", 8)});
    let blob = json!({"type": "static-length-blob", "length": 2});
    let truth = || number("boolean", 4);
    let members = vec![
        ("m", flags),
        ("yes", truth()),
        ("no", truth()),
        ("a b", optional("yes")),
        ("c", optional("no")),
        ("d", blob),
    ];
    let text = r#"m = 0x82 { "low", "top" }, yes = true, no = false, a b = { 7 }, c = <none>, d = { 00 ff }"#;
    let folder = check(members, &[0x82, 0x03, 7, 0, 0xff], text);
    assert_eq!(
        folder.fields(),
        [json!({"m": 130, "yes": true, "no": false, "a b": 7, "c": null, "d": "00ff"})]
    );
    let wanted = json!({
        "m": 130, "yes": 3, "no": 0, "_a_b_tag": 0, "a_b": {"present": 7}, "_c_tag": 1, "c": {"absent": {}}, "d": [0, 255]
    });
    assert_eq!(folder.converted(Format::Ctf).fields(), [wanted]);
}

#[test]
fn aliases_and_paths_that_climb() {
    let alias = json!({"type": "field-class-alias", "name": "byte", "field-class": number("unsigned-integer", 8)});
    let text =
        json!({"type": "dynamic-length-string", "length-field-location": {"path": [null, "n"]}});
    let inner = json!({"type": "structure", "member-classes": [{"name": "n", "field-class": "byte"}, {"name": "text", "field-class": text}]});
    let folder = Folder::new(ctf2(&[alias], vec![("n", "byte".into()), ("inner", inner)]))
        .with("stream", b"\x02\x09hi");
    for folder in [&folder.converted(Format::Ctf), &folder.converted(Format::Ctf2), &folder] {
        assert_eq!(folder.fields(), [json!({"n": 2, "inner": {"n": 9, "text": "hi"}})]);
    }
}

#[test]
fn tsdl_finds_lengths_in_every_scope_and_where_a_type_is_declared() {
    let metadata = r#"
        typealias integer { size = 8; } := u8;
        trace { byte_order = le; };
        env { pair = 2; };
        stream { packet.context := struct { u8 _p; }; event.context := struct { u8 c; }; };
        event { name = e; fields := struct {
            u8 len;
            typedef struct { u8 bound[len]; } Early;
            struct { string len; Early early; } inner;
            u8 a[stream.packet.context._p], b[c], _struct[env.pair];
        }; };"#;
    let folder = Folder::new(metadata).with("stream", b"\x01\x00\x01x\0\x05\x06\x07\x08");
    for folder in [&folder.converted(Format::Ctf), &folder.converted(Format::Ctf2), &folder] {
        let inner = json!({"len": "x", "early": {"bound": [5]}});
        assert_eq!(
            folder.fields(),
            [json!({"len": 1, "inner": inner, "a": [6], "b": [], "struct": [7, 8]})]
        );
    }
}
