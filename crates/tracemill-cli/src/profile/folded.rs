//! Folded stacks: frames between semicolons, and then microseconds.

use tracemill::printable;
use tracemill::sched::explain::OffCpuStack;

use super::{Kind, frames};

pub fn lines(stacks: &[OffCpuStack]) -> String {
    let mut out = String::new();
    for stack in stacks {
        for (index, (kind, name)) in frames(stack).enumerate() {
            out += if index == 0 { "" } else { ";" };
            // The format has no escapes.
            out += &printable(name.as_bytes()).replace(';', ":");
            out += if kind == Kind::Kernel { "_[k]" } else { "" };
        }
        out += &format!(" {}\n", stack.ns.div_ceil(1000));
    }
    out
}
