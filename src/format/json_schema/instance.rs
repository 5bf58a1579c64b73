//! Shows decoded JSON to the validator without a copy, and charges for every look at it.

use std::borrow::Cow;
use std::collections::HashSet;
use std::slice;

use bumpalo::Bump;
use jsonschema::JsonType;
use jsonschema::json::{Array, Json, JsonNumber, Node, NodeIdentity, Object};

use super::budget::{spend, spend_on};
use super::digits::ExactNumber;
use crate::base::value::{Entry, Map, Value};
use crate::format::json;

/// The validator keeps about this many bytes for one error, apart from its path.
const ERROR_UNITS: usize = 400;
/// Work that allocates costs this much.
const COPY_UNITS: usize = 8;

#[derive(Debug)]
pub struct BorrowedJson;

impl Json for BorrowedJson {
    type Node<'a> = JsonInstance<'a>;
    type PreparedKey = String;
    type StringBuffer = ();

    fn prepare_key(key: &str) -> String {
        key.to_owned()
    }

    fn with_string_node<T>((): &mut (), string: &str, look: impl FnOnce(JsonInstance<'_>) -> T) -> T {
        look(JsonInstance::root(&Value::String(string)))
    }
}

/// A part of a value from the JSON decoder.
pub type JsonInstance<'a> = AtPath<&'a Value<'a>>;

#[derive(Clone, Copy)]
pub struct AtPath<T> {
    pub part: T,
    /// The length of the path to it, which every error here holds a copy of.
    path_bytes: usize,
}

impl<T> AtPath<T> {
    fn with<U>(&self, part: U) -> AtPath<U> {
        AtPath { part, path_bytes: self.path_bytes }
    }

    fn child<'a>(&self, part: &'a Value<'a>, name: &str) -> JsonInstance<'a> {
        AtPath { part, path_bytes: self.path_bytes + name.len() + 8 }
    }
}

impl<'a> JsonInstance<'a> {
    pub fn root(part: &'a Value<'a>) -> Self {
        AtPath { part, path_bytes: 0 }
    }

    fn look(&self) -> Value<'a> {
        spend(1);
        *self.part
    }
}

impl<'a> Node<'a, BorrowedJson> for JsonInstance<'a> {
    type Object = AtPath<&'a Map<'a>>;
    type Array = AtPath<&'a [Value<'a>]>;
    type Number = Number<'a>;

    fn as_object(&self) -> Option<Self::Object> {
        if let Value::Map(map) = self.look() { Some(self.with(map)) } else { None }
    }

    fn as_array(&self) -> Option<Self::Array> {
        if let Value::List(list) = self.look() { Some(self.with(list.items)) } else { None }
    }

    fn as_string(&self) -> Option<Cow<'a, str>> {
        let Value::String(text) = self.look() else { return None };
        Some(Cow::Borrowed(if spend_on(text) { text } else { "" }))
    }

    fn as_number(&self) -> Option<Number<'a>> {
        Number::of(self.look())
    }

    fn as_boolean(&self) -> Option<bool> {
        if let Value::Bool(flag) = self.look() { Some(flag) } else { None }
    }

    fn is_null(&self) -> bool {
        matches!(self.look(), Value::Null)
    }

    fn json_type(&self) -> JsonType {
        match self.look() {
            Value::Null => JsonType::Null,
            Value::Bool(_) => JsonType::Boolean,
            Value::String(_) => JsonType::String,
            Value::List(_) => JsonType::Array,
            Value::Map(_) => JsonType::Object,
            _ => JsonType::Number,
        }
    }

    fn equals_value(&self, expected: &serde_json::Value) -> bool {
        fingerprint_of_constant(expected).is_some_and(|expected| expected == fingerprint(*self.part))
    }

    /// Only errors ask for this, and they must not hold a record's contents.
    fn to_value(&self) -> Cow<'a, serde_json::Value> {
        spend(ERROR_UNITS + self.path_bytes);
        Cow::Owned(serde_json::Value::Null)
    }

    fn identity(&self) -> Option<NodeIdentity> {
        Some(NodeIdentity::new(std::ptr::from_ref(self.part).addr()))
    }
}

impl<'a> Object<'a, BorrowedJson> for AtPath<&'a Map<'a>> {
    type Node = JsonInstance<'a>;
    type MemberName = &'a str;
    type MembersIter = AtPath<slice::Iter<'a, Entry<'a>>>;

    fn len(&self) -> usize {
        self.part.entries().len()
    }

    fn get(&self, key: &String) -> Option<JsonInstance<'a>> {
        self.part.field_ref(key).filter(|_| spend(1)).map(|value| self.child(value, key))
    }

    fn members(&self) -> Self::MembersIter {
        self.with(self.part.entries().iter())
    }
}

