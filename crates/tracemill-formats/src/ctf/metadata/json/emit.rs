//! Metadata as the fragments of CTF 2.

use serde_json::{Map, Value, json};
use tracemill_model::{Counter, Label, Radix, Setting};

use super::{BABELTRACE, BYTE_ORDERS, LOG_LEVELS, RADIXES, SEPARATOR};
use crate::ctf::metadata::{
    Class, Length, Meaning, Member, Metadata, Number, Ranges, Reference, Role, SCOPES, Start,
    uuid_text,
};

/// The text of `metadata`, with the paragraphs of `preface` as an attribute of its preamble.
pub fn emit(metadata: &Metadata, preface: &[String]) -> String {
    let setting = |(key, setting): &(String, Setting)| match setting {
        Setting::Number(number) => (key.clone(), json!(number)),
        Setting::Text(text) => (key.clone(), json!(text)),
    };
    let scope = |root: &Option<Class>| root.as_ref().map(class);
    let mut fragments = vec![
        json!({"type": "preamble", "version": 2, "uuid": metadata.uuid, "attributes": described(preface)}),
        json!({
            "type": "trace-class",
            "uid": metadata.uuid.map(uuid_text),
            "environment": metadata.environment.iter().map(setting).collect::<Map<_, _>>(),
            "packet-header-field-class": scope(&metadata.packet_header),
        }),
    ];
    fragments.extend(metadata.clocks.iter().map(|(id, counter)| clock(id, counter)));
    for (stream_id, stream) in &metadata.streams {
        fragments.push(json!({
            "type": "data-stream-class",
            "id": stream_id,
            "default-clock-class-id": stream.clock,
            "packet-context-field-class": scope(&stream.packet_context),
            "event-record-header-field-class": scope(&stream.header),
            "event-record-common-context-field-class": scope(&stream.common_context),
        }));
        for (id, event) in &stream.events {
            let level =
                event.log_level.and_then(|level| LOG_LEVELS.get(usize::try_from(level).ok()?));
            let attributes = json!({BABELTRACE: {"log-level": level, "emf-uri": event.emf_uri}});
            fragments.push(json!({
                "type": "event-record-class",
                "id": id,
                "data-stream-class-id": stream_id,
                "name": event.name,
                "attributes": (level.is_some() || event.emf_uri.is_some()).then_some(attributes),
                "specific-context-field-class": scope(&event.specific_context),
                "payload-field-class": scope(&event.payload),
            }));
        }
    }
    fragments
        .into_iter()
        .map(|fragment| format!("{SEPARATOR}{:#}\n", without_nulls(fragment)))
        .collect()
}

/// `value` without the properties that are null, which is how they are left out above.
fn without_nulls(value: Value) -> Value {
    match value {
        Value::Array(elements) => elements.into_iter().map(without_nulls).collect(),
        Value::Object(object) => {
            let present = object.into_iter().filter(|(_, value)| !value.is_null());
            present.map(|(key, value)| (key, without_nulls(value))).collect()
        }
        _ => value,
    }
}

fn described(description: impl Into<Value>) -> Value {
    json!({"tracemill": {"description": description.into()}})
}

fn clock(id: &str, counter: &Counter) -> Value {
    json!({
        "type": "clock-class",
        "id": id,
        "name": counter.name,
        "uid": counter.uuid.map(uuid_text),
        "description": counter.description,
        "frequency": counter.frequency_hz,
        "precision": Some(counter.precision).filter(|&ticks| ticks > 0),
        "origin": counter.is_from_epoch.then_some("unix-epoch"),
        "offset-from-origin": {"seconds": counter.offset_seconds, "cycles": counter.offset_ticks},
    })
}

fn class(class: &Class) -> Value {
    match class {
        Class::Number(inner) => number(inner),
        Class::Bytes { length: None, .. } => json!({"type": "null-terminated-string"}),
        Class::Bytes { encoding, length: Some(length), role } => {
            let mut value = sized(if encoding.is_some() { "string" } else { "blob" }, length);
            value["roles"] = roles(role.as_slice());
            value
        }
        Class::Array { element, length, .. } => {
            let mut value = sized("array", length);
            value["element-field-class"] = self::class(element);
            value
        }
        Class::Struct(inner) => json!({
            "type": "structure",
            "minimum-alignment": inner.alignment,
            "member-classes": inner.members.iter().map(member).collect::<Value>(),
        }),
        Class::Variant(variant) if variant.is_optional => json!({
            "type": "optional",
            "selector-field-location": location(&variant.selector),
            "selector-field-ranges": variant.ranges.as_ref().map(|all| ranges(&all[0])),
            "field-class": self::class(&variant.options[0].class),
        }),
        Class::Variant(variant) => {
            let option = |(option, values): (&Member, &Ranges)| {
                let mut value = member(option);
                value["name"] = json!(Some(&option.name).filter(|name| !name.is_empty()));
                value["selector-field-ranges"] = ranges(values);
                value
            };
            let options = variant.options.iter().zip(variant.ranges.iter().flatten());
            json!({
                "type": "variant",
                "selector-field-location": location(&variant.selector),
                "options": options.map(option).collect::<Value>(),
            })
        }
    }
}

fn member(member: &Member) -> Value {
    let attributes = member.comment.as_deref().map(described);
    json!({"name": member.name, "field-class": class(&member.class), "attributes": attributes})
}

fn number(number: &Number) -> Value {
    let (kind, labels) = match &number.meaning {
        Meaning::Flags(flags) => ("bit-map", Some(("flags", flags))),
        Meaning::Bool => ("boolean", None),
        Meaning::Float => ("floating-point-number", None),
        meaning => (
            if number.signed { "signed-integer" } else { "unsigned-integer" },
            if let Meaning::Enum(labels) = meaning { Some(("mappings", labels)) } else { None },
        ),
    };
    let has_base = kind.ends_with("integer") && number.radix != Radix::Decimal;
    let base = RADIXES.iter().find(|&&(_, radix)| has_base && radix == number.radix);
    let mut value = json!({
        "type": format!("fixed-length-{kind}"),
        "length": number.bits,
        "alignment": number.alignment,
        "byte-order": BYTE_ORDERS.iter().find(|&&(_, order)| order == number.order).map(|(name, _)| name),
        "preferred-display-base": base.map(|(base, _)| base),
        "roles": roles(&number.roles),
    });
    if let Some((key, labels)) = labels {
        for Label { name, values } in labels.iter() {
            let pair = json!([values.start(), values.end()]);
            match &mut value[key][name] {
                Value::Array(pairs) => pairs.push(pair),
                none => *none = json!([pair]),
            }
        }
    }
    value
}

fn roles(roles: &[Role]) -> Value {
    let name =
        |role: &Role| Role::ALL.iter().find(|(known, ..)| known == role).map(|&(.., name)| name);
    if roles.is_empty() { Value::Null } else { roles.iter().filter_map(name).collect() }
}

fn sized(kind: &str, length: &Length) -> Value {
    match length {
        Length::Fixed(length) => json!({"type": format!("static-length-{kind}"), "length": length}),
        Length::Of(of) => {
            json!({"type": format!("dynamic-length-{kind}"), "length-field-location": location(of)})
        }
    }
}

fn location(reference: &Reference) -> Value {
    let origin = SCOPES.iter().find(|&&(scope, ..)| reference.start == Start::Root(scope));
    json!({"origin": origin.map(|(.., name)| name), "path": reference.path})
}

fn ranges(ranges: &Ranges) -> Value {
    ranges.iter().map(|range| json!([range.start(), range.end()])).collect()
}
