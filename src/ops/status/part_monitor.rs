//! Samples one part of a stage. It keeps what it has read, so that later samples are cheap and give rates.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::backlog::Backlog;
use super::causes::{RetryCauses, foremost};
use super::event_time::EventTimeWatch;
use super::input::InputPosition;
use super::report::{OpenTransaction, PartitionStatus, StageStatus};
use super::scan::scan;
use super::snapshot::{Observer, Snapshot};
use super::survey::{Survey, Surveyor};
use super::trend::{CatchUp, Point, Trend};
use crate::base::record::now_ms;
use crate::kafka::{Isolation, TopicFacts};
use crate::ops::dead_letters::{CauseCounts, OpenByInput, OpenCount};
use crate::plan::Stage;
use crate::steps::postgres::Gauge;

/// Retention is at risk once the oldest unread record has less than this share of it left.
const RETENTION_MARGIN: f64 = 0.25;

pub struct PartMonitor {
    surveyor: Surveyor,
    /// The key has the id of the topic, so that nothing is remembered of one that was deleted.
    watched: BTreeMap<(String, i32), (Backlog, Trend)>,
    open_count: Option<OpenCount>,
    retry_causes: RetryCauses,
    outbox: Option<Gauge>,
    event_time: Option<EventTimeWatch>,
}

impl PartMonitor {
    pub fn new(observer: &Arc<Observer>, stage: &Arc<Stage>) -> PartMonitor {
        let (outbox, watched) = (stage.source.outbox.as_ref().map(Gauge::new), BTreeMap::new());
        let (surveyor, event_time) = (Surveyor::new(observer, stage), EventTimeWatch::of(observer, stage));
        PartMonitor { surveyor, watched, open_count: None, retry_causes: RetryCauses::default(), outbox, event_time }
    }

    /// The first part counts the open dead `letters` of all. Each adds the causes of its `retries`.
    pub fn sample(
        &mut self,
        snapshot: &Snapshot,
        letters: &mut OpenByInput,
        retries: &mut Vec<CauseCounts>,
    ) -> Result<StageStatus> {
        let survey = self.surveyor.survey_in(snapshot)?;
        let mut partitions = self.partitions(&survey, snapshot.at)?;
        let stage = Arc::clone(&self.surveyor.stage);
        let mut problems = survey.problems(&stage);
        match stage.is_first().then(|| self.open_letters(&survey, snapshot)) {
            Some(Ok(open)) => *letters = open,
            Some(Err(error)) => problems.push(format!("the dead letters cannot be counted: {error:#}")),
            None => {}
        }
        match self.retry_causes.refresh(&self.surveyor.clients, &survey) {
            Ok(causes) => retries.push(causes),
            Err(error) => problems.push(format!("the causes of the retries cannot be read: {error}")),
        }
        for (status, input) in partitions.iter_mut().zip(&survey.inputs) {
            status.timed_step = stage.timed_step().map(|step| step.kind);
            let open = letters.get(&(stage.id.clone(), input.partition.clone())).filter(|open| open.count > 0);
            status.open_letters = open.map_or(0, |open| open.count);
            status.oldest_letter_age_ms = open.map(|open| age_ms(open.oldest_ms));
        }
        let outbox = self.outbox.as_mut().map(Gauge::backlog).transpose().unwrap_or_else(|failure| {
            problems.push(format!("the outbox's backlog cannot be counted: {failure}"));
            None
        });
        let event_time = self.event_time.as_ref().map(|watch| watch.status(&survey, &partitions, &mut problems));
        Ok(StageStatus {
            outbox,
            event_time,
            stage: stage.name.clone(),
            group: stage.group.clone(),
            has_run: survey.has_run,
            paused_at: survey.pause.as_ref().map(|pause| pause.at),
            paused: (survey.pause.map(|pause| pause.reason))
                .or_else(|| survey.moved_keys.filter(|moved| !moved.is_only_order).map(|moved| moved.cause())),
            members: survey.members.len(),
            member_ids: survey.members,
            problems,
            retry_causes: Vec::new(),
            dead_letter_causes: self.open_count.as_ref().map(|count| foremost(&count.causes())).unwrap_or_default(),
            partitions,
        })
    }

