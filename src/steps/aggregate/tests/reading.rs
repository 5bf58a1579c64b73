use crate::topology::tests::{assert_one_mistake, load};

fn file(from: &str, steps: &str) -> String {
    format!("name: t\nstages:\n  s:\n    from: {from}\n    steps: [{steps}]\n    to: out")
}

const COUNT: &str = "aggregate: {fields: {n: count()}}";

#[test]
fn an_aggregate_that_cannot_work_is_refused() {
    for (settings, phrase) in [
        ("fields: {n: total(value)}", "not a function of an aggregate"),
        ("fields: {n: summ(value)}", "did you mean `sum`?"),
        ("fields: {n: sum(value) / count()}", "is one function"),
        ("fields: {n: value.n}", "is one function"),
        ("fields: {n: sum()}", "needs a value"),
        ("fields: {n: sum(valeu)}", "unknown name `valeu`"),
        ("grace: 1s, fields: {n: count()}", "nothing ever closes"),
        ("emit: final, fields: {n: count()}", "nothing ever closes"),
        ("window: {tumbling: 1m, session: 1m}, fields: {n: count()}", "needs one of"),
        ("window: {hopping: {size: 1m, every: 2m}}, fields: {n: count()}", "would count in none"),
        ("window: {hopping: {size: 1d, every: 1s}}, fields: {n: count()}", "more than 1500 windows"),
    ] {
        assert_one_mistake(&file("in", &format!("aggregate: {{{settings}}}")), &[phrase]);
    }
}

#[test]
fn what_cannot_stand_beside_an_aggregate_is_shown_the_way_through_two_stages() {
    assert_one_mistake(&file("in", &format!("key: value.a, {COUNT}")), &["after `key`", "the first sets the `key`"]);
    assert_one_mistake(&file("[a, b]", COUNT), &["each source apart", "the first reads the sources"]);
    for step in ["http: 'http://a/'", "dedupe: {id: key, for: 1h}", COUNT] {
        assert_one_mistake(&file("in", &format!("{COUNT}, {step}")), &["cannot come after `aggregate`"]);
    }
    load(&file("in", &format!("http: 'http://a/', {COUNT}, key: value.n"))).unwrap();
}

#[test]
fn later_steps_see_only_the_fields_and_the_window() {
    assert_one_mistake(&file("in", &format!("let: {{a: 1}}, {COUNT}, map: a")), &["unknown name `a`"]);
    assert_one_mistake(&file("in", &format!("{COUNT}, map: value.total")), &["total"]);
    assert_one_mistake(&file("in", &format!("{COUNT}, map: window.start")), &["unknown name `window`"]);
}
