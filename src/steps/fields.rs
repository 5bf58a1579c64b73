//! `set` and `remove`, which edit fields by their paths.

use std::cmp::Reverse;

use bumpalo::collections::Vec as ArenaVec;

use crate::plan::edit::{FieldChange, Rewrite};
use crate::steps::prelude::*;

pub static SET: StepKind =
    StepKind::new("set", KeyShape::ByName(&KeyShape::Template), "Sets fields by their paths, and keeps the rest", set);
pub static REMOVE: StepKind = StepKind::new("remove", TEXTS, "Removes fields by their paths", remove);

#[derive(Debug)]
struct Set {
    fields: Vec<(Path, NewValue)>,
    /// As for [`Remove`], if it rewrites a field.
    always_encodes: bool,
}

#[derive(Debug)]
enum NewValue {
    Given(Template),
    /// It reads `it`, or its path has `**`. So it applies only where the field is there.
    Rewritten(Rewrite),
}

fn set(reader: &mut YamlReader<'_>, stage: &mut StageBuilder, body: &Node) -> Option<Box<dyn Step>> {
    let before = shape_with_fields(reader, stage, body);
    // A name that an earlier step has given keeps its meaning.
    let earlier_it = stage.scope.names().filter(|(name, _)| *name == "it").map(|(_, slot)| slot).last();
    let (assigned, it) = stage.scope.with_local(if earlier_it.is_some() { "" } else { "it" }, |scope, it| {
        scope.set_shape(it, Shape::made_from([&before]));
        (assignments(reader, scope, body, earlier_it.unwrap_or(it)), it)
    });
    stage.scope.set_shape(stage.value, Shape::Unknown);
    let is_rewrite =
        |own: &Assignment<'_>| own.reads_it && earlier_it.is_none() || own.path.parents.contains(&Segment::Anywhere);
    let (mut rewrites, given): (Vec<_>, Vec<_>) = assigned?.into_iter().partition(is_rewrite);
    let with =
        |shape, own: &Assignment<'_>| shapes::edited(shape, &own.path, Some(&shapes::of_template(&own.template)));
    let mut after = given.iter().fold(before, with);
    // They come last, so that a mask covers what the step copies. The order in the file makes no difference.
    rewrites.sort_by_cached_key(|own| (Reverse(own.path.parents.len()), own.path.to_string()));
    for (at, own) in rewrites.iter().enumerate() {
        if own.reads_it && earlier_it.is_some() {
            return reader.refuse(own.node, "an earlier step has given the name `it`", "give that one another name");
        }
        after = rewritten_shape(reader, stage, &after, own, &rewrites[..at])?;
    }
    stage.scope.set_shape(stage.value, after);
    let always_encodes = !rewrites.is_empty() && stage.source.value.hides_fields();
    let given = given.into_iter().map(|own| (own.path, NewValue::Given(own.template)));
    let rewrites = rewrites.into_iter().map(|own| (own.path, NewValue::Rewritten(Rewrite(own.template, it))));
    Some(Box::new(Set { fields: given.chain(rewrites).collect(), always_encodes }))
}

/// Refuses a rewrite that would meet a field twice, or miss it.
fn rewritten_shape(
    reader: &mut YamlReader<'_>,
    stage: &StageBuilder,
    shape: &Shape,
    &Assignment { node, ref path, ref template, .. }: &Assignment<'_>,
    earlier: &[Assignment<'_>],
) -> Option<Shape> {
    let below = path.parents.splitn(2, |segment| *segment == Segment::Anywhere).nth(1).unwrap_or_default();
    if below.contains(&Segment::Anywhere) || below.first().is_some_and(|it| !matches!(it, Segment::Field(_))) {
        return reader.refuse(
            node,
            "this path may lead to a field more than once",
            "write one `**`, and a name after it",
        );
    }
    if let Some(other) = earlier.iter().find(|other| other.path.may_meet(path)) {
        let message = format!("this and `{}` may change the same field", other.path);
        return reader.refuse(node, message, "remove one, or to apply both, put them in two steps");
    }
    refuse_hidden(reader, stage, shape, (node, path), "changed")?;
    match shapes::rewritten(shape, &path.parents, &path.field, &shapes::of_template(template)) {
        None if stage.scope.schemas_vary => Some(shape.clone()),
        None => reader.refuse(node, "the value has no such field, so nothing would change", "check its spelling"),
        after => after,
    }
}

impl Step for Set {
    fn needs(&self) -> Needs<'_> {
        Needs::changing(RecordChanges::VALUE)
    }

    /// Expressions see the edits only from the next step on, so that two fields can swap.
    fn apply<'a>(&'a self, draft: &mut Draft<'a>, cx: &mut dyn StepContext<'a>) -> Result<Flow<'a>, Fault> {
        if self.always_encodes && draft.value.0.is_some() {
            draft.value.change(draft.value.value());
        }
        let frame = cx.frame();
        let mut changes = ArenaVec::with_capacity_in(self.fields.len(), frame.arena());
        frame.charge(0, self.fields.len() * size_of::<FieldChange>())?;
        for (path, new) in &self.fields {
            changes.push(match new {
                NewValue::Given(template) => FieldChange::at(path, template.build(frame)?.present()),
                NewValue::Rewritten(rewrite) => FieldChange::rewriting(path, rewrite),
            });
        }
        change(draft, &changes, |at| &self.fields[at].0, frame)?;
        Ok(Flow::On)
    }
}

