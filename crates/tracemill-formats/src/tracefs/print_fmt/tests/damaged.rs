//! Whatever a file holds, nothing panics, overflows the stack or writes without end.

use super::*;

#[test]
fn deep_nesting_is_refused() {
    for (open, close) in
        [("(", ")"), ("-", ""), ("(int)", ""), ("1?1:", ""), ("f(", ")"), ("{", "}")]
    {
        let print_fmt = format!("\"%d\", {}1{}", open.repeat(50_000), close.repeat(50_000));
        assert_eq!(shown(&[], &print_fmt, &[]), None);
    }
    let print_fmt = format!("\"%d\", {}REC->x{}", "(".repeat(190), " + 1)".repeat(190));
    assert_eq!(shown(&[("u8 x", 1)], &print_fmt, &[1]).as_deref(), Some("191"));
}

#[test]
fn a_long_chain_is_not_deep() {
    let print_fmt = format!("\"%d\", 0{}", " + REC->x".repeat(50_000));
    assert_eq!(shown(&[("u8 x", 1)], &print_fmt, &[2]).as_deref(), Some("100000"));
}

#[test]
fn a_width_from_an_event_is_bounded() {
    let text = shown(&[("int x", 4)], r#""%*.*d", REC->x, REC->x, 1"#, &i32::MAX.to_le_bytes());
    assert_eq!(text.map(|text| text.len()), Some(1024));
}

#[test]
fn mangled_formats_never_panic() {
    let fields = [("long n", 8), ("__data_loc u32[] d", 4), ("u8 a[20]", 20), ("char rest", 0)];
    let print_fmts = [
        r#""%-*.3s é %c", REC->n, REC->rest, '\n'"#,
        r#""%#llo", (u64)REC->a[REC->n % 3] << 2"#,
        r#""%pISpc", REC->a"#,
        r#""%*ph %pUl %s", 4, REC->a, REC->a, __print_hex(REC->a, 9)"#,
        r#""%s %s", __get_cpumask(d), __get_bitmask(d)"#,
        r#""%s", __print_array(__get_dynamic_array(d), (u8)REC->n / 2, sizeof(u32))"#,
    ];
    let mut originals = print_fmts.map(|text| format_file("a", 1, &fields, text)).to_vec();
    originals.push(format_file("b", 1, SWITCH_FIELDS, SWITCH));
    let insertions =
        ["0", "-1", "64", "65535", "4294967295", "(", ")", "*", "%", "\\", "é", "[", "\""];
    let mut random = Random(0x5eed);
    let mut texts = 0;
    for round in 0..20_000 {
        let mut text = originals[round % originals.len()].clone();
        for _ in 0..=random.below(3) {
            let start = text.floor_char_boundary(random.below(text.len()));
            let end = text.floor_char_boundary(start + random.below(3));
            text.replace_range(start..end, random.pick(&insertions));
        }
        let mut data = tracing_data(ByteOrder::Little, &[&text], "");
        let at = random.below(data.len());
        data[at] ^= random.pick(&[0, 0, 1, 0x80]);
        let catalog = Catalog::from_tracing_data(&data).unwrap_or_default();
        let Some(event_type) = catalog.event_type(1) else { continue };
        let payload: Vec<u8> =
            (0..random.below(80)).map(|_| random.pick(&[0, 0, 2, 8, 255])).collect();
        with_event(&event_type, &payload, |event| {
            event.fields().for_each(|(_, v)| drop(v.to_string()))
        });
        if let Some(text) = written(&event_type, &payload) {
            assert!(!text.contains(char::is_control), "{text:?}");
            texts += 1;
        }
    }
    assert!(texts > 500, "only {texts} formats survived, so little was tested");
}
