mod additions;
mod conformance;
mod decimals;
pub mod docs;
mod everyday;
mod extensions;
mod limits;
mod messages;
mod oracle;
mod projection;
mod slots;
mod textproto;

use std::collections::BTreeMap;
use std::sync::Arc;

use bumpalo::Bump;

use super::{CompileError, Frame, Scope, Slot};
use crate::base::value::{Projection, Value};
use crate::format::json::{self, ProjectingDecoder};

/// 2030-01-31T12:00:00Z.
const NOW_MS: i64 = 1_896_091_200_000;
const VALUE: Slot = Slot::nth(0);
const KEY: Slot = Slot::nth(1);

fn scope() -> Scope {
    let env = [("REGION", "eu"), ("LIMIT", "100"), ("TOKEN", "s3cret(")];
    let mut scope = Scope::new(Arc::new(BTreeMap::from(env.map(|(name, text)| (name.to_owned(), text.to_owned())))));
    scope.declare("value");
    scope.declare("key");
    scope.declare_with_fields("meta", &["topic", "partition", "offset"]);
    scope
}

/// The result as JSON, or the error's message. `value` is `record`, and `key` is not UTF-8.
fn run(source: &str, record: &str) -> Result<String, String> {
    let mut scope = scope();
    let program = scope.compile(source).unwrap_or_else(|errors| panic!("{source}: {errors:?}"));
    let (arena, mut read) = (Bump::new(), Projection::default());
    program.project(VALUE, &mut read);
    let values =
        [json::decode(record.as_bytes(), &arena), ProjectingDecoder::new(read).decode(record.as_bytes(), &arena)];
    let [whole, projected] = values.map(|value| {
        let mut frame = Frame::new(&arena, scope.slot_count(), NOW_MS);
        frame.set(VALUE, value.unwrap());
        frame.set(KEY, Value::text(b"s3cret\xff"));
        let mut out = Vec::new();
        json::encode(program.eval(&mut frame).map_err(|error| error.to_string())?, &mut out).unwrap();
        Ok(String::from_utf8(out).unwrap())
    });
    assert!(whole == projected, "{source} reads more than its projection");
    whole
}

#[track_caller]
fn assert_gives(record: &str, cases: &[(&str, &str)]) {
    for (source, expected) in cases {
        assert_eq!(run(source, record).as_deref(), Ok(*expected), "{source}");
    }
}

#[track_caller]
fn assert_fails(record: &str, cases: &[(&str, &str)]) {
    for (source, expected) in cases {
        let message = run(source, record).expect_err(source);
        assert!(message.contains(expected), "{source}: {message}");
    }
}

fn mistakes(source: &str) -> Vec<CompileError> {
    scope().compile(source).expect_err(source)
}
