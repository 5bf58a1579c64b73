//! An expression, and after a zero byte the JSON that it has as `value`.

use std::sync::Arc;

use bumpalo::Bump;

use super::values::{as_json, assert_survives_storing};
use super::{Target, halves};
use crate::base::limits;
use crate::base::value::Value;
use crate::expr::tests::docs;
use crate::expr::{Frame, Scope};
use crate::format::json;

pub const TARGET: Target = Target { name: "expression", seeds, check, rounds: 200 };

/// In the key, which no error may quote. A dictionary has no words with digits.
const SECRET: &str = "7q3z9x1k";

fn seeds() -> Vec<Vec<u8>> {
    let with_own_record = [
        "value.a.matches(value.b) ? value.a.split(value.b) : value.b.format([value.a])\0{\"a\":\"x1\",\"b\":\"%s\"}",
        "[decimal(value[0]) / decimal(value[1]), value[0] % 2, int(value[1])]\0[7, 1.5e3]",
        "timestamp(value[0]) + duration(value[1])\0[\"2030-01-31T12:00:00+01:00\", \"1h2.5s\"]",
        "regex.replace(value[0], value[1], value[2])\0[\"a12\", \"(1)2\", \"\\\\1\"]",
        "parseTime(value[0], value[1], value[2]).format(value[1], value[2])\0[\"01-MAR-26\", \"%d-%b-%y\", \"+01:00\"]",
        "[parseCsv(value[0], value[1]), url.decode(value[0]), value[2].format([1.5])]\0[\"a%20;b\", \";\", \"%06.2f\"]",
        "[hmacSha256(key, value), toJson({key: 0.0 / 0.0}), hex.decode(key), parseTime(key, key, key)]",
        "[int(key), timestamp(key), {'a': 1}[key]]",
    ];
    let examples = docs::examples().into_iter().map(|(source, _)| source.into_bytes());
    examples.chain(with_own_record.map(Vec::from)).collect()
}

fn check(input: &[u8]) -> bool {
    let (source, record) = halves(input, 0);
    let Ok(source) = str::from_utf8(source) else { return false };
    let mut scope = Scope::new(Arc::new([("REGION".to_owned(), "eu".to_owned())].into()));
    let (value, key) = (scope.declare("value"), scope.declare("key"));
    let program = match scope.compile(source) {
        Ok(program) => program,
        Err(mistakes) => {
            assert!(!mistakes.is_empty());
            assert!(mistakes.iter().all(|mistake| source.get(mistake.span.clone()).is_some()), "{mistakes:?}");
            return false;
        }
    };
    let arena = Bump::new();
    let Ok(record) = json::decode(record.unwrap_or(docs::record().as_bytes()), &arena) else { return false };
    let mut frame = Frame::new(&arena, scope.slot_count(), 1_896_091_200_000);
    frame.set(value, record);
    frame.set(key, Value::String(SECRET));
    // With most of the budget gone, only work that is not paid for can be slow.
    frame.charge(limits::EXPRESSION_COST / 50 * 49, limits::EXPRESSION_BYTES / 50 * 49).unwrap();
    match program.eval(&mut frame) {
        Ok(result) => {
            assert!(program.known_type().is_none_or(|known| known == result.type_name()), "{result:?}");
            as_json(result);
            assert_survives_storing(result);
        }
        Err(error) => assert!(source.contains(SECRET) || !error.to_string().contains(SECRET), "{error}"),
    }
    true
}
