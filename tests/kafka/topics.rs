//! Topics that are created again, grow, expire or compress very well, and brokers that are old or behind.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::postgres::Postgres;
use crate::support::{BrokerProxy, Instance, Kafka, Record, Service, Stage, now, wait_until};

const COMPACT: [(&str, &str); 1] = [("cleanup.policy", "compact")];
const DAY_MS: i64 = 24 * 3600 * 1000;

/// A stage that writes the row of each input's key, and the topic of that table.
fn with_table(partitions: i32) -> (Stage<'static>, String) {
    let stage = Stage::simple("steps: [lookup: {table: rows, into: row, missing: null}, map: '[row]']");
    let table = format!("{}.rows", stage.name);
    stage.kafka.create_topic(&table, partitions, &COMPACT);
    stage.project.append(&format!("tables: {{rows: {table}}}\n"));
    (stage, table)
}

fn rows_found(stage: &Stage<'_>) -> Value {
    stage.outputs().iter().map(|row| row.json()[0].take()).collect()
}

fn through<'k>(proxy: &BrokerProxy, stage: Stage<'k>) -> Stage<'k> {
    Stage { project: stage.project.with_env("KAFKA_BROKERS", &proxy.brokers), ..stage }
}

/// So that the instance never sees the topic missing, or shorter than its position.
fn recreate_behind(
    instance: &mut Instance,
    kafka: &Kafka,
    (topic, configs): (&str, &[(&str, &str)]),
    records: Vec<Record>,
) {
    instance.freeze();
    kafka.delete_topic(topic);
    kafka.create_topic(topic, 1, configs);
    kafka.send(topic, records);
    instance.thaw();
}

fn numbers(numbers: std::ops::Range<u32>) -> Vec<Record> {
    numbers.map(|number| Record::new(number.to_string(), number.to_string())).collect()
}

#[test]
fn nothing_of_a_source_that_was_created_again_commits_under_the_old_offsets() {
    let stage = Stage::simple("");
    stage.send_numbers(0..100);
    let mut instance = stage.start("a");
    stage.progress().wait_until_settled(100);
    recreate_behind(&mut instance, stage.kafka, (&stage.input, &[]), numbers(1000..2000));
    assert_eq!(instance.wait().code(), Some(1));
    assert_eq!(stage.output_numbers(), Vec::from_iter(0..100));
    assert!(instance.log().contains("deleted and created again"));
}

#[test]
fn nothing_of_a_replay_topic_that_was_created_again_is_read_from_the_old_position() {
    let stage = Stage::simple("");
    let mut instance = stage.start("a");
    wait_until("the start is committed", || stage.committed() == [Some(0)]);
    let replays = format!("{}.{}.replay", stage.input, stage.group);
    recreate_behind(&mut instance, stage.kafka, (&replays, &[]), numbers(0..3));
    wait_until("it has stopped or read on", || {
        !instance.is_running() || stage.kafka.end_offsets(&stage.letters) != [0]
    });
    assert_eq!(stage.dead_letters().len(), 0);
    assert!(instance.log().contains("was deleted, and with it any replays"));
}

#[test]
fn a_table_that_was_created_again_is_never_mixed_with_the_old_one() {
    let (stage, table) = with_table(1);
    stage.kafka.send(&table, numbers(0..2));
    let mut instance = stage.start("a");
    instance.wait_for_log("task started", 1);
    recreate_behind(&mut instance, stage.kafka, (&table, &COMPACT), numbers(10..14));
    let (progress, mut sent) = (stage.progress(), 0);
    wait_until("a row of the new topic is found", || {
        stage.send_numbers([13, 10, 0]);
        sent += 3;
        progress.wait_until_settled(sent);
        rows_found(&stage)[sent as usize - 3] == 13
    });
    assert_eq!(rows_found(&stage).as_array().unwrap()[sent as usize - 3..], [json!(13), json!(10), Value::Null]);
}

