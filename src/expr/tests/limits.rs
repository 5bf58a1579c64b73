//! No record and no expression can exhaust the process, and ordinary large ones pass.

use std::thread;

use bumpalo::Bump;

use super::{VALUE, assert_fails, assert_gives, mistakes, run, scope};
use crate::base::limits::{EXPRESSION_BYTES, EXPRESSION_COST, NESTING};
use crate::base::value::Value;
use crate::expr::Frame;
use crate::format::json;

const TOO_COSTLY: &str = "needs more than the limit of 10000000 units of work";
const TOO_LARGE: &str = "builds more than the limit of 64 MiB";

fn list_of(length: usize, item: impl Fn(usize) -> String) -> String {
    format!("[{}]", (0..length).map(item).collect::<Vec<_>>().join(","))
}

/// Runs with most of the budget already spent, so that reaching its end is quick.
#[track_caller]
fn assert_stopped(record: &str, expected: &str, sources: &[&str]) {
    const BYTES_LEFT: usize = 1 << 20;
    for source in sources {
        let mut scope = scope();
        let program = scope.compile(source).unwrap();
        let (input, arena) = (Bump::new(), Bump::new());
        let mut frame = Frame::new(&arena, scope.slot_count(), 0);
        frame.set(VALUE, json::decode(record.as_bytes(), &input).unwrap());
        let cost_left = if expected == TOO_COSTLY { 100_000 } else { EXPRESSION_COST };
        frame.charge(EXPRESSION_COST - cost_left, EXPRESSION_BYTES - BYTES_LEFT).unwrap();
        let message = program.eval(&mut frame).map(drop).expect_err(source).to_string();
        assert!(message.contains(expected), "{source}: {message}");
        // The arena doubles its chunks.
        assert!(arena.allocated_bytes() < 4 * BYTES_LEFT, "{source} built before it paid");
    }
}

