//! How a field's length or option was declared. Reading needs none of it; writing it again does.

use std::ops::RangeInclusive;

use super::Scope;

/// Where a field's length or choice came from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Link {
    /// It always has this many elements or bytes, though they are not stored in place.
    Count(u64),
    /// An earlier field has its number of elements or bytes.
    Length(Location),
    /// An earlier field chooses its option, by these values for each.
    Selector(Location, Vec<Vec<RangeInclusive<i128>>>),
}

/// The way to a field.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Location {
    /// Where the way starts.
    pub scope: Scope,
    /// Names of members. An array stands for its current element, and a variant for its option.
    pub path: Vec<String>,
}
