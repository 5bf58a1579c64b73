//! Shop orders, and what the `transform` workload should make of them.
//!
//! An order is a pure function of its number, so millions can be checked without being kept.

use std::collections::HashMap;
use std::ops::Range;

use rdkafka::Message;

use super::checker::{self, Fate, Finding, Id, Input};
use super::{Kafka, Record};

const PLACES: [(&str, &str, u32); 5] = [
    ("fr", "Lyon", 69001),
    ("de", "Bremen", 28195),
    ("es", "Valencia", 46001),
    ("it", "Torino", 10121),
    ("fi", "Turku", 20100),
];
const TIERS: [&str; 3] = ["gold", "silver", "bronze"];
const FIRST_ORDER_AT_MILLIS: i64 = 1_772_359_200_000;
/// A broken order ends here, after its `orderId`.
const CUT_AT: usize = 200;

/// The orders numbered `0..count`. Nine in ten are paid; one in a thousand is cut short.
#[derive(Clone, Copy)]
pub struct Orders {
    pub count: u64,
    /// How many keys they spread over.
    pub customers: u32,
}

impl Orders {
    /// The `steps` of a stage that does what [`Order::fate`] and [`Order::summary`] expect, on one line.
    pub const STEPS: &str = concat!(
        r#"[{filter: 'value.status == "PAID"'}, {map: {eventId: value.eventId, orderId: value.orderId, "#,
        "customerId: value.customer.id, country: value.customer.country.upperAscii(), lines: size(value.items), ",
        r#"totalCents: 'value.items.map(i, i.qty * i.priceCents).sum()', priority: 'value.customer.tier == "gold"'}}]"#,
    );

    pub fn get(self, number: Id) -> Order {
        let mut random = fastrand::Rng::with_seed(number);
        Order {
            number,
            event_id: uuid::Builder::from_random_bytes(random.u128(..).to_le_bytes()).into_uuid(),
            customer: random.u32(..self.customers),
            paid: random.u8(..10) > 0,
            items: (0..random.u8(1..=5))
                .map(|_| Item {
                    sku: random.u32(..50_000),
                    qty: random.u32(1..=4),
                    price_cents: random.u32(99..20_000),
                })
                .collect(),
        }
    }

    pub fn records(self) -> impl Iterator<Item = Record> {
        self.some_records(0..self.count)
    }

    /// For sending them in instalments.
    pub fn some_records(self, numbers: Range<Id>) -> impl Iterator<Item = Record> {
        numbers.map(move |number| self.get(number).record())
    }

    /// Reads both topics to their ends, and asserts that each order settled once, as it should, in its key's order.
    #[track_caller]
    pub fn assert_settled(self, kafka: &Kafka, source: &str, target: &str) {
        let findings = self.audit(kafka, source, target);
        assert!(findings.is_empty(), "{} findings, first {:?}", findings.len(), &findings[..findings.len().min(10)]);
    }

    /// Panics at a record whose contents are wrong. The rest is for the checker to find.
    pub fn audit(self, kafka: &Kafka, source: &str, target: &str) -> Vec<Finding> {
        let mut partition_of_key = HashMap::new();
        let mut delivered = Vec::new();
        kafka.scan(target, |message| {
            let order = self.get(Order::number_in(message.payload().unwrap_or_default()));
            assert_eq!(message.key_view(), Some(Ok(order.key().as_str())));
            assert_eq!(message.payload_view(), Some(Ok(order.summary().as_str())));
            let partition = *partition_of_key.entry(order.customer).or_insert(message.partition());
            assert_eq!(message.partition(), partition, "key {} is in two partitions, so it has no order", order.key());
            delivered.push(order.number);
        });
        let mut dead_letters = Vec::new();
        for letter in kafka.read_all(&format!("{source}.DLT")) {
            let order = self.get(Order::number_in(letter.text().as_bytes()));
            assert_eq!((letter.key_text(), letter.text()), (order.key().as_str(), order.json().as_str()));
            assert_eq!(letter.header("x-original-topic"), Some(source));
            dead_letters.push(order.number);
        }
        let orders = (0..self.count).map(|number| self.get(number));
        let inputs = orders.map(|order| Input { id: order.number, key: Some(order.customer), fate: order.fate() });
        checker::check(&inputs.collect::<Vec<_>>(), &delivered, &dead_letters)
    }
}

