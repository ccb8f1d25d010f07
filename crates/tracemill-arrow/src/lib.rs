//! Traces and their analyses as tables, for DuckDB, Spark, pandas and Polars.
//!
//! ```text
//! events ──▶ a column for each field ─┐          ┌─▶ Parquet files
//!                                     ├─▶ table ─┤
//! reports ─▶ a sheet of columns ──────┘          └─▶ Arrow record batches, with the feature `frames`
//! ```
//!
//! ```
//! # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/noisy-neighbour.perf.data.zst");
//! # let scratch = tempfile::tempdir().unwrap();
//! # let folder = scratch.path().join("web-1");
//! let mut trace = tracemill::OpenOptions { rewindable: true, ..Default::default() }.open([path])?;
//! tracemill_arrow::DataSet::default().write(&mut trace, &folder)?;
//! assert!(folder.join("waits.parquet").exists());
//! # Ok::<(), tracemill::Error>(())
//! ```

mod data_set;
mod events;
#[cfg(feature = "frames")]
mod frame;
mod origin;
mod parquet;
mod sheets;
mod table;

pub use data_set::DataSet;
#[cfg(feature = "frames")]
pub use frame::Frame;
pub use origin::{Labels, Origin};
