//! `dedupe`, which drops a record whose id another has claimed.

#[cfg(test)]
mod tests;

use crate::steps::prelude::*;

pub static DEDUPE: StepKind =
    StepKind::new("dedupe", KeyShape::Section(&KEYS), "Drops a record whose id its partition has seen", read);

static KEYS: Section = Section {
    name: "`dedupe`",
    keys: &[
        optional("id", KeyShape::Template, "What a repeat has in common with the first (the source's `event_id`)"),
        required("for", KeyShape::Text, "How long an id is remembered, such as 24h"),
        optional("name", KeyShape::Text, "What its ids are stored under (its number among the `dedupe` steps)"),
    ],
};

const NO_ID: &str = "it has no `event_id`, as no window's result has; give the step an `id`";

#[derive(Debug)]
pub struct Dedupe {
    /// Keeps its ids apart from another step's. It is part of what is stored.
    pub name: String,
    /// Without it, the id is the source's `event_id`.
    pub id: Option<Template>,
    pub keep: Duration,
}

fn read(reader: &mut YamlReader<'_>, stage: &mut StageBuilder, body: &Node) -> Option<Box<dyn Step>> {
    let fields = reader.section(body, &KEYS)?;
    let name = stage.step_id(reader, "dedupe", "name", &fields, body);
    let id = fields.get("id").and_then(|node| template(reader, &mut stage.scope, node));
    if fields.get("id").is_none() && !stage.has_event_id {
        let fix = "add `id` with what identifies an event, such as `value.orderId`, or set `from.event_id`";
        reader.note(body, "`dedupe` needs `id`, since the source has no `event_id`", fix);
    }
    let keep = reader.duration(fields.get("for")?, Duration::from_secs(1)..=Duration::from_secs(3650 * 24 * 3600))?;
    Some(Box::new(Dedupe { name, id, keep }))
}

impl Step for Dedupe {
    fn needs(&self) -> Needs<'_> {
        Needs {
            claims_for: Some(self.keep),
            groups_by_key: true,
            identity: Some(StepIdentity { id: &self.name, id_key: "name", main_key: "id" }),
            reread_warning: Some("`dedupe` lets each id's first record pass again, and drops its repeats."),
            ..Needs::using(ValueUse::Leaves)
        }
    }

    fn apply<'a>(&'a self, _: &mut Draft<'a>, cx: &mut dyn StepContext<'a>) -> Result<Flow<'a>, Fault> {
        let (id, element) = match &self.id {
            Some(template) => (id_bytes(template.build(cx.frame())?, cx.frame())?, &[][..]),
            // The elements of one event are no repeats of each other.
            None => (cx.source().event_id.ok_or_else(|| Fault::Invalid(NO_ID.into()))?, cx.element_path()),
        };
        let is_first = cx.claim(digest(&[self.name.as_bytes(), id, element]), self.keep)?;
        Ok(if is_first { Flow::On } else { Flow::Ends })
    }
}
