//! The keys of the `aggregate` step, and their reading.

use jiff::tz::TimeZone;

use super::{Aggregate, AggregateFunction, Measure, Period, Results, Windowing, Zone};
use crate::expr::time_zone;
use crate::plan::read::timing::LONGEST;
use crate::steps::prelude::*;

const MAX_WINDOWS_OF_A_RECORD: i64 = 1500;
/// Their names are stored in one entry.
const MAX_FIELDS: usize = 200;
const MAX_NAME_BYTES: usize = 200;

pub static AGGREGATE: StepKind =
    StepKind::new("aggregate", KeyShape::Section(&KEYS), "Sums up each key's records, for ever or in windows", read);

const RESULTS: [(&str, Results); 2] = [("final", Results::Final), ("updates", Results::Updates)];

static KEYS: Section = Section {
    name: "`aggregate`",
    keys: &[
        required(
            "fields",
            KeyShape::ByName(&KeyShape::Expression),
            "Each is count, sum, min, max, avg, first, last, countDistinct, collect, minBy, maxBy, allMinBy, allMaxBy or top of something",
        ),
        timing::TIME,
        optional("window", KeyShape::Section(&WINDOW), "Without one, each key has one result that runs on"),
        optional("grace", KeyShape::Text, "How long after its end, in event time, a window stays open (10s)"),
        optional("idle", KeyShape::Text, "After this long without a record, the clock closes windows"),
        optional("late", TARGET, "The topic for records whose window has closed (the dead letters)"),
        optional("emit", KeyShape::Choice(|| names(&RESULTS)), "Once for each window, or for each record (final)"),
        optional("into", KeyShape::Text, "Names the window's fields so far, and lets the record itself go on"),
        timing::MAX_AHEAD,
    ],
};

static WINDOW: Section = Section {
    name: "`window`",
    keys: &[
        optional("tumbling", KeyShape::Text, "The size of windows that follow each other"),
        optional("hopping", KeyShape::Section(&HOPPING), "Windows that overlap"),
        optional("session", KeyShape::Text, "The longest gap between two events of one session"),
        optional("calendar", KeyShape::Choice(|| names(&Period::NAMES)), "Windows that follow the calendar"),
        optional(
            "zone",
            KeyShape::AnyOf(&[KeyShape::Text, KeyShape::Section(&ZONE)]),
            "The time zone of `calendar` (UTC)",
        ),
        optional("sliding", KeyShape::Text, "With `into`: how far each record's own window reaches back"),
    ],
};

static ZONE: Section =
    Section { name: "`zone`", keys: &[required("of", KeyShape::Expression, "The name of each record's time zone")] };

static HOPPING: Section = Section {
    name: "`hopping`",
    keys: &[
        required("size", KeyShape::Text, "How long each is"),
        required("every", KeyShape::Text, "How often one starts"),
    ],
};

fn read(reader: &mut YamlReader<'_>, stage: &mut StageBuilder, node: &Node) -> Option<Box<dyn Step>> {
    let fields = reader.section(node, &KEYS)?;
    let (time, timing) = timing::read(reader, &mut stage.scope, &fields);
    let kinds = fields.get("window").and_then(|node| reader.section(node, &WINDOW));
    let window = fields.get("window").map_or(Some(Windowing::Running), |node| windowing(reader, node, kinds.as_ref()?));
    let zone = kinds.and_then(|kinds| zone(reader, &mut stage.scope, kinds.get("zone")?));
    let (zone, zone_name) = zone.unwrap_or_else(|| (Zone::Named(TimeZone::UTC), "UTC".into()));
    check_into(reader, &fields, window);
    let emit = fields.get("emit").and_then(|node| reader.choice(node, &RESULTS));
    let late = fields.get("late").and_then(|node| timing::side_target(reader, stage, node, "a late"));
    let is_running = fields.get("window").is_none();
    let of_windows = ["grace", "idle", "late"].into_iter().chain((emit == Some(Results::Final)).then_some("emit"));
    for node in of_windows.filter_map(|key| fields.get(key)).filter(|_| is_running) {
        reader.note(node, "without a `window`, nothing ever closes", "add a `window`, or remove this");
    }

    let entries = fields.get("fields").map_or(&[][..], |node| reader.filled_mapping(node, "field"));
    if let Some((key, _)) = entries.get(MAX_FIELDS).or(entries.iter().find(|(key, _)| key.key().len() > MAX_NAME_BYTES))
    {
        let message =
            format!("an aggregate has at most {MAX_FIELDS} fields, with names of at most {MAX_NAME_BYTES} bytes");
        reader.note(key, message, "remove or shorten some");
    }
    let measures = every(entries.iter().map(|(key, value)| Measure::read(reader, &mut stage.scope, key.key(), value)));
    let shape_at = |at: usize| measures.as_ref().map(|measures| measures[at].shape()).unwrap_or_default();
    let shape = Shape::built((0..).zip(entries).map(|(at, (key, _))| (key.key().to_owned(), shape_at(at))));
    if fields.get("into").is_none() {
        stage.restart_with(shape.clone());
    }
    let span_slot = (!is_running).then(|| stage.scope.declare_with_fields("window", &Timing::WINDOW_FIELDS));
    let into = fields.get("into").and_then(|node| reader.new_name(node)).map(|name| stage.scope.declare(name));
    into.inspect(|&slot| stage.scope.set_shape(slot, shape));
    let emit = into.map(Results::Into).or(emit);

    let mut measures = measures?;
    measures.sort_by(|one, other| one.name.cmp(&other.name));
    let shown = entries.iter().filter_map(|(key, _)| measures.iter().position(|it| it.name == key.key())).collect();
    let (window, emit) = (window?, emit.unwrap_or(if is_running { Results::Updates } else { Results::Final }));
    let (outline, emits_on_timer) =
        (outline(window, &zone_name, time.expression.is_some(), emit, &measures), emit == Results::Final);
    let span = match window {
        Windowing::Running | Windowing::Sliding { .. } => ResultSpan::default(),
        Windowing::Calendar(period) => period.result_span(&zone),
        Windowing::Fixed { size, every } => ResultSpan { before_timer: size, overlap: size - every },
        Windowing::Session { gap } => ResultSpan { before_timer: gap + 1, overlap: 0 },
    };
    let timing = Timing { closes: !is_running, span, emits_on_timer, span_slot, outline, ..timing };
    let counts_distinct = measures.iter().any(|it| it.function == AggregateFunction::CountDistinct);
    Some(Box::new(Aggregate { time, window, zone, timing, late, emit, fields: measures, shown, counts_distinct }))
}

