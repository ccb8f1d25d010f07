//! Tests that run the program, in one binary to keep the build short.

mod check;
mod convert;
mod damage;
mod destinations;
mod docs;
mod escapes;
mod exits;
mod explain;
mod files;
mod flame;
mod help;
mod input;
mod jvm;
mod limits;
mod live;
mod output;
mod parquet;
mod perfetto;
mod replay;
mod report;
mod rtems;
mod support;
