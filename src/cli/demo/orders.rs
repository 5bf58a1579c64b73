//! The demo's orders. All about one follows from its number.

use serde_json::json;

const CUSTOMERS: u64 = 997;
const COUNTRIES: [&str; 4] = ["fr", "de", "es", "it"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Paid,
    Cancelled,
    WithoutItems,
    CutShort,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Order(pub u64);

impl Order {
    /// The order that a value is, or was made from.
    pub fn named_in(value: &str) -> Option<Order> {
        let (_, rest) = value.split_once("\"ord-")?;
        rest.split_once('"')?.0.parse().ok().map(Order)
    }

    pub fn kind(self) -> Kind {
        match (self.0 % 10, self.0 % 500) {
            (3, _) => Kind::Cancelled,
            (_, 100) => Kind::WithoutItems,
            (_, 400) => Kind::CutShort,
            _ => Kind::Paid,
        }
    }

    pub fn customer(self) -> u64 {
        self.0 % CUSTOMERS
    }

    pub const fn customers_next(self) -> Order {
        Order(self.0 + CUSTOMERS)
    }

    pub fn id(self) -> String {
        format!("ord-{}", self.0)
    }

    pub fn key(self) -> String {
        format!("customer-{}", self.customer())
    }

    pub fn value(self) -> String {
        let lines = if self.kind() == Kind::WithoutItems { 0 } else { 1 + self.0 % 3 };
        let item = |line| json!({"sku": format!("SKU-{line}"), "qty": line, "priceCents": 199 + self.0 % 5000});
        let mut value = json!({
            "orderId": self.id(),
            "status": if self.kind() == Kind::Cancelled { "CANCELLED" } else { "PAID" },
            "customer": {"id": self.customer(), "country": COUNTRIES[self.customer() as usize % COUNTRIES.len()]},
            "items": (1..=lines).map(item).collect::<Vec<_>>(),
        })
        .to_string();
        if self.kind() == Kind::CutShort {
            value.truncate(value.len() / 2);
        }
        value
    }
}
