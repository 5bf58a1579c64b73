//! The conformance cases of the CEL specification, from `$ONCEFLOW_TEST_DATA/cel`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::{env, fs};

use bumpalo::Bump;

use super::textproto::Item;
use crate::base::value::{Duration, Entry, Value};
use crate::expr::scope::TYPES;
use crate::expr::{Frame, Scope};

/// Cases that we fail on purpose, as `file/section/test`.
const DEPARTURES: &[(&str, &[&str])] = &[
    (
        "`.?` treats null as absent",
        &["optionals/optionals/map_null_entry_hasValue", "optionals/optionals/map_null_entry_no_such_key"],
    ),
    (
        "an int compares with a double exactly, and is not rounded first",
        &[
            "comparisons/lt_literal/not_lt_dyn_int_big_lossy_double",
            "comparisons/gt_literal/not_gt_dyn_big_double_int",
            "comparisons/lte_literal/lte_dyn_big_double_int",
            "comparisons/gte_literal/gte_dyn_int_big_lossy_double",
        ],
    ),
    (
        "an integer can be rounded",
        &[
            "math_ext/ceil/dyn_error",
            "math_ext/floor/dyn_error",
            "math_ext/round/dyn_error",
            "math_ext/trunc/dyn_error",
        ],
    ),
    (
        "an unknown name or function is a compile error, which `||` does not absorb",
        &[
            "basic/variables/unbound_is_runtime_error",
            "basic/functions/unbound_is_runtime_error",
            "parse/receiver_function_names/as",
            "parse/receiver_function_names/break",
            "parse/receiver_function_names/const",
            "parse/receiver_function_names/continue",
            "parse/receiver_function_names/else",
            "parse/receiver_function_names/for",
            "parse/receiver_function_names/function",
            "parse/receiver_function_names/if",
            "parse/receiver_function_names/import",
            "parse/receiver_function_names/let",
            "parse/receiver_function_names/loop",
            "parse/receiver_function_names/package",
            "parse/receiver_function_names/namespace",
            "parse/receiver_function_names/return",
            "parse/receiver_function_names/var",
            "parse/receiver_function_names/void",
            "parse/receiver_function_names/while",
        ],
    ),
];

fn excluded_by_rule(case: &Item) -> Option<&'static str> {
    let source = case.field("expr").text();
    let builds_message = source.contains("TestAllTypes") || source.contains("google.protobuf.") && source.contains('{');
    if builds_message {
        Some("needs Protobuf messages")
    } else if case.get("container").is_some() {
        Some("needs a container")
    } else {
        None
    }
}

#[test]
#[cfg_attr(not(test_data), ignore = "set ONCEFLOW_TEST_DATA")]
fn every_applicable_case_passes() {
    let folder = PathBuf::from(env::var_os("ONCEFLOW_TEST_DATA").expect("set ONCEFLOW_TEST_DATA")).join("cel");
    let mut departures: BTreeMap<&str, &str> =
        DEPARTURES.iter().flat_map(|(reason, names)| names.iter().map(move |name| (*name, *reason))).collect();
    let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
    let mut failures = Vec::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.extension().is_none_or(|extension| extension != "textproto") {
            continue;
        }
        let file = Item::parse(&fs::read_to_string(path).unwrap());
        for (section, case) in
            file.all("section").flat_map(|section| section.all("test").map(move |case| (section, case)))
        {
            let name = [&file, section, case].map(|item| item.field("name").text()).join("/");
            let verdict =
                excluded_by_rule(case).map(Ok).unwrap_or_else(|| match (check(case), departures.remove(&*name)) {
                    (Ok(()), None) => Ok("passes"),
                    (Err(_), Some(reason)) => Ok(reason),
                    (Ok(()), Some(_)) => Err("it passes, but is listed as a departure".to_owned()),
                    (Err(difference), None) => Err(difference),
                });
            match verdict {
                Ok(outcome) => *counts.entry(outcome).or_default() += 1,
                Err(why) => failures.push(format!("{name}: {}: {why}", case.field("expr").text())),
            }
        }
    }
    println!("{counts:#?}");
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    assert!(departures.is_empty(), "no such cases: {departures:?}");
    assert!(counts["passes"] > 1000, "cases are missing");
}

fn check(case: &Item) -> Result<(), String> {
    let mut scope = Scope::new(Arc::default());
    let bindings: Vec<_> = case
        .all("bindings")
        .map(|binding| (scope.declare(binding.field("key").text()), binding.field("value")))
        .collect();
    let expects_error = case.get("eval_error").is_some();
    let program = match scope.compile(case.field("expr").text()) {
        Ok(program) => program,
        Err(_) if expects_error => return Ok(()),
        Err(errors) => return Err(format!("{errors:?}")),
    };
    let arena = Bump::new();
    let mut frame = Frame::new(&arena, scope.slot_count(), 0);
    for (slot, bound) in bindings {
        frame.set(slot, value(bound.field("value"), &arena));
    }
    let expected = case.get("value").map_or(Value::Bool(true), |expected| value(expected, &arena));
    match program.eval(&mut frame) {
        Err(_) if expects_error => Ok(()),
        Ok(found) if !expects_error && spelled(found) == spelled(expected) => Ok(()),
        other => Err(format!("{other:?}")),
    }
}

fn value<'a>(item: &'a Item, arena: &'a Bump) -> Value<'a> {
    let (kind, content) = &item.fields[0];
    match kind.as_str() {
        "null_value" => Value::Null,
        "bool_value" => Value::Bool(content.text().parse().unwrap()),
        "int64_value" => Value::Int(content.text().parse().unwrap()),
        "uint64_value" => Value::UInt(content.text().parse().unwrap()),
        "double_value" => Value::Double(content.text().parse().unwrap()),
        "string_value" => Value::String(content.text()),
        "bytes_value" => Value::Bytes(&content.bytes),
        "type_value" => Value::Type(TYPES.iter().find(|&&name| name == content.text()).unwrap()),
        "list_value" => {
            let items: Vec<_> = content.all("values").map(|item| value(item, arena)).collect();
            Value::list(arena, arena.alloc_slice_copy(&items))
        }
        "map_value" => {
            let entry = |item: &'a Item| Entry::new(value(item.field("key"), arena), value(item.field("value"), arena));
            Value::map(arena, arena.alloc_slice_copy(&content.all("entries").map(entry).collect::<Vec<_>>()))
        }
        "object_value" => {
            let span = content.field("[type.googleapis.com/google.protobuf.Duration]");
            let part = |name| span.field(name).text().parse::<i64>().unwrap();
            Value::Duration(Duration { nanos: part("seconds") * 1_000_000_000 + part("nanos") })
        }
        other => panic!("unknown kind of value: {other}"),
    }
}

/// Stricter than `==`: types must match, and NaN is itself. Maps are unordered.
fn spelled(value: Value<'_>) -> String {
    match value {
        Value::List(list) => format!("{:?}", list.items.iter().copied().map(spelled).collect::<Vec<_>>()),
        Value::Map(map) => {
            let entries = map.entries().iter().map(|entry| (spelled(entry.key), spelled(entry.value)));
            format!("{:?}", entries.collect::<BTreeMap<_, _>>())
        }
        other => format!("{other:?}"),
    }
}
