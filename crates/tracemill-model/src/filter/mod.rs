//! Choosing events and threads.
