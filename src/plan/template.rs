//! A value written as YAML, with an expression at each leaf.

use bumpalo::collections::Vec as ArenaVec;

use super::Fault;
use crate::base::value::{Entry, Map, Origin, Value};
use crate::expr::{EvalError, Frame, Known, Program};

#[derive(Debug)]
pub enum Template {
    Expression(Program),
    /// The names differ.
    Fields(Vec<(String, Template)>),
    Items(Vec<Template>),
}

impl Template {
    #[inline(always)]
    pub fn build<'a>(&'a self, frame: &mut Frame<'a>) -> Result<Value<'a>, EvalError> {
        match self {
            Template::Expression(program) => program.eval(frame),
            Template::Fields(fields) => Template::build_map(fields, frame),
            Template::Items(templates) => Template::build_list(templates, frame),
        }
    }

    /// Gives each field's value, of which an empty optional is to be left out.
    #[inline]
    pub fn build_fields<'a>(
        fields: &'a [(String, Template)],
        frame: &mut Frame<'a>,
    ) -> Result<&'a [Value<'a>], EvalError> {
        frame.charge(1, fields.len() * size_of::<Entry>())?;
        let values = frame.arena().alloc_slice_fill_copy(fields.len(), Value::Null);
        for (value, (_, template)) in values.iter_mut().zip(fields) {
            *value = template.build(frame)?;
        }
        Ok(values)
    }

    fn build_map<'a>(fields: &'a [(String, Template)], frame: &mut Frame<'a>) -> Result<Value<'a>, EvalError> {
        frame.charge(1, fields.len() * size_of::<Entry>())?;
        let (arena, mut count) = (frame.arena(), 0);
        let entries = arena.alloc_slice_fill_copy(fields.len(), Entry::new(Value::Null, Value::Null));
        for (name, template) in fields {
            if let Some(value) = template.build(frame)?.present() {
                entries[count] = Entry::field(name, value);
                count += 1;
            }
        }
        Ok(Value::Map(arena.alloc(Map::of_distinct(arena, &entries[..count], Origin::Built))))
    }

    fn build_list<'a>(templates: &'a [Template], frame: &mut Frame<'a>) -> Result<Value<'a>, EvalError> {
        frame.charge(1, templates.len() * size_of::<Value>())?;
        let mut items = ArenaVec::with_capacity_in(templates.len(), frame.arena());
        for template in templates {
            items.extend(template.build(frame)?.present());
        }
        Ok(Value::list(frame.arena(), items.into_bump_slice()))
    }

    /// Whether it reads no other name than these.
    pub fn is_covered(&self, known: &Known) -> Result<bool, EvalError> {
        let and = |all, part: &Template| Ok(all && part.is_covered(known)?);
        match self {
            Template::Expression(program) => known.covers(program),
            Template::Fields(fields) => fields.iter().map(|(_, field)| field).try_fold(true, and),
            Template::Items(items) => items.iter().try_fold(true, and),
        }
    }

    /// Builds a value that cannot be left out, so an empty optional is a fault.
    pub fn whole_value<'a>(&'a self, frame: &mut Frame<'a>) -> Result<Value<'a>, Fault> {
        let value = self.build(frame)?.present();
        value.ok_or_else(|| Fault::Invalid("the value is an empty optional; use `orValue`".into()))
    }

    /// An empty optional has none.
    pub fn elements<'a>(&'a self, frame: &mut Frame<'a>) -> Result<&'a [Value<'a>], Fault> {
        match self.build(frame)?.present() {
            Some(Value::List(list)) => Ok(list.items),
            None => Ok(&[]),
            Some(other) => Err(Fault::Invalid(format!("expected a list, found {}", other.type_name()))),
        }
    }
}
