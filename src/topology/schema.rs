//! The topology file's JSON Schema, for editors.

use serde_json::{Map, Value, json};

use super::keys::{self, Section, Shape};

pub fn json_schema() -> Value {
    let mut schema = json!({"$schema": "http://json-schema.org/draft-07/schema#", "title": "onceflow topology"});
    for (keyword, value) in section(&keys::FILE) {
        schema[keyword] = value;
    }
    schema
}

fn section(section: &Section) -> Map<String, Value> {
    let properties = section.keys.iter().map(|key| {
        let mut property = shape(&key.shape);
        property["description"] = key.meaning.into();
        (key.name.to_owned(), property)
    });
    let required: Vec<_> = section.keys.iter().filter(|key| key.required).map(|key| key.name).collect();
    Map::from_iter([
        ("type".to_owned(), "object".into()),
        ("properties".to_owned(), properties.collect::<Map<_, _>>().into()),
        ("required".to_owned(), required.into()),
        ("additionalProperties".to_owned(), false.into()),
    ])
}

fn shape(of: &Shape) -> Value {
    let variable = json!({"type": "string", "pattern": "\\$\\{"});
    match of {
        Shape::Text => json!({"type": ["string", "number", "boolean"]}),
        Shape::Number => json!({"anyOf": [{"type": "integer", "minimum": 1}, variable]}),
        Shape::Flag => json!({"anyOf": [{"type": "boolean"}, variable]}),
        Shape::Expression => json!({"type": ["string", "number", "boolean", "null"]}),
        Shape::Template => json!({}),
        Shape::Choice(names) => {
            // Without quotes, YAML reads this choice as no value.
            let null = names().contains(&"null").then_some(Value::Null);
            json!({"anyOf": [{"enum": Vec::from_iter(names().into_iter().map(Value::from).chain(null))}, variable]})
        }
        Shape::List(item) => json!({"type": "array", "items": shape(item)}),
        Shape::ByName(item) => json!({"type": "object", "additionalProperties": shape(item)}),
        Shape::Section(inner) => section(inner).into(),
        Shape::AnyOf(shapes) => json!({"anyOf": shapes.iter().map(shape).collect::<Vec<_>>()}),
    }
}
