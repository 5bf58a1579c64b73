//! Edits and accidents that meet records while they wait.

use std::fs;

use crate::support::{Service, Stage, wait_until};

const TWO_TIERS: &str = "retry: [10ms, 10ms]";

struct Waiting {
    service: Service,
    stage: Stage<'static>,
}

impl Waiting {
    /// A stopped stage, with 0 in its second tier, 1 and 2 held behind it, and 3 delivered. No call fails any more.
    fn new() -> Waiting {
        let waiting = Waiting { service: Service::failing(|id| if id == 0 { 2 } else { 0 }), stage: Stage::simple("") };
        let Waiting { service, stage } = &waiting;
        waiting.edit("", TWO_TIERS);
        stage.send_under("k", 0..3);
        stage.send_under("other", [3]);
        service.stall(|call| call.id == 0);
        let mut instance = stage.start("a");
        service.wait_for_calls(3, 1);
        service.stall(|call| call.earlier >= 2);
        service.wait_for_calls(0, 3);
        let progress = stage.progress();
        wait_until("they wait in Kafka", || (progress.total(), progress.settled()) == (4, 1));
        assert!(instance.terminate().success());
        service.release();
        waiting
    }

    fn edit(&self, from: &str, policy: &str) {
        self.stage
            .rewrite("", &format!("{}\non_error: {{attempts: 1, {policy}}}\n{from}", self.service.steps("value")));
    }

    fn rename_the_stage(&self) {
        let file = fs::read_to_string(self.stage.project.path().join("topology.yaml")).unwrap();
        self.stage.project.write("topology.yaml", file.replace("\n  s:\n", "\n  renamed:\n"));
    }
}

#[test]
fn a_tier_that_has_left_the_file_is_followed_until_it_is_empty() {
    let waiting = Waiting::new();
    let stage = &waiting.stage;
    waiting.edit("", "retry: [10ms]");
    stage.drain().succeeded();
    assert_eq!(stage.output_numbers(), [3, 0, 1, 2]);

    stage.send_under("k", [4]);
    stage.drain().succeeded();
    assert!(!stage.progress().metadata().contains(&stage.tier(2)));
    stage.kafka.delete_topic(&stage.tier(2));
    stage.send_under("k", [5]);
    stage.drain().succeeded();
    assert_eq!(stage.output_numbers(), [3, 0, 1, 2, 4, 5]);
}

#[test]
fn an_edit_that_would_strand_records_is_refused_until_they_have_drained() {
    let waiting = Waiting::new();
    let stage = &waiting.stage;
    let other_source = format!("from: {}", stage.kafka.topic("other", 1));
    let unread = format!("3 records of {} wait in the retries or replays of stage `s`", stage.input);

    for policy in ["", &format!("{TWO_TIERS}, order: none")] {
        waiting.edit("", policy);
        stage
            .drain()
            .exited_with(1)
            .saying("held records would be lost")
            .saying("Put `retry`, `order` and `then` back");
    }
    waiting.edit(&other_source, TWO_TIERS);
    stage.drain().exited_with(1).saying(&unread).saying("Put that stage, source and group back");
    waiting.edit("", TWO_TIERS);
    waiting.rename_the_stage();
    stage.drain().exited_with(1).saying(&unread);
    assert_eq!(stage.output_numbers(), [3]);

    waiting.edit("", TWO_TIERS);
    stage.drain().succeeded();
    waiting.edit("", "");
    stage.send_under("k", [4]);
    stage.drain().succeeded();
    waiting.edit(&other_source, "");
    stage.drain().succeeded();
    assert_eq!(stage.output_numbers(), [3, 0, 1, 2, 4]);
}

