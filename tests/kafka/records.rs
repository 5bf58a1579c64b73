//! Ordinary records that are easy to damage on the way through.

use serde_json::{Value, json};

use crate::support::{Kafka, Project, Record, Registry, Stage, framed};

/// Without where and when.
fn contents(record: &Record) -> Record {
    Record { partition: None, offset: None, timestamp: None, ..record.clone() }
}

#[test]
fn what_no_step_touches_leaves_byte_for_byte() {
    let stage = Stage::simple("steps:\n  - filter: value != 0");
    let inputs = [
        Record::new("k", " {\"id\" : 9007199254740993,\n \"price\":4.50, \"e\":\"\\u00e9\"} "),
        Record::keyless("{}"),
        Record::new("", "{}"),
        Record::new(b"\xff", "{}"),
        Record::tombstone("k"),
        Record::new("k", "null"),
        Record::new("k", "{}").with_header("t", "1").with_header("u", "2").with_header("t", "3"),
        Record::new("k", "{}").with_null_header("a").with_header("b", "").with_header("n", b"\0\0\0\xff"),
    ];
    let inputs = inputs.map(|record| record.with_timestamp(jiff::Timestamp::now().as_millisecond() - 12_345));
    stage.send(&inputs);
    stage.drain().succeeded();
    let outputs: Vec<_> =
        stage.outputs().into_iter().map(|record| Record { partition: None, offset: None, ..record }).collect();
    assert_eq!(outputs, inputs);
    assert_eq!(stage.dead_letters(), []);
}

#[test]
fn null_and_empty_values_stay_apart_in_outputs_and_dead_letters() {
    let inputs = [Record::tombstone("k"), Record::new("k", "")];
    let stage =
        Stage::simple("from: {topic: '${IN}', format: text, tombstones: process}\nsteps:\n  - require: key == 'k'");
    let failing = inputs.clone().map(|record| Record { key: Some("other".into()), ..record });
    stage.send(inputs.iter().chain(&failing));
    stage.drain().succeeded();
    assert_eq!(stage.outputs().iter().map(contents).collect::<Vec<_>>(), inputs);
    assert_eq!(stage.dead_letters().into_iter().map(|letter| letter.value).collect::<Vec<_>>(), [None, Some(vec![])]);
}

#[test]
fn keys_go_to_the_partitions_that_java_picks() {
    let stage = Stage::new(Kafka::shared(), 6, "");
    let records: Vec<_> = (0..20).map(|number| Record::new(format!("k{number}"), "{}")).collect();
    stage.kafka.send_from_java(&stage.input, &records);
    stage.drain().succeeded();
    let places =
        |records: Vec<Record>| records.into_iter().map(|record| (record.key, record.partition)).collect::<Vec<_>>();
    let expected = places(stage.kafka.read_all(&stage.input));
    assert_eq!(expected.len(), 20);
    assert_eq!(places(stage.outputs()), expected);
}

#[test]
fn every_codec_is_read_and_written() {
    let codecs = ["gzip", "snappy", "lz4", "zstd"];
    let stage = Stage::simple("");
    let mut inputs = Vec::new();
    for (read, written) in codecs.iter().zip(codecs.iter().rev()) {
        let records = vec![Record::new(read, format!("\"{}\"", read.repeat(500))); 20];
        stage.kafka.writer(&[("compression.type", read)]).send(&stage.input, &records);
        inputs.extend(records);
        stage.rewrite(&format!("producer: {{compression.type: {written}}}"), "");
        stage.drain().succeeded();
    }
    assert_eq!(stage.outputs().iter().map(contents).collect::<Vec<_>>(), inputs);
}

#[test]
fn aborted_input_is_never_processed() {
    let stage = Stage::simple("");
    stage.kafka.transaction().send(&stage.input, [Record::keyless("1")]).commit();
    stage.kafka.transaction().send(&stage.input, [Record::keyless("2")]).abort();
    stage.send_numbers([3]);
    stage.drain().succeeded();
    assert_eq!(stage.output_numbers(), [1, 3]);
}

