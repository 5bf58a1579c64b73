//! The fields that a message's values have.

use std::sync::Arc;

use super::ProtobufSchema;
use super::types::{FieldLabel, ProtoEnum, ProtoField, ProtoKind, Types};
use super::well_known::WellKnown;
use crate::base::limits;
use crate::base::value::shape::{EnumShape, FieldShape, Shape};

impl ProtobufSchema {
    pub fn shape(&self, indexes: &[i32]) -> Shape {
        let (types, enums) = (&self.types, self.types.enums.iter().map(of_enum).collect());
        let mut shapes = ProtoShapes { types, enums, made: vec![None; types.messages.len()] };
        self.message_at(indexes).map_or(Shape::Unknown, |message| shapes.message(message, 0))
    }
}

fn of_enum(definition: &ProtoEnum) -> Shape {
    let spellings =
        definition.numbers.iter().flat_map(|(name, number)| [(name.clone(), number), (number.to_string(), number)]);
    let synonyms = spellings.map(|(spelling, number)| (spelling, definition.names[number].clone())).collect();
    let names = definition.names.values().cloned().collect();
    Shape::Enum(Arc::new(EnumShape { names, synonyms, ..EnumShape::default() }))
}

struct ProtoShapes<'t> {
    types: &'t Types,
    enums: Vec<Shape>,
    made: Vec<Option<Shape>>,
}

impl ProtoShapes<'_> {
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
                Shape::closed_record(message.fields.iter().map(|field| self.field(field, depth + 1)).collect())
            }
            Some(WellKnown::Value) | None => Shape::Unknown,
        };
        self.made[at].insert(shape).clone()
    }

    fn field(&mut self, field: &ProtoField, depth: usize) -> FieldShape {
        let one = match field.kind {
            ProtoKind::Scalar(_) => Shape::Scalar,
            ProtoKind::Enum(at) => self.enums[at].clone(),
            ProtoKind::Message(message) | ProtoKind::Group(message) => self.message(message, depth),
        };
        let shape = match field.label {
            FieldLabel::Implicit | FieldLabel::Optional | FieldLabel::Required => one,
            FieldLabel::Repeated | FieldLabel::Packed => Shape::List(Arc::new(one)),
            FieldLabel::Map(_) => Shape::Map(Arc::new(one)),
        };
        let (required, always) = (field.label == FieldLabel::Required, field.label != FieldLabel::Optional);
        FieldShape { name: field.name.clone(), shape, required, always }
    }
}
