//! `onceflow offsets reset`.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use super::show::offset_cell;
use crate::app::cli::file::FileArgs;
use crate::app::cli::output::{self, counted};
use crate::app::cli::{Usage, confirm, moment};
use crate::base::record::NextOffset;
use crate::kafka::Bound;
use crate::ops::offsets::{ResetRequest, ResetTarget, StageReset};
use crate::ops::status::{Observer, Surveyor};
use crate::plan::{Plan, Stage};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
pub struct ResetArgs {
    #[command(flatten)]
    file: FileArgs,
    /// earliest, latest, a time such as 2026-03-01T09:00:00Z, or how long ago, such as 2h
    #[arg(long, group = "change", value_name = "WHERE", value_parser = bound)]
    to: Option<Bound>,
    /// The offset at which one partition goes on
    #[arg(long, group = "change", requires = "partition", conflicts_with = "to", value_parser = clap::value_parser!(i64).range(0..))]
    offset: Option<i64>,
    /// Go on without the retry topics, changelogs and repartitioned records that were deleted
    #[arg(long, group = "change")]
    accept_loss: bool,
    /// Run what is left in retry and repartition topics whose positions have expired, though some of it may have settled
    #[arg(long, group = "change")]
    accept_repeats: bool,
    /// Only this source
    #[arg(long)]
    topic: Option<String>,
    /// Only this partition
    #[arg(long)]
    partition: Option<i32>,
    /// Show the plan, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
}

fn bound(text: &str) -> Result<Bound, String> {
    match text.trim().to_ascii_lowercase().as_str() {
        "earliest" => Ok(Bound::Start),
        "latest" => Ok(Bound::End),
        // Kafka takes a negative time for `earliest` or `latest`.
        _ => moment::parse(text)
            .map(|time| Bound::Time(time.max(0)))
            .map_err(|cause| format!("it is not `earliest` or `latest`; {cause}")),
    }
}

pub fn run(args: ResetArgs) -> anyhow::Result<()> {
    let loaded = args.file.load()?;
    let (plan, stage) = (&loaded.plan, loaded.one_stage()?);
    let request = args.request(plan, stage)?;
    let cluster = loaded.connect()?;
    let reset = StageReset::plan(Surveyor::of_parts(&Observer::new(plan, &cluster), stage), &request)?;
    let moves = reset.each().count() as u64;
    if moves == 0 {
        return output::line("nothing was lost, so there is nothing to accept");
    }
    print_moves(&reset)?;
    reset.check()?;
    notes(&reset, plan, stage, args.accept_loss)?.iter().try_for_each(output::text_line)?;
    if args.dry_run {
        return output::line("dry run: nothing was changed");
    }
    confirm::ask(&format!("Reset these offsets of stage `{}`?", stage.name), args.yes)?;
    reset.apply()?;
    output::line(format!("reset {}", counted(moves, "offset")))
}

impl ResetArgs {
    fn request(&self, plan: &Plan, stage: &Stage) -> Result<ResetRequest, Usage> {
        let sources = plan.parts_of(stage).filter(|part| part.reads_sources()).flat_map(|part| &part.source.topics);
        let sources = Vec::from_iter(sources.map(|source| source.name.as_str()));
        let is_clear = match &self.topic {
            Some(topic) => sources.contains(&topic.as_str()),
            None => sources.len() == 1 || self.partition.is_none(),
        };
        if !is_clear {
            return Err(Usage(format!("choose a source with `--topic`; the stage reads {}", sources.join(", "))));
        }
        let target =
            self.to.map(ResetTarget::Bound).or(self.offset.map(|offset| ResetTarget::Offset(NextOffset(offset))));
        Ok(ResetRequest {
            target: target.unwrap_or(ResetTarget::Same),
            topic: self.topic.clone(),
            partition: self.partition,
            accept_loss: self.accept_loss,
            accept_repeats: self.accept_repeats,
        })
    }
}

fn print_moves(reset: &StageReset) -> anyhow::Result<()> {
    let rows = reset.each().map(|(place, it)| {
        let change = match place.next.map(|from| (it.to.cmp(&from), it.to.0.abs_diff(from.0))) {
            Some((Ordering::Less, offsets)) => format!("back by {offsets}"),
            Some((Ordering::Greater, offsets)) => format!("skips {offsets}"),
            Some((Ordering::Equal, _)) => "none".to_owned(),
            None => "unknown".to_owned(),
        };
        let from = offset_cell(place.next.map(|next| next.0), place.basis);
        [place.partition.to_string(), from, it.to.0.to_string(), change, it.waiting.to_string()]
    });
    output::table(Some(["PARTITION", "FROM", "TO", "CHANGE", "WAITING"]), rows)
}

/// Says what follows from the plan, for whoever is about to agree to it.
fn notes(reset: &StageReset, plan: &Plan, stage: &Stage, accept_loss: bool) -> anyhow::Result<Vec<String>> {
    let verdict = if accept_loss { "Given up" } else { "The stage will not run without `--accept-loss`" };
    let losses = reset.each().flat_map(|(place, _)| place.losses());
    let mut notes = Vec::from_iter(losses.map(|loss| format!("{verdict}: {loss}.")));
    let mut note = |applies: bool, text: &str| notes.extend(applies.then(|| text.to_owned()));
    match reset.each().map(|(_, it)| it.waiting).sum() {
        0 => {}
        1 => note(true, "1 record still waits in retries, replays or holds, and is kept."),
        count => note(true, &format!("{count} records still wait in retries, replays or holds, and are kept.")),
    }
    let unread = reset.unread_in_repartition_topics();
    note(
        unread > 0,
        &format!("The stage still processes {} in its repartition topics.", counted(unread, "unread record")),
    );
    let has_expired = reset.each().flat_map(|(place, _)| place.expired_tiers()).any(|tier| tier.waiting > 0);
    note(
        has_expired,
        "Their positions have expired, so any that had settled but were not yet deleted will be repeated.",
    );
    let skips = reset.each().any(|(place, it)| place.next.is_some() && place.readable() < it.to);
    note(skips, "Skipped records are never processed.");
    let joins = plan.parts_of(stage).any(|part| part.joins());
    note(skips && joins, "Records that they would have matched may end with no partner.");
    if reset.each().any(|(place, it)| it.may_reread(place)) {
        note(true, "Records that are read again are delivered again.");
        note(joins, "Any that the `join` has taken before are late, or are matched a second time.");
        let needs = || plan.parts_of(stage).flat_map(|part| part.needs());
        note(needs().any(|needs| needs.calls_out()), "Their calls are made again, with the same idempotency keys.");
        let warnings = BTreeSet::from_iter(needs().filter_map(|needs| needs.reread_warning));
        warnings.iter().for_each(|warning| note(true, warning));
        let open = reset.reread_dead_letters()?;
        note(open > 0, &format!("It discards {} of those records.", counted(open, "open dead letter")));
    }
    Ok(notes)
}
