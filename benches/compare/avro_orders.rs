//! Orders and their summaries in Avro. They are written out by hand, so that no contender's library is the judge.

use crate::support::checker::Fate;
use crate::support::framed;
use crate::support::orders::{Encoding, Order};

pub const ORDER_SCHEMA: &str = include_str!("../topologies/order.avsc");
pub const SUMMARY_SCHEMA: &str = include_str!("../topologies/summary.avsc");
/// A broken order ends here, within its customer.
const CUT_AT: usize = 100;

/// The ids that the registry gave the two schemas.
pub struct AvroOrders {
    pub order_id: u32,
    pub summary_id: u32,
}

impl Encoding for AvroOrders {
    fn order(&self, order: &Order) -> Vec<u8> {
        let mut value = framed(self.order_id, &order_datum(order));
        if order.fate() == Fate::DeadLettered {
            value.truncate(CUT_AT);
        }
        value
    }

    fn summary(&self, order: &Order) -> Vec<u8> {
        framed(self.summary_id, &summary_datum(order))
    }
}

pub fn order_datum(order: &Order) -> Vec<u8> {
    let (country, city, zip) = order.place();
    let mut datum = Datum::default();
    datum.text(order.event_id).text("OrderUpdated").long(order.occurred_at().as_millisecond()).text(order.id());
    datum.long(!order.paid).text("EUR");
    datum.long(order.customer).text(order.email()).text(country).text(order.tier());
    datum.text(order.street()).text(city).text(zip);
    datum.long(order.items.len() as i64);
    for item in &order.items {
        datum.text(item.sku()).long(item.qty).long(item.price_cents);
    }
    datum.long(0);
    datum.0
}

pub fn summary_datum(order: &Order) -> Vec<u8> {
    let mut datum = Datum::default();
    datum.text(order.event_id).text(order.id()).long(order.customer).text(order.place().0.to_uppercase());
    datum.long(order.items.len() as i64).long(order.total_cents());
    datum.0.push(order.has_priority().into());
    datum.0
}

#[derive(Default)]
struct Datum(Vec<u8>);

impl Datum {
    /// Also an `int`, an enum's index and the length of an array's block.
    fn long(&mut self, number: impl Into<i64>) -> &mut Self {
        let number = number.into();
        prost::encoding::encode_varint(((number << 1) ^ (number >> 63)) as u64, &mut self.0);
        self
    }

    fn text(&mut self, text: impl ToString) -> &mut Self {
        let text = text.to_string();
        self.long(text.len() as i64).0.extend(text.bytes());
        self
    }
}
