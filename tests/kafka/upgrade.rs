//! One build is killed with every kind of work under way, and this one finishes it.
//!
//! `scripts/test-upgrade` names a release in `ONCEFLOW_RELEASE`. Without that, this build plays both parts.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use serde_json::{Value, json};

use crate::support::checker::Id;
use crate::support::postgres::Postgres;
use crate::support::{Kafka, Project, Record, Service, binary, unique, wait_until};

const PARTITIONS: i32 = 2;
const ACCOUNTS: Id = 40;
/// The first are settled or set aside at the kill, the second in flight, and the third come after it.
const ROUNDS: [Range<Id>; 3] = [0..400, 400..500, 500..600];
/// `audit` calls with a number from here on, which it makes of the record's coordinates.
const AUDITED: Id = 1_000_000;
const START_MS: u64 = 1_772_359_200_000;
const WINDOW_MS: u64 = 10_000;

const SCHEMA: &str = "CREATE TABLE accounts (name text PRIMARY KEY, balance bigint NOT NULL, bookings bigint NOT NULL);
CREATE TABLE outbox (id text, aggregatetype text, aggregateid text, type text, payload text)";

/// A payment is booked before its call, so each one that waits or fails has a mark.
const TOPOLOGY: &str = "name: ${NAME}
kafka:
  brokers: ${KAFKA_BROKERS}
databases:
  main: ${DATABASE_URL}
stages:
  book:
    from: {topic: '${NAME}.in', event_id: value.id}
    steps:
      - dedupe: {for: 1h}
      - postgres:
          once: true
          statements:
            - sql: >-
                INSERT INTO accounts VALUES ($1, $2, 1) ON CONFLICT (name)
                DO UPDATE SET balance = accounts.balance + $2, bookings = accounts.bookings + 1 RETURNING bookings
              params: [key, value.id]
          into: account
      - http: {url: '${SERVICE_URL}/{value.id}', timeout: 5m}
      - set:
          booking: account.rows[0].bookings
    to: ${NAME}.booked
    on_error:
      attempts: 1
      retry: [8s, 10s, 15s, 30s, 1m, 2m, 2m]
      breaker: off
      dead_letter: {then: hold_key}
  tally:
    from: ${NAME}.booked
    steps:
      - aggregate:
          time: timestampMillis(value.at)
          window: {tumbling: 10s}
          grace: 1h
          fields: {n: count(), total: sum(value.id)}
      - set: {start: window.start.toMillis()}
    to: ${NAME}.totals
  audit:
    from: ${NAME}.in
    steps:
      - http: {url: '${SERVICE_URL}/{1000000 + meta.offset * 2 + meta.partition}', timeout: 5m}
  publish:
    from: {outbox: outbox}
    to: ${NAME}.events
";

fn account(id: Id) -> String {
    format!("account-{}", id % ACCOUNTS)
}

fn time_of(id: Id) -> u64 {
    START_MS + id * 100
}

fn payment(id: Id) -> Record {
    Record::new(account(id), json!({"id": id, "at": time_of(id)}).to_string())
}

/// Each belongs to another account, whose later payments are held behind it.
fn failure_of(id: Id) -> Option<u16> {
    match id {
        100..106 => Some(503),
        206..210 => Some(400),
        _ => None,
    }
}

fn numbers(records: &[Record], names: &[&str]) -> BTreeMap<String, Vec<Vec<u64>>> {
    let mut by_key = BTreeMap::<_, Vec<_>>::new();
    for record in records.iter().filter(|record| record.key_text() != "end") {
        let value = record.json();
        let numbers = names.iter().map(|&name| value[name].as_u64().unwrap()).collect();
        by_key.entry(record.key_text().to_owned()).or_default().push(numbers);
    }
    by_key
}

