//! Verdicts, evidence and advice, as data.

mod advice;
pub mod advice_code;
mod blocked;
pub mod blocking;
pub mod case;
pub mod change;
mod doubt;
mod evidence;
pub mod finding;
pub mod report;
mod verdict;
pub mod victims;
