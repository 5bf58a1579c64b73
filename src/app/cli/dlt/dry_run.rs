//! `dlt replay --dry-run`: today's topology on the dead letters, with no writes and no calls.

use std::collections::BTreeMap;
use std::rc::Rc;

use serde_json::json;

use super::close::print_skipped;
use super::{DltStage, dead_letters, watched};
use crate::app::cli::dry_run::{DryRun, What};
use crate::app::cli::output;
use crate::ops::dead_letters::{CloseRequest, Replay, cause_text};
use crate::ops::inspect::OwnedRecord;

/// Each step and cause has its first message and a count.
type Causes = BTreeMap<(String, String), (String, u64)>;

#[derive(Default)]
struct Forecast {
    pass: u64,
    filtered: u64,
    reach_a_call: u64,
    fail: Causes,
    /// What becomes of these is up to the stage's windows, ids or steps' state, and ours are empty.
    depend_on_state: u64,
    /// These depend on state too, and fail with ours.
    may_fail: Causes,
}

pub fn run(dlt: &DltStage, request: &mut CloseRequest, as_json: bool) -> anyhow::Result<()> {
    let mut run = DryRun::of_stage(&dlt.loaded.plan, &dlt.loaded.chosen, &[]);
    run.load_tables(&dlt.loaded, |_| true)?;
    let mut forecast = Forecast::default();
    let receipt = watched(|watch| dlt.topics.preview(request, watch, |replay| forecast.follow(&mut run, replay)))?;
    let Forecast { pass, filtered, reach_a_call, fail, depend_on_state, may_fail } = forecast;
    let failing: u64 = fail.values().map(|(_, count)| count).sum();
    if as_json {
        let [causes, possible_causes] = [fail, may_fail].map(|causes| {
            let cause = |((step, _), (message, count))| json!({"step": step, "message": message, "count": count});
            Vec::from_iter(causes.into_iter().map(cause))
        });
        return output::json_line(&json!({
            "letters": receipt.closed, "skipped": receipt.skipped, "pass": pass, "filtered": filtered,
            "reachACall": reach_a_call, "fail": failing, "causes": causes,
            "dependOnState": depend_on_state, "possibleCauses": possible_causes,
        }));
    }
    output::line(format!("would replay {}", dead_letters(receipt.closed)))?;
    let row = |count: u64, what: &str| (count > 0).then(|| [format!("  {count}"), what.to_owned()]);
    let of_causes = |causes: Causes, verb: &'static str| {
        let row = move |((step, _), (message, count))| [String::new(), format!("  {count} {verb} {step}: {message}")];
        causes.into_iter().map(row)
    };
    let mut rows = Vec::from_iter(row(pass, "would now pass"));
    rows.extend(row(filtered, "would be filtered out"));
    rows.extend(row(reach_a_call, "would pass as far as a call"));
    rows.extend(row(failing, "would fail again"));
    rows.extend(of_causes(fail, "at"));
    rows.extend(row(depend_on_state, "would depend on the stage's state, which a dry run does not see"));
    rows.extend(of_causes(may_fail, "may fail at"));
    output::table(None, rows)?;
    print_skipped(&receipt)
}

impl Forecast {
    fn follow(&mut self, run: &mut DryRun<'_>, replay: &Replay) -> anyhow::Result<()> {
        if replay.needs_state() {
            self.depend_on_state += 1;
            return Ok(());
        }
        let record = run.replay(replay);
        let fate = fate(run, &record)?;
        let is_certain = !run.take_state_reads() && fate.is_some();
        self.depend_on_state += u64::from(!is_certain);
        match fate {
            Some(What::DeadLetter(failed)) => {
                let (step, message) = (failed.failure.step().to_owned(), failed.failure.message());
                let causes = if is_certain { &mut self.fail } else { &mut self.may_fail };
                causes.entry((step, cause_text(message))).or_insert_with(|| (message.to_owned(), 0)).1 += 1;
            }
            _ if !is_certain => {}
            Some(What::Abandoned(_)) => self.reach_a_call += 1,
            Some(What::Filtered) => self.filtered += 1,
            _ => self.pass += 1,
        }
        Ok(())
    }
}

/// Takes the record to its end, or to its first call. `None` if it waits to be merged.
fn fate(run: &mut DryRun<'_>, record: &Rc<OwnedRecord>) -> anyhow::Result<Option<What>> {
    let mut fate = None;
    loop {
        let happenings = run.step()?;
        match happenings.is_empty() {
            true if run.is_busy() => run.set_clock(run.next_timer_ms().expect("a record waits for a time")),
            true => return Ok(fate),
            false => {}
        }
        // The result of a window that it has closed is not its own fate, and a failure outweighs what went before.
        for what in happenings.into_iter().filter(|it| Rc::ptr_eq(&it.input, record)).map(|it| it.what) {
            let is_end = !matches!(what, What::Compensation(_) | What::Retry(..) | What::Held | What::Call(_));
            if is_end && !matches!(fate, Some(What::DeadLetter(_))) {
                fate = Some(what);
            }
        }
    }
}
