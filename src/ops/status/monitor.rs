//! Samples a stage. It keeps its clients and what it has read, so that later samples are cheap and give rates.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::backlog::Backlog;
use super::place::InputPosition;
use super::report::{OpenTransaction, PartitionStatus, StageStatus};
use super::scan::scan;
use super::survey::{Survey, Surveyor};
use super::trend::{self, CatchUp, Point, Trend};
use crate::base::record::{Partition, now_ms};
use crate::kafka::{Cluster, TopicFacts};
use crate::ops::dead_letters::{DeadLetterTopics, Open, OpenCount};
use crate::plan::{Plan, Stage};
use crate::steps::postgres::Gauge;

/// Retention is at risk once the oldest unread record has less than this share of it left.
const RETENTION_MARGIN: f64 = 0.25;

pub struct Monitor {
    surveyor: Surveyor,
    /// By the id of the topic, so that nothing is remembered of one that was deleted.
    watched: BTreeMap<(String, i32), (Backlog, Trend)>,
    letters: Option<(DeadLetterTopics, OpenCount)>,
    outbox: Option<Gauge>,
}

impl Monitor {
    /// How long after a sample the next one can give rates, and tell a blocking transaction from a passing one.
    pub const SPAN: Duration = trend::SPAN;

    pub fn open(plan: &Plan, stage: &Arc<Stage>, cluster: &Arc<Cluster>) -> anyhow::Result<Monitor> {
        let outbox = stage.source.outbox.as_ref().map(Gauge::new);
        Ok(Monitor { surveyor: Surveyor::new(plan, stage, cluster)?, watched: BTreeMap::new(), letters: None, outbox })
    }

    pub fn sample(&mut self) -> anyhow::Result<StageStatus> {
        let survey = self.surveyor.survey()?;
        let mut partitions = self.partitions(&survey, Instant::now())?;
        let stage = Arc::clone(&self.surveyor.stage);
        let mut problems = survey.problems(&stage);
        match self.open_letters(&survey) {
            Ok(open) => {
                for (status, place) in partitions.iter_mut().zip(&survey.places) {
                    let open = open.get(&place.partition).filter(|open| open.count > 0);
                    status.open_letters = open.map_or(0, |open| open.count);
                    status.oldest_letter_age_ms = open.map(|open| age_ms(open.oldest_ms));
                }
            }
            Err(error) => problems.push(format!("the dead letters cannot be counted: {error:#}")),
        }
        let outbox = self.outbox.as_mut().map(Gauge::backlog).transpose().unwrap_or_else(|failure| {
            problems.push(format!("the outbox's backlog cannot be counted: {failure}"));
            None
        });
        Ok(StageStatus {
            outbox,
            stage: stage.name.clone(),
            group: stage.group.clone(),
            has_run: survey.has_run,
            paused_at: survey.pause.as_ref().map(|pause| pause.at),
            paused: (survey.pause.map(|pause| pause.reason))
                .or_else(|| survey.moved_keys.filter(|moved| !moved.is_only_order).map(|moved| moved.cause())),
            members: survey.members.len(),
            member_ids: survey.members,
            problems,
            partitions,
        })
    }

    fn partitions(&mut self, survey: &Survey, at: Instant) -> anyhow::Result<Vec<PartitionStatus>> {
        let facts = |place: &InputPosition| &survey.topics[&*place.partition.topic];
        let id = |place: &InputPosition| (facts(place).id.clone(), place.partition.number);
        let from = |place: &InputPosition| place.readable().0;
        let unread = survey.places.iter().map(|place| {
            let known = self.watched.get(&id(place)).map(|(backlog, _)| backlog.clone());
            (place.partition.clone(), from(place)..place.extent.stable.0, known)
        });
        let backlogs = Backlog::of_each(&self.surveyor.reader, unread.collect())?;

        let (mut earlier, mut statuses) = (std::mem::take(&mut self.watched), Vec::new());
        for (place, backlog) in survey.places.iter().zip(backlogs) {
            let mut trend = earlier.remove(&id(place)).map(|(_, trend)| trend).unwrap_or_default();
            trend.add(Point { at, next: from(place), stable: place.extent.stable.0, end: place.extent.end.0 });
            let oldest_ms = match backlog.oldest_ms {
                None if trend.blocked_for().is_some() => self.first_hidden_ms(place)?,
                found => found,
            };
            statuses.push(describe(place, facts(place), backlog.lag(place.extent.end.0), oldest_ms, &trend));
            self.watched.insert(id(place), (backlog, trend));
        }
        Ok(statuses)
    }

    /// The timestamp of the open transaction's first record.
    fn first_hidden_ms(&self, place: &InputPosition) -> anyhow::Result<Option<i64>> {
        let (hidden, mut timestamp) = ((place.partition.clone(), place.extent.stable.0..place.extent.end.0), None);
        scan(&self.surveyor.probe, &[hidden], |_, record| {
            timestamp = record.timestamp;
            ControlFlow::Break(())
        })?;
        Ok(timestamp)
    }

    /// After a failure, the next call starts afresh.
    fn open_letters(&mut self, survey: &Survey) -> anyhow::Result<BTreeMap<Partition, Open>> {
        let (dlt, mut count) = match self.letters.take() {
            Some(known) => known,
            None => match self.surveyor.dlt(survey)? {
                Some(dlt) => (dlt, OpenCount::new()),
                None => return Ok(BTreeMap::new()),
            },
        };
        let open = count.refresh(&dlt)?;
        self.letters = Some((dlt, count));
        Ok(open)
    }
}

fn describe(
    place: &InputPosition,
    topic: &TopicFacts,
    lag: u64,
    oldest_ms: Option<i64>,
    trend: &Trend,
) -> PartitionStatus {
    let (age_ms, catch_up, extent) = (oldest_ms.map(age_ms), trend.catch_up(lag), place.extent);
    let retention = topic.retention_ms().zip(age_ms).map(|(kept_ms, age_ms)| (kept_ms, (kept_ms - age_ms).max(0)));
    let is_close = retention.is_some_and(|(kept_ms, left_ms)| left_ms as f64 <= kept_ms as f64 * RETENTION_MARGIN);
    PartitionStatus {
        topic: place.partition.topic.to_string(),
        partition: place.partition.number,
        offset: place.next.map(|next| next.0),
        lag,
        age_ms,
        catch_up_ms: if let CatchUp::In(time) = catch_up { Some(millis(time)) } else { None },
        never_catches_up: catch_up == CatchUp::Never,
        retention_left_ms: retention.map(|(_, left_ms)| left_ms),
        retention_at_risk: is_close || place.deleted_unread() > 0,
        deleted_unread: place.deleted_unread(),
        waiting_retries: place.waiting_retries(),
        waiting_replays: place.waiting_replays(),
        held_keys: place.offset_metadata.held_keys,
        held_records: place.offset_metadata.held_records,
        windows: place.offset_metadata.windows,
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
