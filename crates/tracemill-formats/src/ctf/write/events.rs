//! An event type as its class in the metadata, and the recipe for its records.

use tracemill_model::{ByteOrder, EventType, Field, Int, Kind, Scope};

use super::fields::{Declarer, structure};
use super::lttng;
use super::record::{Recipe, Step};
use crate::ctf::conventions::{CALL_CHAIN, CGROUP, NAME, PID, SYSCALL_ARGS, TID};
use crate::ctf::metadata::{EventClass, Member};

const ID: Int = Int::new(4, true, ByteOrder::Little);

pub fn fields_of(fields: &[Field], scope: Scope) -> Vec<Field> {
    fields.iter().filter(|field| field.scope == scope).cloned().collect()
}

/// For a type that was read from CTF. `declarer` has been through its packet's fields.
pub fn as_declared(
    event_type: &EventType,
    class: &tracemill_model::EventClass,
    mut declarer: Declarer,
) -> (EventClass, Recipe) {
    let mut recipe = Recipe::default();
    let [_, _, specific_context, payload] =
        [Scope::Header, Scope::CommonContext, Scope::SpecificContext, Scope::Payload].map(
            |scope| {
                let fields = fields_of(&event_type.fields, scope);
                let (members, shapes) = declarer.scope(scope, &fields);
                let is_declared = class.scopes.contains(&scope);
                if is_declared {
                    recipe.push(Step::Align);
                }
                fields
                    .iter()
                    .zip(shapes)
                    .for_each(|(field, shape)| recipe.push_field(field, shape));
                is_declared.then(|| structure(members))
            },
        );
    let name = Some(event_type.name.clone());
    (
        EventClass {
            name,
            log_level: class.log_level,
            emf_uri: class.emf_uri.clone(),
            specific_context,
            payload,
        },
        recipe,
    )
}

/// For a type from any other format.
pub fn translated(event_type: &EventType, mut declarer: Declarer) -> (EventClass, Recipe) {
    let (lttng_name, mut recipe) = (lttng::event_name(event_type), Recipe::default());
    let context = context(event_type, &mut declarer, &mut recipe);
    let event = lttng_name.as_deref().unwrap_or_default();
    let priority =
        |field: &Field| field.as_payload_int().filter(|_| lttng::is_priority(event, &field.name));
    let renamed = |field: &Field| match priority(field) {
        Some(_) => Field::integer(&field.name, 0, ID),
        None => Field { name: lttng::field_name(event, &field.name), ..field.clone() },
    };
    let chain =
        event_type.roles.call_chain.clone().map(|chain| Field { name: CALL_CHAIN.into(), ..chain });
    let bulky =
        event_type.fields.iter().filter(|field| field.scope != Scope::Payload && is_bulky(field));
    let fields: Vec<_> = event_type.payload().chain(bulky).chain(&chain).collect();
    let (mut members, shapes) =
        declarer.scope(Scope::Payload, &fields.iter().copied().map(renamed).collect::<Vec<_>>());
    recipe.push(Step::Align);
    for (field, shape) in fields.into_iter().zip(shapes) {
        match priority(field) {
            Some(priority) => {
                recipe.push(Step::Priority(priority));
                comment(
                    &mut members,
                    &field.name,
                    "The kernel's priority less 100, as LTTng has it.",
                );
            }
            None => recipe.push_field(field, shape),
        }
    }
    if let Some(state) = event_type.field("prev_state").and_then(Field::as_payload_int) {
        recipe.push(Step::State(state));
    }
    let class = EventClass {
        name: Some(lttng_name.unwrap_or_else(|| event_type.name.clone())),
        specific_context: (!context.is_empty()).then(|| structure(context)),
        payload: Some(structure(members)),
        ..EventClass::default()
    };
    (class, recipe)
}

/// Such a field goes after the payload, since Babeltrace 2.0 aborts on a sequence in a context.
fn is_bulky(field: &Field) -> bool {
    field.kind.int().is_none()
}

/// The running thread, then all that the recorder added to the payload.
fn context(event_type: &EventType, declarer: &mut Declarer, recipe: &mut Recipe) -> Vec<Member> {
    let roles = &event_type.roles;
    let name = Field::new(NAME, 0, tracemill_model::Extent::Rest, Kind::Text);
    let word = Int::new(8, false, ByteOrder::Little);
    let registers = roles.syscall_args.as_ref().map(|args| args.registers.clone());
    let thread = [
        (
            &roles.tid,
            Field::integer(TID, 0, ID),
            Step::Tid,
            "The running thread, or -1 if it is not known.",
        ),
        (&roles.pid, Field::integer(PID, 0, ID), Step::Pid, "Its process, or -1."),
        (&roles.tid, name, Step::Name, "Its name at the time, or nothing if that is not known."),
        (
            &roles.cgroup,
            Field::integer(CGROUP, 0, word),
            Step::Cgroup,
            "Its cgroup; the environment has the path.",
        ),
        (
            &registers,
            Field::integers(SYSCALL_ARGS, 0, tracemill_model::Extent::Fixed(24), word),
            Step::SyscallArgs,
            "The first arguments of its system call, if it is in one; zeros if not recorded.",
        ),
    ];
    let (mut fields, mut comments) = (Vec::new(), Vec::new());
    for (_, field, step, text) in thread.into_iter().filter(|(role, ..)| role.is_some()) {
        comments.push((field.name.clone(), text));
        fields.push(field);
        recipe.push(step);
    }
    let is_context = |field: &&Field| field.scope != Scope::Payload && !is_bulky(field);
    fields.extend(event_type.fields.iter().filter(is_context).cloned());
    let (mut members, shapes) = declarer.scope(Scope::SpecificContext, &fields);
    fields
        .iter()
        .zip(shapes)
        .skip(comments.len())
        .for_each(|(field, shape)| recipe.push_field(field, shape));
    comments.into_iter().for_each(|(name, text)| comment(&mut members, &name, text));
    members
}

fn comment(members: &mut [Member], name: &str, text: &str) {
    if let Some(member) = members.iter_mut().find(|member| member.name == name) {
        member.comment = Some(text.into());
    }
}
