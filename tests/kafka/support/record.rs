//! One record, to send or as read.

use std::fmt;

use rdkafka::Message;
use rdkafka::message::{BorrowedMessage, Headers};

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Record {
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(String, Option<Vec<u8>>)>,
    /// Milliseconds since the epoch. Left out, the time of sending.
    pub timestamp: Option<i64>,
    /// Left out, where Java would put the key.
    pub partition: Option<i32>,
    /// Set by reading.
    pub offset: Option<i64>,
}

impl Record {
    pub fn new(key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Record {
        Record { key: Some(key.as_ref().to_vec()), ..Record::keyless(value) }
    }

    pub fn keyless(value: impl AsRef<[u8]>) -> Record {
        Record { value: Some(value.as_ref().to_vec()), ..Record::default() }
    }

    pub fn tombstone(key: impl AsRef<[u8]>) -> Record {
        Record { key: Some(key.as_ref().to_vec()), ..Record::default() }
    }

    pub fn with_header(mut self, name: &str, value: impl AsRef<[u8]>) -> Record {
        self.headers.push((name.to_owned(), Some(value.as_ref().to_vec())));
        self
    }

    pub fn with_null_header(mut self, name: &str) -> Record {
        self.headers.push((name.to_owned(), None));
        self
    }

    pub fn with_timestamp(self, milliseconds: i64) -> Record {
        Record { timestamp: Some(milliseconds), ..self }
    }

    pub fn in_partition(self, partition: i32) -> Record {
        Record { partition: Some(partition), ..self }
    }

    #[track_caller]
    pub fn key_text(&self) -> &str {
        str::from_utf8(self.key.as_deref().expect("the key is null")).unwrap()
    }

    #[track_caller]
    pub fn text(&self) -> &str {
        str::from_utf8(self.value.as_deref().expect("the value is null")).unwrap()
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(self.text()).unwrap()
    }

    /// The last header of this name, as text.
    pub fn header(&self, name: &str) -> Option<&str> {
        let (_, value) = self.headers.iter().rfind(|(candidate, _)| candidate == name)?;
        Some(str::from_utf8(value.as_deref()?).unwrap())
    }
}

/// As a record's timestamp.
pub fn now() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

/// Text that does not compress.
pub fn noise(length: usize) -> String {
    let mut random = fastrand::Rng::with_seed(length as u64);
    std::iter::repeat_with(|| random.alphanumeric()).take(length).collect()
}

impl From<&BorrowedMessage<'_>> for Record {
    fn from(message: &BorrowedMessage<'_>) -> Record {
        let headers = message.headers().into_iter().flat_map(Headers::iter);
        Record {
            key: message.key().map(Vec::from),
            value: message.payload().map(Vec::from),
            headers: headers.map(|header| (header.key.to_owned(), header.value.map(Vec::from))).collect(),
            timestamp: message.timestamp().to_millis(),
            partition: Some(message.partition()),
            offset: Some(message.offset()),
        }
    }
}

/// Shows bytes as text, so that a failed assertion can be read.
impl fmt::Debug for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |bytes: &Option<Vec<u8>>| match bytes {
            Some(bytes) => format!("`{}`", bytes.escape_ascii()).replace("\\\"", "\""),
            None => "null".to_owned(),
        };
        write!(f, "{} => {}", show(&self.key), show(&self.value))?;
        for (name, value) in &self.headers {
            write!(f, " {name}={}", show(value))?;
        }
        write!(f, " (partition {:?}, offset {:?}, timestamp {:?})", self.partition, self.offset, self.timestamp)
    }
}
