//! Starting, pausing, draining and stopping.

use crate::support::{Kafka, Orders, Project, Record, Stage, unique, wait_until};

#[test]
fn drain_takes_records_through_every_stage_whatever_their_order_in_the_file() {
    let (kafka, name) = (Kafka::shared(), unique("chain"));
    let orders = Orders { count: 5_000, customers: 50 };
    let topology = format!(
        "name: {name}
kafka: {{brokers: '${{KAFKA_BROKERS}}'}}
stages:
  last: {{from: {name}.paid, to: {name}.copy, workers: 2}}
  first: {{from: {name}.orders, to: {name}.paid, workers: 3, steps: {}}}",
        Orders::STEPS
    );
    let project = Project::new(kafka, &topology);
    project.run("topics apply topology.yaml").succeeded();
    kafka.send(&format!("{name}.orders"), orders.records());
    project.run("run topology.yaml --drain").succeeded();
    orders.assert_settled(kafka, &format!("{name}.orders"), &format!("{name}.copy"));
}

#[test]
fn drain_waits_for_a_transaction_that_was_open_at_its_start() {
    let stage = Stage::simple("");
    let open = stage.kafka.transaction().send(&stage.input, [Record::keyless("1")]);
    let mut instance = stage.project.start("run topology.yaml --drain --create-topics");
    wait_until("the task has committed its start", || stage.committed() == [Some(0)]);
    open.commit();
    assert!(instance.wait().success());
    assert_eq!(stage.output_numbers(), [1]);
}

#[test]
fn idle_input_commits_long_before_the_interval() {
    let stage = Stage::simple("commit: {interval: 60s}");
    let instance = stage.start("a");
    instance.wait_for_log("task started", 1);
    // Were each to wait for the interval, the deadline of a single wait would pass.
    let mut sent = 0;
    wait_until("three records have gone through, one after the other", || {
        if stage.kafka.read_visible(&stage.output).len() == sent {
            stage.send_numbers([1]);
            sent += 1;
        }
        sent == 4
    });
}

#[test]
fn a_clean_stop_hands_the_partitions_over_without_waiting_for_the_session() {
    let stage = Stage::new(Kafka::shared(), 2, "");
    // Longer than the test would wait.
    stage.rewrite("consumer: {session.timeout.ms: 200000}", "");
    let mut first = stage.start("a");
    first.wait_for_log("task started", 2);
    let second = stage.start("b");
    second.wait_for_log("task started", 1);
    assert!(first.terminate().success());
    second.wait_for_log("task started", 2);
}

#[test]
fn pause_and_resume_reach_every_instance() {
    let stage = Stage::new(Kafka::shared(), 2, "");
    let instances = [stage.start("a"), stage.start("b")];
    instances.iter().for_each(|instance| instance.wait_for_log("task started", 1));
    wait_until("the starts are committed", || stage.committed() == [Some(0), Some(0)]);
    stage.project.run("pause topology.yaml --reason maintenance").succeeded();
    instances.iter().for_each(|instance| instance.wait_for_log("maintenance", 1));

    stage.send([Record::keyless("1").in_partition(0), Record::keyless("1").in_partition(1)]);
    stage.drain().exited_with(1).saying("is paused: maintenance");
    assert_eq!(stage.output_numbers(), [0; 0]);

    stage.project.run("resume topology.yaml").succeeded();
    wait_until("both have settled", || stage.committed() == [Some(1), Some(1)]);
    assert_eq!(stage.output_numbers(), [1, 1]);
}

#[test]
fn logs_can_be_json_lines() {
    let stage = Stage::simple("");
    stage.send([Record::keyless("oops")]);
    let run = stage.project.run("run topology.yaml --drain --create-topics --log-format json").succeeded();
    let lines: Vec<serde_json::Value> = run.stderr.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(lines.last().unwrap()["dead_letters"], 1);
    assert_eq!(run.stdout, "");
}
