//! `filter`, `require` and `tombstone`, which act on a condition.

use super::keys;
use crate::expr::{Frame, Known, Program, Scope};
use crate::plan::{Action, Draft, Invalid, Next, Operator, Role};
use crate::topology::expressions::condition;
use crate::topology::reader::YamlReader;
use crate::topology::yaml::Node;

#[derive(Debug)]
struct Filter(Program);

pub fn filter(reader: &mut YamlReader<'_>, scope: &mut Scope, body: &Node) -> Option<Action> {
    Some(Role::Reads.of(Filter(condition(reader, scope, body)?)))
}

impl Operator for Filter {
    fn apply<'a>(&'a self, _: &mut Draft<'a>, frame: &mut Frame<'a>) -> Result<Next<'a>, Invalid> {
        Ok(if self.0.test(frame)? { Next::On } else { Next::Filtered })
    }

    fn apply_to_tombstone<'a>(
        &'a self,
        _: &mut Draft<'a>,
        frame: &mut Frame<'a>,
        known: &mut Known,
    ) -> Result<Option<Next<'a>>, Invalid> {
        Ok(known.test(&self.0, frame)?.map(|holds| if holds { Next::On } else { Next::Filtered }))
    }
}

#[derive(Debug)]
struct Require {
    that: Program,
    message: String,
}

pub fn require(reader: &mut YamlReader<'_>, scope: &mut Scope, body: &Node) -> Option<Action> {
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

    fn apply_to_tombstone<'a>(
        &'a self,
        _: &mut Draft<'a>,
        frame: &mut Frame<'a>,
        known: &mut Known,
    ) -> Result<Option<Next<'a>>, Invalid> {
        match known.test(&self.that, frame)? {
            Some(false) => Err(Invalid(self.message.clone())),
            holds => Ok(holds.map(|_| Next::On)),
        }
    }
}

#[derive(Debug)]
struct Tombstone(Program);

pub fn tombstone(reader: &mut YamlReader<'_>, scope: &mut Scope, body: &Node) -> Option<Action> {
    Some(Role::ChangesValue.of(Tombstone(condition(reader, scope, body)?)))
}

impl Operator for Tombstone {
    fn apply<'a>(&'a self, draft: &mut Draft<'a>, frame: &mut Frame<'a>) -> Result<Next<'a>, Invalid> {
        draft.deleted = self.0.test(frame)?;
        Ok(Next::On)
    }
}
