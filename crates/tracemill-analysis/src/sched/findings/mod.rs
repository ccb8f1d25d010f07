//! Verdicts, evidence and advice, as data.

pub mod advice;
pub mod change;
pub mod doubt;
pub mod finding;
pub mod report;
pub mod verdict;
pub mod victims;
