//! Each file of `examples/nexmark` through `try`, against a batch computation.

use std::collections::HashMap;
use std::fs;

use nexmark::config::NexmarkConfig;
use serde_json::value::RawValue;

use crate::support::nexmark::{Compare, EXAMPLES, Events, QUERIES, Query, Tally, Topic, midnight_ms};
use crate::support::{Project, Record};

const TRY: &str = "try topology.yaml --records";
/// Only the side input is longer, and no bid needs its later rows.
const MOST_RECORDS: usize = 300;

#[test]
fn every_example_equals_a_batch_computation() {
    // There are 25 s around midnight. Bids go to few auctions, so that the windows and the ranks fill.
    let config = NexmarkConfig {
        base_time: midnight_ms(1) - 14_000,
        first_rate: 12,
        next_rate: 12,
        in_flight_auctions: 10,
        num_categories: 2,
        us_states: vec!["or".to_owned(), "wa".to_owned()],
        first_auction_id: 120,
        ..NexmarkConfig::default()
    };
    let events = Events::generate(&config, 300);
    QUERIES.iter().for_each(|query| assert_equals_batch(query, &events));
    assert_eq!(fs::read_dir(EXAMPLES).unwrap().count(), QUERIES.len() + 1, "a file besides common.yaml has no query");
}

#[test]
fn the_examples_that_tell_the_time_are_right_all_day() {
    // An event comes every ten minutes.
    let slow = NexmarkConfig { first_rate: 1, next_rate: 1, us_per_unit: 600_000_000, ..NexmarkConfig::default() };
    let events = Events::generate(&NexmarkConfig { base_time: midnight_ms(2), ..slow }, 150);
    let queries = QUERIES.iter().filter(|query| ["q14", "q16"].contains(&query.name));
    queries.for_each(|query| assert_equals_batch(query, &events));
}

#[test]
fn a_tally_shows_a_lost_repeated_changed_or_reordered_result() {
    let differs = |compare, found: &'static [&'static str]| {
        let [expected, found] = [&["a", "b", "c"], found].map(|values| {
            let mut tally = Tally::new(compare);
            values.iter().for_each(|value| tally.add("key", value));
            tally
        });
        std::panic::catch_unwind(|| found.assert_equals(&expected, "it")).is_err()
    };
    for compare in [Compare::InOrder, Compare::InAnyOrder, Compare::Latest] {
        assert!(!differs(compare, &["a", "b", "c"]));
        assert!(differs(compare, &["a", "c"]) && differs(compare, &["a", "a", "b", "c"]));
        assert!(differs(compare, &["a", "b", "d"]));
        assert_eq!(differs(compare, &["b", "a", "c"]), compare == Compare::InOrder);
    }
}

fn assert_equals_batch(query: &Query, events: &Events) {
    let file = fs::read_to_string(format!("{EXAMPLES}/{}.yaml", query.name)).unwrap();
    let (project, mut command) = (Project::offline(&file), format!("{TRY} --stage {}", query.name));
    project.write("common.yaml", fs::read(format!("{EXAMPLES}/common.yaml")).unwrap());
    let lines = |topic| String::from_iter(events.records(topic).take(MOST_RECORDS).map(|record| line(topic, &record)));
    let (mut streams, mut table) = (query.topics, file.contains("table: labels").then_some(Topic::Labels));
    if let [Topic::Bids, Topic::Auctions] = streams {
        (streams, table) = (&[Topic::Bids], Some(Topic::Auctions));
    }
    if let Some(table) = table {
        project.write("rows.jsonl", lines(table));
        command += &format!(" --table {}=rows.jsonl", table.name());
    }
    let mut results = written(&project, &command, String::from_iter(streams.iter().copied().map(lines)));
    if file.contains("  report:") {
        let input = results.iter().map(|[key, value]| format!("{{\"key\":{key},\"value\":{value}}}\n"));
        results = written(&project, &format!("{TRY} --stage report"), input.collect());
    }
    let mut found = Tally::new(query.compare);
    results.iter().for_each(|[key, value]| found.add(&serde_json::from_str::<String>(key).unwrap(), value));
    assert!(found.count() > 0, "{} has no result", query.name);
    found.assert_equals(&query.expected(events), query.name);
}

/// The keys and the values that a stage writes, as JSON.
fn written(project: &Project, command: &str, input: String) -> Vec<[String; 2]> {
    let printed = project.run_with_stdin(command, input).succeeded().stdout;
    let lines = printed.lines().map(|line| serde_json::from_str::<HashMap<&str, &RawValue>>(line).unwrap());
    let sound = lines.inspect(|line| assert_eq!(line["error"].get(), "null", "{command}"));
    let results = sound.filter(|line| line["topic"].get() != "null");
    results.map(|line| ["key", "value"].map(|name| line[name].get().to_owned())).collect()
}

/// A record as `tail` prints it, in one of three partitions.
fn line(topic: Topic, record: &Record) -> String {
    let (key, value) = (record.key_text(), record.text());
    let Some(timestamp) = record.timestamp else { return format!("{{\"key\":\"{key}\",\"value\":\"{value}\"}}\n") };
    let (topic, partition) = (topic.name(), key.parse::<u32>().unwrap() % 3);
    format!(
        "{{\"topic\":\"nexmark.{topic}\",\"partition\":{partition},\"timestamp\":{timestamp},\"key\":\"{key}\",\
         \"value\":{value}}}\n"
    )
}
