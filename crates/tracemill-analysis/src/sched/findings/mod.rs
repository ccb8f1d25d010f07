//! Verdicts, evidence and advice.

pub mod advice;
pub mod change;
pub mod doubt;
pub mod report;
pub mod verdict;
pub mod victims;
