//! What tracers mean by the names of their fields and settings. CTF itself says nothing of threads
//! or CPUs, so this follows LTTng and perf, and the settings that our own writer adds.

pub mod channels;
pub mod environment;
mod kernel;
mod notes;

use tracemill_model::dialect::Dialect;
use tracemill_model::{
    ByteOrder, EventType, Field, Kind, PayloadInt, Scope, StreamClass, SyscallArgs, Tracer,
};

pub use self::kernel::STATE_SETTING;
pub use self::notes::{EventRoles, NameCache, ThreadUpdate};
use crate::dialect::{OUTSIDE, REPEAT, declare};

/// The name of an event that has none, as Babeltrace shows it.
pub const UNNAMED: &str = "<unknown>";
pub const CPU: &str = "cpu_id";
pub const TID: &str = "tid";
pub const PID: &str = "pid";
pub const NAME: &str = "procname";
pub const CGROUP: &str = "cgroup_id";
pub const CALL_CHAIN: &str = "call_chain";
pub const SYSCALL_ARGS: &str = "syscall_args";

pub fn packet_cpu(fields: &[Field]) -> Option<PayloadInt> {
    let field =
        fields.iter().find(|field| field.scope == Scope::PacketContext && field.name == CPU)?;
    let Kind::Int(int) = field.kind else { return None };
    Some(PayloadInt { offset: field.offset, int })
}

/// The first of `names` that is in a context of the event. perf has its contexts in the payload.
fn context<'a>(event_type: &'a EventType, names: &[&str]) -> Option<&'a Field> {
    names.iter().find_map(|&name| {
        let is_context =
            |scope| scope > Scope::Header && (scope < Scope::Payload || name.starts_with("perf_"));
        event_type.fields.iter().find(|field| field.name == name && is_context(field.scope))
    })
}

/// CTF does not say whose events these are, so this goes by the settings and the names.
fn dialect(event_type: &EventType, tracer: &Tracer) -> Option<Dialect> {
    let (name, has) = (&event_type.name, |field| event_type.field(field).is_some());
    let is_kernel = environment::is_kernel(tracer) || name.starts_with("sched_");
    Some(match () {
        _ if environment::is_rtems(tracer) => Dialect::Rtems,
        _ if has(REPEAT) || has(OUTSIDE) => return None,
        _ if is_kernel && !name.contains(':') => Dialect::Lttng,
        _ if has("common_pid") || event_type.auxiliary => Dialect::Linux,
        _ if name.starts_with("kernel.") => Dialect::Ltt,
        _ => return None,
    })
}

/// Fills in what `event_type` says about its thread, and gives what to take note of in its events.
pub fn interpret(event_type: &mut EventType, stream: &StreamClass) -> Option<EventRoles> {
    let number = |names| {
        context(event_type, names).filter(|field| matches!(field.kind, Kind::Int(_))).cloned()
    };
    let (tid, pid) = (number(&[TID, "vtid", "perf_tid"]), number(&[PID, "vpid", "perf_pid"]));
    let cgroup = number(&[CGROUP]);
    let call_chain =
        [CALL_CHAIN, "perf_callchain"].iter().find_map(|name| event_type.field(name)).cloned();
    let registers = context(event_type, &[SYSCALL_ARGS]).cloned();
    let (roles, order) = (&mut event_type.roles, ByteOrder::Little);
    roles.syscall_args =
        registers.map(|registers| SyscallArgs { registers, order, indices: [0, 1, 2] });
    (roles.tid, roles.pid, roles.cgroup, roles.call_chain) = (tid, pid, cgroup, call_chain);
    event_type.auxiliary = environment::is_auxiliary(&stream.tracer, &event_type.name);
    event_type.template = kernel::labels(event_type, &stream.tracer);
    if let Some(dialect) = dialect(event_type, &stream.tracer) {
        declare(event_type, dialect);
    }
    EventRoles::new(event_type, packet_cpu(&stream.fields).is_some())
}
