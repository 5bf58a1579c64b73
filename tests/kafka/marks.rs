//! The marks of a `postgres` step that has no `once`.

use serde_json::json;

use crate::support::postgres::{Database, Postgres};
use crate::support::{Kafka, QUICK, Record, Service, Stage, unique, wait_until};

const COUNTS: &str = "CREATE TABLE counts (name text PRIMARY KEY, n int NOT NULL DEFAULT 0);
    INSERT INTO counts SELECT generate_series(0, 99)";
const COUNTING: &str = "postgres: {statements: {sql: 'UPDATE counts SET n = n + 1 WHERE name = $1', params: key}}";

fn with_counts(stage: &Stage<'_>, body: &str) -> Database {
    let database = Postgres::shared().database();
    database.run(COUNTS);
    stage.rewrite(QUICK, body);
    database.declare_in(&stage.project);
    database
}

fn total(database: &Database) -> i64 {
    database.number("SELECT sum(n) FROM counts")
}

fn marked_offsets(database: &Database) -> Vec<String> {
    database.rows("SELECT split_part(id, '@', 2) FROM onceflow_marks WHERE id LIKE '%@%' ORDER BY 1")
}

/// An instance that stops waits only so long for its last pruning.
#[track_caller]
fn prune_to(stage: &Stage<'_>, database: &Database, offsets: &[&str]) {
    let mut instance = stage.start("a");
    wait_until("the marks are pruned", || marked_offsets(database) == offsets);
    instance.wait_for_log("task started", 1);
    assert!(instance.terminate().success());
    assert_eq!(marked_offsets(database), offsets);
}

#[test]
fn a_write_takes_effect_once_through_kills_and_again_after_a_reset() {
    const RECORDS: i64 = 4000;
    let stage = Stage::new(Kafka::shared(), 2, "");
    // Many records have one event id, and each counts.
    let body = format!("from: {{topic: '${{IN}}', event_id: key}}\non_error: {{attempts: 100}}\nsteps: [{COUNTING}]");
    let database = with_counts(&stage, &body);
    stage.send((0..RECORDS).map(|number| Record::new((number % 100).to_string(), "1")));
    let session = database.session();
    for round in 1..=3 {
        let mut instance = stage.start("a");
        wait_until("it has got further", || session.number("SELECT sum(n) FROM counts") >= round * RECORDS / 4);
        instance.kill9();
    }
    stage.drain_as("a").succeeded();
    assert_eq!((total(&database), stage.outputs().len() as i64), (RECORDS, RECORDS));
    prune_to(&stage, &database, &[]);

    stage.reset("--to earliest").succeeded();
    stage.drain_as("a").succeeded();
    assert_eq!(total(&database), 2 * RECORDS);
}

#[test]
fn steps_behind_a_repartition_topic_know_a_record_that_a_reset_has_them_read_again() {
    let (stage, service) = (Stage::simple(""), Service::new(|call| if call.id == 9 { 400 } else { 200 }));
    let once =
        r#"postgres: {id: once, once: true, statements: {sql: "UPDATE counts SET n = n + 1 WHERE name = '99'"}}"#;
    let before = format!("[key: string(value), dedupe: {{id: value, for: 1h}}, {COUNTING}, {once}, ");
    let database = with_counts(&stage, &service.steps("value").replacen('[', &before, 1));
    let counts = || database.rows("SELECT name, n FROM counts WHERE n > 0 ORDER BY 1");
    stage.send_numbers([1, 2, 1, 9]);
    stage.drain().succeeded();
    assert_eq!(counts(), ["1|1", "2|1", "9|1", "99|3"]);

    let plan = stage.reset("--to earliest").succeeded().stdout;
    for phrase in ["same idempotency keys", "`dedupe` lets", "take effect again", "discards 1 open dead letter"] {
        assert!(plan.contains(phrase), "{plan}");
    }
    stage.drain().succeeded();
    assert_eq!(stage.output_numbers(), [1, 2, 1, 2]);
    assert_eq!(counts(), ["1|2", "2|2", "9|2", "99|3"]);
    let keys = Vec::from_iter(service.calls().into_iter().filter(|call| call.id == 2).map(|call| call.idempotency_key));
    assert!(keys.len() == 2 && keys[0] == keys[1], "{keys:?}");
}

