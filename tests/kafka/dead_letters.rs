//! Records that fail, and records that the broker refuses.

use crate::support::{Record, Stage, noise, now, wait_until};

fn offsets(letters: &[Record]) -> Vec<i64> {
    letters.iter().map(|letter| letter.header("x-original-offset").unwrap().parse().unwrap()).collect()
}

#[test]
fn a_bad_record_is_one_raw_letter_stamped_now_and_its_partition_goes_on() {
    let stage = Stage::simple("");
    let month_ago = now() - 30 * 24 * 3600 * 1000;
    let undecodable = Record::new(b"\xff", b"\xfe").with_header("n", b"\0\xff").with_null_header("n");
    let started = now();
    stage.send([undecodable.clone().with_timestamp(month_ago), Record::keyless("oops"), Record::keyless("7")]);
    let run = stage.drain().succeeded();
    assert!(!run.stderr.contains("oops"), "a payload is in the log");

    assert_eq!(stage.output_numbers(), [7]);
    let letters = stage.dead_letters();
    assert_eq!(offsets(&letters), [0, 1]);
    assert_eq!((&letters[0].key, &letters[0].value), (&undecodable.key, &undecodable.value));
    assert_eq!(letters[0].headers[..2], undecodable.headers);
    assert_eq!(letters[0].header("x-original-timestamp"), Some(month_ago.to_string().as_str()));
    assert!(letters[0].timestamp >= Some(started));
    assert_eq!((letters[1].text(), letters[1].header("x-stage")), ("oops", Some(stage.group.as_str())));
    assert_eq!(stage.committed(), [Some(3)]);
}

#[test]
fn what_a_target_would_refuse_is_dead_lettered_without_an_abort() {
    let stage = Stage::simple("from: {topic: '${IN}', format: text}");
    let limits =
        [("cleanup.policy", "compact"), ("max.message.bytes", "2000"), ("message.timestamp.before.max.ms", "600000")];
    stage.kafka.create_topic(&stage.output, 1, &limits);
    let fitting = vec![Record::new("k", noise(900)); 3];
    let refused =
        [Record::keyless("1"), Record::new("k", noise(3000)), Record::new("k", "1").with_timestamp(now() - 3_600_000)];
    stage.send(refused.iter().chain(&fitting));
    let run = stage.drain().succeeded();
    assert!(!run.stderr.contains("transaction failed"), "{}", run.stderr);

    assert_eq!(stage.outputs().len(), 3);
    let letters = stage.dead_letters();
    assert_eq!(offsets(&letters), [0, 1, 2]);
    for (letter, cause) in letters.iter().zip(["compacted", "max.message.bytes", "older"]) {
        assert!(letter.header("x-ex-message").unwrap().contains(cause), "{letter:?}");
    }
}

/// The broker stores these topics uncompressed, which no check before sending foresees.
const UNCOMPRESSED: [(&str, &str); 2] = [("compression.type", "uncompressed"), ("max.message.bytes", "20000")];

#[test]
fn a_record_that_only_the_broker_refuses_is_found_among_its_batch() {
    let stage = Stage::simple("steps:\n  - emit: {topic: '${OUT}.audit', value: 1}");
    stage.kafka.create_topic(&stage.output, 1, &UNCOMPRESSED);
    let large = format!("\"{}\"", "a".repeat(50_000));
    stage.send((0..300).map(|at| Record::new("k", if at % 100 == 42 { large.clone() } else { at.to_string() })));
    stage.drain().succeeded().saying("transaction failed");

    assert_eq!(stage.output_numbers(), Vec::from_iter((0..300).filter(|at| at % 100 != 42)));
    let letters = stage.dead_letters();
    assert_eq!(offsets(&letters), [42, 142, 242]);
    assert!(
        letters
            .iter()
            .all(|letter| letter.text() == large && letter.header("x-ex-message").unwrap().contains("refused"))
    );
    assert_eq!(
        stage.kafka.read_all(&format!("{}.audit", stage.output)).len(),
        297,
        "a failed record leaves nothing behind"
    );
}

