//! The dead letters of a stage whose records fail after a repartition.

use serde_json::{Value, json};

use crate::support::{Kafka, Record, Stage, noise};

/// The name and the decimal come through the topic in its header.
fn body(least: u32, dead_letter: &str) -> String {
    format!(
        "steps:
  - require: value.shop != ''
  - let: {{card: value.card, price: decimal(value.price)}}
  - key: value.shop
  - dedupe: {{id: value.id, for: 1h}}
  - require: {{that: value.id >= {least}, message: too low}}
  - map: {{id: value.id, card: card, price: price}}
on_error: {{dead_letter: {{{dead_letter}}}}}"
    )
}

fn sale(id: u32, shop: &str, note: &str) -> Record {
    let value = json!({"id": id, "shop": shop, "card": format!("secret-{id}"), "price": "1.10", "note": note});
    Record::new("till", value.to_string()).with_header("mine", "1").in_partition(0)
}

fn exported(stage: &Stage<'_>, flags: &str) -> Vec<Value> {
    stage.dlt(&format!("export {flags}")).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn outputs(stage: &Stage<'_>) -> Vec<String> {
    let line = |it: &Record| format!("{} {} {}", it.key_text(), it.text(), it.header("mine").unwrap_or("-"));
    let mut lines = Vec::from_iter(stage.outputs().iter().map(line));
    lines.sort();
    lines
}

#[test]
fn they_are_shown_corrected_and_replayed_as_the_stages_own() {
    let stage = Stage::new(Kafka::shared(), 2, &body(10, "envelope: json"));
    stage.send([sale(1, "a", ""), sale(2, "b", ""), sale(3, "", "")]);
    stage.drain().succeeded();
    assert!(stage.dlt("list").ends_with("3 open; so far 0 replayed, 0 discarded\n"));
    let mut line = exported(&stage, "--key b --where value.id==2").remove(0);
    assert_eq!(line["headers"], json!([{"name": "mine", "value": "1"}]));
    assert_eq!(line["letter"]["firstRead"], format!("{}/0@1", stage.input));

    line["value"]["id"] = json!(20);
    stage.project.write("fixed", line.to_string());
    assert_eq!(stage.dlt("replay --from fixed --yes"), "replayed 1 dead letter\n");
    stage.drain().succeeded();
    stage.rewrite("", &body(0, "envelope: json"));
    let forecast: Value = serde_json::from_str(&stage.dlt("replay --dry-run --json")).unwrap();
    assert_eq!(
        [&forecast["fail"], &forecast["dependOnState"], &forecast["possibleCauses"]],
        [&json!(1), &json!(1), &json!([])]
    );
    stage.dlt("replay --key a --drop-header mine --yes");
    stage.drain().succeeded();
    let expected =
        [r#"a {"id":1,"card":"secret-1","price":1.10} -"#, r#"b {"id":20,"card":"secret-2","price":1.10} 1"#];
    assert_eq!(outputs(&stage), expected);
}

#[test]
fn what_they_cannot_hold_is_kept_in_the_state_until_they_are_closed() {
    for (dead_letter, note) in [("redact: true", String::new()), ("then: hold_key", noise(20_000))] {
        let stage = Stage::new(Kafka::shared(), 1, &body(10, dead_letter));
        stage.kafka.create_topic(&stage.letters, 1, &[("max.message.bytes", "4000")]);
        stage.send([sale(1, "a", &note), sale(2, "b", &note), sale(3, "c", &note)]);
        stage.drain().succeeded();
        // It fails again, and is kept again.
        stage.dlt("replay --key a --yes");
        stage.drain().succeeded();
        let letters = stage.dead_letters();
        assert_eq!(letters.len(), 4);
        assert!(letters.iter().all(|it| it.header("x-pointer").is_some() && !it.text().contains("secret")));
        assert!(letters.iter().flat_map(|it| &it.headers).all(|(name, _)| name != "x-repartition"));

        let topic = format!("{}.repartition-1", stage.group);
        for (partition, end) in (0..).zip(stage.kafka.end_offsets(&topic)) {
            stage.kafka.delete_records(
                &topic,
                partition,
                stage.kafka.committed(&topic, &topic)[partition as usize].unwrap_or(end),
            );
        }
        stage.rewrite("", &body(0, dead_letter));
        let mut line = exported(&stage, "--key b").remove(0);
        assert!(line["letter"].as_object_mut().unwrap().remove("problem").is_some());
        line["value"] = json!({"id": 20});
        stage.project.write("fixed", line.to_string());
        stage.dlt("replay --from fixed --yes");
        stage.dlt("discard --key c --yes");
        assert_eq!(stage.dlt("replay --yes"), "replayed 1 dead letter\n");
        stage.drain_as("another").succeeded();
        let expected =
            [r#"a {"id":1,"card":"secret-1","price":1.10} 1"#, r#"b {"id":20,"card":"secret-2","price":1.10} 1"#];
        assert_eq!(outputs(&stage), expected);

        let changes = stage.kafka.read_all(&format!("{topic}.changelog")).into_iter();
        let state = std::collections::BTreeMap::from_iter(changes.map(|it| (it.key.unwrap(), it.value)));
        let kept = Vec::from_iter(state.iter().filter(|(key, _)| key[0] == b'p').map(|(_, value)| value.is_some()));
        assert_eq!(kept, [false; 3]);
    }
}