/// A record that goes on must have one window, whose bounds are known when it comes.
fn check_into(reader: &mut YamlReader<'_>, fields: &Fields<'_>, window: Option<Windowing>) {
    let Some(into) = fields.get("into") else {
        if let (Some(node), Some(Windowing::Sliding { .. })) = (fields.get("window"), window) {
            let fix = "add `into: recent`; for results at a steady pace, use `hopping`";
            reader.note(node, "a sliding window belongs to one record, and needs `into`", fix);
        }
        return;
    };
    if let Some(node) = fields.get("emit") {
        reader.note(node, "with `into` the record goes on, and no result is emitted", "remove `emit` or `into`");
    }
    let why = match window {
        Some(Windowing::Fixed { size, every }) if size != every => "a record is in several hopping windows",
        Some(Windowing::Session { .. }) => "a record's session may yet join another",
        _ => return,
    };
    reader.note(into, format!("`into` names one window, and {why}"), "use `sliding`, or remove `into`");
}

/// The words are stored, so a change to them would refuse every stage that has open windows.
fn outline(window: Windowing, zone: &str, has_time: bool, emit: Results, fields: &[Measure]) -> String {
    let window = match window {
        Windowing::Running if has_time => "running in event time".to_owned(),
        Windowing::Running => "running".to_owned(),
        Windowing::Fixed { size, every } if size == every => format!("tumbling {size}ms"),
        Windowing::Fixed { size, every } => format!("hopping {size}ms every {every}ms"),
        Windowing::Session { gap } => format!("session {gap}ms"),
        Windowing::Calendar(period) => format!("calendar {} in {zone}", Period::NAMES[period as usize].0),
        Windowing::Sliding { size } => format!("sliding {size}ms"),
    };
    let fields = fields.iter().map(|it| format!(", {}", it.outline()));
    let emit = match emit {
        Results::Final => "final",
        Results::Updates => "updates",
        Results::Into(_) => "into",
    };
    format!("{window}, {emit}{}", String::from_iter(fields))
}

fn millis(span: Duration) -> i64 {
    span.as_millis() as i64
}

fn windowing(reader: &mut YamlReader<'_>, node: &Node, kinds: &Fields<'_>) -> Option<Windowing> {
    let span =
        |reader: &mut YamlReader<'_>, node| reader.duration(node, Duration::from_millis(1)..=LONGEST).map(millis);
    if let (Some(zone), None) = (kinds.get("zone"), kinds.get("calendar")) {
        return reader.refuse(zone, "only a `calendar` window has a zone", "write `calendar: day`, or remove `zone`");
    }
    match Vec::from_iter(kinds.0.iter().copied().filter(|(key, _)| *key != "zone"))[..] {
        [("calendar", period)] => reader.choice(period, &Period::NAMES).map(Windowing::Calendar),
        [("sliding", size)] => span(reader, size).map(|size| Windowing::Sliding { size }),
        [("tumbling", size)] => span(reader, size).map(|size| Windowing::Fixed { size, every: size }),
        [("session", gap)] => span(reader, gap).map(|gap| Windowing::Session { gap }),
        [(_, hopping)] => {
            let fields = reader.section(hopping, &HOPPING)?;
            let [size, every] = ["size", "every"].map(|key| span(reader, fields.get(key)?));
            let (size, every) = size.zip(every)?;
            if every > size {
                return reader.refuse(
                    hopping,
                    "records between two windows would count in none",
                    "make `every` no longer than `size`",
                );
            }
            if size > every * MAX_WINDOWS_OF_A_RECORD {
                let message = format!("a record would be in more than {MAX_WINDOWS_OF_A_RECORD} windows");
                return reader.refuse(hopping, message, "make `every` longer");
            }
            Some(Windowing::Fixed { size, every })
        }
        _ => reader.refuse(
            node,
            "`window` needs one of `tumbling`, `hopping`, `session`, `calendar` and `sliding`",
            "write `tumbling: 1m` below it",
        ),
    }
}

/// Gives the zone, and its words in the outline.
fn zone(reader: &mut YamlReader<'_>, scope: &mut Scope, node: &Node) -> Option<(Zone, String)> {
    if matches!(node.kind, NodeContent::Mapping(_)) {
        let name = reader.section(node, &ZONE)?.get("of")?;
        return Some((Zone::Of(expression(reader, scope, name)?), "each record's zone".into()));
    }
    let fix = "write a name from this system's time zone database, such as `Europe/Paris`, an offset such as \
        `+01:00`, or `{of: value.zone}`";
    reader.parsed(node, "a time zone that this system knows", fix, |name| {
        let zone = time_zone(name).ok()?;
        let name = zone.iana_name().unwrap_or(name).to_owned();
        Some((Zone::Named(zone), name))
    })
}
