//! Stages that read and write through a real schema registry, and what they do when it fails.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::support::{Fault, Finished, Gate, Kafka, Project, Record, Registry, Stage, framed, unique, wait_until};

pub const FROM_AVRO: &str = "from: {topic: '${IN}', format: avro}";
pub const TO_JSON: &str = "to: {topic: '${OUT}', format: json}";

/// A record of `long` fields, with a name of its own so that it gets an id of its own.
pub fn longs(name: &str, fields: &[&str]) -> String {
    let fields: Vec<_> = fields.iter().map(|name| json!({"name": name, "type": "long"})).collect();
    json!({"type": "record", "name": name.replace(['-', '.'], "_"), "fields": fields}).to_string()
}

/// Of numbers below 64, which Avro writes in one byte each.
pub fn datum(numbers: &[u8]) -> Vec<u8> {
    numbers.iter().map(|number| number * 2).collect()
}

pub fn avro(id: u32, numbers: &[u8]) -> Record {
    Record::new("k", framed(id, &datum(numbers)))
}

/// `registry` is that section of the file.
pub fn configure(stage: &Stage<'_>, registry: &str, body: &str) {
    stage.rewrite("", body);
    let text = std::fs::read_to_string(stage.project.path().join("topology.yaml")).unwrap();
    stage.project.write("topology.yaml", format!("{text}schema_registry: {registry}\n"));
}

/// A stage whose source's subject has a record of one field, `n`, and that schema's id.
fn stage(partitions: i32, registry: &str, body: &str) -> (Stage<'static>, u32) {
    let stage = Stage::new(Kafka::shared(), partitions, "");
    configure(&stage, registry, body);
    let id = register(&format!("{}-value", stage.input), &longs(&stage.name, &["n"]));
    (stage, id)
}

/// `check --cluster`, with the topics in place.
#[track_caller]
pub fn check(stage: &Stage<'_>) -> Finished {
    stage.project.run("topics apply topology.yaml").succeeded();
    stage.project.run("check topology.yaml --cluster")
}

fn register(subject: &str, schema: &str) -> u32 {
    Registry::shared().register(subject, "AVRO", schema, &[])
}

pub fn texts(records: &[Record]) -> Vec<&str> {
    records.iter().map(Record::text).collect()
}

pub fn values(records: Vec<Record>) -> Vec<Vec<u8>> {
    records.into_iter().map(|record| record.value.unwrap()).collect()
}

fn causes(stage: &Stage<'_>) -> Vec<String> {
    stage.dead_letters().iter().map(|letter| letter.header("x-ex-message").unwrap().to_owned()).collect()
}

pub fn lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn each_record_is_read_and_written_with_its_own_schema() {
    let (stage, first) = stage(1, &Registry::shared().url, &format!("{FROM_AVRO}\nsteps: [set: {{n: value.n + 1}}]"));
    let second = register(&format!("{}-value", stage.input), &longs(&stage.name, &["m", "n"]));
    stage.send([avro(first, &[1]), avro(second, &[7, 2]), avro(first, &[3])]);
    stage.drain().succeeded();
    assert_eq!(values(stage.outputs()), values(vec![avro(first, &[2]), avro(second, &[7, 3]), avro(first, &[4])]));
    assert_eq!(Registry::shared().versions(&format!("{}-value", stage.output)), [1, 2]);
}

#[test]
fn the_schema_that_a_record_keeps_is_registered_for_the_target_unless_that_is_turned_off() {
    let body = "from: {topic: '${IN}', format: avro, key_format: avro}
steps: [filter: value.n > 1, emit: {topic: '${OUT}.off', register: false}]";
    let (stage, id) = stage(1, &Registry::shared().url, body);
    let key_id = register(&format!("{}-key", stage.input), &longs(&format!("{}_key", stage.name), &["k"]));
    let record = Record::new(framed(key_id, &[2]), framed(id, &datum(&[2])));
    stage.send([&record]);
    check(&stage).succeeded();
    assert_eq!(Registry::shared().versions(&format!("{}-value", stage.output)), [0; 0]);
    stage.drain().succeeded();

    for (side, id) in [("key", key_id), ("value", id)] {
        assert_eq!(Registry::shared().latest_id(&format!("{}-{side}", stage.output)), id);
        assert_eq!(Registry::shared().versions(&format!("{}.off-{side}", stage.output)), [0; 0]);
    }
    for output in [stage.outputs(), stage.kafka.read_all(&format!("{}.off", stage.output))].concat() {
        assert_eq!((&output.key, &output.value), (&record.key, &record.value));
    }
}