#[test]
fn large_ordinary_inputs_fit_the_budget() {
    let record =
        list_of(100_000, |at| format!(r#"{{"id":"k{}","qty":2,"cents":{at},"price":0.10}}"#, at * 7919 % 50_000));
    assert_gives(
        &record,
        &[
            ("value.filter(i, i.qty > 0).map(i, i.qty * i.cents).sum()", "9999900000"),
            ("value.map(i, decimal(i.price) * i.qty).sum()", "20000.00"),
            ("size(value.sortBy(i, i.id).map(i, i.id).distinct().join(',').split(','))", "50000"),
            ("value.exists(i, i.missing || i.cents == 99999) && value == value", "true"),
        ],
    );
}

#[test]
fn text_and_lists_are_paid_for_before_they_are_built() {
    assert_stopped(
        &format!(r#"{{"text": "{}", "list": {}}}"#, "a".repeat(100_000), list_of(1000, |at| at.to_string())),
        TOO_LARGE,
        &[
            "value.text.replace('a', value.text)",
            "value.text.replace('', value.text)",
            "value.text.split('')",
            "value.text.split('a')",
            "value.list.map(x, value.text).join()",
            "value.list.map(x, '').join(value.text)",
            "value.list.map(x, value.text + value.text)",
            "value.list.map(x, bytes(value.text) + b'a')",
            "value.list.map(x, value.text.upperAscii())",
            "value.list.map(x, value.text.reverse())",
            "value.list.map(x, strings.quote(value.text))",
            "value.list.map(x, base64.encode(bytes(value.text)))",
            "value.list.map(x, base64.decode(value.text))",
            "value.list.map(x, '%x'.format([value.text]))",
            "'%s'.format([value.list.map(x, value.text)])",
            "value.list.map(x, value.list + value.list)",
            "value.list.map(x, value.list.filter(y, true))",
            "value.list.map(x, value.list.sort())",
            "value.list.map(x, value.list.distinct())",
            "value.list.map(x, value.list).flatten()",
            "value.list.all(x, value.list.all(y, has({'a': y}.a)))",
            "value.list.all(x, value.list.all(y, value.?text.hasValue()))",
            "lists.range(size(value.text))",
            "regex.replace(value.text, 'a', value.text)",
            "value.list.map(x, toJson(value))",
            "toJson(value.list.map(x, value.text))",
            "value.list.map(x, value.text.upper())",
            "value.list.map(x, hex.encode(value.text))",
            "value.list.map(x, hex.decode(value.text))",
            "value.list.map(x, url.encode(value.text))",
            "value.list.map(x, url.decode(value.text))",
            "value.list.map(x, parseCsv(value.text))",
            "value.list.map(x, '%1000d%1000d'.format([x, x]))",
            "value.list.map(x, value.list.transformMap(i, y, y))",
            "cel.bind(m, value.list.transformMap(i, y, y), value.list.map(x, m.merge(m)))",
            "parseJson('[' + value.text.replace('a', '1,') + '1]')",
        ],
    );
}

#[test]
fn work_that_builds_nothing_is_paid_for_too() {
    let (text, list) = ("1".repeat(100_000), list_of(1000, |at| at.to_string()));
    assert_stopped(
        &format!(r#"{{"text": "{text}", "number": 0.{text}, "list": {list}, "map": {{"{text}": 1}}}}"#),
        TOO_COSTLY,
        &[
            "value.list.all(x, value.list.all(y, true))",
            "value.list.all(x, !(-1 in value.list))",
            "value.list.all(x, value.list == value.list)",
            "value.list.all(x, value.list.sum() > 0)",
            "value.list.all(x, math.greatest(value.list) > 0)",
            "value.list.all(x, value.text == value.text)",
            "value.list.all(x, value.text <= value.text)",
            "value.list.all(x, value.text in value.map)",
            "value.list.all(x, value.number < 1)",
            "value.list.all(x, value.number + 1 > 0)",
            "value.list.all(x, !value.text.contains('b'))",
            "value.list.all(x, sha256(value.text) != '')",
            "value.list.all(x, !''.matches('a' + string(x)))",
            "value.text.matches('[01]*1[01]{500}2')",
            "value.list.map(x, 0.0 / 0.0).distinct()",
            "regex.extractAll(value.text, '1')",
            "regex.extract(value.text, '[01]*1[01]{500}2')",
            "value.list.all(x, hmacSha256('k', value.text) != '')",
            "value.list.all(x, !sets.intersects(value.list, [-1]))",
            "value.list.all(i, x, value.list.all(j, y, true))",
        ],
    );
}

#[test]
fn a_value_that_repeats_its_parts_costs_its_full_size() {
    let doubled =
        |body: &str| (0..60).fold(body.to_owned(), |inner, _| format!("cel.bind(value, [value, value], {inner})"));
    let sources = [
        "value == value",
        "value in [value]",
        "value.distinct()",
        "value.flatten(99)",
        "toJson(value)",
        "'%s'.format([value])",
    ];
    assert_stopped("[]", TOO_COSTLY, &sources.map(doubled).each_ref().map(String::as_str));
}

#[test]
fn errors_cost_work_and_a_spent_budget_is_never_absorbed() {
    assert_stopped(&list_of(20_000, |at| at.to_string()), TOO_COSTLY, &["value.exists(x, x.missing) || value != null"]);
    assert_fails(
        "9223372036854775807",
        &[
            ("size(lists.range(value)) > 0 || value != null", TOO_COSTLY),
            ("size(lists.range(value)) > 0 && value == null", TOO_COSTLY),
            ("[5000000, 0].exists(n, size(lists.range(n)) == 0)", TOO_LARGE),
            ("[5000000, 0].all(n, size(lists.range(n)) > 0)", TOO_LARGE),
        ],
    );
}

#[test]
fn patterns_and_precisions_from_a_record_are_limited() {
    assert_fails(r#""(a{1000}){1000}""#, &[("''.matches(value)", "the pattern is too large")]);
    assert_fails(&format!("{:?}", "a".repeat(2000)), &[("''.matches(value)", "at most 1024 bytes")]);
    assert_fails(&format!("{:?}", "(".repeat(400) + &")".repeat(400)), &[("''.matches(value)", "limit of 32 levels")]);
    assert_fails(r#""%.999999999f""#, &[("value.format([1.5])", "a precision must be a number from 0 to 100")]);
}

#[test]
fn long_and_deep_expressions_are_refused() {
    for source in [
        "1 + ".repeat(4000) + "1",
        "value".to_owned() + &".a".repeat(8000),
        "value".to_owned() + &"[0]".repeat(5000),
        "(".repeat(8000) + "1" + &")".repeat(8000),
        "[".repeat(16_000),
        "value ? 1 : ".repeat(1000) + "1",
        "!(value && ".repeat(90) + "value" + &")".repeat(90),
    ] {
        assert_eq!(mistakes(&source)[0].message, "the expression nests deeper than the limit of 100 levels");
    }
    assert_eq!(mistakes(&"value || ".repeat(2000))[0].message, "the expression is longer than the limit of 16 KiB");
    assert_eq!(run(&("value || ".repeat(1000) + "value"), "false").as_deref(), Ok("false"));
}

#[test]
fn the_deepest_expression_on_the_deepest_value_fits_half_of_a_threads_stack() {
    let check = || {
        let record = format!("{:?}", r#"{"a":"#.repeat(NESTING - 1) + "1" + &"}".repeat(NESTING - 1));
        let innermost = "size('%s'.format([[parseJson(value), parseJson(value)].distinct()])) > 0";
        for (before, after) in [("[1].all(x, ", ")"), ("bool(", ")"), ("(false || ", ")"), ("cel.bind(x, 1, ", ")")] {
            assert_gives(&record, &[(&(before.repeat(90) + innermost + &after.repeat(90)), "true")]);
        }
    };
    thread::Builder::new().stack_size(1 << 20).spawn(check).unwrap().join().unwrap();
}

#[test]
fn recursion_over_a_value_is_bounded() {
    let arena = Bump::new();
    let deep = (0..100_000).fold(Value::Null, |inner, _| Value::list(&arena, arena.alloc([inner])));
    for source in ["value == value", "value.distinct()", "toJson(value)", "'%s'.format(value)"] {
        let program = scope().compile(source).unwrap();
        let mut frame = Frame::new(&arena, 3, 0);
        frame.set(VALUE, deep);
        let message = program.eval(&mut frame).map(drop).unwrap_err().to_string();
        assert!(message.ends_with("a value nests deeper than the limit of 128 levels"), "{source}: {message}");
    }
}
