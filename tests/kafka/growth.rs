//! Sources that gain partitions.

use crate::support::{Instance, Kafka, Record, Service, Stage, wait_until};

const COUNTING: &str = "steps: [aggregate: {fields: {n: count()}}, map: value.n]";
const SOON: &str = "consumer: {topic.metadata.refresh.interval.ms: 500}";
const ACCEPT: &str = "resume topology.yaml --stage s --accept-moved-keys";

fn one(key: &str, value: u32, partition: i32) -> Record {
    Record::new(key, value.to_string()).in_partition(partition)
}

fn sorted_outputs(stage: &Stage<'_>) -> Vec<u32> {
    let mut numbers = stage.output_numbers();
    numbers.sort_unstable();
    numbers
}

fn status(stage: &Stage<'_>) -> String {
    stage.project.run("status topology.yaml").succeeded().stdout
}

#[test]
fn a_running_stage_pauses_before_it_counts_or_calls_for_a_key_that_moved_to_an_old_partition() {
    let service = Service::failing(|_| 0);
    let deduping = service.steps("value").replace("steps: [", "steps: [dedupe: {id: value, for: 1h}, ");
    for body in [COUNTING, &deduping] {
        let stage = Stage::new(Kafka::shared(), 2, body);
        let mut instance = stage.start("a");
        stage.send([one("k", 1, 0)]);
        wait_until("the key has state", || stage.committed() == [Some(1), Some(0)]);
        stage.kafka.add_partitions(&stage.input, 5);
        stage.send([one("k", 1, 1)]);
        wait_until("it pauses or goes on", || {
            instance.log().contains("stage paused") || stage.committed()[1] == Some(1)
        });
        assert_eq!((stage.output_numbers(), stage.committed()[1]), (vec![1], Some(0)));
        assert_eq!(service.calls().len(), usize::from(body != COUNTING));

        let why = format!("{} has grown from 2 to 5 partitions", stage.input);
        let checked = stage.project.run("check topology.yaml --cluster").exited_with(1).stdout;
        for said in [status(&stage), checked, stage.project.run("resume topology.yaml").exited_with(1).stderr] {
            assert!(said.contains(&why) && said.contains(&ACCEPT.replace("topology.yaml", "FILE")), "{said}");
        }
        assert!(status(&stage).starts_with("stage `s` is paused: "));
        stage.project.run(ACCEPT).succeeded();
        wait_until("it has gone on", || stage.committed()[1] == Some(1));
        assert!(instance.terminate().success());
        assert_eq!(stage.output_numbers(), [1, 1]);
    }
}

#[test]
fn a_stage_that_was_stopped_pauses_too_and_a_copy_of_its_source_gives_the_right_totals() {
    let stage = Stage::new(Kafka::shared(), 2, COUNTING);
    stage.send_numbers(0..30);
    stage.drain().succeeded();
    stage.kafka.add_partitions(&stage.input, 5);
    stage.send_numbers(0..30);
    stage
        .drain()
        .exited_with(1)
        .saying("has grown from 2 to 5 partitions")
        .saying("again under a new `id`, with `key: key`");
    let mut instance = stage.start("a");
    instance.wait_for_log("stage paused", 1);
    assert!(instance.terminate().success());
    stage.drain().exited_with(1).saying("has grown from 2 to 5 partitions");
    assert_eq!(stage.output_numbers(), [1; 30]);

    let anew = "id: anew\nfrom: {topic: '${IN}', start: earliest}";
    stage.rewrite("", &format!("{anew}\n{}", COUNTING.replace("[", "[key: key, ")));
    stage.drain().succeeded();
    assert_eq!(sorted_outputs(&stage), [&[1; 60][..], &[2; 30]].concat());
}

