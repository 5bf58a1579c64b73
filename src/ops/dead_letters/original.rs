//! The record that a dead letter stands for, out of its envelope or from where its pointer leads.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use anyhow::Result;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::DeadLetterTopics;
use super::dead_letter::{DeadLetter, Dialect, SourcePosition};
use crate::base::record::{Header, NextOffset};
use crate::base::value::Value;
use crate::format::codec::{self, Codec, Layout, Side};
use crate::format::registry::Purpose;
use crate::format::shown::{Encoding, Meaning, Shown, ShownHeader};
use crate::ops::inspect::{OwnedRecord, TopicLog, Translator};
use crate::stored::headers;

/// How much is read ahead from a pointer, since the next one usually leads just past it.
const AHEAD_BYTES: usize = 512 << 10;

/// A dead letter's record, or why that cannot be had.
pub type Original = Result<OwnedRecord, &'static str>;

pub struct Originals<'o> {
    pub dlt: &'o DeadLetterTopics,
    pub translator: Translator,
    /// Each dead-letter topic has its own, since its subject selects the context of the schema ids.
    avro_envelopes: HashMap<String, Arc<Codec>>,
    sources: HashMap<String, SourceReader>,
}

struct SourceReader {
    log: TopicLog,
    /// Has, for each partition, the offsets that have been read and their records.
    ahead: HashMap<i32, (Range<i64>, BTreeMap<i64, OwnedRecord>)>,
}

type Contents = (Option<Vec<u8>>, Option<Vec<u8>>, Vec<(Vec<u8>, Option<Vec<u8>>)>);

impl<'o> Originals<'o> {
    pub fn new(dlt: &'o DeadLetterTopics) -> Self {
        let translator = Translator::asking(dlt.registry.as_ref(), Purpose::DryRun);
        Originals { dlt, translator, avro_envelopes: HashMap::new(), sources: HashMap::new() }
    }

    /// The record names its position in the source. A dead letter that does not name one is taken as it is.
    pub fn of(&mut self, letter: &DeadLetter<'_>) -> Result<Original> {
        let (mut record, stored) = (letter.without_value(), letter.stored);
        let (Dialect::Own, Some(origin)) = (letter.kind, letter.origin) else {
            return Ok(Ok(OwnedRecord { value: stored.value.map(Vec::from), ..record }));
        };
        let contents = match (letter.block.text(headers::POINTER), letter.block.text(headers::ENVELOPE)) {
            _ if letter.is_redacted_window() => return Ok(Err("it is a window's result, which only the stage has")),
            _ if self.dlt.is_kept(letter) => {
                return Ok(Err("its record is in the stage's state, where a replay finds it"));
            }
            (Some(_), _) if letter.block.correction().is_some() => {
                return Ok(Err("it points to its source, and so has lost its correction"));
            }
            (Some(_), _) => {
                return Ok(self.fetch(origin)?.ok_or("it points to a record that its source no longer has"));
            }
            (None, None) => return Ok(Ok(OwnedRecord { value: stored.value.map(Vec::from), ..record })),
            (None, Some("json")) => stored.value.and_then(from_json),
            (None, Some(_)) => {
                let topic = &*letter.partition.topic;
                let new = || Arc::new(Codec::new(Layout::Framed(codec::SchemaKind::Avro), Side::Value, topic));
                let codec = self.avro_envelopes.entry(topic.to_owned()).or_insert_with(new);
                self.translator.decoded([(codec, stored.value)], &[], |[envelope], _| from_avro(envelope?))?
            }
        };
        let Some(contents) = contents else { return Ok(Err("its envelope cannot be read")) };
        (record.key, record.value, record.headers) = contents;
        Ok(Ok(record))
    }

    /// The header that names its window, if it is a window's result. The first release wrote the same dead letter for a
    /// record that came with such a header, so for its dead letters the source is asked.
    pub fn window<'l>(&mut self, letter: &DeadLetter<'l>) -> Result<Option<Header<'l>>> {
        let Some((window, origin)) = letter.window().zip(letter.origin) else { return Ok(None) };
        let is_own = letter.block.text(headers::KIND).is_none()
            && self.fetch(origin)?.is_some_and(|record| record.headers().any(|header| header == window));
        Ok((!is_own).then_some(window))
    }

    /// Whether a record is still at its offset. Compaction may have taken it, and a log that was cut may have grown
    /// back.
    pub fn is_in_source(&mut self, origin: SourcePosition<'_>) -> Result<bool> {
        Ok(self.fetch(origin)?.is_some_and(|record| origin.timestamp.is_none() || origin.timestamp == record.timestamp))
    }

    fn fetch(&mut self, origin: SourcePosition<'_>) -> Result<Option<OwnedRecord>> {
        let SourcePosition { topic, partition, offset, .. } = origin;
        // A dead letter's headers must not make us read a topic that the stage does not.
        if self.dlt.source(topic).is_none() {
            return Ok(None);
        }
        let SourceReader { log, ahead } = match self.sources.entry(topic.to_owned()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(SourceReader { log: self.dlt.log(topic)?, ahead: HashMap::new() }),
        };
        let at = partition as usize;
        if log.starts.get(at).is_none_or(|start| !(start.0..log.ends[at].0).contains(&offset)) {
            return Ok(None);
        }
        let (read, records) = ahead.entry(partition).or_default();
        if !read.contains(&offset) {
            let (mut bytes, wanted) = (0, |other, end| (if other == at { NextOffset(offset) } else { end }, end));
            (*read, *records) = (offset..log.ends[at].0, BTreeMap::new());
            log.read(log.ends.iter().enumerate().map(|(other, &end)| wanted(other, end)), |_, record| {
                records.insert(record.offset, OwnedRecord::copy(topic, partition, record));
                bytes += size_of::<OwnedRecord>() + record.value.map_or(0, <[u8]>::len);
                if bytes < AHEAD_BYTES {
                    return Ok(ControlFlow::Continue(()));
                }
                read.end = record.offset + 1;
                Ok(ControlFlow::Break(()))
            })?;
        }
        Ok(records.get(&offset).cloned())
    }
}

