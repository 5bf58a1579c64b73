//! `dlt replay --dry-run`: today's topology on the letters, with no writes and no calls.

use std::collections::BTreeMap;
use std::slice;

use serde_json::json;

use super::close::print_skipped;
use super::{Desk, letters, watched};
use crate::cases::Script;
use crate::cli::dry_run::{DryRun, What};
use crate::cli::{output, table};
use crate::inspect::{OwnedRecord, Translator};
use crate::letters::{Order, cause_text};
use crate::record::now_ms;
use crate::registry::Purpose;

#[derive(Default)]
struct Forecast {
    pass: u64,
    filtered: u64,
    reach_a_call: u64,
    /// By step and cause: the first message, and how many there are.
    fail: BTreeMap<(String, String), (String, u64)>,
}

pub fn run(desk: &Desk, order: &mut Order, as_json: bool) -> anyhow::Result<()> {
    let translator = Translator::new(&desk.loaded.plan, Purpose::Rehearse);
    let mut run = DryRun::new(slice::from_ref(&desk.stage), translator, Script::new(&[]), now_ms());
    run.releases_letters = true;
    (0..desk.stage.tables.len()).try_for_each(|table| run.load_table(&desk.loaded, table))?;
    let mut forecast = Forecast::default();
    let receipt = watched(|watch| desk.office.preview(order, watch, |record| forecast.follow(&mut run, &record)))?;
    let Forecast { pass, filtered, reach_a_call, fail } = forecast;
    let failing: u64 = fail.values().map(|(_, count)| count).sum();
    if as_json {
        let causes =
            fail.iter().map(|((step, _), (message, count))| json!({"step": step, "message": message, "count": count}));
        return Ok(output::json_line(&json!({
            "letters": receipt.closed, "skipped": receipt.skipped, "pass": pass, "filtered": filtered,
            "reachACall": reach_a_call, "fail": failing, "causes": Vec::from_iter(causes),
        }))?);
    }
    output::line(format_args!("would replay {}", letters(receipt.closed)))?;
    let mut rows = vec![vec![format!("  {pass}"), "would now pass".to_owned()]];
    let others = [
        (filtered, "would be filtered out"),
        (reach_a_call, "would pass as far as a call"),
        (failing, "would fail again"),
    ];
    rows.extend(
        others
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, what)| vec![format!("  {count}"), (*what).to_owned()]),
    );
    rows.extend(
        fail.iter().map(|((step, _), (message, count))| vec![String::new(), format!("  {count} at {step}: {message}")]),
    );
    table::print(&rows)?;
    print_skipped(&receipt)
}

impl Forecast {
    fn follow(&mut self, run: &mut DryRun<'_>, record: &OwnedRecord) -> anyhow::Result<()> {
        run.send(record);
        loop {
            // The result of a window that it has closed is not its own fate.
            let mut happenings = run.step()?.into_iter().filter(|it| it.input.offset.is_some()).map(|it| it.what);
            match happenings.rfind(|what| !matches!(what, What::Compensation(_))) {
                Some(What::Unanswered(_)) => {
                    run.abandon();
                    self.reach_a_call += 1;
                }
                Some(What::Filtered) => self.filtered += 1,
                Some(What::Output(_) | What::Delivered) => self.pass += 1,
                Some(What::DeadLetter(failed)) => {
                    let message = failed.failure.message();
                    let cause = (failed.failure.step().to_owned(), cause_text(message));
                    self.fail.entry(cause).or_insert_with(|| (message.to_owned(), 0)).1 += 1;
                }
                _ => {
                    run.set_clock(run.next_timer_ms().unwrap_or(run.now_ms()));
                    continue;
                }
            }
            return Ok(());
        }
    }
}
