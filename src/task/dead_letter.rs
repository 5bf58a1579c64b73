//! The stored form of a dead letter. `docs/reference/storage.md` describes it; golden tests hold it.

use serde_json::json;

use super::effects::{Address, Effects};
use super::report::FailureReport;
use super::{Context, TaskId};
use crate::base::limits;
use crate::base::record::{Header, Record};
use crate::base::value::{Entry, Value};
use crate::format::codec::{CodecError, Decoded, Need, Side};
use crate::format::shown::{Shown, ShownHeader};
use crate::plan::{DeadLetterHeaders, Envelope};
use crate::stored::claim::Claim;
use crate::stored::headers;
use crate::stored::headers::FORMAT_VERSION;
use crate::stored::repartition::{self, Carried};

/// How much of the record a dead letter holds, largest first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum DeadLetterForm {
    #[default]
    Whole,
    /// The key and headers, and a pointer to the source record in place of the value.
    Pointer,
    /// The pointer alone.
    BarePointer,
}

impl DeadLetterForm {
    pub fn smaller(self) -> Option<DeadLetterForm> {
        match self {
            DeadLetterForm::Whole => Some(DeadLetterForm::Pointer),
            DeadLetterForm::Pointer => Some(DeadLetterForm::BarePointer),
            DeadLetterForm::BarePointer => None,
        }
    }
}

/// Whether the header says how to read the record's value.
pub fn describes_value(header: &Header<'_>) -> bool {
    [Side::Value.schema_header(), Claim::HEADER.name].contains(&header.name)
}

pub struct DeadLetterWriter<'a> {
    pub task: &'a TaskId,
    pub record: &'a Record<'a>,
    pub report: FailureReport<'a>,
    /// What became of the stage's compensation, if it was due.
    pub compensation: Option<String>,
    pub context: Context<'a>,
}

/// What a dead letter of some form keeps of its record.
struct Kept<'a> {
    key: Option<&'a [u8]>,
    value: Option<&'a [u8]>,
    headers: &'a [Header<'a>],
    pointer: Option<&'static str>,
}

impl<'a> DeadLetterWriter<'a> {
    /// Writes the largest form that the topic takes, and says which.
    pub fn write(&self, largest: DeadLetterForm, effects: &mut Effects) -> Result<DeadLetterForm, Need> {
        let (output, now_ms) = (self.task.topic().dead_letters, self.context.now_ms);
        let rules = &self.context.rules[output.0];
        let partition = Some(self.report.source.number % rules.partitions);
        // Stamped now, or retention would count from the record's own time and might delete it at once.
        let address = Address { output, partition, timestamp: Some(now_ms) };
        let mut form = largest;
        loop {
            let before = effects.savepoint();
            let fits = match self.push(&self.kept(form), address, effects) {
                Ok(()) => {
                    effects.size_since(before) <= limits::OUTPUT_BYTES
                        && rules.admit(&effects.get(effects.len() - 1), now_ms).is_ok()
                }
                Err(CodecError::Missing(need)) => return Err(need),
                Err(CodecError::Invalid(error)) => {
                    assert!(form.smaller().is_some(), "the envelope's own schema refuses a bare pointer: {error}");
                    false
                }
            };
            match form.smaller() {
                Some(smaller) if !fits => form = smaller,
                _ => return Ok(form),
            }
            effects.roll_back(before);
        }
    }

