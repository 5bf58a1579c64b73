//! A schema's messages and enums, laid out for the record path.

use std::collections::{BTreeMap, HashMap};

use prost::encoding::WireType;
use prost_reflect::{EnumDescriptor, FieldDescriptor, FileDescriptor, Kind, MessageDescriptor};

use super::scalar::{self, Scalar};
use super::well_known::WellKnown;
use crate::base::value::{Typed, Value};
use crate::format::schema::{SchemaError, SchemaResult};
use crate::format::{FormatError, FormatResult};

#[derive(Debug)]
pub struct Types {
    pub messages: Vec<ProtoMessage>,
    pub enums: Vec<ProtoEnum>,
    first_identity: u64,
    /// The places of messages, by their full names.
    by_name: BTreeMap<String, usize>,
}

#[derive(Debug, PartialEq)]
pub struct ProtoMessage {
    pub name: String,
    /// They are sorted by number.
    pub fields: Vec<ProtoField>,
    /// Places in `fields`, by `.proto` name and by JSON name.
    pub by_name: BTreeMap<String, usize>,
    /// The places of the fields that show a default when they are left out.
    pub defaulted: Vec<usize>,
    pub required: Vec<usize>,
    pub oneofs: Vec<String>,
    pub well_known: Option<WellKnown>,
}

#[derive(Debug, PartialEq)]
pub struct ProtoField {
    pub name: String,
    pub number: u32,
    pub kind: ProtoKind,
    pub label: FieldLabel,
    /// A place in its message's `oneofs`.
    pub oneof: Option<usize>,
    /// A proto2 `default`. It is never filled in, but it tells two schemas apart.
    declared_default: Option<String>,
}

