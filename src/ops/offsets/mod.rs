//! Moves a stopped stage's offsets, keeping what their metadata says of tiers and state.

mod commit;
mod marks;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};

use crate::base::record::{NextOffset, Partition};
use crate::kafka::{Bound, Cluster, Committed};
use crate::ops::dead_letters::DeadLetterTopics;
use crate::ops::status::{Basis, InputPosition, Survey, Surveyor};
use crate::stored::offset_metadata::{OffsetMetadata, TierPosition};

/// A crashed instance's transaction stays open for its time-out and the broker's next scan, 20 s by default.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(90);

#[derive(Clone, Copy)]
pub enum ResetTarget {
    Bound(Bound),
    Offset(NextOffset),
    /// Where it is: only the metadata changes.
    Same,
}

pub struct ResetRequest {
    pub target: ResetTarget,
    pub topic: Option<String>,
    pub partition: Option<i32>,
    /// Whether to forget the tiers and changelogs that Kafka no longer has.
    pub accept_loss: bool,
    /// Whether to read what is left in tiers whose positions have expired.
    pub accept_repeats: bool,
}

pub struct Reset {
    surveyor: Surveyor,
    pub survey: Survey,
    pub moves: Vec<Move>,
    accept_repeats: bool,
}

pub struct Move {
    /// Among the survey's places.
    place: usize,
    pub to: NextOffset,
    pub offset_metadata: OffsetMetadata,
    /// Records that will still wait: in tiers, as replays, and in queues.
    pub waiting: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum ResetRefusal {
    #[error(
        "group `{group}` has live members: {}.\n\
         Stop every instance of the stage first; a pause is not enough. One that was killed leaves when its session ends.",
        .members.join(", ")
    )]
    Members { group: String, members: Vec<String> },
    #[error(
        "records of {0} wait in retries, replays or holds, and going back would read them a second time while they do.\n\
         Let them settle with `onceflow run FILE --drain`, replay or discard the dead letters that hold keys, \
         and then reset."
    )]
    Waiting(Partition),
    #[error(
        "the stage has aggregated the records of {0}, so read again they would be late or count twice.\n\
         To count anew, give the stage a new `id` and a `start`."
    )]
    Aggregated(Partition),
    #[error(
        "the state of {step} holds the records of {partition}, so read again they would count twice.\n\
         To build it anew, give the stage a new `id` and a `start`."
    )]
    InState { step: String, partition: Partition },
    #[error(
        "{records} records are left in {tier}, and the stage's position there has expired: \
         the first of them may have settled, and would be delivered again.\n\
         Look at them with `onceflow tail`, and delete those that have settled with `kafka-delete-records`. \
         Then add `--accept-repeats` to run whatever is left."
    )]
    PositionExpired { tier: Partition, records: u64 },
    #[error(
        "the offsets or replays of group `{0}` have moved since the plan was made, so nothing was reset.\nRun this again."
    )]
    Moved(String),
}

impl Reset {
    /// Changes nothing.
    pub fn plan(mut surveyor: Surveyor, request: &ResetRequest) -> anyhow::Result<Reset> {
        let mut survey = surveyor.survey()?;
        let all = Vec::from_iter(survey.places.iter().map(|place| place.partition.clone()));
        if survey.members.is_empty() && !all.is_empty() && stable_offsets(&surveyor, &all)? != offsets(&survey) {
            survey = surveyor.survey()?;
        }
        if let Some(misfit) = survey.misfit.take() {
            return Err(misfit.into());
        }
        for source in surveyor.stage.source.topics.iter().filter(|source| !survey.topics.contains_key(&source.name)) {
            surveyor.cluster.existing(&source.name)?;
        }
        let is_chosen = |InputPosition { partition, .. }: &InputPosition| {
            request.topic.as_ref().is_none_or(|topic| **topic == *partition.topic)
                && request.partition.is_none_or(|number| number == partition.number)
        };
        let chosen = Vec::from_iter(survey.places.iter().enumerate().filter(|(_, place)| is_chosen(place)));
        if let (Some(number), []) = (request.partition, &chosen[..]) {
            bail!("the source has no partition {number}");
        }
        let partitions = Vec::from_iter(chosen.iter().map(|(_, place)| place.partition.clone()));
        // A committed reader's, so that `latest` does not pass records whose transaction is still open.
        let bounds = match request.target {
            ResetTarget::Bound(bound) => surveyor.reader.bounds(&partitions, bound, Cluster::TIMEOUT)?,
            _ => Vec::new(),
        };
        let mut moves = Vec::new();
        for (nth, &(at, place)) in chosen.iter().enumerate() {
            let needs_mending = place.losses().next().is_some() || place.expired_tiers().next().is_some();
            let to = match (request.target, &place.committed) {
                (ResetTarget::Bound(_), _) => bounds[nth],
                (ResetTarget::Offset(offset), _) => within_log(place, offset)?,
                (ResetTarget::Same, Some(committed)) if needs_mending => committed.next,
                (ResetTarget::Same, _) => continue,
            };
            let mut planned = Move::new(at, place, to, request.accept_loss);
            planned.offset_metadata.tiers.extend(place.expired_tiers().map(|it| {
                let topic = it.partition.topic.to_string();
                TierPosition { id: survey.topics[&topic].id.clone(), topic, next: it.next.0, waiting: 0 }
            }));
            moves.push(planned);
        }
        Ok(Reset { surveyor, survey, moves, accept_repeats: request.accept_repeats })
    }

