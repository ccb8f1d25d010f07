//! Comparisons with programs that we did not write: coreutils' `printf`, and the C compiler that
//! Rust links with.

use std::process::Command;

use super::*;

fn output_lines(command: &mut Command) -> Vec<String> {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().lines().map(String::from).collect()
}

#[test]
fn integers_are_laid_out_as_by_printf() {
    let mut random = Random(7);
    let case = |_| {
        let letter = random.pick(&["d", "i", "u", "x", "X", "o"]);
        let flags = ["-", "0", "+", " ", if "xXo".contains(letter) { "#" } else { "" }];
        let flags: String = flags.into_iter().filter(|_| random.below(4) == 0).collect();
        let width = random.pick(&["", "", "1", "3", "8", "25"]);
        let precision = random.pick(&["", "", "", ".", ".0", ".2", ".12"]);
        let value = random.pick(&[0, 1, -1, 42, -300, 123_456_789_012, i64::MAX, i64::MIN + 1]);
        (format!("<%{flags}{width}{precision}ll{letter}>"), value)
    };
    let cases: Vec<_> = (0..2000).map(case).collect();
    let mut printf = Command::new("printf");
    printf.arg(cases.iter().map(|(format, _)| format.replace("ll", "") + "\n").collect::<String>());
    let expected = output_lines(printf.args(cases.iter().map(|(_, value)| value.to_string())));
    assert_eq!(expected.len(), cases.len());
    for ((format, value), expected) in cases.iter().zip(expected) {
        let ours = shown(&[("s64 x", 8)], &format!("\"{format}\", REC->x"), &value.to_le_bytes());
        assert_eq!(ours, Some(expected), "{format} of {value}");
    }
}

const FIELDS: Fields<'static> = &[
    ("long a", 8),
    ("unsigned long b", 8),
    ("int c", 4),
    ("unsigned d", 4),
    ("short e", 2),
    ("unsigned short f", 2),
    ("signed char g", 1),
    ("unsigned char h", 1),
];

fn expression(random: &mut Random, depth: usize) -> String {
    let constants = "0 1 3 31 017 2U 5L 7UL 'a' 0x80000000 2147483648 0xffffffffffffffff";
    let operators = "|| && | ^ & == != < <= > >= << >> + - * / % + - * / % | ^ &";
    let mut one_of = |options: &'static str| random.pick(&options.split(' ').collect::<Vec<_>>());
    let (constant, operator, sign) = (one_of(constants), one_of(operators), one_of("- + ~ !"));
    let (field, (declaration, _)) = (one_of("a b c d e f g h"), random.pick(FIELDS));
    let form = random.below(if depth == 0 { 2 } else { 10 });
    let mut operand = || expression(random, depth - 1);
    match form {
        0 => constant.into(),
        1 => format!("REC->{field}"),
        2 => format!("{sign} {}", operand()),
        3 => format!("({})({})", &declaration[..declaration.len() - 2], operand()),
        4 => format!("({} ? {} : {})", operand(), operand(), operand()),
        5 | 6 => format!("({} {operator} {})", operand(), operand()),
        _ => format!("{} {operator} {}", operand(), operand()),
    }
}

#[test]
fn expressions_have_the_values_that_c_gives_them() {
    let mut random = Random(11);
    let payload: Vec<u8> = (0..32).map(|_| 128 + random.below(128) as u8).collect();
    let case = |_| {
        let conversion = random.pick(&["%lld", "%llu", "%d", "%x", "%hd", "%hhu"]);
        let widening = if conversion.contains("ll") { "(long long)" } else { "" };
        let print_fmt = format!("\"{conversion}\\n\", {widening}({})", expression(&mut random, 3));
        shown(FIELDS, &print_fmt, &payload).map(|ours| (print_fmt, ours))
    };
    let cases: Vec<_> = (0..1000).filter_map(case).collect();
    assert!(cases.len() > 700, "only {} expressions were defined", cases.len());

    let members: String = FIELDS.iter().map(|(declaration, _)| format!("{declaration};")).collect();
    let bytes: String = payload.iter().map(|byte| format!("{byte},")).collect();
    let calls: String =
        cases.iter().map(|(print_fmt, _)| format!("printf({print_fmt});\n")).collect();
    let source = format!(
        "int printf(const char *, ...);
        union {{ unsigned char bytes[32]; struct record {{ {members} }} record; }} u = {{{{ {bytes} }}}};
        int main(void) {{ struct record *REC = &u.record; {calls} }}"
    );
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("c.c"), source).unwrap();
    output_lines(Command::new("cc").current_dir(&folder).args(["-w", "-fwrapv", "c.c", "-o", "c"]));
    let expected = output_lines(&mut Command::new(folder.path().join("c")));
    assert_eq!(expected.len(), cases.len());
    for ((print_fmt, ours), expected) in cases.iter().zip(&expected) {
        assert_eq!(ours, expected, "{print_fmt}");
    }
}
