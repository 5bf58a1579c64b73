//! The demo's orders. All about one follows from its number.

use serde_json::json;

const CUSTOMERS: u64 = 997;
const COUNTRIES: [&str; 4] = ["fr", "de", "es", "it"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OrderKind {
    Paid,
    Cancelled,
    WithoutItems,
    CutShort,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct DemoOrder(pub u64);

impl DemoOrder {
    /// Finds the order that a value is, or was made from.
    pub fn named_in(value: &str) -> Option<DemoOrder> {
        let (_, rest) = value.split_once("\"ord-")?;
        rest.split_once('"')?.0.parse().ok().map(DemoOrder)
    }

    pub fn kind(self) -> OrderKind {
        match (self.0 % 10, self.0 % 500) {
            (3, _) => OrderKind::Cancelled,
            (_, 100) => OrderKind::WithoutItems,
            (_, 400) => OrderKind::CutShort,
            _ => OrderKind::Paid,
        }
    }

    pub fn customer(self) -> u64 {
        self.0 % CUSTOMERS
    }

    pub const fn customers_next(self) -> DemoOrder {
        DemoOrder(self.0 + CUSTOMERS)
    }

    pub fn id(self) -> String {
        format!("ord-{}", self.0)
    }

    pub fn key(self) -> String {
        format!("customer-{}", self.customer())
    }

    pub fn value(self) -> String {
        let lines = if self.kind() == OrderKind::WithoutItems { 0 } else { 1 + self.0 % 3 };
        let item = |line| json!({"sku": format!("SKU-{line}"), "qty": line, "priceCents": 199 + self.0 % 5000});
        let mut value = json!({
            "orderId": self.id(),
            "status": if self.kind() == OrderKind::Cancelled { "CANCELLED" } else { "PAID" },
            "customer": {"id": self.customer(), "country": COUNTRIES[self.customer() as usize % COUNTRIES.len()]},
            "items": (1..=lines).map(item).collect::<Vec<_>>(),
        })
        .to_string();
        if self.kind() == OrderKind::CutShort {
            value.truncate(value.len() / 2);
        }
        value
    }
}
