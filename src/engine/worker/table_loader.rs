//! Reads the partitions of one table into its rows.

use std::sync::Arc;

use bumpalo::Bump;

use crate::base::record::{NextOffset, Partition, Record};
use crate::engine::EngineError;
use crate::engine::host::LogReader;
use crate::engine::metrics::TablePulse;
use crate::format::codec::Need;
use crate::format::registry::Schemas;
use crate::store::Changelog;
use crate::store::table::{Rows, Table, Untaken};

/// However briefly a topic keeps its tombstones, a shorter silence than this is no reason to load it again: an open
/// transaction can last half as long.
const SHORTEST_SILENCE_MS: i64 = 30 * 60 * 1000;

pub struct TableLoader {
    table: Arc<Table>,
    /// There is one for each partition, in order.
    cursors: Vec<TableCursor>,
    /// The partitions had these ends at this time. A goal is kept until it is reached.
    goal: Option<(Vec<NextOffset>, i64)>,
    /// It has reached its first goal.
    pub is_loaded: bool,
    skipped: u64,
}

struct TableCursor {
    topic_id: String,
    partition: Partition,
    /// The partition ended here at the last survey.
    end: NextOffset,
    is_reading: bool,
    /// It waits for this schema of its next record's key.
    lacks: Option<Need>,
}

impl TableLoader {
    pub fn new(table: &Arc<Table>) -> TableLoader {
        TableLoader { table: Arc::clone(table), cursors: Vec::new(), goal: None, is_loaded: false, skipped: 0 }
    }

    /// Takes the partitions as they were after `asked_ms`. Says whether the rows can still be trusted.
    pub fn take_survey(&mut self, rows: &mut Rows, logs: &[Changelog], asked_ms: i64) -> bool {
        // Compaction may have removed a delete that it has yet to read.
        let has_slept = |log: &Changelog| {
            self.is_loaded && asked_ms - rows.current_at_ms() > SHORTEST_SILENCE_MS.max(log.deletes_kept_ms / 2)
        };
        if logs.first().is_none_or(|log| !rows.is_of(&log.topic_id) || has_slept(log)) {
            return false;
        }
        rows.set_clock(asked_ms);
        logs.iter().skip(rows.positions().len()).for_each(|log| rows.add_partition(log.first));
        for (number, log) in logs.iter().enumerate() {
            match self.cursors.get_mut(number) {
                Some(cursor) => cursor.end = log.end,
                None => {
                    let partition = Partition::new(&self.table.topic, number as i32);
                    let (topic_id, end) = (log.topic_id.clone(), log.end);
                    self.cursors.push(TableCursor { topic_id, partition, end, is_reading: false, lacks: None });
                }
            }
        }
        let (goal, _) = self.goal.get_or_insert_with(|| (logs.iter().map(|log| log.end).collect(), asked_ms));
        // An unclean election may have cut a log short.
        goal.iter_mut().zip(logs).for_each(|(end, log)| *end = log.end.min(*end));
        true
    }

    /// Reads each partition that can go on, and notes a goal that has been reached.
    pub fn steer(
        &mut self,
        rows: &mut Rows,
        (log, schemas): (&impl LogReader, &mut Schemas),
        now_ms: i64,
    ) -> Result<(), EngineError> {
        for (cursor, &next) in self.cursors.iter_mut().zip(rows.positions()) {
            if let Some(need) = cursor.lacks.clone() {
                cursor.stop(log)?;
                if !schemas.catalog.knows(&need) && !schemas.fetch(&need)? {
                    continue;
                }
                cursor.lacks = None;
            }
            if !cursor.is_reading {
                log.start(&cursor.topic_id, &cursor.partition, next)?;
                cursor.is_reading = true;
            }
        }
        let is_reached = |(ends, _): &mut (Vec<_>, _)| ends.iter().zip(rows.positions()).all(|(end, next)| next >= end);
        let Some((_, asked_ms)) = self.goal.take_if(is_reached) else { return Ok(()) };
        rows.set_current_at(if self.is_loaded { asked_ms } else { now_ms });
        if !std::mem::replace(&mut self.is_loaded, true) {
            rows.note_loaded();
            rows.save()?;
            tracing::info!(table = self.table.name, "table loaded");
        }
        Ok(())
    }

