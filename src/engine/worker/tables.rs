//! A worker's local stores of its stage's tables. They are loaded before any task opens, and followed from then on.
//!
//! They are read on the worker's own thread, between records, so a lookup needs no lock.

use std::sync::Arc;
use std::sync::mpsc::TryRecvError;

use bumpalo::Bump;

use super::slots::TaskSlots;
use super::table_ends::EndsWatch;
use super::table_loader::TableLoader;
use crate::base::record::{NextOffset, Partition, Record};
use crate::engine::EngineError;
use crate::engine::ask_again::AskAgain;
use crate::engine::host::{Host, LogReader, TableInquiry};
use crate::engine::metrics::TablePulse;
use crate::engine::opening::TableLogs;
use crate::format::registry::Schemas;
use crate::plan::Stage;
use crate::store::Changelog;
use crate::store::table::Rows;

/// The topics are looked at this often, for their ends, their ids and new partitions.
const SURVEY_INTERVAL_MS: i64 = 10_000;
const RETRY_PAUSE_MS: i64 = 500;
const SAVE_INTERVAL_MS: i64 = 100;

pub struct StageTables {
    stage: Arc<Stage>,
    /// There is one for each of the stage's tables, or none before the first survey.
    pub rows: Vec<Rows>,
    loaders: Vec<TableLoader>,
    watches: Vec<EndsWatch>,
    /// An inquiry is kept with the time at which it was made.
    inquiry: Option<(TableInquiry, i64)>,
    ask_again: AskAgain,
    survey_due_ms: i64,
    save_due_ms: i64,
}

impl StageTables {
    pub fn new(stage: &Arc<Stage>) -> StageTables {
        let (rows, loaders, inquiry, ask_again) = Default::default();
        let watches = (0..stage.tables.len()).map(EndsWatch::new).collect();
        StageTables {
            stage: Arc::clone(stage),
            rows,
            loaders,
            watches,
            inquiry,
            ask_again,
            survey_due_ms: 0,
            save_due_ms: 0,
        }
    }

    pub fn are_loaded(&self) -> bool {
        self.loaders.iter().filter(|loader| loader.is_loaded).count() == self.stage.tables.len()
    }

    /// Moves them towards loaded and keeps them so, without waiting. Returns the place of one that must be discarded.
    pub fn tend(&mut self, host: &mut impl Host, schemas: &mut Schemas) -> Result<Option<usize>, EngineError> {
        if self.stage.tables.is_empty() {
            return Ok(None);
        }
        let now_ms = host.now_ms();
        if let Some((surveys, asked_ms)) = self.survey(host, now_ms)? {
            if self.rows.is_empty() {
                self.open(host, &surveys, now_ms)?;
            }
            for (at, logs) in surveys.iter().enumerate() {
                if !self.loaders[at].take_survey(&mut self.rows[at], logs, asked_ms) {
                    return Ok(Some(at));
                }
                self.watches[at].take_survey(logs, asked_ms);
                if let TablePulse { is_loaded: false, lag, .. } = self.loaders[at].pulse(&self.rows[at]) {
                    tracing::info!(table = self.stage.tables[at].name, offsets_left = lag, "loading table");
                }
            }
        }
        for (loader, rows) in self.loaders.iter_mut().zip(&mut self.rows) {
            loader.steer(rows, (host, schemas), now_ms)?;
        }
        if now_ms >= self.save_due_ms {
            self.save_due_ms = now_ms + SAVE_INTERVAL_MS;
            self.rows.iter_mut().try_for_each(Rows::save)?;
        }
        Ok(None)
    }

    /// Lets the tasks go on whose tables have been read far enough.
    pub fn confirm_ends(&mut self, slots: &mut TaskSlots, now_ms: i64) {
        for ((watch, rows), table) in self.watches.iter_mut().zip(&self.rows).zip(&self.stage.tables) {
            if watch.follow(table, rows.positions(), slots, now_ms) {
                self.survey_due_ms = self.survey_due_ms.min(now_ms);
            }
        }
    }

