//! What Confluent's registry has and the real one of these tests lacks: contexts, rules and Protobuf editions.

use serde_json::{Value, json};

use crate::registry::{FROM_AVRO, TO_JSON, avro, check, configure, datum, lines, longs, texts, values};
use crate::support::{Confluent, Kafka, Record, Stage, framed};

const EDIT: &str = "steps: [set: {debit: 1}]";

fn stage(body: &str) -> (Stage<'static>, Confluent) {
    let (stage, registry) = (Stage::new(Kafka::shared(), 1, ""), Confluent::start());
    configure(&stage, &registry.url, body);
    (stage, registry)
}

fn entry(fields: &[&str]) -> Value {
    json!({"schema": longs("Entry", fields)})
}

/// Id 1 is a credit and a debit in the source's context, and the other way round in the default one.
fn in_a_context(body: &str) -> (Stage<'static>, Confluent) {
    let (stage, registry) = stage(body);
    assert_eq!(registry.register("other-value", entry(&["debit", "credit"])), 1);
    assert_eq!(registry.register(&format!(":.bank:{}-value", stage.input), entry(&["credit", "debit"])), 1);
    (stage, registry)
}

fn shown(stage: &Stage<'_>, line: &str) -> Value {
    lines(&stage.project.run(line).succeeded().stdout).remove(0)["value"].take()
}

fn encrypting(mut schema: Value) -> Value {
    let rule = json!({"name": "pii", "kind": "TRANSFORM", "mode": "WRITEREAD", "type": "ENCRYPT", "tags": ["PII"]});
    schema["ruleSet"] = json!({"domainRules": [rule]});
    schema
}

/// Both `check --cluster` and `run` say so, and the record stays where it is.
#[track_caller]
fn assert_refused(stage: &Stage<'_>, words: &str) {
    let checked = check(stage).exited_with(1).stdout;
    assert!(checked.contains(words), "{checked}");
    stage.drain().exited_with(1).saying(words);
    assert!(stage.committed()[0].is_none_or(|offset| offset == 0));
}

