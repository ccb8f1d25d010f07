//! A chunk's types, each compiled to a plan and a layout.

use std::collections::HashMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tracemill_model::{
    Anchor, ByteOrder, EventType, Extent, Field, Int, Kind, Registry, Roles, Scope,
};

use super::metadata::{self, Element};
use super::plan::{Op, Plan, Unit};
use super::show::Line;
use super::wire::Wire;

/// What comes before an event's payload: its thread's id, and its ticks.
pub const PREAMBLE: usize = 16;
pub const THREAD: &str = "java.lang.Thread";
const STRING: &str = "java.lang.String";
/// Structures that hold each other could otherwise multiply without end.
const MAX_DEPTH: u8 = 6;
const MAX_FIELDS: u32 = 200_000;

const fn int(size: u8, signed: bool) -> Int {
    Int::new(size, signed, ByteOrder::Little)
}

/// How the events of one type are read.
pub struct EventPlan {
    pub plan: Plan,
    pub index: u32,
    pub event_type: Arc<EventType>,
    /// The offset of the key of the thread that it is about.
    pub thread: Option<u32>,
    /// If it reports a loss: of what, and the offset of the amount.
    pub lost: Option<(Lost, u32)>,
}

/// What an event says that the JVM dropped.
#[derive(Clone, Copy)]
pub enum Lost {
    /// Bytes of a buffer, which held events of any type.
    Bytes,
    /// Samples of the CPU-time profiler, and nothing else.
    Samples,
}

/// How the entries of one type's pool are read.
pub struct PoolPlan {
    pub plan: Plan,
    pub layout: Field,
    /// The same in every chunk, which the type's id is not.
    pub number: u64,
}

/// Both by the chunk's type ids. A type that cannot be compiled is in neither.
#[derive(Default)]
pub struct Schema {
    pub events: FxHashMap<u64, EventPlan>,
    pub pools: FxHashMap<u64, PoolPlan>,
    /// The number of the pool of threads.
    pub threads: u64,
}

/// What the chunks of a recording have in common.
pub struct Catalog {
    pub registry: Registry,
    pool_numbers: HashMap<String, u64>,
    /// Registered types, by a full description of each.
    known: HashMap<String, (u32, Arc<EventType>)>,
    /// Most chunks declare just what the one before did.
    latest: Option<(Vec<u8>, Arc<Schema>)>,
}

impl Catalog {
    pub fn new(registry: Registry) -> Self {
        Self { registry, pool_numbers: HashMap::new(), known: HashMap::new(), latest: None }
    }

    /// Compiles a metadata record. `wire` is just past its time.
    pub fn schema(&mut self, mut wire: Wire<'_>) -> Option<Arc<Schema>> {
        let (_duration, _id) = (wire.varint()?, wire.varint()?);
        let declarations = wire.bytes.get(wire.at..)?;
        if let Some((_, schema)) = self.latest.as_ref().filter(|(bytes, _)| bytes == declarations) {
            return Some(schema.clone());
        }
        let strings = metadata::strings(&mut wire)?;
        let root = Element::root(&mut wire, &strings)?;
        let in_order: Vec<_> = root
            .children("metadata")
            .next()?
            .children("class")
            .filter_map(|class| Some((class.id("id")?, class)))
            .collect();
        let mut schema = Schema { threads: self.pool_number(THREAD), ..Schema::default() };
        let classes = in_order.iter().copied().collect();
        let mut compiler = Compiler { classes, catalog: self, fields_left: MAX_FIELDS };
        for (id, class) in in_order {
            match class.text("superType") {
                "jdk.jfr.Event" => {
                    schema.events.extend(compiler.event(class).map(|plan| (id, plan)))
                }
                _ => schema.pools.extend(compiler.pool(class).map(|plan| (id, plan))),
            }
        }
        Some(self.latest.insert((declarations.into(), Arc::new(schema))).1.clone())
    }

    fn pool_number(&mut self, name: &str) -> u64 {
        let next = self.pool_numbers.len() as u64;
        *self.pool_numbers.entry(name.into()).or_insert(next)
    }

