//! What `on_error` says of a record that has failed for good: its dead letter and its compensation.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use super::keys;
use crate::format::Format;
use crate::format::codec::{Codec, Codecs, Definition, Layout, Register, SchemaKind, Side, Subject};
use crate::plan::read::{Fields, Node, StageBuilder, YamlReader};
use crate::plan::{
    AfterDeadLetter, Compensation, DeadLetterHeaders, DeadLetterLimit, DeadLetterPolicy, Envelope, Stage,
};
use crate::steps::emit::Emit;
use crate::steps::headers::HEADERS;

static AVRO_ENVELOPE: LazyLock<Arc<Definition>> = LazyLock::new(|| {
    let text = include_str!("../../schemas/dead-letter.avsc").to_owned();
    Arc::new(Definition::of_file(SchemaKind::Avro, text, Vec::new()).expect("a test holds the envelope's schema"))
});

pub fn dead_letter(reader: &mut YamlReader<'_>, fields: &Fields<'_>) -> DeadLetterPolicy {
    let headers = fields.get("headers").and_then(|node| reader.choice(node, &keys::DEAD_LETTER_HEADERS));
    let envelope =
        fields.get("envelope").and_then(|node| reader.choice(node, &keys::ENVELOPES)).unwrap_or(Envelope::Off);
    if let Some(node) = fields.get("envelope").filter(|_| envelope == Envelope::Avro) {
        reader.require_registry(node);
    }
    DeadLetterPolicy {
        headers: headers.unwrap_or(DeadLetterHeaders::Plain),
        envelope,
        redact: fields.get("redact").and_then(|node| reader.choice(node, &keys::FLAGS)).unwrap_or(false),
        then: fields.get("then").and_then(|node| reader.choice(node, &keys::THEN)).unwrap_or(AfterDeadLetter::Continue),
        max_replays: fields.get("max_replays").and_then(|node| reader.number(node, 0..=1000)).unwrap_or(3),
        limit: limit(reader, fields.get("limit")),
    }
}

fn limit(reader: &mut YamlReader<'_>, node: Option<&Node>) -> Option<DeadLetterLimit> {
    if let Some(node) = node.filter(|node| node.scalar().is_some()) {
        let fix = "write `off`, or `share`, `window` and `min_records` below it";
        return reader
            .parsed(node, "`off` or a mapping", fix, |text| text.eq_ignore_ascii_case("off").then_some(None))?;
    }
    let (fields, default) = (reader.optional_section(node, &keys::LIMIT), DeadLetterLimit::default());
    let window = Duration::from_secs(1)..=Duration::from_secs(24 * 3600);
    let share = (fields.get("share"))
        .and_then(|node| reader.share(node, "a share below 100%", |share| (0.0..1.0).contains(&share)));
    Some(DeadLetterLimit {
        share: share.unwrap_or(default.share),
        window: fields.get("window").and_then(|node| reader.duration(node, window)).unwrap_or(default.window),
        min_records: (fields.get("min_records").and_then(|node| reader.number(node, 1..=1_000_000_000)))
            .unwrap_or(default.min_records),
    })
}

/// Declares `error` in the stage's scope, which must thus be one that no step shares.
pub fn compensation(reader: &mut YamlReader<'_>, stage: &mut StageBuilder, node: &Node) -> Option<Compensation> {
    let fields = reader.section(node, &keys::COMPENSATE)?;
    let error = stage.scope.declare_with_fields("error", &Compensation::ERROR_FIELDS);
    let headers = fields.get("headers").and_then(|node| (HEADERS.read)(reader, stage, node));
    let Emit { mut target, when, key, value } = Emit::read(reader, stage, &fields)?;
    target.codecs = target.codecs.with(|codec| codec.compensates = true);
    Some(Compensation { target, error, when, key, value, headers })
}

/// How a source's dead letters are read, and for an Avro envelope, written.
pub fn dead_letter_codecs(source: &Codecs, policy: &DeadLetterPolicy, topic: &str) -> Codecs {
    let raw = |source: &Codec| {
        let mut codec = Codec::new(source.layout, source.side, topic);
        (codec.unframed, codec.options) = (source.unframed.clone(), source.options);
        // The ids are those of the source, and so of its context.
        codec.subject = Subject::Named(source.topic_subject());
        codec
    };
    let mut value = raw(&source.value);
    match policy.envelope {
        Envelope::Off if !policy.redact => {}
        Envelope::Off | Envelope::Json => value.layout = Layout::Plain(Format::Json),
        Envelope::Avro => {
            (value.layout, value.schema) = (Layout::Framed(SchemaKind::Avro), Some(Arc::clone(&AVRO_ENVELOPE)));
            (value.subject, value.register) = (Subject::Topic, Register::Always);
        }
    }
    Codecs { key: Arc::new(raw(&source.key)), value: Arc::new(value) }
}

/// A stage that reads another's dead letters asks for their ids as those of that stage's source.
pub fn follow_dead_letters(in_flow_order: &mut [Stage]) {
    let mut earlier = Vec::<Codecs>::new();
    for source in in_flow_order.iter_mut().flat_map(|stage| &mut stage.source.topics) {
        if let Some(written) = earlier.iter().find(|written| written.value.topic == source.name) {
            let follow = |codec: &mut Codec| {
                codec.subject.clone_from(&if codec.side == Side::Key { &written.key } else { &written.value }.subject);
            };
            source.codecs = source.codecs.with(follow);
        }
        earlier.push(source.dead_letter_codecs.clone());
    }
}