#[test]
fn a_key_that_moves_while_it_is_held_keeps_its_order() {
    let body = |least| format!("steps: [require: value >= {least}]\non_error: {{dead_letter: {{then: hold_key}}}}");
    let stage = Stage::simple(&body(1));
    stage.send([one("k", 0, 0), one("k", 1, 0)]);
    stage.drain().exited_with(1).saying("wait behind dead letters");
    stage.kafka.add_partitions(&stage.input, 2);
    stage.send([one("k", 2, 1)]);
    stage.drain().exited_with(1).saying("wait behind dead letters");
    assert_eq!(stage.output_numbers(), [0; 0]);
    assert!(status(&stage).contains("reads no source while it holds keys"));

    stage.rewrite("", &body(0));
    stage.project.run("dlt replay topology.yaml --yes").succeeded();
    stage.drain().succeeded();
    // With no key held, growing again needs nobody.
    stage.kafka.add_partitions(&stage.input, 3);
    stage.send([one("k", 3, 2)]);
    stage.drain().succeeded();
    assert_eq!(stage.output_numbers(), [0, 1, 2, 3]);
}

#[test]
fn a_stage_without_state_reads_new_partitions_with_no_command() {
    let service = Service::failing(|id| u32::from(id > 0));
    let stage = Stage::simple("");
    stage.rewrite(SOON, &format!("{}\non_error: {{attempts: 1, retry: [10ms], order: none}}", service.steps("value")));
    stage.project.run("topics apply topology.yaml").succeeded();
    stage.kafka.add_partitions(&stage.input, 2);
    stage.send([one("a", 0, 0), one("b", 1, 1)]);
    stage.project.run("run topology.yaml --drain").succeeded();

    let mut instance = stage.project.start("run topology.yaml");
    instance.wait_for_log("task started", 2);
    stage.kafka.add_partitions(&stage.input, 3);
    stage.send([one("c", 2, 2)]);
    service.wait_for_calls(2, 2);
    assert!(instance.terminate().success());
    stage.project.run("run topology.yaml --drain").succeeded();
    assert_eq!(sorted_outputs(&stage), [0, 1, 2]);
}

/// An instance with the documented ACLs, whose source has since grown from 1 to 2 partitions. `admin.yaml` has all
/// rights.
fn grown_without_the_right_to_alter(body: &str) -> (Stage<'static>, Instance) {
    let kafka = Kafka::shared();
    let stage = Stage::simple(body);
    let file = || std::fs::read_to_string(stage.project.path().join("topology.yaml")).unwrap();
    stage.project.write("admin.yaml", file());
    stage.project.run("topics apply admin.yaml").succeeded();
    stage.grant_documented_acls(&[]);
    stage.rewrite(&format!("{SOON}\n{}", stage.bound_login()), body);
    stage.project.write("topology.yaml", file().replace("${KAFKA_BROKERS}", &kafka.secure().brokers));
    kafka.add_partitions(&stage.input, 2);
    stage.send([one("a", 1, 0), one("b", 2, 1), one("c", 0, 1)]);
    let instance = stage.project.start("run topology.yaml");
    (stage, instance)
}

#[test]
fn without_the_right_to_alter_topics_it_reads_them_all_the_same_and_only_replays_wait() {
    let (stage, mut instance) = grown_without_the_right_to_alter("steps: [require: value > 0]");
    stage.project.run("run topology.yaml --drain").succeeded();
    assert_eq!((sorted_outputs(&stage), stage.dead_letters().len()), (vec![1, 2], 1));
    assert!(status(&stage).contains("replays for new partitions of the source wait"));
    stage.project.run("dlt replay topology.yaml --yes").exited_with(1).saying("has fewer partitions than its source");

    stage.project.run("topics apply admin.yaml").succeeded();
    stage.project.run("dlt replay topology.yaml --yes --wait").succeeded();
    assert!(instance.terminate().success());
    assert_eq!((sorted_outputs(&stage), stage.dead_letters().len()), (vec![1, 2], 2));
}

#[test]
fn without_that_right_a_new_partition_waits_for_its_tiers_while_the_old_ones_run() {
    let (stage, mut instance) = grown_without_the_right_to_alter("on_error: {retry: [1s], order: none}");
    wait_until("the old partition has gone on", || stage.committed() == [Some(1), None]);
    assert!(instance.log().contains("has 1 of the 2 partitions"));
    assert!(status(&stage).contains("! new partitions of the source wait"));
    stage.project.run("run topology.yaml --drain").exited_with(1).saying("has 1 of the 2 partitions");

    stage.project.run("topics apply admin.yaml").succeeded();
    wait_until("the new partition has run", || stage.committed() == [Some(1), Some(2)]);
    assert!(instance.terminate().success());
    assert_eq!(sorted_outputs(&stage), [0, 1, 2]);
}
