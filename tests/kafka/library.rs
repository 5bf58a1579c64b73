//! Steps in Rust, through the binary of `examples/steps`, on real Kafka.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::{fs, thread};

use serde_json::json;

use crate::support::prometheus::Scraper;
use crate::support::{Kafka, Record, Stage, wait_until};

const KEYS: u64 = 41;
const LIMIT: u64 = 150;
const FAULTS: [&str; 3] = ["fault", "stateful-fault", "async-fault"];

fn stage(partitions: i32, body: &str) -> Stage<'static> {
    let stage = Stage::new(Kafka::shared(), partitions, body);
    Stage { project: stage.project.with_steps(), ..stage }
}

fn cents(item: u64) -> u64 {
    item % 13
}

fn fault(item: u64) -> Option<&'static str> {
    [(7, "invalid"), (8, "panic"), (9, "transient")].iter().find(|(rest, _)| item % 97 == *rest).map(|(_, it)| *it)
}

fn order(item: u64) -> Record {
    let record = Record::new(format!("c-{}", item % KEYS), json!({"item": item, "cents": cents(item)}).to_string());
    fault(item).into_iter().fold(record, |record, fault| record.with_header("fault", fault))
}

/// `steps` come after a budget and a step that fails some records, whose spending must then not count.
fn counts_exactly_through_kills(steps: &str, batch: u64) {
    let stage = stage(
        2,
        &format!(
            "steps: [{{use: {{name: budget, with: {{limit_cents: {LIMIT}}}}}}}, {{use: fault}}, {steps}]
on_error: {{attempts: 2, backoff: 1ms, retry: 20ms, breaker: off}}
commit: {{max_records: 20}}"
        ),
    );
    let (progress, count) = (stage.progress(), 4 * batch);
    for round in 0..4 {
        stage.send((round * batch..(round + 1) * batch).map(order));
        let mut instance = stage.start("a");
        wait_until("it is at work on these", || progress.total() > round * batch);
        instance.kill9();
        if round == 1 {
            fs::remove_dir_all(stage.data_folder("a")).unwrap();
        }
    }
    fs::remove_dir_all(stage.data_folder("a")).unwrap();
    stage.drain_as("a").succeeded().saying("restoring state");

    let (mut accounts, mut outputs, mut letters) = (BTreeMap::new(), BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for item in 0..count {
        let (spent, declined) = accounts.entry(item % KEYS).or_insert((0, 0));
        if *spent + cents(item) > LIMIT {
            *declined += 1;
        } else if fault(item).is_some() {
            letters.push(item);
        } else {
            *spent += cents(item);
            outputs.entry(item % KEYS).or_default().push((item, json!({"spent": spent, "declined": declined})));
        }
    }
    assert!(!letters.is_empty() && accounts.values().all(|(_, declined)| *declined > 0));
    let item_of = |record: &Record| record.json()["item"].as_u64().unwrap();
    let mut found = BTreeMap::<_, Vec<_>>::new();
    for output in stage.outputs() {
        found.entry(item_of(&output) % KEYS).or_default().push((item_of(&output), output.json()["account"].take()));
    }
    assert_eq!(found, outputs);
    let mut found = Vec::from_iter(stage.dead_letters().iter().map(item_of));
    found.sort();
    assert_eq!(found, letters);
}

#[test]
fn state_counts_each_record_once_through_kills_and_a_lost_data_directory() {
    counts_exactly_through_kills("", 400);
}

#[test]
fn state_before_an_async_step_counts_once_though_its_calls_repeat() {
    let (listener, seen) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(Mutex::new(BTreeSet::new())));
    let (address, calls) = (listener.local_addr().unwrap(), Arc::clone(&seen));
    // The warehouse is busy at the first call for every tenth item.
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let mut line = String::new();
            _ = BufReader::new(&stream).read_line(&mut line);
            let ["RESERVE", item, key] = Vec::from_iter(line.split_whitespace())[..] else { continue };
            let is_busy = calls.lock().unwrap().insert((item.to_owned(), key.to_owned())) && item.ends_with('0');
            _ = stream.write_all(if is_busy { b"BUSY\n" } else { b"OK A7\n" });
        }
    });
    counts_exactly_through_kills(
        &format!("{{use: {{name: reserve, with: {{address: '{address}'}}, timeout: 3m}}}}"),
        400,
    );
    let seen = seen.lock().unwrap();
    let (items, keys): (BTreeSet<_>, BTreeSet<_>) = seen.iter().cloned().unzip();
    assert!(seen.len() > 500 && items.len() == seen.len() && keys.len() == seen.len(), "an item has one key, its own");
}

