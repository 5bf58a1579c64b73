//! Claim checks: the reference that a record carries in place of its value, and the store that has the value.

mod claim;
mod store;

pub use claim::Claim;
pub use store::{Client, Failure};
