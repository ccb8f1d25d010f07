//! Field classes from JSON.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde_json::Value;
use tracemill_model::{ByteOrder, Label, Radix, Scope};

use super::object::{Object, ranges, required};
use super::{BYTE_ORDERS, RADIXES};
use crate::ctf::metadata::{
    Budget, Class, Encoding, Length, Meaning, Member, Number, Position, Reference, Role, SCOPES,
    Start, Struct, Variant,
};

#[derive(Default)]
pub struct Classes {
    pub aliases: HashMap<String, Class>,
    /// The start of the fragment that is being read.
    pub position: Position,
    budget: Budget,
    depth: usize,
}

impl Classes {
    /// The structure at `key` that is the root of `scope`.
    pub fn scope(
        &mut self,
        fragment: Object<'_>,
        key: &str,
        scope: Scope,
    ) -> Result<Option<Class>, String> {
        if !fragment.0.contains_key(key) {
            return Ok(None);
        }
        let class =
            self.inner(fragment, key).map_err(|problem| format!("in {key:?}: {problem}"))?;
        let Class::Struct(_) = class else { return Err(format!("{key:?} must be a structure")) };
        let allowed = |role| Role::ALL.iter().any(|&(known, of, ..)| (known, of) == (role, scope));
        match Role::ALL.iter().find(|&&(role, ..)| !allowed(role) && class.has_role(role)) {
            Some((.., name)) => Err(format!("no field of {key:?} can have the role {name:?}")),
            None => Ok(Some(class)),
        }
    }

    /// The class at `key`, which may be the name of an alias.
    pub fn inner(&mut self, object: Object<'_>, key: &str) -> Result<Class, String> {
        let value = required(key, object.0.get(key))?;
        if let Some(name) = value.as_str() {
            let alias =
                self.aliases.get(name).ok_or_else(|| format!("no alias is called {name:?}"))?;
            return self.budget.copy(alias, self.depth);
        }
        self.budget.spend(1).and(Budget::check_depth(self.depth))?;
        self.depth += 1;
        let class = self.class(Object::new(value)?)?;
        self.depth -= 1;
        Ok(class)
    }

    fn class(&mut self, object: Object<'_>) -> Result<Class, String> {
        let kind = object.required_text("type")?;
        let length = |classes: &Self| match kind.starts_with("static") {
            true => required("length", object.unsigned("length")?).map(Length::Fixed),
            false => classes.reference(object, "length-field-location").map(Length::Of),
        };
        Ok(match kind {
            "null-terminated-string" => {
                Class::Bytes { encoding: encoding(object)?, length: None, role: None }
            }
            "static-length-string" | "dynamic-length-string" => Class::Bytes {
                encoding: encoding(object)?,
                length: Some(length(self)?),
                role: None,
            },
            "static-length-blob" | "dynamic-length-blob" => {
                match (roles(object)?.pop(), length(self)?) {
                    (role @ None, length)
                    | (role @ Some(Role::Uuid), length @ Length::Fixed(16)) => {
                        Class::Bytes { encoding: None, length: Some(length), role }
                    }
                    _ => return Err("a BLOB's only role is that of a UUID, of 16 bytes".into()),
                }
            }
            "static-length-array" | "dynamic-length-array" => Class::Array {
                length: length(self)?,
                element: Box::new(self.inner(object, "element-field-class")?),
                alignment: object.alignment("minimum-alignment")?,
            },
            "structure" => Class::Struct(Struct {
                members: self.members(object.array("member-classes")?, true)?,
                alignment: object.alignment("minimum-alignment")?,
                identity: 0,
            }),
            "optional" => Class::Variant(Variant {
                selector: self.reference(object, "selector-field-location")?,
                options: vec![Member::new("", self.inner(object, "field-class")?)],
                ranges: object.ranges("selector-field-ranges")?.map(|ranges| vec![ranges]),
                is_optional: true,
            }),
            "variant" => {
                let (options, key) = (object.array("options")?, "selector-field-ranges");
                required("options", options.first())?;
                let ranges = |option| required(key, Object::new(option)?.ranges(key)?);
                Class::Variant(Variant {
                    selector: self.reference(object, "selector-field-location")?,
                    options: self.members(options, false)?,
                    ranges: Some(options.iter().map(ranges).collect::<Result<_, _>>()?),
                    is_optional: false,
                })
            }
            _ => Class::Number(number(kind, object)?),
        })
    }

    fn members(&mut self, values: &[Value], needs_names: bool) -> Result<Vec<Member>, String> {
        let mut names = HashSet::new();
        let member = |value| {
            let object = Object::new(value)?;
            let name = if needs_names {
                Some(object.required_text("name")?)
            } else {
                object.text("name")?
            };
            if let Some(name) = name.filter(|&name| !names.insert(name)) {
                return Err(format!("two members are called {name:?}"));
            }
            let name = name.unwrap_or_default();
            let class = self.inner(object, "field-class");
            Ok(Member::new(name, class.map_err(|problem| format!("in {name:?}: {problem}"))?))
        };
        values.iter().map(member).collect()
    }

