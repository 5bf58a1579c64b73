//! The keys of the `use` step, and their reading.

use saphyr_parser::ScalarStyle;

use super::{Code, CodeKind, Setting, Use, registered};
use crate::base::text::closest;
use crate::steps::prelude::*;

pub static USE: StepKind = StepKind::new(
    "use",
    KeyShape::AnyOf(&[KeyShape::Text, KeyShape::Section(&KEYS)]),
    "Runs a step that is written in Rust",
    read,
);

static KEYS: Section = Section {
    name: "`use`",
    keys: &[
        required("name", KeyShape::Text, "What the binary has registered the step as"),
        optional("with", KeyShape::Template, "The step's settings, which are data and not expressions"),
        optional("id", KeyShape::Text, "What its state is stored under, or part of its idempotency keys (its name)"),
        optional("timeout", KeyShape::Text, "The longest that one call of an async step takes (10s)"),
    ],
};

fn read(reader: &mut YamlReader<'_>, stage: &mut StageBuilder, node: &Node) -> Option<Box<dyn Step>> {
    for slot in [stage.key, stage.value] {
        stage.scope.set_shape(slot, Shape::made_from([stage.scope.shape(slot)]));
    }
    let fields = reader.section_or("name", node, &KEYS)?;
    let named = fields.get("name")?;
    let name = reader.text(named)?;
    let Some((_, step)) = registered().find(|(own, _)| *own == name) else {
        let fix = reader.definitions.help_for_list(&name).unwrap_or_else(|| known_steps(&name));
        return reader.refuse(named, format!("no step named `{name}` is registered"), fix);
    };
    let kind = step.kind;
    let id = fields.get("id").and_then(|node| reader.name(node)).unwrap_or_else(|| name.clone());
    let has_same_id = |step: &StageStep| step.as_kind::<Use>().is_some_and(|it| it.kind == kind && it.id == id);
    if kind != CodeKind::Stateless && stage.steps.iter().any(has_same_id) {
        let shared = if kind == CodeKind::Stateful { "state" } else { "idempotency keys" };
        let message = format!("two `use` steps have the id `{id}`, and would share their {shared}");
        reader.note(fields.get("id").unwrap_or(named), message, "give each its own `id`; one without goes by its name");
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
    Some(Box::new(Use { name, id, kind, code: Arc::new(code), timeout: timeout.unwrap_or(Duration::from_secs(10)) }))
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
        NodeContent::Scalar(text, ScalarStyle::Plain) if matches!(&*text.to_ascii_lowercase(), "" | "~" | "null") => {
            Some(Setting::Null)
        }
        NodeContent::Scalar(_, style) => {
            Some(Setting::Text { text: reader.text(node)?, is_quoted: *style != ScalarStyle::Plain })
        }
        NodeContent::List(items) => every(items.iter().map(|item| setting(reader, item))).map(Setting::List),
        NodeContent::Mapping(entries) => {
            let name = |key: &Node| Setting::Text { text: key.key().to_owned(), is_quoted: true };
            every(entries.iter().map(|(key, value)| Some((name(key), setting(reader, value)?)))).map(Setting::Map)
        }
        NodeContent::Broken => None,
    }
}

fn lacks_variable(reader: &YamlReader<'_>, node: &Node) -> bool {
    match &node.kind {
        NodeContent::Scalar(text, _) => {
            variables::expand(text, &reader.env, reader.folder).is_err_and(|it| it.is_absent)
        }
        NodeContent::List(items) => items.iter().any(|item| lacks_variable(reader, item)),
        NodeContent::Mapping(entries) => entries.iter().any(|(_, value)| lacks_variable(reader, value)),
        NodeContent::Broken => false,
    }
}