    /// Asks where each table ends that a task waits for.
    pub fn ask_for_ends(
        &mut self,
        slots: &mut TaskSlots,
        log: &impl LogReader,
        now_ms: i64,
    ) -> Result<(), EngineError> {
        let mut watches = self.watches.iter_mut().zip(&self.rows);
        watches.try_for_each(|(watch, rows)| watch.ask_if_awaited(rows.positions(), (slots, log), now_ms))
    }

    /// Returns each table's partitions and when they were asked for, if an answer has just come.
    fn survey(&mut self, host: &impl Host, now_ms: i64) -> Result<Option<(TableLogs, i64)>, EngineError> {
        let Some((inquiry, asked_ms)) = self.inquiry.take() else {
            if now_ms >= self.survey_due_ms && !host.awaits_table_writers() {
                self.inquiry = Some((host.inquire_tables()?, now_ms));
            }
            return Ok(None);
        };
        match inquiry.try_recv() {
            Ok(Ok(surveys)) => {
                self.ask_again.clear();
                self.survey_due_ms = now_ms + SURVEY_INTERVAL_MS;
                return Ok(Some((surveys, asked_ms)));
            }
            Ok(Err(error)) if self.ask_again.allows(&error, host.now()) => {
                tracing::warn!(stage = self.stage.name, cause = %error, "cannot find where the tables end; trying again");
                self.survey_due_ms = now_ms + RETRY_PAUSE_MS;
            }
            Ok(Err(error)) => return Err(error),
            Err(TryRecvError::Empty) => self.inquiry = Some((inquiry, asked_ms)),
            Err(TryRecvError::Disconnected) => return Err(EngineError::Panicked(self.stage.id.clone())),
        }
        Ok(None)
    }

    fn open(&mut self, host: &mut impl Host, surveys: &[Vec<Changelog>], now_ms: i64) -> Result<(), EngineError> {
        let stage = &*self.stage;
        let open = |(at, logs): (usize, &Vec<_>)| Rows::open((&stage.tables, at), host.table_store(at)?, logs, now_ms);
        self.rows = surveys.iter().enumerate().map(open).collect::<Result<_, _>>()?;
        self.loaders = stage.tables.iter().map(TableLoader::new).collect();
        Ok(())
    }

    /// Lets go of their stores, so that they open as at the start. No task may be running.
    pub fn close(&mut self, log: &impl LogReader) -> Result<Vec<Rows>, EngineError> {
        let StageTables { rows, mut loaders, .. } = std::mem::replace(self, StageTables::new(&self.stage));
        loaders.iter_mut().try_for_each(|loader| loader.stop(log))?;
        Ok(rows)
    }

    /// Returns the index of the table that this is a partition of.
    pub fn place_of(&self, partition: &Partition) -> Option<usize> {
        self.stage.tables.iter().position(|table| *table.topic == *partition.topic)
    }

    /// Takes a record that no task reads.
    pub fn take(
        &mut self,
        is_from: impl Fn(&Partition) -> bool,
        record: &Record<'_>,
        schemas: &mut Schemas,
        arena: &Bump,
    ) -> Result<(), EngineError> {
        let Some((at, number)) = self.find(is_from) else { return Ok(()) };
        self.loaders[at].take(&mut self.rows[at], (number, record), schemas, arena)
    }

    pub fn pass_to(&mut self, partition: &Partition, next: NextOffset) {
        if let Some((at, number)) = self.find(|other| other == partition) {
            self.rows[at].pass_to(number, next);
        }
    }

    fn find(&self, is_it: impl Fn(&Partition) -> bool) -> Option<(usize, usize)> {
        self.loaders.iter().enumerate().find_map(|(at, loader)| Some((at, loader.find(&is_it)?)))
    }

    pub fn pulses(&self) -> Vec<TablePulse> {
        let pulse = |at: usize| Some(self.loaders.get(at)?.pulse(&self.rows[at]));
        (0..self.stage.tables.len()).map(|at| pulse(at).unwrap_or_default()).collect()
    }
}
