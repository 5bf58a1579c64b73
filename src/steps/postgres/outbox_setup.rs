//! What an outbox's table needs: our columns, a trigger that keeps the rows which are deleted before they are relayed,
//! and a note of the one stage that relays it.
//!
//! The trigger moves such a row to a table of its own. Refusing the `DELETE` would change the count of rows that an ORM
//! checks, and putting the row back would meet the table's constraints and fire its other triggers again.

use xxhash_rust::xxh3::xxh3_64;

use super::PostgresError;
use super::session::SqlSession;
use crate::plan::SqlName;

/// The first half of the relay's advisory lock's key. The second is the table's id.
pub const LOCK_SPACE: i32 = 0x6F6E_6365;
/// PostgreSQL cuts a longer name short.
const NAME_BYTES: usize = 63;

/// Can be run again.
pub fn sql(table: &SqlName) -> String {
    let index = SqlName::new(format!("onceflow_{}", table.name));
    let trigger = include_str!("outbox_setup.sql")
        .replace("{lock_space}", &LOCK_SPACE.to_string())
        .replace("{deleted}", &literal(&name_beside("deleted", table)))
        .replace("{relay}", &literal(&name_beside("relay", table)))
        .replace("{table}", &literal(&table.to_string()));
    format!(
        "ALTER TABLE {table}
  ADD COLUMN IF NOT EXISTS onceflow_seq bigint GENERATED ALWAYS AS IDENTITY,
  ADD COLUMN IF NOT EXISTS onceflow_created_at timestamptz NOT NULL DEFAULT now(),
  ADD COLUMN IF NOT EXISTS onceflow_relayed_at timestamptz;
CREATE INDEX IF NOT EXISTS {index} ON {table} (onceflow_seq) WHERE onceflow_relayed_at IS NULL;
{}",
        trigger.trim_end()
    )
}

/// Finds a row if the trigger is there and fires: the table's schema, and the trigger's arguments.
pub fn probe(table: &SqlName) -> String {
    format!(
        "SELECT nspname::text, tgargs FROM pg_trigger
         JOIN pg_class ON pg_class.oid = tgrelid JOIN pg_namespace ON pg_namespace.oid = relnamespace
         WHERE tgrelid = to_regclass({}) AND tgname = 'onceflow_keep_deleted' AND tgenabled IN ('O', 'A')",
        literal(&table.to_string())
    )
}

/// Our tables beside an outbox's.
pub struct SideTables {
    pub deleted: SqlName,
    pub relay: SqlName,
}

impl SideTables {
    /// The trigger names them, so they are found after the outbox has been renamed too.
    pub async fn find(session: &SqlSession, table: &SqlName) -> Result<SideTables, PostgresError> {
        let found = session.client.query_opt(&probe(table), &[]).await.map_err(PostgresError::outage)?;
        let tables = found.and_then(|row| {
            let names = str::from_utf8(row.get(1)).ok()?.split('\0');
            let mut tables = names.map(|name| SqlName { schema: Some(row.get(0)), name: name.to_owned() });
            Some(SideTables { deleted: tables.next()?, relay: tables.next()? })
        });
        tables.ok_or_else(|| {
            PostgresError::Invalid(format!(
                "the outbox needs `onceflow database apply`: {table} has no enabled trigger `onceflow_keep_deleted`, \
                 so a row that is deleted before it is relayed would be lost"
            ))
        })
    }
}

/// A long name ends in a hash, so that two outboxes never share a table.
fn name_beside(role: &str, table: &SqlName) -> String {
    let name = format!("onceflow_{role}_{}", table.name);
    if name.len() <= NAME_BYTES {
        return name;
    }
    format!("{}_{:016x}", &name[..name.floor_char_boundary(NAME_BYTES - 17)], xxh3_64(name.as_bytes()))
}

/// A string constant. It can neither end the dollar quotes around it nor hold one of the template's placeholders.
pub fn literal(text: &str) -> String {
    let quoted = text.replace('\'', "''");
    let escaped = quoted.replace('\\', r"\\").replace('$', r"\x24").replace('{', r"\x7b");
    format!("{}'{escaped}'", if escaped == quoted { "" } else { "E" })
}
