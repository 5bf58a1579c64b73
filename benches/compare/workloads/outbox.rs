//! Relaying an outbox table: how fast a full one drains, and how soon a new row is out.

use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use rdkafka::Message;
use serde_json::Value;

use super::BYTES_PER_MB;
use super::Workload;
use super::latency::{MEASURED, WARM_UP};
use super::postgres::readable;
use crate::contender::Contender;
use crate::database::{self, figure, output};
use crate::follower::Follower;
use crate::job::{CUSTOMERS, Job};
use crate::report::Measure;
use crate::support::checker::{self, Fate, Input};
use crate::support::orders::Order;
use crate::support::postgres::{Database, Postgres};
use crate::support::{Instance, Kafka, Orders, wait_until};
use crate::traffic::Traffic;
use crate::warm_up;

/// Debezium's.
const LAYOUT: &str = "id uuid PRIMARY KEY, aggregatetype varchar(255) NOT NULL, aggregateid varchar(255) NOT NULL, \
                      type varchar(255) NOT NULL, payload jsonb";
const COLUMNS: &str = "id, aggregatetype, aggregateid, type, payload";
/// 100 rows a second.
const PACE: Duration = Duration::from_millis(10);

pub struct Drain<'a> {
    kafka: &'a Kafka,
    shop: Database,
    rows: u64,
    _server: Postgres,
}

impl<'a> Drain<'a> {
    /// Writes the rows to a table from which each run copies them.
    pub fn fill(kafka: &'a Kafka, rows: u64) -> Self {
        eprintln!("writing the rows");
        let server = database::server();
        let shop = server.database();
        let (session, mut orders) = (shop.session(), readable(rows).peekable());
        session.run(&format!("CREATE UNLOGGED TABLE originals ({LAYOUT}, place serial)"));
        while orders.peek().is_some() {
            session.run(&insert("originals", orders.by_ref().take(1000)));
        }
        session.run("VACUUM ANALYZE originals");
        Drain { kafka, shop, rows, _server: server }
    }

    fn relay(&self, job: &Job<'_>) -> Vec<Measure> {
        let (started, processor) = (Instant::now(), job.start());
        Follower::thrifty(self.kafka, &job.target).take(self.rows as usize, |_| ());
        wait_until_empty(&self.shop);
        let (seconds, peak_bytes) = (started.elapsed().as_secs_f64(), processor.peak_rss_bytes());
        verify(job, processor, self.rows);
        vec![
            Measure::new("rate", "rows/s", self.rows as f64 / seconds),
            Measure::new("peak memory", "MB", peak_bytes as f64 / BYTES_PER_MB),
        ]
    }

    fn copy(&self) -> Vec<Measure> {
        let copy = format!(r"\copy outbox ({COLUMNS}) TO '/dev/null'");
        let printed =
            output(Command::new("psql").args(["--no-psqlrc", "-c", r"\timing on", "-c", &copy, &self.shop.url]));
        assert_eq!(figure(&printed, "COPY "), self.rows as f64);
        vec![Measure::new("rate", "rows/s", self.rows as f64 * 1e3 / figure(&printed, "Time: "))]
    }
}

impl Workload for Drain<'_> {
    fn run(&self, contender: Contender) -> Vec<Measure> {
        let job = with_empty_outbox(self.kafka, &self.shop);
        self.shop.run(&format!("INSERT INTO outbox ({COLUMNS}) SELECT {COLUMNS} FROM originals ORDER BY place"));
        self.shop.run("VACUUM ANALYZE outbox");
        self.shop.run("CHECKPOINT");
        let measures = if contender == Contender::Copy { self.copy() } else { self.relay(&job) };
        self.shop.run("DROP TABLE outbox");
        job.delete_topics();
        measures
    }
}

pub struct Latency<'a> {
    kafka: &'a Kafka,
    server: Postgres,
}

impl<'a> Latency<'a> {
    pub fn on_warm(kafka: &'a Kafka) -> Self {
        warm_up::small_transactions(kafka).unwrap();
        Latency { kafka, server: database::server() }
    }
}

impl Workload for Latency<'_> {
    fn run(&self, _: Contender) -> Vec<Measure> {
        let shop = self.server.database();
        let job = with_empty_outbox(self.kafka, &shop);
        let (processor, traffic, mut rows) = (job.start(), Traffic::default(), 0);
        let application = |orders: &mut dyn Iterator<Item = Order>| {
            let session = shop.session();
            for order in orders.filter(|order| order.fate() != Fate::DeadLettered) {
                session.run(&insert("outbox", [order].into_iter()));
                rows += 1;
            }
        };
        let period = traffic.sending(&job, PACE, application, || {
            let from = Instant::now() + WARM_UP;
            // The slowest rows of the period must be counted too.
            thread::sleep(WARM_UP + MEASURED + Duration::from_secs(1));
            traffic.first_sent_after(Instant::now());
            from..from + MEASURED
        });
        Follower::prompt(self.kafka, &job.target).take(rows as usize, |_| ());
        wait_until_empty(&shop);
        verify(&job, processor, rows);
        job.delete_topics();
        traffic.delays(&period)
    }
}

fn with_empty_outbox<'a>(kafka: &'a Kafka, shop: &Database) -> Job<'a> {
    shop.run(&format!("CREATE TABLE outbox ({LAYOUT})"));
    let job = Job::live(kafka, Contender::Onceflow).running("outbox").with("BENCH_DATABASE", &shop.url);
    output(&mut job.onceflow(&["database", "apply"]));
    job
}

fn insert(table: &str, orders: impl Iterator<Item = Order>) -> String {
    let rows =
        orders.map(|it| format!("('{}', 'order', '{}', 'OrderUpdated', '{}')", it.event_id, it.key(), it.json()));
    format!("INSERT INTO {table} ({COLUMNS}) VALUES {}", Vec::from_iter(rows).join(", "))
}

fn wait_until_empty(shop: &Database) {
    wait_until("the outbox is empty", || shop.rows("SELECT 1 FROM outbox LIMIT 1").is_empty());
}

/// Each row once, and each key in order. `jsonb` keeps neither spacing nor field order, so values are compared as JSON.
fn verify(job: &Job<'_>, mut processor: Instance, rows: u64) {
    assert!(processor.terminate().success());
    let mut delivered = Vec::new();
    job.kafka.scan(&job.target, |message| {
        let value = message.payload().unwrap_or_default();
        let order = Orders { count: u64::MAX, customers: CUSTOMERS }.get(Order::number_in(value));
        assert_eq!(message.key(), Some(order.key().as_bytes()));
        assert_eq!(serde_json::from_slice::<Value>(value).unwrap(), order.json().parse::<Value>().unwrap());
        delivered.push(order.number);
    });
    let inputs = readable(rows).map(|it| Input { id: it.number, key: Some(it.customer), fate: Fate::Delivered });
    let findings = checker::check(&Vec::from_iter(inputs), &delivered, &[]);
    assert!(findings.is_empty(), "{} findings, first {:?}", findings.len(), findings[0]);
}
