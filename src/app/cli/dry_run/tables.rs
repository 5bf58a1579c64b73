//! The rows that a dry run's lookups see.

use std::cell::RefCell;
use std::ops::ControlFlow;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::Context;
use bumpalo::Bump;

use super::DryRun;
use crate::app::cli::file::Loaded;
use crate::base::record::{Partition, Record};
use crate::format::FormatError;
use crate::format::registry::RegistryError;
use crate::ops::inspect::{OwnedRecord, Translator};
use crate::plan::Stage;
use crate::store::Disk;
use crate::store::table::{Rows, Table, Untaken};

/// A part has all of its stage's tables or none, and those that have them share them.
pub fn empty(stages: &[Arc<Stage>]) -> Vec<Rc<RefCell<Vec<Rows>>>> {
    let mut tables = Vec::new();
    for (at, stage) in stages.iter().enumerate() {
        let has_same = |it: &Arc<Stage>| it.whole_id == stage.whole_id && it.tables.len() == stage.tables.len();
        let shared = stages[..at].iter().position(has_same).map(|earlier| Rc::clone(&tables[earlier]));
        tables.push(shared.unwrap_or_else(|| Rc::new(RefCell::new(Rows::in_memory(&stage.tables)))));
    }
    tables
}

impl<'s> DryRun<'s> {
    /// These are the tables of a run of one stage.
    pub fn tables(&self) -> &'s [Arc<Table>] {
        &self.stage(self.part_with_tables()).tables
    }

    fn part_with_tables(&self) -> usize {
        self.stages.iter().position(|part| !part.tables.is_empty()).unwrap_or(0)
    }

    /// Gives a record to each stage that has its topic as a table. The inner error says why its key cannot be read.
    pub fn put_row(&mut self, record: &OwnedRecord) -> Result<Result<(), FormatError>, RegistryError> {
        let (headers, mut taken) = (Vec::from_iter(record.headers()), Ok(()));
        for (stage, rows) in self.stages.iter().zip(&self.tables) {
            if let Some(at) = stage.tables.iter().position(|table| Some(&table.topic) == record.topic.as_ref()) {
                let (rows, row) = (&mut rows.borrow_mut()[at], record.borrowed(&headers));
                // Kafka stamps every row, which keeps one that is valid from a later day from ending the history. Where
                // the timestamp is the version's time, a row without one has always held.
                let has_time = stage.tables[at].expressions.time.is_some();
                let row = Record { timestamp: row.timestamp.or(has_time.then_some(self.now_ms)), ..row };
                // A case need not move its clock along with its rows.
                self.trial_began_ms.into_iter().for_each(|now_ms| rows.set_clock(now_ms));
                taken = match put(rows, (0, &row), &mut self.translator)? {
                    Ok(()) => taken,
                    Err(Untaken::Key(error)) => Err(error),
                    Err(other) => unreachable!("the store is in memory: {other:?}"),
                };
            }
        }
        Ok(taken)
    }

    /// Reads the table at this place among [`DryRun::tables`] from the cluster. It may not fit in memory, so it goes to a
    /// temporary folder.
    pub fn load_table(&mut self, loaded: &Loaded, at: usize) -> anyhow::Result<()> {
        let part = self.part_with_tables();
        let (stage, folder) = (self.stage(part), tempfile::tempdir().context("cannot make a folder for a table")?);
        let log = loaded.log(&stage.tables[at].topic)?;
        let store = Disk::open(folder.path())?.store(&Partition::new(&log.topic, 0))?;
        let mut rows = Rows::open((&stage.tables, at), store, &[], 0)?;
        rows.set_clock(self.now_ms);
        log.read(log.starts.iter().copied().zip(log.ends.iter().copied()), |partition, record| {
            match put(&mut rows, (partition.number, record), &mut self.translator)? {
                Err(Untaken::Store(error)) => Err(error.into()),
                // A running stage skips a key that it cannot read too.
                _ => Ok(ControlFlow::Continue(())),
            }
        })?;
        self.tables[part].borrow_mut()[at] = rows;
        self.folders.push(folder);
        Ok(())
    }
}

fn put(
    rows: &mut Rows,
    record: (i32, &Record<'_>),
    translator: &mut Translator,
) -> Result<Result<(), Untaken>, RegistryError> {
    translator.with_catalog(|catalog| match rows.put(record, catalog, &Bump::new()) {
        Err(Untaken::Need(need)) => Err(need),
        taken => Ok(taken),
    })
}
