//! Summaries through borrowed `serde_json` structs that hold only the fields they need.

use std::borrow::Cow;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Summarise;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Order<'a> {
    #[serde(borrow)]
    event_id: Cow<'a, str>,
    #[serde(borrow)]
    order_id: Cow<'a, str>,
    #[serde(borrow)]
    status: Cow<'a, str>,
    #[serde(borrow)]
    customer: Customer<'a>,
    items: Vec<Item>,
}

#[derive(Deserialize)]
struct Customer<'a> {
    id: i64,
    #[serde(borrow)]
    country: Cow<'a, str>,
    #[serde(borrow)]
    tier: Cow<'a, str>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Item {
    qty: i64,
    price_cents: i64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Summary<'a> {
    event_id: &'a str,
    order_id: &'a str,
    customer_id: i64,
    country: String,
    lines: usize,
    total_cents: i64,
    priority: bool,
}

pub struct Json;

impl Summarise for Json {
    fn summarise<'a>(&mut self, order: &[u8], buffer: &'a mut Vec<u8>) -> Result<Option<&'a [u8]>> {
        let order: Order<'_> = serde_json::from_slice(order)?;
        if order.status != "PAID" {
            return Ok(None);
        }
        let summary = Summary {
            event_id: &order.event_id,
            order_id: &order.order_id,
            customer_id: order.customer.id,
            country: order.customer.country.to_ascii_uppercase(),
            lines: order.items.len(),
            total_cents: order.items.iter().map(|item| item.qty * item.price_cents).sum(),
            priority: order.customer.tier == "gold",
        };
        buffer.clear();
        serde_json::to_writer(&mut *buffer, &summary)?;
        Ok(Some(buffer))
    }
}
