//! The `steps` of a stage.

pub mod aggregate;
mod http;
pub mod keys;
mod library;
mod lookup;
mod postgres;
mod url;

use std::time::Duration;

use crate::expr::{Program, Scope};
use crate::plan::{Action, Dedupe, Emit, Path, Segment, Step, Template};
use crate::topology::expressions::{condition, every, expression, template};
use crate::topology::reader::{Fields, Reader};
use crate::topology::shapes;
use crate::topology::stage::Builder;
use crate::topology::yaml::{Kind, Node};
use crate::value::shape::Shape;

const BUILT_IN_NAMES: [&str; 4] = ["value", "key", "headers", "meta"];

pub fn read(reader: &mut Reader<'_>, stage: &mut Builder, node: &Node) -> Vec<Step> {
    let items = match &node.kind {
        Kind::List(items) => &items[..],
        _ if node.is_blank() => &[],
        _ => reader.refuse(node, "`steps` must be a list", "start each step with `- `").unwrap_or_default(),
    };
    let mut steps = Vec::new();
    for (at, item) in items.iter().enumerate() {
        let Some(fields) = reader.section(item, &keys::STEP) else { continue };
        if fields.0.len() > 1 {
            let message = format!("`{}` and `{}` are in one step", fields.0[0].0, fields.0[1].0);
            reader.note(item, message, "start each step with its own `- `, and indent what belongs to one below it");
        } else if item.is_blank() || matches!(&item.kind, Kind::Mapping(entries) if entries.is_empty()) {
            reader.note(item, "the step is empty", "remove it");
        }
        for (kind, body) in fields.0 {
            let label = format!("steps[{at}].{kind}");
            let action = match kind {
                "use" => library::read(reader, &steps, body).map(Action::Use),
                _ => action(reader, stage, kind, body),
            };
            follow_shapes(stage, kind, action.as_ref());
            steps.extend(action.map(|action| Step { label, action }));
        }
    }
    steps
}

/// What a step makes of the key's or value's fields. Past a step with a mistake, that is not known.
fn follow_shapes(stage: &mut Builder, kind: &str, action: Option<&Action>) {
    if kind == "use" {
        return [stage.key, stage.value].into_iter().for_each(|slot| stage.scope.set_shape(slot, Shape::Unknown));
    }
    let value = stage.scope.shape(stage.value).clone();
    let shape = match action {
        Some(Action::Map(template) | Action::Key(template)) => shapes::of_template(template),
        Some(Action::Explode(template)) => shapes::of_template(template).item(),
        Some(Action::Set(fields)) => fields
            .iter()
            .fold(value, |shape, (path, new)| shapes::edited(&shape, path, Some(&shapes::of_template(new)))),
        Some(Action::Remove(paths)) => paths.iter().fold(value, |shape, path| shapes::edited(&shape, path, None)),
        None if matches!(kind, "map" | "key" | "explode" | "set" | "remove") => Shape::Unknown,
        _ => return,
    };
    stage.scope.set_shape(if kind == "key" { stage.key } else { stage.value }, shape);
}

fn action(reader: &mut Reader<'_>, stage: &mut Builder, kind: &str, body: &Node) -> Option<Action> {
    let scope = &mut stage.scope;
    if matches!(kind, "set" | "remove") && matches!(scope.shape(stage.value), Shape::Scalar) {
        reader.note(
            body,
            "the value has no fields here",
            "read it as `json`, or `map` it with `parseJson(value)` first",
        );
    }
    match kind {
        "filter" => condition(reader, scope, body).map(Action::Filter),
        "require" => require(reader, scope, body),
        "let" => names(reader, scope, body),
        "map" => template(reader, scope, body).map(Action::Map),
        "set" => assignments(reader, scope, body).map(Action::Set),
        "remove" => every(reader.one_or_more(body).iter().map(|node| path(reader, node))).map(Action::Remove),
        "key" => template(reader, scope, body).map(Action::Key),
        "headers" => headers(reader, scope, body).map(Action::Headers),
        "tombstone" => condition(reader, scope, body).map(Action::Tombstone),
        "explode" => template(reader, scope, body).map(Action::Explode),
        "emit" => reader.section(body, &keys::EMIT).and_then(|fields| emit(reader, stage, &fields)).map(Action::Emit),
        "dedupe" => dedupe(reader, stage, body).map(Action::Dedupe),
        "aggregate" => aggregate::read(reader, stage, body).map(Action::Aggregate),
        "lookup" => lookup::read(reader, stage, body).map(Action::Lookup),
        "http" => http::read(reader, stage, body).map(Action::Http),
        "postgres" => postgres::read(reader, stage, body).map(Action::Postgres),
        _ => unreachable!("`{kind}` is in the table of steps"),
    }
}

fn require(reader: &mut Reader<'_>, scope: &mut Scope, body: &Node) -> Option<Action> {
    let fields = reader.section_or("that", body, &keys::REQUIRE)?;
    let message = fields.get("message").and_then(|node| reader.text(node));
    let that = fields.get("that")?;
    let message = message.unwrap_or_else(|| format!("required: {}", that.key().trim()));
    Some(Action::Require { that: condition(reader, scope, that)?, message })
}

