//! Encodes each field's default once. The encoder copies those bytes, and the decoder reads them.

use std::collections::HashMap;

use bumpalo::Bump;
use serde_json::Value as Json;

use super::prepare::Rigour;
use super::schema::{AvroKind, FieldDefault, Type, TypeId};
use super::{decimal, wire};
use crate::base::limits;
use crate::format::digits::Digits;
use crate::format::schema::{SchemaError, SchemaResult};

/// A default as the schema states it.
pub struct Stated<'j> {
    pub record: TypeId,
    pub position: usize,
    pub json: &'j Json,
    pub rigour: Rigour,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum DefaultFault {
    Mismatch,
    TooLarge,
}

pub fn fill_in(types: &mut [Type], stated: &[Stated<'_>]) -> SchemaResult {
    let by_field = stated.iter().map(|default| ((default.record, default.position), default.json)).collect();
    // The whole schema shares one allowance, since a few lines of defaults can double each other.
    let mut work_left = limits::ELEMENTS;
    for &Stated { record, position, json, rigour } in stated {
        let Type { kind: AvroKind::Record(owner), name: Some(name) } = &types[record] else { continue };
        let field = &owner.fields[position];
        if rigour == Rigour::Strict && is_decimal_in_digits(types, field.of, json) {
            return Err(SchemaError(format!(
                r#"field {} of {}: a decimal's default spells bytes, not digits; zero is "\u0000""#,
                field.name, name.full
            )));
        }
        let mut writer =
            DefaultWriter { types, by_field: &by_field, out: Vec::new(), elements: 0, work_left: &mut work_left };
        let default = match writer.value(field.of, json, 0) {
            Ok(()) => FieldDefault::Encoded { elements: writer.elements, bytes: writer.out.into() },
            Err(DefaultFault::Mismatch) => FieldDefault::Wrong("its default does not fit its type"),
            Err(DefaultFault::TooLarge) => FieldDefault::Wrong("its default is too large, or contains itself"),
        };
        if let (FieldDefault::Wrong(cause), Rigour::Strict) = (&default, rigour) {
            return Err(SchemaError(format!("field {} of {}: {cause} ({})", field.name, name.full, types[field.of])));
        }
        if let AvroKind::Record(owner) = &mut types[record].kind {
            owner.fields[position].default = default;
        }
    }
    Ok(())
}

/// Registries accept "0.00", which then means 8083333.60.
fn is_decimal_in_digits(types: &[Type], id: TypeId, default: &Json) -> bool {
    match &types[id].kind {
        AvroKind::Decimal(..) => default.as_str().and_then(Digits::parse).is_some(),
        AvroKind::Union(union) => {
            union.sole.is_some_and(|sole| is_decimal_in_digits(types, union.branches[sole], default))
        }
        _ => false,
    }
}

struct DefaultWriter<'w> {
    types: &'w [Type],
    by_field: &'w HashMap<(TypeId, usize), &'w Json>,
    out: Vec<u8>,
    elements: usize,
    work_left: &'w mut usize,
}

fn fitting<T>(found: Option<T>) -> Result<T, DefaultFault> {
    found.ok_or(DefaultFault::Mismatch)
}

impl DefaultWriter<'_> {
    fn charge(&mut self, bytes: usize) -> Result<(), DefaultFault> {
        *self.work_left = self.work_left.checked_sub(1 + bytes / 16).ok_or(DefaultFault::TooLarge)?;
        Ok(())
    }

    fn child(&mut self, id: TypeId, json: &Json, depth: usize) -> Result<(), DefaultFault> {
        self.elements += 1;
        if depth >= limits::NESTING { Err(DefaultFault::TooLarge) } else { self.value(id, json, depth + 1) }
    }

    fn value(&mut self, id: TypeId, json: &Json, depth: usize) -> Result<(), DefaultFault> {
        self.charge(json.as_str().map_or(0, str::len))?;
        match (&self.types[id].kind, json) {
            (AvroKind::Array(of), Json::Array(items)) => {
                wire::put_count(&mut self.out, items.len());
                items.iter().try_for_each(|item| self.child(*of, item, depth))?;
                self.out.extend((!items.is_empty()).then_some(0));
            }
            (AvroKind::Map(of), Json::Object(entries)) => {
                wire::put_count(&mut self.out, entries.len());
                for (key, value) in entries {
                    self.charge(key.len())?;
                    wire::put_bytes(&mut self.out, key.as_bytes());
                    self.child(*of, value, depth)?;
                }
                self.out.extend((!entries.is_empty()).then_some(0));
            }
            (AvroKind::Record(record), Json::Object(entries)) => {
                for (position, field) in record.fields.iter().enumerate() {
                    let value = entries.get(&*field.name).or_else(|| self.by_field.get(&(id, position)).copied());
                    self.child(field.of, fitting(value)?, depth)?;
                }
            }
            (AvroKind::Union(union), _) => {
                let (start, elements) = (self.out.len(), self.elements);
                for (index, &branch) in union.branches.iter().enumerate() {
                    wire::put_count(&mut self.out, index);
                    match self.value(branch, json, depth) {
                        Err(DefaultFault::Mismatch) => self.out.truncate(start),
                        settled => return settled,
                    }
                    self.elements = elements;
                }
                return Err(DefaultFault::Mismatch);
            }
            (kind, _) => fitting(scalar(kind, json, &mut self.out))?,
        }
        Ok(())
    }
}

fn scalar(kind: &AvroKind, json: &Json, out: &mut Vec<u8>) -> Option<()> {
    let int = || json.as_i64().filter(|&number| i32::try_from(number).is_ok());
    let real = || match json.as_str() {
        Some(word @ ("NaN" | "Infinity" | "-Infinity")) => word.parse().ok(),
        _ => json.as_f64(),
    };
    match kind {
        AvroKind::Null => json.as_null()?,
        AvroKind::Boolean => out.push(json.as_bool()?.into()),
        AvroKind::Int => wire::put_long(out, int()?),
        AvroKind::Temporal(temporal) if temporal.is_int() => wire::put_long(out, int()?),
        AvroKind::Long | AvroKind::Temporal(_) => wire::put_long(out, json.as_i64()?),
        AvroKind::Float => out.extend((real()? as f32).to_le_bytes()),
        AvroKind::Double => out.extend(real()?.to_le_bytes()),
        AvroKind::String => wire::put_bytes(out, json.as_str()?.as_bytes()),
        AvroKind::Enum(symbols) => wire::put_count(out, *symbols.positions.get(json.as_str()?)?),
        _ => {
            let size = kind.size()?;
            // Each character stands for one byte.
            let bytes: Vec<u8> = json.as_str()?.chars().map(|letter| letter.try_into().ok()).collect::<Option<_>>()?;
            match *kind {
                AvroKind::Decimal(_, places) => {
                    let arena = Bump::new();
                    let unscaled = decimal::read(&bytes, 0, &arena).ok()?;
                    (unscaled.trim_start_matches('-').len() <= places.precision).then_some(())?;
                }
                AvroKind::BigDecimal => _ = decimal::read_big(&bytes, &Bump::new()).ok()?,
                _ => {}
            }
            wire::put_sized(out, size, &bytes).ok()?;
        }
    }
    Some(())
}
