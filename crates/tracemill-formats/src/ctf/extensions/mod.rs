//! What our writer adds where CTF has no place for it. Other readers pass it over.

mod lengths;
mod notes;

pub use self::lengths::{Lengths, Span};
pub use self::notes::{Inheritance, NOTES_FOLDER, NoteReader, NoteWriter, holds_only_notes};