#[derive(Debug)]
struct Remove {
    paths: Vec<Path>,
    /// The writer's bytes may hold a field even though the reader's schema does not show it.
    always_encodes: bool,
}

fn remove(reader: &mut YamlReader<'_>, stage: &mut StageBuilder, body: &Node) -> Option<Box<dyn Step>> {
    let before = shape_with_fields(reader, stage, body);
    let paths = every(reader.one_or_more(body).iter().map(|node| {
        let path = path(reader, node)?;
        refuse_hidden(reader, stage, &before, (node, &path), "removed").map(|()| path)
    }));
    let after = paths.as_ref().map(|paths| paths.iter().fold(before, |shape, path| shapes::edited(shape, path, None)));
    stage.scope.set_shape(stage.value, after.unwrap_or(Shape::Unknown));
    Some(Box::new(Remove { paths: paths?, always_encodes: stage.source.value.hides_fields() }))
}

impl Step for Remove {
    fn needs(&self) -> Needs<'_> {
        Needs::changing(RecordChanges::VALUE)
    }

    fn apply<'a>(&'a self, draft: &mut Draft<'a>, cx: &mut dyn StepContext<'a>) -> Result<Flow<'a>, Fault> {
        if self.always_encodes && draft.value.0.is_some() {
            draft.value.change(draft.value.value());
        }
        let frame = cx.frame();
        frame.charge(0, self.paths.len() * size_of::<FieldChange>())?;
        let changes = ArenaVec::from_iter_in(self.paths.iter().map(|path| FieldChange::at(path, None)), frame.arena());
        change(draft, &changes, |at| &self.paths[at], frame)?;
        Ok(Flow::On)
    }
}

/// A field that the steps cannot see would go out as it came.
fn refuse_hidden(
    reader: &mut YamlReader<'_>,
    stage: &StageBuilder,
    shape: &Shape,
    (node, path): (&Node, &Path),
    done: &str,
) -> Option<()> {
    let source = &stage.source.value;
    let keeps_hidden_fields = source.reader.is_some() && source.layout.traits().keeps_unknown_fields;
    if keeps_hidden_fields && shapes::may_lack(shape, &path.parents, &path.field) {
        let message = format!("a field that `from.schema` lacks cannot be {done}, and would go out with the record");
        return reader.refuse(node, message, "name the whole way to a field of that file, or leave `from.schema` out");
    }
    Some(())
}

fn change<'a>(
    draft: &mut Draft<'a>,
    changes: &[FieldChange<'a>],
    path_of: impl Fn(usize) -> &'a Path,
    frame: &mut Frame<'a>,
) -> Result<(), Fault> {
    let edited = edit::apply(draft.value.value(), changes, frame);
    if let Some(value) =
        edited.map_err(|(at, error)| Fault::Invalid(format!("cannot change {}: {error}", path_of(at))))?
    {
        draft.value.change(value);
    }
    Ok(())
}

fn shape_with_fields(reader: &mut YamlReader<'_>, stage: &StageBuilder, body: &Node) -> Shape {
    let shape = stage.scope.shape(stage.value).clone();
    if matches!(shape, Shape::Scalar | Shape::Enum(_)) {
        let fix = "read it as `json`, or `map` it with `parseJson(value)` first";
        reader.note(body, "the value has no fields here", fix);
    }
    shape
}

struct Assignment<'n> {
    node: &'n Node,
    path: Path,
    template: Template,
    reads_it: bool,
}

/// A nested mapping goes on with the path, so it too keeps the fields that it does not name.
fn assignments<'n>(
    reader: &mut YamlReader<'_>,
    scope: &mut Scope,
    body: &'n Node,
    it: Slot,
) -> Option<Vec<Assignment<'n>>> {
    let groups = reader.filled_mapping(body, "field").iter().map(|(node, value)| {
        let path = path(reader, node);
        if matches!(&value.kind, NodeContent::Mapping(entries) if !entries.is_empty()) {
            let (inner, parent) = (assignments(reader, scope, value, it)?, path?);
            return Some(inner.into_iter().map(|own| Assignment { path: own.path.below(&parent), ..own }).collect());
        }
        let read_before = scope.reads.len();
        let template = template(reader, scope, value);
        Some(vec![Assignment {
            node,
            path: path?,
            template: template?,
            reads_it: scope.reads[read_before..].contains(&it),
        }])
    });
    Some(every(groups)?.into_iter().flatten().collect())
}

fn path(reader: &mut YamlReader<'_>, node: &Node) -> Option<Path> {
    let Some(text) = node.scalar() else {
        return reader.refuse(node, "expected a field's path", "put a path with `[*]` or `**` in quotes");
    };
    // Left alone, `remove: value.card` would quietly remove nothing.
    if reader.text[node.span.clone()].trim().contains('\n') {
        return reader.refuse(node, "these lines are read as one path", "start each path with `- `");
    }
    let root =
        ["value", "$"].into_iter().find_map(|root| text.strip_prefix(root).filter(|rest| rest.starts_with(['.', '['])));
    if let Some(rest) = root.map(|rest| rest.trim_start_matches('.')) {
        let fix = format!("write `{rest}`; for a field that is itself named value, write \"`value`.{rest}\"");
        return reader.refuse(node, "a path starts inside the value", fix);
    }
    Path::parse(text).map_err(|fix| reader.note(node, "this is not a field's path", fix)).ok()
}
