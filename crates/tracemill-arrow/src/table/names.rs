//! Names that differ even to SQL and to file systems that ignore case.

use std::collections::HashMap;

/// For each name that is taken, the last number that was put after it.
#[derive(Default)]
pub struct Names(HashMap<String, u64>);

impl Names {
    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(&name.to_lowercase())
    }

    /// Takes `wanted`, or else the same with a number after it.
    pub fn take(&mut self, wanted: &str) -> String {
        let wanted = if wanted.is_empty() { "unnamed" } else { wanted };
        let mut name = wanted.to_string();
        while self.has(&name) {
            let number = self.0.entry(wanted.to_lowercase()).or_insert(1);
            *number += 1;
            name = format!("{wanted}_{number}");
        }
        self.0.insert(name.to_lowercase(), 1);
        name
    }
}
