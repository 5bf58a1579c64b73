//! Joins a schema and its references into one document that `apache-avro` can parse.
//!
//! The library refuses odd names and wrong defaults, which registries serve; expands defaults without
//! a bound; copies a type once for each alias; and lets a second definition replace the first. So it
//! gets each type once, under a legal name, and the rest is set aside as notes. Its process-wide
//! validators and limits then never matter.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::sync::Arc;

use serde_json::{Map, Value as Json, json};

use super::decimal::Places;
use super::names::{absolute, legal_name, legal_word, qualified};
use super::schema::Name;
use crate::format::schema::{SchemaError, SchemaReference, SchemaResult, check_size, read_json};

const PRIMITIVES: [&str; 8] = ["null", "boolean", "int", "long", "float", "double", "bytes", "string"];
const MAX_NAME_BYTES: usize = 512;
/// Types, symbols and aliases. Each counts again for every record around it, as the library copies it that often.
const MAX_PARTS: usize = 250_000;
/// Types written inside one another. The library's parser takes much stack for each.
const MAX_DEPTH: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rigour {
    /// Whatever can be read is accepted.
    Served,
    Strict,
}

/// The key is the name that the prepared document uses.
pub type NotesByName = HashMap<String, Notes>;

/// What the library is not told about a named type.
pub struct Notes {
    pub name: Name,
    /// Its fields or symbols, in order.
    pub members: Vec<MemberNotes>,
    /// Only an enum has one.
    pub default: Option<Arc<str>>,
    pub rigour: Rigour,
    /// Its definition, with only names for the named types inside. Null until its end is reached.
    outline: Json,
}

#[derive(PartialEq)]
pub struct MemberNotes {
    pub name: Arc<str>,
    pub aliases: Vec<String>,
    pub default: Option<Json>,
}

/// Gives a record that has a field for each reference, and a last one for the schema itself.
pub fn prepare(text: &str, references: &[SchemaReference], rigour: Rigour) -> SchemaResult<(Json, NotesByName)> {
    check_size(text, references)?;
    let mut walk = Walk { notes: HashMap::new(), rigour: Rigour::Served, path: Vec::new(), parts: 0 };
    let mut types = Vec::new();
    for SchemaReference { name, text } in references {
        types.push(walk.document(text).map_err(|error| SchemaError(format!("reference {name}: {error}")))?);
    }
    walk.rigour = rigour;
    types.push(walk.document(text)?);
    let fields = types.into_iter().enumerate().map(|(at, of)| field(format!("f{at}"), of)).collect();
    let mut document = json!({"type": "record", "name": "__documents"});
    document["fields"] = Json::Array(fields);
    Ok((document, walk.notes))
}

struct Walk {
    notes: NotesByName,
    rigour: Rigour,
    /// The fields that lead here.
    path: Vec<Arc<str>>,
    parts: usize,
}

type Object = Map<String, Json>;

impl Walk {
    fn error(&self, cause: impl Display) -> SchemaError {
        if self.path.is_empty() {
            return SchemaError(cause.to_string());
        }
        SchemaError(format!("field {}: {cause}", self.path.join(".")))
    }

    fn refuse_if_strict(&self, cause: impl Display) -> SchemaResult {
        if self.rigour == Rigour::Strict { Err(self.error(cause)) } else { Ok(()) }
    }

    fn count_part(&mut self) -> SchemaResult {
        self.parts += 1 + self.path.len();
        if self.parts > MAX_PARTS {
            return Err(SchemaError(format!("the schema has more than the limit of {MAX_PARTS} types and symbols")));
        }
        Ok(())
    }

    fn document(&mut self, text: &str) -> SchemaResult<Json> {
        let json = read_json(text).map_err(|cause| self.error(format!("the schema {cause}")))?;
        self.any_type(&json, "", 0)
    }

    fn any_type(&mut self, json: &Json, namespace: &str, depth: usize) -> SchemaResult<Json> {
        self.count_part()?;
        if depth > MAX_DEPTH {
            return Err(self.error(format!("types nest deeper than the limit of {MAX_DEPTH} levels")));
        }
        let object = match json {
            Json::String(name) => return self.mention(name, namespace),
            Json::Array(branches) => return self.union(branches, namespace, depth + 1),
            Json::Object(object) => object,
            _ => return Err(self.error("a type must be a name, an object or a list")),
        };
        let inner = self.required(object, "type")?;
        match inner.as_str() {
            Some("record" | "error") => self.named("record", object, namespace, depth + 1),
            Some(kind @ ("enum" | "fixed")) => self.named(kind, object, namespace, depth + 1),
            Some(kind @ ("array" | "map")) => {
                let (key, mut out) = (if kind == "array" { "items" } else { "values" }, json!({"type": kind}));
                out[key] = self.any_type(self.required(object, key)?, namespace, depth + 1)?;
                Ok(out)
            }
            Some(kind) if PRIMITIVES.contains(&kind) => self.with_logical_type(json!({"type": kind}), object),
            Some(name) => self.mention(name, namespace),
            None => {
                self.refuse_if_strict("a type's `type` must be a name")?;
                self.any_type(inner, namespace, depth + 1)
            }
        }
    }

