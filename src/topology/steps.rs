//! The `steps` of a stage.

use super::expressions::{condition, every, expression, template};
use super::reader::Reader;
use super::stage::Builder;
use super::yaml::{Kind, Node};
use super::{keys, shapes};
use crate::expr::Scope;
use crate::plan::{Action, Emit, Path, Segment, Step, Template};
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
            let action = action(reader, stage, kind, body);
            follow_shapes(stage, kind, action.as_ref());
            steps.extend(action.map(|action| Step { label, action }));
        }
    }
    steps
}

/// What a step makes of the key's or value's fields. Past a step with a mistake, that is not known.
fn follow_shapes(stage: &mut Builder, kind: &str, action: Option<&Action>) {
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
        "headers" => headers(reader, scope, body),
        "tombstone" => condition(reader, scope, body).map(Action::Tombstone),
        "explode" => template(reader, scope, body).map(Action::Explode),
        "emit" => emit(reader, stage, body),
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
        let (name, value) = (key.key(), template(reader, scope, value));
        if BUILT_IN_NAMES.contains(&name) || !Scope::can_name(name) {
            let fix = "choose another name, of letters, digits and `_`";
            return reader.refuse(key, format!("`{name}` is taken, or is not a name"), fix);
        }
        // Declared even if its expression is wrong, or every use would be reported too.
        let slot = scope.declare(name);
        let value = value?;
        scope.set_shape(slot, shapes::of_template(&value));
        Some((slot, value))
    });
    every(names).map(Action::Let)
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

fn headers(reader: &mut Reader<'_>, scope: &mut Scope, body: &Node) -> Option<Action> {
    let changes = reader.filled_mapping(body, "header").iter();
    every(changes.map(|(key, value)| Some((key.key().to_owned(), expression(reader, scope, value)?))))
        .map(Action::Headers)
}

fn emit(reader: &mut Reader<'_>, stage: &mut Builder, body: &Node) -> Option<Action> {
    let fields = reader.section(body, &keys::EMIT)?;
    let when = fields.get("when").and_then(|node| condition(reader, &mut stage.scope, node));
    let [key, value] = ["key", "value"].map(|part| template(reader, &mut stage.scope, fields.get(part)?));
    let own = [("key", &key), ("value", &value)]
        .map(|(part, built)| fields.get(part).map(|_| built.as_ref().map(shapes::of_template).unwrap_or_default()));
    Some(Action::Emit(Emit { target: stage.target(reader, &fields, own)?, when, key, value }))
}
