//! What a schema says about the fields of a value, so that mistakes show before any record does.

use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Clone, Debug, Default)]
pub enum Shape {
    /// Nothing is certain: a choice between several types, or a type inside itself.
    #[default]
    Unknown,
    /// It has neither fields nor items.
    Scalar,
    /// A double or a decimal that an expression has made.
    Fractional,
    /// Anything that JSON can spell, so a number in it may come as `10` or as `10.0`. Steps have set these fields.
    Json(Arc<BTreeMap<String, Shape>>),
    List(Arc<Shape>),
    /// It may have any keys, and its values have one shape.
    Map(Arc<Shape>),
    Record(Arc<FieldShapes>),
    Enum(Arc<EnumShape>),
    /// It is one of these strings, which the topology itself spells out.
    Texts(Arc<[String]>),
}

/// The values that a schema allows a field.
#[derive(Clone, Debug, Default)]
pub struct EnumShape {
    pub names: Vec<String>,
    /// Only JSON Schema has enums that show as numbers.
    pub numbers: Vec<f64>,
    /// Numbers and aliases, each with the name that it shows as.
    pub synonyms: Vec<(String, String)>,
}

#[derive(Clone, Debug, Default)]
pub struct FieldShapes {
    pub known: Vec<FieldShape>,
    /// Whether it may have others too.
    pub open: bool,
}

#[derive(Clone, Debug)]
pub struct FieldShape {
    pub name: String,
    /// This describes the value where it is not null.
    pub shape: Shape,
    /// Whether encoding fails without it.
    pub required: bool,
    /// Whether every decoded value has it.
    pub always: bool,
}

impl Shape {
    /// Describes a map that a topology builds, with exactly these fields.
    pub fn built(fields: impl IntoIterator<Item = (String, Shape)>) -> Shape {
        let field = |(name, shape)| FieldShape { name, shape, required: false, always: true };
        Shape::closed_record(fields.into_iter().map(field).collect())
    }

    pub fn closed_record(known: Vec<FieldShape>) -> Shape {
        Shape::Record(Arc::new(FieldShapes { known, open: false }))
    }

    pub fn json() -> Shape {
        Shape::Json(Arc::default())
    }

    /// `None` unless every item is text that the topology spells out.
    pub fn list_of_texts(items: impl Iterator<Item = Shape>) -> Option<Shape> {
        let texts = items.map(|item| if let Shape::Texts(texts) = item { Some(texts) } else { None });
        Some(Shape::List(Arc::new(Shape::Texts(texts.collect::<Option<Vec<_>>>()?.concat().into()))))
    }

    pub fn field(&self, name: &str) -> Shape {
        match self {
            Shape::Record(fields) => match fields.known.iter().find(|field| field.name == name) {
                Some(field) => field.shape.clone(),
                None if fields.open => Shape::json(),
                None => Shape::Unknown,
            },
            Shape::Json(set) => set.get(name).cloned().unwrap_or_else(Shape::json),
            Shape::Map(values) => Shape::clone(values),
            _ => Shape::Unknown,
        }
    }

    pub fn item(&self) -> Shape {
        if let Shape::List(item) = self { Shape::clone(item) } else { Shape::made_from([self]) }
    }

    /// Describes a value made from these in a way that is not followed. All that stays known is whether its numbers
    /// may be as JSON spelt them.
    pub fn made_from<'s>(parts: impl IntoIterator<Item = &'s Shape>) -> Shape {
        let holds_json = |part: &Shape| match part.innermost() {
            Shape::Record(fields) => {
                fields.open || fields.known.iter().any(|field| matches!(field.shape.innermost(), Shape::Json(_)))
            }
            other => matches!(other, Shape::Json(_)),
        };
        if parts.into_iter().any(holds_json) { Shape::json() } else { Shape::Unknown }
    }

    fn innermost(&self) -> &Shape {
        if let Shape::List(inner) | Shape::Map(inner) = self { inner.innermost() } else { self }
    }
}
