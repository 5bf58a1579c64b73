//! Comparisons with an enum that could never hold, which are refused when the file is loaded.

use crate::registry::configure;
use crate::support::{Kafka, Project, Registry, Stage};

const PROTO: &str = r#"syntax = "proto3";
enum Kind { option allow_alias = true; NEW = 0; PAID = 1; SETTLED = 1; KIND_VOID = 2; }
message Order { Kind kind = 1; repeated Kind past = 2; repeated Order parts = 3; repeated Line lines = 4; }
message Line { Kind kind = 1; }"#;

const AVRO: &str = r#"{"type": "record", "name": "Order", "fields": [
  {"name": "kind", "type": ["null", {"type": "enum", "name": "Kind", "symbols": ["NEW", "PAID"]}]},
  {"name": "past", "type": {"type": "array", "items": "Kind"}},
  {"name": "lines", "type": {"type": "array", "items":
    {"type": "record", "name": "Line", "fields": [{"name": "kind", "type": "Kind"}]}}}]}"#;

const JSON: &str = r##"{"type": "object", "definitions": {"kind": {"enum": ["NEW", "PAID", null]}}, "properties": {
  "kind": {"$ref": "#/definitions/kind"},
  "level": {"type": "integer", "enum": [1, 2]},
  "past": {"type": "array", "items": {"$ref": "#/definitions/kind"}},
  "lines": {"type": "array", "items": {"type": "object", "properties": {"kind": {"$ref": "#/definitions/kind"}}}}}}"##;

const FORMATS: [(&str, &str); 3] = [("protobuf", PROTO), ("avro", AVRO), ("json_schema", JSON)];

/// A stage with each of these lines as a step.
fn project((format, schema): (&str, &str), steps: &[&str]) -> Project {
    let steps: String = steps.iter().map(|step| format!("      - {step}\n")).collect();
    let project = Project::offline(&format!(
        "name: t\nschema_registry: http://localhost:1\nstages:\n  s:
    from: {{topic: in, format: {format}, schema: schema}}\n    to: {{topic: out, format: json}}\n    steps:\n{steps}"
    ));
    project.write("schema", schema);
    project.with_env("SECRET", "hunter2")
}

#[track_caller]
fn assert_each_is_refused(format: (&str, &str), names: &[&str], conditions: &[&str], words: &str) {
    let filters = Vec::from_iter(conditions.iter().map(|condition| format!("filter: '{condition}'")));
    let steps = Vec::from_iter(names.iter().copied().chain(filters.iter().map(String::as_str)));
    let said = project(format, &steps).run("check topology.yaml").exited_with(2).stderr;
    assert_eq!(said.matches(words).count(), conditions.len(), "{}: {said}", format.0);
    assert!(!said.contains("hunter2"), "{said}");
}

#[test]
fn a_name_that_an_enum_lacks_is_refused_with_the_one_that_was_meant() {
    let names = [r#"let: {kind: value.kind, one: '"PAYED"', few: '["NEW", "PAYED"]', listed: ['"PAYED"']}"#];
    let conditions = [
        r#"value.kind == "PAYED""#,
        r#""PAYED" != value.kind"#,
        r#"value.kind in ["NEW", "PAYED"]"#,
        r#"value.kind in [key, "PAYED"]"#,
        r#"value.kind in {"PAYED": true}"#,
        r#"{"PAYED": true}[?value.kind].orValue(false)"#,
        r#""PAYED" in value.past"#,
        r#"value.?kind.orValue("none") == "PAYED""#,
        r#"value.?kind == optional.of("PAYED")"#,
        r#"value.lines.exists(line, line.kind == "PAYED")"#,
        r#""PAYED" in value.lines.map(line, line.kind)"#,
        r#"["PAYED"].exists(name, name == value.kind)"#,
        r#"cel.bind(it, value.past[0], it == "PAYED")"#,
        r#"kind == "PAYED""#,
        "value.kind == one",
        "value.kind in few",
        "value.kind in listed",
    ];
    for format in FORMATS {
        assert_each_is_refused(format, &names, &conditions, r#"did you mean `"PAID"`?"#);
    }
    let other_spellings = [r#"value.kind == "SETTLED""#, r#"value.kind == "paid""#, "value.kind == 1"];
    assert_each_is_refused(FORMATS[0], &[], &other_spellings, r#"did you mean `"PAID"`?"#);
    assert_each_is_refused(FORMATS[0], &[], &[r#"value.kind == "VOID""#], r#"did you mean `"KIND_VOID"`?"#);
    assert_each_is_refused(FORMATS[1], &[], &["value.kind == env.SECRET"], "has no such name");
}

#[test]
fn an_enum_is_not_compared_with_a_number() {
    let conditions =
        ["value.kind == 1", "0 != value.kind", "value.kind in [7]", "value.kind > 0", "value.kind == size(key)"];
    for format in FORMATS {
        assert_each_is_refused(format, &[], &conditions, "shows as its name, not as a number");
    }
    assert_each_is_refused(FORMATS[2], &[], &["value.level == 3", r#"value.level == "1""#], "it is one of `1`, `2`");
}

#[test]
fn a_comparison_with_an_enum_that_can_hold_is_accepted() {
    let steps = [
        r#"filter: 'value.kind == "PAID" || value.kind in ["NEW", key] || value.kind == null || value.kind > "A"'"#,
        r#"filter: 'value.?kind.orValue("none") == "none" || value.kind == value.past[0]'"#,
        r#"filter: 'dyn(value.kind) == "RETIRED" || dyn(value.kind) == 7'"#,
        r#"set: {kind: '"mine"'}"#,
        r#"filter: 'value.kind != "yours"'"#,
    ];
    for format in FORMATS {
        project(format, &steps).run("check topology.yaml").succeeded();
    }
    project(FORMATS[2], &["filter: value.level == 2 || value.level < 9"]).run("check topology.yaml").succeeded();
}

#[test]
fn run_and_check_cluster_hold_an_enum_against_the_sources_subject() {
    let stage = Stage::new(Kafka::shared(), 1, "");
    Registry::shared().register(&format!("{}-value", stage.input), "PROTOBUF", PROTO, &[]);
    let filter = |condition: &str| {
        let body = format!("from: {{topic: '${{IN}}', format: protobuf}}\nsteps: [filter: {condition}]");
        configure(&stage, &Registry::shared().url, &body);
    };
    filter(r#"value.kind == "PAYED""#);
    stage.project.run("check topology.yaml --cluster").exited_with(2).saying("has no name `PAYED`");
    stage.drain().exited_with(2).saying("has no name `PAYED`");
    // Records of an earlier version may have this field.
    filter(r#"value.retired == "PAYED""#);
    stage.drain().succeeded();
}
