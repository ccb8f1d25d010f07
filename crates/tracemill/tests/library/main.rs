//! Tests of the library through its public face, in one binary to keep the build short.

mod causes;
mod ctf;
mod damage;
mod exhibits;
mod filters;
mod ftrace;
mod jvm;
mod large;
mod layouts;
mod losses;
mod ltt;
mod merge;
mod monitor;
mod order;
mod partial;
mod reader;
mod rtems;
mod scenarios;
mod script;
mod simulated;
mod support;
mod switches;
mod top;
mod verdicts;
mod waits;
