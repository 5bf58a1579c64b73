//! The `steps` of a stage.

pub mod aggregate;
mod conditions;
mod fields;
mod fingerprint;
pub mod headers;
mod http;
pub mod keys;
mod library;
mod lookup;
mod names;
mod postgres;
mod replacements;
mod url;

use std::time::Duration;

use crate::base::value::shape::Shape;
use crate::expr::Scope;
use crate::plan::{Action, Dedupe, Emit, Role, Step};
use crate::topology::expressions::{condition, template};
use crate::topology::reader::{Fields, YamlReader};
use crate::topology::shapes;
use crate::topology::stage::StageBuilder;
use crate::topology::yaml::{Node, NodeContent};

/// Each `explode` among them takes stack.
const MAX_STEPS: usize = 200;
const BUILT_IN_NAMES: [&str; 4] = ["value", "key", "headers", "meta"];

pub fn read(reader: &mut YamlReader<'_>, stage: &mut StageBuilder, node: &Node) -> Vec<Step> {
    let items = match &node.kind {
        NodeContent::List(items) => &items[..],
        _ if node.is_blank() => &[],
        _ => reader.refuse(node, "`steps` must be a list", "start each step with `- `").unwrap_or_default(),
    };
    if let Some(extra) = items.get(MAX_STEPS) {
        reader.note(extra, format!("a stage has at most {MAX_STEPS} steps"), "join some, or split the stage in two");
        return Vec::new();
    }
    let mut steps = Vec::new();
    for (at, item) in items.iter().enumerate() {
        let Some(fields) = reader.section(item, &keys::STEP) else { continue };
        if fields.0.len() > 1 {
            let message = format!("`{}` and `{}` are in one step", fields.0[0].0, fields.0[1].0);
            reader.note(item, message, "start each step with its own `- `, and indent what belongs to one below it");
        } else if item.is_blank() || matches!(&item.kind, NodeContent::Mapping(entries) if entries.is_empty()) {
            reader.note(item, "the step is empty", "remove it");
        }
        for (kind, body) in fields.0 {
            let label = format!("steps[{at}].{kind}");
            let action = match kind {
                "use" => {
                    for slot in [stage.key, stage.value] {
                        stage.scope.set_shape(slot, Shape::made_from([stage.scope.shape(slot)]));
                    }
                    library::read(reader, &steps, body).map(Action::Use)
                }
                _ => action(reader, stage, kind, body),
            };
            steps.extend(action.map(|action| Step { label, fingerprint: fingerprint::of(&action, body), action }));
        }
    }
    steps
}

fn action(reader: &mut YamlReader<'_>, stage: &mut StageBuilder, kind: &str, body: &Node) -> Option<Action> {
    let scope = &mut stage.scope;
    match kind {
        "filter" => conditions::filter(reader, scope, body),
        "require" => conditions::require(reader, scope, body),
        "tombstone" => conditions::tombstone(reader, scope, body),
        "let" => names::read(reader, scope, body),
        "headers" => headers::read(reader, scope, body).map(|changes| Role::ChangesHeaders.of(changes)),
        "map" => replacements::map(reader, stage, body),
        "key" => replacements::key(reader, stage, body),
        "explode" => replacements::explode(reader, stage, body),
        "set" => fields::set(reader, stage, body),
        "remove" => fields::remove(reader, stage, body),
        "emit" => reader.section(body, &keys::EMIT).and_then(|fields| emit(reader, stage, &fields)).map(Action::Emit),
        "dedupe" => dedupe(reader, stage, body).map(Action::Dedupe),
        "aggregate" => aggregate::read(reader, stage, body).map(Action::Aggregate),
        "lookup" => lookup::read(reader, stage, body).map(Action::Lookup),
        "http" => http::read(reader, stage, body).map(Action::Http),
        "postgres" => postgres::read(reader, stage, body).map(Action::Postgres),
        _ => unreachable!("`{kind}` is in the table of steps"),
    }
}

/// A name that later expressions may use.
fn new_name<'n>(reader: &mut YamlReader<'_>, node: &'n Node) -> Option<&'n str> {
    let (name, fix) = (node.key(), "choose another name, of letters, digits and `_`");
    match name {
        "" => reader.refuse(node, "expected a name", "write one of letters, digits and `_`"),
        _ if BUILT_IN_NAMES.contains(&name) || !Scope::can_name(name) => {
            reader.refuse(node, format!("`{name}` is taken, or is not a name"), fix)
        }
        _ => Some(name),
    }
}

pub fn emit(reader: &mut YamlReader<'_>, stage: &mut StageBuilder, fields: &Fields<'_>) -> Option<Emit> {
    let when = fields.get("when").and_then(|node| condition(reader, &mut stage.scope, node));
    let [key, value] = ["key", "value"].map(|part| template(reader, &mut stage.scope, fields.get(part)?));
    let own = [("key", &key), ("value", &value)]
        .map(|(part, built)| fields.get(part).map(|_| built.as_ref().map(shapes::of_template).unwrap_or_default()));
    Some(Emit { target: stage.target(reader, fields, own)?, when, key, value })
}

fn dedupe(reader: &mut YamlReader<'_>, stage: &mut StageBuilder, body: &Node) -> Option<Dedupe> {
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
    reader: &mut YamlReader<'_>,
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
