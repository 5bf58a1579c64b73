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
pub const CUT_AT: usize = 200;

/// How the values of a workload are written, byte for byte.
pub trait Encoding {
    /// Cut short if it is to be dead-lettered.
    fn order(&self, order: &Order) -> Vec<u8>;
    fn summary(&self, order: &Order) -> Vec<u8>;

    /// An encoding may break more orders than [`Order::fate`] says.
    fn fate(&self, order: &Order) -> Fate {
        order.fate()
    }
}

pub struct Json;

impl Encoding for Json {
    fn order(&self, order: &Order) -> Vec<u8> {
        order.json().into()
    }

    fn summary(&self, order: &Order) -> Vec<u8> {
        order.summary().into()
    }
}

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
            after_first_ms: number as i64,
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
        self.assert_settled_in(&Json, kafka, source, target);
    }

    #[track_caller]
    pub fn assert_settled_in(self, encoding: &dyn Encoding, kafka: &Kafka, source: &str, target: &str) {
        let findings = self.audit(encoding, kafka, source, target);
        assert!(findings.is_empty(), "{} findings, first {:?}", findings.len(), &findings[..findings.len().min(10)]);
    }

    /// Panics at a record whose contents are wrong. The rest is for the checker to find.
    pub fn audit(self, encoding: &dyn Encoding, kafka: &Kafka, source: &str, target: &str) -> Vec<Finding> {
        let mut partition_of_key = HashMap::new();
        let mut delivered = Vec::new();
        kafka.scan(target, |message| {
            let order = self.get(Order::number_in(message.payload().unwrap_or_default()));
            assert_eq!(message.key_view(), Some(Ok(order.key().as_str())));
            assert_same(message.payload(), &encoding.summary(&order));
            let partition = *partition_of_key.entry(order.customer).or_insert(message.partition());
            assert_eq!(message.partition(), partition, "key {} is in two partitions, so it has no order", order.key());
            delivered.push(order.number);
        });
        let mut dead_letters = Vec::new();
        for letter in kafka.read_all(&format!("{source}.DLT")) {
            let order = self.get(Order::number_in(letter.value.as_deref().unwrap_or_default()));
            assert_eq!(letter.key_text(), order.key());
            assert_same(letter.value.as_deref(), &encoding.order(&order));
            assert_eq!(letter.header("x-original-topic"), Some(source));
            dead_letters.push(order.number);
        }
        let orders = (0..self.count).map(|number| self.get(number));
        let inputs =
            orders.map(|order| Input { id: order.number, key: Some(order.customer), fate: encoding.fate(&order) });
        checker::check(&inputs.collect::<Vec<_>>(), &delivered, &dead_letters)
    }
}

#[track_caller]
fn assert_same(found: Option<&[u8]>, expected: &[u8]) {
    let found = found.unwrap_or_default();
    assert!(found == expected, "found `{}`, expected `{}`", found.escape_ascii(), expected.escape_ascii());
}

pub struct Order {
    pub number: Id,
    /// How long after order 0 it occurred.
    pub after_first_ms: i64,
    pub event_id: uuid::Uuid,
    pub customer: u32,
    pub paid: bool,
    pub items: Vec<Item>,
}

pub struct Item {
    sku: u32,
    pub qty: u32,
    pub price_cents: u32,
}

impl Item {
    pub fn sku(&self) -> String {
        format!("SKU-{:06}", self.sku)
    }
}

impl Order {
    /// The number in the `orderId` of an order, whole or broken, or of its summary.
    pub fn number_in(value: &[u8]) -> Id {
        let text = String::from_utf8_lossy(value);
        let number = text.split_once("ord-").and_then(|(_, rest)| rest.get(..9)?.parse().ok());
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
        let Order { event_id, customer, .. } = self;
        let (id, at, status) = (self.id(), self.occurred_at(), if self.paid { "PAID" } else { "CANCELLED" });
        let ((country, city, zip), tier, email, street) = (self.place(), self.tier(), self.email(), self.street());
        let items = self.items.iter().map(|item @ Item { qty, price_cents, .. }| {
            format!(r#"{{"sku":"{}","qty":{qty},"priceCents":{price_cents}}}"#, item.sku())
        });
        let items = items.collect::<Vec<_>>().join(",");
        let mut json = format!(
            "{{\"eventId\":\"{event_id}\",\"eventType\":\"OrderUpdated\",\"occurredAt\":\"{at:.3}\",\
             \"orderId\":\"{id}\",\"status\":\"{status}\",\"currency\":\"EUR\",\
             \"customer\":{{\"id\":{customer},\"email\":\"{email}\",\
             \"country\":\"{country}\",\"tier\":\"{tier}\"}},\
             \"shipping\":{{\"street\":\"{street}\",\"city\":\"{city}\",\"zip\":\"{zip}\"}},\
             \"items\":[{items}]}}"
        );
        if self.fate() == Fate::DeadLettered {
            json.truncate(CUT_AT);
        }
        json
    }

    /// The output for a paid order, byte for byte.
    pub fn summary(&self) -> String {
        let Order { event_id, customer, .. } = self;
        let (id, country, lines) = (self.id(), self.place().0.to_uppercase(), self.items.len());
        let (total, priority) = (self.total_cents(), self.has_priority());
        format!(
            "{{\"eventId\":\"{event_id}\",\"orderId\":\"{id}\",\"customerId\":{customer},\
             \"country\":\"{country}\",\"lines\":{lines},\"totalCents\":{total},\"priority\":{priority}}}"
        )
    }

    pub fn id(&self) -> String {
        format!("ord-{:09}", self.number)
    }

    pub fn occurred_at(&self) -> jiff::Timestamp {
        jiff::Timestamp::from_millisecond(FIRST_ORDER_AT_MILLIS + self.after_first_ms).unwrap()
    }

    pub fn email(&self) -> String {
        format!("user{}@example.com", self.customer)
    }

    pub fn street(&self) -> String {
        format!("{} Station Road", self.customer % 200 + 1)
    }

    pub fn total_cents(&self) -> u32 {
        self.items.iter().map(|item| item.qty * item.price_cents).sum()
    }

    pub fn has_priority(&self) -> bool {
        self.tier() == "gold"
    }

    /// The country, the city and the postcode.
    pub fn place(&self) -> (&'static str, &'static str, u32) {
        PLACES[self.customer as usize % PLACES.len()]
    }

    pub fn tier(&self) -> &'static str {
        TIERS[self.customer as usize % TIERS.len()]
    }
}
