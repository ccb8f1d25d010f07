//! Conditions on the values of an event, written much as in the kernel's tracefs filters.

mod compare;
mod operand;
mod parse;
#[cfg(test)]
mod tests;

use std::str::FromStr;
use std::sync::Arc;

use compare::{Comparison, Resolved};
use operand::Operand;

use crate::{Context, Error, Event, EventType, PerType};

/// A condition such as `prev_state == "D" && (next_comm ~ "kworker/*" || cpu != 0)`.
///
/// | Part | Forms |
/// |---|---|
/// | Comparison | `NAME OP VALUE`; false for an event that lacks `NAME` |
/// | `NAME` | A field, or a path into one: `a.b`, `args[0]`. Where the type has no such field: `cpu`, `tid`, `pid`, `comm`, `cgroup`, `event`, `time_ns` |
/// | `OP` | `==` or `=`, `!=`, `<`, `<=`, `>`, `>=`; `&` (any bit is set); `~`, `!~` (a glob with `*` and `?`) |
/// | `VALUE` | An integer, in decimal or with `0x`; a float; text in `"` or `'`; or a bare word, which is a `NAME` if the event has one so called, and else text |
/// | Logic | `!` or `not`, then `&&` or `and`, then `\|\|` or `or`; parentheses |
///
/// An integer that is compared with text stands for its label, or for its digits if it has none.
///
/// ```
/// use tracemill_model::filter::Expression;
///
/// assert!("orig_cpu != dest_cpu and not comm ~ migration/*".parse::<Expression>().is_ok());
/// assert!("orig_cpu !=".parse::<Expression>().is_err());
/// ```
#[derive(Clone, Debug)]
pub struct Expression {
    logic: Logic,
    comparisons: Vec<Comparison>,
    resolved: PerType<Vec<Resolved>>,
}

#[derive(Clone, Debug)]
enum Logic {
    /// The comparison at this index.
    Test(usize),
    Not(Box<Self>),
    All(Vec<Self>),
    Any(Vec<Self>),
}

impl Logic {
    fn holds(&self, test: &mut impl FnMut(usize) -> bool) -> bool {
        match self {
            Self::Test(index) => test(*index),
            Self::Not(inner) => !inner.holds(test),
            Self::All(parts) => parts.iter().all(|part| part.holds(test)),
            Self::Any(parts) => parts.iter().any(|part| part.holds(test)),
        }
    }
}

impl FromStr for Expression {
    type Err = Error;

    /// The error is an [`Error::Usage`] that shows the text, with a caret under the mistake.
    fn from_str(text: &str) -> Result<Self, Error> {
        let (logic, comparisons) = parse::parse(text)?;
        Ok(Self { logic, comparisons, resolved: PerType::default() })
    }
}

impl Expression {
    /// Whether the condition holds for `event`, whose trace has reached `context`.
    pub fn matches(&mut self, event: &Event<'_>, context: &Context) -> bool {
        let Self { logic, comparisons, resolved } = self;
        let resolved = resolved.get(event, |event_type| {
            comparisons.iter().map(|comparison| comparison.resolve(event_type)).collect()
        });
        logic.holds(&mut |index| comparisons[index].holds(&mut resolved[index], event, context))
    }

    /// The names to the left of an operator that are not built in and that none of `types` has.
    /// They are probably misspelt.
    #[doc(hidden)]
    pub fn unknown_names(&self, types: &[Arc<EventType>]) -> Vec<&str> {
        let mut unknown = Vec::new();
        for name in self.comparisons.iter().map(|comparison| comparison.left.name.as_str()) {
            let is_field = types.iter().any(|event_type| event_type.field(name).is_some());
            if !is_field && Operand::built_in(name).is_none() && !unknown.contains(&name) {
                unknown.push(name);
            }
        }
        unknown
    }
}
