use crate::steps::lookup::{Lookup, OnMissing};
use crate::topology::tests::{assert_one_mistake, load};

/// A stage with these steps and further keys, and then further stages.
fn file(steps: &str, keys: &str, stages: &str) -> String {
    format!(
        "name: t\ntables: {{users: {{topic: people}}, again: people, own: in, notes: {{topic: n, format: text}}}}
stages:\n  s: {{from: in, to: out, steps: [{steps}], {keys}}}\n  {stages}"
    )
}

const USERS: &str = "lookup: {table: users, into: user}";

#[test]
fn missing_is_read_in_each_spelling_and_a_table_is_listed_once() {
    let (dead_letter, null, retry) = (OnMissing::DeadLetter, OnMissing::Null, OnMissing::Retry);
    for (word, meant) in [("Dead_Letter", dead_letter), ("null", null), ("'null'", null), ("~", null), ("retry", retry)]
    {
        let steps = format!("{USERS}, lookup: {{table: users, key: user.boss, into: boss, missing: {word}}}");
        let stage = load(&file(&steps, "on_error: {retry: 1s}", "")).unwrap().stages.remove(0);
        let choices = stage.steps.iter().map(|step| step.as_kind::<Lookup>().unwrap()).map(|it| (it.table, it.missing));
        assert_eq!((Vec::from_iter(choices), stage.tables.len()), (vec![(0, dead_letter), (0, meant)], 1));
    }
}

#[test]
fn each_mistake_is_named_once() {
    for (steps, words) in [
        ("lookup: {table: usres, into: user}, filter: user.ok", "did you mean `users`?"),
        ("lookup: {table: users}", "needs `into`"),
        ("lookup: {table: users, into: value}", "`value` is taken"),
        ("lookup: {table: users, key: user.id, into: user}", "unknown name `user`"),
        ("lookup: {table: users, into: user, missing: retry}", "add `on_error.retry`"),
        ("lookup: {table: users, into: user, missing: skip}", "`dead_letter`, `null`, `retry`"),
        ("lookup: {table: own, into: user}", "both this table and the stage's source"),
        (&format!("{USERS}, lookup: {{table: again, into: other}}"), "are both `people`"),
    ] {
        assert_one_mistake(&file(steps, "", ""), &[words]);
    }
    let avro = file(USERS, "", "").replace("format: text", "key_format: avro");
    assert_one_mistake(&avro, &["needs a schema registry"]);
    for (keys, words) in [("key: meta.offset", "unknown name `meta`"), ("history: 7", "expected a duration")] {
        assert_one_mistake(&file(USERS, "", "").replace("format: text", keys), &[words]);
    }
    let tier = file(USERS, "on_error: {retry: {delay: 1s, topic: people}}", "");
    assert_one_mistake(&tier, &["as it is a table of stage `s`"]);
}

#[test]
fn a_stage_follows_the_writer_of_its_table_and_may_not_feed_it() {
    let plan = load(&file(USERS, "", "writer: {from: raw, to: people}")).unwrap();
    assert_eq!(Vec::from_iter(plan.stages().map(|stage| &stage.name)), ["writer", "s"]);
    let words = ["stage `s` looks up `users`, which its own records lead to"];
    assert_one_mistake(&file(USERS, "", "writer: {from: out, to: people}"), &words);
    assert_one_mistake(&file(&format!("{USERS}, emit: {{topic: people}}"), "", ""), &words);
}
