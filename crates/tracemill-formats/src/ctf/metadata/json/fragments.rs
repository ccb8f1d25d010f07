//! The fragments of a CTF 2 metadata stream.

use serde_json::Value;
use tracemill_model::{Counter, Scope, Setting};

use super::classes::Classes;
use super::object::{Object, integer};
use super::{BABELTRACE, LOG_LEVELS, LTTNG, SEPARATOR};
use crate::ctf::metadata::{
    EventClass, Metadata, MetadataError, Position, Role, StreamClass, Version, once, parse_uuid,
    uuid_text, with_offset,
};

/// Parsed, JSON can take 80 times its size.
const MAX_FRAGMENT_BYTES: usize = 2 << 20;

#[derive(Default)]
struct Parser {
    metadata: Metadata,
    classes: Classes,
    has_preamble: bool,
    has_trace_class: bool,
}

/// An error that is not in the JSON itself is placed at the start of its fragment.
pub fn parse(text: &str) -> Result<Metadata, MetadataError> {
    let (mut parser, mut next) = (Parser::default(), 0);
    for fragment in text.split(SEPARATOR) {
        let start = next;
        next = start + fragment.len() + 1;
        if fragment.trim().is_empty() {
            continue;
        } else if fragment.len() > MAX_FRAGMENT_BYTES {
            let problem = format!("a fragment is past the limit of {MAX_FRAGMENT_BYTES} bytes");
            return Err(Position(start).error(problem));
        }
        let value = serde_json::from_str(fragment).map_err(|error| {
            let lines = fragment.split_inclusive('\n').take(error.line().saturating_sub(1));
            let offset = lines.map(str::len).sum::<usize>() + error.column().saturating_sub(1);
            let problem = error.to_string();
            Position(start + offset).error(problem.split(" at line ").next().unwrap_or_default())
        })?;
        let position = Position(start + fragment.len() - fragment.trim_start().len());
        parser.classes.position = position;
        parser.fragment(&value).map_err(|problem| position.error(problem))?;
    }
    match parser.has_preamble {
        true => Ok(Metadata { version: Version::V2, ..parser.metadata }),
        false => Err(Position(0).error("there is no preamble")),
    }
}

impl Parser {
    fn fragment(&mut self, value: &Value) -> Result<(), String> {
        let fragment = Object::new(value)?;
        match (fragment.required_text("type")?, std::mem::replace(&mut self.has_preamble, true)) {
            ("preamble", false) => self.preamble(fragment),
            ("preamble", true) | (_, false) => {
                Err("the first fragment, and no other, must be a preamble".into())
            }
            ("field-class-alias", _) => {
                let (name, class) =
                    (fragment.required_text("name")?, self.classes.inner(fragment, "field-class")?);
                once(self.classes.aliases.insert(name.into(), class), "an alias of this name")
            }
            ("trace-class", _) => self.trace(fragment),
            ("clock-class", _) => self.clock(fragment),
            ("data-stream-class", _) => self.stream(fragment),
            ("event-record-class", _) => self.event(fragment),
            (kind, _) => Err(format!("{kind:?} is not a fragment of CTF 2")),
        }
    }

    fn preamble(&mut self, fragment: Object<'_>) -> Result<(), String> {
        if fragment.unsigned("version")? != Some(2) {
            return Err("\"version\" must be 2".into());
        }
        let uuid = |value: &Value| serde_json::from_value(value.clone()).ok();
        self.metadata.uuid = fragment.get("uuid", "an array of 16 bytes", uuid)?;
        self.metadata.identity = self.metadata.uuid.map(uuid_text);
        Ok(())
    }

