//! Data that is broken, or that costs far more than its size.

use super::*;
use crate::base::limits;

#[test]
fn broken_data_names_its_field() {
    let (nulls, ints) = (array(r#""null""#), array(r#""int""#));
    for (of, datum, cause) in [
        (r#""string""#, longs(&[1 << 40]), "the Avro data is cut short"),
        (r#""bytes""#, longs(&[-1]), "a length is negative"),
        (r#""string""#, vec![2, 0xff], "not UTF-8"),
        (r#""double""#, vec![0; 7], "cut short"),
        (r#""boolean""#, vec![], "cut short"),
        (r#""boolean""#, vec![2], "neither 0 nor 1"),
        (r#""int""#, longs(&[1 << 31]), "too long"),
        (r#""long""#, vec![0x80; 11], "too long"),
        (r#""long""#, [&[0xff; 9][..], &[2]].concat(), "too long"),
        (r#"["null","int"]"#, longs(&[2]), "no such branch"),
        (r#"["null","int"]"#, longs(&[-1]), "no such branch"),
        (r#"{"type":"enum","name":"E","symbols":["A"]}"#, longs(&[1]), "no such symbol"),
        (r#"{"type":"fixed","name":"F","size":9000000000}"#, vec![0], "cut short"),
        (&nulls, longs(&[1 << 40]), "more than the limit"),
        (&nulls, longs(&[i64::MIN, 0]), "more than the limit"),
        (&ints, longs(&[-1, 2, 5, 0]), "stated size"),
        (&decimal(9, 2), [longs(&[100_000]), vec![1; 100_000]].concat(), "1000 digits"),
        (&decimal(1 << 40, 1 << 40), vec![2, 1], "1000 digits"),
        (&logical("bytes", "big-decimal"), longs(&[7, 1, 1, -(1 << 30)]), "1000 digits"),
    ] {
        let outcome = to_json(&record("R", &[("x", of)]), &datum);
        assert_fails(outcome.clone(), "field x: ");
        assert_fails(outcome, cause);
    }
    assert_fails(to_json(r#""int""#, &[2, 2]), "more follows the value");
}

#[test]
fn a_false_count_reserves_no_memory() {
    let (decoder, arena) = (AvroDecoder::new(&schema(&array(r#""int""#)), None).unwrap(), Bump::new());
    let error = decoder.decode(&longs(&[999_999, 1]), &arena).unwrap_err();
    assert_eq!(error.to_string(), "field [1]: the Avro data is cut short");
    assert!(arena.allocated_bytes() < 4096);
}

#[test]
fn errors_hold_no_record_data() {
    let of = r#"{"type":"map","values":{"type":"enum","name":"E","symbols":["A"]}}"#;
    assert_eq!(from_json(of, r#"{"alice":"secret"}"#).unwrap_err(), "field *: it is not a symbol of enum E");
    assert_eq!(to_json(of, b"\x02\x0aalice").unwrap_err(), "field *: the Avro data is cut short");
}

#[test]
fn nesting_stops_at_the_limit_both_ways() {
    let link = record("Link", &[("next", r#"["null","Link"]"#)]);
    let datum = |depth: usize| [vec![2; depth - 1], vec![0]].concat();
    let deepest = to_json(&link, &datum(limits::NESTING)).unwrap();
    assert_eq!(from_json(&link, &deepest).unwrap(), datum(limits::NESTING));
    assert_fails(to_json(&link, &datum(limits::NESTING + 1)), "nests deeper");
    let arena = Bump::new();
    let deep = (0..10_000).fold(Value::Null, |next, _| Value::map(&arena, arena.alloc([Entry::field("next", next)])));
    assert_fails(encode(&schema(&link), deep), "nests deeper");
}

#[test]
fn defaults_and_skipped_fields_count_as_elements() {
    let (empty, full) = (array(&record("R", &[])), array(&record("R", &[("a", r#""null","default":null"#)])));
    let datum = longs(&[limits::ELEMENTS as i64 - 10, 0]);
    assert_fails(read(&empty, Some(&full), &datum), "more than the limit");
    assert_fails(read(&full, Some(&empty), &datum), "more than the limit");
}

#[test]
fn short_decimals_cannot_spell_gigabytes() {
    let datum = [longs(&[100_000]), vec![0; 100_001]].concat();
    assert_fails(to_json(&array(&decimal(1000, 1000)), &datum), "larger than the limit");
}

#[test]
fn a_value_that_repeats_its_parts_stops_at_a_limit() {
    let (arena, text) = (Bump::new(), "x".repeat(1 << 20));
    let repeated = |leaf| (0..4).fold(leaf, |item, _| Value::list(&arena, arena.alloc_slice_fill_copy(1_000, item)));
    let nested = |leaf: &str| schema(&(0..4).fold(leaf.to_owned(), |items, _| array(&items)));
    assert_fails(encode(&nested(r#"["int","string"]"#), repeated(Value::String(&text))), "larger than the limit");
    assert_fails(encode(&nested(r#""null""#), repeated(Value::Null)), "more than the limit");
    let huge = r#"{"type":"fixed","name":"F","size":9000000000,"logicalType":"decimal","precision":9}"#;
    assert_fails(from_json(huge, "1"), "larger than the limit");
}
