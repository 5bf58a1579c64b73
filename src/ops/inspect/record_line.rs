//! A record as one line of JSON: what `tail` prints, and `--records` reads.

use anyhow::{Context, Result};
use bumpalo::Bump;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::Translator;
use crate::base::record::{Header, Record};
use crate::format::codec::Codecs;
use crate::format::registry::RegistryError;
use crate::format::shown::{Encoding, Meaning, Shown, ShownHeader};

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RecordLine {
    pub topic: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partition: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offset: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timestamp: Option<i64>,
    key: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    key_encoding: Option<Encoding>,
    // The value is required, since a record that lacked it would be a tombstone by accident.
    #[serde(deserialize_with = "Option::deserialize")]
    value: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    value_encoding: Option<Encoding>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    headers: Vec<ShownHeader>,
    /// What `dlt export` says of its dead letter.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub letter: Option<serde_json::Value>,
}

#[derive(Clone, Default)]
pub struct OwnedRecord {
    pub topic: Option<String>,
    pub partition: Option<i32>,
    pub offset: Option<i64>,
    pub timestamp: Option<i64>,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

impl OwnedRecord {
    pub fn headers(&self) -> impl ExactSizeIterator<Item = Header<'_>> {
        self.headers.iter().map(|(name, value)| Header { name, value: value.as_deref() })
    }

    /// `headers` are its own, borrowed.
    pub fn borrowed<'a>(&'a self, headers: &'a [Header<'a>]) -> Record<'a> {
        let (key, value) = (self.key.as_deref(), self.value.as_deref());
        Record { offset: self.offset.unwrap_or_default(), timestamp: self.timestamp, key, value, headers }
    }

    pub fn line(&self, codecs: &Codecs, translator: &mut Translator) -> Result<RecordLine, RegistryError> {
        let line = RecordLine::of(self, codecs, translator)?;
        let &OwnedRecord { partition, offset, timestamp, .. } = self;
        Ok(RecordLine { topic: self.topic.clone(), partition, offset, timestamp, ..line })
    }

    pub fn copy(topic: &str, partition: i32, record: &Record<'_>) -> OwnedRecord {
        OwnedRecord {
            topic: Some(topic.to_owned()),
            partition: Some(partition),
            offset: Some(record.offset),
            timestamp: record.timestamp,
            key: record.key.map(Vec::from),
            value: record.value.map(Vec::from),
            headers: record.headers.iter().map(|header| (header.name.into(), header.value.map(Vec::from))).collect(),
        }
    }
}

impl RecordLine {
    /// Shows a record's key, value and headers, and leaves out where it was read.
    pub fn of(record: &OwnedRecord, codecs: &Codecs, translator: &mut Translator) -> Result<Self, RegistryError> {
        let headers = Vec::from_iter(record.headers());
        let key = translator.show(&codecs.key, record.key.as_deref(), &headers)?;
        let value = translator.show(&codecs.value, record.value.as_deref(), &headers)?;
        Ok(RecordLine {
            key: key.json,
            key_encoding: key.encoding,
            value: value.json,
            value_encoding: value.encoding,
            headers: headers.iter().map(|header| ShownHeader::new(header.name, header.value)).collect(),
            ..RecordLine::default()
        })
    }

    /// Returns the key, the value and the headers, each as JSON and then the encoding that it needs, if any.
    pub fn texts(&self) -> serde_json::Result<[String; 3]> {
        let text = |json: &Option<Box<RawValue>>, encoding| {
            let note = match encoding {
                Some(Encoding::Text) => " (as text)",
                Some(Encoding::Base64) => " (in base64)",
                None => "",
            };
            format!("{}{note}", json.as_deref().map_or("null", RawValue::get))
        };
        let headers = serde_json::to_string(&self.headers)?;
        Ok([text(&self.key, self.key_encoding), text(&self.value, self.value_encoding), headers])
    }

    /// Where it was read, such as `orders/3@17`.
    pub fn place(&self) -> Option<String> {
        Some(format!("{}/{}@{}", self.topic.as_ref()?, self.partition?, self.offset?))
    }

    #[must_use]
    pub fn without_headers(self) -> Self {
        RecordLine { headers: Vec::new(), ..self }
    }

    /// Whether the keys are the same, and the values, and the headers, however their JSON is spelt.
    pub fn likeness<T: PartialEq>(&self, other: &RecordLine, parse: impl Fn(&[u8]) -> T) -> [bool; 3] {
        let parts = |line: &RecordLine| {
            let side = |json: &Option<Box<RawValue>>| parse(json.as_deref().map_or("null", RawValue::get).as_bytes());
            let headers = parse(&serde_json::to_vec(&line.headers).expect("headers are plain data"));
            [(side(&line.key), line.key_encoding), (side(&line.value), line.value_encoding), (headers, None)]
        };
        let (own, others) = (parts(self), parts(other));
        std::array::from_fn(|at| own[at] == others[at])
    }

    /// Makes its key null, or its value, or both.
    #[must_use]
    pub fn without(mut self, [key, value]: [bool; 2]) -> Self {
        self.key.take_if(|_| key);
        self.value.take_if(|_| value);
        self
    }

    pub fn into_record(self, codecs: &Codecs, translator: &mut Translator) -> Result<OwnedRecord> {
        let headers: Result<Vec<_>, _> = self.headers.into_iter().map(ShownHeader::into_bytes).collect();
        let mut headers = headers.context("a header")?;
        let mut bytes = |json, encoding, codec| match (Shown { json, encoding }).meaning(&Bump::new())? {
            Meaning::Bytes(bytes) => Ok(bytes),
            Meaning::Value(value) => {
                let encoded = translator.encode(codec, value)?;
                // The new prefix names the schema now.
                headers.retain(|(name, _)| !codec.layout.is_framed() || name != codec.side.schema_header());
                anyhow::Ok(Some(encoded))
            }
        };
        let key = bytes(self.key, self.key_encoding, &codecs.key).context("the key")?;
        let value = bytes(self.value, self.value_encoding, &codecs.value).context("the value")?;
        let RecordLine { topic, partition, offset, timestamp, .. } = self;
        Ok(OwnedRecord { topic, partition, offset, timestamp, key, value, headers })
    }
}
