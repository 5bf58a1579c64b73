//! `headers`, as a step and in a compensation.

use bumpalo::collections::Vec as ArenaVec;

use crate::base::value::Value;
use crate::expr::{Frame, Known, Program, Scope};
use crate::format::Format;
use crate::plan::{Draft, Invalid, Next, Operator, put_header};
use crate::topology::expressions::{every, expression};
use crate::topology::reader::YamlReader;
use crate::topology::yaml::Node;

#[derive(Debug)]
pub struct Headers(Vec<(String, Program)>);

pub fn read(reader: &mut YamlReader<'_>, scope: &mut Scope, body: &Node) -> Option<Headers> {
    let changes = reader.filled_mapping(body, "header").iter();
    every(changes.map(|(key, value)| Some((key.key().to_owned(), expression(reader, scope, value)?)))).map(Headers)
}

impl Operator for Headers {
    fn apply<'a>(&'a self, draft: &mut Draft<'a>, frame: &mut Frame<'a>) -> Result<Next<'a>, Invalid> {
        change(&self.0, draft, frame).map(|()| Next::On)
    }

    /// A delete is not held up by a header that it lacks the makings of.
    fn apply_to_tombstone<'a>(
        &'a self,
        draft: &mut Draft<'a>,
        frame: &mut Frame<'a>,
        known: &mut Known,
    ) -> Result<Option<Next<'a>>, Invalid> {
        let mut is_whole = true;
        for one in self.0.chunks(1) {
            is_whole &= matches!(known.covers(&one[0].1), Ok(true)) && change(one, draft, frame).is_ok();
        }
        Ok(is_whole.then_some(Next::On))
    }
}

#[inline]
fn change<'a>(changes: &'a [(String, Program)], draft: &mut Draft<'a>, frame: &mut Frame<'a>) -> Result<(), Invalid> {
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
                Format::Text.encode(value, &mut text).map_err(|error| Invalid(format!("header {name}: {error}")))?;
                frame.charge(1, text.len())?;
                Some(&*arena.alloc_slice_copy(&text))
            }
        };
        put_header(&mut headers, name, value);
    }
    draft.headers = headers.into_bump_slice();
    Ok(())
}
