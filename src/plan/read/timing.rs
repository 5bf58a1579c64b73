//! The keys that the timed steps share: `time`, `grace`, `idle`, `max_ahead` and `late`.

use std::time::Duration;

use super::keys::{KeyShape, TO, YamlKey, optional};
use super::{Fields, Node, StageBuilder, YamlReader, expression};
use crate::expr::{Scope, Slot};
use crate::plan::{EventTime, Target, Timing};

pub const TIME: YamlKey = optional("time", KeyShape::Expression, "When the event happened (the record's timestamp)");
pub const MAX_AHEAD: YamlKey =
    optional("max_ahead", KeyShape::Text, "How far ahead of the clock an event's time may be (1h)");
pub const GRACE: YamlKey = optional("grace", KeyShape::Text, "How far out of order events may come (10s)");
pub const IDLE: YamlKey =
    optional("idle", KeyShape::Text, "After this long without a record, the clock moves time on (1m)");

pub const LONGEST: Duration = Duration::from_secs(3650 * 24 * 3600);
/// A step with deadlines has it, since those must not wait for the next record.
pub const USUAL_IDLE_MS: i64 = 60_000;
const GRACE_MS: i64 = 10_000;
const MAX_AHEAD_MS: i64 = 3600 * 1000;

/// Reads a duration as milliseconds.
pub fn span(reader: &mut YamlReader<'_>, node: Option<&Node>, least_ms: u64) -> Option<i64> {
    Some(reader.duration(node?, Duration::from_millis(least_ms)..=LONGEST)?.as_millis() as i64)
}

/// Returns the time with the slots that it reads.
pub fn event_time(reader: &mut YamlReader<'_>, scope: &mut Scope, fields: &Fields<'_>) -> (EventTime, Vec<Slot>) {
    let read_before = scope.reads.len();
    let expression = fields.get("time").and_then(|node| expression(reader, scope, node));
    let max_ahead = span(reader, fields.get("max_ahead"), 0).unwrap_or(MAX_AHEAD_MS);
    (EventTime { expression, max_ahead }, scope.reads[read_before..].to_vec())
}

/// The step fills in what is its own.
pub fn read(reader: &mut YamlReader<'_>, scope: &mut Scope, fields: &Fields<'_>) -> (EventTime, Timing) {
    let (time, reads) = event_time(reader, scope, fields);
    let (grace, idle) =
        (span(reader, fields.get("grace"), 0).unwrap_or(GRACE_MS), span(reader, fields.get("idle"), 100));
    (time, Timing { grace, idle, reads, ..Timing::default() })
}

/// Reads a target that takes every record which is sent to it, as it is.
pub fn side_target(reader: &mut YamlReader<'_>, stage: &mut StageBuilder, node: &Node, what: &str) -> Option<Target> {
    let fields = reader.section_or("topic", node, &TO)?;
    if let Some(node) = fields.get("when") {
        reader.note(node, format!("{what} record is never dropped"), "remove `when`");
    }
    stage.target(reader, &fields, [None, None])
}