#[test]
fn a_key_in_two_partitions_of_a_table_has_its_newest_row() {
    let (stage, table) = with_table(2);
    let write = |record: Record, partition, age_ms| record.in_partition(partition).with_timestamp(now() - age_ms);
    // Whichever partition is read first, it has the newer record for two of the keys.
    for (key, old, new) in [(0, 0, 1), (1, 1, 0)] {
        let (kept, deleted) = (key.to_string(), (key + 2).to_string());
        let older = [&kept, &deleted].map(|key| write(Record::new(key, "1"), old, 60_000));
        let newer = [Record::new(kept, "2"), Record::tombstone(deleted)].map(|record| write(record, new, 0));
        stage.kafka.send(&table, older.into_iter().chain(newer));
    }
    stage.send_numbers(0..4);
    stage.drain().succeeded();
    assert_eq!(rows_found(&stage), json!([2, 2, null, null]));
}

#[test]
fn a_broker_that_has_not_heard_of_a_table_yet_is_asked_again() {
    let ((stage, table), proxy) = (with_table(1), BrokerProxy::new(Kafka::shared()));
    let stage = through(&proxy, stage);
    stage.kafka.send(&table, numbers(7..8));
    let mut instance = stage.start("a");
    instance.wait_for_log("task started", 1);

    // The worker's own look comes every 10 s, and the instance's every 15 s.
    wait_until("the worker has been told so", || {
        proxy.forget(&table, 1);
        wait_until("it has asked", || proxy.has_caught_up() || !instance.is_running());
        stage.send_numbers([7]);
        wait_until("it has read on", || {
            !instance.is_running() || stage.committed()[0] == stage.kafka.end_offsets(&stage.input).pop()
        });
        assert!(instance.is_running());
        instance.log().contains("cannot find where the tables end")
    });
    assert!(instance.terminate().success());
    assert_eq!(rows_found(&stage)[0], 7);

    proxy.forget(&table, 2);
    stage.project.run("run topology.yaml --drain").succeeded();
    assert!(proxy.has_caught_up());
}

#[test]
fn a_drain_outlasts_a_stale_answer_about_its_table() {
    let ((stage, table), proxy) = (with_table(1), BrokerProxy::new(Kafka::shared()));
    let stage = through(&proxy, stage);
    stage.kafka.send(&table, numbers(7..8));
    let open = stage.kafka.transaction().send(&stage.input, numbers(7..8));
    let mut drain = stage.project.start("run topology.yaml --drain --create-topics");
    wait_until("the task has committed its start", || stage.committed() == [Some(0)]);

    // The drain looks at the topics once more as it ends. The worker's own look may take one of these answers.
    proxy.forget(&table, 2);
    open.commit();
    assert!(drain.wait().success(), "{}", drain.log());
    assert!(proxy.has_caught_up());
    assert_eq!(rows_found(&stage), json!([7]));
}

#[test]
fn without_topic_ids_each_source_has_its_own_marks_and_idempotency_keys() {
    let (service, proxy) = (Service::new(|_| 200), BrokerProxy::new(Kafka::shared()));
    proxy.set_topic_ids(false);
    let (stage, database) = (through(&proxy, Stage::simple("")), Postgres::shared().database());
    let other = stage.kafka.topic("other", 1);
    let book =
        "[{postgres: {once: true, statements: [{sql: 'INSERT INTO booked VALUES ($1)', params: [value]}]}}, {http";
    let steps = service.steps("value").replace("[{http", book);
    stage.rewrite("", &format!("from: {{topics: ['${{IN}}', {other}]}}\n{steps}"));
    database.run("CREATE TABLE booked (id bigint)");
    database.declare_in(&stage.project);
    stage.project.run("database apply topology.yaml").succeeded();
    stage.send_numbers(0..3);
    stage.kafka.send(&other, numbers(3..6));
    let booked_and_keys = || {
        let keys = BTreeSet::from_iter(service.calls().into_iter().map(|call| call.idempotency_key));
        (database.number("SELECT count(*) FROM booked"), keys.len())
    };
    stage.drain().succeeded();
    assert_eq!((stage.outputs().len(), booked_and_keys()), (6, (6, 6)));

    // The brokers are upgraded, and records that come again keep their keys.
    proxy.set_topic_ids(true);
    stage.reset("--to earliest").succeeded();
    stage.drain().succeeded();
    assert_eq!(
        (BTreeSet::from_iter(service.calls().into_iter().map(|it| it.idempotency_key)).len(), stage.outputs().len()),
        (6, 12)
    );
}

