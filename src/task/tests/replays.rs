use super::rig::{CALL, Rig, header_of, status};
use super::{header, record};
use crate::base::record::{Partition, Record};
use crate::format::codec::Catalog;
use crate::stored::replay::{Correction, release_block, replay_block};

const POSITIVE: &str = "steps: [require: {that: value > 0, message: no}]\non_error: {dead_letter: {then: hold_key}}";

#[test]
fn a_key_waits_behind_its_dead_letter_until_a_replay_gets_through() {
    let mut rig = Rig::new(POSITIVE);
    rig.send("k", 0).send("k", 1).send("other", 2).expect(&["0 invalid: no", "1 held", "2 delivered"]);
    assert_eq!(rig.driver.task().position().offset_metadata.letter_keys, 1);
    rig.replay(0, record("0"), false).expect(&["0 invalid: no"]);
    assert!(rig.lines.last().unwrap().ends_with(" x-replay-count=1"));
    rig.replay(0, record("5"), true).expect(&["0 delivered", "1 delivered"]);
    assert_eq!(rig.driver.state(), Default::default());
}

#[test]
fn a_discard_frees_only_the_key_that_waits_for_it() {
    let mut rig = Rig::new(POSITIVE);
    rig.send("k", 0).send("k", -1).send("k", 2).expect(&["0 invalid: no", "1 held", "2 held"]);
    rig.discard(7).expect(&["7 released"]).discard(0).expect(&["0 released", "1 invalid: no"]);
    rig.discard(0).expect(&["0 released"]).discard(1).expect(&["1 released", "2 delivered"]);
    assert_eq!(rig.driver.state(), Default::default());
}

#[test]
fn a_correction_with_another_key_frees_the_old_one_and_waits_for_the_new() {
    let mut rig = Rig::new(POSITIVE);
    rig.send("old", 0).send("old", 1).send("k", 0).outcomes();
    rig.replay(0, record("5"), true).expect(&["0 released", "0 held", "1 delivered"]);
    rig.discard(2).expect(&["2 released", "0 delivered"]);
}

#[test]
fn a_replay_keeps_its_idempotency_key_through_queues_and_tiers_and_a_correction_gets_another() {
    for is_corrected in [false, true] {
        let mut rig = Rig::calling("attempts: 1, retry: [10s], breaker: off");
        rig.serve(|_| status(422)).send("k", 0).fail(&["k/1", "k/0"]).send("k", 1).outcomes();
        rig.replay(0, record("0"), is_corrected).expect(&["0 held"]);
        rig.fail(&["k/0"]).wait(10_000).expect(&["1 delivered", "0 tier 1"]).wait(10_000);
        assert!(rig.lines.last().unwrap().contains(" x-replay-count=1"));
        assert_eq!(rig.lines.last().unwrap().contains(" x-correction="), is_corrected);
        let calls = rig.calls.iter().filter(|(_, call)| call.http().url.ends_with("k/0"));
        let keys = Vec::from_iter(calls.map(|(_, call)| header_of(call, "idempotency-key")));
        assert_eq!((keys.len(), keys[0] != keys[1], keys[1] == keys[2]), (3, is_corrected, true));
    }
}

#[test]
fn a_hold_passes_from_a_retry_to_its_dead_letter_and_back() {
    let mut rig = Rig::calling("attempts: 1, retry: [10s], breaker: off, dead_letter: {then: hold_key}");
    rig.fail(&["k/0"]).send("k", 0).send("k", 1).wait(10_000).send("k", 2);
    rig.expect(&["0 tier 1", "1 held", "0 transient: the service answered 503", "2 held"]);
    rig.replay(0, record("0"), false).discard(0).expect(&["0 tier 1", "0 released"]);
    rig.fail(&[]).wait(10_000).expect(&["0 delivered", "1 delivered", "2 delivered"]);
    assert_eq!(rig.driver.state(), Default::default());
}

#[test]
fn a_stranger_in_the_replay_topic_is_a_dead_letter_and_holds_no_key() {
    let mut rig = Rig::new(POSITIVE);
    rig.driver.offer_replay(&record("1"), &Catalog::default());
    let outcomes = rig.send("k", 1).outcomes();
    assert!(outcomes.contains(&"0 delivered".into()) && outcomes.iter().any(|it| it.contains("no retry or replay")));
}

#[test]
fn a_sound_trace_context_is_sent_on_every_attempt() {
    let parent = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";
    let mut rig = Rig::new(&format!("steps: [{CALL}]\non_error: {{attempts: 1, retry: [1s], breaker: off}}"));
    let traced =
        Record { headers: &[header("TraceParent", parent.as_bytes()), header("tracestate", b"a=1")], ..record("1") };
    rig.fail(&[""]).offer(traced).wait(1000).fail(&[]).replay(0, traced, false);
    rig.offer(Record {
        headers: &[header("traceparent", b"00-\r\nx: y"), header("tracestate", b"a=1")],
        ..record("2")
    });
    let sent =
        Vec::from_iter(rig.calls.iter().map(|(_, call)| ["traceparent", "tracestate"].map(|it| header_of(call, it))));
    assert_eq!(
        sent,
        [[Some(parent), Some("a=1")], [Some(parent), Some("a=1")], [Some(parent), Some("a=1")], [None; 2]]
    );
}

#[test]
fn version_1_of_replay_commands_and_of_a_dead_letters_hold_is_written_as_the_golden_file() {
    let (source, corrected) = (Partition::new("in", 2), record("5"));
    let blocks = [
        replay_block("t.s", &source, &corrected, 2, Some(Correction::of(&corrected)), false),
        release_block("t.s", &source, 7),
    ];
    let header = |it: crate::base::record::Header<'_>| {
        format!("{}={}", it.name.escape_ascii(), it.value.unwrap().escape_ascii())
    };
    let mut lines: String =
        blocks.iter().map(|block| Vec::from_iter(block.headers().map(header)).join(" ") + "\n").collect();
    let mut rig = Rig::new(POSITIVE);
    rig.send("k", 0).replay(9, corrected, true);
    lines.extend(
        rig.driver.state().iter().map(|(key, value)| format!("{}\t{}\n", hex::encode(key), hex::encode(value))),
    );
    assert!(lines == include_str!("../../../tests/golden/replay-v1.txt"), "\n{lines}");
}
