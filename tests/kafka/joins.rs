//! Orders meet their payments through faults: no paid order is cancelled, and each unpaid one is cancelled once.
//!
//! `ONCEFLOW_ORDERS` is how many orders each test sends.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::json;

use crate::support::{Instance, Kafka, PATIENCE, Project, Record, Service, now, unique, wait_within};

const ROUNDS: usize = 5;
const PAYMENT_PARTITIONS: i32 = 4;
/// An order must be paid within this many milliseconds.
const TERM: i64 = 2000;

struct Shop {
    kafka: &'static Kafka,
    name: String,
    project: Project,
    instances: Vec<Instance>,
    service: Service,
    random: fastrand::Rng,
    /// It has the ids that each output topic is to have.
    expected: BTreeMap<&'static str, Vec<i64>>,
    orders: i64,
}

impl Shop {
    fn new() -> Shop {
        let (kafka, name) = (Kafka::shared(), unique("t"));
        let service = Service::new(|call| if call.id % 200 == 0 && call.earlier == 0 { 500 } else { 200 });
        let topology = format!(
            "name: {name}
kafka:
  brokers: ${{KAFKA_BROKERS}}
  consumer: {{session.timeout.ms: 5000, heartbeat.interval.ms: 500}}
topics: {{defaults: {{partitions: 3}}}}
stages:
  reconcile:
    from: {name}.orders
    steps:
      - join:
          time: timestampMillis(value.at)
          with:
            topic: {name}.payments
            filter: value.status == 'CAPTURED'
            key: value.id
            time: timestampMillis(value.paidAt)
          after: {TERM}ms
          grace: 3s
          idle: 1s
          match: first
          into: payment
          missing: null
          unmatched: {name}.orphan
      - http: {{url: '{}/{{value.id}}', timeout: 5m}}
    to:
      - {{topic: {name}.cancelled, when: payment == null}}
      - {{topic: {name}.settled, when: payment.id == value.id}}
    on_error: {{attempts: 1, retry: [300ms, 300ms], breaker: off}}
",
            service.url()
        );
        kafka.create_topic(&format!("{name}.orders"), 6, &[]);
        kafka.create_topic(&format!("{name}.payments"), PAYMENT_PARTITIONS, &[]);
        let project = Project::new(kafka, "");
        project.write("topology.yaml", topology);
        project.run("topics apply topology.yaml").succeeded();
        let (random, expected) = (fastrand::Rng::with_seed(18), BTreeMap::new());
        Shop { kafka, name, project, instances: Vec::new(), service, random, expected, orders: 0 }
    }

    fn topic(&self, suffix: &str) -> String {
        format!("{}.{suffix}", self.name)
    }

    /// Makes one round's orders, within `span` of `start`, and their payments. The last order is never paid.
    fn round(&mut self, start: i64, span: i64) -> [Vec<Record>; 2] {
        let count = std::env::var("ONCEFLOW_ORDERS").map_or(4000, |count| count.parse().unwrap()) / ROUNDS as i64;
        let (mut orders, mut payments) = (Vec::new(), Vec::new());
        for number in 0..count {
            let (id, at) = (self.orders + number, start + span * number / count);
            orders.push(Record::new(id.to_string(), json!({"id": id, "at": at}).to_string()));
            let (status, delay, topics) = match if number + 1 == count { 0 } else { self.random.u8(..20) } {
                0 | 1 => ("DECLINED", 0, &["cancelled"][..]),
                2 => ("CAPTURED", TERM + 1, &["cancelled", "orphan"][..]),
                3 => ("CAPTURED", TERM, &["settled"][..]),
                _ => ("CAPTURED", self.random.i64(0..TERM), &["settled"][..]),
            };
            topics.iter().for_each(|topic| self.expected.entry(topic).or_default().push(id));
            let value = json!({"id": id, "status": status, "paidAt": at + delay}).to_string();
            let payment = Record::new(format!("payment-{}", self.random.u32(..)), value);
            payments.push(payment.in_partition(self.random.i32(0..PAYMENT_PARTITIONS)));
        }
        self.orders += count;
        [orders, payments]
    }

    fn start(&self, instance: usize) -> Instance {
        self.project.start(&format!("run topology.yaml --instance i{instance} --data-dir data-{instance}"))
    }

    /// Starts two instances in the first round, and hurts one in each later round.
    fn strike(&mut self, round: usize) {
        let victim = round % 2;
        match round {
            0 => {
                self.instances = (0..2).map(|instance| self.start(instance)).collect();
                self.instances[0].wait_for_log("task started", 1);
            }
            2 => {
                self.instances[victim].freeze();
                std::thread::sleep(Duration::from_secs(7));
                self.instances[victim].thaw();
            }
            _ => {
                self.instances[victim].wait_for_log("task started", 1);
                self.instances[victim].kill9();
                if round == 3 {
                    std::fs::remove_dir_all(self.project.path().join(format!("data-{victim}"))).unwrap();
                }
                self.instances[victim] = self.start(victim);
            }
        }
    }

    fn assert_reconciled(&self) {
        for (topic, expected) in &self.expected {
            let mut found = Vec::new();
            wait_within(PATIENCE * (1 + self.orders as u32 / 20_000), &format!("all are {topic}"), || {
                let letters = ["orders.DLT", "payments.DLT"].map(|topic| self.kafka.read_visible(&self.topic(topic)));
                assert_eq!(letters.iter().flatten().next().map(|letter| letter.header("x-ex-message")), None);
                found = self.kafka.read_visible(&self.topic(topic));
                found.len() >= expected.len()
            });
        }
        for (topic, expected) in &self.expected {
            let found = self.kafka.read_visible(&self.topic(topic));
            let mut found = Vec::from_iter(found.iter().map(|record| record.json()["id"].as_i64().unwrap()));
            found.sort_unstable();
            let difference = found.iter().zip(expected).find(|(found, expected)| found != expected);
            assert_eq!((difference, found.len()), (None, expected.len()), "{topic}");
        }
        let calls = BTreeSet::from_iter(self.service.calls().into_iter().map(|call| (call.id, call.idempotency_key)));
        let keys = BTreeSet::from_iter(calls.iter().map(|(_, key)| key));
        assert_eq!([calls.len(), keys.len()], [self.orders as usize; 2], "each order has one key of its own");
    }
}

#[test]
fn a_backlog_is_reconciled_through_faults() {
    let (mut shop, start) = (Shop::new(), now() - 24 * 3_600_000);
    for round in 0..ROUNDS as i64 {
        let [orders, payments] = shop.round(start + round * 60_000, 60_000);
        shop.kafka.send(&shop.topic("orders"), orders);
        shop.kafka.send(&shop.topic("payments"), payments);
    }
    (0..ROUNDS).for_each(|round| shop.strike(round));
    shop.assert_reconciled();
}

#[test]
fn live_orders_are_reconciled_through_faults_while_their_payments_lie_unread() {
    let (mut shop, mut unread) = (Shop::new(), None);
    for round in 0..ROUNDS {
        // The transaction is open before the orders are dated, so no payment is late however slow this test runs.
        let declined = |partition| Record::keyless(r#"{"status":"DECLINED"}"#).in_partition(partition);
        let open = shop.kafka.transaction().send(&shop.topic("payments"), (0..PAYMENT_PARTITIONS).map(declined));
        let [orders, payments] = shop.round(now(), 300);
        shop.kafka.send(&shop.topic("orders"), orders);
        unread.replace(open.send(&shop.topic("payments"), payments)).into_iter().for_each(|earlier| earlier.commit());
        shop.strike(round);
    }
    unread.unwrap().commit();
    shop.assert_reconciled();
}
