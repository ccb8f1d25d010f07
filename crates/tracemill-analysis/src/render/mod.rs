//! The sentences for what the other stages find, for every interface alike. They are `impl` blocks
//! for those stages' types.

mod absence;
mod advice;
mod blocked;
mod doubt;
mod evidence;
mod explain;
mod names;
mod remedy;
mod verdict;
