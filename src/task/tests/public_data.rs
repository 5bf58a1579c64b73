//! Real events from other projects' test suites.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value as Json;
use serde_json::value::RawValue;

use super::{record, settle, stage};

fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

/// YAML as JSON. A plain scalar is text unless JSON reads it as something else.
fn from_yaml<'y>(
    events: &mut impl Iterator<Item = saphyr_parser::Event<'y>>,
    anchors: &mut Vec<(usize, Json)>,
) -> Option<Json> {
    use saphyr_parser::{Event, ScalarStyle};
    let (anchor, json) = match events.next()? {
        Event::StreamStart | Event::DocumentStart(_) => return from_yaml(events, anchors),
        Event::Alias(anchor) => {
            return anchors.iter().find(|(known, _)| *known == anchor).map(|(_, json)| json.clone());
        }
        Event::Scalar(text, ScalarStyle::Plain, anchor, _) => (anchor, text.parse().unwrap_or_else(|_| text.into())),
        Event::Scalar(text, _, anchor, _) => (anchor, text.into()),
        Event::SequenceStart(anchor, _) => (anchor, std::iter::from_fn(|| from_yaml(events, anchors)).collect()),
        Event::MappingStart(anchor, _) => {
            let member = || Some((from_yaml(events, anchors)?.as_str()?.to_owned(), from_yaml(events, anchors)?));
            (anchor, std::iter::from_fn(member).collect())
        }
        _ => return None,
    };
    anchors.push((anchor, json));
    anchors.last().map(|(_, json)| json.clone())
}

fn documents(path: &Path) -> Vec<String> {
    let text = fs::read_to_string(path).unwrap();
    if path.extension().is_some_and(|extension| extension == "yaml") {
        let mut events = saphyr_parser::Parser::new_from_str(&text).map(|event| event.unwrap().0);
        let schema = from_yaml(&mut events, &mut Vec::new()).unwrap();
        return schema["examples"].as_array().unwrap().iter().chain([&schema]).map(Json::to_string).collect();
    }
    // Some begin with a licence comment.
    let stream = serde_json::Deserializer::from_str(&text[text.find('{').unwrap()..]).into_iter::<&RawValue>();
    stream
        .map(|document| document.unwrap_or_else(|error| panic!("{}: {error}", path.display())).get().to_owned())
        .collect()
}

/// The way to the last field of the last object of the last object, and so on.
fn innermost(json: &Json) -> Vec<&str> {
    let fields = json.as_object().unwrap();
    match fields.iter().rfind(|(_, value)| value.as_object().is_some_and(|inner| !inner.is_empty())) {
        Some((name, inner)) => [vec![name.as_str()], innermost(inner)].concat(),
        None => vec![fields.keys().next_back().unwrap()],
    }
}

#[test]
#[cfg_attr(not(test_data), ignore = "set ONCEFLOW_TEST_DATA")]
fn every_document_survives_an_edit_of_one_field() {
    const MARK: &str = "918273645";
    let paths = files(&Path::new(&std::env::var("ONCEFLOW_TEST_DATA").unwrap()).join("json"));
    assert!(paths.len() > 100);
    for document in paths.iter().flat_map(|path| documents(path)) {
        let original: Json = serde_json::from_str(&document).unwrap();
        let way = innermost(&original);
        let path = Vec::from_iter(way.iter().map(|name| format!("`{name}`"))).join(".");
        let (_, effects) = settle(&stage(&format!("steps: [set: {{'{path}': {MARK}}}]")), &record(&document));
        let edited = str::from_utf8(effects.get(0).value.unwrap()).unwrap();

        let mut expected = original.clone();
        let field = way.iter().fold(&mut expected, |json, name| &mut json[name]);
        let old = std::mem::replace(field, MARK.parse().unwrap());
        assert_eq!(serde_json::from_str::<Json>(edited).unwrap(), expected, "{path}");
        // Every byte around the field is as it was.
        let (before, after) = edited.split_once(MARK).unwrap();
        let replaced = document.strip_prefix(before).and_then(|rest| rest.strip_suffix(after)).unwrap();
        assert_eq!(serde_json::from_str::<Json>(replaced).unwrap(), old, "{path}");
    }
}

#[test]
#[cfg_attr(not(test_data), ignore = "set ONCEFLOW_TEST_DATA")]
fn debezium_changes_pass_through_their_envelopes_with_their_types() {
    let folder = Path::new(&std::env::var("ONCEFLOW_TEST_DATA").unwrap()).join("json");
    let through = |steps: &str, envelope: &str| {
        let body = format!("from: {{topic: in, envelope: connect, key_format: text}}\nsteps: [{steps}]");
        let lines = super::outcome(&body, &record(envelope)).unwrap();
        serde_json::from_str::<Json>(lines[0].strip_prefix("out k ").unwrap()).unwrap()
    };
    let both: Json =
        serde_json::from_str(&documents(&folder.join("cdc-all-types/debezium-data-schema-include.json"))[0]).unwrap();
    let mut envelopes = Vec::from_iter(both.as_object().unwrap().values().map(Json::to_string));
    let typed = "map: '[decimal(\"123.4567\") == value.after.decimal_c, value.after.date_c, value.after.time_c, \
        value.after.datetime6_c, value.after.timestamp_c - value.after.datetime3_c < duration(\"1s\")]'";
    let expected = serde_json::json!([true, "2020-07-17", "18:00:22", "2020-07-17T18:00:22.123456Z", true]);
    assert_eq!(through(typed, &both["expected_snapshot"].to_string()), expected);

    envelopes.extend(files(&folder.join("cdc-paimon/debezium/table/schema")).iter().flat_map(|path| documents(path)));
    assert!(envelopes.len() >= 8);
    for envelope in envelopes {
        let payload = &serde_json::from_str::<Json>(&envelope).unwrap()["payload"];
        let written = through("filter: has(value.op)", &envelope);
        assert_eq!((&written["op"], &written["source"]), (&payload["op"], &payload["source"]));
    }
}
