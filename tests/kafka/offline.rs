//! What works with no broker.

use std::net::TcpListener;

use serde_json::{Value, json};

use crate::support::Project;

const SHOP: &str = "name: shop
kafka:
  brokers: ${KAFKA_BROKERS}
stages:
  paid:
    from: orders
    steps:
      - filter: value.paid
      - map:
          id: value.id
    to: orders.paid
";

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn try_prints_a_line_for_each_outcome_with_no_kafka_and_no_java() {
    let project = Project::offline(SHOP).with_env("PATH", "");
    let input = "{\"paid\":true,\"id\":9007199254740993}\n{\"paid\":false}\noops\n";
    let printed = project.run_with_stdin("try topology.yaml", input).succeeded().stdout;
    let lines: Vec<Value> = printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let delivered = json!({"outcome": "delivered", "topic": "orders.paid", "key": null, "value": {"id": 9007199254740993u64}, "error": null});
    assert_eq!((lines.len(), &lines[0], &lines[1]["outcome"]), (3, &delivered, &json!("filtered")));
    assert_eq!([&lines[2]["outcome"], &lines[2]["topic"], &lines[2]["value"]], ["dead_letter", "orders.DLT", "oops"]);
    assert_eq!(lines[2]["error"]["step"], "from");
}

#[test]
fn files_give_the_same_result_however_they_were_saved() {
    let clean = "{\"paid\":true,\"id\":\"é\"}\n{\"paid\":true,\"id\":2}\n";
    let project = Project::offline(SHOP);
    let expected = project.run_with_stdin("try topology.yaml", clean).succeeded().stdout;
    assert_eq!(expected.matches("delivered").count(), 2);

    let saved = |text: &str| {
        let windows = format!("\u{feff}\r\n{}", text.replace('\n', "\r\n \r\n"));
        [windows.into_bytes(), utf16(text), text.trim_end().into()]
    };
    let array = "[\n  {\n    \"paid\": true,\n    \"id\": \"é\"\n  },\n  {\"paid\": true, \"id\": 2}\n]\n";
    for input in saved(clean).into_iter().chain(saved(array)) {
        project.write("input.json", input);
        assert_eq!(project.run("try topology.yaml input.json").succeeded().stdout, expected);
    }
    for topology in saved(SHOP).into_iter().chain(saved(&SHOP.replace("from:", "From:").replace("filter:", "FILTER:")))
    {
        project.write("topology.yaml", topology);
        assert_eq!(project.run_with_stdin("try topology.yaml", clean).succeeded().stdout, expected);
    }
}

#[test]
fn a_bad_topology_exits_2_before_connecting() {
    let broker = TcpListener::bind("127.0.0.1:0").unwrap();
    let broken = SHOP.replace("value.paid", "valu.paid").replace("to:", "too:");
    let project = Project::offline(&broken).with_env("KAFKA_BROKERS", &broker.local_addr().unwrap().to_string());
    let run =
        project.run("run topology.yaml").exited_with(2).saying("topology.yaml:8:17").saying("- filter: valu.paid");
    run.saying("did you mean `value`?").saying("did you mean `to`?");
    broker.set_nonblocking(true).unwrap();
    assert!(broker.accept().is_err());

    let report: Value = serde_json::from_str(&project.run("check topology.yaml --json").exited_with(2).stdout).unwrap();
    assert_eq!([&report["mistakes"][1]["line"], &report["mistakes"][1]["column"]], [11, 5]);
    project.run("check missing.yaml").exited_with(2).saying("cannot read missing.yaml");
}

#[test]
fn a_stage_is_chosen_only_among_several() {
    let project = Project::offline(&format!("{SHOP}  copy:\n    from: orders.paid\n    to: archive\n"));
    project.run("try topology.yaml").exited_with(2).saying("`paid`, `copy`");
    project.run("try topology.yaml --stage cpy").exited_with(2).saying("no stage `cpy`");
    assert!(project.run_with_stdin("try topology.yaml --stage copy", "1").succeeded().stdout.contains("archive"));
}

#[test]
fn the_schema_in_the_repository_is_the_one_printed() {
    let printed = Project::offline("").run("schema").succeeded().stdout;
    assert!(
        printed == include_str!("../../schemas/topology.schema.json"),
        "run `onceflow schema > schemas/topology.schema.json`"
    );
}

#[test]
fn no_conversion_between_schemas_changes_what_a_value_means() {
    let project = Project::offline("");
    let convert = |from: Value, to: (&str, String), input: &str| {
        let record = |of| json!({"type": "record", "name": "R", "fields": [{"name": "v", "type": of}]}).to_string();
        project.write("in.avsc", record(from));
        project.write("out", if to.0 == "avro" { record(to.1.parse().unwrap()) } else { to.1 });
        let stage = format!(
            "from: {{topic: a, format: avro, schema: in.avsc}}, to: {{topic: b, format: {}, schema: out}}",
            to.0
        );
        project.write("topology.yaml", format!("name: t\nstages: {{s: {{{stage}}}}}"));
        let printed = project.run_with_stdin("try topology.yaml", format!("{{\"v\":{input}}}")).succeeded().stdout;
        serde_json::from_str::<Value>(&printed).unwrap()
    };
    let time = |unit: &str| json!({"type": "long", "logicalType": format!("timestamp-{unit}")});
    let year_10000 = "253402300800000";
    assert_eq!(convert(time("millis"), ("avro", time("micros").to_string()), year_10000)["outcome"], "dead_letter");
    let kept = convert(time("millis"), ("avro", time("millis").to_string()), year_10000);
    assert_eq!([&kept["outcome"], &kept["value"]["v"]], ["delivered", "253402300800000 timestamp-millis"]);

    for bytes in
        [("avro", "\"bytes\"".to_owned()), ("protobuf", "syntax = 'proto3'; message R { bytes v = 1; }".to_owned())]
    {
        let line = convert(json!("string"), bytes, "\"ORD12345\"");
        assert!(line["error"]["message"].as_str().unwrap().contains("bytes()"), "{line}");
    }
}
