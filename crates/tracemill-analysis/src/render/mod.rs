//! The sentences for what the other stages find, for every interface alike. Each file holds only
//! `impl` blocks for those stages' types.

mod absence;
mod advice;
mod doubt;
mod explain;
mod remedy;
mod verdict;
