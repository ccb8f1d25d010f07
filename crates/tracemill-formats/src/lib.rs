//! Readers and writers, one folder a format.

mod cursor;
