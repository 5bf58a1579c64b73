//! A record as one line of JSON: what `tail` prints, and `--records` reads.

use anyhow::Context;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::format::shown::{Encoding, Shown, ShownHeader};
use crate::plan::Formats;
use crate::record::{Header, Record};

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
    // Required, since a record that lacked it would be a tombstone by accident.
    #[serde(deserialize_with = "Option::deserialize")]
    value: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    value_encoding: Option<Encoding>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    headers: Vec<ShownHeader>,
}

#[derive(Default)]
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

    pub fn line(&self, formats: Formats) -> RecordLine {
        let line = RecordLine::of(self.key.as_deref(), self.value.as_deref(), self.headers(), formats);
        RecordLine {
            topic: self.topic.clone(),
            partition: self.partition,
            offset: self.offset,
            timestamp: self.timestamp,
            ..line
        }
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
    pub fn of<'h>(
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: impl Iterator<Item = Header<'h>>,
        formats: Formats,
    ) -> Self {
        let (key, value) = (Shown::new(key, formats.key), Shown::new(value, formats.value));
        RecordLine {
            key: key.json,
            key_encoding: key.encoding,
            value: value.json,
            value_encoding: value.encoding,
            headers: headers.map(|header| ShownHeader::new(header.name, header.value)).collect(),
            ..RecordLine::default()
        }
    }

    pub fn into_record(self, formats: Formats) -> anyhow::Result<OwnedRecord> {
        Ok(OwnedRecord {
            topic: self.topic,
            partition: self.partition,
            offset: self.offset,
            timestamp: self.timestamp,
            key: Shown { json: self.key, encoding: self.key_encoding }.into_bytes(formats.key).context("the key")?,
            value: Shown { json: self.value, encoding: self.value_encoding }
                .into_bytes(formats.value)
                .context("the value")?,
            headers: self
                .headers
                .into_iter()
                .map(ShownHeader::into_bytes)
                .collect::<Result<_, _>>()
                .context("a header")?,
        })
    }
}
