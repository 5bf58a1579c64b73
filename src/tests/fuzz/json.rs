//! A document: it is taken or refused as `serde_json` would, and means the same when it is spelt anew.

use bumpalo::Bump;
use serde_json::Value as Json;

use super::Target;
use super::values::{as_json, assert_survives_storing, rebuilt};
use crate::base::value::Projection;
use crate::format::json::{self, ProjectingDecoder};
use crate::format::shown::Shown;

pub const TARGET: Target = Target { name: "json", seeds, check, rounds: 500 };

fn seeds() -> Vec<Vec<u8>> {
    let wide = format!("{{{}\"k7\":null}}", String::from_iter((0..40).map(|at| format!("\"k{at}\":{at},"))));
    let others = [
        include_str!("../../../tests/golden/processed-event-v1.json"),
        r#" [-0, 4.50, 1E+2, -0.0e-7, 18446744073709551616, true, "é😀\n\"\\\/\u0061\ud83d\ude00 and sixteen more"] "#,
        r#"{"half":"a\ud83d\n\ude00"}"#,
        &wide,
        &("[".repeat(126) + &"]".repeat(126)),
    ];
    include_str!("../../../examples/orders.jsonl").lines().chain(others).map(Vec::from).collect()
}

fn check(input: &[u8]) -> bool {
    let (arena, unmarked) = (Bump::new(), input.strip_prefix("\u{feff}".as_bytes()).unwrap_or(input));
    let (ours, theirs) = (json::decode(input, &arena), serde_json::from_slice::<Json>(unmarked));
    // It has seen the seeds, so that their mutations meet an outline.
    let (mut projecting, seeds) = (ProjectingDecoder::new(Projection::WHOLE), seeds());
    seeds.iter().for_each(|seed| _ = projecting.decode(seed, &arena));
    assert_eq!(format!("{:?}", projecting.decode(input, &arena)), format!("{ours:?}"));
    let Ok(value) = ours else {
        assert!(theirs.is_err(), "{ours:?}");
        return false;
    };
    let shown = Shown::new(Some(input), Some(value));
    let texts = [as_json(value).unwrap(), as_json(rebuilt(value, &arena)).unwrap()];
    assert!(!shown.json.unwrap().get().contains('\n'));
    assert_survives_storing(value);
    match theirs {
        Ok(expected) => texts.iter().for_each(|text| {
            assert_eq!(serde_json::from_str::<Json>(text).unwrap().to_string(), expected.to_string());
        }),
        // We keep a number's digits, and so take one that no double holds. We also nest one level deeper, and take
        // half of a surrogate pair.
        Err(error) => {
            let message = error.to_string();
            let ours_alone = ["number out of range", "recursion limit", "hex escape"];
            assert!(ours_alone.iter().any(|cause| message.contains(cause)), "{message}");
        }
    }
    true
}