#[test]
fn a_record_over_the_limit_passes_if_it_fits_compressed() {
    let stage = Stage::simple("");
    let large = Record::new("k", format!("\"{}\"", "a".repeat(3 << 20)));
    stage.kafka.writer(&[("compression.type", "lz4"), ("message.max.bytes", "9000000")]).send(&stage.input, [&large]);
    stage.drain().succeeded();
    assert!(stage.outputs().iter().map(contents).eq([large]));
}

/// For each line that `try` prints, its topic, or else its outcome; with its value, or else its error.
fn tried(stage: &str, records: &[Value]) -> Vec<(String, String)> {
    let body = String::from_iter(stage.lines().map(|line| format!("    {line}\n")));
    let project = Project::offline(&format!("name: t\nstages:\n  s:\n    from: in\n{body}"));
    let input = String::from_iter(records.iter().map(|record| format!("{record}\n")));
    let printed = project.run_with_stdin("try topology.yaml --records", input).succeeded().stdout;
    let lines = printed.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let shown = |line: Value| {
        let what = line["error"]["message"].as_str().map_or_else(|| line["value"].to_string(), str::to_owned);
        (line["topic"].as_str().or(line["outcome"].as_str()).unwrap().to_owned(), what)
    };
    lines.map(shown).collect()
}

#[test]
fn conditions_that_do_not_read_the_value_hold_for_tombstones() {
    const EU: &str = r#"key.startsWith("eu-")"#;
    let steps = |steps: &str| format!("steps:\n  - {}\nto: out", steps.replace("; ", "\n  - ").replace("EU", EU));
    let routes = |routes: &str| format!("to: [{routes}]").replace("EU", &format!("'{EU}'"));
    // Where the tombstones of `eu-1` and then `us-1` go.
    for (stage, places) in [
        (steps("filter: EU"), "out filtered"),
        (steps("filter: value.paid"), "out out"),
        (steps("filter: value.paid && EU"), "out filtered"),
        (steps("filter: value.paid || EU"), "out out"),
        (steps("filter: '!(value.test || EU)'"), "filtered out"),
        (steps("require: EU"), "out in.DLT"),
        (steps("let: {id: value.id, eu: 'EU'}; map: id; filter: eu"), "out filtered"),
        (steps("let: {eu: 'EU'}; let: {eu: value.eu}; filter: eu"), "out out"),
        (steps("let: {trace: headers.trace}; map: trace"), "out out"),
        (steps("let: {zone: headers.zone}; filter: zone == 'eu'"), "in.DLT in.DLT"),
        (steps("headers: {eu: 'EU'}; filter: headers.eu == 'true'"), "out filtered"),
        (steps("headers: {eu: value.eu}; filter: headers.eu == 'true'"), "out out"),
        (steps("emit: {topic: copy, when: 'EU'}; filter: '!EU'"), "copy filtered out"),
        (steps("emit: {topic: event, value: key}; emit: {topic: large, when: value.n > 9}"), "out out"),
        (steps("filter: EU; http: 'http://localhost/'"), "in.DLT filtered"),
        (steps("key: value.id; filter: EU"), "in.DLT in.DLT"),
        (routes("{topic: eu, when: EU}, rest"), "eu rest"),
        (routes("{topic: large, when: value.n > 9}, {topic: eu, when: EU}, rest"), "large eu large rest"),
        (routes("{topic: eu, when: EU}"), "eu in.DLT"),
    ] {
        let lines = tried(&stage, &["eu-1", "us-1"].map(|key| json!({"key": key, "value": null})));
        assert_eq!(Vec::from_iter(lines.into_iter().map(|(place, _)| place)).join(" "), places, "{stage}");
    }
}

