//! A route of `to`, and the topic that it gives a record.

use super::{Fault, Stage, Target};
use crate::base::value::Value;
use crate::expr::{EvalError, Frame, Known, Program};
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

    /// Whether its topic depends on no other name than these.
    pub fn is_covered(&self, known: &Known) -> Result<bool, EvalError> {
        self.computed.iter().try_fold(true, |all, part| match part {
            TopicPart::Text(_) => Ok(all),
            TopicPart::Expression(program) => Ok(all && known.covers(program)?),
        })
    }

    /// No error shows the name, since it is made of the record's data.
    fn computed_target<'a>(&'a self, stage: &Stage, frame: &mut Frame<'a>) -> Result<&'a Target, Fault> {
        let mut name = Vec::with_capacity(64);
        for part in &self.computed {
            match part {
                TopicPart::Text(text) => name.extend_from_slice(text.as_bytes()),
                TopicPart::Expression(program) => match program.eval(frame)?.present() {
                    None | Some(Value::Null) => {
                        return Err(Fault::Invalid("a part of its topic's name is null".into()));
                    }
                    Some(value @ (Value::List(_) | Value::Map(_))) => {
                        return Err(Fault::Invalid(format!("a part of its topic's name is a {}", value.type_name())));
                    }
                    Some(value) => Format::Text.encode(value, &mut name)?,
                },
            }
        }
        let found = self.targets.binary_search_by(|target| stage.topic(target.output).as_bytes().cmp(&name));
        found
            .map(|at| &self.targets[at])
            .map_err(|_| Fault::Invalid("the topic that it names is not in `allow`".into()))
    }
}
