//! Seeded mutations of datums, values and schemas. `ONCEFLOW_FUZZ_SEEDS` raises the number of seeds.

use fastrand::Rng;
use serde_json::{Value as Json, json};

use super::*;

fn for_each_seed(run: impl Fn(&mut Rng) + std::panic::RefUnwindSafe) {
    for seed in 0..std::env::var("ONCEFLOW_FUZZ_SEEDS").map_or(150, |seeds| seeds.parse().unwrap()) {
        assert!(std::panic::catch_unwind(|| run(&mut Rng::with_seed(seed))).is_ok(), "seed {seed}");
    }
}

fn mutated(rng: &mut Rng, bytes: &[u8]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for _ in 0..rng.u8(1..3) {
        let at = rng.usize(..=bytes.len());
        let replaced = at..(at + rng.usize(..2)).min(bytes.len());
        let new = match rng.u8(..4) {
            0 => Vec::new(),
            1 => longs(&[rng.i64(..) >> rng.u8(..64)]),
            2 => vec![rng.u8(..8)],
            _ => vec![rng.u8(..)],
        };
        bytes.splice(replaced, new);
    }
    bytes
}

/// Replaces one node, or adds a member to it.
fn mutate_json(rng: &mut Rng, json: &mut Json, odd: &[Json]) {
    let children: Vec<_> = match json {
        Json::Array(items) => items.iter_mut().collect(),
        Json::Object(members) => members.values_mut().collect(),
        _ => Vec::new(),
    };
    if let Some(child) = rng.choice(children).filter(|_| rng.u8(..6) > 0) {
        return mutate_json(rng, child, odd);
    }
    let new = odd[rng.usize(..odd.len())].clone();
    let key =
        rng.choice(["default", "aliases", "namespace", "name", "logicalType", "scale", "precision", "f0"]).unwrap();
    if json.is_object() { json[key] = new } else { *json = new }
}

/// Whatever decodes must encode back, and whatever is encoded afresh must decode.
fn check_datum(of: &AvroSchema, decoder: &AvroDecoder, datum: &[u8]) {
    let arena = Bump::new();
    let Ok(value) = decoder.decode(datum, &arena) else { return };
    if matches!(value, Value::Map(_) | Value::List(_)) {
        assert_eq!(encode(of, value).unwrap(), datum);
    }
    if let Ok(afresh) = encode(of, rebuilt(&arena, value)) {
        decoder.decode(&afresh, &arena).unwrap();
    }
}

#[test]
fn mutated_datums_fail_or_round_trip() {
    for_each_seed(|rng| {
        let of = schema(&random::any_schema(rng).to_string());
        let (decoder, datum) = (AvroDecoder::new(&of, None).unwrap(), random::datum(rng, &of));
        (0..40).for_each(|_| check_datum(&of, &decoder, &mutated(rng, &datum)));
    });
}

#[test]
fn mutated_values_fail_or_give_a_datum() {
    let odd = json!([null, true, -1, u64::MAX, i64::MIN, 0.1, 1e300, "", "A", "-.e", "1e999", "aGk=", "2022-01-08", "24:00:00", "9999-12-31T23:59:59-23:59", "éé:é", [], [null], {}, {"f0": 1}]);
    for_each_seed(|rng| {
        let (of, arena) = (schema(&random::any_schema(rng).to_string()), Bump::new());
        let (decoder, datum) = (AvroDecoder::new(&of, None).unwrap(), random::datum(rng, &of));
        let Ok(text) = as_json(decoder.decode(&datum, &arena).unwrap()) else { return };
        for _ in 0..20 {
            let mut changed = serde_json::from_str(&text).unwrap();
            mutate_json(rng, &mut changed, odd.as_array().unwrap());
            let changed = if rng.bool() { changed.to_string().into_bytes() } else { mutated(rng, text.as_bytes()) };
            let Ok(value) = json::decode(&changed, &arena) else { continue };
            if let Ok(written) =
                encode_with(&of, value, if rng.bool() { UnknownFields::Drop } else { UnknownFields::Error })
            {
                decoder.decode(&written, &arena).unwrap();
            }
        }
    });
}

#[test]
fn mutated_schemas_fail_or_work() {
    let odd = json!([null, 0, -1, 16, u64::MAX, 0.5, "", ".", "..", "a-b", "a.", "int", "bytes", "record", "fixed", "decimal", "uuid", "duration", "n0.T1", "n1.T1", "T2", "__documents", [], [[]], ["f1", "T1"], ["null", "int"], {}, {"type": {"type": "int"}}]);
    for_each_seed(|rng| {
        let original = random::any_schema(rng);
        let writer = schema(&original.to_string());
        let datum = random::datum(rng, &writer);
        for _ in 0..10 {
            let mut changed = original.clone();
            (0..rng.u8(1..3)).for_each(|_| mutate_json(rng, &mut changed, odd.as_array().unwrap()));
            let text = changed.to_string();
            let strict = AvroSchema::parse_strictly(&text, &[]);
            let Ok(of) = AvroSchema::parse(&text, &[]).map(Arc::new) else {
                assert!(strict.is_err(), "{text}");
                continue;
            };
            of.shape();
            check_datum(&of, &AvroDecoder::new(&of, None).unwrap(), &datum);
            for (writer, reader) in [(&writer, &of), (&of, &writer)] {
                let (Ok(decoder), arena) = (AvroDecoder::new(writer, Some(reader)), Bump::new()) else { continue };
                if let Ok(Ok(written)) = decoder.decode(&datum, &arena).map(|value| encode(reader, value)) {
                    AvroDecoder::new(reader, None).unwrap().decode(&written, &arena).unwrap();
                }
            }
        }
    });
}
