//! From field classes to the steps that decode them and the layout that those steps fill.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use tracemill_model::{Anchor, ByteOrder, Extent, Field, Int, Kind, Link, Location, Scope};

use super::op::{ArrayOp, Count, NumberOp, Op, VariantOp, is_plain_copy};
use super::phase::{Phase, is_bytewise, min_bits};
use crate::ctf::metadata::tsdl::unescaped;
use crate::ctf::metadata::{
    Class, Encoding, Length, Meaning, Member, Number, Reference, Variant, Version,
};

/// A larger array is kept apart, so that an option which is not chosen costs little.
const MAX_INLINE_BYTES: u64 = 4096;
/// The offset and length of what is kept apart.
const INDIRECT: u32 = 8;
const OPTION_INDEX: Int = Int::new(4, false, ByteOrder::Little);

/// The fields that others depend on. Each is kept in a register while a record is decoded.
#[derive(Default)]
pub struct Registers {
    indices: HashMap<Location, u32>,
    /// Where the model has each, unless it leaves it out.
    shown: Vec<Option<Location>>,
}

impl Registers {
    /// Makes room for the fields that `root` depends on.
    pub fn add(&mut self, root: &Class) {
        root.walk(&mut |class| {
            if let Some(reference) = class.reference() {
                self.indices.entry(reference.location()).or_insert_with(|| {
                    self.shown.push(None);
                    self.shown.len() as u32 - 1
                });
            }
        });
    }

    pub fn count(&self) -> usize {
        self.shown.len()
    }
}

pub struct Compiler<'a> {
    pub ops: Vec<Op>,
    /// The bytes laid out so far.
    pub size: u32,
    pub phase: Phase,
    version: Version,
    registers: &'a mut Registers,
    /// The field that is being compiled, as the metadata and as the model name it.
    here: Location,
    shown: Vec<String>,
}

/// What a field's offset counts from.
#[derive(Clone, Copy)]
struct Frame<'a> {
    anchor: &'a Anchor,
    start: u32,
    /// False inside what the model leaves out.
    is_kept: bool,
}

impl<'a> Compiler<'a> {
    pub fn new(version: Version, registers: &'a mut Registers, size: u32, phase: Phase) -> Self {
        let here = Location { scope: Scope::Payload, path: Vec::new() };
        Self { ops: Vec::new(), size, phase, version, registers, here, shown: Vec::new() }
    }

    /// Compiles the structure at the root of `scope`, and gives its fields.
    pub fn scope(&mut self, scope: Scope, root: &Option<Class>, anchor: Anchor) -> Vec<Field> {
        let Some(Class::Struct(root)) = root else { return Vec::new() };
        self.here.scope = scope;
        self.align(root.alignment());
        let fields =
            self.members(&root.members, Frame { anchor: &anchor, start: 0, is_kept: true });
        fields.into_iter().map(|field| Field { scope, ..field }).collect()
    }

    fn members(&mut self, members: &[Member], frame: Frame<'_>) -> Vec<Field> {
        let mut fields = Vec::new();
        for (member, name) in members.iter().zip(self.names(members)) {
            self.here.path.push(member.name.clone());
            self.shown.push(name.into());
            let is_kept = frame.is_kept && !self.is_hidden(&member.class);
            let field = self.class(name, &member.class, Frame { is_kept, ..frame });
            fields.extend(is_kept.then_some(field));
            self.here.path.pop();
            self.shown.pop();
        }
        fields
    }

