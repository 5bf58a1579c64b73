//! Runs real workers against a model of Kafka, a service and a disk, on one thread and in virtual time. One seed
//! decides the topology, the input, the faults and every delay.
//!
//! `ONCEFLOW_SEEDS` is how many seeds to run. `ONCEFLOW_SEED` runs one, and logs all that happens in it.

mod agenda;
mod broker;
#[path = "../../../tests/kafka/support/checker.rs"]
#[allow(dead_code, reason = "the tests on a real broker use the rest")]
mod checker;
mod checks;
mod disk;
mod faults;
mod group;
mod host;
mod inputs;
mod operator;
mod process;
mod producer;
mod reader;
mod scenario;
mod service;
mod simulation;
mod survey;
mod table;
mod world;

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering};

use faults::Fault;
use scenario::Scenario;
use simulation::{Run, simulate};

const SEEDS: u64 = 2000;

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

fn assert_sound(run: &Run) {
    let Run { seed, scenario, findings, .. } = run;
    assert!(
        findings.is_empty(),
        "seed {seed} ({scenario}) fails:\n  {}\nRun it alone: ONCEFLOW_SEED={seed} cargo test --lib simulator",
        findings.join("\n  ")
    );
}

/// Returns the faults that struck, and the failure with the lowest seed.
fn simulate_many(scenarios: &[Scenario], count: u64) -> (BTreeSet<Fault>, Option<Run>) {
    let (next, end) = (AtomicU64::new(0), AtomicU64::new(count));
    let share = || {
        let mut struck = BTreeSet::new();
        loop {
            let seed = next.fetch_add(1, Ordering::Relaxed);
            if seed >= end.load(Ordering::Relaxed) {
                return (struck, None);
            }
            let run = simulate(scenarios, seed);
            struck.extend(&run.struck);
            if !run.findings.is_empty() {
                end.fetch_min(seed, Ordering::Relaxed);
                return (struck, Some(run));
            }
        }
    };
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let (struck, failures): (Vec<_>, Vec<_>) = std::thread::scope(|scope| {
        let threads = Vec::from_iter((0..cores).map(|_| scope.spawn(share)));
        threads.into_iter().map(|thread| thread.join().unwrap()).unzip()
    });
    (struck.into_iter().flatten().collect(), failures.into_iter().flatten().min_by_key(|run| run.seed))
}

#[test]
fn the_guarantees_hold_through_every_fault() {
    let scenarios = Scenario::all();
    if let Some(seed) = setting("ONCEFLOW_SEED") {
        let log = tracing_subscriber::fmt().with_test_writer().with_max_level(tracing::Level::DEBUG);
        let log = log.without_time().with_target(false).with_ansi(false).finish();
        return assert_sound(&tracing::subscriber::with_default(log, || simulate(&scenarios, seed)));
    }
    let count = setting("ONCEFLOW_SEEDS").unwrap_or(SEEDS);
    let (struck, failure) = simulate_many(&scenarios, count);
    failure.iter().for_each(assert_sound);
    let missed = Vec::from_iter(Fault::all().filter(|fault| !struck.contains(fault)));
    assert!(count < SEEDS || missed.is_empty(), "these faults never struck: {missed:?}");
}

#[test]
fn a_seed_takes_the_same_course_every_time() {
    let scenarios = Scenario::all();
    for seed in 0..scenarios.len() as u64 {
        assert_eq!(simulate(&scenarios, seed), simulate(&scenarios, seed));
    }
}
