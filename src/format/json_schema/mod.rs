//! JSON that is checked against a JSON Schema on its way in and out.

mod budget;
mod digits;
mod documents;
mod explain;
mod instance;
mod keywords;
mod prune;
mod shape;
#[cfg(test)]
mod tests;

use bumpalo::Bump;
use jsonschema::{PatternOptions, Validator};

use crate::base::value::Value;
use crate::base::value::shape::Shape;
use crate::format::schema::{SchemaError, SchemaReference, SchemaResult, UnknownFields, refuse_unknown_fields};
use crate::format::{FormatError, FormatResult, json};
use documents::SchemaDocuments;
use instance::{BorrowedJson, JsonInstance};

#[derive(Debug)]
pub struct JsonSchema {
    validator: Validator<BorrowedJson>,
    title: Option<String>,
    shape: Shape,
}

impl JsonSchema {
    /// A `$ref` reaches only this text and `references`: nothing is fetched.
    pub fn parse(text: &str, references: &[SchemaReference]) -> SchemaResult<JsonSchema> {
        let documents = SchemaDocuments::parse(text, references)?;
        let (root, draft) = (&documents.root, documents.draft()?);
        let options = jsonschema::options_for::<BorrowedJson>()
            .with_draft(draft)
            .with_base_uri(&documents.root_uri)
            .with_retriever(documents.clone())
            .with_pattern_options(PatternOptions::regex())
            // Both would parse a record's text outside of the budget.
            .with_format("regex", |_: &str| true)
            .without_content_media_type_support("application/json");
        let validator = keywords::add_to(options, draft).build(root).map_err(|error| {
            let place = error.instance_path();
            SchemaError(if place.is_empty() { error.to_string() } else { format!("at {place}: {error}") })
        })?;
        let title = root["title"].as_str().map(str::to_owned);
        Ok(JsonSchema { validator, title, shape: shape::of_root(&documents) })
    }

    /// The other documents that it names, as it spells them but without fragments.
    pub fn external_refs(text: &str) -> SchemaResult<Vec<String>> {
        Ok(SchemaDocuments::parse(text, &[])?.external_refs())
    }

    pub fn record_name(&self) -> Option<&str> {
        self.title.as_deref()
    }

    pub fn shape(&self) -> Shape {
        self.shape.clone()
    }

    pub fn decode<'a>(&self, payload: &'a [u8], arena: &'a Bump) -> FormatResult<Value<'a>> {
        let value = json::decode_unicode(payload, arena)?;
        if self.accepts(&value, payload.len())? { Ok(value) } else { Err(self.fault(&value, payload.len(), "")) }
    }

    /// Appends to `out`. After an error, `out` may end in a partial or invalid value.
    pub fn encode(&self, value: Value<'_>, unknown: UnknownFields, out: &mut Vec<u8>) -> FormatResult {
        let start = out.len();
        json::encode(value, out)?;
        if unknown == UnknownFields::Error {
            refuse_unknown_fields(value)?;
        }
        // The text is what readers get, so it is what is checked: in it, bytes and timestamps are strings.
        let (arena, size) = (Bump::new(), out.len() - start);
        let written = json::decode_unicode(&out[start..], &arena)?;
        if self.accepts(&written, size)? {
            return Ok(());
        }
        if unknown == UnknownFields::Error {
            return Err(self.fault(&written, size, DROP_HINT));
        }
        let errors =
            budget::within(size, || self.validator.iter_errors(JsonInstance::root(&written)).collect::<Vec<_>>())?;
        let pruned = prune::without_unknown_fields(written, &errors, &arena);
        if !self.accepts(&pruned, size)? {
            return Err(self.fault(&pruned, size, ""));
        }
        let mut shorter = Vec::with_capacity(size);
        json::encode(pruned, &mut shorter)?;
        drop(errors);
        out.truncate(start);
        out.append(&mut shorter);
        Ok(())
    }

    fn accepts(&self, value: &Value<'_>, size: usize) -> FormatResult<bool> {
        budget::within(size, || self.validator.is_valid(JsonInstance::root(value)))
    }

    #[cold]
    fn fault(&self, value: &Value<'_>, size: usize, hint: &str) -> FormatError {
        match budget::within(size, || self.validator.validate(JsonInstance::root(value))) {
            Ok(Err(error)) => explain::explain(&error, *value, hint),
            _ => FormatError::new("it does not match its schema, in too many ways to name one"),
        }
    }
}

const DROP_HINT: &str = "; `unknown_fields: drop` leaves such fields out";
