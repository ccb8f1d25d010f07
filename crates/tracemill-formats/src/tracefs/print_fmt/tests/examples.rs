//! One case or a few for each thing that a format can ask for.

use super::*;

/// Checks each format, given as its `print fmt` and the expected text, on one payload.
fn check(fields: Fields<'_>, payload: &[u8], cases: &[(&str, &str)]) {
    for &(print_fmt, expected) in cases {
        assert_eq!(shown(fields, print_fmt, payload).as_deref(), Some(expected), "{print_fmt}");
    }
}

#[test]
fn a_switch_reads_the_same_from_a_table_or_not_and_in_either_byte_order() {
    let cases =
        [(0, 120, "R"), (1024, 0, "R+"), (130, -1, "D|K"), (9, 128, "S|0x8"), (128, 139, "K")];
    for order in [ByteOrder::Little, ByteOrder::Big] {
        let bytes = |value: i64, size: usize| match order {
            ByteOrder::Little => value.to_le_bytes()[..size].to_vec(),
            ByteOrder::Big => value.to_be_bytes()[8 - size..].to_vec(),
        };
        let switch = event_type(order, SWITCH_FIELDS, SWITCH);
        let template = switch.template.as_ref().unwrap();
        for (state, prio, label) in cases {
            let comm = b"a\x1bb\0left over   ".to_vec();
            let payload = [bytes(state, 8), comm, bytes(4321, 4), bytes(prio, 4)].concat();
            let expected = format!("comm=a\\x1bb pid=4321 prio={prio} prev_state={label} ==>");
            assert_eq!(written(&switch, &payload), Some(expected));
            assert_eq!(written(&switch, &payload[..31]), None);
            assert_eq!(template.label("prev_state", state).as_deref(), Some(label));
        }
        assert_eq!(template.label("pid", 1), None);
    }
}

#[test]
fn a_string_that_depends_on_two_fields_labels_neither() {
    let print_fmt = r#""%s %s", REC->a > REC->b ? "more" : "less",
        __print_symbolic(REC->b, { HI_SOFTIRQ, "HI" }, { TIMER_SOFTIRQ, "TIMER" })"#;
    let template = event_type(ByteOrder::Little, &[("int a", 4), ("int b", 4)], print_fmt).template;
    let label = |field| template.as_ref().unwrap().label(field, 1);
    assert_eq!((label("a"), label("b")), (None, Some("TIMER".into())));
}

