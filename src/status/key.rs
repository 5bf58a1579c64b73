//! Where the records of one key are. Every partition is searched, since a producer may place keys as it likes.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use serde::Serialize;

use super::place::{Place, Role};
use super::survey::{Survey, Surveyor};
use crate::inspect::{KeyMatcher, Log, Translator};
use crate::kafka::partition_of;
use crate::letters::{Filter, LetterId};
use crate::plan::SourceTopic;
use crate::record::{NextOffset, Record};
use crate::registry::Purpose;
use crate::state;
use crate::task::{KeyHold, Stamp};

const LETTERS_LISTED: usize = 20;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct KeyReport {
    pub stage: String,
    /// For each source, the partition that murmur2 gives the key.
    pub belongs_in: BTreeMap<String, i32>,
    pub found: Vec<Sighting>,
    /// What keeps the stage from running, or the search from being whole.
    pub problems: Vec<String>,
}

/// `offset` is always of the source, and of the first of `count` records.
#[derive(Serialize)]
#[serde(tag = "place", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Sighting {
    /// `ahead` is how many offsets the stage has to pass first.
    Unread { topic: String, partition: i32, count: u64, offset: i64, ahead: i64 },
    Retry { topic: String, partition: i32, count: u64, offset: Option<i64>, due_at: Option<i64> },
    Replay { topic: String, partition: i32, count: u64, offset: Option<i64> },
    /// With nothing `behind`, its queue is being released.
    Held { topic: String, partition: i32, behind: Option<i64>, behind_letter: bool, queued: u64 },
    Letter { id: LetterId, message: String },
}

/// The key's records in one partition.
struct Hits {
    count: u64,
    first: i64,
    stamp: Stamp,
}

struct Search<'s> {
    surveyor: &'s Surveyor,
    translator: Translator,
    /// Told how many offsets have been searched.
    watch: &'s mut dyn FnMut(u64),
    searched: u64,
    report: KeyReport,
}

/// `key` is as a person types it.
pub fn find_key(surveyor: &mut Surveyor, key: &str, watch: &mut dyn FnMut(u64)) -> anyhow::Result<KeyReport> {
    let (survey, stage) = (surveyor.survey()?, &surveyor.stage);
    let problems = survey.problems(stage);
    let report = KeyReport { stage: stage.name.clone(), belongs_in: BTreeMap::new(), found: Vec::new(), problems };
    let translator = Translator::new(&surveyor.plan, Purpose::Rehearse);
    let mut search = Search { surveyor, translator, watch, searched: 0, report };
    for source in stage.source.topics.iter().filter(|source| survey.topics.contains_key(&source.name)) {
        search.source(source, key, &survey)?;
    }
    search.letters(key, &survey)?;
    Ok(search.report)
}

