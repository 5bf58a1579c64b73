//! Moves a stopped stage's offsets, keeping what their metadata says of tiers and state.

mod commit;
mod marks;
mod stage;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

pub use stage::StageReset;

use crate::base::record::{NextOffset, Partition};
use crate::kafka::{Bound, Cluster, Isolation};
use crate::ops::dead_letters::DeadLetterTopics;
use crate::ops::status::{Basis, InputPosition, Survey, Surveyor};
use crate::stored::offset_metadata::{OffsetMetadata, TierPosition};
use crate::stored::progress::TimeProgress;

/// A crashed instance's transaction stays open for its time-out and the broker's next scan, 20 s by default.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(90);

#[derive(Clone, Copy)]
pub enum ResetTarget {
    Bound(Bound),
    Offset(NextOffset),
    /// The offset stays where it is, and only its metadata changes.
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

/// The reset of one part's group.
struct Reset {
    surveyor: Surveyor,
    survey: Survey,
    moves: Vec<Move>,
    accept_repeats: bool,
}

pub struct Move {
    /// This is an index into the survey's `inputs`.
    input: usize,
    pub to: NextOffset,
    pub metadata: OffsetMetadata,
    /// Records that will still wait: in tiers, as replays, in queues, and to be merged.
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
        "records of {0} are unread or wait, and going back would send them there again.\n\
         Let them settle with `onceflow run FILE --drain`, replay or discard the dead letters that hold keys, \
         and then reset."
    )]
    InRepartition(Partition),
    #[error(
        "the stage has aggregated the records of {0}, so read again they would be late or count twice.\n\
         To count anew, give the stage a new `id` and a `start`."
    )]
    Aggregated(Partition),
    #[error(
        "the stage has joined the records of {0}, so read again they would be late or be matched twice.\n\
         To match anew, give the stage a new `id`, and a `start` in `from` and in `with`."
    )]
    Joined(Partition),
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
    /// Planning changes nothing.
    fn plan(mut surveyor: Surveyor, request: &ResetRequest) -> Result<Reset> {
        let mut survey = surveyor.survey()?;
        if survey.members.is_empty() && !survey.inputs.is_empty() && have_moved(&surveyor, &survey)? {
            survey = surveyor.survey()?;
        }
        if let Some(misfit) = survey.misfit.take() {
            return Err(misfit.into());
        }
        let sources = surveyor.stage.source.topics.iter().filter(|_| surveyor.stage.part == 0);
        for source in sources.filter(|source| !survey.topics.contains_key(&source.name)) {
            surveyor.cluster.existing(&source.name)?;
        }
        let is_chosen = |InputPosition { partition, .. }: &InputPosition| {
            request.topic.as_ref().is_none_or(|topic| **topic == *partition.topic)
                && request.partition.is_none_or(|number| number == partition.number)
        };
        let chosen = Vec::from_iter(survey.inputs.iter().enumerate().filter(|(_, input)| is_chosen(input)));
        if let (Some(number), []) = (request.partition, &chosen[..]) {
            bail!("the source has no partition {number}");
        }
        let partitions = Vec::from_iter(chosen.iter().map(|(_, input)| input.partition.clone()));
        // A committed reader is asked, so that `latest` does not pass records whose transaction is still open.
        let bounds = match request.target {
            ResetTarget::Bound(bound) if !partitions.is_empty() => {
                surveyor.clients.bounds(&partitions, bound, Isolation::Committed)?
            }
            _ => Vec::new(),
        };
        let mut moves = Vec::new();
        for (nth, &(at, input)) in chosen.iter().enumerate() {
            let needs_mending = input.losses().next().is_some() || input.expired_tiers().next().is_some();
            let to = match (request.target, &input.committed) {
                (ResetTarget::Bound(_), _) => bounds[nth],
                (ResetTarget::Offset(offset), _) => within_log(input, offset)?,
                (ResetTarget::Same, _) if input.is_repartition && input.basis == Basis::Expired => input.extent.first,
                (ResetTarget::Same, _) if input.is_repartition && needs_mending && request.accept_loss => {
                    input.readable().min(input.extent.end)
                }
                (ResetTarget::Same, Some(committed)) if needs_mending => committed.next,
                (ResetTarget::Same, _) => continue,
            };
            let mut planned = Move::new(at, input, to, request.accept_loss);
            planned.metadata.tiers.extend(input.expired_tiers().map(|it| {
                let topic = it.partition.topic.to_string();
                TierPosition { id: survey.topics[&topic].id.clone(), topic, next: it.next.0, waiting: 0 }
            }));
            moves.push(planned);
        }
        Ok(Reset { surveyor, survey, moves, accept_repeats: request.accept_repeats })
    }

    fn each(&self) -> impl Iterator<Item = (&InputPosition, &Move)> {
        self.moves.iter().map(|it| (&self.survey.inputs[it.input], it))
    }

    /// Where reading goes on, in the partitions whose records may be read again.
    fn reread_from(&self) -> BTreeMap<Partition, NextOffset> {
        let reread = self.each().filter(|(input, it)| it.may_reread(input));
        reread.map(|(input, it)| (input.partition.clone(), it.to)).collect()
    }

    /// How many open dead letters it discards, since their records are read again.
    fn reread_dead_letters(&self) -> Result<u64> {
        Ok(self.dlt_to_reread()?.map_or(0, |(_, letters)| letters))
    }

    fn dlt_to_reread(&self) -> Result<Option<(DeadLetterTopics, u64)>> {
        let from = self.reread_from();
        let dlt = if from.is_empty() { None } else { self.surveyor.dlt(&self.survey) };
        let Some(dlt) = dlt else { return Ok(None) };
        let letters = dlt.reread(&from, false)?.letters;
        Ok((letters > 0).then_some((dlt, letters)))
    }

    fn check(&self) -> Result<(), ResetRefusal> {
        if !self.survey.members.is_empty() {
            let (group, members) = (self.surveyor.stage.group.clone(), self.survey.members.clone());
            return Err(ResetRefusal::Members { group, members });
        }
        let rereads = || self.each().filter(|(input, it)| it.rereads(input));
        if let Some((input, _)) = rereads().find(|(_, it)| it.metadata.windows.is_some()) {
            return Err(self.timed_refusal(&input.partition));
        }
        rereads().next().map_or(Ok(()), |(input, _)| self.check_state(&input.partition))?;
        // What has settled there is deleted only some seconds later, and not at all by an instance that is killed
        // first.
        let mut expired = self.each().flat_map(|(input, _)| input.expired_tiers());
        if let Some(left) = expired.find(|it| it.waiting > 0 && !self.accept_repeats) {
            return Err(ResetRefusal::PositionExpired { tier: left.partition.clone(), records: left.waiting });
        }
        // A task tells its records apart by their offsets: a key's head, and the owner of an id, are no more than that.
        let unsafe_move = rereads().find(|(_, it)| it.waiting + it.metadata.held_keys > 0);
        unsafe_move.map_or(Ok(()), |(input, _)| Err(ResetRefusal::Waiting(input.partition.clone())))
    }

    /// Says why the part's timed step cannot take the records of this source partition again.
    fn timed_refusal(&self, partition: &Partition) -> ResetRefusal {
        let (stage, partition) = (&self.surveyor.stage, partition.clone());
        match stage.timed_step() {
            Some(_) if stage.joins() => ResetRefusal::Joined(partition),
            Some(step) if step.kind == "state" => ResetRefusal::InState { step: step.label.clone(), partition },
            _ => ResetRefusal::Aggregated(partition),
        }
    }

    /// Fails if a step's own state holds the records of this source partition.
    fn check_state(&self, partition: &Partition) -> Result<(), ResetRefusal> {
        let mut steps = self.surveyor.stage.steps.iter();
        let step = steps.find(|step| step.state_prefix.is_some() && step.needs().time.is_none());
        step.map_or(Ok(()), |it| Err(ResetRefusal::InState { step: it.label.clone(), partition: partition.clone() }))
    }
}

