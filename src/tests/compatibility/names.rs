//! The names that a topology's own are turned into, in Kafka and in PostgreSQL.

use super::{golden, plan};
use crate::ops::topics;
use crate::steps::postgres;
use crate::stored::claim::Claim;

const TOPOLOGY: &str = "name: shop
databases: {main: 'postgres://shop@db/shop'}
stages:
  charge:
    from: {topics: [orders, refunds]}
    steps: [dedupe: {id: key, for: 1h}, postgres: {statements: SELECT 1, once: true}]
    to: charged
    on_error: {retry: [10s, 1m]}
  relay:
    from: {outbox: {table: outbox}}";

#[test]
fn derived_names_are_those_of_the_golden_file() {
    let (plan, mut lines) = (plan(TOPOLOGY), Vec::new());
    let (first_parts, later): (Vec<_>, Vec<_>) = plan.stages().partition(|stage| stage.part == 0);
    let is_later = |topic: &str| later.iter().any(|part| part.id == topic);
    for stage in first_parts {
        lines.push(format!("{}\tid\t{}", stage.name, stage.id));
        lines.push(format!("{}\tgroup\t{}", stage.name, stage.group));
        lines.extend(
            topics::names([stage]).filter(|it| !is_later(it)).map(|topic| format!("{}\ttopic\t{topic}", stage.name)),
        );
        lines.extend(stage.source.outbox.iter().map(|outbox| {
            format!("{}\ttopic of the route Order\t{}", stage.name, outbox.topic_for(b"Order").unwrap())
        }));
    }
    let (name, version) = (Claim::HEADER.name.escape_ascii(), Claim::HEADER.value.unwrap().escape_ascii());
    lines.push(format!("claim check\theader\t{name}={version}"));
    lines.push(format!("topology\tversion\t{}", plan.stages[0].version));
    lines.sort();
    lines.dedup();
    golden::hold("names-v1.tsv", &(lines.join("\n") + "\n"));
}

#[test]
fn the_names_of_a_later_part_are_those_of_the_golden_file() {
    let plan = plan(TOPOLOGY);
    let part = plan.stages().find(|stage| stage.part == 1).unwrap();
    let own = topics::names([part]).filter(|topic| topic.contains("repartition"));
    let names = [part.own_id.as_str(), &part.id, &part.group].into_iter().chain(own);
    golden::hold("part-names-v1.tsv", &String::from_iter(names.map(|name| format!("{name}\n"))));
}

#[test]
fn the_tables_are_those_of_the_golden_file() {
    let changes = postgres::changes(plan(TOPOLOGY).stages());
    let sql = String::from_iter(changes.into_iter().map(|change| change.sql + "\n"));
    golden::hold("database-v2.sql", &sql);
    assert!(sql.starts_with(&golden::read("database-v1.sql")), "version 2 only adds to version 1");
}