pub struct Order {
    pub number: Id,
    event_id: uuid::Uuid,
    customer: u32,
    paid: bool,
    items: Vec<Item>,
}

struct Item {
    sku: u32,
    qty: u32,
    price_cents: u32,
}

impl Order {
    /// The number in the `orderId` of an order, whole or broken, or of its summary.
    pub fn number_in(value: &[u8]) -> Id {
        let text = String::from_utf8_lossy(value);
        let number = text.split_once("\"ord-").and_then(|(_, rest)| rest.get(..9)?.parse().ok());
        number.unwrap_or_else(|| panic!("no order id in `{text}`"))
    }

    pub fn fate(&self) -> Fate {
        match (self.number % 1000, self.paid) {
            (999, _) => Fate::DeadLettered,
            (_, true) => Fate::Delivered,
            (_, false) => Fate::Filtered,
        }
    }

    pub fn record(&self) -> Record {
        Record { key: Some(self.key().into()), value: Some(self.json().into()), ..Record::default() }
    }

    pub fn key(&self) -> String {
        format!("customer-{}", self.customer)
    }

    /// About 490 bytes.
    pub fn json(&self) -> String {
        let Order { number, event_id, customer, .. } = self;
        let at = jiff::Timestamp::from_millisecond(FIRST_ORDER_AT_MILLIS + *number as i64).unwrap();
        let status = if self.paid { "PAID" } else { "CANCELLED" };
        let ((country, city, zip), tier, house) = (self.place(), self.tier(), customer % 200 + 1);
        let items = self.items.iter().map(|Item { sku, qty, price_cents }| {
            format!(r#"{{"sku":"SKU-{sku:06}","qty":{qty},"priceCents":{price_cents}}}"#)
        });
        let items = items.collect::<Vec<_>>().join(",");
        let mut json = format!(
            "{{\"eventId\":\"{event_id}\",\"eventType\":\"OrderUpdated\",\"occurredAt\":\"{at:.3}\",\
             \"orderId\":\"ord-{number:09}\",\"status\":\"{status}\",\"currency\":\"EUR\",\
             \"customer\":{{\"id\":{customer},\"email\":\"user{customer}@example.com\",\
             \"country\":\"{country}\",\"tier\":\"{tier}\"}},\
             \"shipping\":{{\"street\":\"{house} Station Road\",\"city\":\"{city}\",\"zip\":\"{zip}\"}},\
             \"items\":[{items}]}}"
        );
        if self.fate() == Fate::DeadLettered {
            json.truncate(CUT_AT);
        }
        json
    }

    /// The output for a paid order, byte for byte.
    pub fn summary(&self) -> String {
        let Order { number, event_id, customer, .. } = self;
        let (country, lines, priority) = (self.place().0.to_uppercase(), self.items.len(), self.tier() == "gold");
        let total: u32 = self.items.iter().map(|item| item.qty * item.price_cents).sum();
        format!(
            "{{\"eventId\":\"{event_id}\",\"orderId\":\"ord-{number:09}\",\"customerId\":{customer},\
             \"country\":\"{country}\",\"lines\":{lines},\"totalCents\":{total},\"priority\":{priority}}}"
        )
    }

    fn place(&self) -> (&'static str, &'static str, u32) {
        PLACES[self.customer as usize % PLACES.len()]
    }

    fn tier(&self) -> &'static str {
        TIERS[self.customer as usize % TIERS.len()]
    }
}