#[test]
fn of_a_repeated_key_only_the_value_that_the_steps_saw_goes_out() {
    let wide = String::from_iter((0..50_000).map(|at| format!(r#""k{at}":0,"#)));
    let cases = [
        (r#"{"amount":9999,"amount":1}"#.to_owned(), r#"{"amount":1}"#.to_owned()),
        (r#"{"\u0061mount":9999, "n":4.50,"amount":1}"#.into(), r#"{"amount":1, "n":4.50}"#.into()),
        (r#"{"amount":1,"a":[ {}, [{"b":{"c":1},"b":2}] ]}"#.into(), r#"{"amount":1,"a":[ {}, [{"b":2}] ]}"#.into()),
        (format!(r#"{{"amount":9999,{wide}"amount":1}}"#), format!(r#"{{"amount":1,{}}}"#, wide.trim_end_matches(','))),
    ];
    let (registry, schema) =
        (Registry::shared(), r#"{"$schema":"http://json-schema.org/draft-07/schema#","type":"object"}"#);
    for is_framed in [false, true] {
        let format = if is_framed { "json_schema" } else { "json" };
        let stage = Stage::simple(&format!(
            "from: {{topic: '${{IN}}', format: {format}, key_format: json}}\nsteps: [require: value.amount < 100]"
        ));
        stage.project.append(&format!("schema_registry: {{url: '{}'}}\n", registry.url));
        let id = registry.register(&format!("{}-value", stage.input), "JSON", schema, &[]);
        let bytes = |text: &str| if is_framed { framed(id, text.as_bytes()) } else { text.into() };
        stage.send(cases.iter().map(|(text, _)| Record::new(r#"{"id":1,"id":2}"#, bytes(text))));
        stage.drain().succeeded();
        let expected = cases.iter().map(|(_, text)| Record::new(r#"{"id":2}"#, bytes(text)));
        assert!(stage.outputs().iter().map(contents).eq(expected), "{format}");
    }
    let inside_text = json!({"value": cases[0].0});
    let lines = tried("steps: [require: parseJson(value).amount < 100]\nto: out", &[inside_text]);
    assert!(lines[0].1.contains("repeats a key"), "{lines:?}");
}

#[test]
fn a_time_in_seconds_names_both_units_and_opens_no_window_in_1970() {
    let first = |time: &str| {
        let stage =
            format!("steps: [aggregate: {{time: {time}, window: {{tumbling: 1m}}, fields: {{n: count()}}}}]\nto: out");
        tried(&stage, &[json!({"key": "k", "value": {"at": 1_772_359_207}})]).remove(0)
    };
    let (_, hint) = first("value.at");
    assert!(hint.contains("`timestamp(…)` for seconds") && hint.contains("`timestampMillis(…)`"), "{hint}");
    let (place, message) = first("timestampMillis(value.at)");
    assert!(place == "in.DLT" && message.contains("check the unit"), "{place}: {message}");
    assert_eq!(first("timestamp(value.at)").0, "aggregated");
}

#[test]
fn a_first_value_of_the_wrong_type_does_not_block_its_key() {
    for (values, last) in [
        (json!(["b", 0, "a"]), r#""b""#),
        (json!(["12.50", 5, 7]), "12.5"),
        (json!([5, "n/a", 3]), "5"),
        (json!(["a", "c", 5, "b"]), r#""c""#),
    ] {
        let records =
            Vec::from_iter(values.as_array().unwrap().iter().map(|value| json!({"key": "k", "value": value})));
        let lines = tried("steps: [aggregate: {fields: {most: max(value)}}, map: value.most]\nto: out", &records);
        let (place, value) = lines.last().unwrap();
        assert_eq!((place.as_str(), value.trim_end_matches('0')), ("out", last), "{values}");
    }

    let body = |argument| format!("steps: [aggregate: {{fields: {{least: min({argument})}}}}]");
    let stage = Stage::simple(&body("value"));
    stage.send([r#""n/a""#, r#""n/a""#, "5"].map(|value| Record::new("k", value)));
    stage.drain().succeeded().saying("say the type with `decimal(…)`");
    stage.rewrite("", &body("decimal(value)"));
    stage.project.run("dlt replay topology.yaml --yes").succeeded();
    stage.drain().succeeded();
    assert_eq!(stage.outputs()[2].text(), r#"{"least":5}"#);
}
