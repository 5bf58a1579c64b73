//! What a schema says about the fields of its values.

use std::sync::Arc;

use super::schema::{AvroKind, AvroSchema, DURATION_PARTS, TypeId};
use crate::base::limits;
use crate::base::value::shape::{EnumShape, FieldShape, Shape};

impl AvroSchema {
    pub fn shape(&self) -> Shape {
        AvroShapes { schema: self, known: vec![None; self.types.len()] }.of(self.root, 0).0
    }
}

struct AvroShapes<'s> {
    schema: &'s AvroSchema,
    /// Each comes with its height, which is bounded because dropping a shape recurses through it.
    known: Vec<Option<(Shape, usize)>>,
}

impl AvroShapes<'_> {
    fn of(&mut self, id: TypeId, depth: usize) -> (Shape, usize) {
        const UNKNOWN: (Shape, usize) = (Shape::Unknown, 0);
        if let Some(known) = &self.known[id] {
            return known.clone();
        }
        if depth > limits::NESTING {
            return UNKNOWN;
        }
        // This is what a type finds when it is inside itself.
        self.known[id] = Some(UNKNOWN);
        let (schema, mut height) = (self.schema, 0);
        let mut inner = |id| {
            let (shape, below) =
                Some(self.of(id, depth + 1)).filter(|inner| inner.1 < limits::NESTING).unwrap_or(UNKNOWN);
            height = height.max(below + 1);
            shape
        };
        let shape = match schema.kind(id) {
            AvroKind::Array(items) => Shape::List(Arc::new(inner(*items))),
            AvroKind::Map(values) => Shape::Map(Arc::new(inner(*values))),
            AvroKind::Union(union) => union.sole.map_or(Shape::Unknown, |sole| inner(union.branches[sole])),
            AvroKind::Record(of) => Shape::closed_record(Vec::from_iter(of.fields.iter().map(|field| {
                let (name, required) = (field.name.to_string(), schema.requires(field));
                FieldShape { name, shape: inner(field.of), required, always: true }
            }))),
            AvroKind::Duration => {
                let part = |name| FieldShape { name, shape: Shape::Scalar, required: true, always: true };
                Shape::closed_record(DURATION_PARTS.map(String::from).map(part).into())
            }
            AvroKind::Enum(of) => {
                let names = Vec::from_iter(of.symbols.iter().map(|symbol| symbol.to_string()));
                let synonyms = names.iter().enumerate().map(|(at, name)| (at.to_string(), name.clone())).collect();
                Shape::Enum(Arc::new(EnumShape { names, synonyms, ..EnumShape::default() }))
            }
            _ => Shape::Scalar,
        };
        self.known[id].insert((shape, height)).clone()
    }
}