#[test]
fn a_refusal_of_many_records_at_once_blames_only_the_guilty() {
    let stage = Stage::simple("");
    stage.kafka.create_topic(&stage.output, 1, &[("message.timestamp.before.max.ms", "600000")]);
    let mut instance = stage.start("a");
    instance.wait_for_log("task started", 1);
    // The running instance still believes in the old settings.
    stage.kafka.set_config(&stage.output, &[("cleanup.policy", "compact")]);
    stage.send(
        (0..50).map(|at| if at == 20 { Record::keyless("20") } else { Record::new(at.to_string(), at.to_string()) }),
    );
    wait_until("all have settled", || stage.committed() == [Some(50)]);
    assert!(instance.terminate().success());
    assert_eq!(stage.output_numbers(), Vec::from_iter((0..50).filter(|&at| at != 20)));
    assert_eq!(offsets(&stage.dead_letters()), [20]);
}

#[test]
fn a_letter_that_cannot_fit_becomes_a_pointer_after_a_warning_at_start() {
    let stage = Stage::simple("");
    stage.kafka.create_topic(&stage.letters, 1, &UNCOMPRESSED);
    let nearly_full = Record::new("k", noise(20_000 - 20 - 70)).with_header("origin", "east");
    let refused_by_the_broker = Record::new("k", "a".repeat(50_000));
    let huge_key = Record::new(noise(30_000), "oops");
    stage.send([nearly_full, refused_by_the_broker, huge_key, Record::keyless("1")]);
    stage.drain().succeeded().saying("only a pointer");

    assert_eq!(stage.output_numbers(), [1]);
    let letters = stage.dead_letters();
    assert_eq!(
        letters.iter().map(|letter| letter.header("x-pointer").unwrap()).collect::<Vec<_>>(),
        ["value", "value", "record"]
    );
    assert_eq!(letters[1].json(), serde_json::json!({"topic": stage.input, "partition": 0, "offset": 1}));
    assert_eq!((letters[0].key_text(), letters[0].header("origin"), &letters[2].key), ("k", Some("east"), &None));
}

#[test]
fn what_the_source_took_compressed_can_be_dead_lettered_whole() {
    let stage = Stage::simple("");
    stage.kafka.create_topic(&stage.letters, 1, &[]);
    let large = Record::new("k", "a".repeat(3 << 20));
    stage.kafka.writer(&[("compression.type", "gzip"), ("message.max.bytes", "9000000")]).send(&stage.input, [&large]);
    stage.drain().succeeded();
    assert!(stage.dead_letters().into_iter().map(|letter| letter.value).eq([large.value]));
}

#[test]
fn too_many_letters_pause_the_stage_until_it_is_resumed() {
    let stage = Stage::simple("steps:\n  - require: value < 0");
    stage.send_numbers(0..5000);
    stage.drain().exited_with(1).saying("1000 of its last 1000 records were dead-lettered").saying("onceflow resume");
    assert_eq!((stage.dead_letters().len(), stage.committed()), (1000, vec![Some(1000)]));

    stage.rewrite("", "");
    stage.drain().exited_with(1).saying("is paused");
    stage.project.run("resume topology.yaml").succeeded();
    stage.drain().succeeded();
    assert_eq!(stage.output_numbers(), Vec::from_iter(1000..5000));
}

#[test]
fn then_stop_commits_the_letter_and_nothing_after_it() {
    let stage =
        Stage::simple("steps:\n  - require: value != 2\non_error: {dead_letter: {then: stop, topic: '${OUT}.bad'}}");
    stage.send_numbers(0..5);
    stage.project.run("run topology.yaml --create-topics").exited_with(1).saying("offset 2 of");
    // A supervisor's restart must not undo the stop.
    stage.drain().exited_with(1).saying("is paused");
    assert_eq!(stage.output_numbers(), [0, 1]);

    stage.project.run("resume topology.yaml").succeeded();
    stage.drain().succeeded();
    assert_eq!(stage.output_numbers(), [0, 1, 3, 4]);
    assert_eq!(offsets(&stage.kafka.read_all(&format!("{}.bad", stage.output))), [2]);
}

#[test]
fn a_compacted_dead_letter_topic_is_refused() {
    let stage = Stage::simple("");
    stage.kafka.create_topic(&stage.letters, 1, &[("cleanup.policy", "compact")]);
    stage.drain().exited_with(1).saying("cleanup.policy=delete");
}
