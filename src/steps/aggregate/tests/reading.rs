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
        ("window: {calendar: fortnight}, fields: {n: count()}", "`day`, `week`, `month`, `year`"),
        ("window: {calendar: day, zone: Europe/Pariss}, fields: {n: count()}", "`Europe/Paris`"),
        ("window: {calendar: day, zone: value.zone}, fields: {n: count()}", "`{of: value.zone}`"),
        ("window: {calendar: day, zone: {of: valeu.zone}}, fields: {n: count()}", "unknown name `valeu`"),
        ("window: {tumbling: 1d, zone: UTC}, fields: {n: count()}", "only a `calendar` window has a zone"),
        ("window: {sliding: 1m}, fields: {n: count()}", "needs `into`"),
        ("into: a, emit: updates, fields: {n: count()}", "remove `emit` or `into`"),
        ("into: a, window: {session: 1m}, fields: {n: count()}", "may yet join another"),
        ("into: a, window: {hopping: {size: 2m, every: 1m}}, fields: {n: count()}", "several hopping windows"),
        ("into: a, fields: {n: sum(a.n)}", "unknown name `a`"),
        ("fields: {n: countDistinct()}", "needs a value"),
        ("fields: {n: maxBy(value)}", "takes a value and what to rank it by"),
        ("fields: {n: 'minBy(value, valeu)'}", "unknown name `valeu`"),
        ("fields: {n: 'top(value, value)'}", "takes a number, a value and"),
        ("fields: {n: 'top(0, value, value)'}", "from 1 to 5000"),
        ("fields: {n: 'top(value.n, value, value)'}", "from 1 to 5000"),
    ] {
        assert_one_mistake(&file("in", &format!("aggregate: {{{settings}}}")), &[phrase]);
    }
}

#[test]
fn a_stage_is_repartitioned_where_an_aggregate_needs_it_and_nowhere_else() {
    let parts = |from: &str, steps: String| load(&file(from, &steps)).unwrap().stages.len();
    assert_eq!(parts("in", format!("key: value.a, {COUNT}")), 2);
    assert_eq!(parts("[a, b]", COUNT.into()), 2);
    for step in ["http: 'http://a/'", "dedupe: {id: key, for: 1h}", COUNT] {
        assert_eq!(parts("in", format!("{COUNT}, {step}")), 2, "{step}");
    }
    assert_eq!(parts("in", format!("http: 'http://a/', {COUNT}, key: value.n")), 1);
}

#[test]
fn later_steps_see_only_the_fields_and_the_window() {
    assert_one_mistake(&file("in", &format!("let: {{a: 1}}, {COUNT}, map: a")), &["unknown name `a`"]);
    assert_one_mistake(&file("in", &format!("{COUNT}, map: value.total")), &["total"]);
    assert_one_mistake(&file("in", &format!("{COUNT}, map: window.start")), &["unknown name `window`"]);
}

#[test]
fn after_into_later_steps_see_the_record_its_names_and_only_the_fields_that_there_are() {
    let step = "aggregate: {into: seen, window: {sliding: 1m}, fields: {n: count()}}";
    load(&file("in", &format!("let: {{a: 1}}, {step}, map: [a, value.total, seen.n, window.end]"))).unwrap();
    assert_one_mistake(&file("in", &format!("{step}, map: seen.total")), &["total"]);
    assert_one_mistake(&file("in", step).replace("\n    to: out", ""), &["writes nothing"]);
}
