//! Each kind of field, decoded from bytes that are laid out by hand.

use std::sync::Arc;

use tracemill_model::{
    Batch, Block, ByteOrder, Entry, EventType, Extent, Field, Int, Kind, Label, PoolEntry, Pools,
    Value,
};

const U8: Int = Int::new(1, false, ByteOrder::Little);
const I16_BIG: Int = Int::new(2, true, ByteOrder::Big);

/// Pool 7, whose one entry has the key 1.
struct Names(Field, Block);

impl Pools for Names {
    fn find(&self, pool: u64, key: u64) -> Option<PoolEntry<'_>> {
        ((pool, key) == (7, 1)).then_some(PoolEntry {
            layout: &self.0,
            block: &self.1,
            offset: 2,
            pools: None,
        })
    }
}

fn block(bytes: &[u8]) -> Block {
    let mut block = Block::default();
    block.bytes = bytes.into();
    block
}

/// Gives `look` the value of `field` in `payload`, which has other bytes on each side.
fn with_value<T>(field: Field, payload: &[u8], look: impl FnOnce(Option<Value<'_>>) -> T) -> T {
    let mut bytes = block(&[&[0xaa; 3], payload, &[0xbb; 16]].concat());
    let name = Field::new("", 0, Extent::Rest, Kind::Text);
    bytes.pools = Some(Arc::new(Names(name, block(b"..main\0"))));
    let event_type = EventType { fields: vec![field], ..EventType::default() };
    let entry = Entry { payload: 3, end: 3 + payload.len() as u32, ..Entry::default() };
    let batch = Batch::new([Arc::new(event_type)].into(), vec![Arc::new(bytes)], vec![entry]);
    look(batch.events().next().unwrap().get("f"))
}

fn shown(extent: Extent, kind: Kind, payload: &[u8]) -> String {
    let show = |value: Option<Value<'_>>| value.map_or("absent".into(), |value| value.to_string());
    with_value(Field::new("f", 0, extent, kind), payload, show)
}

fn point() -> Kind {
    Kind::Struct(vec![Field::integer("x", 0, U8), Field::integer("y", 1, I16_BIG)])
}

#[test]
fn numbers_keep_their_sign_order_and_base() {
    let scalar = |kind, payload: &[u8]| shown(Extent::Fixed(payload.len() as u32), kind, payload);
    let wide = Int::new(8, false, ByteOrder::Little);
    assert_eq!(scalar(Kind::Int(I16_BIG), &[0xff, 0xfe]), "-2");
    assert_eq!(scalar(Kind::Int(wide), &[0xff; 8]), u64::MAX.to_string());
    assert_eq!(scalar(Kind::Int(U8.hexadecimal()), &[0xfe]), "0xfe");
    assert_eq!(scalar(Kind::Bool(U8), &[2]), "true");
    assert_eq!(scalar(Kind::Float(wide), &0.1_f64.to_le_bytes()), "0.1");
    let narrow = Int::new(4, false, ByteOrder::Big);
    assert_eq!(scalar(Kind::Float(narrow), &(-1.5_f32).to_be_bytes()), "-1.5");
}

#[test]
fn no_field_reaches_past_its_payload() {
    assert_eq!(shown(Extent::Fixed(2), Kind::Int(I16_BIG), &[1]), "absent");
    assert_eq!(shown(Extent::Fixed(4), Kind::Text, b"abc"), "absent");
    assert_eq!(shown(Extent::Fixed(2), point(), &[1, 2, 3]), "{x=1 y=null}");
}

#[test]
fn text_may_lie_elsewhere_in_the_payload() {
    let packed = |relative| Extent::Packed { order: ByteOrder::Little, relative };
    assert_eq!(shown(packed(false), Kind::Text, b"\x05\0\x03\0.hi\0"), "hi");
    assert_eq!(shown(packed(true), Kind::Text, b"\x01\0\x03\0.hi\0"), "hi");
    assert_eq!(shown(packed(false), Kind::Text, b"\x05\0\x04\0.hi\0"), "absent");
    assert_eq!(shown(Extent::Indirect, Kind::Bytes, &[1, 0, 0, 0, 3, 0, 0, 0]), "aaaa01");
}

#[test]
fn an_array_has_as_many_whole_elements_as_fit() {
    let element = Box::new(Field::new("", 0, Extent::Fixed(3), point()));
    let points = Field::new("f", 0, Extent::Rest, Kind::Array { element, stride: 4 });
    with_value(points, &[1, 0, 2, 9, 3, 0xff, 0xfc, 9, 5], |value| {
        assert_eq!(value.unwrap().to_string(), "[{x=1 y=2},{x=3 y=-4}]");
        let Some(Value::Array(points)) = value else { panic!("{value:?}") };
        let Some(Value::Struct(second)) = points.get(1) else { panic!("{points:?}") };
        assert_eq!(second.get("y").and_then(|y| y.as_i64()), Some(-4));
        assert!(second.get("z").is_none() && points.get(2).is_none());
        assert!(points.get(usize::MAX).is_none());
    });
}

#[test]
fn a_variant_is_its_chosen_option_or_null() {
    let options = vec![Field::integer("n", 1, U8), Field::new("p", 1, Extent::Fixed(3), point())];
    let chosen = |tag| shown(Extent::Fixed(4), Kind::Variant(U8, options.clone()), &[tag, 7, 0, 8]);
    assert_eq!([0, 1, 2].map(chosen), ["{n=7}", "{p={x=7 y=8}}", "null"]);
}

#[test]
fn an_enumeration_shows_its_first_label_or_its_number() {
    let labels = [("low", -5..=5), ("zero", 0..=0)];
    let labels = labels.map(|(name, values)| Label { name: name.into(), values });
    let kind = Kind::Enum(I16_BIG, labels.into());
    let label = |value: i16| shown(Extent::Fixed(2), kind.clone(), &value.to_be_bytes());
    assert_eq!([-5, 0, 6].map(label), ["low", "low", "6"]);
}

#[test]
fn a_reference_is_looked_up_in_its_pool_when_asked() {
    let resolved = |key| {
        let field = Field::new("f", 0, Extent::Fixed(1), Kind::Reference { key: U8, pool: 7 });
        with_value(field, &[key], |value| {
            let Some(Value::Reference(reference)) = value else { panic!("{value:?}") };
            assert_eq!(reference.key, u64::from(key));
            reference.resolve().map(|name| name.to_string())
        })
    };
    assert_eq!([1, 2].map(resolved), [Some("main".into()), None]);
}
