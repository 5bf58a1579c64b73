//! What a lookup in a large table costs: `transform` without it and with it, on one backlog.

use super::Workload;
use crate::backlog::{self, Backlog, Pace};
use crate::contender::Contender;
use crate::job::{Batching, Job, PARTITIONS};
use crate::report::Measure;
use crate::source::Format;
use crate::support::orders::{Encoding, Json, Order};
use crate::support::{Kafka, Orders, Record, unique};

pub struct Lookup<'a> {
    kafka: &'a Kafka,
    backlog: Backlog,
    orders: Orders,
    table: String,
}

impl<'a> Lookup<'a> {
    pub fn fill(kafka: &'a Kafka, count: u64, rows: u32) -> Self {
        // Every row is as likely to be asked for, so that no cache of a few is enough.
        let orders = Orders { count, customers: rows };
        let table = unique("customers");
        kafka.create_topic(&table, PARTITIONS, &[("cleanup.policy", "compact")]);
        backlog::write(kafka, &table, (0..rows).map(row));
        let backlog = Backlog::fill(kafka, Format::Json, (0..count).map(|number| orders.get(number)));
        Lookup { kafka, backlog, orders, table }
    }

    fn pace(&self, topology: &'static str, encoding: &dyn Encoding) -> Pace {
        let job = Job::new(self.kafka, Contender::Onceflow, &self.backlog.source, Batching::Tuned);
        let job = job.running(topology).with("BENCH_TABLE", &self.table);
        let (mut processor, pace) = self.backlog.work_off(&job);
        processor.kill9();
        self.orders.assert_settled_in(encoding, self.kafka, &job.source, &job.target);
        job.delete_topics();
        pace
    }
}

impl Workload for Lookup<'_> {
    fn run(&self, _: Contender) -> Vec<Measure> {
        let (plain, looking_up) = (self.pace("transform", &Json), self.pace("lookup", &Enriched));
        let mut measures = looking_up.measures();
        measures.extend([
            Measure::new("rate without the lookup", "records/s", plain.rate()),
            Measure::new("share of that rate", "%", 100.0 * looking_up.rate() / plain.rate()),
            Measure::new("start and load", "s", looking_up.until_first_commit.as_secs_f64()),
            Measure::new("start without the table", "s", plain.until_first_commit.as_secs_f64()),
        ]);
        measures
    }
}

/// About 130 bytes.
fn row(customer: u32) -> Record {
    let (account, credit) = (account(customer), customer % 500 * 1000);
    let value = format!(
        "{{\"id\":{customer},\"name\":\"Customer {customer}\",\"email\":\"user{customer}@example.com\",\
         \"creditCents\":{credit},\"account\":\"{account}\"}}"
    );
    Record::new(format!("customer-{customer}"), value)
}

/// Only the table knows it.
fn account(customer: u32) -> String {
    format!("acc-{:016x}", fastrand::Rng::with_seed(customer.into()).u64(..))
}

struct Enriched;

impl Encoding for Enriched {
    fn order(&self, order: &Order) -> Vec<u8> {
        Json.order(order)
    }

    fn summary(&self, order: &Order) -> Vec<u8> {
        format!(r#"{},"account":"{}"}}"#, order.summary().trim_end_matches('}'), account(order.customer)).into()
    }
}
