//! Names for the frames of call chains, from a trace's own notes or from its binaries.
//!
//! Programs use the crate `tracemill`. Binaries are untrusted: no more than a fixed amount is read
//! of one, and one that makes no sense only leaves its frames unnamed.

mod call_frames;
mod demangle;
mod elf;
mod function_table;
mod segments;
mod symbolizer;
mod symfs;
mod unwind;

pub use call_frames::CallFrames;
pub use elf::{Elf, debug_path};
pub use function_table::FunctionTable;
pub use symbolizer::{Frame, Resolver, Symbolizer};
pub use unwind::{Arch, Rule, StackCopy};