    fn reference(&self, object: Object<'_>, key: &str) -> Result<Reference, String> {
        let location = required(key, object.object(key)?)?;
        let origin = location.choice("origin", &SCOPES.map(|(scope, _, name)| (name, scope)))?;
        let (mut out, mut path) = (0, Vec::new());
        for step in location.array("path")? {
            match step {
                Value::String(name) => path.push(name.clone()),
                Value::Null => out += usize::from(path.pop().is_none()),
                _ => return Err("a path is made of strings and nulls".into()),
            }
        }
        if path.is_empty() || (origin.is_some() && out > 0) {
            return Err(format!("the path of {key:?} does not lead to a field"));
        }
        Ok(Reference {
            start: origin.map_or(Start::Parent(out), Start::Root),
            path,
            position: self.position,
        })
    }
}

fn number(kind: &str, object: Object<'_>) -> Result<Number, String> {
    let unknown = || format!("{kind:?} is not a field class of CTF 2");
    let (width, kind) = kind.split_once("-length-").ok_or_else(unknown)?;
    let number = match (width, kind) {
        ("variable", "unsigned-integer" | "signed-integer") => Number::new(None, ByteOrder::Little),
        ("fixed", _) => {
            let order = required("byte-order", object.choice("byte-order", &BYTE_ORDERS)?)?;
            let usual_for =
                [("first-to-last", ByteOrder::Little), ("last-to-first", ByteOrder::Big)];
            Number {
                alignment: object.alignment("alignment")?,
                is_reversed: object
                    .choice("bit-order", &usual_for)?
                    .is_some_and(|usual| usual != order),
                ..Number::new(Some(object.positive("length")?), order)
            }
        }
        _ => return Err(unknown()),
    };
    let bits = Number { radix: Radix::Hexadecimal, ..number.clone() };
    Ok(match kind {
        "bit-array" => bits,
        "bit-map" => {
            Number { meaning: Meaning::Flags(required("flags", labels(object, "flags")?)?), ..bits }
        }
        "boolean" => Number { meaning: Meaning::Bool, ..number },
        "floating-point-number" => match number.bits {
            Some(16 | 32 | 64) => Number { meaning: Meaning::Float, ..number },
            Some(wide @ 128..) if wide % 32 == 0 => bits,
            _ => return Err("no floating-point number has this length".into()),
        },
        "unsigned-integer" | "signed-integer" => {
            let radix = |value: &Value| Some(RADIXES.iter().find(|(base, _)| value == base)?.1);
            let roles = roles(object)?;
            if !roles.is_empty() && (number.bits > Some(64) || roles.contains(&Role::Uuid)) {
                return Err("this integer cannot have these roles".into());
            }
            Number {
                signed: kind == "signed-integer",
                radix: object
                    .get("preferred-display-base", "2, 8, 10 or 16", radix)?
                    .unwrap_or_default(),
                meaning: labels(object, "mappings")?.map_or(Meaning::Integer, Meaning::Enum),
                roles,
                ..number
            }
        }
        _ => return Err(unknown()),
    })
}

fn labels(object: Object<'_>, key: &str) -> Result<Option<Arc<[Label]>>, String> {
    let Some(named) = object.object(key)?.filter(|named| !named.0.is_empty()) else {
        return Ok(None);
    };
    let mut labels = Vec::new();
    for (name, values) in named.0 {
        let values = ranges(values)
            .ok_or_else(|| format!("{name:?} must be an array of [lower, upper] pairs"))?;
        labels.extend(values.into_iter().map(|values| Label { name: name.clone(), values }));
    }
    labels.sort_by(|one, other| one.name.cmp(&other.name));
    Ok(Some(labels.into()))
}

fn roles(object: Object<'_>) -> Result<Vec<Role>, String> {
    let role = |value: &Value| {
        let known = Role::ALL.iter().find(|(.., name)| value == name);
        known.map(|&(role, ..)| role).ok_or_else(|| format!("{value} is not a role"))
    };
    object.array("roles")?.iter().map(role).collect()
}

fn encoding(object: Object<'_>) -> Result<Option<Encoding>, String> {
    let wide = |unit, order| Encoding { unit, order };
    let choices = [
        ("utf-8", Encoding::UTF8),
        ("utf-16le", wide(2, ByteOrder::Little)),
        ("utf-16be", wide(2, ByteOrder::Big)),
        ("utf-32le", wide(4, ByteOrder::Little)),
        ("utf-32be", wide(4, ByteOrder::Big)),
    ];
    Ok(object.choice("encoding", &choices)?.or(Some(Encoding::UTF8)))
}