/// A stage whose source keeps records for ever, and has one of ten days ago and one of today.
fn with_old_backlog() -> Stage<'static> {
    let stage = Stage::simple("");
    stage.kafka.set_config(&stage.input, &[("retention.ms", "-1")]);
    stage.send([10, 0].map(|days| Record::new("k", days.to_string()).with_timestamp(now() - days * DAY_MS)));
    stage
}

#[test]
fn a_target_that_we_create_keeps_records_as_long_as_its_source() {
    let stage = with_old_backlog();
    stage.drain().succeeded();
    assert_eq!(stage.output_numbers(), [10, 0]);
    assert_eq!(stage.kafka.setting(&stage.output, "retention.ms"), "-1");
}

#[test]
fn a_backlog_that_its_target_would_delete_at_once_is_refused() {
    let stage = with_old_backlog();
    stage.kafka.create_topic(&stage.output, 1, &[]);
    let fix = format!("retention.ms=-1 on {}", stage.output);
    stage.drain().exited_with(1).saying(&fix);
    assert!(stage.project.run("check topology.yaml --cluster").exited_with(1).stdout.contains(&fix));
    assert_eq!(stage.outputs().len(), 0);

    // A target that stamps records itself keeps them from then.
    stage.kafka.set_config(&stage.output, &[("message.timestamp.type", "LogAppendTime")]);
    stage.project.run("check topology.yaml --cluster").succeeded();
    stage.kafka.set_config(&stage.output, &[("message.timestamp.type", "CreateTime")]);
    stage.reset("--to 1h").succeeded();
    stage.drain().succeeded();
    assert_eq!(stage.output_numbers(), [0]);
}

fn send_zstd(stage: &Stage<'_>, batch_bytes: &str, records: usize, record_bytes: usize) {
    let batches = [("batch.size", batch_bytes), ("message.max.bytes", "1000000000"), ("linger.ms", "60000")];
    let writer = stage.kafka.writer(&[&batches[..], &[("compression.type", "zstd")]].concat());
    writer.send(&stage.input, std::iter::repeat_n(&Record::new("k", vec![b'0'; record_bytes]), records));
}

const DROP_BYTES: &str = "from: {topic: '${IN}', format: bytes}\nsteps: [filter: key == 'other']";

#[test]
fn a_backlog_that_compresses_very_well_is_unpacked_a_little_at_a_time() {
    let stage = Stage::simple(DROP_BYTES);
    send_zstd(&stage, "1000000", 800, 900_000);
    let instance = stage.start("a");
    stage.progress().wait_until_settled(800);
    assert!(instance.peak_rss_bytes() < 350 << 20, "{} MiB", instance.peak_rss_bytes() >> 20);
}

#[test]
fn a_zstd_batch_is_read_up_to_the_limit_and_named_beyond_it() {
    let stage = Stage::simple("");
    send_zstd(&stage, "200000000", 120, 1_000_000);
    stage.rewrite("consumer: {receive.message.max.bytes: 100000000}", DROP_BYTES);
    let place = format!("cannot unpack the batch at offset 0 of {}/0", stage.input);
    stage.drain().exited_with(1).saying(&place).saying("receive.message.max.bytes");
    stage.rewrite("", DROP_BYTES);
    stage.drain().succeeded();
    assert_eq!(stage.committed(), [Some(120)]);
}

#[test]
fn the_marks_of_letters_that_retention_has_deleted_are_deleted_too() {
    let stage = Stage::simple("steps: [require: value < 0]");
    let marks = || {
        let mut keys = BTreeSet::new();
        for record in stage.kafka.read_all(&format!("{}.control", stage.name)) {
            let key = record.key_text().to_owned();
            _ = if record.value.is_some() && key.starts_with("closed/") { keys.insert(key) } else { keys.remove(&key) };
        }
        keys.len()
    };
    let discard =
        |key: u32| stage.project.run(&format!("dlt discard topology.yaml --key {key} --reason r --yes")).succeeded();
    stage.send_numbers(0..6);
    stage.drain().succeeded();
    _ = [0, 2, 4].map(discard);
    assert_eq!(marks(), 3);

    stage.kafka.delete_records(&stage.letters, 0, stage.dead_letters()[3].offset.unwrap());
    discard(5);
    assert_eq!(marks(), 2);
    assert!(stage.project.run("dlt list topology.yaml").succeeded().stdout.contains("1 open"));
}
