//! A tombstone that is not processed like other records. It has no value, so it meets only the conditions that do not
//! depend on one, and goes wherever its key's records may have gone.

use super::output::NO_ROUTE;
use super::{Extent, StepRunner};
use crate::expr::{EvalError, Known, Program};
use crate::plan::{Deletion, Draft, Fault, StageStep, StepContext, Tombstones};
use crate::task::failure::Stop;

impl<'a> StepRunner<'a, '_> {
    #[inline(never)]
    pub(super) fn tombstone(&mut self, policy: Tombstones) -> Result<(), Stop> {
        let (draft, names) = (self.decode(Extent::All)?, self.stage.names);
        self.show_source(&draft)?;
        self.show(&draft);
        let mut known = Known::of([Some(names.key), names.headers, names.meta].into_iter().flatten());
        self.take_up_names(Some(&mut known))?;
        let it = &mut Deletion { draft, known };
        for (at, step) in self.stage.steps.iter().enumerate() {
            self.at = at;
            // One that cannot pass is of no concern only if it is filtered out before the stage would act on it.
            if policy != Tombstones::Pass && !step.is_record_only {
                break;
            }
            if !self.passes(step, it).map_err(|fault| fault.at(&step.label))? {
                return Ok(());
            }
        }
        if let Tombstones::Invalid(why) = policy {
            let fix = match self.stage.side_of {
                Some(_) => "`with.tombstones` to drop or process",
                None => "`from.tombstones` to pass, drop or process",
            };
            let message = format!("it is a tombstone, and {why}; set {fix}");
            return Err(Fault::Invalid(message).at("from"));
        }
        self.is_delivered = true;
        self.route_tombstone(&it.draft, &it.known).map_err(|fault| fault.at(self.stage.exit_label()))
    }

    fn passes(&mut self, step: &'a StageStep, it: &mut Deletion<'a>) -> Result<bool, Fault> {
        let names = self.stage.names;
        match step.step.on_tombstone(it, self)? {
            Some(false) => return Ok(false),
            Some(true) if step.changes.headers => self.show_headers(&it.draft)?,
            Some(true) => {}
            // What a skipped step would have changed is not known after it.
            None => {
                let changed = [step.changes.key.then_some(names.key), names.headers.filter(|_| step.changes.headers)];
                changed.into_iter().flatten().for_each(|slot| it.known.forget(slot));
            }
        }
        Ok(true)
    }

    /// Sends it to each route that might take it, up to the first that surely does.
    fn route_tombstone(&mut self, draft: &Draft<'a>, known: &Known) -> Result<(), Fault> {
        if let Some(forward) = &self.stage.forward {
            return self.forward(forward, draft, Some(known));
        }
        if self.stage.routes.is_empty() {
            return self.send_as_row_says(draft);
        }
        let mut reached = Vec::new();
        for route in &self.stage.routes {
            let holds = self.may_hold(route.when.as_ref(), known)?;
            let targets =
                match holds.is_none_or(|it| it).then(|| route.possible_targets(self.stage, known, &mut self.frame)) {
                    // A record of its key that took this route would have failed too.
                    Some(Err(_)) if holds.is_none() => continue,
                    targets => targets.transpose()?.unwrap_or_default(),
                };
            for target in targets {
                if !reached.contains(&target.output) {
                    reached.push(target.output);
                    self.write_to(target, draft)?;
                }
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
