//! The other tests are worth what the checker and its reader are, so show that they can fail.

use crate::support::checker::Fate::{DeadLettered, Delivered, Filtered};
use crate::support::checker::{Finding, Id, Input, check};
use crate::support::orders::Json;
use crate::support::{Kafka, Orders, Record};

fn findings(delivered: &[Id], dead_letters: &[Id]) -> Vec<Finding> {
    let inputs = [
        (1, Some("a"), Delivered),
        (2, Some("b"), Delivered),
        (3, Some("a"), Filtered),
        (4, Some("a"), Delivered),
        (5, Some("b"), DeadLettered),
        (6, None, Delivered),
        (7, None, Delivered),
    ];
    check(&inputs.map(|(id, key, fate)| Input { id, key, fate }), delivered, dead_letters)
}

#[test]
fn accepts_any_order_between_keys_and_among_keyless_records() {
    assert_eq!(findings(&[1, 2, 4, 6, 7], &[5]), []);
    assert_eq!(findings(&[7, 1, 4, 6, 2], &[5]), []);
}

#[test]
fn catches_a_lost_record() {
    assert_eq!(findings(&[1, 4, 6, 7], &[5]), [Finding::Lost { id: 2, expected: Delivered }]);
    assert_eq!(findings(&[1, 2, 4, 6, 7], &[]), [Finding::Lost { id: 5, expected: DeadLettered }]);
}

#[test]
fn catches_a_repeated_record() {
    assert_eq!(findings(&[1, 2, 4, 1, 6, 7], &[5]), [Finding::Repeated { id: 1, times: 2 }]);
    assert_eq!(findings(&[1, 2, 4, 6, 7], &[5, 5]), [Finding::Repeated { id: 5, times: 2 }]);
    assert_eq!(findings(&[1, 2, 4, 6, 7], &[5, 2]), [Finding::Repeated { id: 2, times: 2 }]);
}

#[test]
fn catches_swapped_records() {
    assert_eq!(findings(&[4, 2, 1, 6, 7], &[5]), [Finding::Overtaken { id: 1, by: 4 }]);
}

#[test]
fn catches_a_record_in_the_wrong_place() {
    let misrouted = |id, expected, found| [Finding::Misrouted { id, expected, found }];
    assert_eq!(findings(&[1, 2, 3, 4, 6, 7], &[5]), misrouted(3, Filtered, Delivered));
    assert_eq!(findings(&[1, 4, 6, 7], &[2, 5]), misrouted(2, Delivered, DeadLettered));
}

#[test]
fn catches_a_record_that_was_never_sent() {
    assert_eq!(findings(&[1, 2, 4, 6, 7, 8], &[5]), [Finding::Invented { id: 8 }]);
}

#[test]
fn catches_a_lost_a_repeated_and_a_swapped_order_in_kafka() {
    let kafka = Kafka::shared();
    let target = kafka.topic("summaries", 3);
    let source = format!("{target}.source");
    kafka.create_topic(&format!("{source}.DLT"), 1, &[]);
    let orders = Orders { count: 50, customers: 1 };
    let mut paid: Vec<Id> = (0..orders.count).filter(|&number| orders.get(number).fate() == Delivered).collect();
    let (lost, repeated, earlier, later) = (paid.remove(0), paid[0], paid[1], paid[2]);
    paid.swap(1, 2);
    paid.push(repeated);
    let summary = |&number: &Id| Record::new(orders.get(number).key(), orders.get(number).summary());
    kafka.send(&target, paid.iter().map(summary));

    let expected = [
        Finding::Overtaken { id: earlier, by: later },
        Finding::Lost { id: lost, expected: Delivered },
        Finding::Repeated { id: repeated, times: 2 },
    ];
    assert_eq!(orders.audit(&Json, kafka, &source, &target), expected);
}

#[test]
fn the_reader_skips_aborted_records_and_reads_past_an_open_transaction() {
    let kafka = Kafka::shared();
    let topic = kafka.topic("mixed", 1);
    let texts = |records: Vec<Record>| records.iter().map(|record| record.text().to_owned()).collect::<Vec<_>>();
    kafka.transaction().send(&topic, [Record::keyless("committed")]).commit();
    let open = kafka.transaction().send(&topic, [Record::keyless("aborted")]);
    kafka.send(&topic, [Record::keyless("hidden")]);
    assert_eq!(texts(kafka.read_visible(&topic)), ["committed"]);

    std::thread::scope(|scope| {
        let reader = scope.spawn(|| kafka.read_all(&topic));
        std::thread::sleep(std::time::Duration::from_secs(1));
        open.abort();
        assert_eq!(texts(reader.join().unwrap()), ["committed", "hidden"]);
    });
}
