//! Stored state that could overflow, keep a task busy for ever, or spoil an output. Each must be refused as damage.

use bumpalo::Bump;

use super::state::{STAGES, work_on};
use crate::store::{Changes, StoreError};
use crate::stored::sql_results::StatementResults;
use crate::task::Blocked;

/// The digest of the key `k`.
const K: &str = "86df0f1f2b6a443557c8471cb5d8fd33";
const NONE: &str = "ffffffffffffffff";
const ZERO: &str = "0000000000000000";
const ONE: &str = "0000000000000001";
const MOST: &str = "7fffffffffffffff";
const MOST_AS_VARINT: &str = "feffffffffffffffff01";

#[test]
fn state_that_does_not_add_up_is_damage() {
    let [running, tumbling, session, dedupe, _] = &*STAGES;
    let head =
        |numbers: &str| ("77".to_owned(), numbers.to_owned() + &hex::encode(&tumbling.timing().unwrap().1.outline));
    let hold = |numbers: [&str; 3]| (format!("68{K}"), numbers.concat());
    let queued = |offset, key| (format!("71{K}{ZERO}00000000"), format!("00{offset}{ZERO}00000001{key}0000000137"));
    let summary = |count: &str| format!("00000000016b0000300030{count}30");
    let window = |value: String| (format!("61{ONE}{K}"), value);
    for (what, stage, entries) in [
        ("a queue that ends at the last number", dedupe, vec![hold([ZERO, ZERO, NONE])]),
        ("a hold of nothing", dedupe, vec![hold([NONE, ZERO, ZERO]), queued(ONE, "6b")]),
        ("another key's record in a queue", dedupe, vec![hold([NONE, ZERO, ONE]), queued(ONE, "78")]),
        ("a negative offset in a queue", dedupe, vec![hold([NONE, ZERO, ONE]), queued(NONE, "6b")]),
        ("the largest count", running, vec![(format!("72{K}"), summary(MOST_AS_VARINT))]),
        ("the largest watermark", tumbling, vec![head(&format!("00{MOST_AS_VARINT}0000"))]),
        ("the largest watermark of a record that waits", tumbling, vec![(format!("76{ONE}"), MOST.to_owned())]),
        ("a window that was not counted", tumbling, vec![head("00040400"), window(summary("02"))]),
        ("a window larger than the look-ahead", tumbling, vec![head("02040400"), window("00".repeat(300_000))]),
        ("a session that ends at the last number", session, vec![(format!("73{K}"), [ZERO, MOST].concat())]),
        ("half a session", session, vec![(format!("73{K}"), ZERO.to_owned())]),
    ] {
        let entry = |(key, value)| (hex::decode::<String>(key).unwrap()[..].into(), hex::decode::<String>(value).ok());
        let outcome = work_on(stage, Changes::from_iter(entries.into_iter().map(entry)), 1);
        assert!(
            matches!(&outcome, Err(Blocked::Store(error)) if matches!(**error, StoreError::Damaged(_))),
            "{what}: {outcome:?}"
        );
    }
}

#[test]
fn a_mark_whose_decimal_is_no_number_is_damage() {
    let mark = include_str!("../../../tests/golden/processed-event-v1.json").replace("4.50", "4,50");
    let error = StatementResults::decode(mark.as_bytes()).unwrap().value(&Bump::new()).unwrap_err();
    assert!(error.to_string().contains("damaged"), "{error}");
}
