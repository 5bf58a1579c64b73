use super::rig::{CALL, Rig, answer, status};
use super::{NOW_MS, header, record};
use crate::base::record::{Header, Record};

const TIERS: &str = "attempts: 1, retry: [10s, 30s]";

#[test]
fn a_key_waits_behind_its_retry_while_others_pass() {
    let mut rig = Rig::calling(TIERS);
    rig.fail(&["a/0", "a/2"]).send("a", 0).send("b", 1).send("a", 2).send("a", 3);
    rig.expect(&["0 tier 1", "1 delivered", "2 held", "3 held"]);
    assert_eq!(rig.driver.task().position().offset_metadata.waiting(), 3);
    rig.wait(9999).expect(&[]).wait(1).expect(&["0 tier 2"]);
    // A released record that fails is the new head.
    rig.fail(&["a/2"]).wait(30_000).expect(&["0 delivered", "2 tier 1"]).send("a", 4).expect(&["4 held"]);
    rig.fail(&[]).wait(10_000).expect(&["2 delivered", "3 delivered", "4 delivered"]);
    rig.send("a", 5).expect(&["5 delivered"]);
    let offset_metadata = rig.driver.task().position().offset_metadata;
    assert_eq!((offset_metadata.waiting(), offset_metadata.held_keys), (0, 0));
}

#[test]
fn a_dead_letter_frees_its_key_and_a_tombstone_waits_its_turn() {
    let mut rig = Rig::new(&format!("from: {{topic: in, tombstones: pass}}\nsteps: [{CALL}]\non_error: {{{TIERS}}}"));
    rig.fail(&[""]).send("k", 0).offer(Record { value: None, ..record("") }).expect(&["0 tier 1", "1 held"]);
    rig.serve(|_| status(422)).wait(10_000).expect(&["0 invalid: the service answered 422", "1 delivered"]);
    assert_eq!(rig.lines.last().unwrap(), "out k -");
}

#[test]
fn null_keys_and_order_none_overtake() {
    for (key, order) in [("", "key"), ("k", "none")] {
        let mut rig =
            Rig::new(&format!("steps: [http: 'http://pay/{{value}}']\non_error: {{{TIERS}, order: {order}}}"));
        rig.fail(&["0"]).send(key, 0).send(key, 1).expect(&["0 tier 1", "1 delivered"]);
        rig.fail(&[]).wait(10_000).expect(&["0 delivered"]);
    }
}

#[test]
fn max_held_stops_the_source_but_not_the_tiers() {
    let mut rig = Rig::calling(&format!("{TIERS}, max_held: 1"));
    rig.fail(&["0"]).send("a", 0).send("a", 1).send("b", 2).expect(&["0 tier 1", "1 held"]);
    rig.fail(&[]).wait(10_000).expect(&["0 delivered", "1 delivered", "2 delivered"]);
}

#[test]
fn a_long_retry_after_keeps_only_its_own_key_waiting() {
    let mut rig = Rig::new(&format!("steps: [dedupe: {{id: value, for: 1h}}, {CALL}]\non_error: {{{TIERS}}}"));
    rig.serve(|_| answer(429, &[("retry-after", "15")], "")).send("a", 0).fail(&[""]).send("b", 1).send("a", 2);
    rig.expect(&["0 tier 1", "1 tier 1", "2 held"]).fail(&[]);
    // It goes to the end of its tier with no call, and keeps its time, its attempts and its id.
    rig.wait(10_000).expect(&["0 tier 1", "1 delivered"]).send("c", 0).expect(&["3 filtered"]);
    assert!(rig.lines[2].contains("x-attempt=1 "), "{}", rig.lines[2]);
    rig.wait(5000).expect(&["0 delivered", "2 delivered"]);
    assert_eq!(rig.times(), [0, 0, 10_000, 15_000, 15_000]);
}

#[test]
fn retry_rate_spreads_what_is_due() {
    let mut rig = Rig::calling(&format!("{TIERS}, retry_rate: 2/s, breaker: off"));
    rig.fail(&[""]).send("a", 0).send("b", 1).send("c", 2).fail(&[]).wait(20_000);
    assert_eq!(rig.times()[3..], [10_000, 10_500, 11_000]);
}

