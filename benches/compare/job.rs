//! One run of one contender: its group, its output topics and its folder, all new.

use tempfile::TempDir;

use crate::contender::Contender;
use crate::support::{Copy, Kafka, Orders, unique, wait_until};

pub const PARTITIONS: i32 = 6;
pub const CUSTOMERS: u32 = 100_000;

/// The peers' producer settings. onceflow runs with its defaults either way.
#[derive(Clone, Copy)]
pub enum Batching {
    Tuned,
    /// Large batches add delay.
    Stock,
}

pub struct Job<'a> {
    pub kafka: &'a Kafka,
    pub source: String,
    pub target: String,
    pub group: String,
    name: String,
    contender: Contender,
    batching: Batching,
    folder: TempDir,
}

impl<'a> Job<'a> {
    pub fn new(kafka: &'a Kafka, contender: Contender, source: &str, batching: Batching) -> Self {
        let name = unique(&contender.to_string());
        kafka.create_topic(&format!("{source}.DLT"), PARTITIONS, &[]);
        Job {
            kafka,
            source: source.to_owned(),
            target: kafka.topic("summaries", PARTITIONS),
            group: format!("{name}.paid"),
            name,
            contender,
            batching,
            folder: TempDir::with_prefix("onceflow-bench-").unwrap(),
        }
    }

    /// A job on an empty source of its own, to be fed as it runs.
    pub fn live(kafka: &'a Kafka, contender: Contender) -> Self {
        Job::new(kafka, contender, &kafka.topic("orders", PARTITIONS), Batching::Stock)
    }

    /// Starting again after a kill is a restart of the same instance.
    pub fn start(&self) -> Copy {
        let batching = match self.batching {
            Batching::Tuned => "tuned",
            Batching::Stock => "stock",
        };
        Copy::spawn(self.contender.command().current_dir(&self.folder).envs([
            ("KAFKA_BROKERS", self.kafka.brokers.as_str()),
            ("BENCH_NAME", &self.name),
            ("BENCH_GROUP", &self.group),
            ("BENCH_SOURCE", &self.source),
            ("BENCH_TARGET", &self.target),
            ("BENCH_BATCHING", batching),
        ]))
    }

    pub fn wait_until_committed(&self, records: u64) {
        let progress = self.kafka.progress(&self.group, &self.source);
        wait_until("every order is committed", || progress.total() >= records);
    }

    /// Ends the run, and panics unless its output is exactly right for the first `records` orders.
    pub fn verify(self, mut processor: Copy, records: u64) {
        self.wait_until_committed(records);
        processor.kill9();
        Orders { count: records, customers: CUSTOMERS }.assert_settled(self.kafka, &self.source, &self.target);
        self.kafka.delete_topic(&self.target);
        self.kafka.delete_topic(&format!("{}.DLT", self.source));
    }
}
