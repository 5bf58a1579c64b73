//! What a process with many stages holds, and its limit on descriptors.

use crate::support::prometheus::Scraper;
use crate::support::{Instance, Kafka, Project, unique, wait_until};

/// With one broker: a worker, its committer, its offset sender, and the threads of its three clients.
const THREADS_PER_STAGE: usize = 14;
const DESCRIPTORS_PER_STAGE: usize = 22;

fn project(stages: usize) -> Project {
    let name = unique("many");
    let topics = "topics:\n  defaults: {partitions: 1}";
    let stages =
        String::from_iter((0..stages).map(|at| format!("  s{at}: {{from: {name}.in{at}, to: {name}.out{at}}}\n")));
    Project::new(
        Kafka::shared(),
        &format!("name: {name}\nkafka:\n  brokers: ${{KAFKA_BROKERS}}\n{topics}\nstages:\n{stages}"),
    )
}

#[test]
fn a_stage_that_is_scraped_holds_only_its_workers_clients_and_the_soft_limit_is_no_bound() {
    let counts = [2, 8];
    let projects = counts.map(project);
    let instances = projects.each_ref().map(|it| it.start_after("ulimit -Sn 64", "run topology.yaml --create-topics"));
    for (instance, stages) in instances.iter().zip(counts) {
        instance.wait_for_log("task started", stages);
        let is_lag = |line: &&str| line.starts_with("onceflow_lag_records");
        Scraper::of(instance).wait_until("every lag", |scrape| scrape.text.lines().filter(is_lag).count() == stages);
    }
    let [few, many] = &instances;
    let is_within = |count: fn(&Instance) -> usize, each| count(many) <= count(few) + (counts[1] - counts[0]) * each;
    wait_until("each further stage holds no more than its share", || {
        is_within(Instance::threads, THREADS_PER_STAGE) && is_within(Instance::descriptors, DESCRIPTORS_PER_STAGE)
    });
}

#[test]
fn a_hard_limit_on_descriptors_is_named_when_it_is_the_cause() {
    let project = project(40);
    let mut instance = project.start_after("ulimit -n 32", "run topology.yaml");
    assert_eq!(instance.wait().code(), Some(1));
    let log = instance.log();
    assert!(log.contains("its limit of 32 open files") && !log.contains("Choose another"), "{log}");
}
