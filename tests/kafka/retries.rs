//! What retry tiers and held keys do to a record, and to those around it.

use crate::support::checker::Id;
use crate::support::{Instance, Record, Service, Stage, noise, now, wait_until};

const FOR_GOOD: u32 = u32::MAX;
/// Kafka's default for `max.message.bytes`, less what a batch of one record with a short key adds to its value.
const LARGEST_VALUE: usize = 1_048_588 - 75;

/// Calls with each record's offset, and takes any bytes.
fn raw_stage(service: &Service, retry: &str) -> Stage<'static> {
    let from = "from: {topic: '${IN}', format: bytes, tombstones: process}";
    let on_error = format!("on_error: {{attempts: 1, retry: {retry}, breaker: off}}");
    Stage::simple(&format!("{from}\n{}\n{on_error}", service.steps("meta.offset")))
}

/// Answers the first record only once the stage has read them all, so that none comes too late to be held.
/// `last` must have a key of its own.
fn start_with_all_read(stage: &Stage<'_>, service: &Service, last: Id) -> Instance {
    service.stall(|call| call.id == 0);
    let instance = stage.start("a");
    service.wait_for_calls(last, 1);
    instance
}

/// Returns its log.
#[track_caller]
fn finish(stage: &Stage<'_>, service: &Service, mut instance: Instance, count: u64) -> String {
    service.release();
    stage.progress().wait_until_settled(count);
    assert!(instance.terminate().success());
    instance.log()
}

/// Asserts that `stored` is `original` with one set of our headers after its own.
#[track_caller]
fn assert_wraps(stored: &Record, original: &Record) {
    assert!((&stored.key, &stored.value) == (&original.key, &original.value), "{:.200}", format!("{stored:?}"));
    let (own, ours) = stored.headers.split_at(original.headers.len());
    assert_eq!(own, original.headers);
    let mut names = Vec::from_iter(ours.iter().map(|(name, _)| name));
    names.sort_unstable();
    assert!(names.iter().all(|name| name.starts_with("x-")) && names.is_sorted_by(|a, b| a < b), "{names:?}");
}

#[test]
fn a_record_comes_through_tiers_and_holds_byte_for_byte() {
    let (started, month_ago) = (now(), now() - 30 * 24 * 3600 * 1000);
    let odd = |record: Record| {
        let record = record.with_header("t", "1").with_null_header("a").with_header("b", "").with_header("t", "3");
        record.with_header("n", b"\0\0\0\xff").with_header("x-attempt", "mine").with_timestamp(month_ago)
    };
    let (null, empty) = (Record::tombstone(b"\xff"), Record::new(b"\xff", ""));
    // Each with how often it fails.
    let cases = [
        (odd(null.clone()), 3),
        (odd(empty.clone()), 1),
        (null.clone().with_timestamp(started), 0),
        (empty.clone().with_timestamp(started), 0),
        (odd(Record::new(b"\xff", b"\xfe")), FOR_GOOD),
        (odd(null), FOR_GOOD),
        (odd(empty), FOR_GOOD),
        (Record::new("other", "last").with_timestamp(started), 0),
    ];
    let (records, failures): (Vec<_>, Vec<_>) = cases.into_iter().unzip();
    let service = Service::failing(move |id| failures[id as usize]);
    let stage = raw_stage(&service, "[10ms, 10ms, 10ms]");
    stage.send(&records);
    let instance = start_with_all_read(&stage, &service, 7);

    service.stall(|call| call.id == 0 && call.earlier == 3);
    service.wait_for_calls(0, 4);
    let [retry] = &stage.kafka.read_all(&stage.tier(3))[..] else { panic!("one record waits in the last tier") };
    assert_wraps(retry, &records[0]);
    assert_eq!((retry.header("x-attempt"), retry.header("x-original-topic")), (Some("3"), Some(&*stage.input)));
    assert!(retry.timestamp >= Some(started) && retry.header("x-retry-at").is_some(), "{retry:?}");
    assert!(finish(&stage, &service, instance, 8).contains("held=6"));

    let unplaced = |record| Record { partition: None, offset: None, ..record };
    let outputs = Vec::from_iter(stage.outputs().into_iter().map(unplaced));
    assert_eq!(outputs, [7, 0, 1, 2, 3].map(|at| records[at].clone()));
    let letters = stage.dead_letters();
    assert_eq!(letters.len(), 3);
    for (letter, offset) in letters.iter().zip(4..) {
        assert_wraps(letter, &records[offset]);
        assert_eq!(letter.header("x-original-offset"), Some(&*offset.to_string()));
        assert_eq!(letter.header("x-original-timestamp"), Some(&*month_ago.to_string()));
        assert_eq!((letter.header("x-attempt"), letter.header("x-retry-at")), (Some("4"), None));
        assert!(letter.timestamp >= Some(started));
    }
}

