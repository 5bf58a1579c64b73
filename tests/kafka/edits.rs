//! Edits of a stage that has run, and the start-up check that `run` and `check --cluster` share.

use std::fs;

use crate::support::postgres::Postgres;
use crate::support::{Record, Registry, Service, Stage};

/// Both commands refuse the file, in the same words, which hold each of these.
#[track_caller]
fn assert_refused(stage: &Stage<'_>, words: &[&str]) {
    let checked = stage.project.run("check topology.yaml --cluster").exited_with(1).stdout;
    let error = checked.lines().next().unwrap().strip_prefix("error: ").unwrap();
    words.iter().for_each(|words| assert!(error.contains(words), "`{words}` is not in:\n{checked}"));
    stage.drain().exited_with(1).saying(error);
}

fn replace(stage: &Stage<'_>, old: &str, new: &str) {
    let file = fs::read_to_string(stage.project.path().join("topology.yaml")).unwrap();
    assert!(file.contains(old), "{file}");
    stage.project.write("topology.yaml", file.replacen(old, new, 1));
}

#[test]
fn check_refuses_an_edited_aggregate_as_run_does() {
    let counting = |size, fields| format!("steps: [aggregate: {{window: {{tumbling: {size}}}, fields: {{{fields}}}}}]");
    let stage = Stage::simple(&counting("10m", "n: count()"));
    stage.send_numbers([1]);
    stage.drain().succeeded();
    stage.project.run("check topology.yaml --cluster").succeeded();
    for edited in [counting("5m", "n: count()"), counting("10m", "n: count(), all: sum(value)"), String::new()] {
        stage.rewrite("", &edited);
        assert_refused(&stage, &["has open windows"]);
    }
}

#[test]
fn check_refuses_what_a_task_would_find_as_it_opens() {
    let stage = Stage::simple("steps: [require: value > 0]\non_error: {dead_letter: {then: hold_key}}");
    stage.send_numbers([0]);
    stage.drain().succeeded();
    stage.rewrite("", "steps: [require: value > 0]");
    assert_refused(&stage, &["held records would be lost"]);
}

