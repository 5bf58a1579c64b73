//! The wording of errors.

use bumpalo::Bump;

use super::{mistakes, run, scope};
use crate::base::value::{Duration, Timestamp, Value};
use crate::expr::{Frame, functions};
use crate::format::json;

/// Each mistake as `[what it points at] message; help`.
fn shown(source: &str) -> Vec<String> {
    let help = |help: Option<String>| help.map_or(String::new(), |help| format!("; {help}"));
    let mistakes = mistakes(source).into_iter();
    mistakes.map(|error| format!("[{}] {}{}", &source[error.span], error.message, help(error.help))).collect()
}

#[track_caller]
fn assert_shown(cases: &[(&str, &str)]) {
    for (source, expected) in cases {
        assert_eq!(shown(source), [*expected], "{source}");
    }
}

#[test]
fn every_mistake_is_reported_where_it_is_written() {
    let source = "'é😀' + vaule.name.upperAsci() +\n  meta.ofset + size(PAID, 1)";
    assert_eq!(
        shown(source),
        [
            "[vaule] unknown name `vaule`; did you mean `value`?",
            "[upperAsci] unknown function `upperAsci`; did you mean `upperAscii`?",
            "[ofset] `meta` has no field `ofset`; did you mean `offset`?",
            "[size] `size` takes 1 argument, not 2",
            "[PAID] unknown name `PAID`; the names here are `env`, `key`, `meta`, `value`",
        ]
    );
    let unknown: Vec<_> = mistakes(source).into_iter().filter_map(|error| error.unknown_name).collect();
    assert_eq!(unknown, ["vaule", "PAID"]);
}

#[test]
fn a_wrong_call_or_name_comes_with_a_fix() {
    assert_shown(&[
        ("value.length()", "[length] unknown function `length`; did you mean `size`?"),
        ("abs(value)", "[abs] unknown function `abs`; did you mean `math.abs`?"),
        ("math.flor(value)", "[flor] unknown function `math.flor`; did you mean `math.floor`?"),
        ("value.fitler(x, x > 1)", "[fitler] unknown function `fitler`; did you mean `filter`?"),
        ("value.map(x.a)", "[map] `map` is not called like this; write `list.map(x, result)`"),
        ("trim(value)", "[trim] `trim` is a method; write `x.trim(…)`"),
        ("value.int()", "[int] `int` is not a method; write `int(…)`"),
        ("value.substring()", "[substring] `substring` takes 1 or 2 arguments, not 0"),
        ("math.least()", "[least] `math.least` takes 1 or more arguments, not 0"),
        ("value == True", "[True] unknown name `True`; did you mean `true`?"),
        ("meta.?Topic", "[Topic] `meta` has no field `Topic`; did you mean `topic`?"),
        ("has(meta.x)", "[x] `meta` has no field `x`; its fields are `topic`, `partition`, `offset`"),
        ("meta['topics']", "['topics'] `meta` has no field `topics`; did you mean `topic`?"),
        ("env.REGOIN", "[env.REGOIN] the environment variable `REGOIN` is not set; did you mean `REGION`?"),
    ]);
}

#[test]
fn a_constant_that_can_only_fail_is_refused() {
    assert_shown(&[
        ("value.matches('a(')", "['a('] this is not a valid regular expression: unclosed group"),
        ("value > decimal('1,5')", "[decimal('1,5')] this always fails: the text is not a decimal number"),
        ("{'a': 1, 'a': 2}", "[{'a': 1, 'a': 2}] this always fails: a key is repeated"),
        ("uuid5('orders', value)", "['orders'] the namespace must be a UUID, or dns, url, oid or x500"),
    ]);
    for source in ["value.getHours('Europe/Pariss')", "value.round(2, 'nearest')", "now() - duration('1d')"] {
        assert_eq!(mistakes(source).len(), 1, "{source}");
    }
}

#[test]
fn a_syntax_error_says_what_to_write() {
    assert_eq!(
        shown("value.a = 'x = y' and value.?b.or(key)"),
        ["[=] unexpected `=`; write `==` to compare", "[and] unexpected `and`; write `&&`"]
    );
    assert_shown(&[
        (" ", "[ ] the expression is empty"),
        ("value?.a", "[?.] unexpected `?.`; write `.?` to select a field that may be absent"),
        ("value > ${LIMIT}", "[$] unexpected `$`; `${…}` is not filled in here; write `env.NAME`"),
        ("value == 'this and that", "['] this string is never closed; end it with ' on the same line"),
        ("size(value.items > 0", "[(] this `(` is never closed"),
        ("value.a)", "[)] this `)` has no matching opening bracket"),
        ("value.a +", "[+] the expression ends too soon, after `+`"),
        ("'é' +\n 'é😀' key", "[key] unexpected `key`"),
        ("for + 1", "[for] `for` is a reserved word"),
        (
            "99999999999999999999",
            "[99999999999999999999] this number is out of range; for more digits, write `decimal(\"…\")`",
        ),
        (
            r"value.matches('\d')",
            r#"['\d'] this string has an invalid escape; double the backslash, or write a raw string: r"\d+""#,
        ),
    ]);
}

