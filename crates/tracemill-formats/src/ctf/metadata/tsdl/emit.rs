//! Metadata as TSDL for people to read. Names must be identifiers already.

use tracemill_model::{ByteOrder, Counter, Label, Radix, Setting};

use crate::ctf::metadata::{
    Class, Length, Meaning, Member, Metadata, Number, Reference, SCOPES, Start, uuid_text,
};

const WIDTH: usize = 96;

#[derive(Default)]
struct Page {
    text: String,
    depth: usize,
}

/// The text of `metadata`, under a comment of the paragraphs in `preface`.
pub fn emit(metadata: &Metadata, preface: &[String]) -> String {
    let mut page = Page::default();
    page.line("/* CTF 1.8 */");
    for paragraph in preface {
        page.line("");
        page.comment(paragraph);
    }
    page.block("trace", |page| {
        page.line("major = 1;");
        page.line("minor = 8;");
        page.set("uuid", metadata.uuid.map(|uuid| quoted(&uuid_text(uuid))));
        page.line("byte_order = le;");
        page.scope("packet.header", &metadata.packet_header);
    });
    if !metadata.environment.is_empty() {
        page.block("env", |page| {
            for (key, setting) in &metadata.environment {
                match setting {
                    Setting::Number(number) => page.set(key, Some(number)),
                    Setting::Text(text) => page.set(key, Some(quoted(text))),
                }
            }
        });
    }
    metadata.clocks.iter().for_each(|(name, counter)| page.clock(name, counter));
    for (stream_id, stream) in &metadata.streams {
        page.block("stream", |page| {
            page.set("id", Some(stream_id));
            page.scope("packet.context", &stream.packet_context);
            page.scope("event.header", &stream.header);
            page.scope("event.context", &stream.common_context);
        });
        for (id, event) in &stream.events {
            page.block("event", |page| {
                page.set("name", event.name.as_deref().map(quoted));
                page.set("id", Some(id));
                page.set("stream_id", Some(stream_id));
                page.set("loglevel", event.log_level);
                page.set("model.emf.uri", event.emf_uri.as_deref().map(quoted));
                page.scope("context", &event.specific_context);
                page.scope("fields", &event.payload);
            });
        }
    }
    page.text
}

impl Page {
    fn line(&mut self, line: &str) {
        self.text.extend(std::iter::repeat_n("    ", self.depth));
        self.text.extend([line, "\n"]);
    }

    fn comment(&mut self, text: &str) {
        let text = tracemill_model::printable(text).replace("*/", "* /");
        let mut line = String::from("/*");
        for word in text.split_whitespace().chain(["*/"]) {
            if 4 * self.depth + line.len() + word.len() >= WIDTH && word != "*/" {
                self.line(&std::mem::replace(&mut line, " *".into()));
            }
            line.extend([" ", word]);
        }
        self.line(&line);
    }

    fn set(&mut self, key: &str, value: Option<impl std::fmt::Display>) {
        if let Some(value) = value {
            self.line(&format!("{key} = {value};"));
        }
    }

    fn nested(&mut self, before: &str, inside: impl FnOnce(&mut Self), after: &str) {
        self.line(&format!("{before} {{"));
        self.depth += 1;
        inside(self);
        self.depth -= 1;
        self.line(&format!("}}{after};"));
    }

    fn block(&mut self, kind: &str, inside: impl FnOnce(&mut Self)) {
        self.line("");
        self.nested(kind, inside, "");
    }

    fn clock(&mut self, name: &str, counter: &Counter) {
        self.block("clock", |page| {
            page.set("name", Some(quoted(name)));
            page.set("uuid", counter.uuid.map(|uuid| quoted(&uuid_text(uuid))));
            page.set("description", Some(quoted(&counter.description)));
            page.set("freq", Some(counter.frequency_hz));
            page.set("precision", Some(counter.precision).filter(|&ticks| ticks > 0));
            page.set("offset_s", Some(counter.offset_seconds));
            page.set("offset", Some(counter.offset_ticks));
            page.set("absolute", Some(counter.is_from_epoch));
        });
    }

