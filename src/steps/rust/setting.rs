//! A step's `with`, to the user's type. That type decides what a single value is, since a variable may bring in a
//! password that looks like a number.

use serde::de::value::{Error, MapAccessDeserializer, MapDeserializer, SeqDeserializer};
use serde::de::{DeserializeOwned, Deserializer, Error as _, IntoDeserializer, Visitor};
use serde_json::Value;

use super::misfit;

pub enum Setting {
    Null,
    Text { text: String, is_quoted: bool },
    List(Vec<Setting>),
    Map(Vec<(Setting, Setting)>),
}

impl Setting {
    pub fn read<T: DeserializeOwned>(&self) -> Result<T, String> {
        serde_path_to_error::deserialize(self).map_err(|error| {
            let message = error.inner().to_string();
            // A type's own message may quote a secret.
            misfit::at(error.path(), misfit::without_data(&message).unwrap_or("the step's type does not take it"))
                .to_string()
        })
    }

    /// It is a number or a bool if JSON would spell one so, even in quotes.
    fn scalar<'de, V: Visitor<'de>>(&self, visitor: V) -> Result<V::Value, Error> {
        let Setting::Text { text, .. } = self else { return self.deserialize_any(visitor) };
        match serde_json::from_str(&text.to_ascii_lowercase()) {
            Ok(scalar @ (Value::Bool(_) | Value::Number(_))) => scalar.deserialize_any(visitor).map_err(Error::custom),
            _ => visitor.visit_str(text),
        }
    }

    fn text<'de, V: Visitor<'de>>(&self, visitor: V) -> Result<V::Value, Error> {
        if let Setting::Text { text, .. } = self { visitor.visit_str(text) } else { self.deserialize_any(visitor) }
    }
}

macro_rules! read_as {
    ($way:ident: $($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            self.$way(visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for &Setting {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self {
            Setting::Null => visitor.visit_unit(),
            Setting::Text { text, is_quoted: true } => visitor.visit_str(text),
            Setting::Text { .. } => self.scalar(visitor),
            Setting::List(items) => SeqDeserializer::new(items.iter()).deserialize_any(visitor),
            Setting::Map(entries) => visitor.visit_map(fields(entries)),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if let Setting::Null = self { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if let Setting::Null = self { visitor.visit_map(fields(&[])) } else { self.deserialize_any(visitor) }
    }

    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Error> {
        self.deserialize_map(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Error> {
        match self {
            Setting::Text { text, .. } => visitor.visit_enum(text.as_str().into_deserializer()),
            Setting::Map(entries) if entries.len() == 1 => {
                visitor.visit_enum(MapAccessDeserializer::new(fields(entries)))
            }
            _ => self.deserialize_any(visitor),
        }
    }

    /// Unknown keys are errors here as in the rest of the file.
    fn deserialize_ignored_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
        Err(Error::unknown_field("", &[]))
    }

    read_as!(text: deserialize_str deserialize_string deserialize_char deserialize_identifier);
    read_as!(scalar: deserialize_bool deserialize_f32 deserialize_f64);
    read_as!(scalar: deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_i128);
    read_as!(scalar: deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128);

    serde::forward_to_deserialize_any!(bytes byte_buf unit unit_struct seq tuple tuple_struct);
}

impl IntoDeserializer<'_, Error> for &Setting {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

fn fields<'de>(
    entries: &[(Setting, Setting)],
) -> MapDeserializer<'de, impl Iterator<Item = (&Setting, &Setting)>, Error> {
    MapDeserializer::new(entries.iter().map(|(key, value)| (key, value)))
}
