//! Edits of a stage that has run, and the start-up check that `run` and `check --cluster` share.

use std::fs;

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
    assert_eq!(stage.project.run("dlt discard topology.yaml --reason test --yes").stdout, "discarded 1 letter\n");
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
