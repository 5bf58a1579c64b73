//! A topology of one stage, `s`, on topics of its own.

use std::path::PathBuf;

use super::project::Finished;
use super::reading::Progress;
use super::variant::{VARIANT, Variant};
use super::{Instance, Kafka, Project, Record, unique, wait_until};

pub struct Stage<'k> {
    pub kafka: &'k Kafka,
    pub project: Project,
    pub name: String,
    pub group: String,
    pub input: String,
    pub output: String,
    pub letters: String,
}

impl<'k> Stage<'k> {
    /// Creates the source alone. `body` is as for [`Stage::rewrite`].
    pub fn new(kafka: &'k Kafka, partitions: i32, body: &str) -> Stage<'k> {
        let name = unique("t");
        let [group, input, output, letters] = ["s", "in", "out", "in.DLT"].map(|suffix| format!("{name}.{suffix}"));
        kafka.create_topic(&input, partitions, &[]);
        let project = Project::new(kafka, "").with_env("IN", &input).with_env("OUT", &output);
        let mut stage = Stage { kafka, project, name, group, input, output, letters };
        if *VARIANT == Variant::Acls {
            // These two are what `--create-topics` needs.
            stage.grant_documented_acls(&["Create", "Alter"]);
            stage.project = stage.project.with_env("KAFKA_BROKERS", &kafka.secure().brokers);
        }
        stage.rewrite("", body);
        stage
    }

    /// On the shared broker, with one partition.
    pub fn simple(body: &str) -> Stage<'static> {
        Stage::new(Kafka::shared(), 1, body)
    }

    /// `kafka` has more lines for that section, and `body` the stage's. Unless `body` says otherwise,
    /// the stage reads `${IN}` and writes `${OUT}`.
    pub fn rewrite(&self, kafka: &str, body: &str) {
        let defaults = ["from: ${IN}", "to: ${OUT}"].into_iter();
        let defaults = defaults.filter(|line| !body.lines().any(|own| own.starts_with(&line[..3])));
        let body: String = defaults.chain(body.lines()).map(|line| format!("    {line}\n")).collect();
        let kafka: String = self.kafka_section(kafka).lines().map(|line| format!("  {line}\n")).collect();
        let text = format!("name: {}\nkafka:\n  brokers: ${{KAFKA_BROKERS}}\n{kafka}stages:\n  s:\n{body}", self.name);
        self.project.write("topology.yaml", text);
    }

    /// Adds the `admin` section, until the next [`Stage::rewrite`].
    pub fn set_admin(&self, section: &str) {
        self.project.append(&format!("admin: {section}\n"));
    }

    pub fn send(&self, records: impl IntoIterator<Item = impl std::borrow::Borrow<Record>>) {
        self.kafka.send(&self.input, records);
    }

    /// Sends each number as a JSON value, and as its key.
    pub fn send_numbers(&self, numbers: impl IntoIterator<Item = u32>) {
        self.send(numbers.into_iter().map(|number| Record::new(number.to_string(), number.to_string())));
    }

    /// Sends each number as a JSON value, all under one key.
    pub fn send_under(&self, key: &str, numbers: impl IntoIterator<Item = u32>) {
        self.send(numbers.into_iter().map(|number| Record::new(key, number.to_string())));
    }

    #[track_caller]
    pub fn drain(&self) -> Finished {
        self.project.run("run topology.yaml --drain --create-topics")
    }

    /// Takes the place of an instance that was killed, without waiting for its session to end.
    #[track_caller]
    pub fn drain_as(&self, instance: &str) -> Finished {
        self.project.run(&format!("run topology.yaml --drain --create-topics --instance {instance}"))
    }

    /// `offsets reset`, once the last instance has left the group.
    #[track_caller]
    pub fn reset(&self, flags: &str) -> Finished {
        let mut last = None;
        wait_until("the group is empty", || {
            let run = last.insert(self.project.run(&format!("offsets reset topology.yaml --yes {flags}")));
            !run.stderr.contains("has live members")
        });
        last.unwrap()
    }

    pub fn start(&self, instance: &str) -> Instance {
        self.project.start(&format!("run topology.yaml --create-topics --instance {instance}"))
    }

    /// Where that instance keeps its state.
    pub fn data_folder(&self, instance: &str) -> PathBuf {
        self.project.path().join(format!(".data/onceflow/{}/@{instance}", self.group))
    }

    /// Counted from 1.
    pub fn tier(&self, number: u32) -> String {
        format!("{}.{}.retry.{number}", self.input, self.group)
    }

    pub fn changelog(&self) -> String {
        format!("{}.{}.changelog", self.input, self.group)
    }

    pub fn progress(&self) -> Progress {
        self.kafka.progress(&self.group, &self.input)
    }

    pub fn outputs(&self) -> Vec<Record> {
        self.kafka.read_all(&self.output)
    }

    pub fn output_numbers(&self) -> Vec<u32> {
        self.outputs().iter().map(|record| record.text().parse().unwrap()).collect()
    }

    pub fn dead_letters(&self) -> Vec<Record> {
        self.kafka.read_all(&self.letters)
    }

    pub fn committed(&self) -> Vec<Option<i64>> {
        self.kafka.committed(&self.group, &self.input)
    }
}
