//! The object stores that keep the values of claim checks.

mod client;
mod settings;

pub use client::{ObjectClient, ObjectError};
pub use settings::{ClaimCheck, Location, ObjectStore, S3Access};
