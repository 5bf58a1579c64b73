//! `filter`, `require` and `tombstone`, which act on a condition.

use super::keys;
use crate::expr::{Frame, Program, Scope};
use crate::plan::{Action, Draft, Invalid, Next, Operator, Role};
use crate::topology::expressions::condition;
use crate::topology::reader::Reader;
use crate::topology::yaml::Node;

#[derive(Debug)]
struct Filter(Program);

pub fn filter(reader: &mut Reader<'_>, scope: &mut Scope, body: &Node) -> Option<Action> {
    Some(Role::Reads.of(Filter(condition(reader, scope, body)?)))
}

impl Operator for Filter {
    fn apply<'a>(&'a self, _: &mut Draft<'a>, frame: &mut Frame<'a>) -> Result<Next<'a>, Invalid> {
        Ok(if self.0.test(frame)? { Next::On } else { Next::Filtered })
    }
}

#[derive(Debug)]
struct Require {
    that: Program,
    message: String,
}

pub fn require(reader: &mut Reader<'_>, scope: &mut Scope, body: &Node) -> Option<Action> {
    let fields = reader.section_or("that", body, &keys::REQUIRE)?;
    let message = fields.get("message").and_then(|node| reader.text(node));
    let that = fields.get("that")?;
    let message = message.unwrap_or_else(|| format!("required: {}", that.key().trim()));
    Some(Role::Checks.of(Require { that: condition(reader, scope, that)?, message }))
}

impl Operator for Require {
    fn apply<'a>(&'a self, _: &mut Draft<'a>, frame: &mut Frame<'a>) -> Result<Next<'a>, Invalid> {
        if self.that.test(frame)? { Ok(Next::On) } else { Err(Invalid(self.message.clone())) }
    }
}

#[derive(Debug)]
struct Tombstone(Program);

pub fn tombstone(reader: &mut Reader<'_>, scope: &mut Scope, body: &Node) -> Option<Action> {
    Some(Role::ChangesValue.of(Tombstone(condition(reader, scope, body)?)))
}

impl Operator for Tombstone {
    fn apply<'a>(&'a self, draft: &mut Draft<'a>, frame: &mut Frame<'a>) -> Result<Next<'a>, Invalid> {
        draft.deleted = self.0.test(frame)?;
        Ok(Next::On)
    }
}