#[test]
fn a_record_just_under_the_limit_is_retried_held_and_dead_lettered_whole() {
    let service = Service::failing(|id| if id < 2 { FOR_GOOD } else { 0 });
    let stage = raw_stage(&service, "[10ms]");
    let large = Record::new("k", noise(LARGEST_VALUE - 20));
    stage.send([&large, &large, &Record::new("other", "2")]);
    let instance = start_with_all_read(&stage, &service, 2);
    assert!(finish(&stage, &service, instance, 3).contains("retries=2 held=1"));

    let letters = stage.dead_letters();
    assert_eq!((letters.len(), stage.output_numbers()), (2, vec![2]));
    letters.iter().for_each(|letter| assert_wraps(letter, &large));
}

#[test]
fn topics_no_larger_than_the_source_take_what_compresses_and_a_pointer_to_the_rest() {
    let service = Service::failing(|id| [1, FOR_GOOD, FOR_GOOD, 0][id as usize]);
    let stage = raw_stage(&service, "[10ms]");
    stage.kafka.create_topic(&stage.tier(1), 1, &[("retention.ms", "-1")]);
    stage.kafka.create_topic(&stage.changelog(), 1, &[("cleanup.policy", "compact")]);
    stage.kafka.create_topic(&stage.letters, 1, &[]);
    let large = ["a", "b"].map(|letter| Record::new("k", letter.repeat(3 << 20)));
    stage.kafka.writer(&[("compression.type", "gzip")]).send(&stage.input, &large);
    stage.send([Record::new("k", noise(LARGEST_VALUE - 20)), Record::new("other", "3")]);
    let instance = start_with_all_read(&stage, &service, 3);
    let log = finish(&stage, &service, instance, 4);
    assert!(log.contains("only a pointer") && log.contains("retries=2 held=2"), "{log}");

    let values = stage.outputs().into_iter().map(|output| output.value);
    assert!(values.eq([Some(b"3".to_vec()), large[0].value.clone()]));
    let [whole, pointer] = &stage.dead_letters()[..] else { panic!("two records fail for good") };
    assert_wraps(whole, &large[1]);
    assert_eq!(pointer.json(), serde_json::json!({"topic": stage.input, "partition": 0, "offset": 2}));
    assert!(pointer.header("x-ex-message").unwrap().contains("cannot retry it"), "{pointer:?}");
}

