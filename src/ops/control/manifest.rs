//! What a stage has been reading and doing, so that an edit or a recreated topic cannot silently repeat or skip records.

use std::collections::{BTreeMap, BTreeSet};

use super::steps;
use crate::base::record::{NextOffset, Partition, now_ms};
use crate::kafka::{Start, TopicFacts, topic_id};
use crate::ops::topics::Topics;
use crate::plan::{Keying, PlacedStep, SourceTopic, Stage, stage_of_side};
use crate::stored::control::{Manifest, ManifestPart, ManifestSource, Started};

#[derive(Debug, thiserror::Error)]
pub enum Misfit {
    #[error(
        "stage `{stage}` has been reading as group `{old}`, and as `{new}` it would repeat or skip records.\n\
         Set `group: {old}`; or set `start: committed` to take over the offsets of `{new}`; \
         or give the stage a new `id` and a `start`, to start afresh."
    )]
    GroupChanged { stage: String, old: String, new: String },
    #[error(
        "topic {topic} was deleted and created again since stage `{stage}` began to read it, \
         so its offsets mean nothing now.\n\
         Give the stage a new `id`, and a new `group` if it has one, to read the new topic from `start`."
    )]
    TopicRecreated { stage: String, topic: String },
    #[error(
        "stage `{stage}` has read {topic} as group `{old}`, which is named after the stage's own group, \
         and as `{new}` it would repeat records.\n\
         Put the stage's `group` back, or give the stage a new `id` and a `start`, to start afresh."
    )]
    PartGroupChanged { stage: String, topic: String, old: String, new: String },
    #[error(
        "{topic}, the repartition topic of stage `{stage}`, was deleted and created again, so any records in it are lost.\n\
         Give the stage a new `id`, a new `group` if it has one, and a `start` from before the first lost record."
    )]
    RepartitionRecreated { stage: String, topic: String },
    #[error(
        "steps of stage `{stage}` would not keep their ids, and with them their marks, idempotency keys and state, \
         so events could be skipped or done twice.\nWrite {}.",
        .needs.join("; ")
    )]
    StepsMoved { stage: String, needs: Vec<String> },
}

impl Manifest {
    /// The manifest for running `stage` now. `resolve` gives the start offsets of a topic that is new to it.
    pub fn next<E: From<Misfit>>(
        previous: Option<&Manifest>,
        stage: &Stage,
        topics: &Topics,
        mut resolve: impl FnMut(&[Partition]) -> Result<Vec<NextOffset>, E>,
    ) -> Result<Manifest, E> {
        let mut sources = BTreeMap::new();
        if let Some(previous) = previous {
            previous.check(stage, topics)?;
            if previous.group == stage.group {
                sources.clone_from(&previous.sources);
            }
        }
        let (known, is_first) = (previous.map_or(&[][..], |previous| &previous.steps), stage.is_first());
        let steps = if is_first { steps::follow(known, stage) } else { Ok(Vec::new()) };
        let steps = steps.map_err(|needs| Misfit::StepsMoved { stage: stage.name.clone(), needs })?;
        sources.values_mut().for_each(|source| source.read = false);
        // The first release gave every source of a broker without topic ids the same one, and with it the same keys.
        let is_nil_shared = sources.values().filter(|source| source.topic_id == topic_id::NIL).count() > 1;
        for topic in &stage.source.topics {
            let TopicFacts { id, partitions, .. } = &topics[&topic.name];
            let (known_id, later_id, start) = match sources.remove(&topic.name) {
                Some(known) => (Some(known.topic_id), known.later_id, known.start),
                None => {
                    let start = resolve(&Partition::all(&topic.name, *partitions))?;
                    (None, None, start.iter().map(|next| next.0).collect())
                }
            };
            let topic_id = known_id.filter(|id| !is_nil_shared || id != topic_id::NIL).unwrap_or(id.clone());
            let later_id = later_id.or((topic_id::is_given(id) && *id != topic_id).then(|| id.clone()));
            let source = ManifestSource { topic_id, later_id, start, partitions: *partitions, read: true };
            sources.insert(topic.name.clone(), source);
        }
        let mut dead_letters = previous.map(|previous| previous.dead_letters.clone()).unwrap_or_default();
        dead_letters.extend(stage.source.topics.iter().map(|source| stage.topic(source.dead_letters).to_owned()));
        Ok(Manifest {
            stage: stage.own_id.clone(),
            group: stage.group.clone(),
            sources,
            folders: BTreeSet::new(),
            aggregate: stage.timing().map(|(_, timing)| timing.outline.clone()),
            keyed_by: keyed_by(previous.map_or(&[], |previous| &previous.keyed_by), stage),
            since: previous.map_or(Some(now_ms()), |previous| previous.since),
            start: stage.source.written_start(),
            outbox: outbox_of(stage),
            targets: stage.reads_sources().then(|| stage.whole.targets.clone()),
            dead_letters,
            steps,
            part: ManifestPart::of(stage),
        })
    }

