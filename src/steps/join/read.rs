//! The keys of the `join` step, and their reading.

use super::{Join, Matching, OnUnmatched, OtherSideStep};
use crate::plan::read::keying;
use crate::steps::prelude::*;

pub static JOIN: StepKind = StepKind::new(
    "join",
    KeyShape::Section(&KEYS),
    "Pairs each record with those of another topic, within a time",
    read,
);

const MATCHING: [(&str, Matching); 2] = [("all", Matching::All), ("first", Matching::First)];
const MISSING: [(&str, OnUnmatched); 3] =
    [("dead_letter", OnUnmatched::DeadLetter), ("null", OnUnmatched::Null), ("drop", OnUnmatched::Drop)];

static KEYS: Section = Section {
    name: "`join`",
    keys: &[
        required("with", KeyShape::AnyOf(&[TEXTS, KeyShape::Section(&WITH)]), "The topic of the other side"),
        required("into", KeyShape::Text, "Names the other side's value for later steps"),
        optional("after", KeyShape::Text, "How long after the record its partner may happen (0s)"),
        optional("before", KeyShape::Text, "How long before the record its partner may happen (0s)"),
        optional("within", KeyShape::Text, "Sets both `before` and `after`"),
        optional("match", KeyShape::Choice(|| names(&MATCHING)), "One result for each pair, or for the first (all)"),
        optional("missing", KeyShape::Choice(|| names(&MISSING)), "If the record has no partner (dead_letter)"),
        optional("unmatched", TARGET, "The topic for the other side's records that have no partner (none)"),
        optional("late", TARGET, "The topic for records that come too late to be matched (the dead letters)"),
        timing::TIME,
        timing::GRACE,
        timing::IDLE,
        timing::MAX_AHEAD,
        keying::ACCEPT_EDIT,
    ],
};

static WITH: Section = Section {
    name: "`with`",
    keys: &[
        SOURCE_TOPIC,
        SOURCE_TOPICS,
        optional("filter", KeyShape::Expression, "Only records for which it is true take part"),
        optional("key", KeyShape::Template, "The key by which they are matched (the record's)"),
        timing::TIME,
        SOURCE_FORMAT,
        SOURCE_KEY_FORMAT,
        SOURCE_SCHEMA,
        SOURCE_KEY_SCHEMA,
        MESSAGE,
        KEY_MESSAGE,
        FRAMING,
        ENVELOPE,
        VALIDATE,
        OPEN_ANY,
        EVENT_ID,
        START,
        SOURCE_ON_GAP,
        SOURCE_TOMBSTONES,
        SOURCE_CLAIM,
    ],
};

fn read(reader: &mut YamlReader<'_>, stage: &mut StageBuilder, node: &Node) -> Option<Box<dyn Step>> {
    let fields = reader.section(node, &KEYS)?;
    let (time, timing) = timing::read(reader, &mut stage.scope, &fields);
    let [before, after, within] = ["before", "after", "within"].map(|key| timing::span(reader, fields.get(key), 0));
    match (fields.get("within"), fields.get("before").or(fields.get("after"))) {
        (None, None) => reader.note(node, "`join` needs an interval", "add `after: 15m`, `before` or `within`"),
        (Some(_), Some(node)) => reader.note(node, "`within` sets this already", "remove one of them"),
        _ => {}
    }
    let [before, after] = [before, after].map(|span| span.or(within).unwrap_or(0));
    let matching = fields.get("match").map_or(Some(Matching::All), |node| reader.choice(node, &MATCHING));
    let missing = match fields.get("missing") {
        Some(node) if node.scalar() == Some("~") => Some(OnUnmatched::Null),
        node => node.map_or(Some(OnUnmatched::DeadLetter), |node| reader.choice(node, &MISSING)),
    };
    let late = fields.get("late").and_then(|node| timing::side_target(reader, stage, node, "a late"));

    let (mut unmatched, mut shape) = (None, Shape::Unknown);
    let with = fields.get("with").and_then(|node| Some((node, reader.section_or("topics", node, &WITH)?)));
    if let Some((node, with)) = &with {
        stage.other_side(reader, node, with, |reader, stage| {
            shape = stage.scope.shape(stage.value).clone();
            let filter = with.get("filter").and_then(|node| condition(reader, &mut stage.scope, node));
            let own_time =
                EventTime { max_ahead: time.max_ahead, ..timing::event_time(reader, &mut stage.scope, with).0 };
            let key = with.get("key").and_then(|node| template(reader, &mut stage.scope, node));
            key.iter().for_each(|key| stage.scope.set_shape(stage.key, shapes::of_template(key)));
            unmatched =
                fields.get("unmatched").and_then(|node| timing::side_target(reader, stage, node, "an unmatched"));
            let time_slot = stage.scope.declare("");
            (Box::new(OtherSideStep { filter, key, time: own_time, time_slot }), time_slot)
        });
    }
    let keying = keying::read(reader, stage, &fields, &timing.reads, with.as_ref().map(|(_, with)| with));
    let into = stage.scope.declare(reader.new_name(fields.get("into")?)?);
    stage.scope.set_shape(into, shape);

    let (matching, span) = (matching?, before + after + timing.grace + 1);
    let timing = Timing {
        closes: true,
        emits_on_timer: true,
        timer_outputs: unmatched.iter().chain(&late).map(|target| target.output).collect(),
        idle: timing.idle.or(Some(timing::USUAL_IDLE_MS)),
        span: ResultSpan { before_timer: span, overlap: span },
        // The words are stored, so a change to them would refuse every stage that has waiting records.
        outline: format!("join from {before}ms before to {after}ms after, {}", MATCHING[matching as usize].0),
        keying: Some(keying),
        ..timing
    };
    with?;
    Some(Box::new(Join { time, timing, before, after, matching, into, missing: missing?, unmatched, late }))
}