#[test]
fn a_kept_schema_that_the_target_refuses_is_said_once_and_its_records_keep_their_id() {
    let gate = Gate::new(Registry::shared());
    let (stage, first) = stage(2, &gate.url, &format!("{FROM_AVRO}\nworkers: 2"));
    let second = register(&format!("{}-value", stage.input), &longs(&stage.name, &["n", "m"]));
    let subject = format!("{}-value", stage.output);
    register(&subject, r#""string""#);
    Registry::shared().set_compatibility(&subject, "BACKWARD");
    // First the schemas are incompatible, and then the credentials only allow reading.
    for (why, total) in [("HTTP 409", 4), ("HTTP 403", 8)] {
        let records = [avro(first, &[1]), avro(second, &[1, 2])];
        stage.send([0, 1].into_iter().flat_map(|partition| records.clone().map(|it| it.in_partition(partition))));
        let log = stage.drain().succeeded().saying(why).saying("register: false").stderr;
        assert_eq!(log.matches(&format!("cannot register the records' schema under {subject}")).count(), 1, "{log}");
        let outputs = values(stage.outputs());
        assert!(outputs.len() == total && outputs.iter().all(|it| values(records.to_vec()).contains(it)));
        gate.answer(&format!("/subjects/{subject}/versions"), 403, r#"{"error_code":40301,"message":"denied"}"#);
    }
    assert_eq!((Registry::shared().versions(&subject), stage.dead_letters()), (vec![1], vec![]));
}

#[test]
fn check_cluster_holds_a_schema_against_every_version_under_a_transitive_level() {
    let to = "to: {topic: '${OUT}', format: avro, schema: out.avsc, register: true}";
    let (stage, _) = stage(1, &Registry::shared().url, to);
    let subject = format!("{}-value", stage.output);
    register(&subject, &longs(&stage.name, &["a"]));
    register(&subject, &longs(&stage.name, &["a", "b"]));
    // It reads the second version, and not the first.
    stage.project.write("out.avsc", longs(&stage.name, &["b"]));
    Registry::shared().set_compatibility(&subject, "BACKWARD");
    check(&stage).succeeded();
    Registry::shared().set_compatibility(&subject, "BACKWARD_TRANSITIVE");
    assert!(check(&stage).exited_with(1).stdout.contains("not compatible"));
}

#[test]
fn a_proto_file_may_import_googles_types_and_confluents_with_no_file_at_hand() {
    let to = "to: {topic: '${OUT}', format: protobuf, schema: out.proto, register: true}";
    let (stage, _) = stage(1, &Registry::shared().url, to);
    let text = "syntax = \"proto3\";
import \"google/type/datetime.proto\";
import \"confluent/type/decimal.proto\";
message Paid { google.type.DateTime at = 1; confluent.type.Decimal total = 2; }";
    stage.project.write("out.proto", text);
    stage.send([Record::new("k", r#"{"at":{"day":5,"time_zone":{"id":"UTC"}},"total":{"scale":2}}"#)]);
    stage.drain().succeeded();
    let id = Registry::shared().latest_id(&format!("{}-value", stage.output));
    assert_eq!(values(stage.outputs()), [framed(id, b"\0\x0a\x09\x18\x05\x4a\x05\x0a\x03UTC\x12\x02\x18\x02")]);
}

#[test]
fn bad_records_are_one_letter_each_and_an_unknown_id_is_asked_for_once() {
    let gate = Gate::new(Registry::shared());
    let (stage, id) = stage(1, &gate.url, &format!("{FROM_AVRO}\n{TO_JSON}"));
    let other_kind = Registry::shared().register(
        &unique("proto"),
        "PROTOBUF",
        "syntax = \"proto3\"; message M { int32 n = 1; }",
        &[],
    );
    let text =
        register(&unique("text"), r#"{"type":"record","name":"Text","fields":[{"name":"note","type":"string"}]}"#);
    let claims_gigabytes = Record::new("k", framed(text, b"\xfe\xff\xff\xff\x0fa"));
    stage.send([
        Record::new("k", "{}"),
        avro(id, &[]),
        claims_gigabytes,
        avro(other_kind, &[1]),
        avro(u32::MAX, &[1]),
        avro(0, &[1]),
    ]);
    stage.send(vec![avro(999_999, &[1]); 200].into_iter().chain([avro(id, &[5])]));
    stage.drain().succeeded();

    assert_eq!(texts(&stage.outputs()), [r#"{"n":5}"#]);
    let causes = causes(&stage);
    assert_eq!(causes.len(), 206);
    let unknown = "is not in the registry";
    for (cause, words) in
        causes.iter().zip(["magic byte", "field n:", "field note:", "of type PROTOBUF", unknown, unknown, unknown])
    {
        assert!(cause.contains(words), "{cause}");
    }
    assert_eq!(gate.requests().iter().filter(|request| request.contains("/999999")).count(), 1);
}

#[test]
fn through_an_outage_records_wait_in_order_and_other_partitions_go_on() {
    let gate = Gate::new(Registry::shared());
    let (stage, known) = stage(2, "", "");
    configure(&stage, &gate.url, &format!("{FROM_AVRO}\n{TO_JSON}"));
    // The outage outlasts this, so a worker that stopped polling would lose its partitions.
    let text = std::fs::read_to_string(stage.project.path().join("topology.yaml")).unwrap();
    stage.project.write(
        "topology.yaml",
        text.replace("kafka:\n", "kafka:\n  consumer: {session.timeout.ms: 5000, max.poll.interval.ms: 5000}\n"),
    );
    let uncached = register(&format!("{}-value", stage.input), &longs(&stage.name, &["n", "m"]));
    let mut instance = stage.start("a");
    stage.send([avro(known, &[0]).in_partition(0)]);
    wait_until("the first schema is cached", || stage.committed() == [Some(1), Some(0)]);

    gate.set(Fault::Down);
    let began = Instant::now();
    stage.send([avro(known, &[1]), avro(uncached, &[2, 0]), avro(known, &[3])].map(|record| record.in_partition(0)));
    let faults = [
        Fault::Down,
        Fault::Status(429),
        Fault::Status(500),
        Fault::Status(401),
        Fault::Status(404),
        Fault::Garbage,
        Fault::Hang,
    ];
    for (fault, flowed) in faults.into_iter().zip(1..) {
        let is_down = matches!(fault, Fault::Down);
        gate.set(fault);
        let asked = gate.requests().len();
        wait_until("the registry is asked again", || is_down || gate.requests().len() > asked);
        stage.send([Record { key: Some("other".into()), ..avro(known, &[9]) }.in_partition(1)]);
        wait_until("only the other partition has moved", || stage.committed() == [Some(2), Some(flowed)]);
    }
    std::thread::sleep(Duration::from_secs(10).saturating_sub(began.elapsed()));
    gate.set(Fault::None);
    wait_until("the waiting records have settled", || stage.committed()[0] == Some(4));
    assert!(instance.terminate().success());

    let outputs: Vec<_> = stage.outputs().into_iter().filter(|record| record.key_text() == "k").collect();
    assert_eq!(texts(&outputs), [r#"{"n":0}"#, r#"{"n":1}"#, r#"{"n":2,"m":0}"#, r#"{"n":3}"#]);
    assert_eq!((stage.dead_letters(), instance.log().matches("task started").count()), (vec![], 2));
    assert!(instance.log().contains("the schema registry cannot be used"));
}

#[test]
fn a_backlog_that_meets_the_outage_loses_nothing_that_was_already_fetched() {
    let gate = Gate::new(Registry::shared());
    let (stage, id) = stage(3, &gate.url, &format!("{FROM_AVRO}\nsteps: [map: meta.offset]\n{TO_JSON}"));
    stage.send((0..9000).map(|at| Record::new((at % 3).to_string(), framed(id, &[0])).in_partition(at % 3)));
    gate.set(Fault::Status(503));
    let mut instance = stage.project.start("run topology.yaml --drain --create-topics");
    instance.wait_for_log("HTTP 503", 1);
    gate.set(Fault::None);
    assert!(instance.wait().success());
    let outputs = stage.outputs();
    for key in ["0", "1", "2"] {
        let offsets = outputs
            .iter()
            .filter(|record| record.key_text() == key)
            .map(|record| record.text().parse::<u32>().unwrap());
        assert!(offsets.eq(0..3000));
    }
}

#[test]
fn credentials_tls_and_a_second_url_are_used() {
    let (dead, gate) = (Gate::new(Registry::shared()), Gate::with_tls(Registry::shared()));
    dead.set(Fault::Down);
    let (stage, id) = stage(1, "", "");
    for (credentials, header) in
        [("username: shop, password: 'p:w'", "Basic c2hvcDpwOnc="), ("token: open-sesame", "Bearer open-sesame")]
    {
        gate.require_authorization(header);
        let registry =
            format!("{{url: ['{}', '{}/'], ca_file: '{}', {credentials}}}", dead.url, gate.url, gate.ca_file.display());
        configure(&stage, &registry, &format!("{FROM_AVRO}\n{TO_JSON}"));
        stage.send([avro(id, &[1])]);
        stage.drain().succeeded();
    }
    assert_eq!(stage.outputs().len(), 2);

    let tail = format!("tail topology.yaml {}", stage.input);
    gate.require_authorization("Bearer another");
    assert!(!stage.project.run(&tail).exited_with(1).saying("HTTP 401").stderr.contains("open-sesame"));
    configure(&stage, &gate.url, FROM_AVRO);
    stage.project.run(&tail).exited_with(1).saying("certificate");
}

#[test]
fn a_guid_in_a_header_wins_over_the_prefix_and_goes_when_the_value_is_encoded_again() {
    let gate = Gate::new(Registry::shared());
    let steps = "steps: [emit: {topic: '${OUT}.same'}, set: {n: value.n + 1}]";
    let (stage, id) = stage(1, &gate.url, &format!("{FROM_AVRO}\n{steps}"));
    let wider = longs(&stage.name, &["m", "n"]);
    let wider_id = register(&format!("{}-value", stage.input), &wider);
    // This registry has no GUIDs of its own.
    for (byte, schema) in [(1, longs(&stage.name, &["n"])), (2, wider)] {
        gate.answer(
            &format!("/schemas/guids/{}", uuid::Uuid::from_bytes([byte; 16])),
            200,
            &json!({"schema": schema}).to_string(),
        );
    }
    let by_guid = |byte, numbers| {
        Record::new("k", datum(numbers)).with_header("__value_schema_id", [&[1][..], &[byte; 16]].concat())
    };
    let inputs =
        [by_guid(1, &[0]), by_guid(2, &[0, 5]), avro(id, &[7]).with_null_header("__value_schema_id"), by_guid(3, &[1])];
    stage.send(&inputs);
    stage.drain().succeeded();

    let parts = |records: &[Record]| {
        Vec::from_iter(records.iter().map(|record| (record.value.clone(), record.headers.clone())))
    };
    assert_eq!(parts(&stage.kafka.read_all(&format!("{}.same", stage.output))), parts(&inputs[..3]));
    assert_eq!(parts(&stage.outputs()), parts(&[avro(id, &[1]), avro(wider_id, &[0, 6]), avro(id, &[8])]));
    assert_eq!(stage.dead_letters()[0].headers[0], inputs[3].headers[0]);
}

#[test]
fn references_are_followed_to_any_depth_and_each_type_is_defined_once() {
    let (stage, _) = stage(1, &Registry::shared().url, &format!("{FROM_AVRO}\n{TO_JSON}"));
    let [leaf, mid] = ["leaf", "mid/of the way"].map(unique);
    let record = |name: &str, fields: Value| json!({"type": "record", "name": name, "fields": fields}).to_string();
    register(&leaf, &record("b.Leaf", json!([{"name": "n", "type": "long"}])));
    let to_leaf = ("b.Leaf", leaf.as_str(), 1);
    Registry::shared().register(
        &mid,
        "AVRO",
        &record("b.Mid", json!([{"name": "leaf", "type": "b.Leaf"}])),
        &[to_leaf],
    );
    let top = record("a.Top", json!([{"name": "mid", "type": "b.Mid"}, {"name": "leaf", "type": "b.Leaf"}]));
    let id = Registry::shared().register(&unique("top"), "AVRO", &top, &[("b.Mid", &mid, 1), to_leaf]);
    stage.send([avro(id, &[1, 2])]);
    stage.drain().succeeded();
    assert_eq!(texts(&stage.outputs()), [r#"{"mid":{"leaf":{"n":1}},"leaf":{"n":2}}"#]);
}

#[test]
fn a_tombstone_and_a_bytes_schema_take_no_more_than_they_need() {
    let gate = Gate::new(Registry::shared());
    let (stage, _) = stage(1, &gate.url, "to: {topic: '${OUT}', format: avro}");
    stage.send([Record::tombstone("k")]);
    stage.drain().succeeded();
    assert_eq!((stage.outputs()[0].value.clone(), gate.requests()), (None, vec![]));

    let id = register(&format!("{}-value", stage.output), "\"bytes\"");
    configure(&stage, &gate.url, &format!("{FROM_AVRO}\nsteps: [map: value + b'!']"));
    stage.send([Record::new("k", framed(id, b"hi"))]);
    stage.drain().succeeded();
    assert_eq!(stage.outputs()[1].value, Some(framed(id, b"hi!")));
}

#[test]
fn a_schema_that_may_not_be_registered_stops_the_stage_before_its_record() {
    let target = |more: &str| format!("to: {{topic: '${{OUT}}', format: avro{more}}}");
    let (stage, _) = stage(1, &Registry::shared().url, &target(""));
    let (url, subject) = (&Registry::shared().url, format!("{}-value", stage.output));
    stage.send([Record::new("k", r#"{"n":1,"m":2}"#)]);
    stage.drain().exited_with(1).saying(&format!("no subject {subject}"));

    register(&subject, &longs(&stage.name, &["n"]));
    Registry::shared().set_compatibility(&subject, "BACKWARD");
    stage.project.write("out.avsc", longs(&stage.name, &["n", "m"]));
    for (more, words) in [
        (", schema: out.avsc", "`register: true`"),
        (", schema: out.avsc, register: true", "the registry refuses the schema"),
    ] {
        configure(&stage, url, &target(more));
        stage.drain().exited_with(1).saying(words).saying(&subject);
        assert!(stage.project.run("check topology.yaml --cluster").exited_with(1).stdout.contains(words));
    }
    assert!(stage.committed()[0].is_none_or(|offset| offset == 0));
    assert_eq!((stage.outputs(), stage.dead_letters()), (vec![], vec![]));

    Registry::shared().set_compatibility(&subject, "NONE");
    stage.project.run("check topology.yaml --cluster").succeeded();
    assert_eq!(Registry::shared().versions(&subject), [1], "a check registers nothing");
    stage.drain().succeeded();
    assert_eq!(values(stage.outputs()), [framed(Registry::shared().latest_id(&subject), &datum(&[1, 2]))]);
}

#[test]
fn each_subject_strategy_registers_under_its_name_and_a_respaced_file_is_the_same_schema() {
    let (stage, _) = stage(1, "", "");
    let (schema, name) =
        (longs(&format!("{}_out", stage.name), &["n"]), format!("{}_out", stage.name.replace('-', "_")));
    let id = register(&format!("{}-value", stage.output), &schema);
    let respaced = format!("\u{feff}{:#}\n\n", schema.parse::<Value>().unwrap()).replace('\n', "\r\n");
    stage.project.write("out.avsc", respaced);
    let emit = |subject: &str| {
        format!(
            "  - emit: {{topic: '${{OUT}}', format: avro, schema: out.avsc, register: true, subject: '{subject}'}}\n"
        )
    };
    let named = unique("a subject/?#");
    let steps: String = ["record", "topic_record", &named].map(emit).concat();
    configure(
        &stage,
        &Registry::shared().url,
        &format!("steps:\n{steps}to: {{topic: '${{OUT}}', format: avro, schema: out.avsc}}"),
    );
    stage.send([Record::new("k", r#"{"n":1}"#)]);
    stage.drain().succeeded();

    let subjects = [name.clone(), format!("{}-{name}", stage.output), named];
    let ids = subjects.iter().map(|subject| Registry::shared().latest_id(subject)).chain([id]);
    assert_eq!(values(stage.outputs()), Vec::from_iter(ids.map(|id| framed(id, &datum(&[1])))));
}

#[test]
fn a_readers_schema_resolves_old_records_and_a_field_is_dropped_only_on_request() {
    let (stage, id) = stage(1, "", "");
    let name = stage.name.replace('-', "_");
    let fields = json!([{"name": "count", "aliases": ["n"], "type": "double"}, {"name": "unit", "type": "string", "default": "kg"}]);
    stage.project.write("in.avsc", json!({"type": "record", "name": name, "fields": fields}).to_string());
    let steps = "steps: [emit: {topic: '${OUT}.json', format: json}, map: {n: int(value.count), unit: value.unit}]";
    let body = |more: &str| {
        format!(
            "from: {{topic: '${{IN}}', format: avro, schema: in.avsc}}\n{steps}\nto: {{topic: '${{OUT}}', schema: out.avsc, register: true{more}}}"
        )
    };
    stage.project.write("out.avsc", longs(&stage.name, &["n"]));
    configure(&stage, &Registry::shared().url, &body(""));
    stage.drain().exited_with(2).saying("has no field `unit`").saying("unknown_fields: drop");

    configure(&stage, &Registry::shared().url, &body(", unknown_fields: drop"));
    stage.send([avro(id, &[3])]);
    stage.drain().succeeded();
    assert_eq!(texts(&stage.kafka.read_all(&format!("{}.json", stage.output))), [r#"{"count":3.0,"unit":"kg"}"#]);
    assert_eq!(values(stage.outputs()), [framed(id, &datum(&[3]))]);
}

#[test]
fn check_cluster_holds_the_steps_against_the_registrys_schemas() {
    let body = format!("{FROM_AVRO}\nsteps: [map: {{totl: value.m}}]\nto: {{topic: '${{OUT}}', format: json_schema}}");
    let (stage, _) = stage(1, &Registry::shared().url, &body);
    let schema = json!({"type": "object", "properties": {"total": {}, "id": {}}, "required": ["total", "id"], "additionalProperties": false});
    Registry::shared().register(&format!("{}-value", stage.output), "JSON", &schema.to_string(), &[]);
    stage.project.run("check topology.yaml").succeeded();
    stage.project.run("check topology.yaml --cluster").exited_with(2).saying("`value` has no field `m`");
    configure(&stage, &Registry::shared().url, &body.replace("value.m", "value.n"));
    stage
        .project
        .run("check topology.yaml --cluster")
        .exited_with(2)
        .saying("did you mean `total`?")
        .saying("requires `id`");
}

#[test]
fn send_tail_and_try_speak_every_format() {
    let name = unique("Paid").replace('-', "_");
    let files = [
        ("avro", longs(&name, &["id"]), None),
        (
            "protobuf",
            format!("syntax = \"proto3\";\nimport \"{name}.proto\";\nmessage Paid {{ int64 id = 1; Part part = 2; }}"),
            Some(("proto", "syntax = \"proto3\";\nmessage Part { string sku = 1; }")),
        ),
        (
            "json_schema",
            json!({"type": "object", "properties": {"id": {"$ref": format!("{name}.json#/properties/id")}}})
                .to_string(),
            Some(("json", r#"{"type":"object","properties":{"id":{"type":"integer"}}}"#)),
        ),
    ];
    for (format, schema, import) in files {
        let stage = Stage::simple("");
        stage.project.write("schema", schema);
        if let Some((extension, text)) = import {
            stage.project.write(&format!("{name}.{extension}"), text);
        }
        let from = format!(
            "from: {{topic: '${{IN}}', format: {format}, schema: schema, key_format: {format}, key_schema: schema}}"
        );
        configure(&stage, "'${REGISTRY}'", &from);
        let (input, ids) =
            ("{\"id\":9007199254740993}\n", |line: &Value| [line["key"]["id"].clone(), line["value"]["id"].clone()]);
        let tried = stage.project.run_with_stdin("try topology.yaml --key value", input).succeeded();
        assert_eq!(ids(&lines(&tried.stdout)[0]), [9007199254740993u64; 2], "{format}, with no registry");

        configure(&stage, &Registry::shared().url, &from);
        let send = format!("send topology.yaml {} --key value", stage.input);
        stage.project.run_with_stdin(&send, input).exited_with(1).saying("--register");
        stage.project.run_with_stdin(&format!("{send} --register"), input).succeeded();
        stage.project.run_with_stdin(&send, "{\"id\":\"x\"}").exited_with(1).saying("line 1").saying("field id");
        stage.drain().succeeded();
        assert_eq!(stage.outputs()[0].key, stage.kafka.read_all(&stage.input)[0].key);
        for line in [format!("tail topology.yaml {}", stage.output), "try topology.yaml --live".to_owned()] {
            assert_eq!(
                ids(&lines(&stage.project.run(&line).succeeded().stdout)[0]),
                [9007199254740993u64; 2],
                "{format}: {line}"
            );
        }
    }
}

#[test]
fn an_avro_envelope_is_registered_and_read_by_apache_avro() {
    let (stage, _) = stage(1, &Registry::shared().url, "on_error: {dead_letter: {envelope: avro}}");
    stage.send([Record::new(b"\xff", "oops").with_header("__value_schema_id", "stale")]);
    stage.drain().succeeded();
    let letter = stage.dead_letters().remove(0);
    assert_eq!((letter.header("x-envelope"), letter.header("__value_schema_id")), (Some("avro"), None));

    let prefix = framed(Registry::shared().latest_id(&format!("{}-value", stage.letters)), &[]);
    let mut body = letter.value.as_deref().unwrap().strip_prefix(&prefix[..]).unwrap();
    let schema = apache_avro::Schema::parse_str(include_str!("../../schemas/dead-letter.avsc")).unwrap();
    let reader = apache_avro::reader::datum::GenericDatumReader::builder(&schema).build().unwrap();
    let read = Value::try_from(reader.read_value(&mut body).unwrap()).unwrap();
    assert_eq!(
        [&read["key"], &read["value"], &read["headers"][0]["value"]],
        [&json!([255]), &json!(b"oops"), &json!(b"stale")]
    );
    let shown =
        lines(&stage.project.run(&format!("tail topology.yaml {}", stage.letters)).succeeded().stdout).remove(0);
    assert_eq!(shown["value"]["error"]["step"], "from");
}

#[test]
fn a_field_that_only_protobuf_can_carry_is_kept_there_and_lost_elsewhere_only_on_request() {
    let from = "from: {topic: '${IN}', format: protobuf}\nsteps: [set: {n: 7}]";
    let (stage, _) = stage(1, "", "");
    let id = Registry::shared().register(
        &unique("proto"),
        "PROTOBUF",
        "syntax = \"proto3\"; message N { int32 n = 1; }",
        &[],
    );
    for to in ["", TO_JSON, &TO_JSON.replace("json}", "json, unknown_fields: drop}")] {
        configure(&stage, &Registry::shared().url, &format!("{from}\n{to}"));
        // The first message, with fields 1 and 2.
        stage.send([Record::new("k", framed(id, b"\0\x08\x01\x10\x02"))]);
        stage.drain().succeeded();
    }
    assert_eq!(values(stage.outputs()), [framed(id, b"\0\x08\x07\x10\x02"), br#"{"n":7}"#.to_vec()]);
    assert!(matches!(&causes(&stage)[..], [cause] if cause.contains("unknown_fields: drop")));
}

#[test]
fn only_the_registrys_own_no_from_every_url_makes_an_id_unknown() {
    let (behind, proxy) = (Gate::new(Registry::shared()), Gate::new(Registry::shared()));
    let (stage, id) = stage(1, &proxy.url, FROM_AVRO);
    stage.send([avro(id, &[1])]);
    let (tail, path) = (format!("tail topology.yaml {}", stage.input), format!("/schemas/ids/{id}"));
    proxy.answer(&path, 404, "<html>no backend</html>");
    stage.project.run(&tail).exited_with(1).saying("cannot be used");

    behind.answer(&path, 404, r#"{"error_code":40403,"message":"Schema not found"}"#);
    configure(&stage, &format!("['{}', '{}']", behind.url, Registry::shared().url), FROM_AVRO);
    assert_eq!(lines(&stage.project.run(&tail).succeeded().stdout)[0]["value"], json!({"n": 1}));
}

#[test]
fn a_readers_schema_neither_hides_a_field_from_remove_nor_moves_a_union() {
    let body = "from: {topic: '${IN}', format: avro, schema: in.avsc}\nsteps: [remove: secret, set: {n: 2}]";
    let (stage, narrow) = stage(1, &Registry::shared().url, &body.replace(", set: {n: 2}", ""));
    stage.project.write("in.avsc", longs(&stage.name, &["n"]));
    stage.send([avro(register(&format!("{}-value", stage.input), &longs(&stage.name, &["n", "secret"])), &[1, 9])]);
    stage.drain().succeeded();

    let fields = json!([{"name": "n", "type": "long"}, {"name": "u", "type": ["int", "long"]}]);
    let with_union = json!({"type": "record", "name": "WithUnion", "fields": fields});
    let id = register(&unique("union"), &with_union.to_string());
    stage.project.write("in.avsc", format!("{with_union:#}"));
    configure(&stage, &Registry::shared().url, body);
    // 5 in the second branch.
    stage.send([avro(id, &[1, 1, 5])]);
    stage.drain().succeeded();
    assert_eq!(values(stage.outputs()), values(vec![avro(narrow, &[1]), avro(id, &[2, 1, 5])]));
}

#[test]
fn a_named_subject_gives_the_schema_and_an_untouched_key_keeps_its_bytes() {
    let (stage, id) = stage(1, "", "");
    let (subject, text_id) = (unique("named"), register(&unique("key"), r#""string""#));
    let named_id = register(&subject, &longs(&subject, &["n"]));
    let steps = "steps: [emit: {topic: '${OUT}', subject: record, register: true}]";
    let body = format!(
        "from: {{topic: '${{IN}}', format: avro, key_format: avro}}\n{steps}\nto: {{topic: '${{OUT}}', subject: {subject}}}"
    );
    configure(&stage, &Registry::shared().url, &body);
    let key = framed(text_id, b"\x02k");
    stage.send([Record::new(&key, framed(id, &datum(&[1])))]);
    stage.drain().succeeded();
    assert!(stage.outputs().iter().all(|record| record.key.as_ref() == Some(&key)));
    assert_eq!(values(stage.outputs()), values(vec![avro(id, &[1]), avro(named_id, &[1])]));
}

#[test]
fn a_protobuf_field_that_the_readers_schema_hides_cannot_slip_past_remove() {
    let project = Project::offline("");
    project.write(
        "in.proto",
        "syntax = \"proto3\"; message A { string card_no = 1; repeated B all = 2; } message B { int32 n = 1; }",
    );
    for (path, is_known) in
        [("card_no", true), ("all[*].n", true), ("ssn", false), ("all[*].ssn", false), ("**.n", false)]
    {
        for step in [format!("remove: '{path}'"), format!("set: {{'{path}': it}}")] {
            let steps = format!("steps: [set: {{card_no: it}}, {step}]");
            let stage = format!("from: {{topic: a, format: protobuf, schema: in.proto}}, {steps}, to: b");
            project.write(
                "topology.yaml",
                format!("name: t\nschema_registry: http://localhost:1\nstages: {{s: {{{stage}}}}}"),
            );
            let checked = project.run("check topology.yaml").exited_with(if is_known { 0 } else { 2 });
            assert_eq!(checked.stderr.contains("would go out with the record"), !is_known, "{step}");
        }
    }
}