    fn register(&mut self, event_type: EventType) -> (u32, Arc<EventType>) {
        let known = self.known.entry(format!("{event_type:?}"));
        known.or_insert_with(|| (self.registry.add(event_type.clone()), event_type.into())).clone()
    }
}

struct Compiler<'a> {
    classes: FxHashMap<u64, &'a Element<'a>>,
    catalog: &'a mut Catalog,
    fields_left: u32,
}

impl<'a> Compiler<'a> {
    fn event(&mut self, class: &Element<'_>) -> Option<EventPlan> {
        let (name, mut plan) = (class.text("name"), Plan::default());
        // The first field is always the time, which is read with the record's size and type.
        let declared: Vec<_> = class.children("field").skip(1).collect();
        let mut fields: Vec<_> = declared
            .iter()
            .map(|field| self.field(field, &mut plan, MAX_DEPTH))
            .collect::<Option<_>>()?;
        let is_length = |field: &&Element<'_>| self.annotation(field, "jdk.jfr.Timespan").is_some();
        let line = Line::new(fields.iter().zip(declared.iter().map(is_length)));

        let threads = self.catalog.pool_number(THREAD);
        let named = |name: &str| fields.iter().find(|field| field.name == name);
        let thread = named("sampledThread").or(named("eventThread"));
        let thread = thread
            .filter(|field| matches!(field.kind, Kind::Reference { pool, .. } if pool == threads))
            .map(|field| field.offset);
        let amount = match name.strip_prefix("com.oracle.").unwrap_or(name) {
            "jdk.DataLoss" => Some(Lost::Bytes).zip(named("amount")),
            "jdk.CPUTimeSamplesLost" => Some(Lost::Samples).zip(named("lostSamples")),
            _ => None,
        };
        let lost = amount
            .filter(|(_, field)| matches!(field.kind, Kind::Int(_)))
            .map(|(lost, field)| (lost, field.offset));

        let in_preamble = |name, offset, int| Field {
            scope: Scope::Header,
            anchor: Anchor::Record,
            ..Field::integer(name, offset, int)
        };
        let ticks = in_preamble("ticks", 8, int(8, true));
        fields.insert(0, ticks.clone());
        let roles = Roles {
            tid: thread.map(|_| in_preamble("tid", 0, int(4, true))),
            ticks: Some(ticks),
            ..Roles::default()
        };
        let event_type = EventType {
            name: name.into(),
            fields,
            roles,
            template: Some(Arc::new(line)),
            ..EventType::default()
        };
        let (index, event_type) = self.catalog.register(event_type);
        Some(EventPlan { plan, index, event_type, thread, lost })
    }

    fn pool(&mut self, class: &Element<'_>) -> Option<PoolPlan> {
        let (name, mut plan) = (class.text("name"), Plan::default());
        let mut layout = self.value(class, None, &mut plan, MAX_DEPTH)?;
        if name == STRING {
            layout.kind = Kind::String { pool: None };
        }
        Some(PoolPlan { plan, layout, number: self.catalog.pool_number(name) })
    }

    fn field(&mut self, field: &Element<'_>, plan: &mut Plan, depth: u8) -> Option<Field> {
        self.fields_left = self.fields_left.checked_sub(1)?;
        let (class, depth) = (*self.classes.get(&field.id("class")?)?, depth.checked_sub(1)?);
        let mut single = |plan: &mut Plan| match field.text("constantPool") {
            "true" => {
                let pool = self.catalog.pool_number(class.text("name"));
                Some(Field::new(
                    "",
                    plan.push(Op::Varint),
                    Extent::Fixed(8),
                    Kind::Reference { key: int(8, false), pool },
                ))
            }
            _ => self.value(class, Some(field), plan, depth),
        };
        let unnamed = match field.id("dimension").unwrap_or(0) {
            0 => single(plan)?,
            1 => {
                let mut each = Plan::default();
                let kind = Kind::Array { element: Box::new(single(&mut each)?), stride: each.size };
                Field::new("", plan.push(Op::Array(Box::new(each))), Extent::Indirect, kind)
            }
            _ => return None,
        };
        Some(Field { name: field.text("name").into(), ..unnamed })
    }