    /// Whether `stage` can go on from here with the topics as they are.
    pub fn check(&self, stage: &Stage, topics: &Topics) -> Result<(), Misfit> {
        if self.group != stage.group {
            let (old, new) = (self.group.clone(), stage.group.clone());
            if !stage.is_first() {
                let topic = stage.side_of.map_or("its repartition topic", |_| &stage.source.topics[0].name).to_owned();
                return Err(Misfit::PartGroupChanged { stage: stage.name.clone(), topic, old, new });
            }
            let misfit = Misfit::GroupChanged { stage: stage.name.clone(), old, new };
            return if stage.source.start == Start::Committed { Ok(()) } else { Err(misfit) };
        }
        for SourceTopic { name, .. } in &stage.source.topics {
            if let Some((known, now)) = self.sources.get(name).zip(topics.get(name))
                && !now.is(known.later_id.as_ref().filter(|_| topic_id::is_given(&now.id)).unwrap_or(&known.topic_id))
            {
                let (is_own, stage, topic) = (stage.part > 0, stage.name.clone(), name.clone());
                return Err(if is_own {
                    Misfit::RepartitionRecreated { stage, topic }
                } else {
                    Misfit::TopicRecreated { stage, topic }
                });
            }
        }
        Ok(())
    }

    /// Names the edit, if `next` may give records other keys or times than those that the stage has stored.
    pub fn keying_edit(&self, next: &Manifest) -> Option<String> {
        let (old, new) = self.keyed_by.first().zip(next.keyed_by.first())?;
        (old != new).then(|| edit_name(old, new))
    }

    /// Gives the sources the ids by which the stage knows them, and from which its marks and idempotency keys are made.
    /// They differ only if the stage began on brokers without topic ids. `topics` have passed [`Manifest::check`].
    pub fn keep_source_ids(&self, topics: &mut Topics) {
        for (name, source) in self.sources.iter().filter(|(_, source)| source.read) {
            topics.get_mut(name).into_iter().for_each(|facts| facts.id.clone_from(&source.topic_id));
        }
    }

    /// Lists the partitions that the stage reads.
    pub fn partitions(&self) -> impl Iterator<Item = Partition> {
        let read = self.sources.iter().filter(|(_, source)| source.read);
        read.flat_map(|(topic, source)| Partition::all(topic, source.partitions))
    }

    /// Lists the partitions of sources that have left the file too.
    pub fn all_partitions(&self) -> impl Iterator<Item = Partition> {
        self.sources.iter().flat_map(|(topic, source)| Partition::all(topic, source.partitions))
    }

    /// Whether `from.start` has been resolved for this topic.
    pub fn knows(&self, topic: &str) -> bool {
        self.sources.contains_key(topic)
    }

    /// Whether it has ever read this very topic, rather than an earlier one of that name.
    pub fn has_read(&self, topic: &str, id: &str) -> bool {
        self.sources.get(topic).is_some_and(|source| topic_id::is_same(&source.topic_id, id))
    }

    pub(super) fn partition_count(&self, topic: &str) -> Option<i32> {
        Some(self.sources.get(topic)?.partitions)
    }

    /// Whether `other` writes a topic that this stage has written. `None` if the manifest does not say.
    pub fn shares_target(&self, other: &Stage) -> Option<bool> {
        let targets = self.targets.as_ref()?;
        Some(!other.whole.targets.is_disjoint(targets))
    }

    /// Whether `other` may make calls that this stage has made, or keep the same state.
    pub fn shares_step(&self, other: &Stage) -> bool {
        other.whole.steps.iter().any(|step| self.steps.iter().any(|known| known.resembles(&step.fingerprint)))
    }

    /// The number of the part in which the stage has last run this step, if it has had it until now.
    pub fn part_of(&self, PlacedStep { fingerprint, .. }: &PlacedStep) -> Option<usize> {
        let known = self.steps.iter().find(|known| known.kind == fingerprint.kind && known.id == fingerprint.id);
        known.filter(|known| !known.removed).map(|known| known.part)
    }

    /// The id of the stage that it describes, or describes a part of.
    pub fn whole_stage(&self) -> &str {
        self.part.as_ref().map_or(stage_of_side(&self.stage).unwrap_or(&self.stage), |part| &part.of)
    }

    /// Whether nothing says that this stage has relayed another table than `other` does.
    pub fn may_relay_as(&self, other: &Stage) -> bool {
        self.outbox.is_none() || self.outbox == outbox_of(other)
    }

