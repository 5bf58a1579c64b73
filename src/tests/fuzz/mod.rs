//! Fuzz targets for what we parse ourselves. `scripts/fuzz` gives one to libFuzzer, and the unit tests run each on
//! seeded mutations.

mod connect;
mod expression;
mod headers;
mod json;
#[cfg(fuzzing)]
mod libfuzzer;
mod metadata;
mod mutation;
mod regressions;
mod repartition;
mod schemas;
mod state;
mod task;
mod topology;
mod values;

use std::collections::BTreeSet;

struct Target {
    name: &'static str,
    seeds: fn() -> Vec<Vec<u8>>,
    /// Panics at a finding. Says whether the input was accepted, which some seeds and some mutations must be.
    check: fn(&[u8]) -> bool,
    /// How many mutations the unit test tries.
    rounds: u64,
}

const TARGETS: [Target; 9] = [
    topology::TARGET,
    expression::TARGET,
    json::TARGET,
    connect::TARGET,
    schemas::TARGET,
    headers::TARGET,
    repartition::TARGET,
    metadata::TARGET,
    state::TARGET,
];

const EXTREMES: [&str; 10] = [
    "-1",
    "2147483647",
    "4294967295",
    "9223372036854775807",
    "-9223372036854775808",
    "18446744073709551615",
    "1e308",
    "1e-999999999",
    "9999-12-31T23:59:59.999999999Z",
    "é😀",
];

/// What a mutation may insert: the words of the seeds, and values at the ends of their ranges.
fn dictionary(seeds: &[Vec<u8>]) -> Vec<Vec<u8>> {
    let words = seeds.iter().flat_map(|seed| seed.split(|byte| !byte.is_ascii_alphabetic() && *byte != b'_'));
    let mut words = BTreeSet::from_iter(words.filter(|word| (2..40).contains(&word.len())).map(Vec::from));
    words.extend(EXTREMES.map(Vec::from));
    words.extend([i64::MAX, i64::MIN, -1].map(|number| number.to_be_bytes().to_vec()));
    words.extend([0xfe, 0xff].map(|first| [&[first][..], &[0xff; 8], &[1]].concat()));
    Vec::from_iter(words)
}

/// The parts before and after the first `separator`.
fn halves(input: &[u8], separator: u8) -> (&[u8], Option<&[u8]>) {
    let mut parts = input.splitn(2, |byte| *byte == separator);
    (parts.next().unwrap_or_default(), parts.next())
}

#[test]
fn the_script_names_every_target() {
    let names = TARGETS.map(|target| target.name).join(" ");
    assert!(include_str!("../../../scripts/fuzz").contains(&format!("targets='{names}'")), "{names}");
}
