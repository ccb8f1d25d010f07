//! CTF, read and written. The traces are encoded here, with no code from the library.

mod annex;
mod classes;
mod conversion;
mod damage;
mod folders;
mod kernel;
mod metadata;
mod random;
mod streams;
pub mod support;
