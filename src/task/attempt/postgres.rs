//! The `postgres` step: a record to its statements' parameters, and their outcome to a value.

use super::{Attempt, Flow};
use crate::call::Ask;
use crate::plan::{Postgres, Statement};
use crate::postgres::{Datum, Execution, StatementResults, Work};
use crate::task::failure::Fault;

impl<'a> Attempt<'a, '_> {
    pub(super) fn postgres(&mut self, step: usize, postgres: &'a Postgres) -> Result<Flow<'a>, Fault> {
        let Some(answer) = self.answer(step) else {
            let mut executions = Vec::new();
            for (at, statement) in postgres.statements.iter().enumerate() {
                self.bind(at, statement, &mut executions)
                    .map_err(|fault| fault.within(format_args!("statements[{at}]")))?;
            }
            let id = self.mark_id(self.event_id.filter(|_| postgres.automatic_marks().is_none()));
            return self.call(step, Ask::Sql(Work { id, is_replay: self.occasion.past.replays > 0, executions }));
        };
        if let Some(slot) = postgres.into {
            self.frame.set(slot, StatementResults::decode(&answer.body)?.value(self.context.arena)?);
        }
        Ok(Flow::On)
    }

    fn bind(&mut self, at: usize, statement: &'a Statement, executions: &mut Vec<Execution>) -> Result<(), Fault> {
        let Some((list, slot)) = &statement.for_each else {
            return self.execution(at, statement).map(|execution| executions.push(execution));
        };
        let items = list.elements(&mut self.frame)?;
        for item in self.counted(items)? {
            self.frame.set(*slot, *item);
            executions.push(self.execution(at, statement)?);
        }
        Ok(())
    }

    fn execution(&mut self, at: usize, statement: &'a Statement) -> Result<Execution, Fault> {
        let parameters = statement.params.iter().zip(1..).map(|(template, number)| {
            let mut datum = || {
                let datum = Datum::of(template.build(&mut self.frame)?)?;
                self.frame.charge(1, datum.size())?;
                Ok(datum)
            };
            datum().map_err(|fault: Fault| fault.within(format_args!("parameter ${number}")))
        });
        Ok(Execution { statement: at, parameters: parameters.collect::<Result<_, _>>()? })
    }
}