impl<'a> Iterator for AtPath<slice::Iter<'a, Entry<'a>>> {
    type Item = (&'a str, JsonInstance<'a>);

    fn next(&mut self) -> Option<Self::Item> {
        let Entry { key: Value::String(name), value, .. } = self.part.next()? else { return None };
        // An error may keep a copy of each name.
        spend(4 + name.len() / 2).then(|| (*name, self.child(value, name)))
    }
}

impl<'a> Array<'a, BorrowedJson> for AtPath<&'a [Value<'a>]> {
    type Node = JsonInstance<'a>;
    type ElementsIter = AtPath<slice::Iter<'a, Value<'a>>>;

    fn len(&self) -> usize {
        self.part.len()
    }

    fn elements(&self) -> Self::ElementsIter {
        self.with(self.part.iter())
    }

    fn is_unique(&self) -> bool {
        let mut seen = HashSet::new();
        self.elements().all(|item| seen.insert(fingerprint(*item.part)))
    }
}

impl<'a> Iterator for AtPath<slice::Iter<'a, Value<'a>>> {
    type Item = JsonInstance<'a>;

    fn next(&mut self) -> Option<JsonInstance<'a>> {
        self.part.next().filter(|_| spend(1)).map(|item| self.child(item, ""))
    }
}

#[derive(Clone, Copy)]
pub enum Number<'a> {
    Whole(i128),
    Written(&'a str),
}

impl<'a> Number<'a> {
    pub fn of(value: Value<'a>) -> Option<Self> {
        match value {
            Value::Int(number) => Some(Number::Whole(number.into())),
            Value::UInt(number) => Some(Number::Whole(number.into())),
            Value::Number(digits) => Some(Number::Written(digits)),
            _ => None,
        }
    }

    pub fn digits(self) -> ExactNumber {
        ExactNumber::parse(&self.as_str())
    }
}

impl JsonNumber for Number<'_> {
    fn as_u64(&self) -> Option<u64> {
        if let Number::Whole(number) = *self { number.try_into().ok() } else { None }
    }

    fn as_i64(&self) -> Option<i64> {
        if let Number::Whole(number) = *self { number.try_into().ok() } else { None }
    }

    fn as_f64(&self) -> Option<f64> {
        self.as_str().parse().ok().filter(|number: &f64| number.is_finite())
    }

    fn as_str(&self) -> Cow<'_, str> {
        match *self {
            Number::Whole(number) => Cow::Owned(number.to_string()),
            Number::Written(digits) => Cow::Borrowed(if spend(digits.len()) { digits } else { "0" }),
        }
    }

    fn to_number(&self) -> Cow<'_, serde_json::Number> {
        Cow::Owned(self.as_str().parse().unwrap_or(0.into()))
    }

    fn is_integer(&self) -> bool {
        matches!(self, Number::Whole(_)) || self.digits().is_integer()
    }
}

/// Bytes that are equal just when the values are, as JSON Schema counts it: `1.0` is `1`, and the
/// order of fields does not matter.
pub fn fingerprint(value: Value<'_>) -> Vec<u8> {
    let mut bytes = Vec::new();
    write_fingerprint(value, &mut bytes);
    bytes
}

pub fn fingerprint_of_constant(constant: &serde_json::Value) -> Option<Vec<u8>> {
    Some(fingerprint(json::decode(constant.to_string().as_bytes(), &Bump::new()).ok()?))
}

fn write_fingerprint(value: Value<'_>, out: &mut Vec<u8>) {
    let mut sized = |tag: u8, size: usize, bytes: &[u8]| {
        out.push(tag);
        out.extend((size as u32).to_le_bytes());
        out.extend_from_slice(bytes);
    };
    match value {
        _ if !spend(COPY_UNITS) => {}
        Value::Bool(flag) => sized(b'b', flag.into(), &[]),
        Value::String(text) if spend_on(text) => sized(b's', text.len(), text.as_bytes()),
        Value::List(list) if spend(list.items.len()) => {
            sized(b'[', list.items.len(), &[]);
            list.items.iter().for_each(|&item| write_fingerprint(item, out));
        }
        Value::Map(map) if spend(map.entries().len()) => {
            sized(b'{', map.entries().len(), &[]);
            let mut entries: Vec<_> = map.entries().iter().collect();
            entries.sort_unstable_by_key(|entry| if let Value::String(name) = entry.key { name } else { "" });
            for entry in entries {
                write_fingerprint(entry.key, out);
                write_fingerprint(entry.value, out);
            }
        }
        _ => match Number::of(value).map(Number::digits) {
            Some(ExactNumber { sign, exponent, digits }) => {
                sized(if sign < 0 { b'-' } else { b'+' }, digits.len(), &digits);
                out.extend(exponent.to_le_bytes());
            }
            None => out.push(b'n'),
        },
    }
}
