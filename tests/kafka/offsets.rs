//! Where a stage starts, and what it does when Kafka no longer has what it left there.

use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::{Offset, TopicPartitionList};

use crate::support::{Kafka, Record, Stage, unique, wait_until};

fn starting(start: &str) -> String {
    format!("from: {{topic: '${{IN}}', start: '{start}'}}")
}

#[test]
fn lag_is_zero_once_a_transactional_record_has_settled() {
    let stage = Stage::simple("");
    let _instance = stage.start("a");
    stage.kafka.transaction().send(&stage.input, [Record::keyless("1")]).commit();
    wait_until("the offset has passed the marker", || stage.committed() == [Some(2)]);
    assert_eq!(stage.kafka.end_offsets(&stage.input), [2]);
}

#[test]
fn holes_in_the_offsets_are_no_gap() {
    let stage = Stage::simple("");
    for (number, hole) in [(0, 2), (4, 3)] {
        stage.send_numbers([number]);
        stage.kafka.transaction().send(&stage.input, vec![Record::keyless("-1"); hole]).abort();
        wait_until("the marker is written", || {
            stage.kafka.end_offsets(&stage.input) == [i64::from(number) + hole as i64 + 2]
        });
    }
    stage.send_numbers([9]);
    stage.drain().succeeded();
    assert_eq!((stage.output_numbers(), stage.committed()), (vec![0, 4, 9], vec![Some(10)]));
}

#[test]
fn records_deleted_before_they_were_read_are_named_and_skipped_only_on_request() {
    let stage = Stage::simple("");
    stage.send_numbers(0..3);
    stage.drain().succeeded();
    stage.send_numbers(3..10);
    stage.kafka.delete_records(&stage.input, 0, 8);
    let range = format!("offsets 3 to 7 of {}/0", stage.input);
    stage.drain().exited_with(1).saying(&range).saying("on_gap: skip");
    assert_eq!(stage.committed(), [Some(3)]);

    stage.rewrite("", "from: {topic: '${IN}', on_gap: skip}");
    stage.drain().succeeded().saying(&range);
    assert_eq!(stage.output_numbers(), [0, 1, 2, 8, 9]);
}

#[test]
fn a_gap_that_opens_under_a_running_task_stops_it_too() {
    let stage = Stage::simple("");
    stage.send_numbers([0]);
    let mut instance = stage.start("a");
    wait_until("the first has settled", || stage.committed() == [Some(1)]);
    instance.freeze();
    // Long enough for its last fetch to have been answered.
    std::thread::sleep(std::time::Duration::from_secs(1));
    stage.send_numbers(1..6);
    stage.kafka.delete_records(&stage.input, 0, 4);
    instance.thaw();
    assert_eq!(instance.wait().code(), Some(1));
    assert!(instance.log().contains("offsets 1 to 3 of"));
}

#[test]
fn latest_is_resolved_once_and_a_new_partition_starts_at_its_beginning() {
    let stage = Stage::simple(&starting("latest"));
    stage.send_numbers([1]);
    let mut instance = stage.start("a");
    wait_until("the start is committed", || stage.committed() == [Some(1)]);
    // Killed, it stays a member, and its restart is handed the old assignment.
    instance.kill9();
    stage.kafka.add_partitions(&stage.input, 2);
    stage.send([Record::keyless("2").in_partition(0), Record::keyless("3").in_partition(1)]);
    stage.drain_as("a").succeeded().saying("joining the group again");
    let mut numbers = stage.output_numbers();
    numbers.sort_unstable();
    assert_eq!(numbers, [2, 3]);
}

#[test]
fn a_restart_with_another_source_drops_the_old_assignment() {
    let stage = Stage::simple("");
    let mut instance = stage.start("a");
    wait_until("the start is committed", || stage.committed() == [Some(0)]);
    instance.kill9();
    let other = stage.kafka.topic("other", 1);
    stage.send_numbers([1]);
    stage.kafka.send(&other, [Record::keyless("2")]);
    stage.rewrite("", &format!("from: {other}"));
    stage.project.run("run topology.yaml --drain --create-topics --instance a").succeeded();
    assert_eq!(stage.output_numbers(), [2]);

    stage.rewrite("", &format!("from: {{topics: [{other}, '${{IN}}']}}"));
    stage.drain().succeeded();
    assert_eq!(stage.output_numbers(), [2, 1]);
}

#[test]
fn a_time_starts_at_the_first_record_since() {
    let since = jiff::Timestamp::now() - jiff::SignedDuration::from_mins(10);
    let stage = Stage::new(Kafka::shared(), 2, &starting(&since.to_string()));
    let at = |number: u32, lead: i64, partition| {
        Record::keyless(number.to_string()).with_timestamp(since.as_millisecond() + lead).in_partition(partition)
    };
    stage.send([at(1, -1, 0), at(2, 0, 0), at(3, -5, 1)]);
    stage.drain().succeeded();
    assert_eq!(stage.output_numbers(), [2]);
}

#[test]
fn a_group_is_taken_over_only_with_offsets_and_without_its_old_program() {
    let group = unique("legacy");
    let stage = Stage::simple(&format!("{}\ngroup: {group}", starting("committed")));
    stage.send_numbers(0..5);
    stage.drain().exited_with(1).saying("has no offset");

    let legacy = stage.kafka.reader(&[("group.id", &group), ("client.id", "old-program")]);
    legacy.subscribe(&[&stage.input]).unwrap();
    wait_until("the old program has joined", || {
        legacy.poll(std::time::Duration::from_millis(50));
        legacy.assignment().unwrap().count() == 1
    });
    let mut offsets = TopicPartitionList::new();
    offsets.add_partition_offset(&stage.input, 0, Offset::Offset(3)).unwrap();
    legacy.commit(&offsets, CommitMode::Sync).unwrap();
    stage.drain().exited_with(1).saying("in use by another program (client `old-program`)");

    drop(legacy);
    stage.drain().succeeded();
    assert_eq!(stage.output_numbers(), [3, 4]);
}

#[test]
fn lost_offsets_a_changed_group_and_a_recreated_source_stop_the_stage() {
    let stage = Stage::simple("");
    stage.send_numbers([1]);
    stage.drain().succeeded();

    stage.rewrite("", "group: elsewhere");
    stage.drain().exited_with(1).saying(&format!("Set `group: {}`", stage.group));
    assert!(stage.project.run("check topology.yaml --cluster").exited_with(1).stdout.contains("repeat or skip"));

    stage.rewrite("", "");
    stage.kafka.delete_group(&stage.group);
    stage.drain().exited_with(1).saying("expired or was deleted");

    stage.kafka.delete_topic(&stage.input);
    stage.kafka.create_topic(&stage.input, 1, &[]);
    stage.drain().exited_with(1).saying("deleted and created again");
    assert_eq!(stage.output_numbers(), [1]);
}
