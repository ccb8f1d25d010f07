//! Names that the format allows, each used once.

use std::collections::HashSet;

use tracemill_model::Scope;

use crate::ctf::metadata::tsdl::{is_identifier, spelled};
use crate::ctf::metadata::{Role, Version};

/// The names of the members of one structure.
pub struct Names {
    version: Version,
    taken: HashSet<String>,
}

impl Names {
    /// The names that have a meaning in `scope` are taken from the start.
    pub fn new(version: Version, scope: Scope) -> Self {
        let roles = Role::ALL.iter().filter(|&&(_, of, ..)| of == scope);
        Self { version, taken: roles.map(|&(_, _, name, _)| name.into()).collect() }
    }

    /// What to write for a member that readers should show as `name`, or as near to it as can be.
    pub fn claim(&mut self, name: &str) -> String {
        let is_tsdl = self.version == Version::V1_8;
        let name = unique(if is_tsdl { spelled(name) } else { name.into() }, |name| {
            self.taken.insert(name.into())
        });
        if is_tsdl && (name.starts_with('_') || !is_identifier(&name)) {
            format!("_{name}")
        } else {
            name
        }
    }
}

/// `name`, or it with a number after it: the first that `take` accepts.
pub fn unique(name: String, mut take: impl FnMut(&str) -> bool) -> String {
    let numbered = (2..).map(|number| format!("{name}_{number}"));
    std::iter::once(name.clone()).chain(numbered).find(|name| take(name)).unwrap_or_default()
}

/// The name of a clock or a setting, from which TSDL removes no underscore.
pub fn word(name: &str, version: Version) -> String {
    match spelled(name) {
        _ if version == Version::V2 => name.into(),
        name if is_identifier(&name) => name,
        name => format!("_{name}"),
    }
}