fn names(reader: &mut Reader<'_>, scope: &mut Scope, body: &Node) -> Option<Action> {
    let names = reader.filled_mapping(body, "name").iter().map(|(key, value)| {
        let env_reads = scope.env_reads;
        let value = template(reader, scope, value);
        // Declared even if its expression is wrong, or every use would be reported too.
        let slot = scope.declare(new_name(reader, key)?);
        let value = value?;
        scope.set_shape(slot, shapes::of_template(&value));
        scope.set_from_env(slot, scope.env_reads > env_reads);
        Some((slot, value))
    });
    every(names).map(Action::Let)
}

/// A name that later expressions may use.
fn new_name<'n>(reader: &mut Reader<'_>, node: &'n Node) -> Option<&'n str> {
    let (name, fix) = (node.key(), "choose another name, of letters, digits and `_`");
    match name {
        "" => reader.refuse(node, "expected a name", "write one of letters, digits and `_`"),
        _ if BUILT_IN_NAMES.contains(&name) || !Scope::can_name(name) => {
            reader.refuse(node, format!("`{name}` is taken, or is not a name"), fix)
        }
        _ => Some(name),
    }
}

/// A nested mapping goes on with the path, so it too keeps the fields that it does not name.
fn assignments(reader: &mut Reader<'_>, scope: &mut Scope, body: &Node) -> Option<Vec<(Path, Template)>> {
    let groups = reader.filled_mapping(body, "field").iter().map(|(key, value)| {
        let path = path(reader, key).filter(|path| {
            let anywhere = path.parents.contains(&Segment::Anywhere);
            if anywhere {
                reader.note(key, "`set` cannot use `**`", "name the way to the field");
            }
            !anywhere
        });
        if matches!(&value.kind, Kind::Mapping(entries) if !entries.is_empty()) {
            let (inner, parent) = (assignments(reader, scope, value)?, path?);
            return Some(inner.into_iter().map(|(path, template)| (path.below(&parent), template)).collect());
        }
        let template = template(reader, scope, value);
        Some(vec![(path?, template?)])
    });
    Some(every(groups)?.into_iter().flatten().collect())
}

fn path(reader: &mut Reader<'_>, node: &Node) -> Option<Path> {
    let Some(text) = node.scalar() else {
        return reader.refuse(node, "expected a field's path", "put a path with `[*]` or `**` in quotes");
    };
    // Left alone, `remove: value.card` would quietly remove nothing.
    if reader.text[node.span.clone()].trim().contains('\n') {
        return reader.refuse(node, "these lines are read as one path", "start each path with `- `");
    }
    let root =
        ["value", "$"].into_iter().find_map(|root| text.strip_prefix(root).filter(|rest| rest.starts_with(['.', '['])));
    if let Some(rest) = root.map(|rest| rest.trim_start_matches('.')) {
        let fix = format!("write `{rest}`; for a field that is itself named value, write \"`value`.{rest}\"");
        return reader.refuse(node, "a path starts inside the value", fix);
    }
    Path::parse(text).map_err(|fix| reader.note(node, "this is not a field's path", fix)).ok()
}

pub fn headers(reader: &mut Reader<'_>, scope: &mut Scope, body: &Node) -> Option<Vec<(String, Program)>> {
    let changes = reader.filled_mapping(body, "header").iter();
    every(changes.map(|(key, value)| Some((key.key().to_owned(), expression(reader, scope, value)?))))
}

pub fn emit(reader: &mut Reader<'_>, stage: &mut Builder, fields: &Fields<'_>) -> Option<Emit> {
    let when = fields.get("when").and_then(|node| condition(reader, &mut stage.scope, node));
    let [key, value] = ["key", "value"].map(|part| template(reader, &mut stage.scope, fields.get(part)?));
    let own = [("key", &key), ("value", &value)]
        .map(|(part, built)| fields.get(part).map(|_| built.as_ref().map(shapes::of_template).unwrap_or_default()));
    Some(Emit { target: stage.target(reader, fields, own)?, when, key, value })
}

fn dedupe(reader: &mut Reader<'_>, stage: &mut Builder, body: &Node) -> Option<Dedupe> {
    let fields = reader.section(body, &keys::DEDUPE)?;
    let name = identity(reader, &mut stage.dedupe_names, "dedupe", "name", &fields, body);
    let id = fields.get("id").and_then(|node| template(reader, &mut stage.scope, node));
    if fields.get("id").is_none() && !stage.has_event_id {
        let fix = "add `id` with what identifies an event, such as `value.orderId`, or set `from.event_id`";
        reader.note(body, "`dedupe` needs `id`, since the source has no `event_id`", fix);
    }
    let keep = reader.duration(fields.get("for")?, Duration::from_secs(1)..=Duration::from_secs(3650 * 24 * 3600))?;
    Some(Dedupe { name, id, keep })
}

/// What tells a step from the `earlier` ones of its `kind`, which it joins: its `key`, or else its number among them.
fn identity(
    reader: &mut Reader<'_>,
    earlier: &mut Vec<String>,
    kind: &str,
    key: &str,
    fields: &Fields<'_>,
    body: &Node,
) -> String {
    let given = fields.get(key);
    let identity = given.and_then(|node| reader.name(node)).unwrap_or_else(|| (earlier.len() + 1).to_string());
    if earlier.contains(&identity) {
        let fix = format!("give each its own `{key}`; one without goes by its number among the `{kind}` steps");
        reader.note(given.unwrap_or(body), format!("two `{kind}` steps have the {key} `{identity}`"), fix);
    }
    earlier.push(identity.clone());
    identity
}
