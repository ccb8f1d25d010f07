//! `Text` does by hand what `std::fmt` and serde_json do, so they are its judges.

use proptest::prelude::*;
use proptest::sample::select;
use tracemill_model::{Literal, Text, printable};

/// What `write` appends, which must leave what came before it alone.
fn written(write: impl FnOnce(&mut Text)) -> String {
    let mut text = Text::default();
    text.raw("before");
    write(&mut text);
    str::from_utf8(text.as_bytes()).unwrap().strip_prefix("before").unwrap().into()
}

/// Numbers of every length, and those on each side of a change of length.
fn numbers() -> impl Strategy<Value = u64> {
    prop_oneof![
        (any::<u64>(), 0..64).prop_map(|(number, shift)| number >> shift),
        (0..20_u32, 0..2_u64).prop_map(|(power, less)| 10_u64.pow(power) - less),
        select(vec![u64::MAX, 1 << 63]),
    ]
}

/// Runs of plain text, with awkward pieces at any offset in a word.
fn trace_text() -> impl Strategy<Value = Vec<u8>> {
    let awkward = ["\0", "\"", "\\", "\n", "\x1b[2J", "\x7f", "\u{9b}", "é", "\u{202e}", "😀"];
    let piece = prop_oneof![
        prop::collection::vec(b' '..=b'~', 0..12),
        select(awkward.to_vec()).prop_map(Vec::from),
        any::<u8>().prop_map(|byte| vec![byte]),
    ];
    prop::collection::vec(piece, 0..8).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn numbers_are_as_std_writes_them(n in numbers(), width in 1..25_usize) {
        prop_assert_eq!(written(|t| t.unsigned(n)), n.to_string());
        for signed in [n as i64, (n as i64).wrapping_neg()] {
            prop_assert_eq!(written(|t| t.signed(signed)), signed.to_string());
        }
        prop_assert_eq!(written(|t| t.zero_padded(n, width)), format!("{n:0width$}"));
        prop_assert_eq!(written(|t| t.space_padded(n, width)), format!("{n:width$}"));
        prop_assert_eq!(written(|t| t.hex(n)), format!("{n:x}"));
        prop_assert_eq!(written(|t| t.hex_bytes(&n.to_be_bytes())), format!("{n:016x}"));
    }

    #[test]
    fn padding_is_as_std_writes_it(length in 0..70_usize, width in 0..70_usize) {
        let word: String = ('a'..='z').cycle().take(length).collect();
        prop_assert_eq!(written(|t| t.spaces(width)), " ".repeat(width));
        let aligned = written(|t| {
            let start = t.position();
            t.literal(&Literal::new(&word));
            t.align_right(start, width, b'.');
        });
        prop_assert_eq!(aligned, format!("{word:.>width$}"));
    }

    #[test]
    fn json_strings_parse_back(bytes in trace_text()) {
        let json = written(|t| t.json_string(&bytes));
        prop_assert!(!json.contains(char::is_control));
        prop_assert_eq!(serde_json::from_str::<String>(&json)?, String::from_utf8_lossy(&bytes));
    }

    #[test]
    fn text_has_no_control_characters_and_stops_at_a_nul_if_asked(bytes in trace_text()) {
        let shown = printable(&bytes);
        prop_assert!(!shown.contains(|c: char| c.is_control() || c == '\u{202e}'), "{shown:?}");
        let head = bytes.split(|&byte| byte == 0).next().unwrap();
        prop_assert_eq!(written(|t| t.text_to_nul(&bytes)), printable(head));
        prop_assert_eq!(written(|t| t.json_string_to_nul(&bytes)), written(|t| t.json_string(head)));
    }
}

#[test]
fn only_what_a_terminal_would_obey_is_spelled_out() {
    assert_eq!(printable(r#"naïve "a\b" 😀"#), r#"naïve "a\b" 😀"#);
    assert_eq!(printable(b"a\x1b[0m\n\t\xff\xc2\x9b"), r"a\x1b[0m\n\t\xff\u009b");
}
