//! `set` and `remove`, which edit fields by their paths.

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
    let name = if stage.scope.names().any(|(name, _)| name == "it") { "" } else { "it" };
    let assigned = stage.scope.with_local(name, |scope, it| {
        scope.set_shape(it, Shape::made_from([&before]));
        Some((assignments(reader, scope, body, it)?, it))
    });
    stage.scope.set_shape(stage.value, Shape::Unknown);
    let ((assigned, it), mut after) = (assigned?, before.clone());
    let fields = every(assigned.into_iter().map(|Assignment { node, path, template, reads_it }| {
        let anywhere = path.parents.iter().position(|segment| *segment == Segment::Anywhere);
        let new = shapes::of_template(&template);
        if !reads_it && anywhere.is_none() {
            after = shapes::edited(std::mem::take(&mut after), &path, Some(&new));
            return Some((path, NewValue::Given(template)));
        }
        after = Shape::made_from([&after, &new]);
        let below = anywhere.map_or(&[][..], |at| &path.parents[at + 1..]);
        if below.contains(&Segment::Anywhere) || below.first().is_some_and(|it| !matches!(it, Segment::Field(_))) {
            return reader.refuse(
                node,
                "this path may lead to a field more than once",
                "write one `**`, and a name after it",
            );
        }
        refuse_hidden(reader, stage, &before, (node, &path), "changed")?;
        Some((path, NewValue::Rewritten(Rewrite(template, it))))
    }))?;
    stage.scope.set_shape(stage.value, after);
    let rewrites = fields.iter().any(|(_, new)| matches!(new, NewValue::Rewritten(_)));
    Some(Box::new(Set { fields, always_encodes: rewrites && stage.source.value.hides_fields() }))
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
