//! Random types and values, encoded a bit at a time, then read, written and read again.

use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Map, Value, json};

use super::support::{FORMATS, Folder, ctf2};
use crate::support::seeded;

#[derive(Clone, Debug)]
enum Type {
    Int {
        bits: u32,
        signed: bool,
        alignment: usize,
    },
    Double {
        alignment: usize,
    },
    String,
    Chars(usize),
    Array(Box<Type>, usize),
    Struct(Vec<Type>, usize),
    /// A structure of a length and that many elements.
    Sequence(Box<Type>),
    /// A structure of a tag and the option that it chooses.
    Variant(Vec<Type>),
}

const LENGTH: Type = Type::Int { bits: 3, signed: false, alignment: 1 };

fn types() -> impl Strategy<Value = Type> {
    let alignment = || select(vec![1, 1, 2, 8, 8, 8, 16, 32, 64]);
    let bits = prop_oneof![1..=64u32, select(vec![8, 16, 32, 64])];
    let leaf = prop_oneof![
        6 => (bits, any::<bool>(), alignment()).prop_map(|(bits, signed, alignment)| Type::Int { bits, signed, alignment }),
        1 => alignment().prop_map(|alignment| Type::Double { alignment }),
        1 => Just(Type::String),
        1 => (0..6usize).prop_map(Type::Chars),
    ];
    leaf.prop_recursive(4, 24, 4, move |inner| {
        prop_oneof![
            (inner.clone(), 0..4usize)
                .prop_map(|(element, count)| Type::Array(Box::new(element), count)),
            (prop::collection::vec(inner.clone(), 0..5), alignment())
                .prop_map(|(members, least)| Type::Struct(members, least)),
            inner.clone().prop_map(|element| Type::Sequence(Box::new(element))),
            prop::collection::vec(inner, 1..4).prop_map(Type::Variant),
        ]
    })
}

impl Type {
    fn alignment(&self) -> usize {
        match self {
            Self::Int { alignment, .. } | Self::Double { alignment } => *alignment,
            Self::String | Self::Chars(_) => 8,
            Self::Array(element, _) | Self::Sequence(element) => element.alignment(),
            Self::Struct(members, least) => {
                members.iter().map(Self::alignment).fold(*least, usize::max)
            }
            Self::Variant(_) => 1,
        }
    }

    fn tsdl(&self, declarator: &str) -> String {
        let all = |types: &[Self]| -> String {
            types.iter().enumerate().map(|(n, of)| of.tsdl(&format!("f{n}")) + "; ").collect()
        };
        let specifier = match self {
            Self::Int { bits, signed, alignment } => {
                format!("integer {{ size = {bits}; signed = {signed}; align = {alignment}; }}")
            }
            Self::Double { alignment } => {
                format!("floating_point {{ exp_dig = 11; mant_dig = 53; align = {alignment}; }}")
            }
            Self::String => "string".into(),
            Self::Chars(count) => {
                return format!("integer {{ size = 8; encoding = UTF8; }} {declarator}[{count}]");
            }
            Self::Array(element, count) => return element.tsdl(&format!("{declarator}[{count}]")),
            Self::Struct(members, least) => format!("struct {{ {} }} align({least})", all(members)),
            Self::Sequence(element) => {
                format!("struct {{ {}; {}; }}", LENGTH.tsdl("n"), element.tsdl("all[n]"))
            }
            Self::Variant(options) => format!(
                "struct {{ enum : {} {{ f0, f1, f2 }} n; variant <n> {{ {} }} one; }}",
                LENGTH.tsdl(""),
                all(options)
            ),
        };
        format!("{specifier} {declarator}")
    }

    fn json(&self, order: &str) -> Value {
        let member = |name: &str, class: Value| json!({"name": name, "field-class": class});
        let all = |types: &[Self]| -> Vec<_> {
            types
                .iter()
                .enumerate()
                .map(|(n, of)| member(&format!("f{n}"), of.json(order)))
                .collect()
        };
        let pair = |first, name, second| json!({"type": "structure", "member-classes": [member("n", first), member(name, second)]});
        let number = |kind, bits: u32, alignment| json!({"type": format!("fixed-length-{kind}"), "length": bits, "alignment": alignment, "byte-order": order});
        match self {
            &Self::Int { bits, signed, alignment } => {
                number(if signed { "signed-integer" } else { "unsigned-integer" }, bits, alignment)
            }
            &Self::Double { alignment } => number("floating-point-number", 64, alignment),
            Self::String => json!({"type": "null-terminated-string"}),
            Self::Chars(count) => json!({"type": "static-length-string", "length": count}),
            Self::Array(element, count) => {
                json!({"type": "static-length-array", "length": count, "element-field-class": element.json(order)})
            }
            Self::Struct(members, least) => {
                json!({"type": "structure", "minimum-alignment": least, "member-classes": all(members)})
            }
            Self::Sequence(element) => {
                let array = json!({"type": "dynamic-length-array", "length-field-location": {"path": ["n"]}, "element-field-class": element.json(order)});
                pair(LENGTH.json(order), "all", array)
            }
            Self::Variant(options) => {
                let (mut options, mut tag) = (all(options), LENGTH.json(order));
                options
                    .iter_mut()
                    .enumerate()
                    .for_each(|(n, option)| option["selector-field-ranges"] = json!([[n, n]]));
                tag["mappings"] = json!({"f0": [[0, 0]], "f1": [[1, 1]], "f2": [[2, 2]]});
                pair(
                    tag,
                    "one",
                    json!({"type": "variant", "selector-field-location": {"path": ["n"]}, "options": options}),
                )
            }
        }
    }
}

