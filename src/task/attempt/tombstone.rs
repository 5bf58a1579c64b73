//! A tombstone that is not processed like other records. It has no value, so it meets only the conditions that do not
//! depend on one, and goes wherever its key's records may have gone.

use super::output::NO_ROUTE;
use super::{Attempt, Attempted};
use crate::expr::{EvalError, Known, Program};
use crate::plan::{Action, Draft, Next, Role, Tombstones};
use crate::task::failure::{Fault, Stop};

impl<'a> Attempt<'a, '_> {
    #[inline(never)]
    pub(super) fn tombstone(&mut self, policy: Tombstones) -> Result<Attempted, Stop> {
        let (mut draft, names) = (self.decode()?, self.stage.names);
        self.show_source(&draft)?;
        self.show(&draft);
        let known = &mut Known::of([Some(names.key), names.headers, names.meta].into_iter().flatten());
        for step in &self.stage.steps {
            // One that cannot pass is of no concern only if it is filtered out before the stage would act on it.
            if policy != Tombstones::Pass && !matches!(step.action, Action::Operator(..)) {
                break;
            }
            if !self.passes(&step.action, &mut draft, known).map_err(|fault| fault.at(&step.label))? {
                return Ok(Attempted::Filtered);
            }
        }
        if let Tombstones::Invalid(why) = policy {
            let message = format!("it is a tombstone, and {why}; set `from.tombstones` to pass, drop or process");
            return Err(Fault::Invalid(message).at("from"));
        }
        self.route_tombstone(&draft, known).map(|()| Attempted::Delivered).map_err(|fault| fault.at("to"))
    }

    fn passes(&mut self, action: &'a Action, draft: &mut Draft<'a>, known: &mut Known) -> Result<bool, Fault> {
        let (key, headers) = (Some(self.stage.names.key), self.stage.names.headers);
        // What a skipped step would have changed is not known after it.
        let unknown = match action {
            Action::Operator(role, operator) => {
                match (operator.apply_to_tombstone(draft, &mut self.frame, known)?, role) {
                    (Some(Next::Filtered), _) => return Ok(false),
                    (Some(_), Role::ChangesHeaders) => self.show_headers(draft).map(|()| [None, None])?,
                    (None, Role::ChangesHeaders) => [None, headers],
                    (None, Role::ChangesKey) => [key, None],
                    _ => [None, None],
                }
            }
            // One that builds its key or value writes a new event, and no copy that a delete must follow.
            Action::Emit(emit) if emit.key.is_none() && emit.value.is_none() => {
                if self.may_hold(emit.when.as_ref(), known)? == Some(true) {
                    self.send(&emit.target, draft)?;
                }
                [None, None]
            }
            Action::Use(_) => [key, headers],
            Action::Aggregate(_) => [None, headers],
            _ => [None, None],
        };
        unknown.into_iter().flatten().for_each(|slot| known.forget(slot));
        Ok(true)
    }

    /// To each route that might take it, up to the first that surely does.
    fn route_tombstone(&mut self, draft: &Draft<'a>, known: &Known) -> Result<(), Fault> {
        if self.stage.routes.is_empty() {
            return self.send_as_row_says(draft);
        }
        let mut reached = Vec::new();
        for route in &self.stage.routes {
            let holds = self.may_hold(route.when.as_ref(), known)?;
            if holds != Some(false) && !reached.contains(&route.target.output) {
                reached.push(route.target.output);
                self.send(&route.target, draft)?;
            }
            if holds == Some(true) {
                break;
            }
        }
        if reached.is_empty() { Err(Fault::Invalid(NO_ROUTE.into())) } else { Ok(()) }
    }

    /// `None` if it depends on the value.
    fn may_hold(&mut self, condition: Option<&'a Program>, known: &Known) -> Result<Option<bool>, EvalError> {
        condition.map_or(Ok(Some(true)), |condition| known.test(condition, &mut self.frame))
    }
}
