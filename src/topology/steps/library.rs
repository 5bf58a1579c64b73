//! The `use` step.

use std::sync::Arc;
use std::time::Duration;

use saphyr_parser::ScalarStyle;

use super::keys;
use crate::base::text::closest;
use crate::library::{Code, CodeKind, Setting, registered};
use crate::plan::{Action, Step, Use};
use crate::topology::expressions::every;
use crate::topology::reader::{YamlReader, listed};
use crate::topology::yaml::{Node, NodeContent as Yaml};
use crate::topology::{Reach, variables};

pub fn read(reader: &mut YamlReader<'_>, earlier: &[Step], node: &Node) -> Option<Use> {
    let fields = reader.section_or("name", node, &keys::USE)?;
    let named = fields.get("name")?;
    let name = reader.text(named)?;
    let Some((_, step)) = registered().find(|(own, _)| *own == name) else {
        return reader.refuse(named, format!("no step named `{name}` is registered"), known_steps(&name));
    };
    let kind = step.kind;
    let id = fields.get("id").and_then(|node| reader.name(node)).unwrap_or_else(|| name.clone());
    let has_same_id = |step: &Step| matches!(&step.action, Action::Use(it) if it.kind == kind && it.id == id);
    if kind != CodeKind::Stateless && earlier.iter().any(has_same_id) {
        let shared = if kind == CodeKind::Stateful { "state" } else { "idempotency keys" };
        let message = format!("two `use` steps have the id `{id}`, and would share their {shared}");
        reader.note(fields.get("id").unwrap_or(named), message, "give each its own `id`; one without goes by its name");
    }
    if kind == CodeKind::Stateful && earlier.iter().any(|step| step.action.changes_key()) {
        let message = format!("`{name}` keeps state by the source's key, and not by what a `key` step sets");
        reader.note(named, message, "write the new key to a topic and read that in another stage, or move `key` down");
    }
    if let Some(node) = fields.get("timeout").filter(|_| kind != CodeKind::Async) {
        reader.note(node, format!("`{name}` is synchronous, and so cannot time out"), "remove it");
    }
    let timeouts = Duration::from_millis(1)..=Duration::from_secs(300);
    let timeout = fields.get("timeout").and_then(|node| reader.duration(node, timeouts));
    let code = match fields.get("with") {
        Some(with) if kind == CodeKind::Async && reader.reach == Reach::Offline && lacks_variable(reader, with) => {
            Code::Unset
        }
        with => (step.build)(&with.map_or(Some(Setting::Null), |with| setting(reader, with))?)
            .map_err(|cause| {
                let message = format!("`{name}` does not take these settings: {cause}");
                reader.note(with.unwrap_or(named), message, "give it those that it needs under `with`, and no others");
            })
            .ok()?,
    };
    Some(Use { name, id, kind, code: Arc::new(code), timeout: timeout.unwrap_or(Duration::from_secs(10)) })
}

fn known_steps(written: &str) -> String {
    let names = || registered().map(|(name, _)| name);
    match (closest(written, names()), listed(names())) {
        (_, all) if all.is_empty() => "this binary has no steps of its own; use the one that was built with it".into(),
        (Some(meant), all) => format!("did you mean `{meant}`? This binary has {all}"),
        (None, all) => format!("this binary has {all}"),
    }
}

fn setting(reader: &mut YamlReader<'_>, node: &Node) -> Option<Setting> {
    match &node.kind {
        Yaml::Scalar(text, ScalarStyle::Plain) if matches!(&*text.to_ascii_lowercase(), "" | "~" | "null") => {
            Some(Setting::Null)
        }
        Yaml::Scalar(_, style) => {
            Some(Setting::Text { text: reader.text(node)?, is_quoted: *style != ScalarStyle::Plain })
        }
        Yaml::List(items) => every(items.iter().map(|item| setting(reader, item))).map(Setting::List),
        Yaml::Mapping(entries) => {
            let name = |key: &Node| Setting::Text { text: key.key().to_owned(), is_quoted: true };
            every(entries.iter().map(|(key, value)| Some((name(key), setting(reader, value)?)))).map(Setting::Map)
        }
        Yaml::Broken => None,
    }
}

fn lacks_variable(reader: &YamlReader<'_>, node: &Node) -> bool {
    match &node.kind {
        Yaml::Scalar(text, _) => variables::expand(text, &reader.env, reader.folder).is_err_and(|it| it.is_absent),
        Yaml::List(items) => items.iter().any(|item| lacks_variable(reader, item)),
        Yaml::Mapping(entries) => entries.iter().any(|(_, value)| lacks_variable(reader, value)),
        Yaml::Broken => false,
    }
}
