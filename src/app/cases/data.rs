//! A JSON value that keeps the digits of its numbers, as a case writes it or a record holds it.

use std::borrow::Cow;
use std::fmt;

use bumpalo::Bump;
use saphyr_parser::ScalarStyle;

use crate::base::value::Value;
use crate::format::json;
use crate::format::shown::Shown;
use crate::plan::read::YamlReader;
use crate::plan::read::yaml::{Node, NodeContent};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Data {
    #[default]
    Null,
    /// A number or a bool, as JSON spells it.
    Bare(String),
    Text(String),
    List(Vec<Data>),
    Map(Vec<(String, Data)>),
}

impl Data {
    pub fn text(text: impl Into<String>) -> Data {
        Data::Text(text.into())
    }

    pub fn number(number: impl Into<i64>) -> Data {
        Data::Bare(number.into().to_string())
    }

    /// A name that repeats has a list of its values.
    pub fn of_headers(headers: impl Iterator<Item = (impl AsRef<[u8]>, Option<impl AsRef<[u8]>>)>) -> Data {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let mut fields = Vec::<(String, Data)>::new();
        for (name, value) in headers {
            let (name, value) = (text(name.as_ref()), value.map_or(Data::Null, |it| Data::Text(text(it.as_ref()))));
            match fields.iter_mut().find(|(own, _)| *own == name) {
                Some((_, Data::List(values))) => values.push(value),
                Some((_, first)) => *first = Data::List(vec![first.clone(), value]),
                None => fields.push((name, value)),
            }
        }
        Data::Map(fields)
    }

    /// An unquoted value is a number only if JSON would spell it so: `007` and `1_000` are text.
    pub(super) fn read(reader: &mut YamlReader<'_>, node: &Node) -> Data {
        match &node.kind {
            _ if node.is_blank() => {
                reader.note(node, "the value is missing", "write it after the colon, or write `null`");
                Data::Null
            }
            NodeContent::Scalar(text, ScalarStyle::Plain) => match text.as_str() {
                "~" | "null" | "Null" | "NULL" => Data::Null,
                "true" | "True" | "TRUE" | "false" | "False" | "FALSE" => Data::Bare(text.to_lowercase()),
                _ => Data::parse(text.as_bytes()).unwrap_or_else(|| Data::text(text)),
            },
            NodeContent::Scalar(text, _) => Data::text(text),
            NodeContent::List(items) => Data::List(items.iter().map(|item| Data::read(reader, item)).collect()),
            NodeContent::Mapping(entries) => Data::Map(
                entries.iter().map(|(name, value)| (name.key().to_owned(), Data::read(reader, value))).collect(),
            ),
            NodeContent::Broken => Data::Null,
        }
    }

    /// Returns `None` if it is not JSON.
    pub fn parse(bytes: &[u8]) -> Option<Data> {
        json::decode(bytes, &Bump::new()).ok().map(Data::of_json)
    }

    pub fn of_shown(shown: &Shown) -> Data {
        shown.json.as_ref().and_then(|json| Data::parse(json.get().as_bytes())).unwrap_or_default()
    }

    fn of_json(value: Value<'_>) -> Data {
        match value {
            Value::Null => Data::Null,
            Value::String(text) => Data::text(text),
            Value::List(list) => Data::List(list.items.iter().copied().map(Data::of_json).collect()),
            Value::Map(map) => {
                let name = |key| Data::of_json(key).spelling().into_owned();
                Data::Map(map.entries().iter().map(|entry| (name(entry.key), Data::of_json(entry.value))).collect())
            }
            bare => {
                let mut text = Vec::new();
                json::encode(bare, &mut text).expect("it came from JSON");
                Data::Bare(String::from_utf8_lossy(&text).into_owned())
            }
        }
    }

    /// Spells it as a text topic or a header would hold it.
    pub fn spelling(&self) -> Cow<'_, str> {
        if let Data::Text(text) = self { text.into() } else { self.to_string().into() }
    }

    /// Puts its fields in the order of their names, so that their own order does not count.
    #[must_use]
    pub fn sorted(&self) -> Data {
        match self {
            Data::List(items) => Data::List(items.iter().map(Data::sorted).collect()),
            Data::Map(fields) => {
                let mut fields: Vec<_> = fields.iter().map(|(name, value)| (name.clone(), value.sorted())).collect();
                fields.sort_by(|(one, _), (other, _)| one.cmp(other));
                Data::Map(fields)
            }
            scalar => scalar.clone(),
        }
    }
}

/// Writes it as JSON on one line.
impl fmt::Display for Data {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let quoted = |text: &str| serde_json::Value::from(text);
        match self {
            Data::Null => f.write_str("null"),
            Data::Bare(text) => f.write_str(text),
            Data::Text(text) => write!(f, "{}", quoted(text)),
            Data::List(items) => write!(f, "[{}]", Vec::from_iter(items.iter().map(Data::to_string)).join(",")),
            Data::Map(fields) => {
                let fields = fields.iter().map(|(name, value)| format!("{}:{value}", quoted(name)));
                write!(f, "{{{}}}", Vec::from_iter(fields).join(","))
            }
        }
    }
}