    fn kept(&self, form: DeadLetterForm) -> Kept<'a> {
        let (stage, is_result) = (&self.task.stage, self.is_result());
        let pointer = match form {
            // No source record holds a window's result. The task's state does, if it is redacted.
            _ if is_result => stage.dead_letter.redact.then_some("redacted"),
            DeadLetterForm::Whole if stage.dead_letter.redact && (self.record.value.is_some() || stage.part > 0) => {
                Some("redacted")
            }
            DeadLetterForm::Whole => None,
            DeadLetterForm::Pointer => Some("value"),
            DeadLetterForm::BarePointer => {
                return Kept { key: None, value: None, headers: &[], pointer: Some("record") };
            }
        };
        let value = self.record.value.filter(|_| pointer.is_none());
        // The header of a repartition topic holds payload too. A result's tells only of its key.
        let has_payload = stage.part > 0 && pointer.is_some() && !is_result;
        let ours = self.record.headers.iter().rposition(|header| has_payload && header.name == repartition::HEADER);
        let headers = &self.record.headers[..ours.unwrap_or(self.record.headers.len())];
        Kept { key: self.record.key, value, headers, pointer }
    }

    fn is_result(&self) -> bool {
        self.report.past.window(&self.task.stage.id, self.record).is_some()
    }

    /// A result has been read nowhere.
    fn first_read(&self) -> Option<String> {
        let carried = Carried::split(self.record.headers).ok()?.1;
        let carried = carried.filter(|it| self.task.stage.part > 0 && !it.is_result && !self.is_result())?;
        Some(format!("{}/{}@{}", carried.topic, carried.partition, carried.offset))
    }

    fn push(&self, kept: &Kept<'a>, address: Address, effects: &mut Effects) -> Result<(), CodecError> {
        let envelope = self.task.stage.dead_letter.envelope;
        let value = match envelope {
            Envelope::Off if kept.pointer.is_none() => effects.copy(kept.value),
            Envelope::Off => effects.copy(Some(self.coordinates().to_string().as_bytes())),
            Envelope::Json => effects.copy(Some(self.json_envelope(kept).as_bytes())),
            Envelope::Avro => {
                let body = Decoded::new(self.avro_envelope(kept));
                effects
                    .encode(|out| self.task.topic().dead_letter_codecs.value.encode(&body, self.context.catalog, out))?
                    .0
            }
        };
        // These headers would have readers take an envelope or a pointer for the record's own value.
        let is_raw = envelope == Envelope::Off && kept.pointer.is_none();
        let users = kept.headers.iter().copied().filter(|header| is_raw || !describes_value(header));
        let ours = self.our_headers(kept.pointer);
        let key = effects.copy(kept.key);
        effects.push(address, key, value, users.chain(ours.headers()));
        Ok(())
    }

    fn our_headers(&self, pointer: Option<&str>) -> headers::HeaderBlock {
        let policy = &self.task.stage.dead_letter;
        let envelope = match policy.envelope {
            Envelope::Off => None,
            Envelope::Json => Some("json"),
            Envelope::Avro => Some("avro"),
        };
        let mut block = self.report.block();
        block.add(headers::FIRST_READ, self.first_read());
        block.add(headers::POINTER, pointer);
        block.add(headers::ENVELOPE, envelope);
        block.add(headers::COMPENSATION, self.compensation.as_deref());
        if policy.headers == DeadLetterHeaders::Spring {
            self.report.add_springs(&mut block);
        }
        block
    }

    fn coordinates(&self) -> serde_json::Value {
        json!({"topic": &*self.report.source.topic, "partition": self.report.source.number, "offset": self.record.offset})
    }

    fn json_envelope(&self, kept: &Kept<'_>) -> String {
        let (key, value) = (Shown::raw(kept.key), Shown::raw(kept.value));
        let headers: Vec<_> = kept.headers.iter().map(|header| ShownHeader::new(header.name, header.value)).collect();
        json!({
            "version": FORMAT_VERSION,
            "source": self.coordinates(),
            "timestamp": self.record.timestamp,
            "key": key.json, "keyEncoding": key.encoding,
            "value": value.json, "valueEncoding": value.encoding,
            "headers": headers,
            "pointer": kept.pointer,
            "error": {"class": self.report.failure.class(), "step": self.report.failure.step(), "message": self.report.failure.message()},
            "attempt": self.report.attempts,
            "stage": self.task.stage.id,
            "failedAt": self.report.failed_at(),
            "topologyVersion": self.task.stage.version,
        })
        .to_string()
    }

    fn avro_envelope(&self, kept: &Kept<'a>) -> Value<'a> {
        let (arena, text) = (self.context.arena, Value::String);
        let fields = |fields: &[(&'a str, Value<'a>)]| {
            Value::map(
                arena,
                arena.alloc_slice_fill_iter(fields.iter().map(|(name, value)| Entry::field(name, *value))),
            )
        };
        let bytes = |bytes: Option<&'a [u8]>| bytes.map_or(Value::Null, Value::Bytes);
        let header =
            |header: &Header<'a>| fields(&[("name", Value::Bytes(header.name)), ("value", bytes(header.value))]);
        let (partition, offset) = (Value::Int(self.report.source.number.into()), Value::Int(self.record.offset));
        let (class, step, message) =
            (self.report.failure.class(), self.report.failure.step(), self.report.failure.message());
        fields(&[
            ("version", Value::Int(FORMAT_VERSION.into())),
            (
                "source",
                fields(&[("topic", text(&self.report.source.topic)), ("partition", partition), ("offset", offset)]),
            ),
            ("timestamp", self.record.timestamp.map_or(Value::Null, Value::Int)),
            ("key", bytes(kept.key)),
            ("value", bytes(kept.value)),
            ("headers", Value::list(arena, arena.alloc_slice_fill_iter(kept.headers.iter().map(header)))),
            ("pointer", kept.pointer.map_or(Value::Null, text)),
            ("error", fields(&[("class", text(class)), ("step", text(step)), ("message", text(message))])),
            ("attempt", Value::Int(self.report.attempts.into())),
            ("stage", text(&self.task.stage.id)),
            ("failedAt", Value::Int(self.context.now_ms)),
            ("topologyVersion", text(&self.task.stage.version)),
        ])
    }
}
