//! `set` and `remove`, which edit fields by their paths.

use bumpalo::collections::Vec as ArenaVec;

use crate::plan::edit::FieldChange;
use crate::steps::prelude::*;

pub static SET: StepKind =
    StepKind::new("set", KeyShape::ByName(&KeyShape::Template), "Sets fields by their paths, and keeps the rest", set);
pub static REMOVE: StepKind = StepKind::new("remove", TEXTS, "Removes fields by their paths", remove);

#[derive(Debug)]
struct Set(Vec<(Path, Template)>);

fn set(reader: &mut YamlReader<'_>, stage: &mut StageBuilder, body: &Node) -> Option<Box<dyn Step>> {
    let before = shape_with_fields(reader, stage, body);
    let fields = assignments(reader, &mut stage.scope, body);
    let with = |shape, (path, new): &(Path, Template)| shapes::edited(shape, path, Some(&shapes::of_template(new)));
    let after = fields.as_ref().map(|fields| fields.iter().fold(before, with));
    stage.scope.set_shape(stage.value, after.unwrap_or(Shape::Unknown));
    Some(Box::new(Set(fields?)))
}

impl Step for Set {
    fn needs(&self) -> Needs<'_> {
        Needs::changing(RecordChanges::VALUE)
    }

    /// Expressions see the edits only from the next step on, so that two fields can swap.
    fn apply<'a>(&'a self, draft: &mut Draft<'a>, cx: &mut dyn StepContext<'a>) -> Result<Flow<'a>, Fault> {
        let frame = cx.frame();
        let mut changes = ArenaVec::with_capacity_in(self.0.len(), frame.arena());
        frame.charge(0, self.0.len() * size_of::<FieldChange>())?;
        for (path, template) in &self.0 {
            changes.push(FieldChange::at(path, template.build(frame)?.present()));
        }
        change(draft, &changes, |at| &self.0[at].0, frame)?;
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
    let source = &stage.source.value;
    let keeps_hidden_fields = source.reader.is_some() && source.layout.traits().keeps_unknown_fields;
    let paths = every(reader.one_or_more(body).iter().map(|node| {
        let path = path(reader, node)?;
        if keeps_hidden_fields && shapes::may_lack(&before, &path.parents, &path.field) {
            let message = "a field that `from.schema` lacks cannot be removed, and would go out with the record";
            let fix = "name the whole way to a field of that file, or leave `from.schema` out";
            return reader.refuse(node, message, fix);
        }
        Some(path)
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

/// A nested mapping goes on with the path, so it too keeps the fields that it does not name.
fn assignments(reader: &mut YamlReader<'_>, scope: &mut Scope, body: &Node) -> Option<Vec<(Path, Template)>> {
    let groups = reader.filled_mapping(body, "field").iter().map(|(key, value)| {
        let path = path(reader, key).filter(|path| {
            let anywhere = path.parents.contains(&Segment::Anywhere);
            if anywhere {
                reader.note(key, "`set` cannot use `**`", "name the way to the field");
            }
            !anywhere
        });
        if matches!(&value.kind, NodeContent::Mapping(entries) if !entries.is_empty()) {
            let (inner, parent) = (assignments(reader, scope, value)?, path?);
            return Some(inner.into_iter().map(|(path, template)| (path.below(&parent), template)).collect());
        }
        let template = template(reader, scope, value);
        Some(vec![(path?, template?)])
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
