//! `map`, `key` and `explode`, which replace a whole part of the record.

use crate::base::value::shape::Shape;
use crate::expr::Frame;
use crate::plan::{Action, Draft, Invalid, Next, Operator, Role, Template};
use crate::topology::expressions::template;
use crate::topology::reader::YamlReader;
use crate::topology::shapes;
use crate::topology::stage::StageBuilder;
use crate::topology::yaml::Node;

/// Past a step with a mistake, the shape is not known.
fn template_and_shape(reader: &mut YamlReader<'_>, stage: &mut StageBuilder, body: &Node) -> (Option<Template>, Shape) {
    let template = template(reader, &mut stage.scope, body);
    let shape = template.as_ref().map_or(Shape::Unknown, shapes::of_template);
    (template, shape)
}

#[derive(Debug)]
struct MapStep(Template);

pub fn map(reader: &mut YamlReader<'_>, stage: &mut StageBuilder, body: &Node) -> Option<Action> {
    let (template, shape) = template_and_shape(reader, stage, body);
    stage.scope.set_shape(stage.value, shape);
    Some(Role::ChangesValue.of(MapStep(template?)))
}

impl Operator for MapStep {
    fn apply<'a>(&'a self, draft: &mut Draft<'a>, frame: &mut Frame<'a>) -> Result<Next<'a>, Invalid> {
        draft.value.change(self.0.whole_value(frame)?);
        Ok(Next::On)
    }
}

#[derive(Debug)]
struct KeyStep(Template);

pub fn key(reader: &mut YamlReader<'_>, stage: &mut StageBuilder, body: &Node) -> Option<Action> {
    let (template, shape) = template_and_shape(reader, stage, body);
    stage.scope.set_shape(stage.key, shape);
    Some(Role::ChangesKey.of(KeyStep(template?)))
}

impl Operator for KeyStep {
    fn apply<'a>(&'a self, draft: &mut Draft<'a>, frame: &mut Frame<'a>) -> Result<Next<'a>, Invalid> {
        draft.key.change_key(self.0.build(frame)?);
        Ok(Next::On)
    }
}

#[derive(Debug)]
struct Explode(Template);

pub fn explode(reader: &mut YamlReader<'_>, stage: &mut StageBuilder, body: &Node) -> Option<Action> {
    let (template, shape) = template_and_shape(reader, stage, body);
    stage.scope.set_shape(stage.value, shape.item());
    Some(Role::ChangesValue.of(Explode(template?)))
}

impl Operator for Explode {
    fn apply<'a>(&'a self, _: &mut Draft<'a>, frame: &mut Frame<'a>) -> Result<Next<'a>, Invalid> {
        self.0.elements(frame).map(Next::Each)
    }
}
