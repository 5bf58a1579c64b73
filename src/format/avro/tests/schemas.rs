//! Parsing: what registries serve, what files may not say, and schemas built to do harm.

use super::*;
use crate::base::value::shape::Shape;
use crate::format::schema::SchemaReference;

fn parse(text: &str, references: &[&str]) -> Outcome<AvroSchema> {
    let references: Vec<_> =
        references.iter().map(|&text| SchemaReference { name: "other".into(), text: text.into() }).collect();
    AvroSchema::parse_strictly(text, &references).map_err(|error| error.to_string())
}

#[test]
fn references_work_across_namespaces_and_may_repeat_a_type() {
    let leaf = record("b.Leaf", &[("n", r#""int""#)]);
    let top = record("a.Top", &[("mid", r#""b.Mid""#), ("leaf", r#"["null","b.Leaf"]"#), ("bare", r#""Bare""#)]);
    let bare = record("Bare", &[]);
    for mid in [record("b.Mid", &[("leaf", r#""Leaf""#)]), record("b.Mid", &[("leaf", &leaf)])] {
        let of = parse(&top, &[&leaf, &mid, &leaf, &mid, &bare]).unwrap();
        let text = br#"{"mid":{"leaf":{"n":1}},"leaf":{"n":2},"bare":{}}"#;
        assert_eq!(encode(&of, json::decode(text, &Bump::new()).unwrap()).unwrap(), [2, 2, 4]);
        assert_eq!(of.record_name(), Some("a.Top"));
    }
    assert_eq!(parse(r#"["b.Leaf","null"]"#, &[&leaf]).unwrap().record_name(), None);
    assert_fails(
        parse(&top, &[&leaf, &leaf.replace("int", "long")]),
        "reference other: the type b.Leaf is defined twice",
    );
}

#[test]
fn a_type_defined_in_one_branch_serves_the_next() {
    let union = format!(
        r#"[{{"type":"enum","name":"E","symbols":["X","Y"]}},{}]"#,
        record("R", &[("a", r#""E""#), ("b", r#""E""#)])
    );
    assert_eq!(to_json(&union, &[2, 0, 2]).unwrap(), r#"{"a":"X","b":"Y"}"#);
}

#[test]
fn a_served_schema_may_have_odd_names_and_wrong_defaults() {
    let state = r#"{"type":"enum","name":"1st","symbols":["in-use"],"default":"none"}"#;
    let text = record("shop-db.t.Value", &[("größe", r#""string","default":null"#), ("a-b", state), ("c", r#""1st""#)]);
    assert_eq!(schema(&text).record_name(), Some("shop-db.t.Value"));
    assert_eq!(read(&text, Some(&text), &[0, 0, 0]).unwrap(), r#"{"größe":"","a-b":"in-use","c":"in-use"}"#);
    assert_fails(from_json(&text, "{}"), "its default does not fit its type");
    assert_fails(read(&record("Value", &[]), Some(&text), &[]), "its default does not fit its type");
}

#[test]
fn a_file_is_refused_with_the_place_of_its_mistake() {
    let cramped = r#"{"type":"fixed","name":"F","size":2,"logicalType":"decimal","precision":5}"#;
    for (of, cause) in [
        (r#""string","default":null"#, "field x of R: its default does not fit its type (string)"),
        (r#""int","default":2147483648"#, "field x of R: its default"),
        (&format!(r#"{},"default":"0.00""#, decimal(9, 2)), "spells bytes, not digits"),
        (r#""strng""#, r#"field x: the type "strng" is not defined"#),
        (r#"["int","int"]"#, "field x: the union has int twice"),
        (r#"["int",["null"]]"#, "field x: a union cannot"),
        (r#""int","order":"up""#, "field x: `order`"),
        (&record("S", &[("a-b", r#""int""#)]), r#"field x.a-b: "a-b" is not a legal name"#),
        (&record("S", &[("a", r#""int""#), ("a", r#""int""#)]), "field x.a: the record has it twice"),
        (&record("R", &[]), "field x: the type R is defined twice"),
        (r#"{"type":"enum","name":"E","symbols":["A"],"default":"B"}"#, "field x: the default of the enum E"),
        (&decimal(2, 3), "field x: a decimal needs"),
        (cramped, "field x: a decimal needs"),
    ] {
        assert_fails(parse(&record("R", &[("x", of)]), &[]), cause);
    }
    assert_eq!(to_json(cramped, b"hi").unwrap(), r#""aGk=""#);
}

#[test]
fn the_shape_knows_fields_and_which_are_required() {
    let fields = [
        ("id", r#""int""#),
        ("tags", r#"["null",{"type":"array","items":"int"}]"#),
        ("either", r#"["int","string"],"default":1"#),
        ("next", r#"["null","R"]"#),
    ];
    let Shape::Record(shape) = schema(&record("R", &fields)).shape() else { panic!("not a record") };
    let seen: Vec<_> =
        shape.known.iter().map(|field| format!("{} {:?} {}", field.name, field.shape, field.required)).collect();
    assert_eq!(seen, ["id Scalar true", "tags List(Scalar) false", "either Unknown false", "next Unknown false"]);
}

/// Records `T0` to `T{count}`, each made of the one before, as the fields of one record.
fn chain(count: usize, names: &[&str], rest: &str) -> String {
    let links = (1..=count).map(|at| {
        let of = format!(r#""T{}"{rest}"#, at - 1);
        record(&format!("T{at}"), &names.iter().map(|&name| (name, of.as_str())).collect::<Vec<_>>())
    });
    let types: Vec<_> = [record("T0", &[])].into_iter().chain(links).collect();
    record("Top", &[("all", &format!(r#"["null",{}]"#, types.join(","))), ("last", &format!(r#""T{count}"{rest}"#))])
}

#[test]
fn deep_schemas_stay_within_the_stack() {
    let arrays = |depth| (0..depth).fold(r#""int""#.to_owned(), |items, _| array(&items));
    assert_eq!(through(&arrays(64), "[[]]").unwrap(), "[[]]");
    assert_fails(parse(&arrays(65), &[]), "nest deeper");
    assert_fails(parse(&"[".repeat(100_000), &[]), "limit of 127 levels");
    let records = (0..42).fold(r#""int""#.to_owned(), |inner, at| record(&format!("R{at}"), &[("x", &inner)]));
    assert!(to_json(&records, &[2]).unwrap().contains(r#"{"x":1}"#));

    let long = chain(3_000, &["x"], "");
    assert!(matches!(schema(&long).shape(), Shape::Record(_)));
    assert_fails(to_json(&long, &[0]), "nests deeper");
}

#[test]
fn types_and_defaults_that_double_are_cut_off() {
    let doubling = chain(60, &["a", "b"], r#","default":{}"#);
    let (of, arena) = (schema(&doubling), Bump::new());
    assert!(matches!(of.shape(), Shape::Record(_)));
    assert_fails(encode(&of, Value::map(&arena, &[])), "its default is too large");
    let error = AvroDecoder::new(&of, None).unwrap().decode(&[0], &arena).unwrap_err();
    assert!(error.to_string().contains("more than the limit"));
}

#[test]
fn a_record_that_must_contain_itself_is_an_error() {
    let endless = record("R", &[("me", r#""R","default":{}"#)]);
    assert_fails(to_json(&endless, &[]), "nests deeper");
    assert_fails(from_json(&endless, "{}"), "contains itself");
}

#[test]
fn wide_schemas_work_or_are_refused() {
    let names: Vec<_> = (0..5_000).map(|at| format!("f{at}")).collect();
    let wide = record("R", &names.iter().map(|name| (name.as_str(), r#"["null","int"]"#)).collect::<Vec<_>>());
    assert!(through(&wide, r#"{"f4999":1}"#).unwrap().ends_with(r#""f4998":null,"f4999":1}"#));
    let union = format!("[{}]", names[..1_500].iter().map(|name| record(name, &[])).collect::<Vec<_>>().join(","));
    assert_fails(read(&union, Some(&union), &[0]), "too large to resolve");
    assert_fails(parse(&" ".repeat(9 << 20), &[]), "larger than the limit");
}