#[test]
fn this_build_finishes_exactly_what_a_killed_one_left() {
    let (kafka, database, name) = (Kafka::shared(), Postgres::shared().database(), unique("t"));
    let [input, booked, totals, events, letters] =
        ["in", "booked", "totals", "events", "in.DLT"].map(|topic| format!("{name}.{topic}"));
    let is_mended = Arc::new(AtomicBool::new(false));
    let mended = Arc::clone(&is_mended);
    let service = Service::new(move |call| failure_of(call.id).filter(|_| !mended.load(SeqCst)).unwrap_or(200));
    let mut project = Project::new(kafka, TOPOLOGY)
        .with_env("NAME", &name)
        .with_env("DATABASE_URL", &database.url)
        .with_env("SERVICE_URL", &service.url());
    kafka.create_topic(&input, PARTITIONS, &[]);
    database.run(SCHEMA);
    let send = |ids: &Range<Id>| {
        kafka.send(&input, ids.clone().map(payment));
        let rows = ids.clone().map(|id| format!("('{id}', 'Payment', '{}', 'Made', '{{\"id\":{id}}}')", account(id)));
        let columns = "id, aggregatetype, aggregateid, type, payload";
        database.run(&format!("INSERT INTO outbox ({columns}) VALUES {}", Vec::from_iter(rows).join(", ")));
    };

    project.set_binary(std::env::var_os("ONCEFLOW_RELEASE").map_or_else(binary, Into::into));
    let mut old = project.start("run topology.yaml --create-topics --instance a");
    old.wait_for_log("task started", 1);
    send(&ROUNDS[0]);
    let [book, tally, audit] = [("book", &input), ("tally", &booked), ("audit", &input)]
        .map(|(stage, source)| kafka.progress(&format!("{name}.{stage}"), source));
    wait_until("the first round is read", || [&book, &audit].iter().all(|it| it.total() == ROUNDS[0].end));
    wait_until("windows are open", || tally.total() > 0);
    assert!(book.settled() < ROUNDS[0].end - 10, "payments wait in a tier and behind their keys");
    assert_eq!(kafka.read_visible(&letters).len(), 4);
    service.stall(|call| call.id >= ROUNDS[1].start);
    let calls_so_far = service.calls().len();
    send(&ROUNDS[1]);
    wait_until("both stages have calls in flight", || {
        let calls = &service.calls()[calls_so_far..];
        calls.iter().any(|call| ROUNDS[1].contains(&call.id)) && calls.iter().any(|call| call.id >= AUDITED)
    });
    old.kill9();
    let called_by_old = BTreeSet::from_iter(service.called_ids());
    let calls_of_old = service.calls().len();

    is_mended.store(true, SeqCst);
    service.release();
    project.set_binary(binary());
    project.run("topics apply topology.yaml").succeeded();
    project.run("database apply topology.yaml").succeeded();
    project.run("check topology.yaml --cluster").succeeded();
    // Ids that only the killed build has seen come again.
    kafka.send(&input, (0..100).map(payment));
    send(&ROUNDS[2]);
    project.run("dlt replay topology.yaml --stage book --yes").succeeded();
    project.run("run topology.yaml --drain --instance a").succeeded();
    let end = Record::new("end", json!({"id": 0, "at": START_MS + 86_400_000}).to_string());
    kafka.send(&booked, (0..PARTITIONS).map(|partition| end.clone().in_partition(partition)));
    project.run("run topology.yaml --drain --instance a").succeeded();

    let expect = |row: &dyn Fn(Id) -> Vec<u64>| {
        let of_account = |first: Id| (first..ROUNDS[2].end).step_by(ACCOUNTS as usize).map(row).collect();
        BTreeMap::<_, Vec<_>>::from_iter((0..ACCOUNTS).map(|first| (account(first), of_account(first))))
    };
    assert_eq!(numbers(&kafka.read_all(&booked), &["id", "booking"]), expect(&|id| vec![id, id / ACCOUNTS + 1]));
    assert_eq!(numbers(&kafka.read_all(&events), &["id"]), expect(&|id| vec![id]));
    let mut windows = expect(&|id| vec![time_of(id) / WINDOW_MS * WINDOW_MS, id]);
    for rows in windows.values_mut() {
        let summed = |rows: &[Vec<u64>]| vec![rows[0][0], rows.len() as u64, rows.iter().map(|row| row[1]).sum()];
        *rows = rows.chunk_by(|a, b| a[0] == b[0]).map(summed).collect();
    }
    assert_eq!(numbers(&kafka.read_all(&totals), &["start", "n", "total"]), windows);
    let all = ROUNDS[2].end;
    let books = database.rows("SELECT sum(bookings), sum(balance) FROM accounts");
    assert_eq!(books, [format!("{all}|{}", (0..all).sum::<Id>())]);
    assert_eq!(kafka.read_all(&letters).len(), 4);
    let open = project.run("dlt export topology.yaml --stage book").succeeded().stdout;
    assert_eq!(Vec::from_iter(open.lines().map(|line| serde_json::from_str::<Value>(line).unwrap())), [Value::Null; 0]);

    let mut keys = BTreeMap::<_, BTreeSet<_>>::new();
    for call in service.calls() {
        keys.entry(call.id).or_default().insert(call.idempotency_key);
    }
    assert_eq!(keys.len() as u64, all + all + 100, "`book` calls for each payment, and `audit` for each record");
    assert_eq!(keys.iter().find(|(_, keys)| keys.len() > 1), None, "a repeated call has the same idempotency key");
    let by_new = BTreeSet::from_iter(service.called_ids().split_off(calls_of_old));
    let by_both = Vec::from_iter(by_new.intersection(&called_by_old));
    assert!(by_both.iter().filter(|&&&id| failure_of(id).is_some()).count() == 10, "{by_both:?}");
    assert!(by_both.iter().any(|&&id| id >= AUDITED), "{by_both:?}");
}

