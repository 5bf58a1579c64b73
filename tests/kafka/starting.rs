//! `init`, `graph` and `completions`.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Kafka, Project};

const PAYMENTS: &str = include_str!("../../examples/payments.yaml");

fn empty(project: Project) -> Project {
    fs::remove_file(project.path().join("topology.yaml")).unwrap();
    project
}

#[test]
fn the_commands_that_init_prints_work() {
    // The starter's topics are not this test's alone, unless they are renamed.
    let own = |text: &str| text.replace(" orders", " starter-orders").replace("starter-orders.jsonl", "orders.jsonl");
    let project = empty(Project::new(Kafka::shared(), ""));
    let advice = project.run("init").succeeded().stdout;
    for file in ["topology.yaml", "topology.test.yaml"] {
        project.write(file, own(&fs::read_to_string(project.path().join(file)).unwrap()));
    }
    let commands = advice.lines().filter_map(|line| line.strip_prefix("  onceflow "));
    let printed = Vec::from_iter(commands.map(|command| project.run(&own(command)).succeeded().stdout));
    let [_, tested, tried, .., tailed] = &printed[..] else { panic!("{advice}") };
    assert!(tested.ends_with("\n3 passed, 0 failed\n"), "{tested}");
    let outcomes = tried.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["outcome"].take());
    assert_eq!(Vec::from_iter(outcomes), ["delivered", "filtered", "dead_letter"]);
    assert_eq!(
        serde_json::from_str::<Value>(tailed).unwrap()["value"],
        json!({"orderId": "ord-1", "totalCents": 3800})
    );
}

#[test]
fn init_makes_its_folder_and_overwrites_nothing() {
    let project = empty(Project::offline(""));
    project.run("init new/shop").succeeded();
    project.run("test new/shop/topology.yaml").succeeded();

    let mine = project.write("orders.jsonl", "mine");
    project.run("init").exited_with(1).saying("orders.jsonl exists already");
    assert_eq!(fs::read_to_string(mine).unwrap(), "mine");
    assert!(!project.path().join("topology.yaml").exists());
    project.run("init orders.jsonl").exited_with(1).saying("cannot make the folder orders.jsonl");
}

#[test]
fn the_graph_has_every_way_that_a_record_can_go_and_no_secret() {
    let url = "https://ann:sesame@pay.example:8443/sesame";
    let project = Project::offline(&PAYMENTS.replace("[2s, 10s, 1m]", "[2s]")).with_env("PAYMENTS_URL", url);
    let printed = project.run("graph topology.yaml --json").succeeded().stdout;
    assert!(!printed.contains("sesame") && !printed.contains("ann"), "{printed}");
    let graph: Value = serde_json::from_str(&printed).unwrap();
    let named = |id: &Value| {
        let node = graph["nodes"].as_array().unwrap().iter().find(|node| node["id"] == *id).unwrap();
        format!("{} {}", node["kind"], node["label"])
    };
    let edges = graph["edges"].as_array().unwrap().iter();
    let edges = edges.map(|edge| format!("{} -{}> {}", named(&edge["from"]), edge["kind"], named(&edge["to"])));
    let expected = [
        "topic orders -read> stage paid",
        "stage paid -write> topic orders.paid",
        "stage paid -deadLetter> deadLetters orders.DLT",
        "topic orders.paid -read> stage charge",
        "stage charge -call> service pay.example:8443",
        "stage charge -write> topic orders.charged",
        "stage charge -retry> retry orders.paid.shop.charge.retry.1",
        "retry orders.paid.shop.charge.retry.1 -read> stage charge",
        "stage charge -deadLetter> deadLetters orders.paid.DLT",
        "stage charge -compensate> topic orders.cancel",
    ];
    assert_eq!(Vec::from_iter(edges.map(|edge| edge.replace('"', ""))), expected);
    assert_eq!(graph["nodes"].as_array().unwrap().len(), 10);

    let one = project.run("graph topology.yaml --stage paid").succeeded().stdout;
    assert!(one.contains("orders.paid") && !one.contains("charge"), "{one}");
}

#[test]
fn names_stay_text_in_a_drawing() {
    let project = Project::offline(
        r#"name: t
stages:
  end:
    from: __in__
    steps:
      - http:
          url: '${file:"]<b>\N}/x'
    to: end
"#,
    );
    let mermaid = r##"flowchart LR
  n0(["#95;#95;in#95;#95;"])
  n1["end"]
  n2{{"#36;#123;file#58;#34;#93;#60;b#62;#92;N#125;"}}
  n3(["end"])
  n4[("#95;#95;in#95;#95;.DLT")]
  n0 --> n1
  n1 -->|"GET"| n2
  n1 --> n3
  n1 -.-> n4
"##;
    assert_eq!(project.run("graph topology.yaml").succeeded().stdout, mermaid);

    let file = project.write("graph.dot", project.run("graph topology.yaml --format DOT").succeeded().stdout);
    let drawn = Command::new("dot").arg("-Tjson").arg(file).output().expect("Graphviz is installed by scripts/test");
    let drawn: Value = serde_json::from_slice(&drawn.stdout).unwrap();
    let strokes = drawn["objects"].as_array().unwrap().iter().flat_map(|node| node["_ldraw_"].as_array().unwrap());
    let texts = Vec::from_iter(strokes.filter_map(|stroke| stroke["text"].as_str()));
    assert_eq!(texts, ["__in__", "end", r#"${file:"]<b>\N}"#, "end", "__in__.DLT"]);
}

#[test]
fn bash_completes_commands_and_flags() {
    let project = Project::offline("");
    let script = project.write("completions.bash", project.run("completions bash").succeeded().stdout);
    let complete = r#"source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
        _onceflow onceflow "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[@]}""#;
    for (typed, offered) in [("onceflow gra", "graph\n"), ("onceflow run --dra", "--drain\n")] {
        let bash = Command::new("bash").args(["-c", complete]).arg(&script).args(typed.split(' ')).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&bash.stdout), offered, "{bash:?}");
    }
    project.run("completions csh").exited_with(2).saying("zsh");
}
