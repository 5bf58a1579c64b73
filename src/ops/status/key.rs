//! Where the records of one key are. Every partition is searched, since a producer may place keys as it likes.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use anyhow::Result;
use bumpalo::Bump;
use serde::Serialize;

use super::input::{InputPosition, InputRole};
use super::survey::{Survey, Surveyor};
use crate::base::record::{NextOffset, Partition, Record};
use crate::base::value::{Timestamp, Value};
use crate::format::registry::Purpose;
use crate::format::{Format, Layout};
use crate::kafka::partition_of;
use crate::ops::dead_letters::{DeadLetterDetail, DeadLetterFilter, DeadLetterId};
use crate::ops::inspect::{TopicLog, Translator};
use crate::plan::{JoinSide, SourceTopic};
use crate::stored::digest::digest;
use crate::stored::headers::{self, StoredBlock};
use crate::stored::log_block::{LogItem, block_number, each_item};
use crate::task::{KeyHold, merging_record};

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
#[derive(Serialize)]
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
    /// The `join` or the `state` with this label holds records or a value for the key.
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
        let bytes = search.bytes(source);
        let expected =
            bytes.as_ref().map(|bytes| (source.name.clone(), partition_of(bytes, search.inputs.len() as i32)));
        search.report.belongs_in.extend(expected.filter(|_| stage.part == 0));
        search.waiting(source)?;
        search.holds(source, bytes.as_deref())?;
        search.merging(source)?;
        search.stored(source, bytes.as_deref())?;
        search.unread(source)?;
    }
    Ok(search.heads)
}

