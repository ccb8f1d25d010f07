//! The kernel's `print fmt`: a printf format and C expressions, compiled into a [`Template`].
//!
//! ```text
//! text ── syntax ──> tree ── lower ──> numbers, words, spans ── piece ──> pieces ──> program
//! ```
//!
//! The output is what `perf script` prints, with three of its habits: `%p` of 0 is `(nil)`; under
//! `%p` a kernel variable such as `vmemmap_base` counts as 0; and an enumeration constant that the
//! kernel left as a name matches no value. Otherwise values are C's, even where perf's are not:
//! perf 6.1 misreads the mask of `timer_start`, and shows `D|P|I` whatever the flags are. Anything
//! else that cannot be known leaves the format without a template.

mod binary;
mod functions;
mod literals;
mod lower;
mod number;
mod piece;
mod pointer;
mod printf;
mod program;
mod span;
mod syntax;
mod table;
#[cfg(test)]
mod tests;
mod words;

use std::sync::Arc;

use tracemill_model::Template;

pub(crate) use self::binary::write_binary;
pub(crate) use self::piece::symbol as write_symbol;
use super::Abi;
use super::format::Format;
use super::kernel_strings::KernelStrings;

/// The template of `format`, if its `print fmt` can be evaluated.
pub(super) fn compile(
    format: &Format,
    abi: Abi,
    strings: &Arc<KernelStrings>,
) -> Option<Arc<dyn Template>> {
    let (text, arguments) = syntax::parse(&format.print_fmt)?;
    let text = text.strip_suffix(b"\n").unwrap_or(&text);
    let mut lowering = lower::Lowering::new(format, abi, strings);
    let (pieces, end) = piece::split(text, &arguments, &mut lowering)?;
    Some(Arc::new(program::Program::new(pieces, &end, format)))
}
