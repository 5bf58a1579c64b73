//! The mapping of each type, and what is refused rather than rounded.

use super::*;
use crate::base::value::{Duration, List, Origin, Timestamp, Typed};
use crate::format::float;

#[test]
fn the_manuals_examples_convert_both_ways() {
    let rows = include_str!("../../../../docs/reference/formats.md").split_once("| Avro |").unwrap().1.lines().skip(2);
    let rows = rows.take_while(|line| !line.is_empty());
    let checked = rows.map(|row| {
        let cells: Vec<_> = row.split('|').map(|cell| cell.trim().trim_matches('`')).collect();
        assert_eq!(through(cells[3], cells[4]).as_deref(), Ok(cells[4]), "{row}");
    });
    assert!(checked.count() > 20);
}

#[test]
fn decimals_are_exact_or_refused() {
    let money = format!(r#"["null",{}]"#, decimal(6, 2));
    assert_eq!(from_json(&money, "7").unwrap(), [2, 4, 0x02, 0xbc]);
    assert_eq!(from_json(&money, "0.03").unwrap(), [2, 2, 3]);
    assert_eq!(encode(&schema(&money), Value::Double(0.03)).unwrap(), [2, 2, 3]);
    assert_eq!(to_json(&money, &[2, 4, 0x04, 0xd2]).unwrap(), "12.34");
    assert_eq!(to_json(&money, &[2, 0]).unwrap(), "0.00");
    for (given, read) in
        [(r#""12.34""#, "12.34"), ("-0.0100", "-0.01"), ("1.28", "1.28"), ("99e2", "9900.00"), ("-0", "0.00")]
    {
        assert_eq!(through(&money, given).unwrap(), read);
    }
    for (given, cause) in [
        ("0.031", "more places"),
        ("1e-2000000000", "more places"),
        ("10000", "too large"),
        ("1e2000000000", "too large"),
        (r#""1,5""#, "not a decimal"),
        (r#""""#, "not a decimal"),
    ] {
        assert_fails(from_json(&money, given), cause);
    }
    assert_fails(encode(&schema(&money), Value::Double(0.1 + 0.2)), "more places");
    assert_fails(encode(&schema(&money), Value::Double(f64::NAN)), "not a decimal");
}

#[test]
fn decimals_of_any_size_fit_bytes_and_fixed() {
    let fixed = r#"{"type":"fixed","name":"F","size":32,"logicalType":"decimal","precision":76,"scale":3}"#;
    for whole in 1..=73 {
        for of in [fixed, &decimal(76, 3), &logical("bytes", "big-decimal")] {
            let text = format!("{}{}.990", if whole % 2 == 0 { "-" } else { "" }, "9".repeat(whole));
            assert_eq!(through(of, &text).unwrap(), text);
        }
    }
    assert_eq!(from_json(fixed, "-0.001").unwrap(), [0xff; 32]);
    assert_eq!(through(&decimal(1000, 0), &"9".repeat(1000)).unwrap(), "9".repeat(1000));
    assert_eq!(to_json(&logical("bytes", "big-decimal"), &longs(&[1, 6, -2])).unwrap(), "1200");
}

#[test]
fn numbers_that_a_type_cannot_hold_are_refused() {
    for (of, fits, does_not) in [
        ("int", "-2147483648", "2147483648"),
        ("int", "3.0", "3.5"),
        ("long", "9223372036854775807", "9223372036854775808"),
        ("long", "1e18", "1e19"),
        ("float", "16777216", "16777217"),
        ("float", "0.100000001", "0.123456789"),
        ("float", "1e38", "1e39"),
        ("double", "9007199254740992", "9007199254740993"),
        ("double", "0.10000000000000001", "0.10000000000000000001"),
        ("double", "5e-324", "1e-400"),
    ] {
        assert!(from_json(&format!("{of:?}"), fits).is_ok(), "{fits}");
        assert_fails(from_json(&format!("{of:?}"), does_not), "cannot hold it exactly");
    }
    assert_fails(encode(&schema(r#""float""#), Value::Double(1.0 / 3.0)), "cannot hold it exactly");
    assert_fails(encode(&schema(r#""long""#), Value::Double(2f64.powi(63))), "cannot hold it exactly");
}

#[test]
fn a_float_encodes_back_to_its_bits() {
    let mut rng = fastrand::Rng::with_seed(1);
    // Going by way of a double rounds 7.038531e-26 twice, to its neighbour.
    let awkward = [7.038531e-26, -0.0, f32::MAX, f32::INFINITY, f32::NEG_INFINITY, f32::NAN].map(f32::to_bits);
    for bits in (0..50_000).map(|_| rng.u32(..)).chain(awkward).chain([1, 0xff80_0001]) {
        assert_eq!(float::narrow(float::widen(f32::from_bits(bits))).map(f32::to_bits), Some(bits));
    }
}

#[test]
fn nan_fails_only_on_its_way_to_json() {
    let of = record("R", &[("x", r#""float""#)]);
    assert_fails(to_json(&of, &f32::NAN.to_le_bytes()), "field x: JSON cannot hold NaN");
}

#[test]
fn dates_and_times_read_well_and_encode_back() {
    for (base, name, count, shown) in [
        ("int", "date", 19000, r#""2022-01-08""#),
        ("int", "date", -719162, r#""0001-01-01""#),
        ("int", "date", -719163, r#""-719163 date""#),
        ("int", "time-millis", 86_399_999, r#""23:59:59.999""#),
        ("int", "time-millis", 86_400_000, r#""86400000 time-millis""#),
        ("long", "time-micros", -1, r#""-1 time-micros""#),
        ("long", "timestamp-millis", -1, r#""1969-12-31T23:59:59.999Z""#),
        ("long", "timestamp-millis", i64::MAX, r#""9223372036854775807 timestamp-millis""#),
        ("long", "timestamp-nanos", i64::MIN, r#""1677-09-21T00:12:43.145224192Z""#),
        ("long", "local-timestamp-micros", 1, r#""1970-01-01T00:00:00.000001""#),
        ("long", "local-timestamp-nanos", 0, r#""1970-01-01T00:00:00""#),
        ("long", "date", 19000, "19000"),
        ("long", "fortnight", 2, "2"),
    ] {
        let of = logical(base, name);
        assert_eq!(to_json(&of, &longs(&[count])).unwrap(), shown);
        assert_eq!(from_json(&of, shown).unwrap(), longs(&[count]));
        assert_eq!(from_json(&of, &count.to_string()).unwrap(), longs(&[count]));
    }
}

#[test]
fn no_part_of_a_date_or_time_is_dropped() {
    for (base, name, text, cause) in [
        ("int", "date", "2022-01-08T10:00:00", "in the form"),
        ("int", "time-millis", "10:00:00+02:00", "in the form"),
        ("int", "time-millis", "10:00:00.0001", "finer fraction"),
        ("long", "local-timestamp-millis", "2022-01-08T10:00:00+02:00", "in the form"),
        ("long", "timestamp-millis", "2022-01-08T10:00:00", "in the form"),
        ("long", "timestamp-millis", "2016-12-31T23:59:60Z", "in the form"),
        ("long", "timestamp-millis", "2022-01-08T10:00:00.0001Z", "finer fraction"),
        ("long", "timestamp-nanos", "2300-01-01T00:00:00Z", "out of the range"),
    ] {
        assert_fails(from_json(&logical(base, name), &format!("{text:?}")), cause);
    }
}

#[test]
fn values_that_json_lacks_are_accepted() {
    let (arena, text) = (Bump::new(), schema(r#""string""#));
    let span = schema(r#"{"type":"fixed","name":"D","size":12,"logicalType":"duration"}"#);
    assert_eq!(encode(&span, Value::Duration(Duration { nanos: 5_000_000 })).unwrap()[8..], [5, 0, 0, 0]);
    assert_fails(encode(&span, Value::Duration(Duration { nanos: 5_000_001 })), "exactly");
    assert_eq!(
        encode(&text, Value::Timestamp(Timestamp::from_millis(0).unwrap())).unwrap()[1..],
        *b"1970-01-01T00:00:00Z"
    );
    assert_fails(encode(&text, Value::NotText(b"\xff")), "not UTF-8");
    let map = schema(r#"{"type":"map","values":"null"}"#);
    let keys = [Entry::new(Value::Int(1), Value::Null), Entry::field("1", Value::Null)];
    assert_eq!(encode(&map, Value::map(&arena, &keys[..1])).unwrap(), [2, 2, b'1', 0]);
    assert_fails(encode(&map, Value::map(&arena, &keys)), "the same as strings");
}

#[test]
fn a_schema_of_bytes_has_no_length() {
    assert_eq!(to_json(r#""bytes""#, b"hi").unwrap(), r#""aGk=""#);
    assert_eq!(encode(&schema(r#""bytes""#), Value::Bytes(b"hi")).unwrap(), b"hi");
    assert_eq!(read(r#""bytes""#, Some(r#""string""#), b"hi").unwrap(), r#""hi""#);
}

#[test]
fn a_default_fills_only_an_absent_field() {
    let of = record("R", &[("s", r#"["string","null"],"default":"x""#), ("n", r#"["null","int"]"#)]);
    assert_eq!(through(&of, r#"{"n":5,"s":null}"#).unwrap(), r#"{"s":null,"n":5}"#);
    assert_eq!(through(&of, "{}").unwrap(), r#"{"s":"x","n":null}"#);
    let (empty, five) = (Value::Optional(None), Value::Optional(Some(&Value::Int(5))));
    let entries = [Entry::field("s", empty), Entry::field("n", five), Entry::field("unknown", empty)];
    assert_eq!(encode(&schema(&of), Value::map(&Bump::new(), &entries)), from_json(&of, r#"{"n":5}"#));
    assert_fails(from_json(&record("R", &[("n", r#""int""#)]), "{}"), "field n: it is missing");
    assert_fails(
        from_json(&record("R", &[("n", r#""int","default":1"#)]), r#"{"n":null}"#),
        "expected int, found null",
    );
}

#[test]
fn an_unknown_field_is_dropped_only_on_request() {
    let (of, arena) = (schema(&array(&record("R", &[("n", r#""int""#)]))), Bump::new());
    let value = json::decode(br#"[{"extra":null,"n":1}]"#, &arena).unwrap();
    assert_fails(
        encode(&of, value),
        "field [0].extra: the schema has no such field; remove it, or set `unknown_fields: drop`",
    );
    assert_eq!(encode_with(&of, value, UnknownFields::Drop).unwrap(), [2, 2, 0]);

    let typed = Typed { name: "R", identity: Typed::NO_IDENTITY, bytes: &[], unknown: &[8, 1] };
    let message = Map::of_distinct(&arena, &[], Origin::Typed(&typed));
    assert_fails(encode(&schema(&record("R", &[])), Value::Map(&message)), "unknown_fields: drop");
}

#[test]
fn an_edit_leaves_every_other_byte() {
    let item = record("Item", &[("n", r#""int""#), ("wide", r#"["int","long"]"#)]);
    let items = array(&format!(r#"["int","long",{item}]"#));
    let of = schema(&record("R", &[("price", &decimal(4, 2)), ("x", r#""double""#), ("items", &items)]));
    // A padded 0.65, a NaN with a payload, then a sized block and a plain one with small longs in them.
    let datum = |size, n| {
        let items = longs(&[-2, size, 1, 5, 2, n, 1, 5, 1, 1, 7, 0]);
        [&[4, 0, 65][..], &0x7ff0_0000_0000_0123u64.to_le_bytes(), &items].concat()
    };
    let (decoder, arena, original) = (AvroDecoder::new(&of, Some(&of)).unwrap(), Bump::new(), datum(6, 1));
    let value = decoder.decode(&original, &arena).unwrap();
    let Value::Map(map) = value else { panic!("not a map") };
    assert!(matches!(map.field("price"), Some(Value::Decimal("0.65"))));
    let Some(Value::List(list)) = map.field("items") else { panic!("not a list") };
    let items = [list.items[0], set(&arena, list.items[1], "n", Value::Int(1000)), list.items[2]];
    let edited = List { items: &items, origin: list.origin.edited() };
    assert_eq!(encode(&of, set(&arena, value, "items", Value::List(&edited))).unwrap(), datum(7, 1000));
}

#[test]
fn bytes_are_not_copied_into_another_schema() {
    let writer = schema(&record("R", &[("a", r#""int""#), ("b", r#""int""#)]));
    let (reader, arena) = (schema(&record("R", &[("b", r#""int""#), ("a", r#""int""#)])), Bump::new());
    for decoder in [None, Some(&reader)].map(|reader| AvroDecoder::new(&writer, reader).unwrap()).iter() {
        let value = decoder.decode(&[2, 4], &arena).unwrap();
        assert_eq!(encode(&reader, value).unwrap(), [4, 2]);
        assert_eq!(encode(&reader, set(&arena, value, "a", Value::Int(3))).unwrap(), [4, 6]);
        assert_eq!(encode(&writer, value).unwrap(), [2, 4]);
    }
}