    fn required<'j>(&self, object: &'j Object, key: &str) -> SchemaResult<&'j Json> {
        object.get(key).ok_or_else(|| self.error(format!("`{key}` is missing")))
    }

    fn list<'j>(&self, object: &'j Object, key: &str) -> SchemaResult<&'j Vec<Json>> {
        self.required(object, key)?.as_array().ok_or_else(|| self.error(format!("`{key}` must be a list")))
    }

    fn name<'j>(&self, json: &'j Json) -> SchemaResult<&'j str> {
        let name = json.as_str().filter(|name| (1..=MAX_NAME_BYTES).contains(&name.len()));
        name.ok_or_else(|| self.error(format!("a name must be a string of 1 to {MAX_NAME_BYTES} bytes")))
    }

    fn check_spelling(&self, name: &str) -> SchemaResult {
        if legal_word(name) == name {
            return Ok(());
        }
        self.refuse_if_strict(format!("{name:?} is not a legal name; use letters, `_` and, after the first, digits"))
    }

    fn mention(&self, name: &str, namespace: &str) -> SchemaResult<Json> {
        if PRIMITIVES.contains(&name) {
            return Ok(name.into());
        }
        let spellings = [qualified(name, namespace), qualified(name, "")].map(|full| legal_name(&full));
        let known = spellings.iter().find(|legal| self.notes.contains_key(*legal));
        known.map(|legal| absolute(legal).into()).ok_or_else(|| self.error(format!("the type {name:?} is not defined")))
    }

    fn union(&mut self, branches: &[Json], namespace: &str, depth: usize) -> SchemaResult<Json> {
        let (mut out, mut seen) = (Vec::new(), HashSet::new());
        for branch in branches {
            let branch = self.any_type(branch, namespace, depth)?;
            let Some(label) = branch.get("name").or(branch.get("type")).unwrap_or(&branch).as_str() else {
                return Err(self.error("a union cannot be a branch of a union"));
            };
            if !seen.insert(label.to_owned()) {
                return Err(self.error(format!("the union has {} twice", label.trim_start_matches('.'))));
            }
            out.push(branch);
        }
        Ok(Json::Array(out))
    }

    fn with_logical_type(&self, mut out: Json, object: &Object) -> SchemaResult<Json> {
        let Some(logical) = object.get("logicalType").and_then(Json::as_str) else {
            return Ok(if out["type"] == "fixed" { out } else { out["type"].take() });
        };
        out["logicalType"] = logical.into();
        if logical == "decimal" {
            let (precision, scale) = (object.get("precision").and_then(Json::as_u64), object.get("scale"));
            let places = precision
                .zip(scale.map_or(Some(0), Json::as_u64))
                .map(|(precision, scale)| Places { precision: precision as usize, scale: scale as usize });
            let has_room = |places: &Places| match out["size"].as_u64() {
                Some(size) => places.fit_in(size as usize),
                None => out["type"] == "bytes",
            };
            match places.filter(|places| places.precision >= places.scale.max(1)).filter(has_room) {
                Some(places) => (out["precision"], out["scale"]) = (places.precision.into(), places.scale.into()),
                // Without a precision, the library reads it as the type underneath.
                None => self.refuse_if_strict(
                    "a decimal needs a `precision` no less than its `scale`, and bytes or a fixed with room for it",
                )?,
            }
        }
        Ok(out)
    }

    fn named(&mut self, kind: &str, object: &Object, enclosing: &str, depth: usize) -> SchemaResult<Json> {
        let namespace = object.get("namespace").and_then(Json::as_str).unwrap_or(enclosing);
        let full = qualified(self.name(self.required(object, "name")?)?, namespace);
        self.name(&full.as_str().into())?;
        full.split('.').try_for_each(|word| self.check_spelling(word))?;
        if PRIMITIVES.contains(&full.as_str()) {
            self.refuse_if_strict(format!("a type cannot be named {full}"))?;
        }
        let (legal, namespace) = (legal_name(&full), full.rsplit_once('.').map_or("", |(namespace, _)| namespace));
        let aliases = self.aliases(object)?.iter().map(|alias| qualified(alias, namespace)).collect();
        let name = Name { full: full.as_str().into(), aliases };
        let earlier = self.notes.get(&legal).map(|notes| notes.rigour);
        if earlier == Some(Rigour::Strict) {
            return Err(self.error(format!("the type {full} is defined twice")));
        }
        let notes = Notes { name, members: Vec::new(), default: None, rigour: self.rigour, outline: Json::Null };
        self.notes.entry(legal.clone()).or_insert(notes);

        let (mut out, mut members, mut default) = (json!({"type": kind, "name": absolute(&legal)}), Vec::new(), None);
        match kind {
            "record" => (out["fields"], members) = self.fields(object, namespace, depth)?,
            "enum" => {
                (members, default) = self.symbols(&full, object)?;
                out["symbols"] = members.iter().map(|symbol| legal_word(&symbol.name)).collect();
            }
            _ => {
                let size = self.required(object, "size")?.as_u64();
                out["size"] = size.ok_or_else(|| self.error("`size` must be a whole number"))?.into();
                out = self.with_logical_type(out, object)?;
            }
        }

        let notes = self.notes.get_mut(&legal).expect("it was found or added above");
        if earlier.is_none() {
            (notes.outline, notes.members, notes.default) = (outline(&out), members, default);
            return Ok(out);
        }
        let same_defaults = notes.members == members && notes.default == default;
        if notes.outline != outline(&out) || (self.rigour == Rigour::Strict && !same_defaults) {
            return Err(self.error(format!("the type {full} is defined twice, in different ways")));
        }
        Ok(absolute(&legal).into())
    }

    fn fields(&mut self, record: &Object, namespace: &str, depth: usize) -> SchemaResult<(Json, Vec<MemberNotes>)> {
        let (mut out, mut members, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
        for json in self.list(record, "fields")? {
            let object = json.as_object().ok_or_else(|| self.error("each of `fields` must be an object"))?;
            let name = self.name(self.required(object, "name")?)?;
            self.path.push(name.into());
            self.check_spelling(name)?;
            if !seen.insert(name) {
                return Err(self.error("the record has it twice"));
            }
            let order = object.get("order").map(|order| order.as_str().map(str::to_lowercase));
            if order.is_some_and(|order| !matches!(order.as_deref(), Some("ascending" | "descending" | "ignore"))) {
                self.refuse_if_strict("`order` must be ascending, descending or ignore")?;
            }
            out.push(field(legal_word(name), self.any_type(self.required(object, "type")?, namespace, depth)?));
            let (aliases, default) = (self.aliases(object)?, object.get("default").cloned());
            members.push(MemberNotes { name: name.into(), aliases, default });
            self.path.pop();
        }
        Ok((Json::Array(out), members))
    }

    /// An enum's symbols and its default.
    fn symbols(&mut self, name: &str, object: &Object) -> SchemaResult<(Vec<MemberNotes>, Option<Arc<str>>)> {
        let (mut members, mut seen) = (Vec::new(), HashSet::new());
        for symbol in self.list(object, "symbols")? {
            self.count_part()?;
            let symbol = self.name(symbol)?;
            self.check_spelling(symbol)?;
            if !seen.insert(symbol) {
                return Err(self.error(format!("the enum {name} has {symbol} twice")));
            }
            members.push(MemberNotes { name: symbol.into(), aliases: Vec::new(), default: None });
        }
        let default = object.get("default").and_then(Json::as_str).filter(|default| seen.contains(default));
        if default.is_none() && object.contains_key("default") {
            self.refuse_if_strict(format!("the default of the enum {name} is not one of its symbols"))?;
        }
        Ok((members, default.map(Arc::from)))
    }

    fn aliases(&mut self, object: &Object) -> SchemaResult<Vec<String>> {
        let Some(aliases) = object.get("aliases") else { return Ok(Vec::new()) };
        if !aliases.as_array().is_some_and(|aliases| aliases.iter().all(Json::is_string)) {
            self.refuse_if_strict("`aliases` must be a list of names")?;
        }
        let names = aliases.as_array().into_iter().flatten().filter_map(Json::as_str);
        names.map(|alias| self.count_part().map(|()| alias.to_owned())).collect()
    }
}

fn field(name: String, of: Json) -> Json {
    Json::Object([("name".to_owned(), name.into()), ("type".to_owned(), of)].into_iter().collect())
}

fn outline(definition: &Json) -> Json {
    fn inner(json: &Json) -> Json {
        match json {
            // Unlike a field, a definition has a dot in its name.
            Json::Object(_) if json["name"].as_str().is_some_and(|name| name.contains('.')) => json["name"].clone(),
            _ => outline(json),
        }
    }
    match definition {
        Json::Object(object) => Json::Object(object.iter().map(|(key, json)| (key.clone(), inner(json))).collect()),
        Json::Array(items) => items.iter().map(inner).collect(),
        other => other.clone(),
    }
}