#[test]
fn check_reports_the_subjects_of_late_records_and_compensations_and_a_letter_needs_neither() {
    let target = |topic| format!("{{topic: '${{OUT}}.{topic}', format: avro");
    let aggregate =
        format!("aggregate: {{window: {{tumbling: 1m}}, fields: {{n: count()}}, late: {}}}}}", target("late"));
    let on_error = format!("on_error: {{compensate: {}, when: 1 < 2}}}}", target("undo"));
    let stage = Stage::simple(&format!("steps: [require: value.n > 0, {aggregate}]\n{on_error}"));
    stage.project.append(&format!("schema_registry: {}\n", Registry::shared().url));
    stage.send([Record::new("k", r#"{"n":0}"#)]);
    stage.drain().succeeded();
    let subject = |topic| format!("the registry has no subject {}.{topic}-value", stage.output);
    let letters = stage.dead_letters();
    let note = letters[0].header("x-compensation").unwrap();
    assert!(letters.len() == 1 && note.starts_with("failed: ") && note.contains(&subject("undo")), "{note}");

    let checked = stage.project.run("check topology.yaml --cluster").exited_with(1).stdout;
    assert!(checked.contains(&subject("late")) && checked.contains(&subject("undo")), "{checked}");
}

#[test]
fn a_stage_that_is_renamed_under_its_id_keeps_everything() {
    let service = Service::failing(|_| 0);
    let steps =
        service.steps("value").replace("steps: [", "steps: [dedupe: {id: value, for: 1h}, require: value > 0, ");
    let stage = Stage::simple(&format!("from: {{topic: '${{IN}}', event_id: key}}\n{steps}"));
    stage.send([Record::new("a", "1"), Record::new("b", "0"), Record::new("c", "-1")]);
    stage.drain().succeeded();
    stage.project.run("dlt discard topology.yaml --key b --reason test --yes").succeeded();
    stage.project.run("pause topology.yaml").succeeded();

    replace(&stage, "\n  s:\n", "\n  renamed:\n    id: s\n");
    assert_eq!(stage.project.run("resume topology.yaml").succeeded().stdout, "stage `renamed` resumed\n");
    assert_eq!(stage.project.run("dlt discard topology.yaml --reason test --yes").stdout, "discarded 1 dead letter\n");
    stage.send([Record::new("d", "1"), Record::new("a", "2")]);
    stage.drain().succeeded();
    assert_eq!(stage.output_numbers(), [1, 2]);
    let calls = service.calls();
    assert_eq!(
        (calls.len(), &calls[0].idempotency_key),
        (2, &calls[1].idempotency_key),
        "the event has the idempotency key that it had"
    );
}

#[test]
fn a_step_that_is_put_before_another_is_refused_until_both_have_the_ids_that_the_message_gives() {
    let database = Postgres::shared().database();
    database.run("CREATE TABLE booked (n int); CREATE TABLE audited (n int)");
    let step = |table, more| format!("postgres: {{statements: INSERT INTO {table} VALUES (1), once: true, {more}}}");
    let stage = Stage::simple("");
    let edit = |steps: &[String]| {
        stage.rewrite("", &format!("from: {{topic: '${{IN}}', event_id: key}}\nsteps: [{}]", steps.join(", ")));
        database.declare_in(&stage.project);
    };
    edit(&[step("public.booked", "")]);
    stage.send_numbers([1]);
    stage.drain().succeeded();
    edit(&[step("booked", "")]);
    stage.send_numbers([1]);
    stage.drain().succeeded();

    edit(&[step("audited", ""), step("booked", "")]);
    stage.send_numbers([1]);
    assert_refused(&stage, &["Write `id: 2` on steps[0].postgres, which is new; `id: 1` on steps[1].postgres."]);
    edit(&[step("audited", "id: 2"), step("booked", "id: 1")]);
    stage.drain().succeeded();
    assert_eq!(["booked", "audited"].map(|table| database.number(&format!("SELECT count(*) FROM {table}"))), [1, 1]);
}

#[test]
fn a_step_in_rust_cannot_take_over_the_state_of_another() {
    let stage = Stage::simple("");
    let stage = Stage { project: stage.project.with_steps(), ..stage };
    let budget = |cents, id| format!("use: {{name: budget, with: {{limit_cents: {cents}}}, {id}}}");
    stage.rewrite("", &format!("steps: [{}]", budget(100, "")));
    stage.drain().succeeded();
    stage.rewrite("", &format!("steps: [{}, {}]", budget(5, ""), budget(100, "id: second")));
    assert_refused(&stage, &["on steps[0].use, which is new"]);
    stage.rewrite("", &format!("steps: [{}]", budget(5, "")));
    stage.project.run("check topology.yaml --cluster").succeeded();
}

#[test]
fn a_renamed_stage_is_refused_unless_it_says_where_to_start_and_a_new_one_beside_it_is_not() {
    let stage = Stage::simple("");
    stage.send_numbers([1]);
    stage.drain().succeeded();
    stage.project.append("  beside:\n    from: ${IN}\n    to: ${OUT}.beside\n");
    stage.drain().succeeded();
    assert_eq!(stage.kafka.read_all(&format!("{}.beside", stage.output)).len(), 1);

    replace(&stage, "\n  s:\n", "\n  second:\n");
    assert_refused(&stage, &["give it `id: s`", "write a `from.start`"]);
    replace(&stage, "from: ${IN}", "from: {topic: '${IN}', start: latest}");
    stage.drain().succeeded();

    // That `start` was meant for the last rename, and would skip this record.
    stage.send_numbers([2]);
    replace(&stage, "\n  second:\n", "\n  third:\n");
    assert_refused(&stage, &["give it `id: second`", "that its file did not have"]);
    replace(&stage, "\n  third:\n", "\n  third:\n    id: second\n");
    stage.drain().succeeded();
    assert_eq!(stage.output_numbers(), [1, 2]);
}

#[test]
fn a_renamed_relay_is_refused() {
    let (stage, database) = (Stage::simple("from: {outbox: {table: outbox}}"), Postgres::shared().database());
    database.run("CREATE TABLE outbox (id text, aggregatetype text, aggregateid text, type text, payload text)");
    database.declare_in(&stage.project);
    database.run("INSERT INTO outbox (aggregateid, payload) VALUES ('k', '1')");
    stage.drain().succeeded();
    replace(&stage, "\n  s:\n", "\n  renamed:\n");
    stage.drain().exited_with(1).saying("give it `id: s`").saying(&format!("delete {}.outbox", stage.group));
    stage.kafka.delete_topic(&format!("{}.outbox", stage.group));
    database.run("INSERT INTO outbox (aggregateid, payload) VALUES ('k', '2')");
    stage.drain().exited_with(1).saying("onceflow_relay_outbox");
    database.run("DELETE FROM onceflow_relay_outbox");
    stage.drain().succeeded();
    assert_eq!(stage.output_numbers(), [1, 2]);
}

#[test]
fn a_renamed_topology_is_refused_and_another_one_on_the_same_source_is_not() {
    let stage = Stage::simple("from: {topic: '${IN}', start: earliest}");
    stage.send_numbers([1]);
    stage.drain().succeeded();
    replace(&stage, &format!("name: {}", stage.name), &format!("name: {}-new", stage.name));
    stage.drain().exited_with(1).saying(&format!("put `name: {}` back", stage.name));
    replace(&stage, "to: ${OUT}", "to: ${OUT}.other");
    stage.drain().succeeded();
    assert_eq!(stage.output_numbers(), [1]);
}

#[test]
fn a_manifest_of_the_first_release_is_enough_to_notice_a_rename_and_new_partitions() {
    let stage = Stage::simple("from: {topic: '${IN}', start: earliest}\nsteps: [dedupe: {id: value, for: 1h}]");
    stage.send_numbers([1]);
    stage.drain().succeeded();
    let control = format!("{}.control", stage.name);
    let written = stage.kafka.read_all(&control).into_iter().rfind(|record| record.key_text() == "manifest/s");
    let mut manifest = written.unwrap().json();
    manifest.as_object_mut().unwrap().retain(|key, _| ["version", "stage", "group", "sources"].contains(&&**key));
    stage.kafka.send(&control, [Record::new("manifest/s", manifest.to_string()), Record::tombstone("partitions/s")]);

    replace(&stage, "\n  s:\n", "\n  renamed:\n");
    assert_refused(&stage, &["give it `id: s`"]);
    replace(&stage, "\n  renamed:\n", "\n  s:\n");
    stage.kafka.add_partitions(&stage.input, 2);
    stage.drain().exited_with(1).saying("has grown from 1 to 2 partitions");
    stage.project.run("resume topology.yaml --accept-moved-keys").succeeded();
    stage.send([1, 2].map(|number| Record::new("k", number.to_string()).in_partition(0)));
    stage.drain().succeeded();
    assert_eq!(stage.output_numbers(), [1, 2]);
}
