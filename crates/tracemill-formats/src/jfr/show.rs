//! Events and pool entries as people read them.

use tracemill_model::{
    Detail, Event, Field, Kind, Literal, Symbols, Template, Text, Value, printable,
};

/// As many as `jfr print` shows.
const BRIEF_FRAMES: usize = 5;
/// How many structures and arrays one entry may show. Entries can refer to each other without end.
const MAX_COMPOUNDS: u32 = 24;
/// Nor do more elements or frames follow once its text is this long.
const MAX_TEXT_BYTES: usize = 4 << 20;

/// `name=value` for each field, and then the stack on lines of its own.
#[derive(Debug)]
pub struct Line {
    /// What comes before each value, its field, and whether it is a length of time.
    parts: Vec<(Literal, Field, bool)>,
    stack: Option<Field>,
}

impl Line {
    pub fn new<'a>(fields: impl Iterator<Item = (&'a Field, bool)>) -> Self {
        let mut line = Self { parts: Vec::new(), stack: None };
        for (field, is_length) in fields {
            if field.name == "stackTrace" && matches!(field.kind, Kind::Reference { .. }) {
                line.stack = Some(field.clone());
            } else {
                let key = format!(
                    "{}{}=",
                    if line.parts.is_empty() { "" } else { " " },
                    printable(&field.name)
                );
                line.parts.push((Literal::new(&key), field.clone(), is_length));
            }
        }
        line
    }
}

impl Template for Line {
    fn write(&self, event: &Event<'_>, _: &Symbols, out: &mut Text) -> Option<()> {
        for (key, field, is_length) in &self.parts {
            out.literal(key);
            match field.value(event)? {
                Value::Signed(number) => {
                    out.signed(number);
                    if *is_length {
                        out.raw("ns");
                    }
                }
                Value::Reference(reference) => reference.write(Detail::Brief, out),
                value @ (Value::Array(_) | Value::Struct(_)) => entry(value, Detail::Brief, out),
                value => value.write(out),
            }
        }
        if let Some(Value::Reference(stack)) =
            self.stack.as_ref().and_then(|stack| stack.value(event))
        {
            let start = out.position();
            stack.write(Detail::Brief, out);
            if &out.as_bytes()[start..] == b"null" {
                out.rewind(start);
            }
        }
        Some(())
    }

    fn label(&self, _: &str, _: i64) -> Option<String> {
        None
    }
}

pub fn entry(value: Value<'_>, detail: Detail, out: &mut Text) {
    Writer { detail, compounds_left: MAX_COMPOUNDS, end: out.position() + MAX_TEXT_BYTES }
        .value(value, out);
}

fn text<'a>(value: Value<'a>, member: &str) -> Option<&'a [u8]> {
    let Value::Text(text) = value.member(member)?.resolved() else { return None };
    Some(text)
}

pub fn thread_name(thread: Value<'_>) -> Option<&[u8]> {
    text(thread, "javaName").filter(|name| !name.is_empty()).or(text(thread, "osName"))
}

struct Writer {
    detail: Detail,
    compounds_left: u32,
    end: usize,
}

impl Writer {
    /// The JVM's types are known by their members, since their names differ between versions.
    fn value(&mut self, value: Value<'_>, out: &mut Text) {
        let value = value.resolved();
        if out.position() > self.end {
            out.raw("...");
        } else if is_method(value) {
            method(value, out);
        } else if let Some(tid) = value.member("osThreadId") {
            out.text(thread_name(value).unwrap_or(b"?"));
            out.display(format_args!("({})", tid.as_i64().unwrap_or(0)));
        } else if let Some(Value::Array(frames)) = value.member("frames") {
            let shown = if self.detail == Detail::Brief { BRIEF_FRAMES } else { usize::MAX };
            let mut rest = frames.iter();
            for each in rest.by_ref().take(shown) {
                frame(each, out);
                if out.position() > self.end {
                    break;
                }
            }
            if rest.next().is_some() || matches!(value.member("truncated"), Some(Value::Bool(true)))
            {
                out.raw("\n\t...");
            }
        } else if value.member("modifiers").is_some() {
            class(value, out);
        } else if let Some(name) = text(value, "name") {
            out.text(name);
        } else {
            self.plain(value, out);
        }
    }

    fn plain(&mut self, value: Value<'_>, out: &mut Text) {
        match value {
            Value::Struct(_) | Value::Array(_) if self.compounds_left == 0 => out.raw("..."),
            Value::Struct(members) => {
                self.compounds_left -= 1;
                out.raw("{");
                out.separated(" ", members.iter(), |out, (name, member)| {
                    out.text(name.as_bytes());
                    out.raw("=");
                    self.value(member, out);
                });
                out.raw("}");
            }
            Value::Array(array) => {
                self.compounds_left -= 1;
                out.raw("[");
                out.separated(",", array.iter(), |out, element| self.value(element, out));
                out.raw("]");
            }
            _ => value.write(out),
        }
    }
}

fn frame(frame: Value<'_>, out: &mut Text) {
    out.raw("\n\t");
    match frame.member("method").unwrap_or(Value::Null) {
        // Its pool keeps its text. Anything else might lead back to this stack.
        called @ Value::Reference(reference) if is_method(called) => {
            reference.write(Detail::Brief, out)
        }
        called => method(called, out),
    }
    if let Some(line @ 1..) = frame.member("lineNumber").and_then(|line| line.as_u64()) {
        out.raw(" line ");
        out.unsigned(line);
    }
}

fn is_method(value: Value<'_>) -> bool {
    value.member("descriptor").is_some()
}

/// `java.lang.Object.wait(J)V`.
fn method(method: Value<'_>, out: &mut Text) {
    let start = out.position();
    method.member("type").into_iter().for_each(|owner| class(owner, out));
    if out.position() > start {
        out.raw(".");
    }
    out.text(text(method, "name").unwrap_or(b"?"));
    out.text(text(method, "descriptor").unwrap_or_default());
}

fn class(class: Value<'_>, out: &mut Text) {
    let parts = text(class, "name").unwrap_or_default().split(|&byte| byte == b'/');
    out.separated(".", parts, Text::text);
}
