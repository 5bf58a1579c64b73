//! The `postgres` step with `once`, against pgbench running the same transaction on the same server.

use std::process::Command;
use std::thread;

use super::Workload;
use crate::backlog::Backlog;
use crate::contender::{BENCHES, Contender};
use crate::database::{self, figure, output};
use crate::job::{Batching, CUSTOMERS, Job};
use crate::report::Measure;
use crate::source::Format;
use crate::support::checker::Fate;
use crate::support::orders::Order;
use crate::support::postgres::{Database, Postgres};
use crate::support::{Kafka, Orders};

pub struct Transactions<'a> {
    kafka: &'a Kafka,
    server: Postgres,
    backlog: Backlog,
    count: u64,
    connections: u64,
}

impl<'a> Transactions<'a> {
    pub fn fill(kafka: &'a Kafka, count: u64, connections: u64) -> Self {
        // pgbench gives each connection an equal share.
        let count = count.next_multiple_of(connections);
        let backlog = Backlog::fill(kafka, Format::Json, readable(count));
        Transactions { kafka, server: database::server(), backlog, count, connections }
    }

    fn onceflow(&self, job: &Job<'_>, shop: &Database) -> Vec<Measure> {
        let (mut processor, pace) = self.backlog.work_off(job);
        processor.kill9();
        let mut accounts = vec![(0, 0); CUSTOMERS as usize];
        for order in readable(self.count) {
            let (orders, cents) = &mut accounts[order.customer as usize];
            (*orders, *cents) = (*orders + 1, *cents + u64::from(order.total_cents()));
        }
        let expected = Vec::from_iter(accounts.iter().map(|(orders, cents)| format!("{orders}|{cents}")));
        assert!(shop.rows("SELECT orders, cents FROM accounts ORDER BY id") == expected, "an account is wrong");
        pace.measures()
    }

    fn pgbench(&self, shop: &Database) -> Vec<Measure> {
        let threads = thread::available_parallelism().map_or(1, usize::from);
        let printed = output(Command::new("pgbench").args([
            "--no-vacuum",
            "--protocol=prepared",
            &format!("--client={}", self.connections),
            &format!("--jobs={threads}"),
            &format!("--transactions={}", self.count / self.connections),
            &format!("--define=customers={CUSTOMERS}"),
            &format!("--file={BENCHES}/peers/pgbench/once.sql"),
            &shop.url,
        ]));
        vec![Measure::new("rate", "records/s", figure(&printed, "tps = "))]
    }
}

impl Workload for Transactions<'_> {
    fn run(&self, contender: Contender) -> Vec<Measure> {
        let shop = self.server.database();
        let job = Job::new(self.kafka, Contender::Onceflow, &self.backlog.source, Batching::Tuned).running("postgres");
        let job = job.with("BENCH_DATABASE", &shop.url).with("BENCH_CONNECTIONS", self.connections);
        // Both get the table of marks that onceflow makes.
        output(&mut job.onceflow(&["database", "apply"]));
        shop.run(&format!(
            "CREATE TABLE accounts (id int PRIMARY KEY, orders int NOT NULL, cents bigint NOT NULL) WITH (fillfactor = 90);
             INSERT INTO accounts SELECT id, 0, 0 FROM generate_series(0, {CUSTOMERS} - 1) id"
        ));
        shop.run("VACUUM ANALYZE accounts");
        shop.run("CHECKPOINT");

        let measures = if contender == Contender::Pgbench { self.pgbench(&shop) } else { self.onceflow(&job, &shop) };
        for total in ["SELECT count(*) FROM processed_events", "SELECT sum(orders) FROM accounts"] {
            assert_eq!(shop.number(total), self.count as i64, "{total}");
        }
        // Or they would be vacuumed during somebody else's run.
        shop.run("DROP TABLE accounts, processed_events");
        job.delete_topics();
        measures
    }
}

/// The first `count` orders that are not broken.
pub fn readable(count: u64) -> impl Iterator<Item = Order> {
    let orders = (0..).map(|number| Orders { count: u64::MAX, customers: CUSTOMERS }.get(number));
    orders.filter(|order| order.fate() != Fate::DeadLettered).take(count as usize)
}
