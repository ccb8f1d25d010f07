//! Metadata compiled once: for each kind of packet and event, the steps that decode it into the
//! model's layout, and that layout.
//!
//! ```text
//! block:  packet fields │ record │ record │ …
//! record: ticks, header fields │ their text and arrays │ context and payload │ theirs
//! ```

mod compile;
pub mod op;
mod phase;
pub mod quick_header;

use std::collections::BTreeMap;
use std::sync::Arc;

use tracemill_model::{
    self as model, Anchor, ByteOrder, Counter, EventType, Field, Int, PayloadInt, Registry, Scope,
    Tracer,
};

use self::compile::{Compiler, Registers};
use self::op::Op;
use self::phase::Phase;
use self::quick_header::QuickHeader;
use super::conventions::{self, EventRoles};
use super::metadata::{Budget, Class, EventClass, Metadata, Role, StreamClass, Version};

/// Events with a lower id are found through a table.
const TABLED_IDS: u64 = 1 << 14;

pub struct TracePlan {
    /// What packets must carry.
    pub uuid: Option<[u8; 16]>,
    pub packet_header: Vec<Op>,
    /// Whether every packet starts with the magic number, and in which byte order.
    pub magic: Option<ByteOrder>,
    /// The fixed part of a packet's fields, for any class of stream.
    pub packet_size: u32,
    pub registers: usize,
    pub streams: BTreeMap<u64, Arc<StreamPlan>>,
}

pub struct StreamPlan {
    pub class: Arc<model::StreamClass>,
    pub packet_context: Vec<Op>,
    /// Among the packet's fields.
    pub cpu: Option<PayloadInt>,
    pub header: Vec<Op>,
    pub header_size: u32,
    pub quick_header: Option<QuickHeader>,
    /// How many ticks the shortest time in a header can count, if one has fewer than 64 bits.
    pub wrap: Option<u64>,
    /// Whether a record starts with the clock's reading, since that is not its time.
    pub keeps_ticks: bool,
    /// In order of id.
    events: Vec<EventPlan>,
    table: Vec<u32>,
}

pub struct EventPlan {
    id: u64,
    pub type_index: u32,
    pub size: u32,
    pub ops: Vec<Op>,
    pub pieces: Option<Vec<op::Piece>>,
    pub notes: Option<EventRoles>,
}

impl StreamPlan {
    #[inline(always)]
    pub fn event(&self, id: u64) -> Option<&EventPlan> {
        match self.table.get(usize::try_from(id).ok()?) {
            Some(&index) => self.events.get(index as usize),
            None => self.search(id),
        }
    }

    fn search(&self, id: u64) -> Option<&EventPlan> {
        self.events.get(self.events.binary_search_by_key(&id, |event| event.id).ok()?)
    }

    /// The id of an event whose header has none.
    pub fn only_id(&self) -> u64 {
        if let [only] = &self.events[..] { only.id } else { 0 }
    }

    pub fn notes(&self) -> impl Iterator<Item = &EventRoles> {
        self.events.iter().filter_map(|event| event.notes.as_ref())
    }
}

struct Planner<'a> {
    version: Version,
    registry: &'a Registry,
    registers: Registers,
    budget: Budget,
    packet_size: u32,
}

impl TracePlan {
    /// Compiles `metadata`, and adds its event types to `registry`.
    pub fn new(
        metadata: &Metadata,
        tracer: Arc<Tracer>,
        registry: &Registry,
    ) -> Result<Self, String> {
        let mut registers = Registers::default();
        metadata.packet_header.iter().for_each(|root| registers.add(root));
        for stream in metadata.streams.values() {
            let own = stream.packet_context.iter().chain(&stream.header);
            own.chain(bodies(stream)).for_each(|root| registers.add(root));
        }
        let mut compiler = Compiler::new(metadata.version, &mut registers, 0, Phase::PACKET_START);
        let fields = compiler.scope(Scope::PacketHeader, &metadata.packet_header, Anchor::Block);
        let Compiler { ops: packet_header, size, phase, .. } = compiler;
        let mut planner = Planner {
            version: metadata.version,
            registry,
            registers,
            budget: Budget::default(),
            packet_size: size,
        };
        let mut streams = BTreeMap::new();
        for (&id, stream) in &metadata.streams {
            let clock = stream.clock.as_ref().map(|name| metadata.clocks[name].clone());
            planner.spend(metadata.packet_header.iter())?;
            let class =
                model::StreamClass { tracer: tracer.clone(), id, clock, fields: fields.clone() };
            streams.insert(id, Arc::new(planner.stream(stream, class, size, phase)?));
        }
        let magic = match metadata.packet_header.iter().flat_map(Class::children).next() {
            Some(Class::Number(first)) if first.roles == [Role::Magic] => Some(first.order),
            _ => None,
        };
        let (packet_size, registers) = (planner.packet_size, planner.registers.count());
        // Tracers of CTF 1.8 have been careless about this, and no reader holds it against them.
        let uuid = metadata.uuid.filter(|_| metadata.version == Version::V2);
        Ok(Self { uuid, packet_header, magic, packet_size, registers, streams })
    }
}

/// The scopes that follow an event's header.
fn bodies(stream: &StreamClass) -> impl Iterator<Item = &Class> {
    let own = stream
        .events
        .values()
        .flat_map(|event| event.specific_context.iter().chain(&event.payload));
    stream.common_context.iter().chain(own)
}

