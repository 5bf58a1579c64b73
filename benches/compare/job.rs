//! One run of one contender: its group, its output topics and its folder, all new.

use std::io::Read;
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer;
use serde_json::Value;
use tempfile::TempDir;

use crate::contender::{self, Contender};
use crate::source::{Format, Source};
use crate::support::orders::Encoding;
use crate::support::process::memory;
use crate::support::{Instance, Kafka, Orders, PATIENCE, Registry, unique, wait_until};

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
    format: Format,
    encoding: Box<dyn Encoding + Sync>,
    batching: Batching,
    topology: &'static str,
    variables: Vec<(String, String)>,
    folder: TempDir,
}

impl<'a> Job<'a> {
    pub fn new(kafka: &'a Kafka, contender: Contender, source: &Source, batching: Batching) -> Self {
        let name = unique(&contender.to_string());
        kafka.create_topic(&format!("{}.DLT", source.topic), source.partitions, &[]);
        Job {
            kafka,
            source: source.topic.clone(),
            target: source.create_target(kafka),
            group: format!("{name}.paid"),
            name,
            contender,
            format: source.format,
            encoding: source.encoding(),
            batching,
            topology: match source.format {
                Format::Json | Format::Large | Format::Poisoned => "transform",
                Format::Avro => "avro",
            },
            variables: Vec::new(),
            folder: TempDir::with_prefix("onceflow-bench-").unwrap(),
        }
    }

    /// A job on an empty source of its own, to be fed as it runs.
    pub fn live(kafka: &'a Kafka, contender: Contender) -> Self {
        Job::new(kafka, contender, &Source::create(kafka, Format::Json), Batching::Stock)
    }

    /// Does the work of this file in `benches/topologies`.
    pub fn running(self, topology: &'static str) -> Self {
        Job { topology, ..self }
    }

    /// Sets a variable that its topology reads.
    pub fn with(mut self, variable: &str, value: impl ToString) -> Self {
        self.variables.push((variable.to_owned(), value.to_string()));
        self
    }

    /// Starting again after a kill is a restart of the same instance.
    pub fn start(&self) -> Instance {
        Instance::spawn(&mut self.completed(self.contender.command(self.topology)))
    }

    /// Another of onceflow's subcommands, on the job's topology.
    pub fn onceflow(&self, subcommand: &[&str]) -> Command {
        self.completed(contender::onceflow(subcommand, self.topology))
    }

    /// Runs a subcommand with `--json`, and returns its report, its seconds and its peak memory in bytes.
    pub fn report(&self, subcommand: &[&str]) -> (Value, f64, u64) {
        let (started, mut peak_bytes) = (Instant::now(), 0);
        let mut child = self.onceflow(subcommand).arg("--json").stdout(Stdio::piped()).spawn().unwrap();
        let mut stdout = child.stdout.take().unwrap();
        let reading = thread::spawn(move || {
            let mut text = String::new();
            stdout.read_to_string(&mut text).map(|_| text)
        });
        // The kernel forgets the high-water mark when the process exits.
        while let Some(bytes) = memory(child.id(), "VmHWM:") {
            peak_bytes = bytes.max(peak_bytes);
            thread::sleep(Duration::from_millis(5));
        }
        let (status, seconds) = (child.wait().unwrap(), started.elapsed().as_secs_f64());
        let text = reading.join().unwrap().unwrap();
        assert!(status.success(), "`{}` failed: {text}", subcommand.join(" "));
        (serde_json::from_str(&text).unwrap(), seconds, peak_bytes)
    }

    fn completed(&self, mut command: Command) -> Command {
        let batching = match self.batching {
            Batching::Tuned => "tuned",
            Batching::Stock => "stock",
        };
        command.envs(self.variables.iter().cloned());
        // The peers speak Avro if they are given a registry.
        match self.format {
            Format::Json | Format::Large | Format::Poisoned => command.env_remove("BENCH_REGISTRY"),
            Format::Avro => command.env("BENCH_REGISTRY", &Registry::shared().url),
        };
        command.current_dir(&self.folder).envs([
            ("KAFKA_BROKERS", self.kafka.brokers.as_str()),
            ("BENCH_NAME", &self.name),
            ("BENCH_GROUP", &self.group),
            ("BENCH_SOURCE", &self.source),
            ("BENCH_TARGET", &self.target),
            ("BENCH_BATCHING", batching),
        ]);
        command
    }

    pub fn wait_until_committed(&self, records: u64) {
        let progress = self.kafka.progress(&self.group, &self.source);
        wait_until("every order is committed", || progress.total() >= records);
    }

    /// Ends the run, and panics unless its output is exactly right for the first `records` orders.
    pub fn verify(self, mut processor: Instance, records: u64) {
        self.wait_until_committed(records);
        processor.kill9();
        self.verify_ended(records);
    }

    /// [`Job::verify`], for a processor that is gone already.
    pub fn verify_ended(self, records: u64) {
        self.kafka.assert_replicated();
        let orders = Orders { count: records, customers: CUSTOMERS };
        orders.assert_settled_in(&*self.encoding, self.kafka, &self.source, &self.target);
        self.delete_topics();
    }

    /// All but the source. The broker would otherwise compact a changelog during somebody else's run.
    pub fn delete_topics(self) {
        self.kafka.delete_topic(&self.target);
        self.kafka.delete_topic(&format!("{}.DLT", self.source));
        delete_topics_with(self.kafka, &self.group);
    }
}

/// Deletes each topic that has this text in its name.
pub fn delete_topics_with(kafka: &Kafka, text: &str) {
    let cluster = kafka.reader(&[]).fetch_metadata(None, PATIENCE).unwrap();
    for topic in cluster.topics().iter().filter(|topic| topic.name().contains(text)) {
        kafka.delete_topic(topic.name());
    }
}
