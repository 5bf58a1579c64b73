//! The `aggregate` step.

use std::time::Duration;

use super::keys;
use crate::base::text::closest;
use crate::base::value::shape::Shape;
use crate::expr::Scope;
use crate::plan::{Action, Aggregate, AggregateFunction, Measure, OnMissing, Results, Step, Target, Windowing};
use crate::topology::expressions::{embedded, every, expression};
use crate::topology::keys::TO;
use crate::topology::reader::{Fields, YamlReader, listed};
use crate::topology::stage::StageBuilder;
use crate::topology::yaml::Node;

const LONGEST: Duration = Duration::from_secs(3650 * 24 * 3600);
const MAX_WINDOWS_OF_A_RECORD: i64 = 1500;
/// Their names are stored in one entry.
const MAX_FIELDS: usize = 200;
const MAX_NAME_BYTES: usize = 200;

pub fn read(reader: &mut YamlReader<'_>, stage: &mut StageBuilder, node: &Node) -> Option<Box<Aggregate>> {
    let fields = reader.section(node, &keys::AGGREGATE)?;
    let time = fields.get("time").and_then(|node| expression(reader, &mut stage.scope, node));
    let window = fields.get("window").map_or(Some(Windowing::Running), |node| windowing(reader, node));
    let mut span = |key, least| Some(Aggregate::millis(reader.duration(fields.get(key)?, least..=LONGEST)?));
    let [grace, max_ahead] = ["grace", "max_ahead"].map(|key| span(key, Duration::ZERO));
    let idle = span("idle", Duration::from_millis(100));
    let emit = fields.get("emit").and_then(|node| reader.choice(node, &keys::RESULTS));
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
    let slot = (!is_running).then(|| stage.scope.declare_with_fields("window", &Aggregate::WINDOW_FIELDS));

    let mut measures = measures?;
    measures.sort_by(|one, other| one.name.cmp(&other.name));
    let shown = entries.iter().filter_map(|(key, _)| measures.iter().position(|it| it.name == key.key())).collect();
    Some(Box::new(Aggregate {
        window: window?,
        grace: grace.unwrap_or(0),
        max_ahead: max_ahead.unwrap_or(3600 * 1000),
        emit: emit.unwrap_or(if is_running { Results::Updates } else { Results::Final }),
        fields: measures,
        time,
        idle,
        late,
        shown,
        slot,
    }))
}

fn shape_of(measure: &Measure) -> Shape {
    match (measure.function, measure.argument.as_ref().map(|argument| argument.shape())) {
        (AggregateFunction::Count, _) | (_, None) => Shape::Unknown,
        (AggregateFunction::Avg, _) | (_, Some(Shape::Fractional)) => Shape::Fractional,
        (_, Some(shape)) => Shape::made_from([&shape]),
    }
}

fn windowing(reader: &mut YamlReader<'_>, node: &Node) -> Option<Windowing> {
    let span = |reader: &mut YamlReader<'_>, node| {
        reader.duration(node, Duration::from_millis(1)..=LONGEST).map(Aggregate::millis)
    };
    match reader.section(node, &keys::WINDOW)?.0[..] {
        [("tumbling", size)] => span(reader, size).map(|size| Windowing::Fixed { size, every: size }),
        [("session", gap)] => span(reader, gap).map(|gap| Windowing::Session { gap }),
        [(_, hopping)] => {
            let fields = reader.section(hopping, &keys::HOPPING)?;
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

/// Notes what may not stand before or after an aggregate. `stage` has the stage's own keys.
pub fn check(reader: &mut YamlReader<'_>, stage: &Fields<'_>, steps: &[Step], sources: usize, has_claim_checks: bool) {
    let (Some(at), Some(node)) =
        (steps.iter().position(|it| matches!(it.action, Action::Aggregate(_))), stage.get("steps"))
    else {
        return;
    };
    let two_stages = |first: &str| {
        format!(
            "use two stages: the first {first} and has `to: by-key`; the second has `from: by-key` and the `aggregate`"
        )
    };
    if steps[..at].iter().any(|step| step.action.changes_key()) {
        let message =
            "`aggregate` comes after `key`, and records with one new key would still be in different partitions";
        reader.note(node, message, two_stages("sets the `key`"));
    }
    if sources > 1 {
        let message = "`aggregate` would count each source apart, since a key's records are in different partitions";
        reader.note(node, message, two_stages("reads the sources"));
    }
    let next_stage = "write the results to a topic, and do this in a stage that reads it";
    let is_final = matches!(&steps[at].action, Action::Aggregate(aggregate) if aggregate.emit == Results::Final);
    // A final result is no record of the source, and can wait in no tier.
    let waits = |step: &Step| matches!(&step.action, Action::Lookup(lookup) if lookup.missing == OnMissing::Retry);
    let is_barred = |step: &&Step| step.action.callee().is_some() || step.action.has_state() || is_final && waits(step);
    for step in steps[at + 1..].iter().filter(is_barred) {
        reader.note(node, format!("{} cannot come after `aggregate` in one stage", step.label), next_stage);
    }
    if has_claim_checks {
        reader.note(node, "a stage with `aggregate` cannot write claim checks", next_stage);
    }
}