#[test]
fn strings() {
    let fields = [("__data_loc char[] s", 4), ("__rel_loc char[] r", 4), ("u8 n[3]", 3)];
    check(
        &fields,
        b"\x0b\0\x06\0\x05\0\x04\0abchello\0",
        &[
            (r#""%s|%s|%s", __get_str(s), __get_rel_str(r), REC->n"#, "hello|llo|abc"),
            (
                r#""%7s|%-7.2s|%.*s", __get_str(s), __get_str(s), 1, (char *)REC->n"#,
                "  hello|he     |a",
            ),
            (r#""%*s|%c%c", -3, "x", __get_str(s)[1], '\x41'"#, "x  |eA"),
            (r#""a" "\"b\"\t\033 100%%\n""#, "a\"b\"\\t\\x1b 100%"),
            (r#""%u %zu", __get_dynamic_array_len(s), sizeof(REC->n) + sizeof(long)"#, "6 11"),
        ],
    );
}

#[test]
fn tables_of_names() {
    check(
        &[("unsigned int x", 4)],
        &[0x0b, 0, 0, 0],
        &[
            (r#""%s", __print_flags(REC->x, ",", {3, "A"}, {1, "B"}, {0, "Z"})"#, "A,0x8"),
            (
                r#""%s", __print_flags_u64(REC->x, "", {(odd_t)8, "A"}, {1, "B"}, {2, "C"}, {})"#,
                "ABC",
            ),
            (r#""%s", __print_flags(REC->x & 0, "|", {UNKNOWN, "A"})"#, ""),
            (r#""%s", __print_flags(REC->x & (4 | 8), "|", {4, "A"}, {8, "B"})"#, "B"),
            (r#""%s", __print_symbolic(REC->x - 11, {UNKNOWN, "A"}, {-1, ((void *)0)})"#, "0x0"),
            (r#""%s", __print_symbolic(-(int)REC->x, {-11, "EAGAIN"})"#, "EAGAIN"),
        ],
    );
}

#[test]
fn arrays_and_masks() {
    check(
        &[("__data_loc unsigned long[] m", 4), ("u16 a[4]", 8)],
        b"\x04\0\x08\0\x0f\x01\0\0\x03\0\0\0",
        &[
            (r#""%s %s", __get_bitmask(m), __get_cpumask(m)"#, "00000003,0000010f 0-3,8,32-33"),
            (r#""%s|%s", __print_hex(REC->a, 3), __print_hex_str(REC->a, 2)"#, "0f 01 00|0f01"),
            (r#""%s", __print_array(__get_dynamic_array(m), 2, sizeof(u32))"#, "{0x10f,0x3}"),
            (r#""%d %d", REC->a[REC->a[2] - 3], ((u8 *)__get_dynamic_array(m))[4]"#, "271 3"),
            (r#""%x %x", __fswab16(*REC->a), be32_to_cpu(REC->a[2])"#, "f01 3000000"),
            (r#""%d", __builtin_constant_p(REC->a[0]) ? unknown : __builtin_expect(7, 0)"#, "7"),
            (r#""%lld", ((ktime_t) { .tv64 = REC->a[0] }).tv64 + (typeof(REC->a[0]))-1"#, "65806"),
        ],
    );
}

#[test]
fn addresses() {
    check(
        &[("void * p", 8), ("unsigned long pfn", 8)],
        &[0xffff_ffff_8100_0100_u64.to_le_bytes(), 0x42_u64.to_le_bytes()].concat(),
        &[
            (r#""%p %p", REC->p + 1, (void *)0"#, "0xffffffff81000101 (nil)"),
            (r#""%ps %pS %pf", REC->p, REC->p, (void *)REC->pfn"#, "schedule schedule+0x100 0x42"),
            (r#""%s, %s", REC->p, REC->pfn"#, "Start RCU core, 42"),
            (r#""%p", ((struct page *)vmemmap_base) + (REC->pfn)"#, "0x42"),
        ],
    );
}

#[test]
fn bytes_behind_pointers() {
    let fields = [("u8 v4[8]", 8), ("u8 sa[8]", 8), ("u8 v6[16]", 16)];
    let payload =
        b"\x02\0\0\x50\x0a\0\0\x01\x0a\0\x01\xbb\0\0\0\0\xfe\x80\0\0\0\0\0\0\0\0\0\0\0\0\0\x01";
    check(
        &fields,
        payload,
        &[
            (r#""%pM %pmR", REC->v4, REC->v4"#, "02:00:00:50:0a:00 000a50000002"),
            (r#""%pI4 %pi4", REC->v4, &REC->v4"#, "2.0.0.80 002.000.000.080"),
            (
                r#""%pI6c %pI6", REC->v6, REC->v6"#,
                "fe80::1 fe80:0000:0000:0000:0000:0000:0000:0001",
            ),
            (r#""%pISpc", REC->v4"#, "10.0.0.1:80"),
            (r#""%pU", REC->v6"#, "fe800000-0000-0000-0000-000000000001"),
            (r#""%pUL", REC->v6"#, "000080FE-0000-0000-0000-000000000001"),
            (r#""%*phD %2ph", 3, REC->sa, REC->sa"#, "0a-00-01 0a 00"),
        ],
    );
    let socket = shown(&[("u8 sa[28]", 24)], r#""%pISpc", REC->sa"#, &payload[8..]);
    assert_eq!(socket.as_deref(), Some("[fe80::1]:443"));
}

#[test]
fn what_cannot_be_known_gets_no_template() {
    for print_fmt in [
        r#""%lu", jiffies - REC->x"#,
        r#""%u", jiffies_to_msecs(REC->x)"#,
        r#""%s", REC->x == MODE_ABS ? "a" : "b""#,
        r#""%lu", (odd_t)REC->x"#,
        r#""%p", (struct page *)0xffffea0000000000UL + REC->x"#,
        r#""%zu", sizeof(struct page)"#,
        r#""%d", REC->missing"#,
        r#""%d %d", REC->x"#,
        r#""%d", 1 / 0"#,
        r#""%d", 1 << 32"#,
        r#""%99999d", 1"#,
        r#""%n", REC->x"#,
        r#""%pD", REC->x"#,
    ] {
        let event_type = event_type(ByteOrder::Little, &[("long x", 8)], print_fmt);
        assert!(event_type.template.is_none(), "{print_fmt}");
    }
}

#[test]
fn an_event_whose_value_is_undefined_is_not_written() {
    for print_fmt in [
        r#""%ld", 1 / (REC->x + 1)"#,
        r#""%ld", (1L << 63) / REC->x"#,
        r#""%d", 1 << REC->x"#,
        r#""%d", REC->a[REC->x]"#,
        r#""%s", __print_hex(REC->a, 5)"#,
    ] {
        assert_eq!(shown(&[("long x", 8), ("u8 a[4]", 4)], print_fmt, &[0xff; 16]), None);
    }
}