#[test]
fn a_panic_is_one_dead_letter_that_leaves_no_output_no_state_and_no_payload() {
    let steps = FAULTS
        .map(|name| format!("{{headers: {{fault: 'value.at == \"{name}\" ? \"panic\" : null'}}}}, {{use: {name}}}"));
    let stage = stage(
        1,
        &format!(
            "steps: [{{use: {{name: budget, with: {{limit_cents: 99}}}}}}, {{emit: {{topic: '${{OUT}}', value: 0}}}}, {}]",
            steps.join(", ")
        ),
    );
    let at = |name: &str, note: &str| Record::new("ann", format!(r#"{{"at":"{name}","cents":1,"note":"{note}"}}"#));
    stage.send([at("", "first")].into_iter().chain(FAULTS.map(|name| at(name, "private"))).chain([at("", "last")]));
    let log = stage.drain().succeeded().saying("examples/steps/faults.rs:").stderr;
    assert!(log.matches("a step panicked").count() >= 3 && !log.contains("private"), "{log}");

    let letters = stage.dead_letters();
    let told =
        letters.iter().map(|it| ["x-step", "x-exception-class", "x-ex-message"].map(|name| it.header(name).unwrap()));
    let expected = ["steps[3].use", "steps[5].use", "steps[7].use"].map(|step| [step, "invalid", "the step panicked"]);
    assert_eq!(Vec::from_iter(told), expected);
    let outputs = stage.outputs();
    let [_, first, _, last] = &outputs[..] else { panic!("{outputs:?}") };
    assert_eq!((last.header("before"), &last.json()["account"]["spent"]), (Some(first.text()), &json!(2)));
}

#[test]
fn each_class_of_error_means_the_same_in_each_kind_of_step() {
    let rehearse = |name: &str| {
        let stage = stage(
            1,
            &format!(
                "steps: [{{use: {{name: {name}, with: {{until: mended}}}}}}]\non_error: {{attempts: 2, backoff: 1ms, retry: 10ms}}"
            ),
        );
        stage.set_admin("{listen: '127.0.0.1:0'}");
        let failing = |fault: &str| Record::new(fault, "1").with_header("fault", fault);
        stage.send([failing("invalid"), failing("transient"), Record::new("sound", "2")]);
        let (mut instance, progress) = (stage.start("a"), stage.progress());
        progress.wait_until_settled(3);
        let letters = stage.dead_letters();
        let told = letters
            .iter()
            .map(|it| ["x-exception-class", "x-attempt", "x-ex-message"].map(|name| it.header(name).unwrap()));
        assert_eq!(
            Vec::from_iter(told),
            [["invalid", "1", "a rehearsed fault"], ["transient", "4", "a rehearsed fault"]]
        );

        stage.send([failing("outage"), Record::new("later", "3")]);
        let scraper = Scraper::of(&instance);
        let probes = r#"call_duration_seconds_count{step="steps[0].use",result="outage"}"#;
        scraper.wait_until("more probes than a delivery has attempts", |it| it.values.get(probes) >= Some(&3.0));
        assert_eq!(progress.total(), 3);
        stage.project.write("mended", "");
        progress.wait_until_settled(5);
        instance.wait_for_log("breaker closed", 1);
        scraper.wait_for(&[(r#"errors_total{class="transient",step="steps[0].use"}"#, 2)]);
        assert!(instance.terminate().success());
        assert_eq!((stage.output_numbers(), stage.dead_letters().len()), (vec![2, 1, 3], 2));
    };
    thread::scope(|scope| _ = FAULTS.map(|name| scope.spawn(move || rehearse(name))));
}

#[test]
fn an_async_step_that_hangs_times_out() {
    let stage = stage(1, "steps: [{use: {name: async-fault, timeout: 20ms}}]\non_error: {attempts: 1, breaker: off}");
    stage.send([Record::new("ann", "1").with_header("fault", "hang")]);
    stage.drain().succeeded();
    let letters = stage.dead_letters();
    let told = ["x-exception-class", "x-ex-message"].map(|name| letters[0].header(name).unwrap());
    assert_eq!(told, ["transient", "timed out after 20ms"]);
}

#[test]
fn a_reset_does_not_go_back_over_records_that_the_state_holds() {
    let stage = stage(1, "steps: [{use: {name: budget, with: {limit_cents: 99}}}]");
    stage.send([Record::new("k", r#"{"cents":5}"#)]);
    stage.drain().succeeded();
    stage.reset("--to earliest").exited_with(1).saying("steps[0].use").saying("count twice");
    assert_eq!(stage.committed(), [Some(1)]);
}

#[test]
fn the_stored_state_keeps_its_format() {
    let stage = stage(1, "steps: [{use: stateful-fault}]");
    for value in [r#"{"n": 1}"#, r#"{"n": 1}"#, "null"] {
        stage.send([Record::new("ann", value)]);
        stage.drain_as("a").succeeded();
    }
    let shown = |bytes: Option<Vec<u8>>| bytes.map_or("-".to_owned(), hex::encode);
    let changes = stage.kafka.read_all(&stage.changelog()).into_iter();
    let lines: String = changes.map(|change| format!("{}\t{}\n", shown(change.key), shown(change.value))).collect();
    assert_eq!(lines, include_str!("../golden/step-state-v1.tsv"));
}