#[test]
fn steps_see_a_retried_or_held_record_as_its_source_had_it() {
    let seen = "set: {offset: meta.offset, attempt: meta.attempt, time: meta.timestamp}";
    let mut rig = Rig::new(&format!("steps: [http: 'http://pay/', {seen}]\non_error: {{{TIERS}}}"));
    let headers =
        [header("x-letter-version", b"9"), Header { name: b"a", value: None }, header("b", b""), header("b", b"\xff")];
    let input = Record { headers: &headers, ..record("{}") };
    rig.fail(&[""]).offer(input).offer(input).wait(10_000).fail(&[]).wait(30_000);
    let line = |offset, attempt| {
        let value = format!(r#"{{"offset":{offset},"attempt":{attempt},"time":"2026-03-01T10:00:06.007Z"}}"#);
        format!("out k {value} x-letter-version=9 a=- b= b=\\xff")
    };
    assert_eq!(rig.lines[2..], [line(0, 3), line(1, 1)]);
}

#[test]
fn version_1_of_a_retry_and_of_its_dead_letter_is_written_as_the_golden_file() {
    let compensate = "compensate: {topic: undo, value: {id: value, why: error.message, tries: error.attempts}}";
    let on_error = format!("{TIERS}, {compensate}, dead_letter: {{headers: spring}}, breaker: off");
    let mut rig = Rig::new(&format!("from: {{topic: in, event_id: value}}\nsteps: [{CALL}]\non_error: {{{on_error}}}"));
    rig.fail(&[""]).offer(Record { headers: &[header("n", b"\xff")], ..record("7") }).wait(40_000);
    let line = |line: &String| line.replace(&rig.stage.version, "VERSION").as_bytes().escape_ascii().to_string() + "\n";
    let lines: String = rig.lines.iter().map(line).collect();
    assert!(lines == include_str!("../../../tests/golden/retry-v1.txt"), "\n{lines}");
}

#[test]
fn version_1_of_the_changelog_is_written_as_the_golden_file() {
    let mut rig = Rig::new(&format!("steps: [dedupe: {{id: value, for: 1h}}, {CALL}]\non_error: {{{TIERS}}}"));
    let headers = [header("n", b"\xff"), Header { name: b"a", value: None }];
    rig.fail(&[""]).send("k", 7).offer(Record { headers: &headers, ..record("8") });
    let line = |(key, value): (&Vec<u8>, &Vec<u8>)| format!("{}\t{}\n", hex::encode(key), hex::encode(value));
    let lines: String = rig.driver.state().iter().map(line).collect();
    assert!(lines == include_str!("../../../tests/golden/changelog-v1.tsv"), "\n{lines}");

    rig.fail(&[]).wait(10_000).driver.set_clock(NOW_MS + 2 * 3_600_000);
    rig.send("k", "oops");
    assert_eq!(rig.driver.state(), Default::default(), "nothing is left once all has settled and expired");
}

#[test]
fn a_compensation_is_sent_when_retries_run_out_or_as_its_condition_says() {
    let run = |settings: &str, code, value| {
        let mut rig = Rig::calling(&format!("attempts: 1, compensate: {{topic: undo, {settings}}}"));
        rig.serve(move |_| status(code)).send("k", value).wait(5000);
        let note = rig.lines.last().unwrap().split_once("x-compensation=").map(|(_, note)| note.to_owned());
        (rig.lines.len(), note)
    };
    assert_eq!(run("", 503, "1"), (2, Some("sent".into())));
    assert_eq!(run("", 400, "1"), (1, None));
    assert_eq!(run("when: error.class == 'invalid'", 400, "1"), (2, Some("sent".into())));
    assert_eq!(run("when: error.class == 'invalid'", 503, "1"), (1, None));
    for (settings, value) in [("value: value.missing", "{}"), ("when: 1 < 2", "oops")] {
        let (count, note) = run(settings, 503, value);
        assert!(count == 1 && note.unwrap().starts_with("failed: "), "the dead letter is written all the same");
    }
}
