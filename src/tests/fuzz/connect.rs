//! A Connect envelope: whatever payload it gives can be stored, and written as JSON that reads again.

use bumpalo::Bump;

use super::Target;
use super::values::{as_json, assert_survives_storing};
use crate::format::{connect, json};

pub const TARGET: Target = Target { name: "connect", seeds, check, rounds: 500 };

fn seeds() -> Vec<Vec<u8>> {
    vec![include_bytes!("seeds/connect.json").into(), br#"{"schema":null,"payload":{"id":7}}"#.into()]
}

fn check(input: &[u8]) -> bool {
    let arena = Bump::new();
    let Ok(payload) = connect::decode(input, &arena) else { return false };
    assert_survives_storing(payload);
    json::decode(as_json(payload).unwrap().as_bytes(), &arena).unwrap();
    true
}
