//! The keys of the `aggregate` step, and their reading.

use super::{Aggregate, AggregateFunction, Measure, Results, Windowing};
use crate::base::text::closest;
use crate::steps::prelude::*;

const LONGEST: Duration = Duration::from_secs(3650 * 24 * 3600);
const GRACE_MS: i64 = 10_000;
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
            "Each is count, sum, min, max, avg, first or last of something",
        ),
        optional("time", KeyShape::Expression, "When the event happened (the record's timestamp)"),
        optional("window", KeyShape::Section(&WINDOW), "Without one, each key has one result that runs on"),
        optional("grace", KeyShape::Text, "How long after its end, in event time, a window stays open (10s)"),
        optional("idle", KeyShape::Text, "After this long without a record, the clock closes windows"),
        optional("late", TARGET, "The topic for records whose window has closed (the dead letters)"),
        optional("emit", KeyShape::Choice(|| names(&RESULTS)), "Once for each window, or for each record (final)"),
        optional("max_ahead", KeyShape::Text, "How far ahead of the clock an event's time may be (1h)"),
    ],
};

static WINDOW: Section = Section {
    name: "`window`",
    keys: &[
        optional("tumbling", KeyShape::Text, "The size of windows that follow each other"),
        optional("hopping", KeyShape::Section(&HOPPING), "Windows that overlap"),
        optional("session", KeyShape::Text, "The longest gap between two events of one session"),
    ],
};

static HOPPING: Section = Section {
    name: "`hopping`",
    keys: &[
        required("size", KeyShape::Text, "How long each is"),
        required("every", KeyShape::Text, "How often one starts"),
    ],
};

fn read(reader: &mut YamlReader<'_>, stage: &mut StageBuilder, node: &Node) -> Option<Box<dyn Step>> {
    let fields = reader.section(node, &KEYS)?;
    let read_before = stage.scope.reads.len();
    let time = fields.get("time").and_then(|node| expression(reader, &mut stage.scope, node));
    let reads = stage.scope.reads[read_before..].to_vec();
    let window = fields.get("window").map_or(Some(Windowing::Running), |node| windowing(reader, node));
    let mut span = |key, least| Some(millis(reader.duration(fields.get(key)?, least..=LONGEST)?));
    let [grace, max_ahead] = ["grace", "max_ahead"].map(|key| span(key, Duration::ZERO));
    let idle = span("idle", Duration::from_millis(100));
    let emit = fields.get("emit").and_then(|node| reader.choice(node, &RESULTS));
    let late = fields.get("late").and_then(|node| late(reader, stage, node));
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
    let measures = every(entries.iter().map(|(key, value)| measure(reader, &mut stage.scope, key.key(), value)));
    let shape_at = |at: usize| measures.as_ref().map(|measures| shape_of(&measures[at])).unwrap_or_default();
    stage.restart_with(Shape::built((0..).zip(entries).map(|(at, (key, _))| (key.key().to_owned(), shape_at(at)))));
    let span_slot = (!is_running).then(|| stage.scope.declare_with_fields("window", &Timing::WINDOW_FIELDS));

    let mut measures = measures?;
    measures.sort_by(|one, other| one.name.cmp(&other.name));
    let shown = entries.iter().filter_map(|(key, _)| measures.iter().position(|it| it.name == key.key())).collect();
    let (window, emit) = (window?, emit.unwrap_or(if is_running { Results::Updates } else { Results::Final }));
    let (outline, emits_on_timer) = (outline(window, time.is_some(), emit, &measures), emit == Results::Final);
    let span = match window {
        Windowing::Running => ResultSpan::default(),
        Windowing::Fixed { size, every } => ResultSpan { before_timer: size, overlap: size - every },
        Windowing::Session { gap } => ResultSpan { before_timer: gap + 1, overlap: 0 },
    };
    let timing = Timing {
        grace: grace.unwrap_or(GRACE_MS),
        closes: !is_running,
        reads,
        span,
        idle,
        emits_on_timer,
        span_slot,
        outline,
    };
    let max_ahead = max_ahead.unwrap_or(3600 * 1000);
    Some(Box::new(Aggregate { time, window, timing, max_ahead, late, emit, fields: measures, shown }))
}

