//! A synchronous step: checks a card's number by Luhn's rule, and hides most of it.

use onceflow::{Error, Record};
use serde::Deserialize;

#[derive(Deserialize)]
struct Payment {
    card: String,
}

pub fn mask(_: &(), mut record: Record) -> Result<Option<Record>, Error> {
    let Payment { card } = record.value()?;
    if card.len() < 12 || !passes_luhn(&card) {
        return Err(Error::invalid("the card's number is mistyped"));
    }
    record.set_field("card", format!("*{}", &card[card.len() - 4..]))?;
    Ok(Some(record))
}

fn passes_luhn(number: &str) -> bool {
    let weighted = number.chars().rev().zip([1, 2].into_iter().cycle()).map(|(digit, weight)| {
        let product = digit.to_digit(10)? * weight;
        Some(product / 10 + product % 10)
    });
    weighted.sum::<Option<u32>>().is_some_and(|sum| sum.is_multiple_of(10))
}
