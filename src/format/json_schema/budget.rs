//! Bounds the time, memory and stack of one validation.
//!
//! The validator cannot be interrupted, but it sees a record only through [`super::instance`].
//! Once the budget is spent, everything there looks empty, so it soon returns, and its verdict is
//! thrown away.

use std::cell::Cell;

use crate::format::{FormatError, FormatResult};

/// A unit is about one look at a value, or 8 bytes of text read.
const LEAST_UNITS: usize = 5_000_000;
const UNITS_PER_BYTE: usize = 100;
const MOST_UNITS: usize = 100_000_000;
const STACK_BYTES: usize = 768 << 10;

thread_local! {
    static UNITS_LEFT: Cell<usize> = const { Cell::new(0) };
    static STACK_START: Cell<usize> = const { Cell::new(0) };
}

/// Runs `validate` on the budget of a record of `bytes` bytes.
pub fn within<T>(bytes: usize, validate: impl FnOnce() -> T) -> FormatResult<T> {
    with_units((LEAST_UNITS + bytes * UNITS_PER_BYTE).min(MOST_UNITS), validate)
}

pub fn with_units<T>(units: usize, validate: impl FnOnce() -> T) -> FormatResult<T> {
    UNITS_LEFT.set(units);
    STACK_START.set(stack_position());
    let verdict = validate();
    if UNITS_LEFT.get() == 0 {
        let limits = format!("{units} units of work, or of {} KiB of stack", STACK_BYTES >> 10);
        return Err(FormatError::new(format!("checking it against its schema takes more than the limit of {limits}")));
    }
    Ok(verdict)
}

/// Whether there is any left afterwards.
#[inline]
pub fn spend(units: usize) -> bool {
    let too_deep = STACK_START.get().abs_diff(stack_position()) > STACK_BYTES;
    let left = if too_deep { 0 } else { UNITS_LEFT.get().saturating_sub(units) };
    UNITS_LEFT.set(left);
    left > 0
}

#[inline]
pub fn spend_on(text: &str) -> bool {
    spend(1 + text.len() / 8)
}

#[inline]
fn stack_position() -> usize {
    let marker = 0u8;
    (&raw const marker).addr()
}