    fn scope(&mut self, name: &str, class: &Option<Class>) {
        if let Some(class) = class {
            self.declare(&format!("{name} := "), class, "");
        }
    }

    fn members(&mut self, members: &[Member]) {
        for Member { name, class, comment } in members {
            comment.iter().for_each(|comment| self.comment(comment));
            self.declare("", class, &format!(" {name}"));
        }
    }

    /// Writes `class` between `before` and `declarator`.
    fn declare(&mut self, before: &str, class: &Class, declarator: &str) {
        let simple = match class {
            Class::Number(number @ Number { meaning: Meaning::Enum(labels), .. }) => {
                let before = format!("{before}enum : {}", integer(number));
                let inside =
                    |page: &mut Self| labels.iter().for_each(|each| page.line(&label(each)));
                return self.nested(&before, inside, declarator);
            }
            Class::Number(Number { meaning: Meaning::Float, bits, order, .. }) => {
                let (exponent, mantissa) = if *bits == Some(32) { (8, 24) } else { (11, 53) };
                let order = byte_order(*order);
                format!(
                    "floating_point {{ exp_dig = {exponent}; mant_dig = {mantissa}; align = 8;{order} }}"
                )
            }
            Class::Number(number) => integer(number),
            Class::Bytes { length: None, .. } => "string".into(),
            Class::Bytes { encoding, length: Some(length), .. } => {
                let shown = if encoding.is_some() { "encoding = UTF8" } else { "base = 16" };
                let byte = format!("integer {{ size = 8; align = 8; signed = false; {shown}; }}");
                return self.line(&format!("{before}{byte}{declarator}{};", dimension(length)));
            }
            Class::Array { element, length, .. } => {
                return self.declare(
                    before,
                    element,
                    &format!("{declarator}{}", dimension(length)),
                );
            }
            Class::Struct(class) => {
                let after = format!(" align({}){declarator}", class.alignment);
                return self.nested(
                    &format!("{before}struct"),
                    |page| page.members(&class.members),
                    &after,
                );
            }
            Class::Variant(variant) => {
                let before = format!("{before}variant <{}>", path(&variant.selector));
                return self.nested(&before, |page| page.members(&variant.options), declarator);
            }
        };
        self.line(&format!("{before}{simple}{declarator};"));
    }
}

fn integer(number: &Number) -> String {
    let Number { bits, alignment, signed, .. } = number;
    let base = match number.radix {
        Radix::Decimal => "",
        Radix::Hexadecimal => " base = 16;",
        Radix::Octal => " base = 8;",
        Radix::Binary => " base = 2;",
    };
    let map = number.clock.as_ref().map(|clock| format!(" map = clock.{clock}.value;"));
    let (bits, order, map) =
        (bits.unwrap_or(64), byte_order(number.order), map.unwrap_or_default());
    format!(
        "integer {{ size = {bits}; align = {alignment}; signed = {signed};{base}{order}{map} }}"
    )
}

fn byte_order(order: ByteOrder) -> &'static str {
    if order == ByteOrder::Big { " byte_order = be;" } else { "" }
}

fn label(Label { name, values }: &Label) -> String {
    match (quoted(name), values.start(), values.end()) {
        (name, low, high) if low == high => format!("{name} = {low},"),
        (name, low, high) => format!("{name} = {low} ... {high},"),
    }
}

fn dimension(length: &Length) -> String {
    match length {
        Length::Fixed(count) => format!("[{count}]"),
        Length::Of(reference) => format!("[{}]", path(reference)),
    }
}

fn path(reference: &Reference) -> String {
    let root = SCOPES.iter().find(|&&(scope, ..)| reference.start == Start::Root(scope));
    let names =
        root.map(|&(_, root, _)| root).into_iter().chain(reference.path.iter().map(String::as_str));
    names.collect::<Vec<_>>().join(".")
}

fn quoted(text: &str) -> String {
    let escape = |character: char| match character {
        '"' | '\\' => format!("\\{character}"),
        '\n' => "\\n".into(),
        '\t' => "\\t".into(),
        _ if character.is_ascii_control() => format!("\\{:03o}", u32::from(character)),
        _ => character.into(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}
