//! Random expressions give the same result here and in the `cel` crate's interpreter.

use std::sync::Arc;

use bumpalo::Bump;
use fastrand::Rng;

use crate::base::value::Value;
use crate::expr::{Frame, Scope};
use crate::format::json;

/// Ways to write each type. A capital after `$` stands for an expression of the type with that letter.
/// `orValue` gets only a literal, since the crate evaluates its argument even when it is not needed.
#[rustfmt::skip]
const GRAMMAR: [(char, &[&str], &[&str]); 7] = [
    ('I', &["0", "1", "2", "3", "(-7)", "n", "value.n", "value.big", "value.inner.n", "value.missing"], &[
        "($I + $I)", "($I - $I)", "($I * $I)", "($I / $I)", "($I % $I)", "(-$I)", "($B ? $I : $I)", "size($L)",
        "size($M)", "$L[$I]", "$M[$S]", "$M.?a.orValue(7)", "$L[?1].orValue(7)", "int($D)", "math.abs($I)",
        "math.greatest($I, $I)", "math.bitXor($I, $I)", "$S.indexOf($S)", "int($U)",
    ]),
    ('U', &["0u", "5u", "18446744073709551615u"], &["($U + $U)", "($U - $U)", "($U * $U)", "($U / $U)", "uint($I)"]),
    ('D', &["0.0", "0.5", "(-2.25)", "value.price"], &[
        "($D + $D)", "($D - $D)", "($D * $D)", "(-$D)", "double($I)", "math.floor($D)", "math.round($D)",
    ]),
    ('B', &["true", "false", "value.flag", "has(value.n)", "has(value.inner.missing)"], &[
        "($B && $B)", "($B || $B)", "(!$B)", "($B ? $B : $B)", "($I < $I)", "($I == $I)", "($D >= $D)", "($U > $U)",
        "($S <= $S)", "($S != $S)", "($L == $L)", "($M == $M)", "($I in $L)", "($S in $M)", "$L.all(n, $B)",
        "$L.exists(n, $B)", "$L.exists_one(n, $B)", "$S.contains($S)", "$S.startsWith($S)", "$S.endsWith($S)",
        "$S.matches('^a+b')", "has($M.b)",
    ]),
    ('S', &["''", "'a'", "'b'", "' aAb '", "'é,a'", "value.text"], &[
        "($S + $S)", "string($I)", "$S.upperAscii()", "$S.lowerAscii()", "$S.trim()", "$S.reverse()",
        "$S.replace($S, $S)", "$S.substring($I)", "$S.charAt($I)", "$S.split($S).join($S)", "'%d/%s'.format([$I, $S])",
    ]),
    ('L', &["[]", "[1, 2, 2]", "value.list"], &[
        "[$I, $I]", "($L + $L)", "$L.map(n, $I)", "$L.map(n, $B, $I)", "$L.filter(n, $B)", "$L.sort()", "$L.distinct()",
        "$L.reverse()", "$L.slice(1, $I)", "[$L, $L].flatten()", "[?$M.?a, $I]",
    ]),
    ('M', &["{'a': 1, 'b': 2}", "value.inner"], &["{'a': $I}", "{'b': $I, ?'a': $L[?0]}", "($B ? $M : $M)"]),
];

const RECORD: &str = r#"{"n": 4, "big": 9223372036854775807, "price": 4.50, "flag": true, "text": "aab",
    "list": [3, 0, -1, 3], "inner": {"n": -2, "a": 9}}"#;

fn expression(random: &mut Rng, letter: char, depth: u32) -> String {
    let (_, leaves, branches) = GRAMMAR.iter().find(|rule| rule.0 == letter).unwrap();
    let form = *random.choice(if depth == 0 { *leaves } else { *branches }).unwrap();
    let mut parts = form.split('$');
    let mut source = parts.next().unwrap().to_owned();
    for part in parts {
        let depth = random.u32(..depth);
        source += &(expression(random, char::from(part.as_bytes()[0]), depth) + &part[1..]);
    }
    source
}

fn to_theirs(value: Value<'_>) -> cel::Value {
    match value.computable() {
        Value::Bool(flag) => flag.into(),
        Value::Int(number) => number.into(),
        Value::Double(number) => number.into(),
        Value::String(text) => text.into(),
        Value::List(list) => list.items.iter().copied().map(to_theirs).collect::<Vec<_>>().into(),
        Value::Map(map) => {
            let fields = map.entries().iter().map(|entry| match entry.key {
                Value::String(name) => (name.to_owned(), to_theirs(entry.value)),
                other => panic!("not a field's name: {other:?}"),
            });
            fields.collect::<std::collections::HashMap<_, _>>().into()
        }
        Value::UInt(number) => number.into(),
        other => panic!("not in the grammar: {other:?}"),
    }
}

#[test]
fn random_expressions_agree_with_the_cel_crate() {
    let mut env = cel::Env::stdlib();
    env.add_extension(cel::extensions::strings).unwrap();
    env.add_extension(cel::extensions::lists).unwrap();
    env.add_extension(cel::extensions::math).unwrap();
    let env = Arc::new(env);
    let input = Bump::new();
    let record = json::decode(RECORD.as_bytes(), &input).unwrap();
    let mut context = cel::Context::with_env(env.clone());
    context.add_variable_from_value("value", to_theirs(record));
    context.add_variable_from_value("n", 1);
    let mut scope = Scope::new(Arc::default());
    let (value, n) = (scope.declare("value"), scope.declare("n"));

    let (mut results, mut errors) = (0, 0);
    for seed in 0..1500 {
        let random = &mut Rng::with_seed(seed);
        let source = expression(random, GRAMMAR[seed as usize % GRAMMAR.len()].0, 4);
        let program = match scope.compile(&source) {
            Ok(program) => program,
            Err(mistakes) if mistakes[0].message.starts_with("this always fails") => continue,
            Err(mistakes) => panic!("seed {seed}: {source}: {mistakes:?}"),
        };
        let arena = Bump::new();
        let mut frame = Frame::new(&arena, scope.slot_count(), 0);
        frame.set(value, record);
        frame.set(n, Value::Int(1));
        match (program.eval(&mut frame).map(to_theirs), env.compile(&source).unwrap().execute(&context)) {
            // Their `==` would take 1 for 1u.
            (Ok(ours), Ok(theirs)) if ours == theirs && ours.type_of().to_string() == theirs.type_of().to_string() => {
                results += 1;
            }
            (Err(_), Err(_)) => errors += 1,
            (ours, theirs) => panic!("seed {seed}: {source}\n  ours: {ours:?}\n  theirs: {theirs:?}"),
        }
    }
    assert!(results > 800 && errors > 100, "too few were compared: {results} results, {errors} errors");
}