/// The words are stored, so a change to them would refuse every stage that has open windows.
fn outline(window: Windowing, has_time: bool, emit: Results, fields: &[Measure]) -> String {
    let window = match window {
        Windowing::Running if has_time => "running in event time".to_owned(),
        Windowing::Running => "running".to_owned(),
        Windowing::Fixed { size, every } if size == every => format!("tumbling {size}ms"),
        Windowing::Fixed { size, every } => format!("hopping {size}ms every {every}ms"),
        Windowing::Session { gap } => format!("session {gap}ms"),
    };
    let fields = fields.iter().map(|it| format!(", {}: {}", it.name, AggregateFunction::NAMES[it.function as usize].0));
    let emit = if emit == Results::Final { "final" } else { "updates" };
    format!("{window}, {emit}{}", String::from_iter(fields))
}

fn millis(span: Duration) -> i64 {
    span.as_millis() as i64
}

fn shape_of(measure: &Measure) -> Shape {
    match (measure.function, measure.argument.as_ref().map(|argument| argument.shape())) {
        (AggregateFunction::Count, _) | (_, None) => Shape::Unknown,
        (AggregateFunction::Avg, _) | (_, Some(Shape::Fractional)) => Shape::Fractional,
        (_, Some(shape)) => Shape::made_from([&shape]),
    }
}

fn windowing(reader: &mut YamlReader<'_>, node: &Node) -> Option<Windowing> {
    let span =
        |reader: &mut YamlReader<'_>, node| reader.duration(node, Duration::from_millis(1)..=LONGEST).map(millis);
    match reader.section(node, &WINDOW)?.0[..] {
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
            "`window` needs one of `tumbling`, `hopping` and `session`",
            "write `tumbling: 1m` below it",
        ),
    }
}

fn late(reader: &mut YamlReader<'_>, stage: &mut StageBuilder, node: &Node) -> Option<Target> {
    let fields = reader.section_or("topic", node, &TO)?;
    if let Some(node) = fields.get("when") {
        reader.note(node, "a late record is never dropped", "remove `when`");
    }
    stage.target(reader, &fields, [None, None])
}

fn measure(reader: &mut YamlReader<'_>, scope: &mut Scope, name: &str, node: &Node) -> Option<Measure> {
    let (text, names) = (node.key().trim_end(), || AggregateFunction::NAMES.iter().map(|(name, _)| *name));
    let usage =
        format!("write one of {}, as in `sum(value.cents)`; a later `set` can compute with them", listed(names()));
    let Some((called, argument)) = text.strip_suffix(')').and_then(|text| text.split_once('(')) else {
        return reader.refuse(node, "a field of an aggregate is one function", usage);
    };
    let Some(&(_, function)) = AggregateFunction::NAMES.iter().find(|(own, _)| own.eq_ignore_ascii_case(called.trim()))
    else {
        let fix = closest(called.trim(), names()).map_or(usage, |meant| format!("did you mean `{meant}`?"));
        return reader.refuse(node, format!("`{}` is not a function of an aggregate", called.trim()), fix);
    };
    let argument = match (argument.trim(), function) {
        ("" | "*", AggregateFunction::Count) => None,
        ("", _) => return reader.refuse(node, "this function needs a value", usage),
        (inner, _)
            if inner.split('(').next().is_some_and(|start| start.contains(')') && !start.contains(['"', '\''])) =>
        {
            return reader.refuse(node, "a field of an aggregate is one function", usage);
        }
        _ => Some(embedded(reader, scope, node, called.len() + 1..text.len() - 1)?),
    };
    Some(Measure { name: name.to_owned(), function, argument })
}
