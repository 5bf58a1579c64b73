//! One contender on one query: its group, its output topic and its folder, all new.

use std::fs;
use std::path::PathBuf;

use rdkafka::Message;
use tempfile::TempDir;

use super::input::Input;
use crate::contender::{self, BENCHES, Contender};
use crate::job::{PARTITIONS, delete_topics_with};
use crate::support::nexmark::{EXAMPLES, Query, Tally, Topic};
use crate::support::{Instance, Kafka, unique};

pub struct Run<'a> {
    pub kafka: &'a Kafka,
    pub contender: Contender,
    pub query: &'a Query,
    pub input: &'a Input,
    pub group: String,
    pub target: String,
    name: String,
    folder: TempDir,
}

impl<'a> Run<'a> {
    pub fn new(kafka: &'a Kafka, contender: Contender, query: &'a Query, input: &'a Input) -> Self {
        let (name, folder) = (unique(&contender.to_string()), TempDir::with_prefix("onceflow-bench-").unwrap());
        let group = format!("{name}.{}", query.name);
        let target = format!("{group}.results");
        kafka.create_topic(&target, PARTITIONS, &[]);
        Run { kafka, contender, query, input, group, target, name, folder }
    }

    pub fn start(&self) -> Instance {
        let mut command = if self.contender == Contender::Flink {
            self.write_labels();
            let files = ["tables", self.query.name].map(|it| format!("{BENCHES}/peers/flink/queries/nexmark/{it}.sql"));
            contender::flink(&files)
        } else {
            self.copy_example("common");
            contender::onceflow_run(&self.copy_example(self.query.name))
        };
        Instance::spawn(command.current_dir(&self.folder).envs([
            ("KAFKA_BROKERS", &self.kafka.brokers),
            ("BENCH_GROUP", &self.group),
            ("BENCH_PREFIX", &self.input.prefix),
            ("BENCH_TARGET", &self.target),
        ]))
    }

    /// Only the names of the topology and its topics differ from the example's.
    fn copy_example(&self, name: &str) -> PathBuf {
        let text = (fs::read_to_string(format!("{EXAMPLES}/{name}.yaml")).unwrap())
            .replace("name: nexmark", &format!("name: {}", self.name))
            .replace(&format!("nexmark.{}.", self.query.name), &format!("{}.", self.group))
            .replace("nexmark.", &format!("{}.", self.input.prefix));
        let path = self.folder.path().join(format!("{name}.yaml"));
        fs::write(&path, text).unwrap();
        path
    }

    /// Flink cannot look rows up in a topic, so it takes the side input from a file.
    fn write_labels(&self) {
        let lines = self.input.events.records(Topic::Labels).map(|row| format!("{},{}\n", row.key_text(), row.text()));
        fs::write(self.folder.path().join("labels.csv"), String::from_iter(lines)).unwrap();
    }

    /// Panics unless the committed output is exactly right. The processor must be gone.
    pub fn verify(self, expected: &Tally) {
        let mut found = Tally::new(self.query.compare);
        self.kafka.scan(&self.target, |message| {
            let [key, value] = [message.key(), message.payload()].map(|it| str::from_utf8(it.unwrap()).unwrap());
            found.add(key, value);
        });
        found.assert_equals(expected, &self.group);
        delete_topics_with(self.kafka, &self.group);
    }
}
