//! What a schema makes certain about a value's fields. Keywords that it does not follow only narrow
//! what is valid, so leaving them out is safe.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value as Json;

use super::documents::{SchemaDocuments, own_uri, resolve};
use crate::base::limits;
use crate::base::value::shape::{EnumShape, FieldShape, FieldShapes, Shape};

pub fn of_root(documents: &SchemaDocuments) -> Shape {
    let scope = RefBase { document: &documents.root, uri: &documents.root_uri };
    JsonShapes { documents, made: HashMap::new() }.of(&documents.root, scope, 0)
}

/// What a `$ref` is relative to.
#[derive(Clone, Copy)]
struct RefBase<'d, 'u> {
    document: &'d Json,
    uri: &'u str,
}

struct JsonShapes<'d> {
    documents: &'d SchemaDocuments,
    made: HashMap<*const Json, Shape>,
}

impl<'d> JsonShapes<'d> {
    fn of(&mut self, schema: &'d Json, scope: RefBase<'d, '_>, depth: usize) -> Shape {
        let address = std::ptr::from_ref(schema);
        if let Some(shape) = self.made.get(&address) {
            return shape.clone();
        }
        // An `$id` inside a document changes what the `$ref`s below it mean.
        let starts_a_scope = !std::ptr::eq(schema, scope.document) && own_uri(schema, scope.uri).is_some();
        if depth >= limits::NESTING || starts_a_scope {
            return Shape::json();
        }
        // This is what a schema finds when it is inside itself.
        self.made.insert(address, Shape::json());
        let shape = self.work_out(schema, scope, depth + 1).unwrap_or_else(Shape::json);
        self.made.insert(address, shape.clone());
        shape
    }

    fn work_out(&mut self, schema: &'d Json, scope: RefBase<'d, '_>, depth: usize) -> Option<Shape> {
        if let Some(link) = schema["$ref"].as_str() {
            return self.follow(link, scope, depth);
        }
        if let Some(members) = schema["enum"].as_array()
            && members.iter().all(|member| member.is_string() || member.is_null() || schema["type"] == "integer")
        {
            let names = members.iter().filter_map(Json::as_str).map(str::to_owned).collect();
            let numbers = members.iter().filter_map(Json::as_f64).collect();
            return Some(Shape::Enum(Arc::new(EnumShape { names, numbers, ..EnumShape::default() })));
        }
        let mut types = match &schema["type"] {
            Json::String(only) => vec![only.as_str()],
            Json::Array(several) => several.iter().filter_map(Json::as_str).collect(),
            _ => return self.only_alternative(schema, scope, depth),
        };
        types.retain(|&name| name != "null");
        match types[..] {
            ["object"] => Some(self.object(schema, scope, depth)),
            ["array"] if schema["items"].is_object() && schema.get("prefixItems").is_none() => {
                Some(Shape::List(Arc::new(self.of(&schema["items"], scope, depth))))
            }
            ["array"] => Some(Shape::List(Arc::new(Shape::json()))),
            // A `number` may be spelt as an integer or not.
            _ if types.iter().any(|name| ["object", "array", "number"].contains(name)) => None,
            _ => Some(Shape::Scalar),
        }
    }

    fn follow(&mut self, link: &str, scope: RefBase<'d, '_>, depth: usize) -> Option<Shape> {
        let (name, pointer) = link.split_once('#').unwrap_or((link, ""));
        if name.is_empty() {
            return Some(self.of(scope.document.pointer(pointer)?, scope, depth));
        }
        let address = resolve(scope.uri, name)?;
        let document = self.documents.find(&address)?;
        let uri = &own_uri(document, &address).unwrap_or(address);
        Some(self.of(document.pointer(pointer)?, RefBase { document, uri }, depth))
    }

    /// Sees through a choice between null and one other schema.
    fn only_alternative(&mut self, schema: &'d Json, scope: RefBase<'d, '_>, depth: usize) -> Option<Shape> {
        let choices = ["oneOf", "anyOf", "allOf"].iter().find_map(|&keyword| schema[keyword].as_array())?;
        let mut others = choices.iter().filter(|choice| choice["type"] != "null" || choice.get("$ref").is_some());
        let only = others.next().filter(|_| others.next().is_none())?;
        Some(self.of(only, scope, depth))
    }

    fn object(&mut self, schema: &'d Json, scope: RefBase<'d, '_>, depth: usize) -> Shape {
        let (others, has_patterns) = (&schema["additionalProperties"], schema.get("patternProperties").is_some());
        let required: Vec<&str> =
            schema["required"].as_array().into_iter().flatten().filter_map(Json::as_str).collect();
        let field = |name: &str, shape, required| FieldShape { name: name.into(), shape, required, always: required };
        let mut known = Vec::new();
        for (name, property) in schema["properties"].as_object().into_iter().flatten() {
            known.push(field(name, self.of(property, scope, depth), required.contains(&name.as_str())));
        }
        let undescribed = required.iter().filter(|&&name| schema["properties"].get(name).is_none());
        known.extend(undescribed.map(|name| field(name, Shape::json(), true)));
        if known.is_empty() && others.is_object() && !has_patterns {
            return Shape::Map(Arc::new(self.of(others, scope, depth)));
        }
        Shape::Record(Arc::new(FieldShapes { known, open: has_patterns || *others != false }))
    }
}