    /// A value of `class` in place. `field` has its annotations.
    fn value(
        &mut self,
        class: &Element<'_>,
        field: Option<&Element<'_>>,
        plan: &mut Plan,
        depth: u8,
    ) -> Option<Field> {
        let is_signed =
            field.and_then(|field| self.annotation(field, "jdk.jfr.Unsigned")).is_none();
        let (op, size, kind) = match class.text("name") {
            name @ ("long" | "int")
                if let Some(unit) = field.and_then(|field| self.unit(field)) =>
            {
                let offset = plan.push(Op::Time { unit, is_int: name == "int" });
                let time = Box::new(Field::integer("", offset, int(8, true)));
                return Some(Field::new(
                    "",
                    offset + 8,
                    Extent::Fixed(1),
                    Kind::Optional(int(1, false), time),
                ));
            }
            "long" => (Op::Varint, 8, Kind::Int(int(8, is_signed))),
            "int" => (Op::Varint, 4, Kind::Int(int(4, is_signed))),
            "short" => (Op::Varint, 2, Kind::Int(int(2, is_signed))),
            "byte" => (Op::Byte, 1, Kind::Int(int(1, is_signed))),
            "boolean" => (Op::Byte, 1, Kind::Bool(int(1, false))),
            "float" => (Op::Float(4), 4, Kind::Float(int(4, false))),
            "double" => (Op::Float(8), 8, Kind::Float(int(8, false))),
            "char" => (Op::Char, 9, Kind::String { pool: None }),
            STRING => {
                (Op::String, 9, Kind::String { pool: Some(self.catalog.pool_number(STRING)) })
            }
            _ => return self.structure(class, plan, depth),
        };
        Some(Field::new("", plan.push(op), Extent::Fixed(size), kind))
    }

    fn structure(&mut self, class: &Element<'_>, plan: &mut Plan, depth: u8) -> Option<Field> {
        let mut members: Vec<_> = class
            .children("field")
            .map(|member| self.field(member, plan, depth))
            .collect::<Option<_>>()?;
        // A type such as a symbol only wraps a string.
        if members.len() == 1 && class.text("simpleType") == "true" {
            return members.pop();
        }
        // It starts where the plan does, since its members' offsets count from there.
        Some(Field::new("", 0, Extent::Fixed(plan.size), Kind::Struct(members)))
    }

    /// The value of the annotation `name` on `field`.
    fn annotation<'e>(&self, field: &Element<'e>, name: &str) -> Option<&'e str> {
        let class = |annotation: &Element<'_>| self.classes.get(&annotation.id("class")?);
        let found = field
            .children("annotation")
            .find(|annotation| class(annotation).is_some_and(|class| class.text("name") == name));
        Some(found?.text("value"))
    }

    fn unit(&self, field: &Element<'_>) -> Option<Unit> {
        let (length, moment) = (
            self.annotation(field, "jdk.jfr.Timespan"),
            self.annotation(field, "jdk.jfr.Timestamp"),
        );
        Some(match (length, moment) {
            (Some("TICKS"), _) => Unit::Ticks,
            (_, Some("TICKS")) => Unit::Instant,
            (Some("NANOSECONDS" | ""), _) | (_, Some("NANOSECONDS_SINCE_EPOCH")) => {
                Unit::Nanoseconds(1)
            }
            (Some("MICROSECONDS"), _) => Unit::Nanoseconds(1_000),
            (Some("MILLISECONDS"), _) | (_, Some("MILLISECONDS_SINCE_EPOCH" | "")) => {
                Unit::Nanoseconds(1_000_000)
            }
            (Some("SECONDS"), _) => Unit::Nanoseconds(1_000_000_000),
            _ => return None,
        })
    }
}
