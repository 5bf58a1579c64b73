//! Which branch a value goes into.

use super::*;

fn branch(union: &str, text: &str) -> u8 {
    from_json(union, text).unwrap()[0] / 2
}

#[test]
fn a_scalar_takes_the_closest_branch_that_holds_it() {
    let numbers = r#"["float","double","long","int","null"]"#;
    assert_eq!(["5", "5000000000", "0.5", "null"].map(|text| branch(numbers, text)), [3, 2, 1, 4]);
    assert_eq!(branch(r#"["float","long"]"#, "1"), 1);
    assert_eq!(branch(&format!(r#"["double",{}]"#, decimal(20, 0)), "7"), 1);
    let texts = r#"["bytes",{"type":"enum","name":"E","symbols":["PAID"]},"string"]"#;
    assert_eq!([r#""PAID""#, r#""aGk=""#].map(|text| branch(texts, text)), [1, 2]);
    assert_fails(from_json(numbers, "true"), "no branch of the union takes this bool");
}

#[test]
fn a_record_from_avro_keeps_its_branch_by_name() {
    let [opened, closed] = ["Opened", "Closed"].map(|name| record(name, &[("id", r#""int""#)]));
    let (source, arena) = (schema(&format!("[{opened},{closed}]")), Bump::new());
    let decoder = AvroDecoder::new(&source, None).unwrap();
    let value = decoder.decode(&[2, 14], &arena).unwrap();
    let edited = set(&arena, value, "id", Value::Int(1));
    assert_eq!(encode(&source, value).unwrap(), [2, 14]);
    assert_eq!(encode(&source, edited).unwrap(), [2, 2]);
    for renamed in [r#""Closed""#, r#""v2.Closed""#, r#""Shut","aliases":["Closed"]"#] {
        let target = schema(&format!(r#"["null",{opened},{}]"#, closed.replace(r#""Closed""#, renamed)));
        assert_eq!(encode(&target, edited).unwrap(), [4, 2]);
    }
    let stricter = schema(&format!("[{opened},{}]", record("Closed", &[("id", r#""string""#)])));
    assert_fails(encode(&stricter, value), "field id: expected string");
}

#[test]
fn a_map_takes_the_branch_that_fits_it_best() {
    let union = format!(
        r#"[{{"type":"map","values":"int"}},{},{},{}]"#,
        record("Wide", &[("a", r#""int""#), ("b", r#"["null","int"]"#)]),
        record("Binary", &[("a", r#"["int","bytes"]"#)]),
        record("Text", &[("a", r#""string""#)]),
    );
    let texts = [r#"{"a":1,"c":1}"#, r#"{"a":1,"b":1}"#, r#"{"a":1}"#, r#"{"a":"aGk="}"#];
    assert_eq!(texts.map(|text| branch(&union, text)), [0, 1, 2, 3]);
    assert_fails(from_json(&union, r#"{"a":true}"#), "field a: ");
}

#[test]
fn a_branch_that_drops_a_nested_field_comes_last() {
    let inner = [record("Less", &[]), record("More", &[("n", r#""int""#)])];
    let union = schema(&format!("[{},{}]", record("A", &[("x", &inner[0])]), record("B", &[("x", &inner[1])])));
    let written =
        |text: &str| encode_with(&union, json::decode(text.as_bytes(), &Bump::new()).unwrap(), UnknownFields::Drop);
    assert_eq!(written(r#"{"x":{"n":1}}"#).unwrap(), [2, 2]);
    assert_eq!(written(r#"{"x":{"m":1}}"#).unwrap(), [0]);
}

#[test]
fn nested_unions_do_not_backtrack_exponentially() {
    let second = record("B", &[("next", r#"["null","A","B"]"#), ("tag", r#""string""#)]);
    let first = record("A", &[("next", &format!(r#"["null","A",{second}]"#)), ("tag", r#""int""#)]);
    let union = format!(r#"[{first},"B"]"#);
    let chain = |end: &str| (0..120).fold(end.to_owned(), |next, _| format!(r#"{{"next":{next},"tag":"b"}}"#));
    assert_eq!(through(&union, &chain("null")).unwrap(), chain("null"));
    assert_fails(from_json(&union, &chain("1")), "no branch of the union");
}

#[test]
fn a_date_too_late_to_spell_does_not_become_a_timestamp() {
    let union = format!("[{},{}]", logical("long", "timestamp-millis"), logical("int", "date"));
    assert_eq!(through(&union, "500000000").unwrap(), r#""500000000 date""#);
}

#[test]
fn an_empty_map_or_an_avro_map_stays_a_map() {
    let ints = r#"{"type":"map","values":"int"}"#;
    let union = format!("[{},{ints}]", record("R", &[("a", r#"["null","int"]"#)]));
    assert_eq!(["{}", r#"{"a":1}"#].map(|text| branch(&union, text)), [1, 0]);
    let (decoder, datum) = (AvroDecoder::new(&schema(ints), None).unwrap(), [2, 2, b'a', 2, 0]);
    assert_eq!(encode(&schema(&union), decoder.decode(&datum, &Bump::new()).unwrap()).unwrap()[0], 2);
}
