//! `send`, `tail`, `topics`, `check --cluster` and `try --live`.

use serde_json::{Value, json};

use crate::support::{Kafka, Record, Stage};

fn lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn what_tail_prints_send_writes_again_without_loss() {
    let stage = Stage::simple("");
    let records = [
        Record::new("k", r#"{"id":9007199254740993,"price":4.50}"#).with_header("t", "1").with_header("t", "2"),
        Record::new(b"\xff", b"\xfe").with_header("n", b"\0\0\0\xff").with_null_header("a").with_header("b", ""),
        Record::keyless("oops"),
        Record::new("", "\"oops\""),
        Record::new("k", "null"),
        Record::new("k", ""),
        Record::tombstone("k"),
    ];
    stage.send(&records);
    let printed = stage.project.run(&format!("tail topology.yaml {} --all", stage.input)).succeeded().stdout;
    assert!(printed.contains(r#""key":"k","value":{"id":9007199254740993,"price":4.50}"#), "{printed}");
    assert_eq!(lines(&printed)[1]["headers"][0], json!({"name": "n", "value": "AAAA/w==", "valueEncoding": "base64"}));

    let copy = stage.kafka.topic("copy", 1);
    stage.project.run_with_stdin(&format!("send topology.yaml {copy} --records"), printed).succeeded();
    assert_eq!(stage.kafka.read_all(&copy), stage.kafka.read_all(&stage.input));
}

#[test]
fn send_takes_a_file_as_windows_saves_it_and_nothing_of_a_broken_one() {
    let stage = Stage::simple("");
    let send = format!("send topology.yaml {} values.json --key value.id", stage.input);
    stage.project.write("values.json", "{\"id\":1}\n\n{\"id\":\n{\"id\":3}\n");
    stage.project.run(&send).exited_with(1).saying("nothing was sent").saying("line 3");
    stage.project.write("values.json", "\u{feff}{\"id\":1}\r\n\r\n{\"id\":\"b\"}\r\n \r\n");
    stage.project.run(&send).succeeded();
    let records = stage.kafka.read_all(&stage.input);
    let written: Vec<_> = records.iter().map(|record| (record.key_text(), record.text())).collect();
    assert_eq!(written, [("1", r#"{"id":1}"#), ("b", r#"{"id":"b"}"#)]);
    stage.project.run("send topology.yaml nowhere values.json").exited_with(1).saying("nowhere does not exist");
}

#[test]
fn tail_and_try_live_find_the_newest_committed_records() {
    let stage = Stage::simple("steps:\n  - map: value * 10");
    stage.send_numbers(0..30);
    stage.kafka.transaction().send(&stage.input, vec![Record::keyless("-1"); 100]).abort();
    stage.kafka.read_all(&stage.input);
    let values = |line: &str| {
        Vec::from_iter(lines(&stage.project.run(line).succeeded().stdout).into_iter().map(|line| line["value"].clone()))
    };
    assert_eq!(values(&format!("tail topology.yaml {} -n 3", stage.input)), [27, 28, 29]);
    assert_eq!(values("try topology.yaml --live -n 2"), [280, 290]);
    assert_eq!(stage.kafka.partitions(&stage.output), 0);

    let following = stage.project.start(&format!("tail topology.yaml {} -n 1 --follow", stage.input));
    following.wait_for_log(r#""value":29"#, 1);
    stage.send_numbers([30]);
    following.wait_for_log(r#""value":30"#, 1);
}

#[test]
fn topics_are_planned_after_their_source_and_then_pass_the_check() {
    let stage = Stage::new(Kafka::shared(), 4, "");
    let text = std::fs::read_to_string(stage.project.path().join("topology.yaml")).unwrap();
    stage.project.write("topology.yaml", text + "topics:\n  ${OUT}: {config: {cleanup.policy: compact}}\n");
    let check = stage.project.run("check topology.yaml --cluster --json").exited_with(1);
    assert_eq!(lines(&check.stdout)[0]["findings"][0]["severity"], "error");

    let plan = &lines(&stage.project.run("topics plan topology.yaml --json").succeeded().stdout)[0];
    assert_eq!(plan["exists"], json!([stage.input]));
    let [control, output, letters] = [0, 1, 2].map(|at| &plan["create"][at]);
    assert_eq!((&control["partitions"], &control["config"]["cleanup.policy"]), (&json!(1), &json!("compact")));
    assert_eq!((&output["partitions"], &output["config"]["cleanup.policy"]), (&json!(4), &json!("compact")));
    assert_eq!((&letters["partitions"], &letters["config"]["retention.ms"]), (&json!(4), &json!("2592000000")));
    assert_eq!(stage.kafka.partitions(&stage.letters), 0);

    stage.project.run("topics apply topology.yaml").succeeded();
    assert_eq!(stage.kafka.partitions(&stage.letters), 4);
    let check = stage.project.run("check topology.yaml --cluster --json").succeeded();
    assert_eq!(lines(&check.stdout), [json!({"ok": true, "mistakes": [], "findings": []})]);
}
