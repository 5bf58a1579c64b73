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
}
