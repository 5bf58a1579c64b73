//! What a schema says about the fields of a value, so that mistakes show before any record does.

use std::sync::Arc;

#[derive(Clone, Debug, Default)]
pub enum Shape {
    /// Nothing is certain: a choice between several types, or a type inside itself.
    #[default]
    Unknown,
    /// It has neither fields nor items.
    Scalar,
    List(Arc<Shape>),
    /// Any keys, with values of one shape.
    Map(Arc<Shape>),
    Record(Arc<Fields>),
}

#[derive(Clone, Debug, Default)]
pub struct Fields {
    pub known: Vec<Field>,
    /// Whether it may have others too.
    pub open: bool,
}

#[derive(Clone, Debug)]
pub struct Field {
    pub name: String,
    /// Of its value where that is not null.
    pub shape: Shape,
    /// Whether encoding fails without it.
    pub required: bool,
    /// Whether every decoded value has it.
    pub always: bool,
}

impl Shape {
    /// Of a map that a topology builds, with exactly these fields.
    pub fn built(fields: impl IntoIterator<Item = (String, Shape)>) -> Shape {
        let known =
            fields.into_iter().map(|(name, shape)| Field { name, shape, required: false, always: true }).collect();
        Shape::Record(Arc::new(Fields { known, open: false }))
    }

    pub fn field(&self, name: &str) -> Shape {
        match self {
            Shape::Record(fields) => fields
                .known
                .iter()
                .find(|field| field.name == name)
                .map(|field| field.shape.clone())
                .unwrap_or_default(),
            Shape::Map(values) => Shape::clone(values),
            _ => Shape::Unknown,
        }
    }

    pub fn item(&self) -> Shape {
        if let Shape::List(item) = self { Shape::clone(item) } else { Shape::Unknown }
    }
}