    /// A partition that was added later holds only newer records, and so starts at its beginning.
    pub fn start(&self, partition: &Partition) -> NextOffset {
        NextOffset(self.sources[&*partition.topic].start.get(partition.number as usize).copied().unwrap_or(0))
    }

    pub fn started(&self, partition: &Partition) -> Started {
        let topic_id = self.sources[&*partition.topic].topic_id.clone();
        Started { stage: self.stage.clone(), group: self.group.clone(), topic_id, partition: partition.number }
    }
}

impl ManifestPart {
    /// `None` for a first part.
    pub fn of(stage: &Stage) -> Option<ManifestPart> {
        let begins = stage.steps.first().map_or("to".to_owned(), |step| {
            let outline = step.needs().time.map_or("", |timing| &timing.outline);
            format!("{} {}", step.kind, step.fingerprint.as_ref().map_or(outline, |it| &it.id))
        });
        (stage.part > 0).then(|| ManifestPart { of: stage.whole_own_id().to_owned(), number: stage.part, begins })
    }
}

/// The earlier hashes stay with an accepted edit, so that an old instance can restart and the file can be rolled back.
fn keyed_by(known: &[String], stage: &Stage) -> Vec<String> {
    let Some(Keying { hash, accepted_edit }) = stage.timing().and_then(|(_, timing)| timing.keying.as_ref()) else {
        return Vec::new();
    };
    if known.contains(hash) {
        return known.to_vec();
    }
    let is_accepted = known.first().is_some_and(|old| *accepted_edit == Some(edit_name(old, hash)));
    known.iter().filter(|_| is_accepted).chain([hash]).cloned().collect()
}

/// It names both ends, so that an `accept_edit` that is left in the file accepts no later edit.
fn edit_name(old: &str, new: &str) -> String {
    format!("{old}-{new}")
}

