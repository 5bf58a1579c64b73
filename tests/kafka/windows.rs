//! `aggregate` on real Kafka.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::support::{Admin, Kafka, Record, Stage, noise, wait_until};

const PARTITIONS: i32 = 2;

fn counting(settings: &str) -> String {
    format!(
        "steps:
  - aggregate:
      time: timestampMillis(value.at)
      {settings}
      fields: {{n: count(), cents: sum(value.cents)}}
  - set: {{start: int(window.start) * 1000 + window.start.getMilliseconds()}}"
    )
}

fn event(key: &str, at: i64, cents: i64) -> Record {
    Record::new(key, json!({"at": at, "cents": cents}).to_string())
}

#[test]
fn final_windows_equal_the_recount_through_kills_and_a_lost_data_folder() {
    const ROUNDS: i64 = 6;
    const BATCH: i64 = 2500;
    let body = counting("window: {hopping: {size: 1s, every: 500ms}}\n      grace: 300ms");
    let stage = Stage::new(Kafka::shared(), PARTITIONS, &format!("{body}\ncommit: {{max_records: 300}}"));
    let (progress, mut random, mut recount) = (stage.progress(), fastrand::Rng::with_seed(8), BTreeMap::new());
    for round in 0..ROUNDS {
        let mut instance = stage.start("a");
        let events = (round * BATCH..(round + 1) * BATCH).map(|now| {
            let (key, at, cents) =
                (format!("k{}", random.u8(..50)), 1000 + now - random.i64(0..300), random.i64(1..999));
            for start in [at / 500 * 500 - 500, at / 500 * 500] {
                let (n, sum) = recount.entry((key.clone(), start)).or_insert((0, 0));
                (*n, *sum) = (*n + 1, *sum + cents);
            }
            event(&key, at, cents)
        });
        stage.send(Vec::from_iter(events));
        wait_until("it is at work on these", || progress.total() > (round * BATCH) as u64);
        instance.kill9();
        if round % 3 == 2 {
            std::fs::remove_dir_all(stage.data_folder("a")).unwrap();
        }
    }
    stage.send((0..PARTITIONS).map(|number| event("end", 99_000, 0).in_partition(number)));
    stage.drain_as("a").succeeded();

    let result = |output: &Record| {
        let number = |name: &str| output.json()[name].as_i64().unwrap();
        ((output.key_text().to_owned(), number("start")), (number("n"), number("cents")))
    };
    let mut found = Vec::from_iter(stage.outputs().iter().map(result));
    found.sort_by_key(|((key, _), _)| key.clone());
    assert!(found == Vec::from_iter(recount), "{} windows", found.len());
    assert!(stage.dead_letters().is_empty());
    let state = BTreeMap::from_iter(
        stage.kafka.read_all(&stage.changelog()).into_iter().map(|it| ((it.partition, it.key), it.value)),
    );
    assert_eq!(
        state.values().flatten().count(),
        3 * PARTITIONS as usize,
        "each has its head and the last event's windows"
    );
}

#[test]
fn an_edit_or_a_reset_that_the_windows_cannot_carry_is_refused_and_idle_closes_them() {
    let minutes = counting("window: {tumbling: 1m}\n      grace: 0s");
    let stage = Stage::simple(&minutes);
    stage.send([event("k", 61_000, 5)]);
    stage.drain().succeeded();
    let status = stage.project.run("status topology.yaml").succeeded().stdout;
    assert!(status.contains("has 1 open window; those up to 1970-01-01T00:01:01Z have closed"), "{status}");
    stage.reset("--to earliest").exited_with(1).saying("late or count twice");

    stage.send([event("k", 62_000, 7)]);
    for edit in [minutes.replace("1m", "2m"), minutes.replace("sum(", "max(")] {
        stage.rewrite("", &edit);
        stage
            .drain()
            .exited_with(1)
            .saying("tumbling 1m, final, cents: sum, n: count")
            .saying("give the stage a new `id`");
    }
    stage.rewrite("", "");
    stage.drain().exited_with(1).saying("this file cannot carry on");

    let idle = counting("window: {tumbling: 1m}\n      grace: 0s\n      idle: 200ms");
    stage.rewrite("", &idle.replace("n: count(), cents: sum(value.cents)", "cents: sum(value.cents), n: count()"));
    let upstream = stage.kafka.transaction().send(&stage.input, [event("k", 63_000, 1)]);
    let mut instance = stage.start("a");
    wait_until("all but the open transaction is read", || stage.committed() == [Some(2)]);
    std::thread::sleep(std::time::Duration::from_secs(1));
    upstream.commit();
    wait_until("the window has closed", || !stage.kafka.read_visible(&stage.output).is_empty());
    let admin = Admin::of(&instance);
    wait_until("the metrics say so", || {
        let text = admin.get("/metrics", &[]).body;
        let has = |name: &str, value| text.lines().any(|line| line.starts_with(name) && line.ends_with(value));
        has("onceflow_closed_windows_total{", " 1.0")
            && has("onceflow_open_windows{", " 0.0")
            && has("onceflow_watermark_timestamp_seconds{", " 120.0")
    });
    assert!(instance.terminate().success());
    assert_eq!(stage.outputs()[0].text(), r#"{"cents":13,"n":3,"start":60000}"#);

    stage.rewrite("", &counting("window: {session: 1s}"));
    stage.send([event("k", 200_000, 1), event("k", 300_000, 1)]);
    stage.drain().succeeded();
    assert_eq!(stage.outputs().len(), 2, "with no window open, any edit goes");
}

#[test]
fn a_result_that_its_topic_refuses_is_one_letter_and_is_replayed_past_the_aggregate() {
    let stage = Stage::simple(
        "steps: [aggregate: {time: timestampMillis(value.at), window: {tumbling: 1s}, grace: 0s, fields: {note: last(value.note)}}]",
    );
    stage.kafka.create_topic(&stage.output, 1, &[("max.message.bytes", "1000")]);
    let notes = [("large", 1, noise(3000)), ("small", 2, "a".into()), ("end", 5000, "b".into())];
    stage.send(notes.each_ref().map(|(key, at, note)| Record::new(key, json!({"at": at, "note": note}).to_string())));
    stage.drain().succeeded();
    assert_eq!(stage.dead_letters()[0].header("x-window"), Some(&*format!("{} 0 1000", stage.group)));

    stage.kafka.set_config(&stage.output, &[("max.message.bytes", "100000")]);
    stage.project.run("dlt replay topology.yaml --yes").succeeded();
    stage.drain().succeeded();
    let outputs = Vec::from_iter(stage.outputs().iter().map(Record::json));
    assert_eq!(outputs, [json!({"note": "a"}), json!({"note": notes[0].2})]);
}

#[test]
fn try_prints_each_window_as_it_closes_and_the_rest_at_the_end() {
    let stage = Stage::simple(&counting("window: {tumbling: 1s}\n      grace: 0s"));
    let input = [1, 2, 1500].map(|at| format!("{}\n", json!({"at": at, "cents": 3}))).concat();
    let printed = stage.project.run_with_stdin("try topology.yaml --key 'k'", input).succeeded().stdout;
    let lines = Vec::from_iter(printed.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    let seen = lines.iter().map(|line| format!("{} {}", line["outcome"].as_str().unwrap(), line["value"]["n"]));
    assert_eq!(
        Vec::from_iter(seen),
        ["aggregated null", "aggregated null", "aggregated null", "delivered 2", "delivered 1"]
    );
}
