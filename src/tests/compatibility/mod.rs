//! Tests of what a release promises: its public interface stays, and what it has stored stays readable.

pub mod golden;
mod interface;
mod names;
pub mod stored;

use std::path::Path;
use std::sync::Arc;

use crate::plan::Plan;
use crate::topology::{self, Reach};

pub fn plan(text: &str) -> Plan {
    let plan = topology::compile(text, Path::new("t.yaml"), Arc::default(), Reach::Offline, &Default::default());
    plan.unwrap_or_else(|mistakes| panic!("{mistakes}"))
}
