//! `let`, which names values for later steps.

use super::new_name;
use crate::expr::{Frame, Known, Scope, Slot};
use crate::plan::{Action, Draft, Invalid, Next, Operator, Role, Template};
use crate::topology::expressions::{every, template};
use crate::topology::reader::YamlReader;
use crate::topology::shapes;
use crate::topology::yaml::Node;

#[derive(Debug)]
struct Let(Vec<(Slot, Template)>);

pub fn read(reader: &mut YamlReader<'_>, scope: &mut Scope, body: &Node) -> Option<Action> {
    let names = reader.filled_mapping(body, "name").iter().map(|(key, value)| {
        let env_reads = scope.env_reads;
        let value = template(reader, scope, value);
        // Declared even if its expression is wrong, or every use would be reported too.
        let slot = scope.declare(new_name(reader, key)?);
        let value = value?;
        scope.set_shape(slot, shapes::of_template(&value));
        scope.set_from_env(slot, scope.env_reads > env_reads);
        Some((slot, value))
    });
    Some(Role::Reads.of(Let(every(names)?)))
}

impl Operator for Let {
    fn apply<'a>(&'a self, _: &mut Draft<'a>, frame: &mut Frame<'a>) -> Result<Next<'a>, Invalid> {
        for (slot, template) in &self.0 {
            let value = template.build(frame)?;
            frame.set(*slot, value);
        }
        Ok(Next::On)
    }

    fn apply_to_tombstone<'a>(
        &'a self,
        _: &mut Draft<'a>,
        frame: &mut Frame<'a>,
        known: &mut Known,
    ) -> Result<Option<Next<'a>>, Invalid> {
        for (slot, template) in &self.0 {
            match template
                .is_covered(known)
                .and_then(|is_covered| is_covered.then(|| template.build(frame)).transpose())
            {
                Ok(Some(value)) => {
                    frame.set(*slot, value);
                    known.add(*slot);
                }
                Ok(None) => {}
                Err(error) => known.add_failure(*slot, &error),
            }
        }
        Ok(Some(Next::On))
    }
}
