//! From the model's fields to field classes, and to the shapes that encode them.
//!
//! Every field starts on a byte, so most are copied as the model stores them. A length or a choice
//! refers to the field that it came from. Where there is none, or the format cannot name it, a
//! field for it is added in front.

use std::collections::{HashMap, HashSet};

use tracemill_model::{ByteOrder, Extent, Field, Int, Kind, Label, Link, Location, Radix, Scope};

use super::encode::Shape;
use super::names::Names;
use crate::ctf::metadata::resolve::ranges_by_label;
use crate::ctf::metadata::tsdl::{is_identifier, unescaped};
use crate::ctf::metadata::{
    Class, Encoding, Length, Meaning, Member, Number, Position, Ranges, Reference, Start, Struct,
    Variant, Version,
};

/// A number that later fields may depend on.
#[derive(Clone)]
struct Target {
    /// As it is written.
    path: Vec<String>,
    number: Number,
    /// The length that the path had at the innermost array or variant around it.
    barrier: usize,
}

#[derive(Clone, Default)]
pub struct Declarer {
    version: Version,
    targets: HashMap<Location, Target>,
    /// The field that is being declared, as the model names it and as it is written.
    here: Location,
    path: Vec<String>,
    barrier: usize,
    /// The written names in each enclosing structure.
    open: Vec<HashSet<String>>,
}

/// A field's class, the field to add in front of it if it needs one, and how to encode both.
struct Declared {
    class: Class,
    added: Option<(&'static str, Class)>,
    shape: Shape,
}

pub fn structure(members: Vec<Member>) -> Class {
    Class::Struct(Struct { members, alignment: 8, identity: 0 })
}

pub fn unsigned(bits: u64) -> Number {
    Number::new(Some(bits), ByteOrder::Little)
}

/// Stands for the added field until that has its name.
fn beside(path: Vec<String>) -> Reference {
    Reference { start: Start::Parent(0), path, position: Position::default() }
}

impl Declarer {
    pub fn new(version: Version) -> Self {
        Self { version, ..Self::default() }
    }

    /// The members at the root of `scope`, and a shape for each of `fields`.
    pub fn scope(&mut self, scope: Scope, fields: &[Field]) -> (Vec<Member>, Vec<Shape>) {
        self.here.scope = scope;
        self.members(fields)
    }

    fn members(&mut self, fields: &[Field]) -> (Vec<Member>, Vec<Shape>) {
        let mut names = Names::new(self.version, self.here.scope);
        let written: Vec<_> = fields.iter().map(|field| names.claim(&field.name)).collect();
        self.open.push(written.iter().cloned().collect());
        let (mut members, mut shapes) = (Vec::new(), Vec::new());
        for (field, name) in fields.iter().zip(written) {
            self.here.path.push(field.name.clone());
            self.path.push(name.clone());
            let Declared { mut class, added, shape } = self.field(field);
            if let Some((purpose, added)) = added {
                let name = names.claim(&format!("_{}_{purpose}", field.name));
                refer(&mut class, &name);
                members.push(Member::new(name, added));
            }
            members.push(Member::new(name, class));
            shapes.push(shape);
            self.here.path.pop();
            self.path.pop();
        }
        self.open.pop();
        (members, shapes)
    }

    /// An element or an option. If it needs a field in front, a structure holds the two.
    fn inner(&mut self, field: &Field) -> (Class, Shape) {
        let outer = std::mem::replace(&mut self.barrier, self.path.len());
        let is_wrapped = self.needs_added(field);
        if is_wrapped {
            self.path.push("value".into());
            self.open.push(["value", "length", "tag"].map(String::from).into());
            self.barrier = self.path.len();
        }
        let Declared { mut class, added, shape } = self.field(field);
        if is_wrapped {
            self.path.pop();
            self.open.pop();
            let added = added.map(|(purpose, added)| {
                refer(&mut class, purpose);
                Member::new(purpose, added)
            });
            class = structure(added.into_iter().chain([Member::new("value", class)]).collect());
        }
        self.barrier = outer;
        (class, shape)
    }

    fn needs_added(&self, field: &Field) -> bool {
        match &field.kind {
            Kind::Bytes | Kind::Array { .. } => self.length(field, 1).is_none(),
            Kind::Variant(_, options) => self.selector(field, options).is_none(),
            Kind::Optional(_, content) => {
                self.selector(field, std::slice::from_ref(content)).is_none()
            }
            _ => false,
        }
    }

