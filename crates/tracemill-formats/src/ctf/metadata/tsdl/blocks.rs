//! The top level: `trace`, `env`, `clock`, `stream` and `event`.

use tracemill_model::{ByteOrder, Counter, Setting};

use super::attributes::{Attributes, Value, byte_order};
use super::lexer::{Token, Tokens};
use super::{Block, Parser, roles};
use crate::ctf::metadata::{
    EventClass, Metadata, MetadataError, Position, StreamClass, uuid_text, with_offset,
};

/// Parses `text`, which came in packets of the byte order `packets` if there is one.
pub fn parse(text: &str, packets: Option<ByteOrder>) -> Result<Metadata, MetadataError> {
    let tokens = Tokens::new(text)?;
    // Types may be declared before the block that says what their byte order is.
    let native = declared_order(tokens.clone()).unwrap_or_default();
    let (structures, budget, metadata) = Default::default();
    let mut parser =
        Parser { tokens, native, blocks: vec![Block::default()], structures, budget, metadata };
    let (mut has_trace, mut streams, mut events) = (false, Vec::new(), Vec::new());
    while parser.tokens.next != Token::End {
        let Token::Word(kind @ ("trace" | "env" | "clock" | "stream" | "event" | "callsite")) =
            parser.tokens.next
        else {
            parser.declaration()?;
            continue;
        };
        let position = parser.tokens.position;
        parser.tokens.advance()?;
        let block = Attributes { position, ..parser.attributes()? };
        parser.tokens.expect(";")?;
        // A block is kept until the end, so it costs what some classes would.
        parser.budget.spend(2 + block.entries.len() / 2).map_err(|over| position.error(over))?;
        match kind {
            "trace" if std::mem::replace(&mut has_trace, true) => {
                return Err(position.error("there is a `trace` block already"));
            }
            "trace" => trace(block, packets, &mut parser.metadata)?,
            "env" => environment(block, &mut parser.metadata)?,
            "clock" => clock(block, &mut parser.metadata)?,
            "stream" => streams.push(block),
            "event" => events.push(block),
            _ => {}
        }
    }
    if !has_trace {
        return Err(parser.tokens.unexpected("a `trace` block"));
    }
    let mut metadata = parser.metadata;
    if streams.is_empty() {
        metadata.streams.insert(0, StreamClass::default());
    }
    streams.into_iter().try_for_each(|block| stream(block, &mut metadata))?;
    events.into_iter().try_for_each(|block| event(block, &mut metadata))?;
    Ok(metadata)
}

fn declared_order(mut tokens: Tokens<'_>) -> Option<ByteOrder> {
    let (mut depth, mut is_in_trace) = (0usize, false);
    loop {
        match tokens.advance().ok()? {
            Token::End => return None,
            Token::Mark("{") => depth += 1,
            Token::Mark("}") => depth = depth.checked_sub(1)?,
            Token::Word(word) if depth == 0 => is_in_trace = word == "trace",
            Token::Word("byte_order") if depth == 1 && is_in_trace => {
                tokens.expect("=").ok()?;
                return byte_order(tokens.word().ok()?);
            }
            _ => {}
        }
    }
}

fn trace(
    mut block: Attributes,
    packets: Option<ByteOrder>,
    metadata: &mut Metadata,
) -> Result<(), MetadataError> {
    // Early tracers wrote other numbers over the same language.
    block.unsigned("major").and(block.unsigned("minor"))?;
    let order = block.word("byte_order", "le, be or network", byte_order)?;
    let order = block.required("byte_order", order)?;
    if packets.is_some_and(|packets| packets != order) {
        return Err(block.position.error("`byte_order` is not that of the metadata's own packets"));
    }
    metadata.uuid = block.uuid()?;
    metadata.identity = metadata.uuid.map(uuid_text);
    metadata.packet_header = block.scope("packet.header")?;
    roles::assign_to_packet_header(&mut metadata.packet_header);
    Ok(())
}

fn environment(block: Attributes, metadata: &mut Metadata) -> Result<(), MetadataError> {
    for (key, position, value) in block.entries {
        let setting = match value {
            Value::Number(number) => Setting::Number(number),
            Value::Text(text) | Value::Words(text) => Setting::Text(text),
            Value::Type(_) => return Err(position.error("a setting must be a number or a string")),
        };
        metadata.environment.push((key, setting));
    }
    Ok(())
}

fn clock(mut block: Attributes, metadata: &mut Metadata) -> Result<(), MetadataError> {
    let name = block.text("name")?;
    let name = block.required("name", name)?;
    let counter = Counter {
        name: name.clone(),
        description: block.text("description")?.unwrap_or_default(),
        uuid: block.uuid()?,
        frequency_hz: block.positive("freq")?.unwrap_or(1_000_000_000),
        precision: block.unsigned("precision")?.unwrap_or(0),
        is_from_epoch: block.truth("absolute")?,
        ..Counter::default()
    };
    let mut offset = |name| block.number(name, "a number", Some).map(Option::unwrap_or_default);
    let counter = with_offset(counter, offset("offset_s")?, offset("offset")?);
    let counter =
        counter.ok_or_else(|| block.position.error("the clock's offset is out of range"))?;
    once(metadata.clocks.insert(name, counter), block.position, "a clock of this name")
}

fn stream(mut block: Attributes, metadata: &mut Metadata) -> Result<(), MetadataError> {
    let mut stream = StreamClass {
        packet_context: block.scope("packet.context")?,
        header: block.scope("event.header")?,
        common_context: block.scope("event.context")?,
        ..StreamClass::default()
    };
    roles::assign(&mut stream, &mut metadata.clocks)
        .map_err(|problem| block.position.error(problem))?;
    let id = block.unsigned("id")?.unwrap_or(0);
    once(metadata.streams.insert(id, stream), block.position, "a stream with this id")
}

fn event(mut block: Attributes, metadata: &mut Metadata) -> Result<(), MetadataError> {
    let event = EventClass {
        name: block.text("name")?,
        log_level: block.number("loglevel", "a number", |level| level.try_into().ok())?,
        emf_uri: block.text("model.emf.uri")?,
        specific_context: block.scope("context")?,
        payload: block.scope("fields")?,
    };
    let only = metadata.streams.keys().next().copied().filter(|_| metadata.streams.len() == 1);
    let stream_id = block.unsigned("stream_id")?.or(only);
    let stream_id = block.required("stream_id", stream_id)?;
    let Some(stream) = metadata.streams.get_mut(&stream_id) else {
        return Err(block.position.error(format_args!("no stream has the id {stream_id}")));
    };
    let id = block.unsigned("id")?.unwrap_or(0);
    once(stream.events.insert(id, event), block.position, "an event with this id in its stream")
}

pub fn once<T>(replaced: Option<T>, position: Position, what: &str) -> Result<(), MetadataError> {
    crate::ctf::metadata::once(replaced, what).map_err(|problem| position.error(problem))
}
