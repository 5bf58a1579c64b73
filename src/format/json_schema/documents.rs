//! A schema and its references: all that a `$ref` can reach.

use std::collections::HashSet;
use std::error::Error;

use jsonschema::{Draft, Retrieve, Uri, uri};
use serde_json::Value as Json;

use crate::format::schema::{SchemaError, SchemaReference, SchemaResult, check_size, read_json};

/// The place of a root without an absolute `$id`. Nothing can be fetched from it.
const NOWHERE: &str = "registry:///";

#[derive(Clone)]
pub struct SchemaDocuments {
    pub root: Json,
    pub root_uri: String,
    references: Vec<(String, Json)>,
    /// What the references' own `$ref`s name, as they spell it.
    named_by_references: HashSet<String>,
}

impl SchemaDocuments {
    pub fn parse(text: &str, references: &[SchemaReference]) -> SchemaResult<SchemaDocuments> {
        check_size(text, references)?;
        let read = |text: &str| read_json(text.trim_start_matches('\u{feff}'));
        let root = read(text).map_err(|cause| SchemaError(format!("it {cause}")))?;
        let mut links = Links::default();
        let mut parsed = Vec::new();
        for SchemaReference { name, text } in references {
            let document = read(text).map_err(|cause| SchemaError(format!("{name} {cause}")))?;
            links.gather(&document, NOWHERE);
            parsed.push((without_fragment(name).to_owned(), document));
        }
        let root_uri = own_uri(&root, NOWHERE).unwrap_or_else(|| NOWHERE.to_owned());
        let named_by_references = links.refs.into_iter().map(|(spelt, _)| spelt).collect();
        Ok(SchemaDocuments { root, root_uri, references: parsed, named_by_references })
    }

    pub fn draft(&self) -> SchemaResult<Draft> {
        match Draft::Draft7.detect(&self.root) {
            Draft::Unknown => Err(SchemaError("`$schema` must name draft 4, 6, 7, 2019-09 or 2020-12".into())),
            draft => Ok(draft),
        }
    }

    pub fn external_refs(&self) -> Vec<String> {
        let mut links = Links { ids: HashSet::from([self.root_uri.clone()]), refs: Vec::new() };
        links.gather(&self.root, NOWHERE);
        let is_external =
            |target: &str| !links.ids.contains(target) && Draft::from_schema_uri(target) == Draft::Unknown;
        let mut seen = HashSet::new();
        let external = links.refs.iter().filter(|(spelt, target)| is_external(target) && seen.insert(spelt));
        external.map(|(spelt, _)| spelt.clone()).collect()
    }

    /// The reference at an absolute address.
    pub fn find(&self, address: &str) -> Option<&Json> {
        let SchemaDocuments { root_uri, references, named_by_references, .. } = self;
        let by_name = references.iter().find(|(name, _)| resolve(root_uri, name).as_deref() == Some(address));
        let by_id = || references.iter().find(|(_, document)| own_uri(document, root_uri).as_deref() == Some(address));
        // A reference's own references are named relative to it, not to the root.
        let by_ending = || {
            let nested = references.iter().filter(|(name, _)| named_by_references.contains(name));
            let ending = |name: &str| format!("/{}", name.trim_start_matches(['.', '/']));
            nested.filter(|(name, _)| address.ends_with(&ending(name))).max_by_key(|(name, _)| ending(name).len())
        };
        by_name.or_else(by_id).or_else(by_ending).map(|(_, document)| document)
    }
}

impl Retrieve for SchemaDocuments {
    fn retrieve(&self, address: &Uri<String>) -> Result<Json, Box<dyn Error + Send + Sync>> {
        Ok(self.find(address.as_str()).ok_or("it is not among the schema's references")?.clone())
    }
}

/// The absolute address of the document that `link` names.
pub fn resolve(base: &str, link: &str) -> Option<String> {
    let target = uri::resolve_against(&uri::from_str(base).ok()?.borrow(), without_fragment(link)).ok()?;
    Some(target.as_str().to_owned())
}

/// The address that a schema gives itself, if any.
pub fn own_uri(schema: &Json, base: &str) -> Option<String> {
    let is_draft_4 = Draft::Draft7.detect(schema) == Draft::Draft4;
    let id = schema.get(if is_draft_4 { "id" } else { "$id" })?.as_str()?;
    if without_fragment(id).is_empty() { None } else { resolve(base, id) }
}

fn without_fragment(link: &str) -> &str {
    link.split_once('#').map_or(link, |(document, _)| document)
}

#[derive(Default)]
struct Links {
    ids: HashSet<String>,
    /// Each is held as it is spelt, and as an absolute address.
    refs: Vec<(String, String)>,
}

impl Links {
    fn gather(&mut self, schema: &Json, base: &str) {
        let own = own_uri(schema, base);
        self.ids.extend(own.clone());
        let base = own.as_deref().unwrap_or(base);
        schema.as_array().into_iter().flatten().for_each(|item| self.gather(item, base));
        for (keyword, value) in schema.as_object().into_iter().flatten() {
            match (keyword.as_str(), value) {
                ("$ref" | "$dynamicRef", Json::String(link)) if !without_fragment(link).is_empty() => {
                    self.refs.push((without_fragment(link).to_owned(), resolve(base, link).unwrap_or_default()));
                }
                ("const" | "enum" | "default" | "examples", _) => {}
                // Here the keys are names, and may be those of keywords.
                (
                    "properties" | "patternProperties" | "definitions" | "$defs" | "dependencies" | "dependentSchemas",
                    Json::Object(named),
                ) => named.values().for_each(|schema| self.gather(schema, base)),
                _ => self.gather(value, base),
            }
        }
    }
}
