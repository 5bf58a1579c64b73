//! PostgreSQL: the transactions of the `postgres` step, the outbox's table, and the tables that they need.

mod column;
mod datum;
mod failure;
mod marks;
mod outbox;
mod outbox_setup;
mod outcome;
mod parameter;
mod schema;
mod session;
mod step;

pub use datum::Datum;
pub use failure::Failure;
pub use outbox::{Backlog, Gauge, Row, Table};
pub use outcome::{Outcome, Rows};
pub use schema::{Change, changes, inspect, prune};
pub use step::{Execution, Pool, Work};