/// Each number is a place in [`Types`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ProtoKind {
    Scalar(Scalar),
    Enum(usize),
    Message(usize),
    Group(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FieldLabel {
    /// Unset and the default are one and the same.
    Implicit,
    Optional,
    Required,
    Repeated,
    Packed,
    /// It holds the type of the keys. The field's kind is that of the values.
    Map(Scalar),
}

#[derive(Debug, PartialEq)]
pub struct ProtoEnum {
    pub name: String,
    /// A number with aliases has the first of its names.
    pub names: BTreeMap<i32, String>,
    pub numbers: BTreeMap<String, i32>,
}

impl Types {
    /// Holds `own` first and in order, then every type that they use.
    pub fn new(file: &FileDescriptor, own: Vec<MessageDescriptor>) -> SchemaResult<Types> {
        let mut found = TypeQueue::default();
        for message in &own {
            found.message(message.clone());
        }
        let mut own_enums: Vec<_> = file.enums().chain(own.iter().flat_map(MessageDescriptor::child_enums)).collect();
        own_enums.sort_by(|a, b| a.full_name().cmp(b.full_name()));
        for definition in &own_enums {
            found.enumeration(definition);
        }
        let mut messages = Vec::new();
        while let Some(next) = found.messages.get(messages.len()).cloned() {
            messages.push(ProtoMessage::new(&next, &mut found)?);
        }
        let by_name = messages.iter().map(|message| message.name.clone()).zip(0..).collect();
        Ok(Types { first_identity: Typed::new_identities(messages.len()), by_name, messages, enums: found.enums })
    }

    /// The place of the message that an `Any` with this `type_url` holds. Those that stand for plain values have none.
    pub fn held_by(&self, any: &ProtoMessage, url: Value<'_>) -> Option<usize> {
        let (true, Value::String(url)) = (any.is_any(), url) else { return None };
        self.by_name.get(url.rsplit('/').next()?).copied().filter(|&at| self.messages[at].well_known.is_none())
    }

    pub fn identity(&self, message: usize) -> u64 {
        self.first_identity + message as u64
    }
}

impl ProtoMessage {
    fn new(message: &MessageDescriptor, found: &mut TypeQueue) -> SchemaResult<ProtoMessage> {
        let mut described: Vec<_> = message.fields().collect();
        described.sort_by_key(FieldDescriptor::number);
        let mut oneofs = Vec::new();
        let fields: Vec<_> =
            described.iter().map(|field| ProtoField::new(field, &mut oneofs, found)).collect::<Result<_, _>>()?;
        let places =
            |wanted: fn(FieldLabel) -> bool| (0..fields.len()).filter(|&at| wanted(fields[at].label)).collect();
        // Where one field's JSON name is another's own name, the latter wins.
        let json_names = described.iter().map(|field| field.json_name().to_owned()).zip(0..);
        let mut by_name: BTreeMap<_, _> = json_names.collect();
        by_name.extend(fields.iter().map(|field| field.name.clone()).zip(0..));
        Ok(ProtoMessage {
            name: message.full_name().to_owned(),
            by_name,
            defaulted: places(|label| !matches!(label, FieldLabel::Optional | FieldLabel::Required)),
            required: places(|label| label == FieldLabel::Required),
            fields,
            oneofs,
            well_known: WellKnown::of(message),
        })
    }

    /// Checks the rules between fields, given the places of those that are set, in order.
    pub fn check_set_fields(&self, set: impl Iterator<Item = usize>) -> FormatResult {
        let mut required = self.required.iter().peekable();
        let mut chosen: Vec<(usize, usize)> = Vec::new();
        for at in set {
            required.next_if(|&&next| next == at);
            let Some(oneof) = self.fields[at].oneof else { continue };
            match chosen.iter().find(|&&(taken, _)| taken == oneof) {
                Some(&(_, other)) if other != at => {
                    let (other, oneof) = (&self.fields[other].name, &self.oneofs[oneof]);
                    let error = FormatError::new(format!("`{other}` is set too, and oneof `{oneof}` holds only one"));
                    return Err(self.fields[at].blame(error));
                }
                Some(_) => {}
                None => chosen.push((oneof, at)),
            }
        }
        required.next().map_or(Ok(()), |&at| Err(self.fields[at].blame(FormatError::new("it is required but not set"))))
    }

    pub fn is_any(&self) -> bool {
        self.name == "google.protobuf.Any"
    }

    pub fn place_of(&self, number: u32) -> Option<usize> {
        self.fields.binary_search_by_key(&number, |field| field.number).ok()
    }
}

impl ProtoField {
    /// Adds this field to an error's path.
    pub fn blame(&self, error: FormatError) -> FormatError {
        error.at_key(Value::String(&self.name))
    }

    fn new(field: &FieldDescriptor, oneofs: &mut Vec<String>, found: &mut TypeQueue) -> SchemaResult<ProtoField> {
        let invalid = |what: &str| SchemaError(format!("field `{}` {what}", field.full_name()));
        if !(1..1 << 29).contains(&field.number()) {
            return Err(invalid("has a number out of range"));
        }
        let can_be_a_key = |key| !matches!(key, Scalar::Double | Scalar::Float | Scalar::Bytes);
        let (label, kind) = match field.kind().as_message().filter(|_| field.is_map()) {
            Some(entry) => match (entry.get_field(1).map(|key| found.kind(&key)), entry.get_field(2)) {
                (Some(ProtoKind::Scalar(key)), Some(value)) if can_be_a_key(key) => {
                    (FieldLabel::Map(key), found.kind(&value))
                }
                _ => return Err(invalid("is a map without a valid key and value")),
            },
            None if is_packed(field) && found.kind(field).can_be_packed() => (FieldLabel::Packed, found.kind(field)),
            None if field.is_list() => (FieldLabel::Repeated, found.kind(field)),
            None if field.is_required() => (FieldLabel::Required, found.kind(field)),
            None if field.supports_presence() => (FieldLabel::Optional, found.kind(field)),
            None => (FieldLabel::Implicit, found.kind(field)),
        };
        let declared = field.field_descriptor_proto();
        let oneof = field.containing_oneof().filter(|_| !declared.proto3_optional()).map(|oneof| {
            oneofs.iter().position(|name| name == oneof.name()).unwrap_or_else(|| {
                oneofs.push(oneof.name().to_owned());
                oneofs.len() - 1
            })
        });
        let declared_default = declared.default_value.as_ref().map(|_| format!("{:?}", field.default_value()));
        Ok(ProtoField { name: field.name().to_owned(), number: field.number(), kind, label, oneof, declared_default })
    }
}

/// The descriptor's own answer misses a `packed` option in source, since it is worked out before options are.
fn is_packed(field: &FieldDescriptor) -> bool {
    let declared = field.field_descriptor_proto().options.as_ref().and_then(|options| options.packed);
    field.is_list() && declared.unwrap_or(field.is_packed())
}

impl ProtoKind {
    pub fn wire_type(self) -> WireType {
        match self {
            ProtoKind::Scalar(of) => scalar::wire_type(of),
            ProtoKind::Enum(_) => WireType::Varint,
            ProtoKind::Message(_) => WireType::LengthDelimited,
            ProtoKind::Group(_) => WireType::StartGroup,
        }
    }

    pub fn can_be_packed(self) -> bool {
        !matches!(self.wire_type(), WireType::LengthDelimited | WireType::StartGroup)
    }
}

/// Gives each type its place when it is first met. It is a queue, since a chain of types can be long.
#[derive(Default)]
struct TypeQueue {
    places: HashMap<String, usize>,
    messages: Vec<MessageDescriptor>,
    enums: Vec<ProtoEnum>,
}

impl TypeQueue {
    fn message(&mut self, message: MessageDescriptor) -> usize {
        *self.places.entry(message.full_name().to_owned()).or_insert_with(|| {
            self.messages.push(message);
            self.messages.len() - 1
        })
    }

    fn enumeration(&mut self, definition: &EnumDescriptor) -> usize {
        *self.places.entry(definition.full_name().to_owned()).or_insert_with(|| {
            let (mut names, mut numbers) = (BTreeMap::new(), BTreeMap::new());
            for value in &definition.enum_descriptor_proto().value {
                names.entry(value.number()).or_insert_with(|| value.name().to_owned());
                numbers.insert(value.name().to_owned(), value.number());
            }
            self.enums.push(ProtoEnum { name: definition.full_name().to_owned(), names, numbers });
            self.enums.len() - 1
        })
    }

    fn kind(&mut self, field: &FieldDescriptor) -> ProtoKind {
        match field.kind() {
            Kind::Message(message) if field.is_group() => ProtoKind::Group(self.message(message)),
            Kind::Message(message) => ProtoKind::Message(self.message(message)),
            Kind::Enum(definition) => ProtoKind::Enum(self.enumeration(&definition)),
            _ => ProtoKind::Scalar(field.field_descriptor_proto().r#type()),
        }
    }
}
