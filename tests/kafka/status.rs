//! `onceflow status`, mostly with every instance down.

use serde_json::{Value, json};

use crate::support::{Kafka, Record, Service, Stage, now, wait_until};

const HOUR_MS: i64 = 3600 * 1000;

#[track_caller]
fn text(stage: &Stage<'_>, flags: &str) -> String {
    stage.project.run(&format!("status topology.yaml {flags}")).succeeded().stdout
}

#[track_caller]
fn status(stage: &Stage<'_>, flags: &str) -> Value {
    serde_json::from_str(&text(stage, &format!("--json {flags}"))).unwrap()
}

/// Asserts that `found` has each field of `expected`.
#[track_caller]
fn assert_has(found: &Value, expected: Value) {
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(&found[name], value, "{name} of {found:#}");
    }
}

#[track_caller]
fn assert_says(printed: &str, phrases: &[&str]) {
    let words = Vec::from_iter(printed.split_whitespace()).join(" ");
    phrases.iter().for_each(|phrase| assert!(words.contains(phrase), "`{phrase}` is not in:\n{printed}"));
}

#[test]
fn a_stage_that_has_never_run_shows_its_missing_topics_and_all_that_it_would_read() {
    let stage = Stage::new(Kafka::shared(), 2, "");
    let old = Record::keyless("1").with_timestamp(now() - 2 * HOUR_MS);
    stage.send(vec![old.clone().in_partition(0); 250].into_iter().chain([old.in_partition(1)]));
    let first = format!("{}/0 250 2h", stage.input);
    let phrases = ["has never run", "has 0 members", &first, "never", "total 251", "do not exist", &stage.output];
    assert_says(&text(&stage, ""), &phrases);

    stage.rewrite("", "from: {topic: '${IN}', start: latest}");
    assert_has(&status(&stage, "")["partitions"][0], json!({"offset": 250, "lag": 0}));
    stage.rewrite("", "from: nowhere");
    assert_says(&text(&stage, ""), &["do not exist: nowhere", "topics apply"]);
    assert_says(&text(&stage, "--key k"), &["nowhere: none of its records", "do not exist"]);
}

#[test]
fn markers_and_aborted_records_are_no_lag() {
    let stage = Stage::simple("");
    let ends_at = |end| wait_until("the marker is written", || stage.kafka.end_offsets(&stage.input) == [end]);
    stage.kafka.transaction().send(&stage.input, [Record::keyless("1")]).commit();
    ends_at(2);
    stage.drain().succeeded();
    stage.kafka.transaction().send(&stage.input, vec![Record::keyless("-1"); 300]).abort();
    ends_at(303);
    let idle = status(&stage, "");
    assert_has(&idle, json!({"hasRun": true, "problems": [], "paused": null}));
    assert_has(&idle["partitions"][0], json!({"offset": 2, "lag": 0, "ageMs": null, "catchUpMs": 0, "blocked": null}));

    stage.kafka.transaction().send(&stage.input, [Record::keyless("2").with_timestamp(now() - HOUR_MS)]).commit();
    ends_at(305);
    let behind = &status(&stage, "")["partitions"][0];
    assert_has(behind, json!({"lag": 1, "neverCatchesUp": true, "catchUpMs": null, "retentionAtRisk": false}));
    assert!((HOUR_MS..2 * HOUR_MS).contains(&behind["ageMs"].as_i64().unwrap()), "{behind}");
}

#[test]
fn retention_is_at_risk_near_its_end_and_once_it_has_taken_records() {
    let stage = Stage::simple("");
    stage.kafka.set_config(&stage.input, &[("retention.ms", &(10 * HOUR_MS).to_string())]);
    stage.drain().succeeded();
    stage.send([9, 1, 1].map(|hours| Record::keyless("1").with_timestamp(now() - hours * HOUR_MS)));
    assert_says(&text(&stage, ""), &["AT RISK", "may delete the oldest unread record", "in 5"]);

    stage.kafka.delete_records(&stage.input, 0, 2);
    assert_says(&text(&stage, ""), &["AT RISK", &format!("offsets 0 to 1 of {}/0 were deleted", stage.input)]);
    stage.reset("--to earliest").succeeded();
    stage.drain().succeeded();
    assert_has(
        &status(&stage, "")["partitions"][0],
        json!({"offset": 3, "deletedUnread": 0, "retentionAtRisk": false}),
    );
}