    fn field(&mut self, field: &Field) -> Declared {
        let plain = |class, shape| Declared { class, added: None, shape };
        match &field.kind {
            // CTF has no pools, and a key without its pool would say nothing.
            Kind::String { .. } | Kind::Reference { .. } => {
                let encoding = Some(Encoding::UTF8);
                plain(Class::Bytes { encoding, length: None, role: None }, Shape::Described)
            }
            Kind::Text | Kind::Bytes => {
                let encoding = matches!(field.kind, Kind::Text).then_some(Encoding::UTF8);
                let length = self.length(field, 1);
                if length.is_none() && encoding.is_some() {
                    return plain(
                        Class::Bytes { encoding, length: None, role: None },
                        Shape::String,
                    );
                }
                let shape = match field.extent {
                    Extent::Fixed(bytes) => Shape::Verbatim(bytes),
                    _ => Shape::Bytes { is_counted: length.is_none() },
                };
                counted(length, shape, |length| Class::Bytes {
                    encoding,
                    length: Some(length),
                    role: None,
                })
            }
            &Kind::Array { ref element, stride } => {
                let (length, (class, inner)) = (self.length(field, stride), self.inner(element));
                let is_packed = element.offset == 0
                    && matches!(inner, Shape::Verbatim(bytes) if bytes == stride);
                let fixed =
                    if let Some(Length::Fixed(count)) = length { Some(count) } else { None };
                let shape = match field.extent {
                    Extent::Fixed(bytes) if is_packed && bytes % stride == 0 => {
                        Shape::Verbatim(bytes)
                    }
                    _ => Shape::Array {
                        element: Box::new(inner),
                        is_counted: length.is_none(),
                        is_packed,
                        fixed,
                    },
                };
                counted(length, shape, |length| Class::Array {
                    element: Box::new(class),
                    length,
                    alignment: 1,
                })
            }
            Kind::Struct(fields) => {
                let (members, shapes) = self.members(fields);
                plain(structure(members), Shape::Struct(shapes))
            }
            Kind::Variant(_, options) => self.variant(field, options),
            Kind::Optional(_, content) => self.variant(field, std::slice::from_ref(content)),
            kind => {
                let int = kind.int().expect("every other kind is stored as an integer");
                let (number, shape) = self.number(kind, int);
                let target = Target {
                    path: self.path.clone(),
                    number: number.clone(),
                    barrier: self.barrier,
                };
                self.targets.insert(self.here.clone(), target);
                plain(Class::Number(number), shape)
            }
        }
    }

    fn number(&self, kind: &Kind, int: Int) -> (Number, Shape) {
        let is_whole = int.bits == 8 * int.size;
        let order = if is_whole { int.order } else { ByteOrder::Little };
        let number = Number {
            signed: int.signed,
            radix: int.radix,
            ..Number::new(Some(int.bits.into()), order)
        };
        let possible = number.range();
        let enumeration = |labels: &[Label]| {
            let clipped = |Label { name, values }: &Label| {
                let values =
                    *values.start().max(possible.start())..=*values.end().min(possible.end());
                (!values.is_empty()).then(|| Label { name: name.clone(), values })
            };
            let labels: Vec<_> = labels.iter().filter_map(clipped).collect();
            if labels.is_empty() { Meaning::Integer } else { Meaning::Enum(labels.into()) }
        };
        let label = |name: &str, values| Label { name: name.into(), values };
        let meaning = match (kind, self.version) {
            (Kind::Enum(_, labels), _) => enumeration(labels),
            (Kind::Float(_), _) => Meaning::Float,
            (Kind::Bool(_), Version::V2) => Meaning::Bool,
            (Kind::Bool(_), Version::V1_8) => {
                enumeration(&[label("false", 0..=0), label("true", 1..=i128::MAX)])
            }
            (Kind::Flags(_, flags), Version::V2) => Meaning::Flags(flags.clone()),
            _ => Meaning::Integer,
        };
        let radix = if let Kind::Flags(..) = kind { Radix::Hexadecimal } else { number.radix };
        (
            Number { meaning, radix, ..number },
            if is_whole { Shape::Verbatim(int.size.into()) } else { Shape::Bits(int.bits) },
        )
    }

    fn length(&self, field: &Field, stride: u32) -> Option<Length> {
        match (field.extent, field.link.as_deref()) {
            (Extent::Fixed(bytes), _) => {
                Some(Length::Fixed(bytes.checked_div(stride).unwrap_or(0).into()))
            }
            (_, Some(&Link::Count(count))) => Some(Length::Fixed(count)),
            (_, Some(Link::Length(location))) => self
                .reference(location)
                .filter(|(_, number)| !number.signed)
                .map(|(to, _)| Length::Of(to)),
            _ => None,
        }
    }

    fn reference(&self, location: &Location) -> Option<(Reference, &Number)> {
        let Target { path, number, barrier } = self.targets.get(location)?;
        let (name, parents) = path.split_last()?;
        let is_in_sight = location.scope == self.here.scope
            && *barrier < path.len()
            && self.path.starts_with(parents)
            && !self.open.iter().skip(path.len()).any(|names| names.contains(name));
        let reference = match self.version {
            Version::V1_8 if is_in_sight => beside(vec![name.clone()]),
            Version::V1_8 if *barrier > 0 => return None,
            _ => Reference::to(Location { scope: location.scope, path: path.clone() }),
        };
        Some((reference, number))
    }

