//! Asks Kafka where a stage stands. Unlike a task that opens, it waits for no transaction and stops at no damage.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::backlog::Backlog;
use super::input::{Basis, Followed, InputPosition, InputRole};
use super::scan::scan;
use super::snapshot::{Observer, Snapshot};
use super::tally::RecordCount;
use crate::base::record::{NextOffset, Partition};
use crate::kafka::{Bound, Cluster, Isolation, SharedClients};
use crate::ops::control::{Control, Misfit, MovedKeys, partition_counts};
use crate::ops::dead_letters::DeadLetterTopics;
use crate::ops::topics::{self, Topics};
use crate::plan::{Plan, SourceTopic, Stage};
use crate::stored::control::{Manifest, Pause, Started};
use crate::stored::offset_metadata::OffsetMetadata;

pub struct Surveyor {
    pub plan: Plan,
    pub stage: Arc<Stage>,
    pub cluster: Arc<Cluster>,
    pub clients: Arc<SharedClients>,
    observer: Arc<Observer>,
    tallies: BTreeMap<Partition, RecordCount>,
}

pub struct Survey {
    /// These are the stage's topics that exist.
    pub topics: Topics,
    /// The first part names the missing topics of all.
    missing: Vec<String>,
    pub has_run: bool,
    pub misfit: Option<Misfit>,
    pub pause: Option<Pause>,
    /// Moved keys are named only if they hold the stage back.
    pub moved_keys: Option<MovedKeys>,
    /// These are the client ids of the group's members.
    pub members: Vec<String>,
    pub inputs: Vec<InputPosition>,
    control: Option<Arc<Control>>,
}

impl Surveyor {
    pub fn new(observer: &Arc<Observer>, stage: &Arc<Stage>) -> Surveyor {
        Surveyor {
            plan: observer.plan.clone(),
            stage: Arc::clone(stage),
            cluster: Arc::clone(&observer.cluster),
            clients: Arc::clone(&observer.clients),
            observer: Arc::clone(observer),
            tallies: BTreeMap::new(),
        }
    }

    /// Makes one for each part of the stage.
    pub fn of_parts(observer: &Arc<Observer>, stage: &Stage) -> Vec<Surveyor> {
        observer.plan.parts_of(stage).map(|part| Surveyor::new(observer, part)).collect()
    }

    pub fn survey(&mut self) -> Result<Survey> {
        self.survey_in(&self.observer.snapshot_of_parts(&[&self.stage])?)
    }

    /// The snapshot must cover this part.
    pub(super) fn survey_in(&mut self, snapshot: &Snapshot) -> Result<Survey> {
        let (mut topics, mut missing, control) = (Topics::new(), Vec::new(), snapshot.control.clone());
        for name in topics::names(self.plan.parts_of(&self.stage).map(Arc::as_ref)).map(str::to_owned) {
            match snapshot.topics.get(&name) {
                Some(facts) => _ = topics.entry(name).or_insert_with(|| facts.clone()),
                None if self.stage.is_first() && !missing.contains(&name) => missing.push(name),
                None => {}
            }
        }
        let manifest = snapshot.manifests.iter().find(|manifest| manifest.stage == self.stage.own_id).cloned();
        let has_run = manifest.is_some();
        let misfit = manifest.as_ref().and_then(|manifest| manifest.check(&self.stage, &topics).err());
        let manifest = manifest.filter(|manifest| manifest.group == self.stage.group && misfit.is_none());
        manifest.iter().for_each(|manifest| manifest.keep_source_ids(&mut topics));

        let (stage, mut inputs) = (Arc::clone(&self.stage), Vec::new());
        for source in &stage.source.topics {
            let mut of_source = self.inputs(source, manifest.as_ref(), &topics, snapshot)?;
            self.add_followed(source, &mut of_source, &mut topics, snapshot);
            inputs.append(&mut of_source);
        }
        self.count_waiting(&mut inputs, &topics)?;
        let mut members = snapshot.groups[&stage.id].members.clone();
        members.sort_unstable();
        let pause = control.as_ref().and_then(|control| control.pause(&stage));
        let moved_keys = control.as_ref().and_then(|it| it.moved_keys(&stage, &partition_counts(&stage, &topics)));
        let moved_keys = moved_keys.filter(|it| !it.is_only_order || inputs.iter().any(|it| it.metadata.held_keys > 0));
        Ok(Survey { topics, missing, has_run, misfit, pause, moved_keys, members, inputs, control })
    }