impl Search<'_> {
    fn source(&mut self, source: &SourceTopic, key: &str, survey: &Survey) -> anyhow::Result<()> {
        let places = Vec::from_iter(survey.places.iter().filter(|place| *place.partition.topic == *source.name));
        let mut matcher = KeyMatcher::new(key, &source.codecs.key, &mut self.translator)?;
        // The same key has other bytes under another schema id, and a hold goes by the bytes.
        let mut spellings = BTreeSet::from_iter(matcher.bytes().map(Vec::from));
        let placed = matcher.bytes().map(|bytes| partition_of(bytes, places.len() as i32));
        self.report.belongs_in.extend(placed.map(|number| (source.name.clone(), number)));
        let mut hits = |search: &mut Self, topic: &str, from: &dyn Fn(&Place) -> Option<NextOffset>| {
            let mut hits = BTreeMap::<i32, Hits>::new();
            search.read(topic, &places, from, |translator, partition, record| {
                if matcher.matches(record, translator)? {
                    spellings.extend(record.key.map(Vec::from));
                    let first = || Hits { count: 0, first: record.offset, stamp: Stamp::of(record) };
                    hits.entry(partition).or_insert_with(first).count += 1;
                }
                Ok(())
            })?;
            anyhow::Ok(hits)
        };

        let unread = |place: &Place| place.readable().unwrap_or(place.extent.first);
        for (partition, Hits { count, first, .. }) in hits(self, &source.name, &|place| Some(unread(place)))? {
            let (topic, ahead) = (source.name.clone(), first - unread(places[partition as usize]).0);
            self.report.found.push(Sighting::Unread { topic, partition, count, offset: first, ahead });
        }
        let waiting = places.iter().flat_map(|place| &place.followed).filter(|it| it.waiting > 0 && !it.is_lost());
        for (topic, role) in BTreeMap::from_iter(waiting.map(|it| (&*it.partition.topic, it.role))) {
            let from = |place: &Place| {
                let followed = place.followed.iter().find(|it| *it.partition.topic == *topic && !it.is_lost())?;
                Some(followed.next)
            };
            for (partition, Hits { count, stamp, .. }) in hits(self, topic, &from)? {
                let (topic, offset) = (topic.to_owned(), stamp.offset);
                self.report.found.push(match role {
                    Role::Replay => Sighting::Replay { topic, partition, count, offset },
                    Role::Tier | Role::Retired => Sighting::Retry { topic, partition, count, offset, due_at: stamp.due_ms },
                });
            }
        }
        self.holds(source, &places, &spellings, survey)
    }

    fn holds(
        &mut self,
        source: &SourceTopic,
        places: &[&Place],
        spellings: &BTreeSet<Vec<u8>>,
        survey: &Survey,
    ) -> anyhow::Result<()> {
        let changelog = source.changelog.map(|output| self.surveyor.stage.topic(output));
        let Some(changelog) = changelog.filter(|topic| survey.topics.contains_key(*topic)) else { return Ok(()) };
        let wanted = BTreeSet::from_iter(spellings.iter().map(|key| KeyHold::state_key(key)));
        // Metadata that names no changelog has been lost, and with it the count of held keys.
        let may_hold = |place: &Place| place.bookmark.held_keys > 0 || place.bookmark.changelog.is_none();
        let mut latest = BTreeMap::new();
        self.read(changelog, places, &|place| may_hold(place).then_some(NextOffset(0)), |_, partition, record| {
            if record.key.is_some_and(|key| wanted.contains(key)) {
                let (key, value) = state::decode_change(record.key, record.value)?;
                latest.insert((partition, key), value.and_then(|value| KeyHold::read(&value)));
            }
            Ok(())
        })?;
        for ((partition, _), hold) in latest {
            self.report.found.extend(hold.map(|KeyHold { head, is_letter, queued }| Sighting::Held {
                topic: source.name.clone(),
                partition,
                behind: head,
                behind_letter: is_letter,
                queued,
            }));
        }
        Ok(())
    }

    fn letters(&mut self, key: &str, survey: &Survey) -> anyhow::Result<()> {
        let Some(office) = self.surveyor.office(survey)? else { return Ok(()) };
        let mut letters = office.page(&Filter { key: Some(key.to_owned()), ..Filter::default() }, LETTERS_LISTED + 1)?;
        if letters.len() > LETTERS_LISTED {
            letters.pop();
            self.report.problems.push("the key has more open dead letters; `onceflow dlt list --key` counts them".into());
        }
        let sightings = letters.into_iter().map(|it| Sighting::Letter { id: it.letter.id, message: it.letter.message });
        self.report.found.extend(sightings);
        Ok(())
    }

    /// Reads the partitions of `topic` that go with `places`, up to where they can be read.
    fn read(
        &mut self,
        topic: &str,
        places: &[&Place],
        from: &dyn Fn(&Place) -> Option<NextOffset>,
        mut take: impl FnMut(&mut Translator, i32, &Record<'_>) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let log = Log::open(&self.surveyor.cluster, &self.surveyor.stage.group, topic)?;
        let range = |at: usize| {
            let from = places.get(at).and_then(|place| from(place));
            (from.map_or(log.ends[at], |from| from.max(log.starts[at])), log.ends[at])
        };
        log.read((0..log.partitions.len()).map(range), |partition, record| {
            self.searched += 1;
            (self.watch)(self.searched);
            take(&mut self.translator, partition.number, record).map(ControlFlow::Continue)
        })?;
        for (place, &end) in places.iter().zip(&log.ends).filter(|(place, _)| *place.partition.topic == *topic) {
            // The same transaction was open at the survey, so it is no passing one.
            if end == place.extent.stable && end < place.extent.end {
                let (partition, offset) = (&place.partition, end.0);
                self.report.problems.push(format!("an open transaction hides {partition} from offset {offset} on"));
            }
        }
        Ok(())
    }
}
