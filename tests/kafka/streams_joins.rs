//! Inner, left and outer joins, beside those that a real Kafka Streams program from `tests/java` gives for the same input.

use crate::support::java::JavaProgram;
use crate::support::{Kafka, Project, Record, now, unique, wait_until};

const PARTITIONS: i32 = 2;
const EVENTS: i64 = 2000;
const KINDS: [&str; 3] = ["inner", "left", "outer"];

#[test]
fn joins_equal_those_of_kafka_streams() {
    let (kafka, name) = (Kafka::shared(), unique("joins"));
    let (topics, sides) = (["left", "right"].map(|stem| kafka.topic(stem, PARTITIONS)), numbers());
    topics.iter().zip(&sides).for_each(|(topic, records)| kafka.send(topic, records));
    let [left, right] = &topics;
    KINDS.iter().for_each(|kind| kafka.create_topic(&format!("{left}.{kind}"), 1, &[]));
    let mut streams = JavaProgram::start("onceflow.joins.Main", &[&kafka.brokers, left, right]);
    Project::new(kafka, &topology(&name, left, right)).run("run topology.yaml --drain --create-topics").succeeded();
    let progress = topics.each_ref().map(|topic| kafka.progress(left, topic));
    wait_until("Kafka Streams has committed every record", || {
        streams.assert_running();
        progress.iter().zip(&sides).all(|(progress, records)| progress.total() == records.len() as u64)
    });
    streams.stop();

    let mut fewer = EVENTS as usize / 10;
    for kind in KINDS {
        let [ours, theirs] = [&name, left].map(|stem| results(kafka, &format!("{stem}.{kind}")));
        assert!(theirs.len() > fewer, "the {kind} join of Kafka Streams has only {} results", theirs.len());
        let difference = ours.iter().zip(&theirs).find(|(ours, theirs)| ours != theirs);
        assert_eq!((difference, ours.len()), (None, theirs.len()), "{kind}");
        fewer = theirs.len();
    }
}

/// The interval is as in the Java program.
fn topology(name: &str, left: &str, right: &str) -> String {
    let forms = ["drop".to_owned(), "null".to_owned(), format!("null, unmatched: {name}.outer")];
    let stages = KINDS.iter().zip(forms).map(|(kind, missing)| {
        let join = format!("join: {{with: {right}, into: other, before: 2s, after: 5s, missing: {missing}}}");
        format!("  {kind}: {{from: {left}, steps: [{join}, map: '[value, other]'], to: {name}.{kind}}}\n")
    });
    format!("name: {name}\nkafka:\n  brokers: ${{KAFKA_BROKERS}}\nstages:\n{}", String::from_iter(stages))
}

/// Both sides are in the order of their timestamps. The last records of each partition end every other's interval.
fn numbers() -> [Vec<Record>; 2] {
    let (mut random, mut sides, start) = (fastrand::Rng::with_seed(1), [Vec::new(), Vec::new()], now() - 7_200_000);
    let mut seconds = 0;
    for id in 0..EVENTS {
        // Many lie on an end of another's interval, or a millisecond to either side.
        seconds += i64::from(id % 2 == 0);
        let (key, at) = (random.i32(0..8), start + 1000 * seconds + random.i64(0..2));
        let record = Record::new(format!("key-{key}"), id.to_string()).with_timestamp(at);
        sides[random.usize(..2)].push(record.in_partition(key % PARTITIONS));
    }
    for (side, records) in (0..).zip(&mut sides) {
        records.sort_by_key(|record| record.timestamp);
        let closer = Record::new("closer", "0").with_timestamp(start + 3_600_000 + side);
        records.extend((0..PARTITIONS).map(|partition| closer.clone().in_partition(partition)));
    }
    sides
}

/// An unmatched record of the right side is written as it is.
fn results(kafka: &Kafka, topic: &str) -> Vec<(String, String)> {
    let records = kafka.read_all(topic).into_iter().filter(|record| record.key_text() != "closer");
    let mut results = Vec::from_iter(records.map(|record| (record.key_text().to_owned(), record.text().to_owned())));
    results.sort();
    results
}
