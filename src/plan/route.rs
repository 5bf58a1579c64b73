//! A route of `to`, and the topic that it gives a record.

use super::{Fault, Stage, Target};
use crate::base::value::Value;
use crate::expr::{Frame, Known, Program};
use crate::format::Format;

#[derive(Debug)]
pub struct Route {
    pub when: Option<Program>,
    /// There is one, unless the topic is computed. They are sorted by topic.
    pub targets: Vec<Target>,
    /// The parts of a computed topic's name.
    pub computed: Vec<TopicPart>,
}

#[derive(Debug)]
pub enum TopicPart {
    Text(String),
    Expression(Program),
}

impl Route {
    #[inline]
    pub fn target<'a>(&'a self, stage: &Stage, frame: &mut Frame<'a>) -> Result<&'a Target, Fault> {
        if self.computed.is_empty() { Ok(&self.targets[0]) } else { self.computed_target(stage, frame) }
    }

    /// The targets that a record may have gone to, of which only these names are known.
    pub fn possible_targets<'a>(
        &'a self,
        stage: &Stage,
        known: &Known,
        frame: &mut Frame<'a>,
    ) -> Result<Vec<&'a Target>, Fault> {
        // Anything may stand between two of these.
        let mut stretches = vec![Vec::new()];
        for part in &self.computed {
            match part {
                TopicPart::Expression(program) if !known.covers(program)? => stretches.push(Vec::new()),
                part => part.spell(frame, stretches.last_mut().expect("there is one"))?,
            }
        }
        let is_possible =
            |it: &&Target| self.computed.is_empty() || fits(stage.topic(it.output).as_bytes(), &stretches);
        let targets = Vec::from_iter(self.targets.iter().filter(is_possible));
        if targets.is_empty() { Err(not_allowed()) } else { Ok(targets) }
    }

    fn computed_target<'a>(&'a self, stage: &Stage, frame: &mut Frame<'a>) -> Result<&'a Target, Fault> {
        let mut name = Vec::with_capacity(64);
        self.computed.iter().try_for_each(|part| part.spell(frame, &mut name))?;
        let found = self.targets.binary_search_by(|target| stage.topic(target.output).as_bytes().cmp(&name));
        found.map(|at| &self.targets[at]).map_err(|_| not_allowed())
    }
}

impl TopicPart {
    pub fn expression(&self) -> Option<&Program> {
        if let TopicPart::Expression(program) = self { Some(program) } else { None }
    }

    fn spell<'a>(&'a self, frame: &mut Frame<'a>, name: &mut Vec<u8>) -> Result<(), Fault> {
        let value = match self {
            TopicPart::Text(text) => Value::String(text),
            TopicPart::Expression(program) => program.eval(frame)?.present().unwrap_or(Value::Null),
        };
        match value {
            Value::Null => Err(Fault::Invalid("a part of its topic's name is null".into())),
            Value::List(_) | Value::Map(_) => {
                Err(Fault::Invalid(format!("a part of its topic's name is a {}", value.type_name())))
            }
            _ => Ok(Format::Text.encode(value, name)?),
        }
    }
}

fn fits(name: &[u8], stretches: &[Vec<u8>]) -> bool {
    let [first, middle @ .., last] = stretches else { return name == stretches[0] };
    let inside = name.strip_prefix(&first[..]).and_then(|rest| rest.strip_suffix(&last[..]));
    let pass = |rest: &[u8], stretch: &[u8]| (0..=rest.len()).find(|&at| rest[at..].starts_with(stretch));
    let left = |rest| middle.iter().try_fold(rest, |rest: &[u8], it| Some(&rest[pass(rest, it)? + it.len()..]));
    inside.and_then(left).is_some()
}

/// It does not show the name, which is made of the record's data.
fn not_allowed() -> Fault {
    Fault::Invalid("the topic that it names is not in `allow`".into())
}