#[test]
fn marks_stay_for_a_retry_a_held_record_and_a_dead_letter() {
    let (stage, service) = (Stage::simple(""), Service::new(|call| [200, 400, 200, 200, 503, 200][call.id as usize]));
    let policy = "on_error: {attempts: 1, retry: [1h], breaker: off, dead_letter: {then: hold_key}}";
    let steps = service.steps("value").replacen('[', &format!("[{COUNTING}, "), 1);
    let database = with_counts(&stage, &format!("{policy}\n{steps}"));
    let settle = |records: &[(&str, &str)], settled| {
        stage.send(records.iter().map(|&(key, value)| Record::new(key, value)));
        let mut instance = stage.start("a");
        instance.wait_for_log("task started", 1);
        wait_until("they have left the source", || stage.committed() == [Some(settled)]);
        assert!(instance.terminate().success());
    };
    // The second is a dead letter, which the fourth waits for.
    settle(&[("0", "0"), ("1", "1"), ("2", "2"), ("1", "3"), ("3", "5")], 5);
    prune_to(&stage, &database, &["1", "4"]);

    stage.project.write("fixed.jsonl", stage.dlt("export").replace(r#""value":1"#, r#""value":0"#));
    stage.dlt("replay --from fixed.jsonl --yes");
    stage.drain_as("a").succeeded();
    assert_eq!(stage.output_numbers(), [0, 2, 5, 0, 3]);
    assert_eq!(database.rows("SELECT name, n FROM counts WHERE n > 0 ORDER BY 1"), ["0|1", "1|2", "2|1", "3|1"]);

    // The second waits in the tier.
    settle(&[("5", "0"), ("6", "4"), ("7", "0")], 8);
    prune_to(&stage, &database, &["1", "6", "7"]);
}

#[test]
fn marks_are_stored_as_the_golden_file_and_a_reset_deletes_those_that_are_left() {
    let stage = Stage::simple("");
    let database = with_counts(&stage, &format!("steps: [{COUNTING}, require: value > 1]"));
    stage.send_numbers([0, 1]);
    let mut instance = stage.start("a");
    stage.progress().wait_until_settled(2);
    assert!(instance.terminate().success());
    let mut instance = stage.start("a");
    let stored = "SELECT step, regexp_replace(id, '^[^/]*', '<topic id>'), result FROM onceflow_marks ORDER BY id";
    let golden = include_str!("../golden/automatic-marks-v1.tsv").replace('\t', "|");
    wait_until("they are as the golden file has them", || database.rows(stored) == Vec::from_iter(golden.lines()));
    instance.wait_for_log("task started", 1);
    assert!(instance.terminate().success());
    stage.reset("--partition 0 --offset 1").succeeded();
    stage.drain_as("a").succeeded();
    assert_eq!(database.rows("SELECT name, n FROM counts WHERE n > 0 ORDER BY 1"), ["0|1", "1|2"]);
}

#[test]
fn a_zombie_cannot_write_for_records_whose_marks_are_pruned() {
    let stage = Stage::simple("");
    let database = with_counts(&stage, &format!("on_error: {{attempts: 100}}\nsteps: [{COUNTING}]"));
    let ours = "FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'onceflow'";
    let gate = database.session();
    gate.run("BEGIN; SELECT FROM counts FOR UPDATE");
    stage.send_numbers(0..100);
    let mut zombie = stage.start("zombie");
    wait_until("its calls wait", || {
        database.number(&format!("SELECT count(*) {ours} AND wait_event_type = 'Lock'")) > 8
    });
    zombie.freeze();
    database.run(&format!("SELECT pg_terminate_backend(pid) {ours}"));
    drop(gate);
    stage.drain_as("a").succeeded();
    prune_to(&stage, &database, &[]);

    zombie.thaw();
    stage.send_numbers([0]);
    stage.progress().wait_until_settled(101);
    assert_eq!(total(&database), 101);
    assert!(zombie.terminate().success());
}

#[test]
fn the_server_says_whether_a_step_writes_and_only_then_is_a_table_needed() {
    let (stage, user) = (Stage::simple(""), unique("user").replace('-', "_"));
    let database = with_counts(&stage, "");
    // It would hide the error of a transaction that is read-only.
    database.run(&format!(
        "CREATE FUNCTION bump(text) RETURNS int LANGUAGE plpgsql AS $$ DECLARE total int; BEGIN
           UPDATE counts SET n = n + 1 WHERE name = $1 RETURNING n INTO total; RETURN total;
         EXCEPTION WHEN OTHERS THEN RETURN -1; END $$;
         CREATE USER {user} PASSWORD 'x'; GRANT SELECT, UPDATE ON counts TO {user};
         REVOKE CREATE ON SCHEMA public FROM PUBLIC"
    ));
    let url = database.url.replace("test@", &format!("{user}:x@")).replace("disable", "require");
    let declare = |sql: &str, once: &str, database: &Database| {
        let step = format!("postgres: {{statements: {{sql: '{sql}', params: key}}, into: it{once}}}");
        stage.rewrite(QUICK, &format!("steps: [{step}, map: 'it.rows[0].n']"));
        database.declare_in(&stage.project);
    };
    let (limited, run) = (Database { url, ..database.clone() }, |line: &str| stage.project.run(line));
    let with = "WITH done AS (UPDATE counts SET n = n + 1 WHERE name = $1 RETURNING n) SELECT n FROM done";

    declare("SELECT n FROM counts WHERE name = $1", "", &limited);
    stage.send_numbers([1]);
    stage.drain_as("a").succeeded();
    run("database apply topology.yaml").succeeded();
    run("check topology.yaml --cluster").succeeded();
    stage.reset("--to earliest").succeeded();
    stage.drain_as("a").succeeded();

    declare(with, "", &limited);
    let refused = run("check topology.yaml --cluster").exited_with(1).stdout;
    assert!(refused.contains("needs a table of marks") && refused.contains("`once: false`"), "{refused}");
    declare(with, ", once: false", &limited);
    stage.send_numbers([1]);
    stage.drain_as("a").succeeded();

    declare("SELECT bump($1) AS n", "", &limited);
    stage.send_numbers([1]);
    let mut instance = stage.start("a");
    instance.wait_for_log("the step writes, so it needs a table of marks", 1);
    assert_eq!(total(&database), 1);
    database.run(&run("database plan topology.yaml").succeeded().stdout);
    database.run(&format!("GRANT SELECT, INSERT, UPDATE ON onceflow_marks TO {user}"));
    stage.progress().wait_until_settled(3);
    assert!(instance.terminate().success());
    assert_eq!((total(&database), marked_offsets(&database)), (2, vec!["2".to_owned()]));
    assert_eq!(stage.output_numbers(), [0, 0, 1, 2]);
    let mut instance = stage.start("a");
    instance.wait_for_log("cannot prune the table of marks", 1);
    instance.wait_for_log("task started", 1);
    assert!(instance.terminate().success());
    stage.reset("--to earliest").exited_with(1).saying("so no offset was reset");
}

#[test]
fn an_instance_that_has_not_seen_its_step_write_goes_by_the_marks_of_one_that_has() {
    let stage = Stage::simple("");
    let steps = "steps:
  - postgres: {statements: {sql: 'SELECT claim($1) AS is_first', params: key}, into: it}
  - require: value > 0
  - map: it.rows[0].is_first";
    let database = with_counts(&stage, steps);
    database.run(
        "CREATE FUNCTION claim(text) RETURNS bool LANGUAGE plpgsql AS $$ BEGIN
           UPDATE counts SET n = 1 WHERE name = $1 AND n = 0; RETURN FOUND; END $$",
    );
    stage.send_numbers([0]);
    stage.project.run("topics apply topology.yaml").succeeded();
    stage.project.run("run topology.yaml --drain --instance a").succeeded();
    stage.project.write("fixed.jsonl", stage.dlt("export").replace(r#""value":0"#, r#""value":1"#));
    stage.dlt("replay --from fixed.jsonl --yes");
    stage.drain_as("a").succeeded();
    assert_eq!(Vec::from_iter(stage.outputs().iter().map(Record::json)), [json!(true)]);
}

#[test]
fn a_pruner_lowers_only_a_note_that_is_older_than_its_question() {
    let stage = Stage::simple("");
    let database = with_counts(&stage, &format!("steps: [{COUNTING}]"));
    stage.send_numbers([0]);
    stage.drain_as("a").succeeded();
    prune_to(&stage, &database, &[]);
    // The first is what a frozen instance finds when it wakes, and the second what Kafka's own tool leaves.
    for (written, expected) in [("1 hour", 200), ("-1 hour", 1)] {
        database.run(&format!(
            "UPDATE onceflow_marks
             SET result = jsonb_set(result, '{{settledBefore}}', '200'), processed_at = now() + interval '{written}';
             INSERT INTO onceflow_marks SELECT stage, step, id || '@0' FROM onceflow_marks"
        ));
        prune_to(&stage, &database, &[]);
        assert_eq!(database.number("SELECT (result->>'settledBefore')::bigint FROM onceflow_marks"), expected);
    }
}

#[test]
fn a_letter_keeps_its_mark_after_the_dead_letter_topic_has_changed() {
    let (stage, steps) = (Stage::simple(""), format!("steps: [{COUNTING}, require: value > 0]"));
    let database = with_counts(&stage, &steps);
    stage.send_numbers([0]);
    stage.drain_as("a").succeeded();
    stage.rewrite(QUICK, &format!("on_error: {{dead_letter: {{topic: {}}}}}\n{steps}", unique("dead")));
    database.declare_in(&stage.project);
    stage.send_numbers([1]);
    stage.drain_as("a").succeeded();
    prune_to(&stage, &database, &["0"]);
}

#[test]
fn a_step_sets_its_isolation_level_and_leaves_the_applications_processed_events_alone() {
    let stage = Stage::simple("");
    let steps = "steps:
  - postgres:
      statements:
        - SET TRANSACTION ISOLATION LEVEL SERIALIZABLE -- first
        - {sql: 'UPDATE counts SET n = n + 1 WHERE name = $1 RETURNING current_setting(''transaction_isolation'') AS level', params: key}
      into: written
  - postgres:
      statements: [SET LOCAL transaction_isolation = 'repeatable read', SHOW transaction_isolation]
      into: read
  - map: '[written.rows[0].level, read.rows[0].transaction_isolation]'";
    let database = with_counts(&stage, steps);
    database.run("CREATE TABLE processed_events (event_id text PRIMARY KEY)");
    stage.send_numbers(0..30);
    stage.drain_as("a").succeeded();
    let levels = Vec::from_iter(stage.outputs().iter().map(Record::json));
    assert_eq!(levels, vec![json!(["serializable", "repeatable read"]); 30]);
    assert_eq!((total(&database), database.number("SELECT count(*) FROM processed_events")), (30, 0));
}
