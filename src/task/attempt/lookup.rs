//! The `lookup` step: a key to its row in a table.

use std::collections::BTreeMap;

use super::{Attempt, Flow};
use crate::base::value::Value;
use crate::plan::{Draft, Lookup, OnMissing};
use crate::store::StoreError;
use crate::store::table::{Row, spell_key};
use crate::task::failure::{Class, Fault};

/// What an entry takes besides its key and its row.
const ENTRY_BYTES: usize = 64;

/// The rows that a record has seen in this delivery, and the keys that had none. Its steps are run again for each
/// answer, and must then see what its calls were made with, whatever has reached the table since.
#[derive(Default)]
pub struct SeenRows {
    /// By the table's place and the key.
    rows: BTreeMap<(usize, Vec<u8>), Vec<u8>>,
    growth: usize,
}

impl SeenRows {
    /// The bytes that it has gained since the last call.
    pub fn take_growth(&mut self) -> usize {
        std::mem::take(&mut self.growth)
    }
}

impl<'a> Attempt<'a, '_> {
    #[inline]
    pub(super) fn lookup(&mut self, lookup: &'a Lookup, draft: &Draft<'a>) -> Result<Flow<'a>, Fault> {
        let (table, context) = (&*self.stage.tables[lookup.table], self.context);
        let key = lookup.key.as_ref().map_or(Ok(draft.key.value()), |key| key.build(&mut self.frame))?;
        let key = spell_key(key, &table.codecs.key, context.arena)
            .map_err(|error| Fault::Invalid(format!("cannot use the key: {error}")))?;
        let stored = match key {
            Some(key) => self.row(lookup.table, key)?,
            None => &[],
        };
        let name = &table.name;
        let row = match Row::read(stored) {
            Some(Row::Value(bytes, header)) => {
                let decoded = table.codecs.value.decode(bytes, header.as_slice(), context.catalog, context.arena);
                decoded.map_err(|error| Fault::of_codec(error, format_args!("decode the row of `{name}`")))?.value
            }
            Some(Row::Claimed) => return Err(Fault::Invalid(format!("the row of `{name}` is in an object store"))),
            None if lookup.missing == OnMissing::Null => Value::Null,
            None if key.is_none() => return Err(Fault::Invalid(format!("the key to look up in `{name}` is null"))),
            None => return Err(self.lacks_row(name, lookup.missing)),
        };
        self.frame.set(lookup.into, row);
        Ok(Flow::On)
    }

    #[inline]
    fn row(&mut self, table: usize, key: &[u8]) -> Result<&'a [u8], Fault> {
        let (rows, arena) = (&self.context.tables[table], self.context.arena);
        let blocked = |error: StoreError| Fault::Blocked(error.into());
        let row = match self.means.as_mut().and_then(|means| means.seen.as_deref_mut()) {
            None => rows.get(key, arena).map_err(blocked)?,
            Some(seen) => match seen.rows.get(&(table, key.to_vec())) {
                Some(row) => arena.alloc_slice_copy(row),
                None => {
                    let row = rows.get(key, arena).map_err(blocked)?;
                    seen.growth += ENTRY_BYTES + key.len() + row.len();
                    seen.rows.insert((table, key.to_vec()), row.to_vec());
                    row
                }
            },
        };
        self.frame.charge(1, key.len() + row.len())?;
        Ok(row)
    }

    #[cold]
    fn lacks_row(&self, table: &str, missing: OnMissing) -> Fault {
        let message = format!("`{table}` has no row for the key");
        if missing == OnMissing::DeadLetter {
            Fault::Invalid(message)
        } else if self.occasion.answers.keys().all(|(step, _)| self.stage.callee(*step).is_repeatable()) {
            Fault::Failed(Class::Transient, message)
        } else {
            Fault::Failed(Class::Spent, format!("{message}; a tier would repeat a call that is not idempotent"))
        }
    }
}