struct Encoder {
    bits: Vec<bool>,
    is_big: bool,
    random: u64,
}

impl Encoder {
    fn random(&mut self) -> u64 {
        self.random =
            self.random.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(0x1405_7b7e_f767_814f);
        self.random.rotate_left(32)
    }

    fn put(&mut self, value: u64, bits: u32) {
        let is_big = self.is_big;
        self.bits.extend(
            (0..bits).map(|bit| value >> if is_big { bits - 1 - bit } else { bit } & 1 == 1),
        );
    }

    fn text(&mut self, length: usize, stored: usize) -> Value {
        let text: String =
            (0..length).map(|_| char::from(b' ' + (self.random() % 95) as u8)).collect();
        (0..stored).for_each(|index| {
            self.put(text.as_bytes().get(index).map_or(0, |&byte| byte.into()), 8)
        });
        text.into()
    }

    /// Encodes a random value of `of`, and gives it as a listing should.
    fn value(&mut self, of: &Type) -> Value {
        self.bits.resize(self.bits.len().next_multiple_of(of.alignment()), true);
        let random = self.random();
        match of {
            &Type::Int { bits, signed, .. } => {
                self.put(random >> (64 - bits), bits);
                if signed {
                    json!(random as i64 >> (64 - bits))
                } else {
                    json!(random >> (64 - bits))
                }
            }
            Type::Double { .. } => {
                let number = f64::from(random as i16) / 8.0;
                self.put(number.to_bits(), 64);
                json!(number)
            }
            Type::String => self.text(random as usize % 20, random as usize % 20 + 1),
            &Type::Chars(count) => self.text(random as usize % (count + 1), count),
            Type::Array(element, count) => (0..*count).map(|_| self.value(element)).collect(),
            Type::Struct(members, _) => members
                .iter()
                .enumerate()
                .map(|(n, of)| (format!("f{n}"), self.value(of)))
                .collect::<Map<_, _>>()
                .into(),
            Type::Sequence(element) => {
                self.put(random % 4, 3);
                json!({"n": random % 4, "all": self.value(&Type::Array(element.clone(), random as usize % 4))})
            }
            Type::Variant(options) => {
                let n = random as usize % options.len();
                self.put(n as u64, 3);
                json!({"n": n, "one": {format!("f{n}"): self.value(&options[n])}})
            }
        }
    }

    fn bytes(&self) -> Vec<u8> {
        let byte = |bits: &[bool]| {
            (0..bits.len()).map(|n| u8::from(bits[n]) << if self.is_big { 7 - n } else { n }).sum()
        };
        self.bits.chunks(8).map(byte).collect()
    }
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn values_are_read_and_written_in_both_versions(of in types(), is_big: bool, random: u64) {
        // The byte in front gives every event some bits, and puts the rest at an odd place.
        let payload = Type::Struct(vec![Type::Int { bits: 9, signed: false, alignment: 1 }, of], 1);
        let mut encoder = Encoder { bits: Vec::new(), is_big, random };
        let wanted: Vec<_> = (0..4).map(|_| json!({"all": encoder.value(&payload)})).collect();
        let tsdl = format!(
            "trace {{ byte_order = {}; }}; event {{ name = e; fields := struct {{ {}; }}; }};",
            if is_big { "be" } else { "le" }, payload.tsdl("all")
        );
        let json = ctf2(&[], vec![("all", payload.json(if is_big { "big-endian" } else { "little-endian" }))]);
        for metadata in [tsdl, json] {
            let source = Folder::new(&metadata).with("stream", encoder.bytes());
            prop_assert_eq!(&source.fields(), &wanted, "{}", metadata);
            for format in FORMATS {
                let copy = source.converted(format);
                prop_assert_eq!(&copy.fields(), &wanted, "{}", copy.metadata());
            }
        }
    }
}
