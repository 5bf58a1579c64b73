//! `map`, `key` and `explode`, which replace a whole part of the record.

use crate::steps::prelude::*;

pub static MAP: StepKind = StepKind::new("map", KeyShape::Template, "Replaces the value", map);
pub static KEY: StepKind = StepKind::new("key", KeyShape::Template, "Sets the key", key);
pub static EXPLODE: StepKind =
    StepKind::new("explode", KeyShape::Template, "Makes a record of each element of a list", explode);

/// Past a step with a mistake, the shape is not known.
fn template_and_shape(reader: &mut YamlReader<'_>, stage: &mut StageBuilder, body: &Node) -> (Option<Template>, Shape) {
    let template = template(reader, &mut stage.scope, body);
    let shape = template.as_ref().map_or(Shape::Unknown, shapes::of_template);
    (template, shape)
}

#[derive(Debug)]
struct MapStep(Template);

fn map(reader: &mut YamlReader<'_>, stage: &mut StageBuilder, body: &Node) -> Option<Box<dyn Step>> {
    let (template, shape) = template_and_shape(reader, stage, body);
    stage.scope.set_shape(stage.value, shape);
    Some(Box::new(MapStep(template?)))
}

impl Step for MapStep {
    fn needs(&self) -> Needs<'_> {
        Needs { changes: RecordChanges::VALUE, ..Needs::using(ValueUse::Replaces) }
    }

    fn apply<'a>(&'a self, draft: &mut Draft<'a>, cx: &mut dyn StepContext<'a>) -> Result<Flow<'a>, Fault> {
        draft.value.change(self.0.whole_value(cx.frame())?);
        Ok(Flow::On)
    }

    fn new_value(&self) -> Option<&Template> {
        Some(&self.0)
    }
}

#[derive(Debug)]
struct KeyStep(Template);

fn key(reader: &mut YamlReader<'_>, stage: &mut StageBuilder, body: &Node) -> Option<Box<dyn Step>> {
    let (template, shape) = template_and_shape(reader, stage, body);
    stage.scope.set_shape(stage.key, shape);
    Some(Box::new(KeyStep(template?)))
}

impl Step for KeyStep {
    fn needs(&self) -> Needs<'_> {
        Needs { changes: RecordChanges::KEY, ..Needs::using(ValueUse::Leaves) }
    }

    fn apply<'a>(&'a self, draft: &mut Draft<'a>, cx: &mut dyn StepContext<'a>) -> Result<Flow<'a>, Fault> {
        draft.key.change_key(self.0.build(cx.frame())?);
        Ok(Flow::On)
    }
}

#[derive(Debug)]
struct Explode(Template);

fn explode(reader: &mut YamlReader<'_>, stage: &mut StageBuilder, body: &Node) -> Option<Box<dyn Step>> {
    let (template, shape) = template_and_shape(reader, stage, body);
    stage.scope.set_shape(stage.value, shape.item());
    Some(Box::new(Explode(template?)))
}

impl Step for Explode {
    fn needs(&self) -> Needs<'_> {
        Needs { changes: RecordChanges::VALUE, ..Needs::using(ValueUse::Replaces) }
    }

    fn apply<'a>(&'a self, _: &mut Draft<'a>, cx: &mut dyn StepContext<'a>) -> Result<Flow<'a>, Fault> {
        self.0.elements(cx.frame()).map(Flow::Each)
    }
}
