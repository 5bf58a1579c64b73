//! The fields that a message's values have.

use std::sync::Arc;

use super::types::{Field, Kind, Label, Types};
use super::well_known::WellKnown;
use crate::limits;
use crate::value::shape::{self, Fields, Shape};

pub fn of_message(types: &Types, message: usize) -> Shape {
    Shapes { types, made: vec![None; types.messages.len()] }.message(message, 0)
}

struct Shapes<'t> {
    types: &'t Types,
    made: Vec<Option<Shape>>,
}

impl Shapes<'_> {
    fn message(&mut self, at: usize, depth: usize) -> Shape {
        if let Some(shape) = &self.made[at] {
            return shape.clone();
        }
        // This is what a type finds when it is inside itself.
        self.made[at] = Some(Shape::Unknown);
        let message = &self.types.messages[at];
        let shape = match message.well_known {
            Some(WellKnown::Timestamp | WellKnown::Duration | WellKnown::Wrapper) => Shape::Scalar,
            Some(WellKnown::Struct) => Shape::Map(Arc::default()),
            Some(WellKnown::ListValue) => Shape::List(Arc::default()),
            None if depth < limits::NESTING => {
                let known = message.fields.iter().map(|field| self.field(field, depth + 1)).collect();
                Shape::Record(Arc::new(Fields { known, open: false }))
            }
            Some(WellKnown::Value) | None => Shape::Unknown,
        };
        self.made[at].insert(shape).clone()
    }

    fn field(&mut self, field: &Field, depth: usize) -> shape::Field {
        let one = match field.kind {
            Kind::Scalar(_) | Kind::Enum(_) => Shape::Scalar,
            Kind::Message(message) | Kind::Group(message) => self.message(message, depth),
        };
        let shape = match field.label {
            Label::Implicit | Label::Optional | Label::Required => one,
            Label::Repeated | Label::Packed => Shape::List(Arc::new(one)),
            Label::Map(_) => Shape::Map(Arc::new(one)),
        };
        shape::Field {
            name: field.name.clone(),
            shape,
            required: field.label == Label::Required,
            always: field.label != Label::Optional,
        }
    }
}