fn outbox_of(stage: &Stage) -> Option<String> {
    stage.source.outbox.as_ref().map(|outbox| format!("{}/{}", outbox.database.name, outbox.table))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stored::control::ControlRecord;
    use crate::tests::compatibility::{golden, plan};

    const TOPOLOGY: &str = "name: shop
databases: {main: 'postgres://shop@db/shop'}
stages:
  paid:
    from: {topic: orders, start: latest}
    steps:
      - dedupe: {id: key, for: 1h}
      - http: 'http://pay/{key}'
      - postgres: {statements: [SELECT 1, {sql: SELECT $1, params: [key]}], id: book}
    to: charged";

    fn first_manifest(file: &str) -> Manifest {
        let lines = golden::read(file);
        let (key, value) = lines.lines().next().unwrap().split_once('\t').unwrap();
        let Ok(Some(ControlRecord::Manifest(manifest))) = ControlRecord::decode(key, Some(value.as_bytes())) else {
            panic!("{value}")
        };
        manifest
    }

    fn next(previous: &Manifest, topology: &str) -> Result<Manifest, Misfit> {
        let id = "0c8f2a4e-5b1d-4c7a-9e36-7d20b1f4a9c3".to_owned();
        let topics = [("orders".to_owned(), TopicFacts { id, partitions: 3, replicas: 1, config: [].into() })].into();
        Manifest::next(Some(previous), &plan(topology).stages[0], &topics, |_| unreachable!("it knows its source"))
    }

    #[test]
    fn one_without_steps_takes_them_as_they_are_and_hashes_them_as_the_golden_file() {
        let (old, new) = (first_manifest("control-v1.tsv"), first_manifest("control-steps-v1.tsv"));
        assert_eq!(next(&old, TOPOLOGY).unwrap(), Manifest { since: None, ..new.clone() });
        assert_eq!(next(&new, TOPOLOGY).unwrap(), new);

        let edited = TOPOLOGY.replace("- dedupe:", "- dedupe: {id: value, for: 1h}\n      - dedupe:");
        assert!(next(&old, &edited).is_ok());
        let refusal = next(&new, &edited).unwrap_err().to_string();
        assert!(refusal.ends_with("Write `name: 2` on steps[0].dedupe, which is new; `name: 1` on steps[1].dedupe."));
    }

    const JOINING: &str = "let: {id: value.id, note: value.note}, filter: value.ok, key: id, map: {at: value.at}, \
        join: {with: {topic: paid, key: value.order, filter: value.paid}, into: it, after: 1h, grace: 1s}, set: {n: note}";

    /// Runs each list of steps in turn, and returns the manifest of the part with the timed step after each.
    fn manifests<const N: usize>(edits: [&str; N]) -> [Manifest; N] {
        let mut last = None;
        edits.map(|steps| {
            let plan = plan(&format!("name: t\nstages: {{s: {{from: in, to: out, steps: [{steps}]}}}}"));
            let part = plan.stages().find(|part| part.timing().is_some()).unwrap();
            let facts = TopicFacts { id: "id".into(), partitions: 1, replicas: 1, config: [].into() };
            let topics = [(part.source.topics[0].name.clone(), facts)].into();
            let next = Manifest::next(last.as_ref(), part, &topics, |_| Ok::<_, Misfit>(vec![NextOffset(0)]));
            last.insert(Manifest { since: None, ..next.unwrap() }).clone()
        })
    }

    fn keying_edit(old: &str, new: &str) -> Option<String> {
        let [old, new] = manifests([old, new]);
        old.keying_edit(&new)
    }

    #[test]
    fn an_edit_counts_if_a_key_or_a_time_may_depend_on_it() {
        let timed = &JOINING.replace("into: it", "into: it, time: value.at");
        let state = "filter: value.ok, key: value.id, state: {next: value}";
        for (steps, old, new, counts) in [
            (JOINING, "value.order", "value.ref", true),
            (JOINING, "key: value.order", "key: value.order, time: value.at", true),
            (JOINING, "into: it", "into: it, time: value.at", true),
            (JOINING, "key: id,", "key: string(id),", true),
            (JOINING, "key: id,", "", true),
            (JOINING, "value.id", "value.ref", true),
            (JOINING, "let:", "set: {id: value.ref}, let:", true),
            (timed, "{at: value.at}", "{at: value.sentAt}", true),
            (JOINING, "{at: value.at}", "{at: value.sentAt}", false),
            (JOINING, "value.ok", "value.fine", false),
            (JOINING, "let:", "require: value.n > 0, headers: {by: key}, let:", false),
            (JOINING, "{id: value.id, note: value.note}", "{note: 'value.note',  id: value.id}", false),
            (JOINING, "value.paid", "value.captured", false),
            (JOINING, "grace: 1s", "grace: 2s, missing: null", false),
            (JOINING, "{n: note}", "{m: note}", false),
            (state, "value.id", "value.ref", true),
            (state, "next: value", "next: value, time: value.at", true),
            (state, "next: value", "next: key, expire: {after: 1h}", false),
        ] {
            assert!(steps.contains(old));
            assert_eq!(keying_edit(steps, &steps.replace(old, new)).is_some(), counts, "{old} to {new}");
        }
    }

    #[test]
    fn an_accepted_edit_can_be_rolled_back_and_accepts_no_other() {
        let edited = JOINING.replace("value.order", "value.ref");
        let name = keying_edit(JOINING, &edited).unwrap();
        let accepted = edited.replace("into: it", &format!("into: it, accept_edit: {name}"));
        let further = accepted.replace("value.ref", "value.other");
        let all = manifests([JOINING, &accepted, JOINING, &edited, &further, &accepted]);
        let are_edits = Vec::from_iter(all.windows(2).map(|pair| pair[0].keying_edit(&pair[1]).is_some()));
        assert_eq!(are_edits, [false, false, false, true, true]);

        let (key, value) = ControlRecord::Manifest(all[1].clone()).encode();
        golden::hold("control-keying-v1.tsv", &format!("{key}\t{value}\n"));
        assert_eq!(first_manifest("control-keying-v1.tsv"), all[1]);
    }

    #[test]
    fn a_source_without_an_id_keeps_its_keys_unless_another_had_the_same() {
        let ids_after = |sources: &[&str]| {
            let topology = format!("name: t\nstages: {{s: {{from: {{topics: {sources:?}}}, to: out}}}}");
            let stage = &plan(&topology).stages[0];
            let topics = |id: fn(&str) -> &str| {
                let facts = |name| TopicFacts { id: id(name).into(), partitions: 1, replicas: 1, config: [].into() };
                BTreeMap::from_iter(sources.iter().map(|&name| (name.to_owned(), facts(name))))
            };
            let start = |_: &[Partition]| Ok::<_, Misfit>(vec![NextOffset(0)]);
            let released = Manifest::next(None, stage, &topics(|_| topic_id::NIL), start).unwrap();
            let mut now = topics(|name| name);
            let upgraded = Manifest::next(Some(&released), stage, &now, start).unwrap();
            assert!(matches!(upgraded.check(stage, &topics(|_| "again")), Err(Misfit::TopicRecreated { .. })));
            upgraded.keep_source_ids(&mut now);
            upgraded.check(stage, &now).unwrap();
            Vec::from_iter(now.into_values().map(|facts| facts.id))
        };
        assert_eq!(ids_after(&["a"]), [topic_id::NIL]);
        assert_eq!(ids_after(&["a", "b"]), ["a", "b"]);
    }
}
