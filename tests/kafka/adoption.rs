//! Dead letters that real Spring Kafka and Kafka Streams programs left, from `tests/java`.

use serde_json::Value;

use crate::support::java::JavaProgram;
use crate::support::{Kafka, Record, Stage, wait_until};

const PARTITIONS: i32 = 3;
const SENT: u64 = 13;
/// The programs decline multiples of three, and cannot read the last.
const FAILED: [&str; 5] = ["3", "6", "9", "12", "a dozen"];

const TAKING_OVER: &str = "from: {topic: '${IN}', format: text, start: committed}
group: ${IN}
steps:
  - headers:
      read-from: string(meta.partition)
to: {topic: '${OUT}', format: text}";

#[test]
fn letters_of_spring_and_streams_are_listed_shown_and_replayed_once() {
    let kafka = Kafka::shared();
    let stages = [(); 3].map(|()| Stage::new(kafka, PARTITIONS, TAKING_OVER));
    let [recovered, retried, streamed] = &stages;
    kafka.create_topic(&format!("{}-retry", retried.input), PARTITIONS, &[]);
    // Where a dead letter lies says nothing of where its record was.
    for (stage, partitions) in stages.iter().zip([PARTITIONS, 1, 2]) {
        kafka.create_topic(&their_letters(stage), partitions, &[]);
        stage.send(payments());
    }
    run_their_programs(kafka, &stages);

    adopt(recovered, "spring");
    adopt(retried, "spring");
    adopt(streamed, "streams");
}

/// None is in a partition because of its key.
fn payments() -> impl Iterator<Item = Record> {
    let values = (1..SENT).map(|cents| cents.to_string()).chain(["a dozen".to_owned()]);
    values.zip(0..).map(|(value, number)| {
        Record::new("ann", value).with_header("tenant", "north").in_partition(number / 2 % PARTITIONS)
    })
}

fn their_letters(stage: &Stage<'_>) -> String {
    format!("{}-dlt", stage.input)
}

/// Until they have read everything and left their groups.
fn run_their_programs(kafka: &Kafka, stages: &[Stage<'_>; 3]) {
    let [recovered, retried, streamed] = stages.each_ref().map(|stage| stage.input.as_str());
    let mut programs = JavaProgram::start("onceflow.adoption.Main", &[&kafka.brokers, recovered, retried, streamed]);
    for stage in stages {
        let progress = kafka.progress(&stage.input, &stage.input);
        wait_until("the program has failed its records and read the rest", || {
            programs.assert_running();
            progress.total() == SENT && kafka.read_all(&their_letters(stage)).len() >= FAILED.len()
        });
    }
    programs.stop();
}

fn adopt(stage: &Stage<'_>, kind: &str) {
    stage.drain().succeeded();
    assert!(stage.outputs().is_empty(), "it goes on where the program stopped");
    let dlt = |command: &str, flags: &str| -> Value {
        let line = format!("dlt {command} topology.yaml --topic {} --json {flags}", their_letters(stage));
        serde_json::from_str(&stage.project.run(&line).succeeded().stdout).unwrap()
    };
    let summary = dlt("list", "--adopt");
    assert_eq!(summary["open"], FAILED.len(), "{summary:#}");
    assert!(summary["causes"].as_array().unwrap().iter().all(|cause| cause["kind"] == kind), "{summary:#}");
    assert_eq!(dlt("show", "--adopt --where value=='6'")["topic"], stage.input);

    for (flags, count) in [("", 0), ("--adopt", FAILED.len()), ("--adopt", 0)] {
        assert_eq!(dlt("replay", &format!("--yes {flags}"))["letters"], count);
    }
    stage.drain().succeeded();
    let seen = |record: &Record, partition: String| {
        (record.text().to_owned(), record.key.clone(), record.header("tenant").map(str::to_owned), partition)
    };
    let failed = payments().filter(|payment| FAILED.contains(&payment.text()));
    let mut expected = Vec::from_iter(failed.map(|payment| seen(&payment, payment.partition.unwrap().to_string())));
    let outputs = stage.outputs();
    let mut found = Vec::from_iter(outputs.iter().map(|it| seen(it, it.header("read-from").unwrap().to_owned())));
    expected.sort();
    found.sort();
    assert_eq!(found, expected);
    assert!(outputs.iter().all(|output| output.headers.len() == 2), "their error headers stay behind: {outputs:?}");
}