    pub fn each(&self) -> impl Iterator<Item = (&InputPosition, &Move)> {
        self.moves.iter().map(|it| (&self.survey.places[it.place], it))
    }

    /// Where reading goes on, in the partitions whose records may be read again.
    fn reread_from(&self) -> BTreeMap<Partition, NextOffset> {
        let reread = self.each().filter(|(place, it)| it.may_reread(place));
        reread.map(|(place, it)| (place.partition.clone(), it.to)).collect()
    }

    /// How many open dead letters it discards, since their records are read again.
    pub fn reread_dead_letters(&self) -> anyhow::Result<u64> {
        Ok(self.dlt_to_reread()?.map_or(0, |(_, letters)| letters))
    }

    fn dlt_to_reread(&self) -> anyhow::Result<Option<(DeadLetterTopics, u64)>> {
        let from = self.reread_from();
        let dlt = if from.is_empty() { None } else { self.surveyor.dlt(&self.survey)? };
        let Some(dlt) = dlt else { return Ok(None) };
        let letters = dlt.reread(&from, false)?.letters;
        Ok((letters > 0).then_some((dlt, letters)))
    }

    pub fn check(&self) -> Result<(), ResetRefusal> {
        if !self.survey.members.is_empty() {
            let (group, members) = (self.surveyor.stage.group.clone(), self.survey.members.clone());
            return Err(ResetRefusal::Members { group, members });
        }
        if let Some((place, _)) =
            self.each().find(|(place, it)| it.rereads(place) && it.offset_metadata.windows.is_some())
        {
            return Err(ResetRefusal::Aggregated(place.partition.clone()));
        }
        if let Some(step) =
            self.surveyor.stage.steps.iter().find(|step| step.state_prefix.is_some() && step.needs().time.is_none())
            && let Some((place, _)) = self.each().find(|(place, it)| it.rereads(place))
        {
            return Err(ResetRefusal::InState { step: step.label.clone(), partition: place.partition.clone() });
        }
        // What has settled there is deleted only some seconds later, and not at all by an instance that is killed
        // first.
        let mut expired = self.each().flat_map(|(place, _)| place.expired_tiers());
        if let Some(left) = expired.find(|it| it.waiting > 0 && !self.accept_repeats) {
            return Err(ResetRefusal::PositionExpired { tier: left.partition.clone(), records: left.waiting });
        }
        // A task tells its records apart by their offsets: a key's head, and the owner of an id, are no more than that.
        let waits = |it: &Move| it.waiting + it.offset_metadata.held_keys > 0;
        let unsafe_move = self.each().find(|(place, it)| it.rereads(place) && waits(it));
        unsafe_move.map_or(Ok(()), |(place, _)| Err(ResetRefusal::Waiting(place.partition.clone())))
    }
}

impl Move {
    fn new(at: usize, place: &InputPosition, to: NextOffset, accept_loss: bool) -> Move {
        let mut offset_metadata = place.offset_metadata.clone();
        let mut waiting = 0;
        for followed in &place.followed {
            let tier = offset_metadata.tiers.iter().position(|tier| *tier.topic == *followed.partition.topic);
            match (tier.filter(|_| accept_loss && followed.is_lost()), followed.extent) {
                (Some(tier), None) => drop(offset_metadata.tiers.remove(tier)),
                // Without its position, what has settled in a truncated tier would be read again.
                (Some(tier), Some(extent)) => {
                    (offset_metadata.tiers[tier].next, offset_metadata.tiers[tier].waiting) = (extent.end.0, 0)
                }
                (None, _) => waiting += followed.waiting,
            }
        }
        if accept_loss && place.lost_changelog.is_some() {
            offset_metadata = OffsetMetadata { tiers: offset_metadata.tiers, ..OffsetMetadata::default() };
        }
        Move { place: at, to, waiting: waiting + offset_metadata.held_records, offset_metadata }
    }

    /// Whether it is known to go back over records. The end of a truncated log has none after it.
    fn rereads(&self, place: &InputPosition) -> bool {
        place.committed.as_ref().is_some_and(|committed| self.to < committed.next.min(place.extent.stable))
    }

    pub fn may_reread(&self, place: &InputPosition) -> bool {
        self.rereads(place) || place.basis == Basis::Expired && self.to < place.extent.stable
    }
}

fn within_log(place: &InputPosition, offset: NextOffset) -> anyhow::Result<NextOffset> {
    let (first, end) = (place.extent.first.0, place.extent.end.0);
    if !(first..=end).contains(&offset.0) {
        bail!("{} has no offset {}; choose one from {first} to {end}, its end", place.partition, offset.0);
    }
    Ok(offset)
}

fn offsets(survey: &Survey) -> Vec<Option<Committed>> {
    survey.places.iter().map(|place| place.committed.clone()).collect()
}

/// The group's offsets, once no transaction holds one of them open.
fn stable_offsets(surveyor: &Surveyor, partitions: &[Partition]) -> anyhow::Result<Vec<Option<Committed>>> {
    let (deadline, mut wait) = (Instant::now() + SETTLE_TIMEOUT, Duration::from_secs(2));
    loop {
        match surveyor.reader.committed(partitions, wait) {
            Err(error) if error.is_unanswered() && Instant::now() < deadline => {
                tracing::info!("waiting for an open transaction that holds the group's offsets to end");
                std::thread::sleep(Duration::from_millis(500));
                wait = Cluster::TIMEOUT;
            }
            offsets => return offsets.context("cannot get the group's offsets; a transaction may be hanging on them"),
        }
    }
}
