//! Lays out a tracepoint's fields once, so that its format text and its payloads cannot disagree.

use crate::encoder::Encoder;
use crate::{Options, Tracepoint};

/// The bytes taken by the fields that every tracepoint starts with.
const COMMON_SIZE: usize = 8;
const COMM_SIZE: usize = 16;

/// The C type of a field.
#[derive(Clone, Copy)]
pub(super) enum Type {
    Comm,
    Pid,
    Int,
    Unsigned,
    Long,
    Pointer,
    S64,
    U64,
    /// A `__data_loc` string.
    Text,
}

impl Type {
    /// The C name, the size, and whether it is signed.
    fn describe(self, long_size: usize) -> (&'static str, usize, bool) {
        match self {
            Self::Comm => ("char", COMM_SIZE, true),
            Self::Pid => ("pid_t", 4, true),
            Self::Int => ("int", 4, true),
            Self::Unsigned => ("unsigned int", 4, false),
            Self::Long => ("long", long_size, true),
            Self::Pointer => ("void *", long_size, false),
            Self::S64 => ("s64", 8, true),
            Self::U64 => ("u64", 8, false),
            Self::Text => ("__data_loc char[]", 4, true),
        }
    }
}

/// The content of a field.
#[derive(Clone, Copy)]
pub(crate) enum Value<'a> {
    Number(u64),
    Comm([u8; COMM_SIZE]),
    Text(&'a str),
}

impl From<u32> for Value<'_> {
    fn from(number: u32) -> Self {
        Self::Number(number.into())
    }
}

/// A declared tracepoint.
pub(crate) struct Format {
    pub system: String,
    pub name: String,
    pub id: u16,
    pub text: String,
    /// The offset and size of each field. Empty for a custom tracepoint.
    places: Vec<(usize, usize)>,
}

impl Format {
    pub fn built_in(tracepoint: Tracepoint, options: &Options) -> Self {
        let (system, name) = tracepoint.name();
        let id = options.base_id + tracepoint as u16;
        let (mut lines, mut places, mut end) = (Vec::new(), Vec::new(), COMMON_SIZE);
        for &(field_type, field) in tracepoint.fields(options.kernel) {
            let (c_type, size, signed) = field_type.describe(options.long_size);
            let (declaration, offset) = match field_type {
                Type::Comm => (format!("{c_type} {field}[{size}]"), end),
                _ => (format!("{c_type} {field}"), end.next_multiple_of(size)),
            };
            lines.push(field_line(&declaration, offset, size, signed));
            places.push((offset, size));
            end = offset + size;
        }
        let text = assemble(name, id, &lines.concat(), &tracepoint.print_fmt(options.kernel));
        Self { system: system.into(), name: name.into(), id, text, places }
    }

    pub fn custom(system: &str, text: &str) -> Self {
        let line = |prefix| text.lines().find_map(|line| line.strip_prefix(prefix)).map(str::trim);
        Self {
            system: system.into(),
            name: line("name:").expect("a format has a `name:` line").into(),
            id: line("ID:").and_then(|id| id.parse().ok()).expect("a format has an `ID:` line"),
            text: text.into(),
            places: Vec::new(),
        }
    }

    /// Appends one value for each field to `out`, which ends with the common fields.
    pub fn encode(&self, values: &[Value], out: &mut Encoder) {
        assert_eq!(values.len(), self.places.len(), "fields of {}", self.name);
        let start = out.len() - COMMON_SIZE;
        let mut text_offset = self.places.last().map_or(COMMON_SIZE, |(at, size)| at + size);
        for (value, &(offset, size)) in values.iter().zip(&self.places) {
            out.pad_to(start + offset);
            match value {
                Value::Number(number) => out.word(size, *number),
                Value::Comm(comm) => out.raw(comm),
                Value::Text(text) => {
                    let location = (text.len() + 1) << 16 | text_offset;
                    text_offset += text.len() + 1;
                    out.u32(location as u32)
                }
            };
        }
        for value in values {
            if let Value::Text(text) = value {
                out.c_string(text);
            }
        }
    }
}

/// The text of a tracefs format, for [`Options::custom`].
///
/// Each field is `(declaration, offset, size, signed)`, as in `("int fd", 8, 4, true)`. The common
/// fields are added, and take the first 8 bytes.
pub fn format_text(
    name: &str,
    id: u16,
    fields: &[(&str, usize, usize, bool)],
    print_fmt: &str,
) -> String {
    let lines: String = (fields.iter())
        .map(|&(declaration, offset, size, signed)| field_line(declaration, offset, size, signed))
        .collect();
    assemble(name, id, &lines, print_fmt)
}

fn assemble(name: &str, id: u16, field_lines: &str, print_fmt: &str) -> String {
    let common = [
        field_line("unsigned short common_type", 0, 2, false),
        field_line("unsigned char common_flags", 2, 1, false),
        field_line("unsigned char common_preempt_count", 3, 1, false),
        field_line("int common_pid", 4, 4, true),
    ]
    .concat();
    format!("name: {name}\nID: {id}\nformat:\n{common}\n{field_lines}\nprint fmt: {print_fmt}\n")
}

pub(super) fn field_line(declaration: &str, offset: usize, size: usize, signed: bool) -> String {
    let signed = u8::from(signed);
    format!("\tfield:{declaration};\toffset:{offset};\tsize:{size};\tsigned:{signed};\n")
}