pub fn from_json(envelope: &[u8]) -> Option<Contents> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct ReadEnvelope {
        key: Option<Box<RawValue>>,
        key_encoding: Option<Encoding>,
        value: Option<Box<RawValue>>,
        value_encoding: Option<Encoding>,
        headers: Vec<ShownHeader>,
    }
    let bytes = |json, encoding| match (Shown { json, encoding }).meaning(&bumpalo::Bump::new()).ok()? {
        Meaning::Bytes(bytes) => Some(bytes),
        Meaning::Value(_) => None,
    };
    let it: ReadEnvelope = serde_json::from_slice(envelope).ok()?;
    let headers = it.headers.into_iter().map(ShownHeader::into_bytes).collect::<Result<_, _>>().ok()?;
    Some((bytes(it.key, it.key_encoding)?, bytes(it.value, it.value_encoding)?, headers))
}

fn from_avro(envelope: Value<'_>) -> Option<Contents> {
    fn field<'a>(of: Value<'a>, name: &str) -> Option<Value<'a>> {
        if let Value::Map(map) = of { map.field(name) } else { None }
    }
    let bytes = |of, name| match field(of, name)? {
        Value::Bytes(bytes) => Some(Some(bytes.to_vec())),
        Value::Null => Some(None),
        _ => None,
    };
    let Value::List(headers) = field(envelope, "headers")? else { return None };
    let headers = headers.items.iter().map(|&header| Some((bytes(header, "name")??, bytes(header, "value")?)));
    Some((bytes(envelope, "key")?, bytes(envelope, "value")?, headers.collect::<Option<_>>()?))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::record::Partition;
    use crate::stored::headers::StoredBlock;
    use crate::tests::compatibility::plan;
    use crate::tests::compatibility::stored::Stored;

    const GOLDEN: &str = "dead-letter-forms-v1.tsv";

    fn opened(envelope: Option<&str>, stored: &Stored) -> Option<Contents> {
        match envelope {
            None => {
                let headers = stored.headers();
                let own = StoredBlock::split(&headers).0.iter().map(|it| (it.name.into(), it.value.map(Vec::from)));
                Some((stored.key.clone(), stored.value.clone(), own.collect()))
            }
            Some("json") => from_json(stored.value.as_ref()?),
            Some(_) => {
                let plan = plan("name: t\nstages: {s: {from: in, to: out, on_error: {dead_letter: {envelope: avro}}}}");
                let (codec, mut translator) =
                    (&plan.stages[0].source.topics[0].dead_letter_codecs.value, Translator::without_registry());
                // With no registry, the schema gets its id when something is first to be written with it.
                _ = translator.encode(codec, Value::Null);
                let parts = [(codec, stored.value.as_deref())];
                translator.decoded(parts, &[], |[envelope], _| from_avro(envelope?)).unwrap()
            }
        }
    }

    #[test]
    fn every_form_of_version_1_is_read() {
        for stored in Stored::all(GOLDEN) {
            let (partition, headers, label) = (Partition::new("in.DLT", 2), stored.headers(), &stored.label);
            let record = stored.record(&headers);
            let letter = DeadLetter::read(&partition, &record);
            let SourcePosition { topic, partition, offset, .. } = letter.origin.unwrap();
            assert_eq!((letter.kind, topic, partition, offset), (Dialect::Own, "in", 2, 7), "{label}");
            assert_eq!((letter.class, letter.step, &*letter.message), ("invalid", "steps[0].require", "no"), "{label}");
            assert_eq!(letter.block.replays(), if label.ends_with("replayed") { 2 } else { 0 }, "{label}");

            let is_pointer = label.ends_with("pointer") || label.ends_with("redacted");
            assert_eq!(letter.block.text(headers::POINTER).is_some(), is_pointer, "{label}");
            if !is_pointer {
                let value = (!label.ends_with("tombstone")).then(|| b"oops".to_vec());
                let headers = vec![(b"n".to_vec(), Some(b"\0\xff".to_vec())), (b"none".to_vec(), None)];
                let contents = opened(letter.block.text(headers::ENVELOPE), &stored);
                assert_eq!(contents, Some((Some(b"\xff".to_vec()), value, headers)), "{label}");
            }
        }
    }

    #[test]
    fn a_newer_letter_is_not_taken_for_one_of_ours() {
        let (partition, stored) = (Partition::new("in.DLT", 2), Stored::all(GOLDEN).remove(0));
        let headers =
            [stored.headers(), vec![Header { name: headers::VERSION.as_bytes(), value: Some(b"2") }]].concat();
        let record = stored.record(&headers);
        let letter = DeadLetter::read(&partition, &record);
        assert_eq!(
            (letter.kind, &*letter.message),
            (Dialect::Damaged, "it has format version 2, from a newer onceflow")
        );
    }
}