#[test]
fn each_kind_of_failure_ends_in_one_letter_and_only_spent_retries_are_compensated() {
    let service = Service::new(|call| match (call.id, call.earlier) {
        (1, 0..10) | (2, _) => 503,
        (1, _) => 422,
        _ => 200,
    });
    let on_error = "on_error:
  attempts: 10
  backoff: {first: 1ms, max: 1ms}
  retry: [10ms, 10ms, 10ms, 10ms]
  dead_letter: {headers: spring}
  compensate: {topic: '${OUT}.undo', value: {order: value, attempts: error.attempts}}";
    let stage = Stage::simple(&format!("{}\n{on_error}", service.steps("value")));
    stage.project.run("topics apply topology.yaml").succeeded();
    stage.kafka.send(&stage.tier(2), [Record::new("3", "99")]);
    stage.send([Record::new("0", "oops")]);
    stage.send_numbers(1..4);
    stage.drain().succeeded();

    assert_eq!(stage.output_numbers(), [3]);
    assert_eq!([1, 2, 3, 99].map(|id| service.times_called(id)), [11, 50, 1, 0]);
    let mut letters = stage.dead_letters();
    letters.sort_by(|a, b| a.value.cmp(&b.value));
    let summaries = letters.iter().map(|letter| {
        let [class, attempt, topic] =
            ["x-exception-class", "x-attempt", "x-original-topic"].map(|name| letter.header(name).unwrap());
        [letter.text(), class, attempt, topic]
    });
    let expected = [
        ["1", "invalid", "11", &stage.input],
        ["2", "transient", "50", &stage.input],
        ["99", "invalid", "1", &stage.tier(2)],
        ["oops", "invalid", "1", &stage.input],
    ];
    assert_eq!(Vec::from_iter(summaries), expected);

    let spent = &letters[1];
    let all = |name| Vec::from_iter(spent.headers.iter().filter(|it| it.0 == name).map(|it| it.1.clone().unwrap()));
    assert_eq!(all("x-attempt").len(), 1);
    assert_eq!(all("kafka_dlt-original-topic"), [stage.input.as_bytes()]);
    assert_eq!(all("kafka_dlt-original-partition"), [0i32.to_be_bytes()]);
    assert_eq!(all("kafka_dlt-original-offset"), [2i64.to_be_bytes()]);
    assert_eq!(spent.header("x-compensation"), Some("sent"));
    let [undo] = &stage.kafka.read_all(&format!("{}.undo", stage.output))[..] else { panic!("one is compensated") };
    assert_eq!((undo.key_text(), undo.text()), ("2", r#"{"order":2,"attempts":50}"#));
}

#[test]
fn a_compensation_does_not_commit_without_its_letter() {
    let service = Service::failing(|_| FOR_GOOD);
    let on_error = "on_error: {attempts: 1, breaker: off, compensate: {topic: '${OUT}.undo', value: 1}}";
    let stage = Stage::simple(&format!("{}\n{on_error}", service.steps("meta.offset")));
    // Only the broker can tell that the whole dead letter is too large, and so the first transaction fails.
    stage.kafka.create_topic(
        &stage.letters,
        1,
        &[("compression.type", "uncompressed"), ("max.message.bytes", "20000")],
    );
    stage.send([Record::new("k", format!("\"{}\"", "a".repeat(50_000)))]);
    stage.drain().succeeded().saying("transaction failed");
    assert_eq!((stage.dead_letters().len(), stage.kafka.read_all(&format!("{}.undo", stage.output)).len()), (1, 1));
}

#[test]
fn drain_waits_for_retries_and_leaves_the_tiers_empty_with_no_lag() {
    let service = Service::failing(|id| [2, 0, 1][id as usize]);
    let stage = Stage::simple(&format!("{}\non_error: {{attempts: 1, retry: [1s, 1s]}}", service.steps("value")));
    stage.send_under("k", 0..3);
    stage.drain().succeeded();
    assert_eq!(stage.output_numbers(), [0, 1, 2]);
    for tier in [1, 2].map(|number| stage.tier(number)) {
        assert_eq!(stage.kafka.read_all(&tier), []);
        assert_eq!(stage.kafka.committed(&stage.group, &tier), [Some(stage.kafka.end_offsets(&tier)[0])]);
    }
}

#[test]
fn a_running_stage_trims_what_has_settled_and_not_what_waits() {
    let service = Service::failing(|id| id as u32);
    let stage = Stage::simple(&format!("{}\non_error: {{attempts: 1, retry: [10ms, 1h]}}", service.steps("value")));
    stage.send_numbers([1, 2]);
    let _instance = stage.start("a");
    [1, 2].into_iter().for_each(|id| service.wait_for_calls(id, 2));
    wait_until("the first tier is trimmed", || {
        stage.kafka.start_offsets(&stage.tier(1)) == stage.kafka.end_offsets(&stage.tier(1))
    });
    assert_eq!(Vec::from_iter(stage.kafka.read_all(&stage.tier(2)).iter().map(Record::text)), ["2"]);
}

#[test]
fn max_held_pauses_the_source_and_not_the_tiers() {
    let service = Service::failing(|id| u32::from(id == 0));
    let on_error = "on_error: {attempts: 1, retry: [2s], max_held: 5}";
    let stage = Stage::simple(&format!("{}\n{on_error}", service.steps("value")));
    // More than a task takes on at a time.
    stage.send_under("hot", 0..300);
    stage.send_under("other", [300]);
    stage.drain().succeeded();
    assert_eq!(service.called_ids()[..3], [0, 0, 1]);
    let mut outputs = stage.output_numbers();
    assert_eq!(outputs.extract_if(.., |number| *number == 300).count(), 1);
    assert_eq!(outputs, Vec::from_iter(0..300));
}

#[test]
fn with_order_none_later_records_overtake_and_no_state_is_kept() {
    let service = Service::failing(|id| u32::from(id == 0));
    let on_error = "on_error: {attempts: 1, retry: [10ms], order: none}";
    let stage = Stage::simple(&format!("{}\n{on_error}", service.steps("value")));
    stage.send_under("k", 0..3);
    stage.send_under("other", [3]);
    let instance = start_with_all_read(&stage, &service, 3);
    finish(&stage, &service, instance, 4);
    assert_eq!((stage.output_numbers(), stage.kafka.partitions(&stage.changelog())), (vec![1, 2, 3, 0], 0));
}
