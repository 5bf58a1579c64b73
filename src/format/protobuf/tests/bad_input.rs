use super::*;
use crate::base::limits;

#[test]
fn broken_payloads_name_the_field() {
    let schema = message("repeated M parts = 1; string text = 2; int32 n = 3; repeated fixed32 f = 4; M next = 5;");
    for (payload, expected) in [
        (delimited(1, &[18, 1, 0xff]), "field parts[0].text: it is not UTF-8"),
        (vec![18, 0xff, 0xff, 0xff, 0xff, 0x7f], "field text: not Protobuf: a length runs past the end"),
        (vec![24, 0x80], "field n: not Protobuf: a number is cut short or too long"),
        (vec![24, 0x80, 0x80, 0x80, 0x80, 0x10], "field n: the number is out of range for the field's type"),
        (vec![16, 1], "field text: it is not encoded as the type that the schema gives it"),
        (delimited(4, &[0; 5]), "field f[1]: not Protobuf: a number is cut short"),
        (vec![42, 1, 24, 42, 1, 1], "field next: not Protobuf: a number is cut short or too long"),
        (vec![0], "not Protobuf: a field's tag is cut short or not valid"),
        (vec![75, 84], "not Protobuf: a group ends that did not start"),
        (vec![75; 100_000], "it nests deeper than the limit of 128 levels"),
    ] {
        assert_eq!(to_json(&schema, &payload).unwrap_err(), expected);
    }
}

#[test]
fn nesting_is_limited_both_ways() {
    let schema = message("M next = 1;");
    let nested = |levels| (1..levels).fold(Vec::new(), |inner, _| delimited(1, &inner));
    let deepest = nested(limits::NESTING);
    assert_eq!(rewrite(&schema, &deepest, &schema, UnknownFields::Error).unwrap(), deepest);
    assert!(to_json(&schema, &nested(limits::NESTING + 1)).unwrap_err().contains("nests deeper"));

    let arena = Bump::new();
    let wrap = |inner| Value::map(&arena, arena.alloc([Entry::field("next", inner)]));
    let value = (0..5_000).fold(Value::Null, |inner, _| wrap(inner));
    for schema in [schema, message("google.protobuf.Value next = 1;")] {
        assert!(encode(&schema, value, UnknownFields::Error).unwrap_err().contains("nests deeper"));
    }
}

#[test]
fn defaults_count_as_elements() {
    let fields: String = (2..30).map(|number| format!("int32 f{number} = {number};")).collect();
    let schema = message(&format!("repeated M parts = 1; {fields}"));
    assert!(to_json(&schema, &[10, 0].repeat(40_000)).unwrap_err().contains("limit of 1000000 elements"));
}

#[test]
fn a_message_split_at_every_level_is_not_copied_without_end() {
    let schema = message("M next = 1; bytes blob = 2;");
    let payload =
        (0..100).fold(delimited(2, &vec![0; 1 << 20]), |inner, _| [delimited(1, &inner), vec![10, 0]].concat());
    assert!(to_json(&schema, &payload).unwrap_err().contains("split messages pass the limit"));
}

#[test]
fn a_small_value_cannot_spell_a_huge_payload() {
    let (schema, arena) = (message("repeated M parts = 1; bytes blob = 2;"), Bump::new());
    let blob = vec![1; 1 << 20];
    for (leaf, expected) in [(&blob[..], "limit of 32 MiB"), (&[], "limit of 1000000 elements")] {
        let leaf = Value::map(&arena, arena.alloc([Entry::field("blob", Value::Bytes(leaf))]));
        let repeat = |inner| Entry::field("parts", Value::list(&arena, arena.alloc([inner; 100])));
        let value = (0..10).fold(leaf, |inner, _| Value::map(&arena, arena.alloc([repeat(inner)])));
        assert!(encode(&schema, value, UnknownFields::Error).unwrap_err().contains(expected));
    }
}
