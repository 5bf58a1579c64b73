//! `onceflow offsets`. What it does to records that wait is in `incompatible_changes.rs`.

use serde_json::Value;

use crate::support::{Kafka, Record, Service, Stage, now, wait_until};

fn source_position(stage: &Stage<'_>) -> (Value, Value) {
    let shown = stage.project.run("offsets show topology.yaml --json").succeeded().stdout;
    let mut source = serde_json::from_str::<Value>(&shown).unwrap()["positions"][0].take();
    (source["offset"].take(), source["basis"].take())
}

#[test]
fn records_are_processed_again_with_the_same_ids_and_idempotency_keys() {
    let service = Service::new(|call| if call.id == 9 { 400 } else { 200 });
    let steps = service.steps("value").replace("[{http", "[{dedupe: {id: value, for: 1h}}, {http");
    let stage = Stage::simple(&steps);
    let aged = |number: u32, hours: i64| Record::new("k", number.to_string()).with_timestamp(now() - hours * 3_600_000);
    stage.send([aged(1, 5), aged(2, 3), aged(1, 3), aged(2, 3), aged(9, 3)]);
    stage.drain().succeeded();

    let plan = stage.reset("--to 4h-ago --dry-run").succeeded().stdout;
    for phrase in ["back by 4", "same idempotency keys", "`dedupe` lets", "1 open dead letter", "nothing was changed"] {
        assert!(plan.contains(phrase), "{plan}");
    }
    stage.project.run("offsets reset topology.yaml --to 4h").exited_with(2).saying("--yes");
    assert_eq!(stage.committed(), [Some(5)]);

    stage.reset("--to 4h").succeeded();
    stage.drain().succeeded();
    assert_eq!((stage.output_numbers(), stage.dead_letters().len()), (vec![1, 2, 2], 2));
    let keys = Vec::from_iter(service.calls().into_iter().filter(|call| call.id == 2).map(|call| call.idempotency_key));
    assert!(keys.len() == 2 && keys[0] == keys[1], "{keys:?}");
}

#[test]
fn a_group_with_members_is_not_reset() {
    let stage = Stage::simple("");
    stage.send_numbers([1]);
    let _instance = stage.start("a");
    wait_until("it has settled", || stage.committed() == [Some(1)]);
    let member = format!("has live members: {}.a.0", stage.group);
    stage.project.run("offsets reset topology.yaml --to earliest --yes").exited_with(1).saying(&member);
    assert_eq!(stage.committed(), [Some(1)]);
}

#[test]
fn it_works_before_the_first_run_and_after_the_offsets_have_expired() {
    let stage = Stage::simple("");
    stage.send_numbers(0..4);
    assert_eq!(source_position(&stage), (0.into(), "start".into()));
    stage.reset("--partition 0 --offset 1").succeeded();
    assert_eq!(source_position(&stage), (1.into(), "committed".into()));

    // With the control topic there, the stage remembers that it had an offset, though it has not run.
    stage.project.run("topics apply topology.yaml").succeeded();
    stage.reset("--to LATEST").succeeded();
    stage.kafka.delete_group(&stage.group);
    assert_eq!(source_position(&stage), (Value::Null, "expired".into()));
    stage.drain().exited_with(1).saying("offsets reset FILE --to");
    assert!(stage.reset("--partition 0 --offset 2").succeeded().stdout.contains("expired"));
    stage.drain().succeeded();
    assert_eq!(stage.output_numbers(), [2, 3]);
}

#[test]
fn a_transaction_that_holds_the_offsets_open_ends_before_the_reset() {
    let stage = Stage::simple("");
    stage.send_numbers(0..5);
    stage.project.run("topics apply topology.yaml").succeeded();
    let open = stage.kafka.transaction().send_offset(stage.kafka, &stage.group, &stage.input, 4);
    let mut reset = stage.project.start("offsets reset topology.yaml --partition 0 --offset 1 --yes");
    reset.wait_for_log("waiting for an open transaction", 1);
    assert_eq!(source_position(&stage), (0.into(), "start".into()));
    open.commit();
    assert!(reset.wait().success() && reset.log().contains("back by 3"));
    assert_eq!(stage.committed(), [Some(1)]);
}

#[test]
fn one_partition_moves_alone_and_a_place_that_does_not_exist_is_named() {
    let stage = Stage::new(Kafka::shared(), 2, "");
    stage.send([0, 1].map(|partition| Record::keyless(partition.to_string()).in_partition(partition)));
    for (flags, code, message) in [
        ("", 2, "--to"),
        ("--to yesterday", 2, "not `earliest` or `latest`"),
        ("--offset 1", 2, "--partition"),
        ("--to latest --topic other", 2, &*format!("the stage reads {}", stage.input)),
        ("--to latest --partition 2", 1, "no partition 2"),
        ("--partition 1 --offset 2", 1, "choose one from 0 to 1"),
    ] {
        stage.reset(flags).exited_with(code).saying(message);
    }
    assert!(stage.reset("--accept-loss").succeeded().stdout.contains("nothing was lost"));
    stage.reset("--to latest --partition 1").succeeded();
    assert_eq!(stage.committed(), [None, Some(1)]);
    stage.drain().succeeded();
    assert_eq!(stage.output_numbers(), [0]);
}

#[test]
fn going_back_discards_the_letters_of_the_records_that_are_read_again() {
    let stage = Stage::simple("steps: [require: value % 2 == 0]");
    stage.send_numbers(1..5);
    stage.drain().succeeded();
    // This one is of a record that had the same offset before the log was cut.
    let mut lost = Record { value: Some(b"9".to_vec()), ..stage.dead_letters().pop().unwrap() };
    lost.headers.iter_mut().find(|(name, _)| name == "x-original-timestamp").unwrap().1 = Some(b"1000".to_vec());
    stage.kafka.send(&stage.letters, [lost]);
    stage.rewrite("", "");
    let plan = stage.reset("--partition 0 --offset 2").succeeded().stdout;
    stage.drain().succeeded();
    stage.project.run("dlt replay topology.yaml --yes").succeeded();
    stage.drain().succeeded();
    assert_eq!(stage.output_numbers(), [2, 4, 3, 4, 1, 9]);
    assert!(plan.contains("It discards 1 open dead letter"), "{plan}");
}

#[test]
fn a_key_that_waits_for_a_discarded_letter_is_freed_though_the_offsets_have_expired() {
    let policy = "on_error: {dead_letter: {then: hold_key}}";
    let stage = Stage::simple(&format!("steps: [require: value > 0]\n{policy}"));
    stage.send_under("k", [0]);
    stage.drain().succeeded();
    stage.kafka.delete_group(&stage.group);
    stage.send_under("k", [1]);
    stage.rewrite("", policy);
    stage.reset("--to earliest").succeeded();
    stage.drain().succeeded();
    assert_eq!(stage.output_numbers(), [0, 1]);
}