    /// Returns `None` while there can be no dead letters, for want of a topic.
    pub fn dlt(&self, survey: &Survey) -> Option<DeadLetterTopics> {
        let exists = |source: &SourceTopic| survey.topics.contains_key(self.stage.topic(source.dead_letters));
        let control = survey.control.clone().filter(|_| self.stage.source.topics.iter().any(exists));
        control.map(|control| DeadLetterTopics::sharing(&self.plan, &self.stage, &self.cluster, control))
    }

    /// Counts the records that each of the survey's inputs has yet to read.
    pub fn unread(&self, survey: &Survey) -> Result<Vec<u64>> {
        let unread = survey.inputs.iter().map(|it| (it.partition.clone(), it.readable().0..it.extent.stable.0, None));
        let backlogs = Backlog::of_each(&self.clients, unread.collect())?;
        Ok(backlogs.iter().zip(&survey.inputs).map(|(backlog, input)| backlog.lag(input.extent.end.0)).collect())
    }

    fn inputs(
        &self,
        source: &SourceTopic,
        manifest: Option<&Manifest>,
        topics: &Topics,
        snapshot: &Snapshot,
    ) -> Result<Vec<InputPosition>> {
        let Some(facts) = topics.get(&source.name) else { return Ok(Vec::new()) };
        let partitions = Partition::all(&source.name, facts.partitions);
        let starts = match (manifest.filter(|it| it.knows(&source.name)), Bound::of_start(self.stage.source.start)) {
            (Some(manifest), _) => partitions.iter().map(|partition| manifest.start(partition)).collect(),
            (None, Some(Bound::Start)) => partitions.iter().map(|it| snapshot.extents[it].first).collect(),
            (None, Some(Bound::End)) => partitions.iter().map(|it| snapshot.extents[it].stable).collect(),
            (None, Some(time)) => {
                // Records may have come since the snapshot, and a start past its end would look like a loss.
                let found = self.clients.bounds(&partitions, time, Isolation::Committed)?;
                partitions.iter().zip(found).map(|(it, next)| next.min(snapshot.extents[it].stable)).collect()
            }
            (None, None) => Vec::new(),
        };
        let input = |(at, partition): (usize, Partition)| {
            let committed = snapshot.groups[&self.stage.id].offsets.get(&partition).cloned();
            let stored = Started::new(&self.stage, &facts.id, partition.number);
            let (basis, next) = match &committed {
                Some(committed) => (Basis::Committed, Some(committed.next)),
                None if snapshot.started.contains(&stored) => (Basis::Expired, None),
                None => (Basis::Start, starts.get(at).copied()),
            };
            let metadata = OffsetMetadata::decode(committed.as_ref().map_or("", |it| &it.metadata))
                .with_context(|| format!("cannot use the group's offset for {partition}"))?;
            let (extent, followed, lost_changelog) = (snapshot.extents[&partition], Vec::new(), None);
            let is_repartition = self.stage.part > 0;
            Ok(InputPosition {
                partition,
                is_repartition,
                committed,
                basis,
                next,
                extent,
                metadata,
                followed,
                lost_changelog,
            })
        };
        partitions.into_iter().enumerate().map(input).collect()
    }

    fn add_followed(
        &self,
        source: &SourceTopic,
        inputs: &mut [InputPosition],
        topics: &mut Topics,
        snapshot: &Snapshot,
    ) {
        let tiers = source.tiers.iter().map(|&output| (output, InputRole::Tier));
        let planned = tiers.chain([(source.replay, InputRole::Replay)]);
        let mut roles = Vec::from_iter(planned.map(|(output, role)| (self.stage.topic(output).to_owned(), role)));
        let planned = roles.len();
        for stored in inputs.iter().flat_map(|input| &input.metadata.tiers) {
            if roles.iter().all(|(topic, _)| *topic != stored.topic) {
                roles.push((stored.topic.clone(), InputRole::Retired));
            }
        }
        let retired = roles[planned..].iter().filter_map(|(topic, _)| snapshot.topics.get_key_value(topic));
        topics.extend(retired.map(|(topic, facts)| (topic.clone(), facts.clone())));
        let changelog = source.changelog.map(|output| self.stage.topic(output));
        let offsets = &snapshot.groups[&self.stage.id].offsets;
        let log = |partition: &Partition| Some((snapshot.extents.get(partition)?, offsets.get(partition)));
        let is_same = |topic: &str, id: &str| topics.get(topic).is_some_and(|facts| facts.is(id));

        for input in inputs {
            for &(ref topic, role) in &roles {
                let partition = Partition::new(topic, input.partition.number);
                let stored = input.metadata.tiers.iter().find(|stored| stored.topic == *topic);
                let mut is_committed = true;
                let (next, extent, waiting) = match (stored, log(&partition)) {
                    (Some(stored), Some((extent, _))) if is_same(topic, &stored.id) => {
                        (extent.first.max(NextOffset(stored.next)), Some(*extent), stored.waiting)
                    }
                    (Some(stored), _) if stored.waiting > 0 || role == InputRole::Replay => {
                        (NextOffset(stored.next), None, stored.waiting)
                    }
                    (_, Some((extent, offset))) if role != InputRole::Retired => {
                        let next = offset.map(|offset| offset.next);
                        let next = next.filter(|next| (extent.first..=extent.end).contains(next));
                        is_committed = next.is_some();
                        (next.unwrap_or(extent.first), Some(*extent), 0)
                    }
                    _ => continue,
                };
                input.followed.push(Followed { partition, role, next, extent, waiting, is_committed });
            }
            let is_lost = |topic: &&str| {
                let log = log(&Partition::new(topic, input.partition.number));
                log.is_some_and(|(extent, _)| input.metadata.is_past_changelog(extent.end))
                    || input.metadata.changelog.as_ref().is_some_and(|id| !is_same(topic, id))
            };
            input.lost_changelog = changelog.filter(is_lost).map(str::to_owned);
        }
    }

