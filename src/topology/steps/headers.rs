//! `headers`, as a step and in a compensation.

use bumpalo::collections::Vec as ArenaVec;

use crate::expr::{Frame, Program, Scope};
use crate::format::Format;
use crate::plan::{Draft, Invalid, Next, Operator, put_header};
use crate::topology::expressions::{every, expression};
use crate::topology::reader::Reader;
use crate::topology::yaml::Node;
use crate::value::Value;

#[derive(Debug)]
pub struct Headers(Vec<(String, Program)>);

pub fn read(reader: &mut Reader<'_>, scope: &mut Scope, body: &Node) -> Option<Headers> {
    let changes = reader.filled_mapping(body, "header").iter();
    every(changes.map(|(key, value)| Some((key.key().to_owned(), expression(reader, scope, value)?)))).map(Headers)
}

impl Operator for Headers {
    fn apply<'a>(&'a self, draft: &mut Draft<'a>, frame: &mut Frame<'a>) -> Result<Next<'a>, Invalid> {
        let (changes, arena) = (&self.0, frame.arena());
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
                        .map_err(|error| Invalid(format!("header {name}: {error}")))?;
                    frame.charge(1, text.len())?;
                    Some(&*arena.alloc_slice_copy(&text))
                }
            };
            put_header(&mut headers, name, value);
        }
        draft.headers = headers.into_bump_slice();
        Ok(Next::On)
    }
}