    /// The names for people, unless that would make two of them the same.
    fn names<'m>(&self, members: &'m [Member]) -> Vec<&'m str> {
        let written = members.iter().map(|member| member.name.as_str());
        let is_escaped = self.version == Version::V1_8
            && written.clone().map(unescaped).collect::<HashSet<_>>().len() == members.len();
        written.map(|name| if is_escaped { unescaped(name) } else { name }).collect()
    }

    /// Fields with roles become times, types and losses, and are no fields in the model.
    fn is_hidden(&self, class: &Class) -> bool {
        match class {
            Class::Number(number) => {
                let is_needed =
                    || self.here.scope == Scope::PacketContext && self.register().is_some();
                !number.roles.is_empty() && !is_needed()
            }
            Class::Bytes { role, .. } => role.is_some(),
            Class::Array { .. } => false,
            _ => {
                class.children().next().is_some()
                    && class.children().all(|inner| self.is_hidden(inner))
            }
        }
    }

    fn register(&self) -> Option<u32> {
        self.registers.indices.get(&self.here).copied()
    }

    fn align(&mut self, alignment: u64) {
        match self.phase.align(alignment) {
            Some(0) => {}
            Some(padding) => self.ops.push(Op::Skip(padding)),
            None => self.ops.push(Op::Align(alignment)),
        }
    }

    fn claim(&mut self, bytes: u32) -> u32 {
        let start = self.size;
        self.size = start.saturating_add(bytes);
        start
    }

    fn copy(&mut self, bytes: u32) {
        let start = self.claim(bytes);
        match self.ops.last_mut() {
            Some(Op::Copy { to, length }) if to.checked_add(*length) == Some(start) => {
                *length = length.saturating_add(bytes);
            }
            _ => self.ops.push(Op::Copy { to: start, length: bytes }),
        }
    }

    fn class(&mut self, name: &str, class: &Class, frame: Frame<'_>) -> Field {
        self.align(class.alignment());
        let start = self.size;
        let (is_in_place, kind, link) = match class {
            Class::Number(number @ Number { bits: Some(bits @ 65..), .. }) => {
                let to = self.claim(INDIRECT);
                self.ops.push(Op::Wide { to, bits: *bits, order: number.order });
                self.phase.advance(*bits);
                (false, Kind::Bytes, Some(Link::Count(bits.div_ceil(8))))
            }
            Class::Number(number) => (true, self.number(number, frame.is_kept), None),
            Class::Bytes { role: Some(_), .. } => {
                self.ops.push(Op::Uuid);
                self.phase.advance(128);
                (true, Kind::Bytes, None)
            }
            Class::Bytes { encoding, length, .. } => self.bytes(*encoding, length.as_ref()),
            Class::Array { element, length, .. } => self.array(element, length),
            Class::Struct(inner) => {
                let frame = Frame { anchor: &Anchor::Payload, start, ..frame };
                (true, Kind::Struct(self.members(&inner.members, frame)), None)
            }
            Class::Variant(variant) => self.variant(variant, frame),
        };
        let extent = if is_in_place { Extent::Fixed(self.size - start) } else { Extent::Indirect };
        let field = Field::new(name, start - frame.start, extent, kind);
        Field { anchor: frame.anchor.clone(), link: link.map(Arc::new), ..field }
    }

    fn number(&mut self, number: &Number, is_kept: bool) -> Kind {
        let is_half = matches!((&number.meaning, number.bits), (Meaning::Float, Some(16)));
        let bits = if is_half { 32 } else { number.bits.unwrap_or(64) as u8 };
        let (size, register) = (bits.div_ceil(8).next_power_of_two(), self.register());
        let Number { order, is_reversed, signed, radix, .. } = *number;
        let mut int = Int { size, bits, signed, order, radix };
        if let Some(register) = register {
            let shown = Location { scope: self.here.scope, path: self.shown.clone() };
            self.registers.shown[register as usize] = is_kept.then_some(shown);
        }
        let is_whole =
            number.bits == Some(8 * u64::from(size)) && self.phase.is_on_byte() && !is_reversed;
        if is_whole && is_kept && register.is_none() && number.roles.is_empty() {
            self.copy(size.into());
        } else {
            let (to, roles) =
                (is_kept.then(|| (self.claim(size.into()), size)), number.roles.clone());
            let bits = number.bits.map(|bits| bits as u8);
            self.ops.push(Op::Number(NumberOp {
                bits,
                order,
                is_reversed,
                signed,
                is_half,
                to,
                register,
                roles,
            }));
            int.order = ByteOrder::Little;
        }
        match number.bits {
            Some(bits) => self.phase.advance(bits),
            None => self.phase = Phase::BYTE,
        }
        match &number.meaning {
            Meaning::Integer | Meaning::Character => Kind::Int(int),
            Meaning::Enum(labels) => Kind::Enum(int, labels.clone()),
            Meaning::Flags(labels) => Kind::Flags(int, labels.clone()),
            Meaning::Bool => Kind::Bool(int),
            Meaning::Float => Kind::Float(int),
        }
    }

    fn target(&self, reference: &Reference) -> (u32, Option<Location>) {
        let register = self.registers.indices[&reference.location()];
        (register, self.registers.shown[register as usize].clone())
    }

    fn count(&self, length: &Length) -> (Count, Option<Link>) {
        match length {
            &Length::Fixed(count) => (Count::Fixed(count), Some(Link::Count(count))),
            Length::Of(reference) => {
                let (register, shown) = self.target(reference);
                (Count::Register(register), shown.map(Link::Length))
            }
        }
    }

    fn bytes(
        &mut self,
        encoding: Option<Encoding>,
        length: Option<&Length>,
    ) -> (bool, Kind, Option<Link>) {
        let kind = if encoding.is_some() { Kind::Text } else { Kind::Bytes };
        // Other text is turned into UTF-8, which changes its length.
        let is_as_stored = encoding.is_none_or(|encoding| encoding == Encoding::UTF8);
        let (count, link) = length.map(|length| self.count(length)).unzip();
        if is_as_stored && let Some(Count::Fixed(bytes @ ..=MAX_INLINE_BYTES)) = count {
            self.copy(bytes as u32);
            self.phase.advance(8 * bytes);
            return (true, kind, None);
        }
        let to = self.claim(INDIRECT);
        let is_string = is_as_stored && count.is_none();
        self.ops.push(if is_string {
            Op::String { to }
        } else {
            Op::Bytes { to, count, encoding }
        });
        self.phase = Phase::BYTE;
        (false, kind, link.flatten().filter(|_| is_as_stored))
    }

    /// Compiles `class` on its own, with its layout from `start`. Gives its steps and its end.
    fn apart(
        &mut self,
        name: &str,
        class: &Class,
        start: u32,
        frame: Frame<'_>,
    ) -> (Field, Vec<Op>, u32) {
        let outer = (std::mem::take(&mut self.ops), std::mem::replace(&mut self.size, start));
        let field = self.class(name, class, frame);
        (
            field,
            std::mem::replace(&mut self.ops, outer.0),
            std::mem::replace(&mut self.size, outer.1),
        )
    }

    fn array(&mut self, class: &Class, length: &Length) -> (bool, Kind, Option<Link>) {
        let between = match class {
            Class::Number(Number { bits: Some(bits), .. }) => self.phase.every(*bits),
            _ if is_bytewise(class) => self.phase.every(8),
            _ => Phase::UNKNOWN,
        };
        let ((count, link), frame) =
            (self.count(length), Frame { anchor: &Anchor::Payload, start: 0, is_kept: true });
        self.phase = between;
        let (field, element, size) = self.apart("", class, 0, frame);
        self.phase = self.phase.or(between);
        // Elements with no bytes are counted by one of padding each.
        let stride = size.max(1);
        let in_place = match count {
            Count::Fixed(count) => {
                count.checked_mul(stride.into()).filter(|&bytes| bytes <= MAX_INLINE_BYTES)
            }
            Count::Register(_) => None,
        };
        match in_place {
            Some(bytes) if is_plain_copy(&element, stride) => self.copy(bytes as u32),
            _ => {
                let to = self.claim(in_place.map_or(INDIRECT, |bytes| bytes as u32));
                let (is_in_place, min_bits) = (in_place.is_some(), min_bits(class));
                self.ops.push(Op::Array(Box::new(ArrayOp {
                    to,
                    count,
                    is_in_place,
                    stride,
                    min_bits,
                    element,
                })));
            }
        }
        (
            in_place.is_some(),
            Kind::Array { element: Box::new(field), stride },
            link.filter(|_| in_place.is_none()),
        )
    }

    fn variant(&mut self, variant: &Variant, frame: Frame<'_>) -> (bool, Kind, Option<Link>) {
        let (register, shown) = self.target(&variant.selector);
        let to = frame.is_kept.then(|| self.claim(OPTION_INDEX.size.into()));
        let (start, before, mut after) =
            (self.size, self.phase, variant.is_optional.then_some(self.phase));
        let (mut fields, mut options) = (Vec::new(), Vec::new());
        for (option, name) in variant.options.iter().zip(self.names(&variant.options)) {
            self.phase = before;
            let (field, ops, end) = self.apart(name, &option.class, start, frame);
            after = Some(after.map_or(self.phase, |after| after.or(self.phase)));
            self.size = self.size.max(end);
            fields.push(field);
            options.push(ops);
        }
        self.phase = after.unwrap_or(before);
        let ranges = variant.ranges.clone().unwrap_or_default();
        let numbered = ranges
            .iter()
            .zip(0..)
            .flat_map(|(ranges, index)| ranges.iter().map(move |range| (range.clone(), index)));
        let (choices, is_optional) = (numbered.collect(), variant.is_optional);
        self.ops.push(Op::Variant(Box::new(VariantOp {
            to,
            register,
            choices,
            options,
            is_optional,
        })));
        let kind = match is_optional {
            true => Kind::Optional(OPTION_INDEX, Box::new(fields.remove(0))),
            false => Kind::Variant(OPTION_INDEX, fields),
        };
        (true, kind, shown.map(|selector| Link::Selector(selector, ranges)))
    }
}
