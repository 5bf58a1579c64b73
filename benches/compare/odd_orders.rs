//! Orders in JSON that are larger, or more often broken, than those of `transform`.

use crate::job::CUSTOMERS;
use crate::support::Orders;
use crate::support::checker::Fate;
use crate::support::orders::{CUT_AT, Encoding, Json, Order};

/// Each order holds nine more, which no step reads. Padding would be quicker to parse and to compress.
pub struct Large;

impl Encoding for Large {
    fn order(&self, order: &Order) -> Vec<u8> {
        let json = order.json();
        if order.fate() == Fate::DeadLettered {
            return json.into();
        }
        let others = Orders { count: u64::MAX, customers: CUSTOMERS };
        // Under this order's number, none of them is cut short.
        let other = |place| Order { number: order.number, ..others.get(order.number * 10 + place) }.json();
        let history = Vec::from_iter((1..10).map(other)).join(",");
        format!(r#"{},"history":[{history}]}}"#, &json[..json.len() - 1]).into()
    }

    fn summary(&self, order: &Order) -> Vec<u8> {
        Json.summary(order)
    }
}

/// One order in ten is cut short.
pub struct Poisoned;

impl Encoding for Poisoned {
    fn order(&self, order: &Order) -> Vec<u8> {
        let mut value = Json.order(order);
        if self.fate(order) == Fate::DeadLettered {
            value.truncate(CUT_AT);
        }
        value
    }

    fn summary(&self, order: &Order) -> Vec<u8> {
        Json.summary(order)
    }

    fn fate(&self, order: &Order) -> Fate {
        if order.number % 10 == 9 { Fate::DeadLettered } else { order.fate() }
    }
}