impl KeySearch<'_> {
    /// Encodes the key as a producer would today. The search does not rest on that: under another schema id, the bytes
    /// differ.
    fn bytes(&mut self, source: &SourceTopic) -> Option<Vec<u8>> {
        let (codec, arena) = (&source.codecs.key, Bump::new());
        if matches!(codec.layout, Layout::Plain(Format::Text | Format::Bytes)) {
            return Some(self.key.into());
        }
        let readings = Format::Json.decode(self.key.as_bytes(), &arena).into_iter().chain([Value::String(self.key)]);
        readings.filter_map(|key| self.translator.encode(codec, key).ok()).next()
    }

    fn dead_letters(&mut self) -> Result<()> {
        let Some(dlt) = self.surveyor.dlt(self.survey)? else { return Ok(()) };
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

    fn holds(&mut self, source: &SourceTopic, bytes: Option<&[u8]>) -> Result<()> {
        let changelog = source.changelog.map(|output| self.surveyor.stage.topic(output));
        let Some(changelog) = changelog.filter(|topic| self.survey.topics.contains_key(*topic)) else { return Ok(()) };
        // Metadata that names no changelog has been lost, and with it the count of held keys.
        let may_hold = |input: &InputPosition| input.metadata.held_keys > 0 || input.metadata.changelog.is_none();
        let (own, heads, mut latest) =
            (bytes.map(KeyHold::state_key), std::mem::take(&mut self.heads), BTreeMap::new());
        self.read(changelog, &|input| may_hold(input).then_some(NextOffset(0)), |_, number, record| {
            if !record.key.is_some_and(KeyHold::is_state_key) {
                return Ok(());
            }
            let (key, value) = crate::stored::changelog::decode(record.key, record.value)?;
            let (hold, entry) = (value.and_then(|value| KeyHold::read(&value)), (number, key));
            let head = hold.as_ref().and_then(|hold| Some((Partition::new(&source.name, number), hold.head?)));
            let is_known = own.as_deref() == Some(&*entry.1) || latest.contains_key(&entry);
            if is_known || head.is_some_and(|it| heads.contains(&it)) {
                latest.insert(entry, hold);
            }
            Ok(())
        })?;
        self.heads = heads;
        for ((partition, _), hold) in latest {
            let Some(KeyHold { head: behind, is_letter: behind_letter, queued }) = hold else { continue };
            let topic = source.name.clone();
            self.report.found.push(Sighting::Held { topic, partition, behind, behind_letter, queued });
        }
        Ok(())
    }

    fn merging(&mut self, source: &SourceTopic) -> Result<()> {
        let changelog = source.changelog.map(|output| self.surveyor.stage.topic(output));
        let has_any = self.inputs.iter().any(|input| input.merging_records() > 0);
        let Some(changelog) = changelog.filter(|it| has_any && self.survey.topics.contains_key(*it)) else {
            return Ok(());
        };
        let (key, codec, mut waiting) =
            (self.key, source.codecs.key.with(|codec| codec.reader = None), BTreeMap::new());
        let from = |input: &InputPosition| (input.merging_records() > 0).then_some(NextOffset(0));
        self.read(changelog, &from, |translator, number, change| {
            let (entry, value) = crate::stored::changelog::decode(change.key, change.value)?;
            let Some((offset, own_key)) = value.as_deref().and_then(|value| merging_record(&entry, value)) else {
                waiting.remove(&(number, entry));
                return Ok(());
            };
            let record = Record { offset, timestamp: None, key: own_key, value: None, headers: &[] };
            waiting.extend(translator.has_key(&codec, &record, key)?.then_some(((number, entry), offset)));
            Ok(())
        })?;
        let mut partitions = BTreeMap::new();
        for ((partition, _), offset) in waiting {
            partitions.entry(partition).or_insert((0, offset)).0 += 1;
        }
        for (partition, (count, offset)) in partitions {
            self.report.found.push(Sighting::Merging { topic: source.name.clone(), partition, count, offset });
        }
        Ok(())
    }

    /// What these steps hold for a key lies under its digest, or for a join in the log.
    fn stored(&mut self, source: &SourceTopic, bytes: Option<&[u8]>) -> Result<()> {
        let stage = &self.surveyor.stage;
        let step = stage.timed_step().filter(|step| ["join", "state"].contains(&step.kind));
        let changelog = source.changelog.map(|it| stage.topic(it)).filter(|it| self.survey.topics.contains_key(*it));
        let (Some(step), Some(changelog), Some(bytes)) = (step, changelog, bytes) else { return Ok(()) };
        let id = digest(&[bytes]);
        let own = [step.state_prefix.as_deref().unwrap_or_default(), &id].concat();
        let log_ids = [JoinSide::Own, JoinSide::Other].map(|side| side.log_id(id));
        let from = |input: &InputPosition| input.metadata.windows.filter(|it| it.open > 0).map(|_| NextOffset(0));
        let (mut holding, mut logged) = (BTreeMap::new(), BTreeMap::new());
        self.read(changelog, &from, |_, number, change| {
            let (entry, value) = crate::stored::changelog::decode(change.key, change.value)?;
            holding.extend((*entry == *own).then_some((number, value.is_some())));
            let Some((own_block, items)) = block_number(&entry).zip(value) else { return Ok(()) };
            each_item(&items, |index, deadline, item| match item {
                LogItem::Record { id, .. } if log_ids.contains(id) => {
                    _ = logged.insert((number, own_block, index), deadline)
                }
                LogItem::Note { removes: true, block, index } => _ = logged.remove(&(number, block, index)),
                _ => {}
            });
            Ok(())
        })?;
        for ((partition, ..), deadline) in logged {
            let windows = self.inputs[partition as usize].metadata.windows;
            *holding.entry(partition).or_default() |= windows.is_some_and(|it| deadline > it.watermark);
        }
        for (partition, _) in holding.into_iter().filter(|(_, is_there)| *is_there) {
            self.report.found.push(Sighting::Stored {
                topic: source.name.clone(),
                partition,
                step: step.label.clone(),
            });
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

impl Hits {
    fn before(first: &Record<'_>) -> Hits {
        let block = StoredBlock::split(first.headers).1;
        let due = block.and_then(|block| Timestamp::parse(block.text(headers::RETRY_AT)?));
        let origin = block.and_then(|block| block.parsed(headers::OFFSET));
        Hits { count: 0, first: first.offset, origin, due_at: due.map(|due| (due.as_nanos() / 1_000_000) as i64) }
    }
}
