//! Tests of the model through its public face, in one binary to keep the build short.

mod cgroups;
mod context;
mod text;
mod times;
mod values;

use proptest::test_runner::{Config, RngSeed};

/// The same cases on every run.
fn seeded() -> Config {
    Config {
        cases: 2_000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}
