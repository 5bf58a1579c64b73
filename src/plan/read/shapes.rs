//! Follows what is known of a record's fields through the steps, and holds it against the target's schema.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use super::reader::YamlReader;
use super::yaml::Node;
use crate::base::text::closest;
use crate::base::value::shape::{FieldShape, FieldShapes, Shape};
use crate::format::codec::{Codec, Definition, Layout};
use crate::format::schema::UnknownFields;
use crate::plan::{Path, Segment, Template};

/// The latest schema of each subject, where the registry has been asked.
pub type LatestSchemas = BTreeMap<String, Arc<Definition>>;

/// The shape comes from the codec's own schema, or else from its subject's latest.
pub fn of_codec(codec: &Codec, latest: &LatestSchemas) -> Shape {
    if codec.layout.traits().is_scalar {
        return Shape::Scalar;
    }
    let registered =
        || latest.get(&codec.subject_for(None)?).filter(|found| codec.layout == Layout::Framed(found.kind()));
    codec
        .schema
        .as_ref()
        .or_else(registered)
        .map(|schema| schema.parsed.shape(codec.message.as_deref()))
        .unwrap_or_else(|| if codec.layout.traits().has_number_types { Shape::Unknown } else { Shape::json() })
}

pub fn of_template(template: &Template) -> Shape {
    match template {
        Template::Expression(program) => program.shape(),
        Template::Fields(fields) => {
            Shape::built(fields.iter().map(|(name, template)| (name.clone(), of_template(template))))
        }
        Template::Items(items) => {
            let items = Vec::from_iter(items.iter().map(of_template));
            Shape::list_of_texts(items.iter().cloned())
                .unwrap_or_else(|| Shape::List(Arc::new(Shape::made_from(&items))))
        }
    }
}

/// Gives the shape after a `set`, or with no `new` shape, after a `remove`.
pub fn edited(shape: Shape, path: &Path, new: Option<&Shape>) -> Shape {
    descend(shape, &path.parents, &path.field, new)
}

fn descend(shape: Shape, parents: &[Segment], last: &str, new: Option<&Shape>) -> Shape {
    let not_followed = |shape: &Shape| Shape::made_from(new.into_iter().chain([shape]));
    let (name, rest) = match (parents.split_first(), &shape) {
        (None, _) => (last, None),
        (Some((Segment::Field(name), rest)), _) => (name.as_str(), Some(rest)),
        (Some((Segment::EveryItem, rest)), Shape::List(_) | Shape::Json(_)) => {
            return Shape::List(Arc::new(descend(shape.item(), rest, last, new)));
        }
        // Removing a field changes no other.
        (_, Shape::Json(_)) if new.is_none() => return shape,
        _ => return not_followed(&shape),
    };
    let mut fields = match shape {
        Shape::Record(fields) => Arc::unwrap_or_clone(fields),
        Shape::Json(mut set) => {
            let Some(new) = new else { return Shape::Json(set) };
            let fields = Arc::make_mut(&mut set);
            let old = fields.remove(name).unwrap_or_else(Shape::json);
            fields
                .insert(name.to_owned(), rest.map_or_else(|| new.clone(), |rest| descend(old, rest, last, Some(new))));
            return Shape::Json(set);
        }
        _ => return Shape::Unknown,
    };
    let old = fields.known.iter().position(|field| field.name == name).map(|at| fields.known.remove(at).shape);
    let child = match rest {
        None => new.cloned(),
        Some(rest) if old.is_some() || new.is_some() => {
            let made = || if fields.open { Shape::json() } else { Shape::built([]) };
            Some(descend(old.unwrap_or_else(made), rest, last, new))
        }
        Some(_) => None,
    };
    fields.known.extend(child.map(|shape| FieldShape { name: name.to_owned(), shape, required: false, always: true }));
    Shape::Record(Arc::new(fields))
}

