//! Events, their types and their values. These refer to each other: a type says how to read an
//! event, whose bytes are in a batch, and a value may be a view of more of those bytes.

pub mod batch;
pub mod loss;
pub mod pools;
pub mod schema;
pub mod tournament;
pub mod value;
pub mod view;
