//! `emit`, which writes one more record in the same transaction.

use crate::steps::prelude::*;

pub static EMIT: StepKind =
    StepKind::new("emit", KeyShape::Section(&KEYS), "Writes one more record in the same transaction", read);

static KEYS: Section = Section {
    name: "`emit`",
    keys: &[
        TARGET_TOPIC,
        optional("when", KeyShape::Expression, "Emits only if true"),
        optional("key", KeyShape::Template, "The key (the record's)"),
        optional("value", KeyShape::Template, "The value (the record's)"),
        TARGET_FORMAT,
        TARGET_KEY_FORMAT,
        TARGET_SCHEMA,
        TARGET_KEY_SCHEMA,
        MESSAGE,
        KEY_MESSAGE,
        FRAMING,
        SUBJECT,
        REGISTER,
        UNKNOWN,
        TARGET_CLAIM,
    ],
};

#[derive(Debug)]
pub struct Emit {
    pub target: Target,
    pub when: Option<Program>,
    pub key: Option<Template>,
    pub value: Option<Template>,
}

fn read(reader: &mut YamlReader<'_>, stage: &mut StageBuilder, body: &Node) -> Option<Box<dyn Step>> {
    let fields = reader.section(body, &KEYS)?;
    Some(Box::new(Emit::read(reader, stage, &fields)?))
}

impl Emit {
    /// A compensation has the same keys.
    pub fn read(reader: &mut YamlReader<'_>, stage: &mut StageBuilder, fields: &Fields<'_>) -> Option<Emit> {
        let when = fields.get("when").and_then(|node| condition(reader, &mut stage.scope, node));
        let [key, value] = ["key", "value"].map(|part| template(reader, &mut stage.scope, fields.get(part)?));
        let own = [("key", &key), ("value", &value)]
            .map(|(part, built)| fields.get(part).map(|_| built.as_ref().map(shapes::of_template).unwrap_or_default()));
        Some(Emit { target: stage.target(reader, fields, own)?, when, key, value })
    }
}

impl Step for Emit {
    fn needs(&self) -> Needs<'_> {
        let builds = [self.key.is_some(), self.value.is_some()];
        Needs {
            targets: vec![StepTarget { target: &self.target, label: "emit", builds }],
            ..Needs::using(ValueUse::Leaves)
        }
    }

    fn apply<'a>(&'a self, draft: &mut Draft<'a>, cx: &mut dyn StepContext<'a>) -> Result<Flow<'a>, Fault> {
        if self.when.as_ref().map_or(Ok(true), |when| when.test(cx.frame()))? {
            let draft = draft.rebuilt(self.key.as_ref(), self.value.as_ref(), cx.frame())?;
            cx.send(&self.target, &draft)?;
        }
        Ok(Flow::On)
    }

    /// An `emit` that builds its key or value writes a new event, which a delete need not follow.
    fn on_tombstone<'a>(&'a self, it: &mut Deletion<'a>, cx: &mut dyn StepContext<'a>) -> Result<Option<bool>, Fault> {
        if self.key.is_none()
            && self.value.is_none()
            && self.when.as_ref().map_or(Ok(Some(true)), |when| it.known.test(when, cx.frame()))? == Some(true)
        {
            cx.send(&self.target, &it.draft)?;
        }
        Ok(Some(true))
    }
}
