//! One `format` file of tracefs.
//!
//! ```text
//! name: sched_process_exec
//! ID: 365
//! format:
//!     field:int common_pid;  offset:4;  size:4;  signed:1;
//!     field:__data_loc char[] filename;  offset:8;  size:4;  signed:1;
//!
//! print fmt: "filename=%s", __get_str(filename)
//! ```

use tracemill_model::{Extent, Field, Int, Kind, Scope, printable};

use super::Abi;
use super::c_type::{self, CType};

/// A parsed `format` file.
#[derive(Clone, Debug, Default)]
pub(crate) struct Format {
    pub name: String,
    pub fields: Vec<Field>,
    /// The text after `print fmt:`.
    pub print_fmt: String,
    /// The C type of each field, or of its elements.
    type_names: Vec<String>,
    /// Where the last of the fields that are in place ends.
    fixed_length: usize,
}

impl Format {
    /// Parses `text`. A field that makes no sense is left out, and the others are kept.
    pub fn parse(text: &[u8], abi: Abi) -> Self {
        let text = String::from_utf8_lossy(text);
        let (head, print_fmt) = text.split_once("\nprint fmt:").unwrap_or((&text, ""));
        let mut format = Self { print_fmt: print_fmt.trim().into(), ..Self::default() };
        for line in head.lines().map(str::trim) {
            if let Some(name) = line.strip_prefix("name:") {
                format.name = printable(name.trim());
            } else if let Some(declared) = Declaration::parse(line) {
                let end = declared.offset.saturating_add(declared.size);
                format.fixed_length = format.fixed_length.max(end as usize);
                format.fields.push(declared.field(abi));
                format.type_names.push(declared.type_name.into());
            }
        }
        format
    }

    /// Each field, with the C type of its value or its elements.
    pub fn declared(&self) -> impl Iterator<Item = (&Field, &str)> {
        self.fields.iter().zip(self.type_names.iter().map(String::as_str))
    }

    /// The id in `text`, found without parsing the rest.
    pub fn id(text: &[u8]) -> Option<u64> {
        let mut lines = text.split(|&byte| byte == b'\n').take(2);
        let id = lines.find_map(|line| line.strip_prefix(b"ID:"))?;
        str::from_utf8(id).ok()?.trim().parse().ok()
    }

    /// Whether a payload of `length` bytes could be such an event.
    pub fn fits(&self, length: usize) -> bool {
        // The compiler pads the kernel's structure, and perf pads it again.
        let longest = self.fixed_length.next_multiple_of(8) + 7;
        let varies = |field: &Field| !matches!(field.extent, Extent::Fixed(_));
        length >= self.fixed_length && (length <= longest || self.fields.iter().any(varies))
    }
}

/// One `field:` line, taken apart.
struct Declaration<'a> {
    /// The type of the value, or of an array's elements.
    type_name: &'a str,
    name: &'a str,
    /// What stands between an array's outermost brackets.
    length: Option<&'a str>,
    /// For a field that only locates its bytes, whether it is a `__rel_loc`.
    relative: Option<bool>,
    offset: u32,
    size: u32,
    /// Kernels before 2.6.33 do not say.
    signed: Option<bool>,
}

