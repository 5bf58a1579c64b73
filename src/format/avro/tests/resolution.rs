//! Reading with a schema other than the writer's.

use super::*;

fn resolve(writer: &str, reader: &str, text: &str) -> Outcome<String> {
    read(writer, Some(reader), &from_json(writer, text).unwrap())
}

#[test]
fn promotions_never_round() {
    assert_eq!(resolve(r#""int""#, r#"["null","double","long"]"#, "7").unwrap(), "7.0");
    assert_eq!(resolve(r#""long""#, r#"["double","long"]"#, "7").unwrap(), "7");
    assert_eq!(resolve(r#""string""#, r#"["bytes","string"]"#, r#""hi""#).unwrap(), r#""hi""#);
    assert_fails(resolve(r#""int""#, r#""float""#, "16777217"), "cannot hold it exactly");
    assert_fails(resolve(r#""long""#, r#""double""#, "9007199254740993"), "cannot hold it exactly");
    assert_fails(resolve(r#""long""#, r#""int""#, "1"), "pair: it was written as long");
    assert_fails(resolve(r#""double""#, r#""float""#, "1"), "pair: ");
}

#[test]
fn aliases_carry_types_and_fields_over() {
    let writer = format!(r#"["null",{}]"#, record("Old", &[("was", r#""int""#), ("kept", r#""int""#)]));
    let fields = [
        ("other", r#""int","aliases":["kept"],"default":0"#),
        ("now", r#""int","aliases":["was"]"#),
        ("kept", r#""int""#),
    ];
    let reader = format!(r#"["null",{}]"#, record(r#"New","aliases":["Old"],"doc":""#, &fields));
    assert_eq!(resolve(&writer, &reader, r#"{"was":1,"kept":2}"#).unwrap(), r#"{"other":0,"now":1,"kept":2}"#);
}

#[test]
fn a_union_branch_is_found_by_name_and_fails_only_its_own_records() {
    let branch = |name, default: u8| record(name, &[("tag", &format!(r#""int","default":{default}"#))]);
    let writer = format!("[{},{},{}]", record("a.E", &[]), record("b.E", &[]), record("Gone", &[]));
    let reader = format!("[{},{}]", branch("b.E", 2), branch("a.E", 1));
    assert_eq!(read(&writer, Some(&reader), &[0]).unwrap(), r#"{"tag":1}"#);
    assert_eq!(read(&writer, Some(&reader), &[2]).unwrap(), r#"{"tag":2}"#);
    assert_eq!(
        read(&writer, Some(&reader), &[4]).unwrap_err(),
        "it was written as record Gone, which the reader's union cannot take"
    );
}

#[test]
fn an_unknown_symbol_takes_the_enums_default() {
    let of = |rest| format!(r#"{{"type":"enum","name":"E","symbols":{rest}}}"#);
    let writer = of(r#"["A","B"]"#);
    assert_eq!(resolve(&writer, &of(r#"["Z","A"],"default":"Z""#), r#""B""#).unwrap(), r#""Z""#);
    assert_eq!(resolve(&writer, &of(r#"["Z","A"]"#), r#""A""#).unwrap(), r#""A""#);
    assert_fails(resolve(&writer, &of(r#"["Z","A"]"#), r#""B""#), "lacks its symbol");
}

#[test]
fn a_decimal_keeps_its_value_at_another_scale() {
    assert_eq!(resolve(&decimal(9, 2), &decimal(12, 4), "12.34").unwrap(), "12.3400");
    assert_eq!(resolve(&decimal(9, 2), &decimal(9, 1), "-12.30").unwrap(), "-12.3");
    assert_eq!(resolve(&decimal(9, 2), &logical("bytes", "big-decimal"), "12.30").unwrap(), "12.30");
    assert_fails(resolve(&decimal(9, 2), &decimal(9, 1), "12.34"), "more places");
    assert_fails(resolve(&decimal(9, 2), &decimal(3, 2), "12.34"), "too large");
    assert_fails(resolve(r#""string""#, &decimal(12, 2), r#""12.34""#), "pair: ");
    assert_fails(resolve(r#""bytes""#, &decimal(12, 2), r#""aGk=""#), "pair: ");
}

#[test]
fn a_timestamp_keeps_its_instant_in_another_unit() {
    let (millis, micros) = (logical("long", "timestamp-millis"), logical("long", "timestamp-micros"));
    assert_eq!(resolve(&millis, &micros, "1").unwrap(), r#""1970-01-01T00:00:00.001Z""#);
    assert_eq!(resolve(r#""long""#, &millis, "1").unwrap(), r#""1970-01-01T00:00:00.001Z""#);
    assert_eq!(resolve(&millis, r#""long""#, "1").unwrap(), "1");
    assert_fails(resolve(&micros, &millis, "1"), "finer fraction");
    assert_fails(resolve(&logical("int", "date"), &millis, "1"), "pair: ");
}

#[test]
fn defaults_of_every_kind_fill_new_fields() {
    let inner = record("Inner", &[("a", r#""int""#), ("b", r#""string","default":"x""#)]);
    for (of, default, shown) in [
        (decimal(9, 2).as_str(), r#""\u0004\u00d2""#, "12.34"),
        (&logical("int", "date"), "19000", r#""2022-01-08""#),
        (r#""float""#, "0.1", "0.1"),
        (r#"["null","long"]"#, "9007199254740993", "9007199254740993"),
        (r#"{"type":"map","values":"bytes"}"#, r#"{"k":"\u00ff"}"#, r#"{"k":"/w=="}"#),
        (&array(&inner), r#"[{"a":1}]"#, r#"[{"a":1,"b":"x"}]"#),
    ] {
        let reader = record("R", &[("new", &format!(r#"{of},"default":{default}"#))]);
        assert_eq!(resolve(&record("R", &[]), &reader, "{}").unwrap(), format!(r#"{{"new":{shown}}}"#));
        assert_eq!(through(&reader, "{}").unwrap(), format!(r#"{{"new":{shown}}}"#));
    }
}

#[test]
fn a_pair_that_cannot_work_is_refused_with_the_place() {
    let outer = |fields| record("R", &[("inner", &record("Inner", fields))]);
    assert_eq!(
        resolve(&outer(&[]), &outer(&[("n", r#"["null","int"]"#)]), r#"{"inner":{}}"#).unwrap_err(),
        "pair: field inner: the writer's schema lacks the field n of Inner, and it has no default"
    );
}

#[test]
fn a_recursive_type_resolves() {
    let writer = record("Link", &[("old", r#""string""#), ("next", r#"["null","Link"]"#)]);
    let reader = record("Link", &[("next", r#"["Link","null"]"#)]);
    let text = r#"{"old":"a","next":{"old":"b","next":null}}"#;
    assert_eq!(resolve(&writer, &reader, text).unwrap(), r#"{"next":{"next":null}}"#);
}
