//! Every example in the README and the docs. Those of `expressions.md` are run beside the evaluator.

use std::fs;
use std::path::Path;

use serde_json::Value;
use serde_json::value::RawValue;

use crate::support::{Kafka, Project};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn read(path: &str) -> String {
    fs::read_to_string(Path::new(ROOT).join(path)).unwrap()
}

fn blocks(page: &str, language: &str) -> Vec<String> {
    read(page)
        .split(&format!("```{language}\n"))
        .skip(1)
        .map(|rest| rest.split("```").next().unwrap().to_owned())
        .collect()
}

fn pages() -> Vec<String> {
    let docs = fs::read_dir(Path::new(ROOT).join("docs")).unwrap();
    docs.map(|entry| format!("docs/{}", entry.unwrap().file_name().display())).chain(["README.md".to_owned()]).collect()
}

fn with_examples(project: Project) -> Project {
    std::os::unix::fs::symlink(Path::new(ROOT).join("examples"), project.path().join("examples")).unwrap();
    project
}

/// An example is a whole file, some of its sections, some of a stage's keys, or steps.
fn completed(example: &str) -> String {
    const FILE: &str = "name: example\nstages:\n  s:\n    from: in\n    to: out\n";
    let indented = || example.lines().map(|line| format!("    {line}\n")).collect::<String>();
    match example.split([':', ' ']).next().unwrap() {
        "name" => example.to_owned(),
        "kafka" => format!("{FILE}{example}"),
        "-" => format!("{FILE}    steps:\n{}", indented()),
        _ => format!("{FILE}{}", indented()),
    }
}

#[test]
fn every_topology_example_is_valid_and_writes_what_it_says() {
    let examples: Vec<_> = pages().iter().flat_map(|page| blocks(page, "yaml")).collect();
    assert!(examples.len() >= 9);
    for example in examples {
        let project = with_examples(Project::offline(&completed(&example))).with_env("KAFKA_PASSWORD", "open-sesame");
        project.run("check topology.yaml").succeeded();
        let noted = |mark| Vec::from_iter(example.lines().filter_map(|line| Some(line.strip_prefix(mark)?.trim())));
        if example.starts_with('-') {
            let printed = project.run_with_stdin("try topology.yaml", noted("# in:").join("\n")).succeeded().stdout;
            let lines = printed
                .lines()
                .map(|line| serde_json::from_str::<std::collections::HashMap<&str, &RawValue>>(line).unwrap());
            let values: Vec<_> = lines
                .inspect(|line| assert_eq!(line["outcome"].get(), "\"delivered\""))
                .map(|line| line["value"].get())
                .collect();
            assert!(!values.is_empty() && values == noted("# out:"), "{example}\n{printed}");
        }
    }
}

#[test]
fn the_readme_works_as_written() {
    let shop = read("examples/shop.yaml");
    assert!(shop.ends_with(&blocks("README.md", "yaml")[0]));
    let project = with_examples(Project::new(Kafka::shared(), ""));
    let commands = blocks("README.md", "sh").concat();
    let printed = commands.lines().map(|line| project.run(line.strip_prefix("onceflow ").unwrap()).succeeded().stdout);
    let last: Value = serde_json::from_str(printed.collect::<Vec<_>>().last().unwrap()).unwrap();
    assert_eq!(last["value"], serde_json::json!({"orderId": "ord-1", "country": "FR", "totalCents": 3800}));
}

#[test]
fn the_example_record_can_be_tried() {
    let project = Project::offline(&read("examples/shop.yaml"));
    let printed =
        project.run_with_stdin("try topology.yaml --records", &blocks("docs/commands.md", "json")[0]).succeeded();
    assert!(printed.stdout.starts_with(r#"{"outcome":"filtered","topic":null,"key":"c-1""#), "{}", printed.stdout);
}

#[test]
fn the_file_map_names_every_module() {
    let map = read("docs/architecture.md");
    for entry in fs::read_dir(Path::new(ROOT).join("src")).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        assert!(map.contains(&format!("`{name}`")) || ["lib.rs", "main.rs"].contains(&name.as_str()), "{name}");
    }
}

#[test]
fn the_schema_example_converts_an_order_with_no_registry() {
    let project = with_examples(Project::offline(&blocks("docs/schemas.md", "yaml")[0]));
    let printed = project.run("try topology.yaml examples/orders.jsonl").succeeded().stdout;
    assert!(printed.contains(r#""value":{"order_id":"ord-1","total_cents":3800}"#), "{printed}");
}