#[test]
fn open_transactions_are_named_and_never_waited_for() {
    let stage = Stage::simple("");
    stage.send_numbers([0]);
    stage.drain().succeeded();
    let mut open =
        stage.kafka.transaction().send(&stage.input, [Record::new("k", "1").with_timestamp(now() - HOUR_MS)]);
    // What an instance that crashed would leave.
    for topic in
        [&stage.letters, &format!("{}.control", stage.name), &format!("{}.{}.replay", stage.input, stage.group)]
    {
        open = open.send(topic, [Record::new("k", "1")]);
    }
    stage.send_numbers([2, 3]);

    let blocked = status(&stage, "");
    assert_has(&blocked, json!({"problems": []}));
    assert_has(&blocked["partitions"][0], json!({"lag": 3, "waitingReplays": 0, "openLetters": 0}));
    assert_has(&blocked["partitions"][0]["blocked"], json!({"offset": 1, "hidden": 3}));
    assert!(blocked["partitions"][0]["ageMs"].as_i64() >= Some(HOUR_MS));
    assert_says(&text(&stage, "--key 2"), &["an open transaction hides", "from offset 1"]);

    let watching = stage.project.start("status topology.yaml --watch");
    watching.wait_for_log("at offset 1 for", 1);
    open.abort();
    wait_until("it shows the two records that were hidden", || {
        let log = watching.log();
        let last = log.rsplit("\n\n").nth(1).unwrap_or_default();
        !last.contains("transaction")
            && last.split_whitespace().skip_while(|word| !word.ends_with("/0")).nth(1) == Some("2")
    });
}

#[test]
fn a_pause_and_the_members_are_shown_as_text() {
    let stage = Stage::simple("");
    let instance = stage.start("a");
    instance.wait_for_log("task started", 1);
    assert_says(&text(&stage, ""), &["is running", &format!("has 1 member: {}.a.0", stage.group)]);
    stage.project.run("pause topology.yaml --reason \x1b[2Jdeploy").succeeded();
    assert_says(&text(&stage, ""), &["has been paused for", r"\u001b[2Jdeploy"]);
}

#[test]
fn a_key_is_found_wherever_it_waits() {
    let service = Service::new(|call| [503, 200, 200, 400, 200, 400][call.id as usize]);
    let policy = "on_error: {attempts: 1, retry: [1h], breaker: off, dead_letter: {then: hold_key}}";
    let stage = Stage::new(Kafka::shared(), 2, &format!("{}\n{policy}", service.steps("value")));
    let keys = ["slow", "slow", "slow", "dead", "dead", "again"];
    stage.send(keys.iter().zip(0..).map(|(key, number)| Record::new(key, format!("{number}")).in_partition(0)));
    let (mut instance, progress) = (stage.start("a"), stage.progress());
    wait_until("all have been read", || progress.total() == 6);
    assert!(instance.terminate().success());
    stage.project.run("dlt replay topology.yaml --key again --reason fixed --yes").succeeded();
    stage.send(
        [Record::new("other", "1"), Record::new("new", "1"), Record::new("new", "2")].map(|it| it.in_partition(1)),
    );

    let counts =
        json!({"lag": 0, "waitingRetries": 1, "waitingReplays": 1, "heldKeys": 3, "heldRecords": 3, "openLetters": 1});
    assert_has(&status(&stage, "")["partitions"][0], counts);
    let retry = format!("retry: offset 0 in {}/0, due in 5", stage.tier(1));
    assert_says(&text(&stage, "--key slow"), &[&retry, "held: 2 records", "behind the retry of offset 0"]);
    let letter = format!("dead letter: {}/0@", stage.letters);
    assert_says(&text(&stage, "--key dead"), &["held: 1 record", "behind the dead letter of offset 3", &letter, "400"]);
    let again = text(&stage, "--key again");
    assert!(again.contains("replay: offset 5 in") && !again.contains("dead letter:"), "{again}");
    let unread =
        json!([{"place": "unread", "topic": stage.input, "partition": 1, "count": 2, "offset": 1, "ahead": 1}]);
    assert_has(&status(&stage, "--key new"), json!({"found": unread}));
    assert_says(&text(&stage, "--key \x1b[2J"), &["nowhere", r"\u001b[2J"]);
}

#[test]
fn a_key_is_placed_as_producers_place_it_and_typed_in_its_format() {
    let stage = Stage::new(Kafka::shared(), 6, "from: {topic: '${IN}', key_format: json}");
    stage.send([Record::new(r#"{"id":7}"#, "1"), Record::new(r#"{"id":8}"#, "1")]);
    let report = status(&stage, r#"--key {"id":7}"#);
    let [sighting] = &report["found"].as_array().unwrap()[..] else { panic!("{report}") };
    assert_eq!((&sighting["partition"], &sighting["count"]), (&report["belongsIn"][&stage.input], &json!(1)));
}
