//! Where the records of one key are. Every partition is searched, since a producer may place keys as it likes.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use anyhow::Result;
use serde::Serialize;

use super::input::{InputPosition, InputRole};
use super::survey::{Survey, Surveyor};
use crate::base::record::{NextOffset, Partition, Record};
use crate::base::value::Timestamp;
use crate::format::registry::Purpose;
use crate::kafka::partition_of;
use crate::ops::dead_letters::{DeadLetterDetail, DeadLetterFilter, DeadLetterId};
use crate::ops::inspect::{TopicLog, Translator};
use crate::ops::state::PartSearch;
use crate::plan::{KeptKind, SourceTopic};
use crate::stored::headers::{self, StoredBlock};
use crate::task::{FoundContent, PackedInput};

const DEAD_LETTERS_LISTED: usize = 20;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct KeyReport {
    pub stage: String,
    /// Has, for each source, the partition that murmur2 gives the key.
    pub belongs_in: BTreeMap<String, i32>,
    pub found: Vec<Sighting>,
    /// What keeps the stage from running, or the search from being whole.
    pub problems: Vec<String>,
}

/// `offset` is always of the source, and of the first of `count` records.
#[derive(PartialEq, Serialize)]
#[serde(tag = "place", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Sighting {
    /// They are in the source. `ahead` is how many offsets the stage has to pass first.
    Unread { topic: String, partition: i32, count: u64, offset: i64, ahead: i64 },
    /// They wait in a retry tier.
    Retry { topic: String, partition: i32, count: u64, offset: Option<i64>, due_at: Option<i64> },
    /// They have been replayed, and not yet read.
    Replay { topic: String, partition: i32, count: u64, offset: Option<i64> },
    /// The key is held. With nothing `behind`, its queue is being released.
    Held { topic: String, partition: i32, behind: Option<i64>, behind_letter: bool, queued: u64 },
    /// They have been read, and wait for event time to reach them.
    Merging { topic: String, partition: i32, count: u64, offset: i64 },
    /// They wait for a host that is down or slow.
    SetAside { topic: String, partition: i32, count: u64, offset: i64 },
    /// The step with this label keeps records, windows or a value for the key.
    Stored { topic: String, partition: i32, step: String },
    /// One of them is an open dead letter.
    Letter { id: DeadLetterId, message: String },
}

/// Says where the search begins in the partition that goes with one of the source's. `None` leaves it out.
type StartOf<'f> = &'f dyn Fn(&InputPosition) -> Option<NextOffset>;

/// The key's records that others may be held behind.
type Heads = BTreeSet<(Partition, i64)>;

/// The key's records in one partition.
struct Hits {
    count: u64,
    first: i64,
    /// What the first one's headers say, in a tier or the replay topic.
    origin: Option<i64>,
    due_at: Option<i64>,
}

struct KeySearch<'s> {
    surveyor: &'s Surveyor,
    survey: &'s Survey,
    /// These are the partitions of the source that is being searched.
    inputs: Vec<&'s InputPosition>,
    key: &'s str,
    translator: Translator,
    /// It is told how many records have been searched.
    watch: &'s mut dyn FnMut(u64),
    searched: u64,
    heads: Heads,
    report: &'s mut KeyReport,
}

/// `parts` are of one stage. `key` is as a person types it, and in a repartition topic it is the key that the steps
/// have set.
pub fn find_key(parts: &mut [Surveyor], key: &str, watch: &mut dyn FnMut(u64)) -> Result<KeyReport> {
    let (stage, belongs_in) = (parts[0].stage.name.clone(), BTreeMap::new());
    let mut report = KeyReport { stage, belongs_in, found: Vec::new(), problems: Vec::new() };
    let mut heads = Heads::new();
    for surveyor in parts {
        heads = search_part(surveyor, key, watch, heads, &mut report)?;
    }
    Ok(report)
}

