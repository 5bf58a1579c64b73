//! PostgreSQL: the transactions of the `postgres` step, the outbox's table, and the tables that they need.

mod client;
mod column;
mod failure;
mod hosts;
mod marks;
mod outbox;
mod outbox_setup;
mod parameter;
mod pool;
mod pruning;
mod query;
mod read;
mod schema;
mod session;
mod step;
#[cfg(test)]
mod tests;
mod transaction;

pub use client::PostgresClient;
pub use failure::PostgresError;
pub use outbox::{Gauge, OutboxBacklog, OutboxRow, OutboxTable};
pub use pruning::{AutomaticMarks, SettledOffsets};
pub use read::{DATABASE_NAME, POSTGRES, chosen_database, sql_name};
pub use schema::{SchemaChange, changes, inspect, prune};
pub use step::{Marks, OnUnmet, Postgres, Statement, partition_in_marks};
pub use transaction::{Execution, Work};