    fn partitions(&mut self, survey: &Survey, at: Instant) -> Result<Vec<PartitionStatus>> {
        let facts = |input: &InputPosition| &survey.topics[&*input.partition.topic];
        let id = |input: &InputPosition| (facts(input).id.clone(), input.partition.number);
        let from = |input: &InputPosition| input.readable().0;
        let unread = survey.inputs.iter().map(|input| {
            let known = self.watched.get(&id(input)).map(|(backlog, _)| backlog.clone());
            (input.partition.clone(), from(input)..input.extent.stable.0, known)
        });
        let backlogs = Backlog::of_each(&self.surveyor.clients, unread.collect())?;

        let (mut earlier, mut statuses) = (std::mem::take(&mut self.watched), Vec::new());
        for (input, backlog) in survey.inputs.iter().zip(backlogs) {
            let mut trend = earlier.remove(&id(input)).map(|(_, trend)| trend).unwrap_or_default();
            trend.add(Point { at, next: from(input), stable: input.extent.stable.0, end: input.extent.end.0 });
            let oldest_ms = match backlog.oldest_ms {
                None if trend.blocked_for().is_some() => self.first_hidden_ms(input)?,
                found => found,
            };
            let lag = backlog.lag(input.extent.end.0);
            statuses.push(report(input, facts(input), lag, oldest_ms.map(age_ms), &trend));
            self.watched.insert(id(input), (backlog, trend));
        }
        Ok(statuses)
    }

    /// The timestamp of the open transaction's first record.
    fn first_hidden_ms(&self, input: &InputPosition) -> Result<Option<i64>> {
        let (hidden, mut timestamp) = ((input.partition.clone(), input.extent.stable.0..input.extent.end.0), None);
        scan(&self.surveyor.clients, Isolation::Uncommitted, &[hidden], |_, record| {
            timestamp = record.timestamp;
            ControlFlow::Break(())
        })?;
        Ok(timestamp)
    }

    /// After a failure, the next call starts afresh.
    fn open_letters(&mut self, survey: &Survey, snapshot: &Snapshot) -> Result<OpenByInput> {
        let mut count = self.open_count.take().unwrap_or_default();
        let Some(dlt) = self.surveyor.dlt(survey) else { return Ok(BTreeMap::new()) };
        let extents = snapshot.dead_letters.as_ref().map_err(Clone::clone)?;
        let open = count.refresh(&dlt, &snapshot.topics, extents)?;
        self.open_count = Some(count);
        Ok(open)
    }
}

fn report(input: &InputPosition, topic: &TopicFacts, lag: u64, age_ms: Option<i64>, trend: &Trend) -> PartitionStatus {
    let (catch_up, extent) = (trend.catch_up(lag), input.extent);
    let retention = topic.retention_ms().zip(age_ms).map(|(kept_ms, age_ms)| (kept_ms, (kept_ms - age_ms).max(0)));
    let is_close = retention.is_some_and(|(kept_ms, left_ms)| left_ms as f64 <= kept_ms as f64 * RETENTION_MARGIN);
    PartitionStatus {
        topic: input.partition.topic.to_string(),
        partition: input.partition.number,
        repartition: input.is_repartition,
        offset: input.next.map(|next| next.0),
        lag,
        age_ms,
        catch_up_ms: if let CatchUp::In(time) = catch_up { Some(millis(time)) } else { None },
        never_catches_up: catch_up == CatchUp::Never,
        retention_left_ms: retention.map(|(_, left_ms)| left_ms),
        retention_at_risk: is_close || input.deleted_unread() > 0,
        deleted_unread: input.deleted_unread(),
        waiting_retries: input.waiting_retries(),
        waiting_replays: input.waiting_replays(),
        held_keys: input.metadata.held_keys,
        held_records: input.metadata.held_records,
        set_aside: input.metadata.set_aside,
        merging_records: input.merging_records(),
        windows: input.metadata.windows,
        timed_step: None,
        open_letters: 0,
        oldest_letter_age_ms: None,
        blocked: trend.blocked_for().map(|time| OpenTransaction {
            offset: extent.stable.0,
            hidden: (extent.end.0 - extent.stable.0) as u64,
            for_ms: millis(time),
        }),
    }
}

fn age_ms(timestamp: i64) -> i64 {
    now_ms().saturating_sub(timestamp).max(0)
}

fn millis(time: Duration) -> i64 {
    time.as_millis().try_into().unwrap_or(i64::MAX)
}