fn search_part(
    surveyor: &mut Surveyor,
    key: &str,
    watch: &mut dyn FnMut(u64),
    heads: Heads,
    report: &mut KeyReport,
) -> Result<Heads> {
    let (survey, stage) = (&surveyor.survey()?, &surveyor.stage);
    report.problems.extend(survey.problems(stage));
    let (translator, inputs) = (Translator::new(&surveyor.plan, Purpose::DryRun), Vec::new());
    let mut search = KeySearch { surveyor, survey, inputs, key, translator, watch, searched: 0, heads, report };
    // This finds those of all parts.
    if stage.is_first() {
        search.dead_letters()?;
    }
    for source in stage.source.topics.iter().filter(|source| survey.topics.contains_key(&source.name)) {
        search.inputs = survey.inputs.iter().filter(|input| *input.partition.topic == *source.name).collect();
        let bytes = search.translator.spellings(&source.codecs.key, key).into_iter().next();
        let expected =
            bytes.as_ref().map(|bytes| (source.name.clone(), partition_of(bytes, search.inputs.len() as i32)));
        search.report.belongs_in.extend(expected.filter(|_| stage.part == 0));
        search.waiting(source)?;
        search.stored(source)?;
        search.unread(source)?;
    }
    Ok(search.heads)
}

