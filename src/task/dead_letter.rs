//! The stored form of a dead letter. `docs/dead-letters.md` describes it; golden tests hold it.

use serde_json::json;

use super::effects::{Address, Effects};
use super::{Context, Failure};
use crate::format::shown::{Shown, ShownHeader};
use crate::limits;
use crate::plan::{Envelope, Output, Stage};
use crate::record::{Header, Partition, Record};
use crate::value::Timestamp;

const FORMAT_VERSION: u32 = 1;

/// Opens our block of headers. Those of the same names before it are the user's own.
const VERSION_HEADER: &str = "x-letter-version";
const OUR_HEADERS: [&str; 14] = [
    VERSION_HEADER,
    "x-original-topic",
    "x-original-partition",
    "x-original-offset",
    "x-original-timestamp",
    "x-exception-class",
    "x-ex-message",
    "x-attempt",
    "x-stage",
    "x-step",
    "x-failed-at",
    "x-topology-version",
    "x-pointer",
    "x-envelope",
];

/// How much of the record a letter holds, largest first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum LetterForm {
    #[default]
    Whole,
    /// The key and headers, and a pointer to the source record in place of the value.
    Pointer,
    /// The pointer alone.
    BarePointer,
}

impl LetterForm {
    pub fn smaller(self) -> Option<LetterForm> {
        match self {
            LetterForm::Whole => Some(LetterForm::Pointer),
            LetterForm::Pointer => Some(LetterForm::BarePointer),
            LetterForm::BarePointer => None,
        }
    }
}

pub struct Letter<'a> {
    pub stage: &'a Stage,
    pub source: &'a Partition,
    pub record: &'a Record<'a>,
    pub failure: &'a Failure,
}

impl Letter<'_> {
    /// Writes the largest form that the topic takes, and says which.
    pub fn write(
        &self,
        output: Output,
        largest: LetterForm,
        context: Context<'_>,
        effects: &mut Effects,
    ) -> LetterForm {
        let rules = &context.rules[output.0];
        let partition = Some(self.source.number % rules.partitions);
        // Stamped now, or retention would count from the record's own time and might delete it at once.
        let address = Address { output, partition, timestamp: Some(context.now_ms) };
        let mut form = largest;
        loop {
            let before = effects.mark();
            self.push(form, address, context.now_ms, effects);
            let fits = effects.size_since(before) <= limits::OUTPUT_BYTES
                && rules.admit(&effects.get(effects.len() - 1), context.now_ms).is_ok();
            match form.smaller() {
                Some(smaller) if !fits => form = smaller,
                _ => return form,
            }
            effects.roll_back(before);
        }
    }

    fn push(&self, form: LetterForm, address: Address, now_ms: i64, effects: &mut Effects) {
        let pointer = match form {
            LetterForm::Whole if self.stage.dead_letter.redact && self.record.value.is_some() => Some("redacted"),
            LetterForm::Whole => None,
            LetterForm::Pointer => Some("value"),
            LetterForm::BarePointer => Some("record"),
        };
        let (key, headers) = match form {
            LetterForm::BarePointer => (None, Vec::new()),
            _ => (self.record.key, users_headers(self.record.headers)),
        };
        let failed_at = Timestamp::from_millis(now_ms).map(|instant| instant.to_string()).unwrap_or_default();
        let body = match self.stage.dead_letter.envelope {
            Envelope::Json => Some(self.envelope(key, &headers, pointer, &failed_at)),
            Envelope::Off => pointer.map(|_| self.coordinates().to_string()),
        };
        let ours = self.our_headers(pointer, failed_at);
        let ours = OUR_HEADERS.iter().zip(&ours).filter_map(|(name, value)| {
            Some(Header { name: name.as_bytes(), value: Some(value.as_ref()?.as_bytes()) })
        });
        let key = effects.copy(key);
        let value = effects.copy(body.as_deref().map(str::as_bytes).or(self.record.value));
        effects.push(address, key, value, headers.iter().copied().chain(ours));
    }

    /// In the order of `OUR_HEADERS`.
    fn our_headers(&self, pointer: Option<&str>, failed_at: String) -> [Option<String>; OUR_HEADERS.len()] {
        [
            Some(FORMAT_VERSION.to_string()),
            Some(self.source.topic.to_string()),
            Some(self.source.number.to_string()),
            Some(self.record.offset.to_string()),
            self.record.timestamp.map(|timestamp| timestamp.to_string()),
            Some(self.failure.class().to_owned()),
            Some(self.failure.message().to_owned()),
            Some("1".to_owned()),
            Some(self.stage.id.clone()),
            Some(self.failure.step().to_owned()),
            Some(failed_at),
            Some(self.stage.version.clone()),
            pointer.map(str::to_owned),
            (self.stage.dead_letter.envelope == Envelope::Json).then(|| "json".to_owned()),
        ]
    }

    fn coordinates(&self) -> serde_json::Value {
        json!({"topic": &*self.source.topic, "partition": self.source.number, "offset": self.record.offset})
    }

    fn envelope(&self, key: Option<&[u8]>, headers: &[Header<'_>], pointer: Option<&str>, failed_at: &str) -> String {
        let key = Shown::raw(key);
        let value = Shown::raw(self.record.value.filter(|_| pointer.is_none()));
        let headers: Vec<_> = headers.iter().map(|header| ShownHeader::new(header.name, header.value)).collect();
        json!({
            "version": FORMAT_VERSION,
            "source": self.coordinates(),
            "timestamp": self.record.timestamp,
            "key": key.json, "keyEncoding": key.encoding,
            "value": value.json, "valueEncoding": value.encoding,
            "headers": headers,
            "pointer": pointer,
            "error": {"class": self.failure.class(), "step": self.failure.step(), "message": self.failure.message()},
            "attempt": 1,
            "stage": self.stage.id,
            "failedAt": failed_at,
            "topologyVersion": self.stage.version,
        })
        .to_string()
    }
}

/// Leaves out the block of an earlier failure, so that a record never gathers more than one.
fn users_headers<'a>(headers: &[Header<'a>]) -> Vec<Header<'a>> {
    let block = headers.iter().position(|header| header.name == VERSION_HEADER.as_bytes()).unwrap_or(headers.len());
    let is_ours = |header: &&Header<'_>| OUR_HEADERS.iter().any(|name| name.as_bytes() == header.name);
    headers[..block].iter().chain(headers[block..].iter().filter(|header| !is_ours(header))).copied().collect()
}
