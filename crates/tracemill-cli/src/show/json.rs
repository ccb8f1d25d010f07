//! JSON that is safe to send to a terminal.

use std::io::{self, Write};

use serde::Serialize;
use tracemill::output::Text;

/// Writes `report` as a line.
pub fn write(report: &impl Serialize, out: &mut impl Write) -> io::Result<()> {
    report.serialize(&mut serde_json::Serializer::with_formatter(&mut *out, Inert))?;
    writeln!(out)
}

/// What stands between the braces of `object`, for a document that is written in parts.
pub fn members(object: &impl Serialize) -> String {
    let mut line = Vec::new();
    write(object, &mut line).expect("a report has only text for keys");
    String::from_utf8_lossy(&line[1..line.len() - "}\n".len()]).into()
}

/// JSON lets a string hold some characters that a terminal obeys. This escapes those too.
struct Inert;

impl serde_json::ser::Formatter for Inert {
    fn write_string_fragment<W>(&mut self, out: &mut W, fragment: &str) -> io::Result<()>
    where
        W: ?Sized + Write,
    {
        let mut text = Text::default();
        text.json_string(fragment.as_bytes());
        out.write_all(&text.as_bytes()[1..text.position() - 1])
    }
}