impl Move {
    fn new(at: usize, input: &InputPosition, to: NextOffset, accept_loss: bool) -> Move {
        let mut metadata = input.metadata.clone();
        let mut waiting = 0;
        for followed in &input.followed {
            let tier = metadata.tiers.iter().position(|tier| *tier.topic == *followed.partition.topic);
            match (tier.filter(|_| accept_loss && followed.is_lost()), followed.extent) {
                (Some(tier), None) => drop(metadata.tiers.remove(tier)),
                // Without its position, what has settled in a truncated tier would be read again.
                (Some(tier), Some(extent)) => {
                    (metadata.tiers[tier].next, metadata.tiers[tier].waiting) = (extent.end.0, 0)
                }
                (None, _) => waiting += followed.waiting,
            }
        }
        if accept_loss && input.lost_changelog.is_some() {
            metadata = OffsetMetadata { tiers: metadata.tiers, audited: metadata.audited, ..OffsetMetadata::default() };
        }
        let gives_up = accept_loss && input.losses().next().is_some();
        metadata.loss_accepted = metadata.audited && (gives_up || input.metadata.loss_accepted);
        // The times were reached at the old offset, and later stages would close their windows by them. Records in the
        // merge stay there, and must go on holding time back.
        metadata.time = TimeProgress { merging: metadata.time.merging, ..TimeProgress::default() };
        Move { input: at, to, waiting: waiting + metadata.held_records + metadata.time.merging as u64, metadata }
    }

    /// Whether it is known to go back over records. The end of a truncated log has none after it.
    fn rereads(&self, input: &InputPosition) -> bool {
        input.committed.as_ref().is_some_and(|committed| self.to < committed.next.min(input.extent.stable))
    }

    pub fn may_reread(&self, input: &InputPosition) -> bool {
        self.rereads(input) || input.basis == Basis::Expired && self.to < input.extent.stable
    }
}

fn within_log(input: &InputPosition, offset: NextOffset) -> Result<NextOffset> {
    let (first, end) = (input.extent.first.0, input.extent.end.0);
    if !(first..=end).contains(&offset.0) {
        bail!("{} has no offset {}; choose one from {first} to {end}, its end", input.partition, offset.0);
    }
    Ok(offset)
}

/// Whether the group's offsets differ from the survey's, once no transaction holds one of them open.
fn have_moved(surveyor: &Surveyor, survey: &Survey) -> Result<bool> {
    let partitions = Vec::from_iter(survey.inputs.iter().map(|input| input.partition.clone()));
    let (deadline, mut wait) = (Instant::now() + SETTLE_TIMEOUT, Duration::from_secs(2));
    let hanging = "cannot get the group's offsets; a transaction may be hanging on them";
    loop {
        match surveyor.clients.groups.committed((&surveyor.stage.group, &partitions), Isolation::Committed, wait) {
            Err(error) if error.is_unanswered() && Instant::now() < deadline => {
                tracing::info!("waiting for an open transaction that holds the group's offsets to end");
                std::thread::sleep(Duration::from_millis(500));
                wait = Cluster::TIMEOUT;
            }
            Err(error) => return Err(error).context(hanging),
            Ok(offsets) => return Ok(offsets.iter().ne(survey.inputs.iter().map(|input| &input.committed))),
        }
    }
}
