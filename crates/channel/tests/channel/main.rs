//! Both ends of a channel, in one process.
#![allow(unsafe_code)]

mod custody;
mod descriptors;
mod hostile;
mod messages;
mod ring;

use proptest::test_runner::{Config, RngSeed};

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