impl KeySearch<'_> {
    fn dead_letters(&mut self) -> Result<()> {
        let Some(dlt) = self.surveyor.dlt(self.survey) else { return Ok(()) };
        let filter = DeadLetterFilter { key: Some(self.key.to_owned()), ..DeadLetterFilter::default() };
        dlt.each_detail(&filter, &mut |_| {}, |id, DeadLetterDetail(line, _)| {
            if self.report.found.len() == DEAD_LETTERS_LISTED {
                let problem = "the key has more dead letters; `onceflow dlt list --key` counts them";
                self.report.problems.push(problem.into());
                return Ok(ControlFlow::Break(()));
            }
            let source = line.topic.as_deref().zip(line.partition).map(|(topic, number)| Partition::new(topic, number));
            self.heads.extend(source.zip(line.offset));
            let message = line.letter.as_ref().and_then(|letter| letter["message"].as_str()).unwrap_or_default();
            self.report.found.push(Sighting::Letter { id, message: message.to_owned() });
            Ok(ControlFlow::Continue(()))
        })
    }

    fn waiting(&mut self, source: &SourceTopic) -> Result<()> {
        let waiting =
            self.inputs.iter().copied().flat_map(|input| &input.followed).filter(|it| it.waiting > 0 && !it.is_lost());
        for (topic, role) in BTreeMap::from_iter(waiting.map(|it| (&*it.partition.topic, it.role))) {
            let from = |input: &InputPosition| {
                Some(input.followed.iter().find(|it| *it.partition.topic == *topic && !it.is_lost())?.next)
            };
            for (partition, Hits { count, origin: offset, due_at, .. }) in self.hits(source, topic, &from)? {
                let topic = topic.to_owned();
                self.heads.extend(offset.map(|offset| (Partition::new(&source.name, partition), offset)));
                self.report.found.push(match role {
                    InputRole::Replay => Sighting::Replay { topic, partition, count, offset },
                    InputRole::Tier | InputRole::Retired => Sighting::Retry { topic, partition, count, offset, due_at },
                });
            }
        }
        Ok(())
    }

    /// Sums up what the part's changelog has for the key.
    fn stored(&mut self, source: &SourceTopic) -> Result<()> {
        let (surveyor, before) = (self.surveyor, self.searched);
        let search = PartSearch { surveyor, survey: self.survey, source, key: self.key, heads: &self.heads };
        let mut watch = |done, _| {
            self.searched = before + done;
            (self.watch)(self.searched)
        };
        for (partition, item) in search.run(&mut self.translator, &mut watch, &mut self.report.problems)? {
            let topic = source.name.clone();
            let offset = match &item.content {
                FoundContent::Record(record) => PackedInput::origin(&record.bytes).map_or(0, |(offset, _)| offset),
                FoundContent::None | FoundContent::Json(_) => 0,
            };
            let sighting = match (item.kind, item.step) {
                (_, Some(step)) => Sighting::Stored { topic, partition, step: step.label.clone() },
                (KeptKind::Hold { behind, is_dead_letter: behind_letter, queued }, _) => {
                    Sighting::Held { topic, partition, behind, behind_letter, queued }
                }
                (KeptKind::Merging, _) => Sighting::Merging { topic, partition, count: 1, offset },
                (KeptKind::SetAside, _) => Sighting::SetAside { topic, partition, count: 1, offset },
                // Its hold has counted a held record, and a dead letter is listed already.
                _ => continue,
            };
            if !self.report.found.iter_mut().rev().any(|earlier| earlier.absorbs(&sighting)) {
                self.report.found.push(sighting);
            }
        }
        Ok(())
    }

    fn unread(&mut self, source: &SourceTopic) -> Result<()> {
        let from = |input: &InputPosition| Some(input.readable());
        for (partition, Hits { count, first, .. }) in self.hits(source, &source.name, &from)? {
            let (topic, ahead) = (source.name.clone(), first - self.inputs[partition as usize].readable().0);
            self.report.found.push(Sighting::Unread { topic, partition, count, offset: first, ahead });
        }
        Ok(())
    }

    fn hits(&mut self, source: &SourceTopic, topic: &str, from: StartOf<'_>) -> Result<BTreeMap<i32, Hits>> {
        // A reader's schema would hide fields of the key.
        let (key, codec, mut hits) = (self.key, source.codecs.key.with(|codec| codec.reader = None), BTreeMap::new());
        self.read(topic, from, |translator, partition, record| {
            if translator.has_key(&codec, record, key)? {
                hits.entry(partition).or_insert_with(|| Hits::before(record)).count += 1;
            }
            Ok(())
        })?;
        Ok(hits)
    }

    /// Reads the partitions of `topic` that go with the source's, up to where they can be read.
    fn read(
        &mut self,
        topic: &str,
        from: StartOf<'_>,
        mut take: impl FnMut(&mut Translator, i32, &Record<'_>) -> Result<()>,
    ) -> Result<()> {
        let log = TopicLog::open(&self.surveyor.cluster, &self.surveyor.stage.group, topic)?;
        let range = |at: usize| {
            let from = self.inputs.get(at).and_then(|input| from(input));
            (from.map_or(log.ends[at], |from| from.max(log.starts[at])), log.ends[at])
        };
        log.read(Vec::from_iter((0..log.partitions.len()).map(range)), |partition, record| {
            self.searched += 1;
            (self.watch)(self.searched);
            take(&mut self.translator, partition.number, record).map(ControlFlow::Continue)
        })?;
        for (input, &end) in self.inputs.iter().zip(&log.ends).filter(|(input, _)| *input.partition.topic == *topic) {
            // The same transaction was open at the survey, so it is no passing one.
            if end == input.extent.stable && end < input.extent.end {
                let (partition, offset) = (&input.partition, end.0);
                self.report.problems.push(format!("an open transaction hides {partition} from offset {offset} on"));
            }
        }
        Ok(())
    }
}

impl Sighting {
    /// Counts a later one as part of itself, if both are of one place.
    fn absorbs(&mut self, later: &Sighting) -> bool {
        use Sighting::{Merging, SetAside};
        match (self, later) {
            (Merging { topic, partition, count, .. }, Merging { topic: name, partition: number, .. })
            | (SetAside { topic, partition, count, .. }, SetAside { topic: name, partition: number, .. }) => {
                let is_same = topic == name && partition == number;
                *count += u64::from(is_same);
                is_same
            }
            (own, later) => own == later,
        }
    }
}

impl Hits {
    fn before(first: &Record<'_>) -> Hits {
        let block = StoredBlock::split(first.headers).1;
        let due = block.and_then(|block| Timestamp::parse(block.text(headers::RETRY_AT)?));
        let origin = block.and_then(|block| block.parsed(headers::OFFSET));
        Hits { count: 0, first: first.offset, origin, due_at: due.map(|due| (due.as_nanos() / 1_000_000) as i64) }
    }
}