/// Gives the shape after a field has been rewritten wherever it is there. `None` if the shape has no such field.
pub fn rewritten(shape: &Shape, parents: &[Segment], last: &str, new: &Shape) -> Option<Shape> {
    let widened = |old: &Shape| Shape::made_from([old, new]);
    match (shape, parents) {
        (Shape::List(item), [Segment::EveryItem | Segment::Item(_), rest @ ..] | rest) => {
            rewritten(item, rest, last, new).map(|item| Shape::List(Arc::new(item)))
        }
        (Shape::Map(value), [Segment::EveryField | Segment::Field(_), rest @ ..]) => {
            rewritten(value, rest, last, new).map(|value| Shape::Map(Arc::new(value)))
        }
        (Shape::Record(fields), [] | [Segment::Field(_), ..]) => {
            let name = if let Some(Segment::Field(name)) = parents.first() { name } else { last };
            let mut fields = FieldShapes::clone(fields);
            match (fields.known.iter_mut().find(|field| field.name == name), parents) {
                (Some(field), []) => field.shape = widened(&field.shape),
                (Some(field), [_, rest @ ..]) => field.shape = rewritten(&field.shape, rest, last, new)?,
                (None, _) => fields.open.then_some(())?,
            }
            Some(Shape::Record(Arc::new(fields)))
        }
        _ => Some(widened(shape)),
    }
}

/// Whether a path could lead to a field that the shape does not list.
pub fn may_lack(shape: &Shape, parents: &[Segment], last: &str) -> bool {
    let lacks = |name| matches!(shape, Shape::Record(fields) if fields.known.iter().all(|field| field.name != name));
    match (parents.split_first(), shape) {
        (None, _) => lacks(last),
        (Some((Segment::Field(name), rest)), _) => lacks(name) || may_lack(&shape.field(name), rest, last),
        (Some((Segment::Anywhere, _)), _) | (Some((Segment::EveryField, _)), Shape::Record(_)) => true,
        (Some((_, rest)), Shape::List(inner) | Shape::Map(inner)) => may_lack(inner, rest, last),
        (Some(_), _) => false,
    }
}

/// Notes, at `node`, the ways in which every record of this shape would fail to be written.
pub fn check_output(reader: &mut YamlReader<'_>, node: &Node, written: &Shape, schema: &Shape, codec: &Codec) {
    Comparison { reader, node, codec, seen: HashSet::new() }.compare(written, schema, "");
}

struct Comparison<'c, 'f> {
    reader: &'c mut YamlReader<'f>,
    node: &'c Node,
    codec: &'c Codec,
    /// A type that is used in many places is compared once.
    seen: HashSet<(*const FieldShapes, *const FieldShapes)>,
}

impl Comparison<'_, '_> {
    fn compare(&mut self, written: &Shape, schema: &Shape, path: &str) {
        match (written, schema) {
            (Shape::List(written), Shape::List(schema)) => {
                self.compare(written, schema, &format!("{}[*].", path.trim_end_matches('.')))
            }
            (Shape::Record(written), Shape::Record(schema))
                if self.seen.insert((Arc::as_ptr(written), Arc::as_ptr(schema))) =>
            {
                self.records(written, schema, path);
            }
            _ => {}
        }
    }

    fn records(&mut self, written: &FieldShapes, schema: &FieldShapes, path: &str) {
        let whose = format!("the {} schema of {}", self.codec.side.name(), self.codec.topic);
        let expected: BTreeMap<_, _> = schema.known.iter().map(|field| (self.spelling(&field.name), field)).collect();
        let mut given: HashSet<_> = written.known.iter().map(|field| self.spelling(&field.name)).collect();
        for field in &written.known {
            if let Some(expected) = expected.get(&self.spelling(&field.name)) {
                self.compare(&field.shape, &expected.shape, &format!("{path}{}.", field.name));
            } else if field.always && !schema.open && self.codec.conversion.unknown_fields == UnknownFields::Error {
                let unset = schema.known.iter().filter(|field| !given.contains(&self.spelling(&field.name)));
                let meant = closest(&field.name, unset.map(|field| field.name.as_str()));
                let fix = meant.map_or("remove it, or set `unknown_fields: drop`".into(), |name| {
                    format!("did you mean `{name}`?")
                });
                given.extend(meant.map(|name| self.spelling(name)));
                self.reader.note(self.node, format!("{whose} has no field `{path}{}`", field.name), fix);
            }
        }
        for field in schema.known.iter().filter(|field| field.required && !written.open) {
            if !given.contains(&self.spelling(&field.name)) {
                let message = format!("{whose} requires `{path}{}`, which is never set", field.name);
                self.reader.note(self.node, message, "set it in a `map` or `set` step");
            }
        }
    }

    fn spelling(&self, name: &str) -> String {
        if self.codec.layout.traits().has_loose_names { name.replace('_', "").to_lowercase() } else { name.to_owned() }
    }
}