    /// The selector, with the name and the values of each option, if the format can say that.
    fn selector(
        &self,
        field: &Field,
        options: &[Field],
    ) -> Option<(Reference, Vec<String>, Option<Vec<Ranges>>)> {
        let Link::Selector(location, ranges) = field.link.as_deref()? else { return None };
        let (reference, number) = self.reference(location)?;
        if self.version == Version::V2 {
            let ranges = Some(ranges.clone()).filter(|_| !matches!(number.meaning, Meaning::Bool));
            return Some((
                reference,
                options.iter().map(|option| option.name.clone()).collect(),
                ranges,
            ));
        }
        let (Meaning::Enum(labels), Kind::Variant(..)) = (&number.meaning, &field.kind) else {
            return None;
        };
        let name = |(option, values): (&Field, &Ranges)| {
            let is_its = |label: &&Label| {
                values.contains(&label.values)
                    && [&label.name, unescaped(&label.name)].contains(&option.name.as_str())
            };
            let label = labels.iter().find(is_its).filter(|label| is_identifier(&label.name));
            label.map(|label| label.name.clone()).or(values.is_empty().then(String::new))
        };
        let names: Vec<_> = options.iter().zip(ranges).map(name).collect::<Option<_>>()?;
        let named: Vec<_> =
            names.iter().map(|name| Member::new(name, structure(Vec::new()))).collect();
        (ranges_by_label(&named, &number.meaning).ok()? == *ranges)
            .then(|| (reference, names, Some(ranges.clone())))
    }

    fn variant(&mut self, field: &Field, options: &[Field]) -> Declared {
        let selector = self.selector(field, options);
        let (classes, shapes): (Vec<_>, Vec<_>) =
            options.iter().map(|option| self.inner(option)).unzip();
        let is_optional = matches!(field.kind, Kind::Optional(..));
        let shape = Shape::Variant { options: shapes, is_tagged: selector.is_none() };
        if let Some((selector, names, ranges)) = selector {
            // An option that no value chooses is left out, since not every reader allows one.
            let is_chosen =
                |index: usize| ranges.as_ref().is_none_or(|ranges| !ranges[index].is_empty());
            let options =
                names.into_iter().zip(classes).enumerate().filter(|&(index, _)| is_chosen(index));
            let options = options.map(|(_, (name, class))| Member::new(name, class)).collect();
            let ranges = ranges
                .map(|ranges| ranges.into_iter().filter(|values| !values.is_empty()).collect());
            return Declared {
                class: Class::Variant(Variant { selector, options, ranges, is_optional }),
                added: None,
                shape,
            };
        }
        let mut names = Names::new(self.version, self.here.scope);
        let name = |(index, option): (usize, &Field)| match &option.name[..] {
            "" if is_optional => names.claim("present"),
            "" => names.claim(&format!("option_{index}")),
            name => names.claim(name),
        };
        let written: Vec<_> = options.iter().enumerate().map(name).collect();
        let mut options: Vec<_> = written
            .into_iter()
            .zip(classes)
            .map(|(name, class)| Member::new(name, class))
            .collect();
        let mut labels: Vec<_> = options
            .iter()
            .zip(0..)
            .map(|(option, index)| Label { name: option.name.clone(), values: index..=index })
            .collect();
        let is_optional = is_optional && self.version == Version::V2;
        if matches!(field.kind, Kind::Optional(..)) || field.link.is_none() {
            let (name, index) = (names.claim("absent"), options.len() as i128);
            labels.push(Label { name: name.clone(), values: index..=index });
            options.extend((!is_optional).then(|| Member::new(name, structure(Vec::new()))));
        }
        let ranges =
            Some(labels[..options.len()].iter().map(|label| vec![label.values.clone()]).collect());
        let tag = Class::Number(Number { meaning: Meaning::Enum(labels.into()), ..unsigned(32) });
        let class =
            Class::Variant(Variant { selector: beside(Vec::new()), options, ranges, is_optional });
        Declared { class, added: Some(("tag", tag)), shape }
    }
}

fn counted(length: Option<Length>, shape: Shape, class: impl FnOnce(Length) -> Class) -> Declared {
    let added = length.is_none().then(|| ("length", Class::Number(unsigned(32))));
    Declared { class: class(length.unwrap_or(Length::Of(beside(Vec::new())))), added, shape }
}

/// Makes `class` depend on the added field `name`.
fn refer(class: &mut Class, name: &str) {
    if let Class::Bytes { length: Some(Length::Of(reference)), .. }
    | Class::Array { length: Length::Of(reference), .. }
    | Class::Variant(Variant { selector: reference, .. }) = class
    {
        *reference = beside(vec![name.into()]);
    }
}
