//! `headers`, as a step and in a compensation.

use bumpalo::collections::Vec as ArenaVec;

use crate::format::Format;
use crate::steps::prelude::*;

pub static HEADERS: StepKind =
    StepKind::new("headers", KeyShape::ByName(&KeyShape::Expression), "Sets headers; null removes one", read);

#[derive(Debug)]
struct Headers(Vec<(String, Program)>);

fn read(reader: &mut YamlReader<'_>, stage: &mut StageBuilder, body: &Node) -> Option<Box<dyn Step>> {
    let changes = reader.filled_mapping(body, "header").iter();
    let changes =
        every(changes.map(|(key, value)| Some((key.key().to_owned(), expression(reader, &mut stage.scope, value)?))))?;
    Some(Box::new(Headers(changes)))
}

impl Step for Headers {
    fn needs(&self) -> Needs<'_> {
        Needs { changes: RecordChanges::HEADERS, ..Needs::using(ValueUse::Leaves) }
    }

    fn apply<'a>(&'a self, draft: &mut Draft<'a>, cx: &mut dyn StepContext<'a>) -> Result<Flow<'a>, Fault> {
        change(&self.0, draft, cx.frame()).map(|()| Flow::On)
    }

    /// A delete is not held up by a header that it lacks the makings of.
    fn on_tombstone<'a>(&'a self, it: &mut Deletion<'a>, cx: &mut dyn StepContext<'a>) -> Result<Option<bool>, Fault> {
        let mut is_whole = true;
        for one in self.0.chunks(1) {
            is_whole &=
                matches!(it.known.covers(&one[0].1), Ok(true)) && change(one, &mut it.draft, cx.frame()).is_ok();
        }
        Ok(is_whole.then_some(true))
    }
}

#[inline]
fn change<'a>(changes: &'a [(String, Program)], draft: &mut Draft<'a>, frame: &mut Frame<'a>) -> Result<(), Fault> {
    let arena = frame.arena();
    frame.charge((draft.headers.len() * changes.len()) as u64, size_of_val(draft.headers))?;
    let mut headers = ArenaVec::with_capacity_in(draft.headers.len() + changes.len(), arena);
    headers.extend_from_slice_copy(draft.headers);
    let mut text = Vec::new();
    for (name, program) in changes {
        let value = match program.eval(frame)?.present() {
            None | Some(Value::Null) => None,
            Some(value) => {
                text.clear();
                Format::Text
                    .encode(value, &mut text)
                    .map_err(|error| Fault::Invalid(format!("header {name}: {error}")))?;
                frame.charge(1, text.len())?;
                Some(&*arena.alloc_slice_copy(&text))
            }
        };
        put_header(&mut headers, name, value);
    }
    draft.headers = headers.into_bump_slice();
    Ok(())
}
