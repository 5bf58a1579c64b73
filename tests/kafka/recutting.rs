//! Edits that add, move or remove a repartition in a stage that has run.

use crate::registry::{avro, configure, longs, values};
use crate::support::{Kafka, Record, Registry, Stage, framed, unique, wait_until};

const DEDUPE: &str = "dedupe: {id: value, for: 1h}";

fn sorted_outputs(stage: &Stage<'_>) -> Vec<u32> {
    let mut numbers = stage.output_numbers();
    numbers.sort_unstable();
    numbers
}

#[test]
fn seen_ids_follow_their_step_and_no_edit_leaves_them_or_a_record_behind() {
    let stage = Stage::new(Kafka::shared(), 2, &format!("steps: [{DEDUPE}]"));
    let (more, topic) = (stage.kafka.topic("more", 2), format!("{}.repartition-1", stage.group));
    let refused = |body: &str, words: &str| {
        stage.rewrite("", body);
        stage.drain().exited_with(1).saying("stage `s`").saying(words);
        assert!(stage.project.run("check topology.yaml --cluster").exited_with(1).stdout.contains(words));
    };
    stage.send_numbers(0..20);
    stage.drain().succeeded();

    let both = format!("from: {{topics: ['${{IN}}', {more}]}}\nworkers: 2\nsteps: [{DEDUPE}]");
    stage.rewrite("", &both);
    stage.kafka.send(&more, (0..30).map(|number| Record::new("other", number.to_string())));
    stage.drain().succeeded().saying("state handed over");
    assert_eq!(sorted_outputs(&stage), Vec::from_iter(0..30));

    refused(&format!("steps: [{DEDUPE}]"), "Put `key: key` where");
    let earlier = "key: key, dedupe: {id: meta.offset * 2 + meta.partition, for: 1h, name: new}";
    let renumbered = format!("steps: [{earlier}, key: string(value), dedupe: {{id: value, for: 1h, name: 1}}]");
    refused(&renumbered.replace(", name: new", "").replace(", name: 1", ""), "`name: 1` on steps[3].dedupe");
    stage.kafka.send(&topic, (30..33).map(|number| Record::new("k", number.to_string()).in_partition(0)));
    refused(&renumbered, "halfway through");
    refused("", "halfway through");

    stage.rewrite("", &both);
    stage.drain().succeeded();
    stage.rewrite("", &renumbered);
    stage.send_numbers(0..40);
    stage.drain().succeeded();
    assert_eq!(sorted_outputs(&stage), Vec::from_iter(0..40));

    let file = std::fs::read_to_string(stage.project.path().join("topology.yaml")).unwrap();
    stage.project.write("topology.yaml", file.replace("\n  s:\n", "\n  renamed:\n"));
    stage.drain().exited_with(1).saying("give it `id: s`");
    stage.project.write("topology.yaml", file.replace("\n  s:\n", "\n  renamed:\n    id: s\n"));
    stage.send_numbers(0..41);
    stage.drain().succeeded();

    stage.kafka.delete_topic(&topic);
    wait_until("the loss is noticed", || {
        stage.drain().exited_with(1).stderr.contains("the repartition topic of stage")
    });
    stage.rewrite("", "");
    stage.send_numbers([0]);
    stage.drain().succeeded();
    assert_eq!(sorted_outputs(&stage), Vec::from_iter([0].into_iter().chain(0..41)));
}

#[test]
fn running_totals_do_not_move_to_another_part() {
    let (plain, keyed) =
        ("steps: [aggregate: {fields: {n: count()}}]", "steps: [key: key, aggregate: {fields: {n: count()}}]");
    for (before, after) in [(plain, keyed), (keyed, plain)] {
        let stage = Stage::simple(before);
        stage.send_numbers([1]);
        stage.drain().succeeded();
        stage.rewrite("", after);
        stage.drain().exited_with(1).saying("open windows").saying("give the stage a new `id`");
    }
}

#[test]
fn an_edited_record_keeps_its_schema_and_what_only_that_can_carry() {
    let (stage, registry) = (Stage::simple(""), Registry::shared());
    let [first, second] = [&["n"][..], &["m", "n"]]
        .map(|fields| registry.register(&format!("{}-value", stage.input), "AVRO", &longs(&stage.name, fields), &[]));
    let fields = r#"[{"name": "n", "type": "long"}, {"name": "u", "type": ["int", "long"]}]"#;
    let union = format!(r#"{{"type": "record", "name": "WithUnion", "fields": {fields}}}"#);
    let union = registry.register(&unique("union"), "AVRO", &union, &[]);
    let message =
        registry.register(&unique("proto"), "PROTOBUF", "syntax = \"proto3\"; message N { int32 n = 1; }", &[]);
    let steps = "steps: [set: {n: value.n + 1}, key: key, dedupe: {id: meta.offset, for: 1h}, set: {n: value.n * 2}]";
    for (format, records) in [
        // The last has 5 in its union's second branch.
        ("avro", vec![avro(first, &[1]), avro(second, &[7, 2]), avro(union, &[3, 1, 5])]),
        // Its schema does not know field 2.
        ("protobuf", vec![Record::new("k", framed(message, b"\0\x08\x01\x10\x02"))]),
    ] {
        configure(&stage, &registry.url, &format!("from: {{topic: '${{IN}}', format: {format}}}\n{steps}"));
        stage.send(records);
        stage.drain().succeeded();
    }
    let of_avro = values(vec![avro(first, &[4]), avro(second, &[7, 6]), avro(union, &[8, 1, 5])]);
    assert_eq!(values(stage.outputs()), [of_avro, vec![framed(message, b"\0\x08\x04\x10\x02")]].concat());
}