/// The release ran both stages with no repartition, and kept their ids by source partition.
const KEYED: &str = "name: ${NAME}
kafka:
  brokers: ${KAFKA_BROKERS}
stages:
  rekeyed:
    from: ${NAME}.in
    steps:
      - key: string(value.id % 7)
      - dedupe: {id: value.id, for: 1h}
      - http: '${SERVICE_URL}/{value.id}'
    to: ${NAME}.rekeyed
    on_error: {attempts: 1, retry: [3s, 10s, 1m], breaker: off}
  merged:
    from: {topics: ['${NAME}.in', '${NAME}.more'], event_id: value.id}
    steps:
      - dedupe: {for: 1h}
    to: ${NAME}.merged
    on_error: {dead_letter: {topic: '${NAME}.merged.DLT'}}
";

#[test]
fn what_a_killed_build_has_seen_still_counts_behind_a_repartition() {
    let (kafka, name) = (Kafka::shared(), unique("t"));
    let [input, more, rekeyed, merged] = ["in", "more", "rekeyed", "merged"].map(|topic| format!("{name}.{topic}"));
    let is_mended = Arc::new(AtomicBool::new(false));
    let mended = Arc::clone(&is_mended);
    let service = Service::new(move |call| failure_of(call.id).filter(|_| !mended.load(SeqCst)).unwrap_or(200));
    let mut project = Project::new(kafka, KEYED).with_env("NAME", &name).with_env("SERVICE_URL", &service.url());
    [&input, &more].into_iter().for_each(|topic| kafka.create_topic(topic, PARTITIONS, &[]));
    kafka.send(&input, ROUNDS[0].clone().map(payment));
    kafka.send(&more, ROUNDS[1].clone().map(payment));

    project.set_binary(std::env::var_os("ONCEFLOW_RELEASE").map_or_else(binary, Into::into));
    let mut old = project.start("run topology.yaml --create-topics --instance a");
    old.wait_for_log("task started", 1);
    let read = [("rekeyed", &input), ("merged", &input), ("merged", &more)]
        .map(|(stage, source)| kafka.progress(&format!("{name}.{stage}"), source));
    wait_until("all is read", || read.each_ref().map(|it| it.total()) == [400, 400, 100]);
    wait_until("payments have failed", || service.called_ids().iter().any(|&id| failure_of(id) == Some(503)));
    old.kill9();

    is_mended.store(true, SeqCst);
    project.set_binary(binary());
    project.run("topics apply topology.yaml").succeeded();
    project.run("check topology.yaml --cluster").succeeded();
    // Each comes again in both partitions, those that wait in a tier too, and some through the other source.
    let repeats = (0..206).flat_map(|id| (0..PARTITIONS).map(move |partition| payment(id).in_partition(partition)));
    kafka.send(&input, repeats.chain(ROUNDS[1].clone().map(payment)));
    kafka.send(&more, (0..ROUNDS[2].end).map(payment));
    project.run("run topology.yaml --drain --instance a").succeeded();
    project.run("dlt replay topology.yaml --stage rekeyed --yes").succeeded();
    project.run("run topology.yaml --drain --instance a").succeeded();

    for (topic, end) in [(rekeyed, ROUNDS[1].end), (merged, ROUNDS[2].end)] {
        let mut ids = Vec::from_iter(kafka.read_all(&topic).iter().map(|record| record.json()["id"].as_u64().unwrap()));
        ids.sort_unstable();
        assert_eq!(ids, Vec::from_iter(0..end), "{topic}");
    }
    let mut keys = BTreeMap::new();
    for call in service.calls().into_iter().filter(|call| failure_of(call.id).is_some()) {
        assert_eq!(*keys.entry(call.id).or_insert(call.idempotency_key.clone()), call.idempotency_key, "{}", call.id);
    }
}
