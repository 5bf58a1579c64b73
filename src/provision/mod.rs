//! The topics that a topology needs: how to create them, and what is wrong with those that exist.

mod audit;

use std::collections::BTreeMap;

pub use audit::{Finding, Severity, audit};

use crate::kafka::{NewTopic, TopicFacts};
use crate::plan::{Output, Plan, Stage};

const PARTITIONS: i32 = 6;
const DAY_MS: i64 = 24 * 3600 * 1000;

pub type Topics = BTreeMap<String, TopicFacts>;

/// Every topic that these stages read or write.
pub fn names<'p>(stages: impl IntoIterator<Item = &'p Stage>) -> impl Iterator<Item = &'p str> {
    stages.into_iter().flat_map(Stage::topics)
}

/// The topics of `stages` that are not among `existing`, as they would be created. `existing` covers
/// the whole plan, since a topic takes after the source of the stage that writes it.
pub fn missing(plan: &Plan, stages: &[&Stage], existing: &Topics, brokers: usize) -> Vec<NewTopic> {
    let mut planner = Planner { plan, brokers, known: existing.clone(), new: Vec::new() };
    planner.control();
    for stage in &plan.stages {
        for source in &stage.source.topics {
            planner.data(&source.name, PARTITIONS);
        }
        let sources = |output: Option<Output>| -> Vec<TopicFacts> {
            let feeding = stage.source.topics.iter().filter(|source| output.is_none_or(|to| to == source.dead_letters));
            feeding.map(|source| planner.known[&source.name].clone()).collect()
        };
        let letters: Vec<_> = stage
            .source
            .topics
            .iter()
            .map(|source| (source.dead_letters, sources(Some(source.dead_letters))))
            .collect();
        let partitions = most_partitions(&sources(None));
        for target in stage.targets() {
            planner.data(stage.topic(target.output), partitions);
        }
        for (output, sources) in letters {
            planner.dead_letters(stage.topic(output), &sources);
        }
    }
    planner.new.retain(|topic| names(stages.iter().copied()).any(|name| name == topic.name));
    planner.new
}

fn most_partitions(topics: &[TopicFacts]) -> i32 {
    topics.iter().map(|topic| topic.partitions).max().unwrap_or(PARTITIONS)
}

struct Planner<'p> {
    plan: &'p Plan,
    brokers: usize,
    /// Those that exist, and those planned so far.
    known: Topics,
    new: Vec<NewTopic>,
}

impl Planner<'_> {
    fn control(&mut self) {
        self.add(&self.plan.control_topic(), 1, [("cleanup.policy", "compact".to_owned())]);
    }

    fn data(&mut self, name: &str, partitions: i32) {
        self.add(name, self.plan.topic_defaults.partitions.unwrap_or(partitions), []);
    }

    fn dead_letters(&mut self, name: &str, sources: &[TopicFacts]) {
        // Room for our headers, and for an envelope's base64.
        let max_bytes = sources.iter().map(|source| source.max_bytes() * 2 + (64 << 10)).max().unwrap_or_default();
        let retention = sources
            .iter()
            .try_fold(30 * DAY_MS, |most, source| Some(most.max(source.retention_ms()?.saturating_mul(2))));
        let config = [
            ("cleanup.policy", "delete".to_owned()),
            ("max.message.bytes", max_bytes.min(i32::MAX as usize).to_string()),
            ("retention.ms", retention.unwrap_or(-1).to_string()),
        ];
        self.add(name, most_partitions(sources), config);
    }

    /// What a topic's role needs overrides `topics.defaults`, and its own entry overrides both.
    fn add<const N: usize>(&mut self, name: &str, partitions: i32, for_role: [(&str, String); N]) {
        if self.known.contains_key(name) {
            return;
        }
        let (defaults, own) = (&self.plan.topic_defaults, self.plan.topics.get(name).cloned().unwrap_or_default());
        let partitions = own.partitions.unwrap_or(partitions);
        let replication = own.replication.or(defaults.replication).unwrap_or(self.brokers.min(3) as i32);
        let mut config =
            BTreeMap::from([("min.insync.replicas".to_owned(), if replication >= 3 { "2" } else { "1" }.to_owned())]);
        config.extend(defaults.config.clone());
        config.extend(for_role.map(|(setting, value)| (setting.to_owned(), value)));
        config.extend(own.config);

        let mut assumed = BTreeMap::from([("retention.ms".to_owned(), (7 * DAY_MS).to_string())]);
        assumed.extend(config.clone());
        let facts = TopicFacts { id: String::new(), partitions, replicas: replication as usize, config: assumed };
        self.known.insert(name.to_owned(), facts);
        self.new.push(NewTopic { name: name.to_owned(), partitions, replication, config });
    }
}
