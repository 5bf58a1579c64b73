//! Outputs keep their source's timestamp, and retention goes by that. So a target can delete a backlog as it arrives.

use std::ops::ControlFlow;
use std::time::Duration;

use super::EngineError;
use super::opening::Openings;
use crate::base::record::{Partition, now_ms};
use crate::kafka::{Bound, Isolation, SharedClients, TopicFacts};
use crate::ops::status::scan;
use crate::ops::topics::Topics;
use crate::plan::Stage;

#[derive(Debug, thiserror::Error)]
#[error(
    "the next record of {partition} is older than the retention.ms of {target} ({}), and outputs keep their \
     source's timestamp, so Kafka would delete them as they arrive.\n\
     Set retention.ms={needed_ms} on {target}, or message.timestamp.type=LogAppendTime; \
     or pass the old records with `onceflow offsets reset FILE --to`.",
    humantime::format_duration(Duration::from_millis(*.kept_ms as u64))
)]
pub struct ShortRetention {
    partition: Partition,
    target: String,
    kept_ms: i64,
    /// This is the source's own retention.
    needed_ms: i64,
}

/// Fails if a task would begin with a record that its source still keeps, and a target would not.
pub fn check(stage: &Stage, clients: &SharedClients, topics: &Topics, openings: &Openings) -> Result<(), EngineError> {
    // A later part gives a record that its target would delete at once the current time.
    if stage.part > 0 {
        return Ok(());
    }
    // A compensation is stamped with the time of the failure.
    let is_stamped = |output| stage.compensation.as_ref().is_some_and(|it| it.target.output == output);
    let targets = stage.targets().filter(|target| !is_stamped(target.output)).map(|target| stage.topic(target.output));
    let shortest = targets.filter_map(|name| Some((kept_ms(topics.get(name)?)?, name))).min();
    let Some((kept_ms, target)) = shortest else { return Ok(()) };
    let source_ms = |partition: &Partition| topics[&*partition.topic].retention_ms();
    let at_risk = Vec::from_iter(openings.keys().filter(|it| source_ms(it).is_none_or(|ms| ms > kept_ms)).cloned());
    let expired_ms = now_ms().saturating_sub(kept_ms);
    if at_risk.is_empty() || expired_ms <= 0 {
        return Ok(());
    }
    let first_kept = clients.bounds(&at_risk, Bound::Time(expired_ms), Isolation::Committed)?;
    let stretch = |(partition, end): (&Partition, _)| (partition.clone(), openings[partition].start.next.0..end);
    let stretches = Vec::from_iter(at_risk.iter().zip(first_kept.iter().map(|next| next.0)).map(stretch));
    // Those offsets may hold only markers, or records with no timestamp, whose outputs get the current time.
    let mut expired = None;
    scan(clients, Isolation::Committed, &stretches, |at, record| {
        expired = expired.or(record.timestamp.is_some_and(|time| time > 0).then_some(at));
        ControlFlow::Break(())
    })?;
    expired.map_or(Ok(()), |at| {
        let (partition, needed_ms) = (at_risk[at].clone(), source_ms(&at_risk[at]).unwrap_or(-1));
        Err(ShortRetention { partition, target: target.to_owned(), kept_ms, needed_ms }.into())
    })
}

/// Says for how long after its own timestamp the topic keeps a record, unless that is for ever or plays no part.
fn kept_ms(facts: &TopicFacts) -> Option<i64> {
    facts.retention_ms().filter(|_| facts.config.get("message.timestamp.type").is_none_or(|kind| kind == "CreateTime"))
}