#[test]
fn an_id_is_read_in_the_context_of_its_topics_subject_by_stages_tables_and_commands() {
    let (stage, registry) = in_a_context("");
    let table = format!("{}.rates", stage.name);
    stage.kafka.create_topic(&table, 1, &[("cleanup.policy", "compact")]);
    registry.register(&format!(":.fx:{table}-value"), entry(&["rate"]));
    stage.kafka.send(&table, [avro(1, &[3])]);
    let write = |require: &str| {
        let steps =
            format!("steps: [require: {require}, lookup: {{table: rates, into: row}}, set: {{rate: row.rate}}]");
        configure(&stage, &registry.url, &format!("{FROM_AVRO}\n{steps}\n{TO_JSON}"));
        stage.project.append(&format!("tables: {{rates: {{topic: {table}, format: avro}}}}\n"));
    };
    write("value.credit > 9");
    stage.send([avro(1, &[50, 0]), avro(1, &[9, 0])]);
    stage.drain().succeeded();
    assert_eq!(texts(&stage.outputs()), [r#"{"credit":50,"debit":0,"rate":3}"#]);

    let failed = json!({"credit": 9, "debit": 0});
    assert_eq!(shown(&stage, &format!("tail topology.yaml {} -n 1", stage.input)), failed);
    assert_eq!(shown(&stage, &format!("tail topology.yaml {}", stage.letters)), failed);
    assert_eq!(shown(&stage, "dlt export topology.yaml"), failed);
    write("value.credit > 0");
    stage.project.run("dlt replay topology.yaml --yes").succeeded();
    stage.drain().succeeded();
    assert_eq!(stage.outputs()[1].text(), r#"{"credit":9,"debit":0,"rate":3}"#);

    // Another topology knows the dead letters only by their name.
    let other = Stage::new(Kafka::shared(), 1, "");
    configure(&other, &registry.url, &format!("from: {{topic: {}, format: avro}}\n{TO_JSON}", stage.letters));
    other.drain().succeeded();
    assert_eq!(texts(&other.outputs()), [failed.to_string()]);
}

#[test]
fn dead_letters_of_sources_in_two_contexts_are_each_read_in_their_own() {
    let (stage, registry) = in_a_context("");
    let second = format!("{}.second", stage.name);
    stage.kafka.create_topic(&second, 1, &[]);
    registry.register(&format!(":.fx:{second}-value"), entry(&["rate"]));
    let failing = "steps: [require: has(value.none)]\non_error: {dead_letter: {topic: '${OUT}.failed'}}";
    configure(&stage, &registry.url, &format!("from: {{topics: ['${{IN}}', {second}], format: avro}}\n{failing}"));
    stage.send([avro(1, &[9, 0])]);
    stage.kafka.send(&second, [avro(1, &[3])]);
    stage.drain().succeeded();
    let tail = stage.project.run(&format!("tail topology.yaml {}.failed", stage.output)).succeeded().stdout;
    assert!(tail.contains(r#"{"credit":9,"debit":0}"#) && tail.contains(r#"{"rate":3}"#), "{tail}");
}

#[test]
fn a_reference_is_in_the_context_of_the_schema_that_has_it() {
    let (stage, registry) = stage(&format!("{FROM_AVRO}\nsteps: [emit: {{topic: '${{OUT}}.avro'}}]\n{TO_JSON}"));
    registry.register("entry", entry(&["debit", "credit"]));
    registry.register(":.bank:entry", entry(&["credit", "debit"]));
    let schema = json!({"type": "record", "name": "Booking", "fields": [{"name": "entry", "type": "Entry"}]});
    let references = json!([{"name": "Entry", "subject": "entry", "version": 1}]);
    let subject = format!(":.bank:{}-value", stage.input);
    let id = registry.register(&subject, json!({"schema": schema.to_string(), "references": references}));
    for _ in 0..2 {
        stage.send([avro(id, &[50, 0])]);
        stage.drain().succeeded();
        registry.act_as_an_old_version();
    }
    let booking = json!({"entry": {"credit": 50, "debit": 0}});
    assert_eq!(texts(&stage.outputs()), [booking.to_string(), booking.to_string()]);
    assert_eq!(shown(&stage, &format!("tail topology.yaml {}.avro", stage.output)), booking);
}

#[test]
fn the_id_that_goes_out_means_the_records_schema_to_the_targets_readers() {
    let (stage, registry) = in_a_context(FROM_AVRO);
    stage.send([avro(1, &[50, 0])]);
    configure(&stage, &registry.url, &format!("{FROM_AVRO}\nto: {{topic: '${{OUT}}', register: false}}"));
    assert_refused(&stage, "is not registered under");

    // The latest schema of `.swapped` has the record's id, and is another one.
    registry.register(&format!("{}.swapped-value", stage.output), entry(&["debit", "credit"]));
    let steps = "steps: [emit: {topic: '${OUT}.swapped', subject: '${OUT}.swapped-value'}]";
    configure(&stage, &registry.url, &format!("{FROM_AVRO}\n{steps}"));
    stage.drain().succeeded();
    assert_eq!(values(stage.kafka.read_all(&format!("{}.swapped", stage.output))), [framed(1, &datum(&[0, 50]))]);
    assert_eq!(values(stage.outputs()), [framed(2, &datum(&[50, 0]))]);
    assert_eq!(shown(&stage, &format!("tail topology.yaml {}", stage.output)), json!({"credit": 50, "debit": 0}));
}

#[test]
fn a_key_keeps_its_id_where_that_holds_and_a_subject_is_joined_in_its_context() {
    let (stage, registry) = stage("from: {topic: '${IN}', format: avro, key_format: avro}");
    let key_id = registry.register(&format!("{}-key", stage.input), entry(&["account"]));
    let id = registry.register(&format!("{}-value", stage.input), entry(&["credit"]));
    let subjects = ["key", "value"].map(|side| format!(":.out:{}-{side}", stage.output));
    registry.register(":.out:first", entry(&["a"]));
    subjects.iter().for_each(|subject| _ = registry.register(subject, entry(&["b"])));
    stage.send([Record::new(framed(key_id, &[2]), framed(id, &[4]))]);
    stage.drain().succeeded();
    let output = stage.outputs().remove(0);
    assert_eq!((output.key, output.value), (Some(framed(key_id, &[2])), Some(framed(4, &[4]))));
    assert_eq!(subjects.map(|subject| registry.versions(&subject).len()), [2, 2]);
}

#[test]
fn credentials_that_only_reach_the_sources_subject_still_pass_records_on() {
    let (stage, registry) = stage(FROM_AVRO);
    let id = registry.register(&format!("{}-value", stage.input), entry(&["credit"]));
    registry.refuse(&stage.output, 403);
    stage.send([avro(id, &[1])]);
    check(&stage).succeeded().saying("cannot register");
    stage.drain().succeeded().saying("cannot register");
    assert_eq!(values(stage.outputs()), [framed(id, &datum(&[1]))]);
}

#[test]
fn nothing_is_written_under_a_subjects_rules() {
    let (stage, registry) = stage("");
    let (subject, schema) = (format!("{}-value", stage.output), entry(&["credit", "debit"]));
    let id = registry.register(&format!("{}-value", stage.input), schema.clone());
    stage.project.write("out.avsc", schema["schema"].as_str().unwrap());
    stage.send([avro(id, &[50, 0])]);
    // An earlier version without the rules is no way round them.
    registry.register(&subject, schema.clone());
    registry.register(&subject, encrypting(schema.clone()));
    for more in ["", ", register: false", ", schema: out.avsc", &format!(", subject: {subject}")] {
        configure(&stage, &registry.url, &format!("{FROM_AVRO}\nto: {{topic: '${{OUT}}'{more}}}"));
        assert_refused(&stage, "writes nothing under them: `pii` (ENCRYPT)");
    }
    let send = format!("send topology.yaml {}", stage.output);
    stage.project.run_with_stdin(&send, r#"{"credit":1,"debit":2}"#).exited_with(1).saying("(ENCRYPT)");

    // A new subject gets the registry's default rules.
    registry.configure(json!({"defaultRuleSet": encrypting(json!({}))["ruleSet"]}));
    configure(&stage, &registry.url, &format!("{FROM_AVRO}\nto: '${{OUT}}.new'"));
    assert_refused(&stage, "(ENCRYPT)");
    assert_eq!((stage.outputs(), stage.dead_letters()), (vec![], vec![]));

    let mut harmless = encrypting(schema);
    harmless["ruleSet"]["domainRules"][0]["disabled"] = json!(true);
    harmless["ruleSet"]["migrationRules"] = json!([{"name": "up", "mode": "UPGRADE", "type": "JSONATA"}]);
    let id = registry.register(&subject, harmless);
    configure(&stage, &registry.url, &format!("{FROM_AVRO}\n{EDIT}\nto: {{topic: '${{OUT}}', subject: {subject}}}"));
    stage.drain().succeeded();
    assert_eq!(values(stage.outputs()), [framed(id, &datum(&[50, 1]))]);
}

#[test]
fn a_record_under_rules_is_passed_on_with_them_and_never_edited() {
    let (stage, registry) = stage(&format!("{FROM_AVRO}\n{EDIT}"));
    let schema = encrypting(entry(&["credit", "debit"]));
    let id = registry.register(&format!("{}-value", stage.input), schema.clone());
    stage.send([avro(id, &[50, 0])]);
    assert_refused(&stage, "edits nothing under them: `pii` (ENCRYPT)");

    configure(&stage, &registry.url, &format!("{FROM_AVRO}\nsteps: [tombstone: value.credit == 0]"));
    check(&stage).succeeded();
    stage.drain().succeeded().saying("ciphertext");
    assert_eq!(values(stage.outputs()), [framed(id, &datum(&[50, 0]))]);
    assert_eq!(registry.versions(&format!("{}-value", stage.output))[0]["ruleSet"], schema["ruleSet"]);
}

#[test]
fn a_schema_that_we_cannot_follow_stops_the_stage_and_makes_no_dead_letters() {
    let mut sealed = entry(&["credit"]);
    sealed["ruleSet"] = json!({"encodingRules": [{"name": "all", "mode": "WRITEREAD", "type": "ENCRYPT_PAYLOAD"}]});
    let edition = json!({"schemaType": "PROTOBUF", "schema": "edition = \"2023\"; message M { int32 n = 1; }"});
    for (format, schema, words) in [("avro", sealed, "(ENCRYPT_PAYLOAD)"), ("protobuf", edition, "no editions")] {
        let (stage, registry) = stage(&format!("from: {{topic: '${{IN}}', format: {format}}}\n{TO_JSON}"));
        let id = registry.register(&format!("{}-value", stage.input), schema);
        stage.send([Record::new("k", framed(id, b"\0\x08\x01"))]);
        assert_refused(&stage, words);
        assert_eq!(stage.dead_letters(), []);
        stage.project.run(&format!("tail topology.yaml {}", stage.input)).succeeded();
    }
}

#[test]
fn a_registered_schema_may_import_each_of_googles_types_and_confluents_without_a_reference() {
    let (stage, registry) = stage(&format!("from: {{topic: '${{IN}}', format: protobuf}}\n{TO_JSON}"));
    let google = "calendar_period color date datetime dayofweek decimal expr fraction interval latlng localized_text \
                  money month phone_number postal_address quaternion timeofday";
    let confluent = ["meta", "type/decimal", "types/decimal", "type/variant"].map(|name| format!("confluent/{name}"));
    let files = google.split(' ').map(|name| format!("google/type/{name}")).chain(confluent);
    let imports: String = files.map(|file| format!("import \"{file}.proto\";")).collect();
    let fields = "google.type.DayOfWeek day = 1; google.type.Fraction part = 2;";
    let schema = format!("syntax = \"proto3\"; {imports} message M {{ {fields} }}");
    let id = registry.register(&format!("{}-value", stage.input), json!({"schemaType": "PROTOBUF", "schema": schema}));
    stage.send([Record::new("k", framed(id, b"\0\x08\x07\x12\x04\x08\x01\x10\x03"))]);
    stage.drain().succeeded();
    assert_eq!(texts(&stage.outputs()), [r#"{"day":"SUNDAY","part":{"numerator":1,"denominator":3}}"#]);
}

#[test]
fn check_cluster_lets_the_registry_choose_the_versions_to_compare_with() {
    let (stage, registry) = stage("to: {topic: '${OUT}', format: avro, schema: out.avsc, register: true}");
    stage.project.write("out.avsc", longs("Entry", &["credit"]));
    check(&stage).succeeded();
    registry.configure(json!({"firstVersionDiffers": true}));
    assert!(check(&stage).exited_with(1).stdout.contains("not compatible"));
}
