//! What `on_error` says of a record that has failed for good: its dead letter and its compensation.

use std::time::Duration;

use super::reader::{Fields, YamlReader};
use super::stage::StageBuilder;
use super::yaml::Node;
use super::{keys, steps};
use crate::plan::{
    AfterDeadLetter, Compensation, DeadLetterHeaders, DeadLetterLimit, DeadLetterPolicy, Emit, Envelope,
};

pub fn dead_letter(reader: &mut YamlReader<'_>, fields: &Fields<'_>) -> DeadLetterPolicy {
    let headers = fields.get("headers").and_then(|node| reader.choice(node, &keys::LETTER_HEADERS));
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
    let headers = fields.get("headers").and_then(|node| steps::headers::read(reader, &mut stage.scope, node));
    let Emit { mut target, when, key, value } = steps::emit(reader, stage, &fields)?;
    target.codecs = target.codecs.with(|codec| codec.compensates = true);
    Some(Compensation { target, error, when, key, value, headers: headers.map(|it| Box::new(it) as _) })
}
