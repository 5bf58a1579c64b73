//! `filter`, `require` and `tombstone`, which act on a condition.

use crate::steps::prelude::*;

pub static FILTER: StepKind = StepKind::new("filter", KeyShape::Expression, "Keeps the record if true", filter);
pub static REQUIRE: StepKind = StepKind::new(
    "require",
    KeyShape::AnyOf(&[KeyShape::Expression, KeyShape::Section(&REQUIRE_KEYS)]),
    "Dead-letters it if false",
    require,
);
pub static TOMBSTONE: StepKind =
    StepKind::new("tombstone", KeyShape::Expression, "If true, the output has a null value", tombstone);

static REQUIRE_KEYS: Section = Section {
    name: "`require`",
    keys: &[
        required("that", KeyShape::Expression, "What must hold"),
        optional("message", KeyShape::Text, "What the dead letter says if it does not"),
    ],
};

#[derive(Debug)]
struct Filter(Program);

fn filter(reader: &mut YamlReader<'_>, stage: &mut StageBuilder, body: &Node) -> Option<Box<dyn Step>> {
    Some(Box::new(Filter(condition(reader, &mut stage.scope, body)?)))
}

impl Step for Filter {
    fn needs(&self) -> Needs<'_> {
        Needs::using(ValueUse::Leaves)
    }

    fn apply<'a>(&'a self, _: &mut Draft<'a>, cx: &mut dyn StepContext<'a>) -> Result<Flow<'a>, Fault> {
        Ok(if self.0.test(cx.frame())? { Flow::On } else { Flow::Ends })
    }

    fn on_tombstone<'a>(&'a self, it: &mut Deletion<'a>, cx: &mut dyn StepContext<'a>) -> Result<Option<bool>, Fault> {
        Ok(it.known.test(&self.0, cx.frame())?)
    }
}

#[derive(Debug)]
struct Require {
    that: Program,
    message: String,
}

fn require(reader: &mut YamlReader<'_>, stage: &mut StageBuilder, body: &Node) -> Option<Box<dyn Step>> {
    let fields = reader.section_or("that", body, &REQUIRE_KEYS)?;
    let message = fields.get("message").and_then(|node| reader.text(node));
    let that = fields.get("that")?;
    let message = message.unwrap_or_else(|| format!("required: {}", that.key().trim()));
    Some(Box::new(Require { that: condition(reader, &mut stage.scope, that)?, message }))
}

impl Step for Require {
    fn needs(&self) -> Needs<'_> {
        Needs { is_check: true, ..Needs::using(ValueUse::Leaves) }
    }

    fn apply<'a>(&'a self, _: &mut Draft<'a>, cx: &mut dyn StepContext<'a>) -> Result<Flow<'a>, Fault> {
        if self.that.test(cx.frame())? { Ok(Flow::On) } else { Err(Fault::Invalid(self.message.clone())) }
    }

    fn on_tombstone<'a>(&'a self, it: &mut Deletion<'a>, cx: &mut dyn StepContext<'a>) -> Result<Option<bool>, Fault> {
        match it.known.test(&self.that, cx.frame())? {
            Some(false) => Err(Fault::Invalid(self.message.clone())),
            holds => Ok(holds),
        }
    }
}

#[derive(Debug)]
struct Tombstone(Program);

fn tombstone(reader: &mut YamlReader<'_>, stage: &mut StageBuilder, body: &Node) -> Option<Box<dyn Step>> {
    Some(Box::new(Tombstone(condition(reader, &mut stage.scope, body)?)))
}

impl Step for Tombstone {
    fn needs(&self) -> Needs<'_> {
        // After it a `map` may be skipped, and later steps then see the value after all.
        Needs::using(ValueUse::Whole)
    }

    fn apply<'a>(&'a self, draft: &mut Draft<'a>, cx: &mut dyn StepContext<'a>) -> Result<Flow<'a>, Fault> {
        draft.deleted = draft.deleted || self.0.test(cx.frame())?;
        Ok(Flow::On)
    }
}
