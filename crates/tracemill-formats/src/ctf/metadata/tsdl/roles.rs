//! TSDL marks the fields that describe packets and events only by their names.

use std::collections::{BTreeMap, BTreeSet};

use tracemill_model::{Counter, Scope};

use super::unescaped;
use crate::ctf::metadata::{Class, Length, Meaning, Role, StreamClass};

pub fn assign_to_packet_header(header: &mut Option<Class>) {
    assign_to_scope(header, Scope::PacketHeader, &mut BTreeSet::new());
}

/// Gives roles to the fields of `stream`, and finds its clock.
pub fn assign(
    stream: &mut StreamClass,
    clocks: &mut BTreeMap<String, Counter>,
) -> Result<(), String> {
    let mut used = BTreeSet::new();
    assign_to_scope(&mut stream.packet_context, Scope::PacketContext, &mut used);
    assign_to_scope(&mut stream.header, Scope::Header, &mut used);
    let is_timed = !used.is_empty();
    let named: Vec<_> = used.into_iter().flatten().collect();
    stream.clock = match (&named[..], clocks.len()) {
        _ if !is_timed => None,
        ([name], _) if clocks.contains_key(name) => Some(name.clone()),
        ([name], _) => return Err(format!("no clock is called `{name}`")),
        ([], 0) => {
            let name = String::from("default");
            let description =
                "No clock is declared, so timestamps are taken to be nanoseconds".into();
            let counter = Counter {
                name: name.clone(),
                description,
                frequency_hz: 1_000_000_000,
                ..Counter::default()
            };
            clocks.insert(name.clone(), counter);
            Some(name)
        }
        ([], 1) => clocks.keys().next().cloned(),
        ([], _) => return Err("there are several clocks, so timestamps need `map`".into()),
        _ => return Err("this stream's timestamps are mapped to several clocks".into()),
    };
    Ok(())
}

fn assign_to_scope(class: &mut Option<Class>, scope: Scope, clocks: &mut BTreeSet<Option<String>>) {
    if let Some(class) = class {
        assign_within(class, scope, clocks);
    }
}

/// Adds to `clocks` what each timestamp is mapped to.
fn assign_within(class: &mut Class, scope: Scope, clocks: &mut BTreeSet<Option<String>>) {
    let members = match class {
        Class::Struct(members) => &mut members.members,
        Class::Variant(variant) => &mut variant.options,
        _ => return,
    };
    for member in members {
        let name = unescaped(&member.name);
        let named = Role::ALL.iter().find(|&&(_, of, field, _)| of == scope && field == name);
        match (&mut member.class, named.map(|&(role, ..)| role)) {
            (Class::Array { element, length: Length::Fixed(16), .. }, Some(Role::Uuid)) if matches!(&**element, Class::Number(byte) if byte.bits == Some(8) && byte.alignment == 8) =>
            {
                let (length, role) = (Some(Length::Fixed(16)), Some(Role::Uuid));
                member.class = Class::Bytes { encoding: None, length, role };
            }
            (Class::Number(number), role)
                if number.bits <= Some(64) && !matches!(number.meaning, Meaning::Float) =>
            {
                let is_mapped = number.clock.is_some() && scope != Scope::PacketHeader;
                let role = role
                    .filter(|&role| role != Role::Uuid)
                    .or(is_mapped.then_some(Role::Timestamp));
                if let Some(Role::Timestamp | Role::EndTimestamp) = role {
                    clocks.insert(number.clock.clone());
                }
                number.roles.extend(role);
            }
            (inner, _) if scope == Scope::Header => assign_within(inner, scope, clocks),
            _ => {}
        }
    }
}