    pub fn stop(&mut self, log: &impl LogReader) -> Result<(), EngineError> {
        self.cursors.iter_mut().try_for_each(|cursor| cursor.stop(log))
    }

    /// Returns the partition's number, if it is being read.
    pub fn find(&self, is_it: impl Fn(&Partition) -> bool) -> Option<usize> {
        self.cursors.iter().position(|cursor| is_it(&cursor.partition) && cursor.is_reading && cursor.lacks.is_none())
    }

    pub fn take(
        &mut self,
        rows: &mut Rows,
        (number, record): (usize, &Record<'_>),
        schemas: &mut Schemas,
        arena: &Bump,
    ) -> Result<(), EngineError> {
        // The client has been known to hand a record out twice.
        if record.offset < rows.positions()[number].0 {
            return Ok(());
        }
        loop {
            match rows.put((number as i32, record), &schemas.catalog, arena) {
                Ok(()) => break,
                Err(Untaken::Need(need)) if schemas.fetch(&need)? => {}
                Err(Untaken::Need(need)) => {
                    self.cursors[number].lacks = Some(need);
                    return Ok(());
                }
                Err(Untaken::Key(cause)) => {
                    self.skipped += 1;
                    // The wrong `key_format` would make it a line for each row.
                    if self.skipped.is_power_of_two() {
                        let (partition, offset) = (&self.cursors[number].partition, record.offset);
                        let so_far = self.skipped;
                        tracing::warn!(%partition, offset, so_far, %cause, "skipping a row whose key cannot be read");
                    }
                    break;
                }
                Err(Untaken::Store(error)) => return Err(error.into()),
            }
        }
        rows.pass_to(number, NextOffset(record.offset + 1));
        Ok(())
    }

    pub fn pulse(&self, rows: &Rows) -> TablePulse {
        let left = self.cursors.iter().zip(rows.positions()).map(|(cursor, next)| (cursor.end.0 - next.0).max(0));
        TablePulse { is_loaded: self.is_loaded, lag: left.sum::<i64>() as u64, skipped: self.skipped }
    }
}

impl TableCursor {
    fn stop(&mut self, log: &impl LogReader) -> Result<(), EngineError> {
        if std::mem::take(&mut self.is_reading) { log.stop(&self.partition) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::MemoryStore;

    const HOUR_MS: i64 = 3600 * 1000;

    #[test]
    fn a_loaded_table_is_distrusted_if_its_topic_is_another_or_a_delete_may_have_passed() {
        let stage = crate::store::table::tests::stage("text");
        let log = |topic_id: &str, deletes_kept_ms| {
            [Changelog { topic_id: topic_id.into(), first: NextOffset(0), end: NextOffset(0), deletes_kept_ms }]
        };
        let trusts = |topic_id, kept_ms, silence_ms| {
            let mut rows =
                Rows::open((&stage.tables, 0), Box::<MemoryStore>::default(), &log("a", kept_ms), 0).unwrap();
            let mut loader = TableLoader { is_loaded: true, ..TableLoader::new(&stage.tables[0]) };
            loader.take_survey(&mut rows, &log(topic_id, kept_ms), silence_ms)
        };
        assert!(trusts("a", 24 * HOUR_MS, 12 * HOUR_MS) && trusts("a", 0, HOUR_MS / 2));
        assert!(!trusts("a", 24 * HOUR_MS, 12 * HOUR_MS + 1) && !trusts("a", 0, HOUR_MS));
        assert!(!trusts("b", 24 * HOUR_MS, 0));
    }
}
