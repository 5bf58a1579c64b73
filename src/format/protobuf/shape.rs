//! The fields that a message's values have.

use std::sync::Arc;

use super::types::{Enum, Field, Kind, Label, Types};
use super::well_known::WellKnown;
use crate::limits;
use crate::value::shape::{self, Fields, Shape};

pub fn of_message(types: &Types, message: usize) -> Shape {
    Shapes { types, enums: types.enums.iter().map(of_enum).collect(), made: vec![None; types.messages.len()] }
        .message(message, 0)
}

fn of_enum(definition: &Enum) -> Shape {
    let spellings =
        definition.numbers.iter().flat_map(|(name, number)| [(name.clone(), number), (number.to_string(), number)]);
    let synonyms = spellings.map(|(spelling, number)| (spelling, definition.names[number].clone())).collect();
    let names = definition.names.values().cloned().collect();
    Shape::Enum(Arc::new(shape::Enum { names, synonyms, ..shape::Enum::default() }))
}

struct Shapes<'t> {
    types: &'t Types,
    enums: Vec<Shape>,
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
            Kind::Scalar(_) => Shape::Scalar,
            Kind::Enum(at) => self.enums[at].clone(),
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
