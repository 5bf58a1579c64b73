//! Tables and the `lookup` step.

use std::fs;

use serde_json::{Value, json};

use crate::support::java::JavaProgram;
use crate::support::prometheus::Scraper;
use crate::support::{Admin, Fault, Gate, Project, Record, Registry, Service, Stage, framed, wait_until};

const COMPACT: [(&str, &str); 1] = [("cleanup.policy", "compact")];
/// Writes each input's value with its row.
const PAIR: &str = "steps: [lookup: {table: users, into: user, missing: null}, map: '[value, user]']";

/// A stage of one partition, and the topic of its table `users`, which has three. `more` ends the file.
fn stage(body: &str, formats: &str, more: &str) -> (Stage<'static>, String) {
    let stage = Stage::simple(body);
    let (table, path) = (format!("{}.users", stage.name), stage.project.path().join("topology.yaml"));
    stage.kafka.create_topic(&table, 3, &COMPACT);
    let file = fs::read_to_string(&path).unwrap();
    fs::write(path, format!("{file}{more}\ntables: {{users: {{topic: {table}, {formats}}}}}\n")).unwrap();
    (stage, table)
}

fn row(key: u32, value: u32) -> Record {
    Record::new(key.to_string(), value.to_string())
}

fn values(stage: &Stage<'_>) -> Value {
    stage.outputs().iter().map(Record::json).collect()
}

/// The rows that a running stage finds for these keys. `sent` counts all of its input.
fn look_up(stage: &Stage<'_>, keys: &[u32], sent: &mut u64) -> Value {
    stage.send_numbers(keys.iter().copied());
    *sent += keys.len() as u64;
    stage.progress().wait_until_settled(*sent);
    last_rows(stage, keys.len())
}

fn last_rows(stage: &Stage<'_>, count: usize) -> Value {
    stage.outputs().iter().rev().take(count).rev().map(|pair| pair.json()[1].take()).collect()
}

fn offsets_to_load(log: &str) -> u32 {
    let (_, rest) = log.split_once("offsets_left=").expect(log);
    rest.split_whitespace().next().unwrap().parse().unwrap()
}