impl<'a> Declaration<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let line = line.strip_prefix("field:").or_else(|| line.strip_prefix("field special:"))?;
        let (declarator, attributes) = line.split_once(';')?;
        let number = |key: &str| -> Option<u32> {
            let mut attributes = attributes.split(';');
            attributes.find_map(|text| text.trim().strip_prefix(key))?.trim().parse().ok()
        };

        let declarator = declarator.trim();
        let (relative, declarator) = match declarator.split_once(' ') {
            Some(("__data_loc", rest)) => (Some(false), rest),
            Some(("__rel_loc", rest)) => (Some(true), rest),
            _ => (None, declarator),
        };
        let (declarator, length) = match declarator.strip_suffix(']') {
            Some(open) => open.split_once('[').map(|(rest, length)| (rest, Some(length)))?,
            None => (declarator, None),
        };
        let declarator = declarator.trim_end();
        let type_name = declarator.trim_end_matches(|c: char| c.is_alphanumeric() || c == '_');
        let name = Some(&declarator[type_name.len()..]).filter(|name| !name.is_empty())?;
        // The brackets of a dynamic array, and of some fixed ones, follow the type.
        let (type_name, length) = match type_name.trim_end().split_once('[') {
            Some((element, rest)) => (element, rest.strip_suffix(']')),
            None => (type_name, length),
        };
        Some(Self {
            type_name: type_name.trim(),
            name,
            length,
            relative,
            offset: number("offset:")?,
            size: number("size:")?,
            signed: number("signed:").map(|signed| signed != 0),
        })
    }

    fn field(&self, abi: Abi) -> Field {
        let extent = match (self.relative, self.size) {
            (Some(relative), 4) => Extent::Packed { order: abi.order, relative },
            (None, 0) => Extent::Rest,
            (_, size) => Extent::Fixed(size),
        };
        let (name, offset) = (printable(self.name), self.offset);
        let mut field = if self.is_text(extent) {
            Field::new(name, offset, extent, Kind::Text)
        } else {
            match self.element(extent, abi) {
                Some(int) if self.is_array() => Field::integers(name, offset, extent, int),
                Some(int) => Field::integer(name, offset, int),
                None => Field::new(name, offset, extent, Kind::Bytes),
            }
        };
        if self.name.starts_with("common_") {
            field.scope = Scope::SpecificContext;
        }
        field
    }

    fn is_array(&self) -> bool {
        self.length.is_some() || self.relative.is_some() || self.size == 0
    }

    /// Whether it is an array of arrays, or one of 2.6.31's 16-bit locations.
    fn is_opaque(&self, extent: Extent) -> bool {
        self.length.is_some_and(|length| length.contains("]["))
            || (self.relative.is_some() && matches!(extent, Extent::Fixed(_)))
    }

    fn is_text(&self, extent: Extent) -> bool {
        // The first kernels with dynamic strings gave them no type.
        let untyped = self.type_name.is_empty() && self.relative.is_some();
        let of_chars = c_type::words(self.type_name).eq(["char"]);
        (untyped || (of_chars && self.is_array())) && !self.is_opaque(extent)
    }

    /// The layout of the value, or of an array's elements, if that is an integer.
    fn element(&self, extent: Extent, abi: Abi) -> Option<Int> {
        let known = match self.type_name {
            "cpumask_t" if self.is_array() => Some(CType::new(abi.long_size, false)),
            name => CType::named(name, abi.long_size),
        };
        let is_compound = matches!(c_type::words(self.type_name).next(), Some("struct" | "union"));
        if self.is_opaque(extent) || (is_compound && known.is_none()) {
            return None;
        }
        let count = self.length.and_then(|length| length.trim().parse::<u32>().ok());
        let size = match (known, count) {
            _ if !self.is_array() => self.size,
            (Some(known), _) => known.size.into(),
            (None, count) => self.size.checked_div(count?)?,
        };
        if !matches!(size, 1 | 2 | 4 | 8)
            || (self.relative.is_none() && !self.size.is_multiple_of(size))
        {
            return None;
        }
        // For an array, some kernels give the sign of the array itself, which is always 0.
        let by_name = known.map(|known| known.signed);
        let signed =
            if self.is_array() { by_name.or(self.signed) } else { self.signed.or(by_name) };
        let int = Int::new(size as u8, signed.unwrap_or(false), abi.order);
        Some(if self.is_address(int, abi) {
            Int { signed: false, ..int.hexadecimal() }
        } else {
            int
        })
    }

    fn is_address(&self, int: Int, abi: Abi) -> bool {
        const NAMES: [&str; 7] =
            ["ip", "addr", "address", "call_site", "caller", "func", "function"];
        let by_name = NAMES.contains(&self.name)
            || ["_ip", "_addr", "_func"].iter().any(|end| self.name.ends_with(end));
        (by_name && !int.signed && int.size >= abi.long_size)
            || self.type_name.contains('*')
            || ["addr_t", "uintptr_t", "cpumask_t"].iter().any(|end| self.type_name.ends_with(end))
    }
}

#[cfg(test)]
mod tests {
    use tracemill_model::ByteOrder;

    use super::super::fixtures::with_event;
    use super::*;

    fn shown(declaration: &str, attributes: &str, abi: Abi, payload: &[u8]) -> String {
        let text = format!("name: e\nID: 1\n\tfield:{declaration};\toffset:0;\t{attributes}\n");
        let fields = Format::parse(text.as_bytes(), abi).fields;
        let event_type = tracemill_model::EventType { fields, ..Default::default() };
        with_event(&event_type, payload, |event| event.get("x").unwrap().to_string())
    }

    #[test]
    fn each_declaration_gets_its_kind() {
        let ones = [0xff; 8];
        let cases: [(&str, &str, &[u8], &str); 19] = [
            ("int x", "size:4; signed:1;", &ones, "-1"),
            ("int x", "size:4;", &ones, "-1"),
            ("unsigned short x", "size:2;", &ones, "65535"),
            ("enum state x", "size:4; signed:0;", &ones, "4294967295"),
            ("char x", "size:1; signed:1;", b"A", "65"),
            ("const char *const * x", "size:8; signed:0;", &ones, "0xffffffffffffffff"),
            ("char x[TASK_COMM_LEN]", "size:4; signed:1;", b"ab\0d", "ab"),
            ("char x", "size:0; signed:0;", b"to the end", "to the end"),
            ("u8 x[2]", "size:2; signed:0;", b"ab", "[97,98]"),
            ("s16 x[(int)sizeof(struct s)]", "size:4; signed:0;", &ones, "[-1,-1]"),
            ("mystery_t x[2]", "size:4; signed:0;", &[1, 0, 2, 0], "[1,2]"),
            ("mystery_t x[N]", "size:4; signed:0;", &[1, 0, 2, 0], "01000200"),
            ("char x[2][2]", "size:4; signed:0;", b"a\0b\0", "61006200"),
            ("struct pair x", "size:2; signed:0;", &[1, 2], "0102"),
            ("u16 x[]", "size:0; signed:0;", &[1, 0, 2, 0, 3], "[1,2]"),
            ("__data_loc char[] x", "size:4; signed:1;", b"\x05\0\x02\0-hi", "hi"),
            ("__data_loc x", "size:4;", b"\x05\0\x02\0-hi", "hi"),
            ("__rel_loc u8[] x", "size:4; signed:0;", b"\x01\0\x02\0-hi", "[104,105]"),
            ("__data_loc cpumask_t x", "size:4;", b"\x04\0\x08\0\x0f\0\0\0\0\0\0\0", "[0xf]"),
        ];
        for (declaration, attributes, payload, expected) in cases {
            assert_eq!(shown(declaration, attributes, Abi::default(), payload), expected);
        }
    }

    #[test]
    fn longs_and_byte_order_are_the_recording_kernels() {
        let abi = Abi { order: ByteOrder::Big, long_size: 4 };
        let payload = [0, 8, 0, 4, 0, 0, 0, 1, 0, 0, 1, 0];
        assert_eq!(shown("__data_loc unsigned long[] x", "size:4;", abi, &payload), "[1,256]");
    }
}
