//! A stateful step: drops the orders that would take their customer over a limit.

use onceflow::{Error, Record};
use serde::{Deserialize, Serialize};

#[derive(Deserialize)]
pub struct Settings {
    limit_cents: u64,
}

#[derive(Deserialize)]
struct Order {
    cents: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Account {
    spent: u64,
    declined: u64,
}

pub fn spend(settings: &Settings, mut record: Record, state: &mut Option<Account>) -> Result<Option<Record>, Error> {
    let Order { cents } = record.value()?;
    let account = state.get_or_insert_default();
    if cents > settings.limit_cents.saturating_sub(account.spent) {
        account.declined += 1;
        return Ok(None);
    }
    account.spent += cents;
    record.set_field("account", account)?;
    Ok(Some(record))
}
