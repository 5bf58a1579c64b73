//! Final windows, beside those that a real Kafka Streams program from `tests/java` gives for the same input.

use jiff::Timestamp;

use crate::support::java::JavaProgram;
use crate::support::{Kafka, Project, Record, now, unique, wait_until};

const PARTITIONS: i32 = 2;
const EVENTS: usize = 1500;
const MINUTE_MS: i64 = 60_000;
/// As in the Java program. The hop does not divide the size, so an event is in two windows or in three.
const WINDOWS: [(&str, &str); 3] = [("tumbling", "1m"), ("hopping", "{size: 1m, every: 25s}"), ("session", "10s")];
const SESSION_GAP_MS: i64 = 10_000;

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Window {
    key: String,
    start: Timestamp,
    end: Timestamp,
    count: i64,
    sum: i64,
    min: i64,
    max: i64,
}

#[test]
fn final_windows_equal_those_of_kafka_streams() {
    let kafka = Kafka::shared();
    let (input, name) = (kafka.topic("numbers", PARTITIONS), unique("windows"));
    let records = numbers();
    kafka.send(&input, &records);
    for (kind, _) in WINDOWS {
        kafka.create_topic(&format!("{input}.{kind}"), 1, &[]);
    }
    let mut streams = JavaProgram::start("onceflow.windows.Main", &[&kafka.brokers, &input]);
    Project::new(kafka, &topology(&name, &input)).run("run topology.yaml --drain --create-topics").succeeded();
    let progress = kafka.progress(&input, &input);
    wait_until("Kafka Streams has committed every record", || {
        streams.assert_running();
        progress.total() == records.len() as u64
    });
    streams.stop();

    for (kind, _) in WINDOWS {
        let [ours, theirs] = [&name, &input].map(|stem| windows(kafka, &format!("{stem}.{kind}")));
        let counted = theirs.iter().map(|window| window.count as usize).sum::<usize>();
        let expected = if kind == "hopping" { 2 * EVENTS..=3 * EVENTS } else { EVENTS..=EVENTS };
        assert!(expected.contains(&counted), "the {kind} windows of Kafka Streams count {counted} events");
        for (ours, theirs) in ours.iter().zip(&theirs) {
            assert_eq!(ours, theirs, "{kind}");
        }
        assert_eq!(ours.len(), theirs.len(), "{kind}");
    }
}

fn topology(name: &str, input: &str) -> String {
    let stages = WINDOWS.map(|(kind, size)| {
        format!(
            "  {kind}:
    from: {input}
    steps:
      - aggregate:
          window: {{{kind}: {size}}}
          grace: 5s
          emit: final
          fields: {{count: count(), sum: sum(value), min: min(value), max: max(value)}}
      - set: {{start: window.start, end: window.end}}
    to: {name}.{kind}
"
        )
    });
    format!("name: {name}\nkafka:\n  brokers: ${{KAFKA_BROKERS}}\nstages:\n{}", stages.concat())
}

/// In the order of their timestamps. The last of each partition closes every window but its own.
fn numbers() -> Vec<Record> {
    // Recent, for retention's sake, and at a time when windows of every kind start.
    let start = now() / (5 * MINUTE_MS) * (5 * MINUTE_MS) - 120 * MINUTE_MS;
    let (mut random, mut records) = (fastrand::Rng::with_seed(1), Vec::new());
    for key in 0..10 {
        let mut at = start;
        for _ in 0..EVENTS / 10 {
            let record = Record::new(format!("key-{key}"), random.i64(-1000..1000).to_string());
            records.push(record.with_timestamp(at).in_partition(key % PARTITIONS));
            // Many fall on a window's edge or a session's gap, or a millisecond to either side.
            let steps = [0, 1, 4_999, 5_000, SESSION_GAP_MS - 1, SESSION_GAP_MS, SESSION_GAP_MS + 1];
            let to_edge = 5_000 - at % 5_000;
            at += random.choice([&steps[..], &[to_edge, to_edge - 1, MINUTE_MS]].concat()).unwrap();
        }
    }
    records.sort_by_key(|record| record.timestamp);
    let closer = Record::new("closer", "0").with_timestamp(start + 100 * MINUTE_MS);
    records.extend((0..PARTITIONS).map(|partition| closer.clone().in_partition(partition)));
    records
}

fn windows(kafka: &Kafka, topic: &str) -> Vec<Window> {
    let mut windows = Vec::from_iter(kafka.read_all(topic).iter().map(|record| {
        let value = record.json();
        let [start, end] = ["start", "end"].map(|field| value[field].as_str().unwrap().parse().unwrap());
        let [count, sum, min, max] = ["count", "sum", "min", "max"].map(|field| value[field].as_i64().unwrap());
        Window { key: record.key_text().to_owned(), start, end, count, sum, min, max }
    }));
    windows.sort();
    windows
}