#[test]
fn deleting_the_groups_offsets_gives_up_the_records_of_a_removed_stage() {
    let waiting = Waiting::new();
    let stage = &waiting.stage;
    waiting.edit("from: {topic: '${IN}', start: latest}", TWO_TIERS);
    waiting.rename_the_stage();
    stage.drain().exited_with(1).saying("delete the group's offsets");
    stage.kafka.delete_group(&stage.group);
    stage.drain().succeeded();
    assert_eq!(stage.output_numbers(), [3]);
}

/// Deletes the topic, which the next run creates again, and takes the way out. Returns what is then delivered.
fn accept_the_loss_of(topic: &str, stage: &Stage<'_>, message: &str) -> Vec<u32> {
    stage.kafka.delete_topic(topic);
    stage.send_under("k", [4]);
    stage.drain().exited_with(1).saying(message).saying("offsets reset FILE --accept-loss");
    assert_eq!(stage.output_numbers(), [3]);
    assert!(stage.project.run("status topology.yaml").succeeded().stdout.contains("what waited is gone"));
    assert!(stage.reset("--accept-loss").succeeded().stdout.contains(&format!("{topic}/0 was deleted")));
    stage.drain().succeeded();
    stage.output_numbers()
}

#[test]
fn a_deleted_tier_stops_the_stage_and_accepting_its_loss_frees_the_held_records() {
    let Waiting { stage, .. } = &Waiting::new();
    assert_eq!(accept_the_loss_of(&stage.tier(2), stage, "waited in it (1)"), [3, 1, 2, 4]);
}

#[test]
fn a_deleted_changelog_stops_the_stage_and_accepting_its_loss_keeps_the_retries() {
    let Waiting { stage, .. } = &Waiting::new();
    let mut outputs = accept_the_loss_of(&stage.changelog(), stage, "deleted and created again");
    // What said that 0 comes first went with the changelog.
    outputs.sort_unstable();
    assert_eq!(outputs, [0, 3, 4]);
}

#[test]
fn what_waits_outlives_offsets_that_kafkas_own_tool_has_set() {
    let Waiting { stage, .. } = &Waiting::new();
    stage.kafka.reset_offsets(&stage.group, &stage.input);
    stage.reset("--to earliest").exited_with(1).saying("wait in retries");
    stage.drain().succeeded();
    assert_eq!(stage.output_numbers(), [3, 0, 1, 2]);
}

#[test]
fn a_reset_keeps_what_waits_and_does_not_go_back_over_it() {
    let Waiting { stage, .. } = &Waiting::new();
    let (metadata, shown) = (stage.progress().metadata(), stage.project.run("offsets show topology.yaml").succeeded());
    assert!(shown.stdout.contains("1 retry, 0 replays and 2 held records under 1 key"), "{}", shown.stdout);
    stage.reset("--to earliest").exited_with(1).saying("wait in retries").saying("run FILE --drain");

    stage.send_under("k", [4]);
    let plan = stage.reset("--to latest").succeeded().stdout;
    assert!(plan.contains("skips 1") && plan.contains("3 records still wait"), "{plan}");
    assert_eq!((stage.committed(), stage.progress().metadata()), (vec![Some(5)], metadata));
    stage.send_under("k", [5]);
    stage.drain().succeeded();
    assert_eq!(stage.output_numbers(), [3, 0, 1, 2, 5]);
}

#[test]
fn what_is_left_in_a_tier_runs_only_on_request_once_its_position_has_expired() {
    let Waiting { stage, .. } = &Waiting::new();
    stage.kafka.delete_group(&stage.group);
    let left = format!("left in {}/0", stage.tier(2));
    stage.reset("--to latest").exited_with(1).saying(&left).saying("--accept-repeats");

    // Nor does an offset from Kafka's own tool say where the stage was in its tiers.
    stage.kafka.set_offset(&stage.group, &stage.input, 4);
    stage.drain().exited_with(1).saying(&stage.tier(2)).saying("--accept-repeats");
    stage.reset("--accept-repeats").succeeded();
    stage.drain().succeeded();
    assert_eq!(stage.output_numbers(), [3, 0, 1, 2]);
}