fn wrap(class: &Class) -> Option<u64> {
    match class {
        Class::Number(number) if number.roles.contains(&Role::Timestamp) => {
            number.bits.filter(|&bits| bits < 64).map(|bits| 1 << bits)
        }
        _ => class.children().filter_map(wrap).min(),
    }
}

impl Planner<'_> {
    fn compiler(&mut self, size: u32, phase: Phase) -> Compiler<'_> {
        Compiler::new(self.version, &mut self.registers, size, phase)
    }

    /// Each event type has its own copy of the fields that it shares.
    fn spend<'c>(&mut self, mut roots: impl Iterator<Item = &'c Class>) -> Result<(), String> {
        roots.try_for_each(|root| self.budget.measure(root, 0))
    }

    fn stream(
        &mut self,
        stream: &StreamClass,
        mut class: model::StreamClass,
        size: u32,
        phase: Phase,
    ) -> Result<StreamPlan, String> {
        let mut compiler = self.compiler(size, phase);
        class.fields.extend(compiler.scope(
            Scope::PacketContext,
            &stream.packet_context,
            Anchor::Block,
        ));
        let Compiler { ops: packet_context, size, .. } = compiler;
        self.packet_size = self.packet_size.max(size);

        let is_its_time =
            |clock: &Counter| clock.frequency_hz == 1_000_000_000 && clock.zero_ns == 0;
        let keeps_ticks = class.clock.as_ref().is_some_and(|clock| !is_its_time(clock));
        let mut compiler = self.compiler(if keeps_ticks { 8 } else { 0 }, Phase::UNKNOWN);
        class.fields.extend(compiler.scope(Scope::Header, &stream.header, Anchor::Record));
        let Compiler { ops: header, size: header_size, phase, .. } = compiler;
        class.fields.extend(self.compiler(0, phase).scope(
            Scope::CommonContext,
            &stream.common_context,
            Anchor::Payload,
        ));

        let mut is_depended_on = false;
        for root in bodies(stream) {
            root.walk(&mut |class| {
                is_depended_on |=
                    class.reference().is_some_and(|on| on.location().scope == Scope::Header);
            });
        }
        let mut plan = StreamPlan {
            cpu: conventions::packet_cpu(&class.fields),
            class: Arc::new(class),
            packet_context,
            quick_header: QuickHeader::new(&header).filter(|_| !is_depended_on),
            header,
            header_size,
            wrap: stream.header.as_ref().and_then(wrap),
            keeps_ticks,
            events: Vec::new(),
            table: Vec::new(),
        };
        for (&id, event) in &stream.events {
            self.budget.spend(plan.class.fields.iter().map(weight).sum())?;
            if id < TABLED_IDS && id <= 2048 + 4 * stream.events.len() as u64 {
                plan.table.resize(id as usize, u32::MAX);
                plan.table.push(plan.events.len() as u32);
            }
            let event = self.event(&plan, stream, (id, event), phase);
            plan.events.push(event);
        }
        Ok(plan)
    }

    fn event(
        &mut self,
        plan: &StreamPlan,
        stream: &StreamClass,
        (id, event): (u64, &EventClass),
        phase: Phase,
    ) -> EventPlan {
        let mut fields: Vec<_> = plan
            .class
            .fields
            .iter()
            .filter(|field| field.scope <= Scope::Header)
            .cloned()
            .collect();
        let mut scopes: Vec<_> = fields.iter().map(|field| field.scope).collect();
        if stream.packet_context.as_ref().is_some_and(|root| root.children().next().is_none()) {
            scopes.push(Scope::PacketContext);
        }
        let mut compiler = self.compiler(0, phase);
        for (scope, root) in [
            (Scope::CommonContext, &stream.common_context),
            (Scope::SpecificContext, &event.specific_context),
            (Scope::Payload, &event.payload),
        ] {
            fields.extend(compiler.scope(scope, root, Anchor::Payload));
            scopes.extend(root.is_some().then_some(scope));
        }
        let Compiler { ops, size, .. } = compiler;
        scopes.sort();
        scopes.dedup();
        let (log_level, emf_uri) = (event.log_level, event.emf_uri.clone());
        let mut event_type = EventType {
            name: event.name.clone().unwrap_or_else(|| conventions::UNNAMED.into()),
            fields,
            untimed: plan.class.clock.is_none(),
            class: Some(model::EventClass {
                stream: plan.class.clone(),
                id,
                log_level,
                emf_uri,
                scopes,
            }),
            ..EventType::default()
        };
        let ticks = Field::integer("ticks", 0, Int::new(8, false, ByteOrder::Little));
        event_type.roles.ticks =
            plan.keeps_ticks.then_some(Field { anchor: Anchor::Record, ..ticks });
        let notes = conventions::interpret(&mut event_type, &plan.class);
        EventPlan {
            id,
            type_index: self.registry.add(event_type),
            size,
            pieces: op::pieces(&ops),
            ops,
            notes,
        }
    }
}

/// How many fields a copy of `field` makes.
fn weight(field: &Field) -> usize {
    let inner = match &field.kind {
        model::Kind::Struct(fields) | model::Kind::Variant(_, fields) => {
            fields.iter().map(weight).sum()
        }
        model::Kind::Array { element: inner, .. } | model::Kind::Optional(_, inner) => {
            weight(inner)
        }
        _ => 0,
    };
    1 + field.name.len() / size_of::<Field>() + inner
}