    fn trace(&mut self, fragment: Object<'_>) -> Result<(), String> {
        once(std::mem::replace(&mut self.has_trace_class, true).then_some(()), "a trace class")?;
        let metadata = &mut self.metadata;
        if let Some(uid) = fragment.text("uid")? {
            let (namespace, name) = (fragment.text("namespace")?, fragment.text("name")?);
            metadata.identity = Some([namespace.unwrap_or(""), name.unwrap_or(""), uid].join("\0"));
        }
        for (key, value) in
            fragment.object("environment")?.into_iter().flat_map(|settings| settings.0)
        {
            let text = value.as_str().map(|text| Setting::Text(text.into()));
            let setting = text.or(integer(value).map(Setting::Number));
            let setting =
                setting.ok_or_else(|| format!("{key:?} must be a whole number or a string"))?;
            metadata.environment.push((key.clone(), setting));
        }
        metadata.packet_header =
            self.classes.scope(fragment, "packet-header-field-class", Scope::PacketHeader)?;
        Ok(())
    }

    fn clock(&mut self, fragment: Object<'_>) -> Result<(), String> {
        let id = fragment.required_text("id")?;
        let counter = Counter {
            name: fragment.text("name")?.unwrap_or(id).into(),
            description: fragment.text("description")?.unwrap_or_default().into(),
            uuid: fragment.text("uid")?.and_then(parse_uuid),
            frequency_hz: fragment.positive("frequency")?,
            precision: fragment.unsigned("precision")?.unwrap_or(0),
            is_from_epoch: fragment.0.get("origin").is_some_and(|origin| origin == "unix-epoch"),
            ..Counter::default()
        };
        let offset = fragment.object("offset-from-origin")?;
        let part =
            |key| offset.map_or(Ok(None), |offset| offset.get(key, "a whole number", integer));
        let counter =
            with_offset(counter, part("seconds")?.unwrap_or(0), part("cycles")?.unwrap_or(0));
        let counter = counter.ok_or("the clock's offset is out of range")?;
        once(self.metadata.clocks.insert(id.into(), counter), "a clock class with this id")
    }

    fn stream(&mut self, fragment: Object<'_>) -> Result<(), String> {
        let mut scope = |key, scope| self.classes.scope(fragment, key, scope);
        let stream = StreamClass {
            clock: fragment.text("default-clock-class-id")?.map(String::from),
            packet_context: scope("packet-context-field-class", Scope::PacketContext)?,
            header: scope("event-record-header-field-class", Scope::Header)?,
            common_context: scope("event-record-common-context-field-class", Scope::CommonContext)?,
            ..StreamClass::default()
        };
        let mut stamped = stream.packet_context.iter().chain(&stream.header);
        match &stream.clock {
            Some(id) if !self.metadata.clocks.contains_key(id) => {
                return Err(format!("no clock class has the id {id:?}"));
            }
            None if stamped.any(|class| {
                class.has_role(Role::Timestamp) || class.has_role(Role::EndTimestamp)
            }) =>
            {
                return Err("it has timestamps, so it needs \"default-clock-class-id\"".into());
            }
            _ => {}
        }
        let id = fragment.unsigned("id")?.unwrap_or(0);
        once(self.metadata.streams.insert(id, stream), "a data stream class with this id")
    }

    fn event(&mut self, fragment: Object<'_>) -> Result<(), String> {
        let attribute = |key| {
            let attributes = fragment.0.get("attributes")?;
            [BABELTRACE, LTTNG].iter().find_map(|owner| attributes.get(owner)?.get(key)?.as_str())
        };
        let level = |name| LOG_LEVELS.iter().position(|&known| known == name);
        let mut scope = |key, scope| self.classes.scope(fragment, key, scope);
        let event = EventClass {
            name: fragment.text("name")?.map(String::from),
            log_level: attribute("log-level").and_then(level).map(|level| level as i64),
            emf_uri: attribute("emf-uri").map(String::from),
            specific_context: scope("specific-context-field-class", Scope::SpecificContext)?,
            payload: scope("payload-field-class", Scope::Payload)?,
        };
        let stream_id = fragment.unsigned("data-stream-class-id")?.unwrap_or(0);
        let stream = self.metadata.streams.get_mut(&stream_id);
        let stream =
            stream.ok_or_else(|| format!("no data stream class has the id {stream_id}"))?;
        let id = fragment.unsigned("id")?.unwrap_or(0);
        once(stream.events.insert(id, event), "an event record class with this id")
    }
}
