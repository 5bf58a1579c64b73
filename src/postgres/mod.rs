//! PostgreSQL: the transactions of the `postgres` step, the outbox's table, and the tables that they need.

mod client;
mod column;
mod datum;
mod failure;
mod hosts;
mod marks;
mod outbox;
mod outbox_setup;
mod outcome;
mod parameter;
mod pool;
mod pruning;
mod query;
mod schema;
mod session;
mod step;

pub use client::Client;
pub use datum::Datum;
pub use failure::Failure;
pub use outbox::{Backlog, Gauge, Row, Table};
pub use outcome::{Outcome, Rows};
pub use pruning::{AutomaticMarks, Settled};
pub use schema::{Change, changes, inspect, prune};
pub use step::{Execution, Work};
