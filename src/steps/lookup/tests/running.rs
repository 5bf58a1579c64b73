//! The `lookup` step, with the table `users`.

use bumpalo::Bump;

use crate::base::record::{Header, Record};
use crate::format::codec::Catalog;
use crate::stored::claim::Claim;
use crate::task::tests::rig::{Rig, status};

const USE_IT: &str = "map: user";
const NO_ROW: &str = "`users` has no row for the key";

fn rig(missing: &str, then: &str, on_error: &str) -> Rig {
    Rig::new(&format!(
        "steps: [lookup: {{table: users, into: user, missing: {missing}}}, {then}]\non_error: {{{on_error}}}"
    ))
}

impl Rig {
    fn row(&mut self, key: &str, value: Option<&str>, headers: &[Header<'_>]) -> &mut Rig {
        let record =
            Record { key: Some(key.as_bytes()), value: value.map(str::as_bytes), headers, ..Record::default() };
        self.driver.tables.borrow_mut()[0].put((0, &record), &Catalog::default(), &Bump::new()).unwrap();
        self
    }

    #[track_caller]
    fn assert_written(&self, values: &[&str]) {
        let lines = Vec::from_iter(self.lines.iter().filter(|line| line.starts_with("out")));
        assert!(
            lines.len() == values.len() && lines.iter().zip(values).all(|(line, it)| line.contains(it)),
            "{lines:?}"
        );
    }
}

#[test]
fn a_record_sees_the_last_row_and_a_bad_one_is_one_dead_letter() {
    let mut rig = rig("dead_letter", USE_IT, "");
    rig.row("a", Some("101"), &[]).send("a", 0).row("a", Some("102"), &[]).send("a", 0);
    rig.expect(&["0 delivered", "1 delivered"]).assert_written(&["101", "102"]);
    rig.row("a", None, &[]).send("a", 0).expect(&[&format!("2 invalid: {NO_ROW}")]);
    rig.send("", 0).expect(&["3 invalid: the key to look up in `users` is null"]);
    rig.row("a", Some("{}"), &[Claim::HEADER]).send("a", 0);
    rig.expect(&["4 invalid: the row of `users` is in an object store"]);
    rig.row("a", Some("{"), &[]).send("a", 0);
    assert!(rig.outcomes()[0].starts_with("5 invalid: cannot decode the row of `users`: "));
}

#[test]
fn with_null_a_missing_row_and_a_null_key_go_on() {
    let mut rig = rig("null", "map: '[user == null]'", "");
    rig.row("a", Some("1"), &[]).send("a", 0).send("b", 0).send("", 0);
    rig.assert_written(&["[false]", "[true]", "[true]"]);
}

#[test]
fn a_late_row_is_found_by_a_retry_in_its_keys_order() {
    let mut rig = rig("retry", "map: '[user, value]'", "retry: [1s, 2s]");
    rig.send("a", 1).send("a", 2).send("b", 3).expect(&["0 tier 1", "1 held", "2 tier 1"]);
    rig.row("a", Some("7"), &[]).wait(1000).assert_written(&["[7,1]", "[7,2]"]);
    rig.outcomes();
    rig.wait(2000).expect(&[&format!("2 transient: {NO_ROW}")]);
}

#[test]
fn an_element_without_a_row_retries_its_whole_record() {
    let lookup = "lookup: {table: users, key: value, into: user, missing: retry}";
    let mut rig = Rig::new(&format!("steps: [explode: value, {lookup}, {USE_IT}]\non_error: {{retry: 1s}}"));
    rig.row("1", Some("101"), &[]).send("k", "[1,2]").expect(&["0 tier 1"]).assert_written(&[]);
    rig.row("2", Some("102"), &[]).wait(1000).assert_written(&["101", "102"]);
}

#[test]
fn a_row_stays_as_its_call_saw_it_until_the_record_goes_to_a_tier() {
    let steps = "http: {url: 'http://pay/{key}/{user == null ? 0 : user}'}, map: '[user]'";
    let mut rig = rig("null", steps, "attempts: 1, retry: 1s, breaker: off");
    rig.serve(|_| None).row("a", Some("101"), &[]).row("c", Some("301"), &[]);
    rig.send("a", 0).send("b", 0).send("c", 0);
    rig.row("a", None, &[]).row("b", Some("202"), &[]).row("c", Some("302"), &[]);
    rig.answer("a/101", status(200)).answer("b/0", status(200)).answer("c/301", status(503));
    rig.wait(1000).answer("c/302", status(200)).assert_written(&["[101]", "[null]", "[302]"]);
}

#[test]
fn no_tier_repeats_a_call_that_is_not_idempotent() {
    let steps = "http: {url: 'http://pay/', idempotent: false}, lookup: {table: users, into: user, missing: retry}";
    let mut rig = Rig::new(&format!("steps: [{steps}]\non_error: {{retry: 1s}}"));
    rig.send("a", 0).expect(&[&format!("0 transient: {NO_ROW}; a tier would repeat a call that is not idempotent")]);
}

#[test]
fn a_record_that_waits_for_its_row_keeps_its_id() {
    let steps = "dedupe: {id: value, for: 1h}, lookup: {table: users, into: user, missing: retry}";
    let mut rig = Rig::new(&format!("steps: [{steps}]\non_error: {{retry: 1s, order: none}}"));
    rig.send("a", 1).send("a", 1).expect(&["0 tier 1", "1 filtered"]);
    rig.row("a", Some("7"), &[]).wait(1000).send("a", 1).expect(&["0 delivered", "2 filtered"]);
}

#[test]
fn as_of_gives_the_version_of_its_time_and_says_when_it_cannot() {
    let file = "name: t\ntables: {users: {topic: people, time: value.from, history: 1d}}
stages: {s: {from: in, to: out, steps: [lookup: {table: users, as_of: value, into: user}, map: '[user.n]']}}";
    let mut rig = Rig::of(crate::topology::tests::load(file).unwrap().stages.remove(0));
    rig.row("a", Some(r#"{"n": 2, "from": "2026-01-05T12:00:00Z"}"#), &[]);
    rig.row("a", Some(r#"{"n": 1, "from": "2026-01-05T00:00:00Z"}"#), &[]).row("b", Some(r#"{"from": 7}"#), &[]);
    for time in ["05T11:59:59", "05T12:00:00", "04T12:00:00", "04T11:59:59"] {
        rig.send("a", format!("\"2026-01-{time}Z\""));
    }
    rig.send("a", "null").send("b", "\"2026-01-05T00:00:00Z\"").assert_written(&["[1]", "[2]"]);
    rig.expect(&[
        "0 delivered",
        "1 delivered",
        "2 invalid: `as_of` is before the key's first version in `users`, or its first since a delete",
        "3 invalid: `as_of` is further behind the newest row of `users` than its `history`",
        "4 invalid: as_of: its time is missing",
        "5 invalid: the `time` of `users` gives no timestamp for a version of the row",
    ]);
    rig.send("c", "\"2026-01-05T00:00:00Z\"").expect(&[&format!("6 invalid: {NO_ROW}")]);
}