    /// No offset's metadata counts replays, and it loses count of retries when it expires or another tool sets it.
    fn count_waiting(&mut self, inputs: &mut [InputPosition], topics: &Topics) -> Result<()> {
        let (mut known, mut counted, mut stretches) = (std::mem::take(&mut self.tallies), Vec::new(), Vec::new());
        for followed in inputs.iter_mut().flat_map(|input| &mut input.followed).filter(|it| it.waiting == 0) {
            let Some(extent) = followed.extent.filter(|extent| followed.next < extent.stable) else { continue };
            let mut tally = known.remove(&followed.partition).unwrap_or_default();
            let from = tally.move_to(&topics[&*followed.partition.topic].id, followed.next.0);
            stretches.push((followed.partition.clone(), from..extent.stable.0));
            counted.push((followed, tally));
        }
        let reached = scan(&self.clients, Isolation::Committed, &stretches, |at, record| {
            counted[at].1.add(record.offset);
            ControlFlow::Continue(())
        })?;
        for (at, (followed, mut tally)) in counted.into_iter().enumerate() {
            tally.pass_to(reached[at]);
            followed.waiting = tally.count_to(stretches[at].1.end);
            self.tallies.insert(followed.partition.clone(), tally);
        }
        Ok(())
    }
}

impl Survey {
    /// Says what keeps the stage from running, and the way out of each problem.
    pub fn problems(&self, stage: &Stage) -> Vec<String> {
        let mut problems = Vec::from_iter(self.misfit.iter().map(|misfit| misfit.to_string().replace('\n', " ")));
        problems.extend(self.moved_keys.iter().map(|moved| moved.to_string().replace('\n', " ")));
        let mut note = |what: &str, names: Vec<String>, fix: &str| {
            problems.extend((!names.is_empty()).then(|| format!("{what}: {}. {fix}.", names.join(", "))));
        };
        let inputs = |is_so: fn(&InputPosition) -> bool| {
            Vec::from_iter(self.inputs.iter().filter(|input| is_so(input)).map(|input| input.partition.to_string()))
        };
        note("these topics do not exist", self.missing.clone(), "`onceflow topics apply FILE` creates them");
        let short = topics::growth(stage, &self.topics).into_iter().map(|growth| growth.name).collect();
        let what = if stage.source.topics[0].has_only_replays() { "replays for new" } else { "new" };
        let fix = "A running stage adds them if it may alter those topics; otherwise run `onceflow topics apply FILE`";
        note(&format!("{what} partitions of the source wait until these topics have them too"), short, fix);
        let reset = "Say where to go on with `onceflow offsets reset FILE --to`";
        let again = "`onceflow offsets reset FILE --accept-repeats` runs what is left, which may have settled";
        let expired = inputs(|input| input.basis == Basis::Expired);
        note("the offsets have expired or were deleted", expired, if stage.part == 0 { reset } else { again });
        let unset = inputs(|input| input.basis == Basis::Start && input.next.is_none());
        note("`start: committed` finds no offset to take over", unset, reset);
        note("the log ends before the committed offset", inputs(|it| it.is_truncated() && !it.is_repartition), reset);
        let tiers = self.inputs.iter().flat_map(InputPosition::expired_tiers).filter(|it| it.waiting > 0);
        note("the stage's position has expired", tiers.map(|it| it.partition.to_string()).collect(), again);
        let losses = self.inputs.iter().flat_map(InputPosition::losses).collect();
        note("what waited is gone", losses, "`onceflow offsets reset FILE --accept-loss` goes on without it");
        problems
    }
}
