//! What event time a stage has reached, and which input keeps it from being later.

use std::sync::Arc;

use super::report::{EventTimeStatus, PartitionStatus, SlowestInput};
use super::snapshot::Observer;
use super::survey::Survey;
use crate::base::record::now_ms;
use crate::ops::surveyor::Surveyor;
use crate::plan::{EventClock, Stage};
use crate::task::HeldBy;

pub struct EventTimeWatch {
    stage: String,
    clock: Arc<EventClock>,
    surveyor: Surveyor,
}

/// One of the clock's own partitions, and the time that its task has reached.
type OwnPartition<'p> = (&'p PartitionStatus, i64);

impl EventTimeWatch {
    /// Only the last part with a clock has one, since every earlier part leads to it.
    pub fn of(Observer { plan, clients, .. }: &Observer, part: &Stage) -> Option<EventTimeWatch> {
        let last = plan.parts_of(part).filter(|it| it.time.clock.is_some()).last()?;
        let clock = Arc::clone(part.time.clock.as_ref().filter(|_| last.id == part.id)?);
        Some(EventTimeWatch { stage: part.name.clone(), clock, surveyor: Surveyor::new(clients) })
    }

    /// `partitions` go with the survey's inputs.
    pub fn status(
        &self,
        survey: &Survey,
        partitions: &[PartitionStatus],
        problems: &mut Vec<String>,
    ) -> EventTimeStatus {
        let report = if self.clock.chain.len() > 1 { self.surveyor.report(&self.clock, now_ms()) } else { Ok(None) };
        let report = report.unwrap_or_else(|error| {
            problems.push(format!("what holds event time back cannot be found: {error}"));
            None
        });
        let upstream = report.and_then(|report| Some((report.time(), report.held_by?)));
        let own = partitions.iter().zip(survey.inputs.iter().map(|input| input.metadata.time.reached));
        judge(&self.stage, &Vec::from_iter(own), upstream)
    }
}

/// `upstream` is the slowest input of an earlier stage or part, and the time that it allows.
fn judge(stage: &str, own: &[OwnPartition<'_>], upstream: Option<(i64, HeldBy)>) -> EventTimeStatus {
    // A task with nothing to do is not moved on, so its time says nothing of the stage's.
    let awaits_time = |it: &PartitionStatus| {
        cause(it).is_some() || it.merging_records > 0 || it.windows.is_some_and(|it| it.open > 0)
    };
    let reached = own.iter().filter(|(status, _)| awaits_time(status)).map(|(_, time)| *time).min();
    let reached = reached.or_else(|| own.iter().map(|(_, time)| *time).max());

    let own = own.iter().filter_map(|&(status, time)| {
        let (stage, topic) = (stage.to_owned(), status.topic.clone());
        Some((time, SlowestInput { stage, topic, partition: status.partition, cause: cause(status)? }))
    });
    let upstream = upstream.map(|(time, HeldBy { stage, partition, cause })| {
        (time, SlowestInput { stage, topic: partition.topic.to_string(), partition: partition.number, cause })
    });
    let slowest = upstream.into_iter().chain(own).min_by_key(|(time, _)| *time);
    EventTimeStatus { reached: reached.filter(|&time| time > 0), held_by: slowest.map(|(_, input)| input) }
}

fn cause(status: &PartitionStatus) -> Option<&'static str> {
    let waits = status.waiting_retries + status.held_records > 0;
    waits.then_some("waiting records").or((status.lag > 0).then_some("unread records"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::record::Partition;

    /// Each own partition has its lag, its records in the merge, and its time.
    fn judged(own: &[(u64, u64, i64)], upstream: Option<i64>) -> (Option<i64>, Option<String>) {
        let statuses = Vec::from_iter(own.iter().zip(0..).map(|(&(lag, merging_records, _), partition)| {
            PartitionStatus { topic: "own".into(), partition, lag, merging_records, ..Default::default() }
        }));
        let own = Vec::from_iter(statuses.iter().zip(own.iter().map(|it| it.2)));
        let held_by = HeldBy { stage: "up".into(), partition: Partition::new("in", 3), cause: "unread records" };
        let status = judge("s", &own, upstream.map(|time| (time, held_by)));
        (status.reached, status.held_by.map(|it| format!("{} {}/{}", it.stage, it.topic, it.partition)))
    }

    #[test]
    fn the_slowest_input_with_work_holds_time_back() {
        assert_eq!(judged(&[(0, 0, 0), (0, 0, 10), (0, 0, 70)], None), (Some(70), None));
        assert_eq!(judged(&[(0, 0, 10), (5, 0, 50), (9, 0, 70)], None), (Some(50), Some("s own/1".into())));
        assert_eq!(judged(&[(0, 2, 60), (5, 0, 50)], Some(60)), (Some(50), Some("s own/1".into())));
        assert_eq!(judged(&[(0, 2, 60), (5, 0, 60)], Some(60)), (Some(60), Some("up in/3".into())));
        assert_eq!(judged(&[(5, 0, 0), (0, 0, 60)], None), (None, Some("s own/0".into())));
    }
}
