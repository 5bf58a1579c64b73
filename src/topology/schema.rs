//! The topology file's JSON Schema, for editors.

use serde_json::{Map, Value, json};

use super::keys::{self, KeyShape, Section};

pub fn json_schema() -> Value {
    let mut schema = json!({"$schema": "http://json-schema.org/draft-07/schema#", "title": "onceflow topology"});
    for (keyword, value) in section(&keys::FILE) {
        schema[keyword] = value;
    }
    schema["patternProperties"] = json!({"^x-": {"description": "Ignored, and so a place for YAML anchors"}});
    let steps = json!({"$ref": "#/properties/stages/additionalProperties/properties/steps"});
    schema["properties"]["define"]["additionalProperties"] = json!({"anyOf": [shape(&KeyShape::Expression), steps]});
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

fn shape(of: &KeyShape) -> Value {
    let variable = json!({"type": "string", "pattern": "\\$\\{"});
    match of {
        KeyShape::Text => json!({"type": ["string", "number", "boolean"]}),
        KeyShape::Number => json!({"anyOf": [{"type": "integer", "minimum": 1}, variable]}),
        KeyShape::Flag => json!({"anyOf": [{"type": "boolean"}, variable]}),
        KeyShape::Expression => json!({"type": ["string", "number", "boolean", "null"]}),
        KeyShape::Template => json!({}),
        KeyShape::Choice(names) => {
            // Without quotes, YAML reads this choice as no value.
            let null = names().contains(&"null").then_some(Value::Null);
            json!({"anyOf": [{"enum": Vec::from_iter(names().into_iter().map(Value::from).chain(null))}, variable]})
        }
        KeyShape::List(item) => json!({"type": "array", "items": shape(item)}),
        KeyShape::ByName(item) => json!({"type": "object", "additionalProperties": shape(item)}),
        KeyShape::Section(inner) => section(inner).into(),
        KeyShape::AnyOf(shapes) => json!({"anyOf": shapes.iter().map(shape).collect::<Vec<_>>()}),
    }
}
