//! CTF, read and written. The traces are encoded here, with no code from the library.

mod classes;
mod conversion;
mod damage;
mod extensions;
mod folders;
mod kernel;
mod metadata;
mod random;
mod streams;
pub mod support;