#[test]
fn a_table_is_loaded_first_and_followed_then_and_only_what_is_committed_counts() {
    let (stage, table) = stage(PAIR, "", "admin: {listen: '127.0.0.1:0'}");
    let kafka = stage.kafka;
    kafka.send(&table, (0..5).map(|key| row(key, 10)).chain([row(1, 11), Record::tombstone("2")]));
    kafka.transaction().send(&table, [row(0, 666), row(2, 666), Record::tombstone("3")]).abort();
    // Its markers come before the next transaction's record, which is then all that waits.
    assert_eq!(kafka.read_all(&table).len(), 7);
    let open = kafka.transaction().send(&table, [row(4, 14)]);
    stage.send_numbers(0..6);

    let mut instance = stage.start("a");
    let (admin, scraper) = (Admin::of(&instance), Scraper::of(&instance));
    let waiting = [(r#"table_loaded{table="users"}"#, 0), (r#"table_lag_records{table="users"}"#, 1)];
    scraper.wait_for(&waiting);
    // It has joined its group, and keeps polling it.
    wait_until("readiness says why", || admin.get("/readyz", &[]).body.contains("is loading its tables"));
    scraper.wait_until("it has its partition", |it| it.values[r#"rebalances_total{change="assigned"}"#] > 0.0);
    assert_eq!((admin.get("/readyz", &[]).status, stage.progress().total()), (503, 0));

    open.commit();
    wait_until("all have settled", || stage.progress().total() == 6);
    assert_eq!(values(&stage), json!([[0, 10], [1, 11], [2, null], [3, 10], [4, 14], [5, null]]));
    scraper.wait_for(&waiting.map(|(series, value)| (series, 1 - value)));
    wait_until("it is ready", || admin.get("/readyz", &[]).status == 200);

    // Each of these rows, or its absence, is in the cache by now.
    kafka.transaction().send(&table, [row(0, 666), row(1, 666), row(5, 666)]).abort();
    kafka.send(&table, [row(0, 20), Record::tombstone("1"), row(5, 25)]);
    let mut sent = 6;
    wait_until("the changes are seen", || look_up(&stage, &[0, 1, 5], &mut sent) == json!([20, null, 25]));
    assert!(instance.terminate().success());
    assert!(!values(&stage).to_string().contains("666"));
}

#[test]
fn a_restart_reads_only_the_tail_unless_the_store_is_damaged_or_of_another_topic() {
    const ROWS: u32 = 5000;
    let (stage, table) = stage(PAIR, "", "");
    stage.kafka.send(&table, (0..ROWS).map(|key| row(key, key)));
    let mut instance = stage.start("a");
    instance.wait_for_log("task started", 1);
    assert_eq!(offsets_to_load(&instance.log()), ROWS);
    instance.kill9();
    // Looks three rows up in a new process.
    let restart = || {
        stage.send_numbers([1, 2, ROWS - 1]);
        let log = stage.drain_as("a").succeeded().stderr;
        (offsets_to_load(&log), last_rows(&stage, 3), log.contains("the local state is damaged"))
    };

    stage.kafka.send(&table, [row(1, 77), Record::tombstone("2")]);
    assert_eq!(restart(), (2, json!([77, null, ROWS - 1]), false));
    assert_eq!(restart(), (0, json!([77, null, ROWS - 1]), false));

    fs::write(stage.data_folder("a").join("0/state-0/@table.users/0/current"), "garbled").unwrap();
    assert_eq!(restart(), (ROWS + 2, json!([77, null, ROWS - 1]), true));

    // It is longer than the old one, so that only its id tells them apart.
    stage.kafka.delete_topic(&table);
    stage.kafka.create_topic(&table, 3, &COMPACT);
    stage.kafka.send(&table, (2..ROWS + 100).map(|key| row(key, 5)));
    assert_eq!(restart(), (ROWS + 98, json!([null, 5, 5]), false));
    assert_eq!(stage.outputs().len(), 12);
}

#[test]
fn a_running_worker_loads_again_when_its_position_is_lost_and_follows_a_new_partition() {
    let (stage, table) = stage(PAIR, "", "");
    let (kafka, send) = (stage.kafka, |key, partition| stage.kafka.send(&table, [row(key, 1).in_partition(partition)]));
    kafka.set_config(&table, &[("cleanup.policy", "compact,delete")]);
    send(1, 0);
    let mut instance = stage.start("a");
    instance.wait_for_log("task started", 1);

    // A fetch that is under way can bring the first of these, but not those that follow.
    instance.freeze();
    (2..9).for_each(|key| send(key, 0));
    kafka.delete_records(&table, 0, 7);
    instance.thaw();
    instance.wait_for_log("table loaded", 2);
    stage.send_numbers([1, 2, 7, 8]);
    wait_until("all have settled", || stage.progress().total() == 4);
    assert_eq!(values(&stage), json!([[1, null], [2, null], [7, null], [8, 1]]));

    kafka.add_partitions(&table, 4);
    send(9, 3);
    assert_eq!(look_up(&stage, &[9], &mut 4), json!([1]));
    assert!(instance.terminate().success());
}

#[test]
fn a_row_behind_an_open_transaction_is_waited_for_even_by_a_stop() {
    let service = Service::new(|_| 200);
    let call = format!("steps: [http: '{}/{{value}}', ", service.url());
    let (stage, table) = stage(&PAIR.replace("steps: [", &call), "", "admin: {listen: '127.0.0.1:0'}");
    stage.kafka.send(&table, [row(1, 10), row(4, 40)]);
    let mut instance = stage.start("a");
    instance.wait_for_log("task started", 1);

    let open = stage.kafka.transaction().send(&table, [row(3, 666).in_partition(0)]);
    stage.kafka.send(&table, [row(2, 20).in_partition(0)]);
    stage.send_numbers([1, 2, 3, 4]);
    wait_until("all have called, and the hit has settled", || {
        service.calls().len() == 4 && stage.progress().total() > 0
    });
    assert_eq!(values(&stage), json!([[1, 10]]));

    let admin = Admin::of(&instance);
    std::thread::scope(|scope| {
        let stopped = scope.spawn(|| instance.terminate().success());
        wait_until("it is stopping", || admin.get("/readyz", &[]).status == 503);
        open.abort();
        assert!(stopped.join().unwrap());
    });
    assert_eq!((values(&stage), service.calls().len()), (json!([[1, 10], [2, 20], [3, null], [4, 40]]), 4));
}

#[test]
fn the_documented_backlog_is_priced_as_of_its_time_from_a_topic_that_keeps_its_versions() {
    let page = include_str!("../../docs/guides/look-up-rows.md");
    let stage = Stage::simple("");
    let table = format!("{}.rates", stage.name);
    let example = page.split("```yaml\n").nth(2).unwrap().split("```").next().unwrap();
    let part = |from: &str, to: &str| example.split_once(from).unwrap().1.split_once(to).unwrap().0;
    let steps = format!("steps:\n{}", part("steps:\n", "    to:"));
    stage.rewrite("", &steps);
    let file = fs::read_to_string(stage.project.path().join("topology.yaml")).unwrap();
    let tables = part("tables:\n", "stages:").replace("fx.rates", &table);
    stage.project.write("topology.yaml", format!("{file}\ntables:\n{tables}"));
    stage.project.run("topics apply topology.yaml").succeeded();

    let rate = |day, rate| {
        let value = json!({"currency": "USD", "validFrom": format!("2026-01-{day}T00:00:00Z"), "perEuro": rate});
        Record::new("feed-1", value.to_string())
    };
    stage.kafka.send(&table, [rate(10, 1), rate(14, 3), rate(12, 2)]);
    let payment =
        |day| Record::keyless(json!({"currency": "USD", "at": format!("2026-01-{day}T09:00:00Z")}).to_string());
    for instance in ["a", "b"] {
        stage.send([11, 12, 15].map(payment));
        stage.drain_as(instance).succeeded();
    }
    assert_eq!(Value::from_iter(stage.outputs().iter().map(|it| it.json()["rate"].take())), json!([1, 2, 3, 1, 2, 3]));

    stage.kafka.set_config(&table, &[("cleanup.policy", "compact"), ("min.compaction.lag.ms", "0")]);
    stage.drain().exited_with(1).saying("that `as_of` needs");
}

#[test]
fn a_row_that_comes_after_its_records_is_found_by_a_retry() {
    let steps = PAIR.replace("null", "retry");
    // Each tier is a further chance, however slow the machine.
    let (stage, table) = stage(&format!("{steps}\non_error: {{retry: [500ms, 1s, 2s, 4s, 8s, 16s, 32s, 1m]}}"), "", "");
    stage.kafka.send(&table, [row(8, 80)]);
    stage.send([row(7, 1), row(7, 2), row(8, 3)]);
    let mut instance = stage.start("a");
    wait_until("all have been tried", || stage.progress().total() == 3);
    assert_eq!(values(&stage), json!([[3, 80]]));

    stage.kafka.send(&table, [row(7, 70)]);
    stage.progress().wait_until_settled(3);
    assert!(instance.terminate().success());
    assert_eq!((values(&stage), stage.dead_letters()), (json!([[3, 80], [1, 70], [2, 70]]), vec![]));
}

#[test]
fn a_missing_row_is_a_dead_letter_which_dry_runs_try_against_todays_table() {
    let (stage, table) = stage(&PAIR.replace(", missing: null", ""), "", "");
    stage.send_numbers([1, 2]);
    stage.drain().succeeded();
    let letters = stage.dead_letters();
    let said = ["x-exception-class", "x-step", "x-ex-message"].map(|name| letters[1].header(name).unwrap());
    assert_eq!((letters.len(), said), (2, ["invalid", "steps[0].lookup", "`users` has no row for the key"]));

    stage.project.run_with_stdin(&format!("send topology.yaml {table} --key 2"), "20").succeeded();
    let forecast = stage.project.run("dlt replay topology.yaml --dry-run --json").succeeded().stdout;
    assert!(forecast.contains(r#""pass":1,"#) && forecast.contains(r#""fail":1,"#), "{forecast}");
    let tried = stage.project.run("try topology.yaml --live").succeeded().stdout;
    assert!(tried.contains(r#""value":[2,20]"#) && tried.contains("has no row"), "{tried}");

    stage.kafka.set_config(&table, &[("cleanup.policy", "delete")]);
    let checked = stage.project.run("check topology.yaml --cluster").exited_with(1).stdout;
    assert!(checked.contains(&format!("error: {table} is a table, and is not compacted")), "{checked}");
    stage.drain().exited_with(1).saying("is not compacted");
}

#[test]
fn a_drain_lets_the_stage_that_writes_a_table_finish_first() {
    const ROWS: u32 = 2000;
    let writer = "  writer: {from: '${IN}', steps: [map: value + 1], to: '${IN}.users', commit: {max_records: 200}}";
    let stage = Stage::simple(PAIR);
    let file = fs::read_to_string(stage.project.path().join("topology.yaml")).unwrap();
    stage.project.write("topology.yaml", format!("{file}{writer}\ntables: {{users: '${{IN}}.users'}}\n"));
    stage.send_numbers(0..ROWS);
    stage.drain().succeeded();
    assert!(values(&stage) == Value::from_iter((0..ROWS).map(|key| json!([key, key + 1]))));
}

#[test]
fn avro_keys_and_rows_of_any_schema_are_found_and_loading_waits_for_the_registry() {
    let gate = Gate::new(Registry::shared());
    let steps = "steps: [lookup: {table: users, key: {shop: 1, id: value}, into: user, missing: null}, map: '[user]']";
    let more = format!("schema_registry: {}\nadmin: {{listen: '127.0.0.1:0'}}", gate.url);
    let (stage, table) = stage(steps, "format: avro, key_format: avro", &more);
    let register = |subject: &str, fields: &[&str]| {
        let fields = Value::from_iter(fields.iter().map(|name| json!({"name": name, "type": "long"})));
        let schema = json!({"type": "record", "name": stage.name.replace('-', "_"), "fields": fields});
        Registry::shared().register(&format!("{table}-{subject}"), "AVRO", &schema.to_string(), &[])
    };
    let (key, swapped) = (register("key", &["id", "shop"]), register("other", &["shop", "id"]));
    let (narrow, wide) = (register("value", &["n"]), register("wide", &["m", "n"]));
    // Avro doubles a small number.
    let records = [
        Record::new(framed(key, &[2, 2]), framed(narrow, &[10])),
        Record::new("no frame", framed(narrow, &[0])),
        Record::new(framed(key, &[4, 2]), framed(narrow, &[12])),
        Record::tombstone(framed(swapped, &[2, 4])),
        Record::new(framed(swapped, &[2, 6]), [14, 16]).with_header("__value_schema_id", framed(wide, &[])),
    ];
    stage.kafka.send(&table, records.map(|record| record.in_partition(1)));
    stage.send_numbers(1..4);

    gate.set(Fault::Down);
    let mut instance = stage.start("a");
    let scraper = Scraper::of(&instance);
    instance.wait_for_log("Records that need it wait", 1);
    scraper.wait_for(&[(r#"table_lag_records{table="users"}"#, 5)]);
    gate.set(Fault::None);
    wait_until("all have settled", || stage.progress().total() == 3);
    assert_eq!(values(&stage), json!([[{"n": 5}], [null], [{"m": 7, "n": 8}]]));
    scraper.wait_for(&[(r#"table_skipped_rows_total{table="users"}"#, 1)]);
    assert!(instance.terminate().success() && instance.log().contains("skipping a row whose key cannot be read"));
}

#[test]
fn the_documented_table_is_tried_checked_and_drawn() {
    let page = include_str!("../../docs/guides/look-up-rows.md");
    let block = |language| page.split(&format!("```{language}\n")).nth(1).unwrap().split("```").next().unwrap();
    let project = Project::offline(block("yaml"));
    project.write("customers.jsonl", block("jsonl"));
    let order = r#"{"orderId":"o-1","customerId":"c-1"}"#;
    let tried = |flags: &str| project.run_with_stdin(&format!("try topology.yaml {flags}"), order);
    let printed = tried("--table customers=customers.jsonl").succeeded().stdout;
    assert!(printed.contains(r#""customerId":"c-1","tier":"gold"}"#), "{printed}");
    assert!(tried("").succeeded().saying("the table `customers` is empty").stdout.contains("dead_letter"));
    tried("--table users=customers.jsonl").exited_with(2).saying("looks up no table `users`");
    project.write("keyless.jsonl", "{\"key\":\"a\",\"value\":1}\n{\"value\":1}");
    tried("--table customers=keyless.jsonl").exited_with(1).saying("keyless.jsonl, line 2").saying("it is null");

    assert!(project.run("check topology.yaml").succeeded().stdout.contains("looks up customers: crm.customers"));
    let drawn = project.run("graph topology.yaml").succeeded().stdout;
    assert!(drawn.contains(r#"n2(["crm.customers"])"#) && drawn.contains(r#"n2 -->|"lookup"| n1"#), "{drawn}");
}

#[test]
fn javas_numbers_are_found_and_java_reads_ours_from_behind_a_repartition() {
    let body = "from: {topic: '${IN}', key_format: int, format: long}
steps: [key: key - 2, state: {next: value}, lookup: {table: users, key: value, into: user}, map: user]
to: {topic: '${OUT}', format: double}";
    let (stage, table) = stage(body, "key_format: long, format: double", "");
    let (brokers, input) = (&stage.kafka.brokers, &stage.input);
    JavaProgram::start("onceflow.numbers.Main", &[brokers, &table]).stop();
    let records = r#"{"key":1,"value":7} {"key":3,"value":-9007199254740993} {"key":5,"value":8}"#;
    stage.project.run_with_stdin(&format!("send topology.yaml {input} --records"), records).succeeded();
    stage.project.run_with_stdin(&format!("send topology.yaml {input} --key 9"), "7").succeeded();
    stage.send([Record::new("7", 7i64.to_be_bytes())]);
    stage.drain();
    JavaProgram::start("onceflow.numbers.Main", &[brokers, &stage.output, "-1=2.5", "1=-0.1", "7=2.5"]).stop();

    let shown = |line: &str| stage.project.run(line).succeeded().stdout;
    assert!(shown(&format!("tail topology.yaml {}", stage.output)).contains(r#""key":-1,"value":2.5"#));
    assert!(shown("dlt export topology.yaml").contains(r#""value":8"#));
    assert!(shown("dlt export topology.yaml").contains("an `int` has 4 bytes, and it has 1"));
    let report: Value = serde_json::from_str(&shown("status topology.yaml --key 5 --json")).unwrap();
    assert!(report.to_string().contains(&format!(r#""belongsIn":{{"{input}":0}}"#)), "{report}");
}