#[test]
fn a_failure_names_the_part_as_it_was_written() {
    let record = r#"{"customer": {}, "after": null, "items": [{"qty": "2"}], "n": 0}"#;
    for (source, expected) in [
        (
            "value.customer.tier == 'gold'",
            "`value.customer.tier`: no such field; if it may be absent, write `value.customer.?tier`",
        ),
        ("value.buyer.tier", "`value.buyer`: no such field; if it may be absent, write `value.?buyer`"),
        ("value.after.id", "`value.after.id`: `value.after` is null; if it may be absent, write `value.after.?id`"),
        (
            "value.items[0].`a-b`",
            "`value.items[0].`a-b``: no such field; if it may be absent, write `value.items[0].?`a-b``",
        ),
        ("value.items[1]", "`value.items[1]`: the index is out of range; if it may be, index with `[?…]`"),
        ("value.items.map(i, i.qty * 2)", "`i.qty * 2`: it cannot be applied to string and int"),
        ("1 + (1 + 2) /\n    (value.n)", "`(1 + 2) / (value.n)`: division by zero"),
        ("true && value.n", "`value.n`: expected a bool, found int"),
        ("value.n.orValue(1)", "`value.n`: expected an optional, such as `a.?b`, found int"),
        (
            "size(value.?items)",
            "`size(value.?items)`: it cannot be applied to optional; give the optional a default with `.orValue(…)`",
        ),
    ] {
        assert_eq!(run(source, record), Err(expected.to_owned()));
    }
    let long = run(&format!("value.n + '{}'", "é".repeat(5000)), record).unwrap_err();
    assert!(long.len() < 300 && long.starts_with("`value.n + 'é"), "{long}");
}

#[test]
fn no_compile_error_holds_a_value_from_env() {
    for source in [
        "int(env.TOKEN)",
        "value.matches(env.TOKEN)",
        "value.getHours(env.TOKEN)",
        "env[env.TOKEN]",
        "{env.TOKEN: 1, env.TOKEN: 2}",
    ] {
        assert!(!format!("{:?}", mistakes(source)).contains("s3cret"), "{source}");
    }
}

/// Also shows that no function or operator panics on extreme or ill-typed arguments.
#[test]
fn no_failure_holds_data() {
    let arena = Bump::new();
    let documents = [
        r#""s3cret(%é""#,
        r#""{\"s3cret\": [s3cret""#,
        r#""""#,
        r#""up""#,
        r#""+23:59""#,
        "31337",
        "-31337",
        "0",
        "1",
        "-9223372036854775808",
        "9223372036854775807",
        "18446744073709551615",
        "31337.50",
        "31337e31337",
        "313373133731337313373133731337",
        "null",
        "true",
        r#"["s3cret", 31337]"#,
        "[]",
        r#"{"s3cret": 31337}"#,
    ];
    let mut samples = documents.map(|text| json::decode(text.as_bytes(), &arena).unwrap()).to_vec();
    samples.extend([
        Value::Double(f64::NAN),
        Value::Decimal("-31337.5"),
        Value::Bytes(b"s3cret\xff"),
        Value::NotText(b"s3cret\xff"),
        Value::Optional(Some(&Value::Int(31337))),
        Value::Timestamp(Timestamp::from_millis(253_402_300_799_999).unwrap()),
        Value::Duration(Duration { nanos: i64::MIN }),
    ]);

    let forms = [
        "a + b",
        "a - b",
        "a * b",
        "a / b",
        "a % b",
        "-a",
        "!a",
        "a < b",
        "a == b",
        "a in b",
        "a[b]",
        "a[?b]",
        "a.x",
        "has(a.x)",
        "{a: 1, b: 2}",
        "[?a]",
        "{'x': 1}[a]",
        "a.map(x, a[x].y)",
        "a.sortBy(x, x)",
        "a.optMap(x, x.y)",
        "a.format([b])",
        "'%.3f %e %x %d'.format([a, a, b, b])",
    ];
    let mut sources: Vec<(String, usize)> = forms.iter().map(|&form| (form.to_owned(), 2)).collect();
    for function in functions::all() {
        for count in function.arity.clone().take(3) {
            let args = &["a", "b", "c", "d"][..count];
            let source = match function.style {
                functions::Style::Method => format!("a.{}({})", function.name, args[1..].join(", ")),
                _ => format!("{}({})", function.name, args.join(", ")),
            };
            sources.push((source, count));
        }
    }

    let mut scope = scope();
    let slots = ["a", "b", "c", "d"].map(|name| scope.declare(name));
    for (source, count) in sources {
        let program = scope.compile(&source).unwrap();
        // Every combination of up to three arguments, and a spread of those of four.
        for combination in (0..samples.len().pow(count as u32)).step_by(if count > 3 { 11 } else { 1 }) {
            let scratch = Bump::new();
            let mut frame = Frame::new(&scratch, scope.slot_count(), 0);
            for (place, slot) in slots.into_iter().enumerate() {
                frame.set(slot, samples[combination / samples.len().pow(place as u32) % samples.len()]);
            }
            if let Err(message) = program.eval(&mut frame).map_err(|error| error.to_string()) {
                assert!(!message.contains("s3cret") && !message.contains("31337"), "{source}: {message}");
            }
        }
    }
}

#[test]
fn any_jumble_of_tokens_compiles_or_is_explained() {
    let pieces: Vec<_> = r#"value env meta math size map has x 1 -1 1.5 0x 1u é 'é' b'\xff' '\u' r' " ''' ` `a` ( ) [ ] { } . .? ? : , + - ! == in && // \"#
        .split(' ')
        .chain([" ", "\n"])
        .collect();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let source: String = (0..random.usize(1..8)).map(|_| pieces[random.usize(..pieces.len())]).collect();
        for mistake in scope().compile(&source).err().unwrap_or_default() {
            assert!(source.get(mistake.span.clone()).is_some_and(|text| !text.is_empty()), "{source:?}: {mistake:?}");
            assert_ne!(mistake.message, "the expression cannot be parsed", "{source:?} made the parser panic");
        }
    }
}
