//! `onceflow offsets show`.

use serde::Serialize;
use serde_json::json;

use crate::app::cli::file::FileArgs;
use crate::app::cli::output::{self, counted};
use crate::ops::status::{Basis, InputPosition, InputRole, Observer, Surveyor};
use crate::plan::{Stage, file_stages};

#[derive(clap::Args)]
pub struct ShowOffsetsArgs {
    #[command(flatten)]
    file: FileArgs,
    /// Print one JSON line for each stage
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ShownPosition<'p> {
    topic: &'p str,
    partition: i32,
    role: &'static str,
    offset: Option<i64>,
    /// Only a source or a repartition topic has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    basis: Option<Basis>,
    first: Option<i64>,
    end: Option<i64>,
    /// For those, this counts the records that are held or wait to be merged.
    waiting: u64,
}

pub fn run(args: ShowOffsetsArgs) -> anyhow::Result<()> {
    let loaded = args.file.load()?;
    let observer = Observer::new(&loaded.plan, &loaded.connect()?);
    for (at, stage) in file_stages(&loaded.chosen).enumerate() {
        let (mut inputs, mut problems) = (Vec::new(), Vec::new());
        for mut part in Surveyor::of_parts(&observer, stage) {
            let survey = part.survey()?;
            problems.extend(survey.problems(&part.stage));
            inputs.extend(survey.inputs);
        }
        if args.json {
            let positions = Vec::from_iter(inputs.iter().flat_map(positions));
            let line = json!({"stage": stage.name, "group": stage.group, "problems": problems, "positions": positions});
            output::json_line(&line)?;
            continue;
        }
        if at > 0 {
            output::line("")?;
        }
        print(stage, &inputs, &problems)?;
    }
    Ok(())
}

fn positions(place: &InputPosition) -> impl Iterator<Item = ShownPosition<'_>> {
    let source = ShownPosition {
        topic: &place.partition.topic,
        partition: place.partition.number,
        role: if place.is_repartition { "repartition" } else { "source" },
        offset: place.next.map(|next| next.0),
        basis: Some(place.basis),
        first: Some(place.extent.first.0),
        end: Some(place.extent.end.0),
        waiting: place.metadata.held_records + place.merging_records(),
    };
    let followed = place.followed.iter().map(|followed| ShownPosition {
        topic: &followed.partition.topic,
        partition: followed.partition.number,
        role: if followed.role == InputRole::Replay { "replay" } else { "retry" },
        offset: Some(followed.next.0),
        basis: None,
        first: followed.extent.map(|extent| extent.first.0),
        end: followed.extent.map(|extent| extent.end.0),
        waiting: followed.waiting,
    });
    [source].into_iter().chain(followed)
}

/// Also says where the offset comes from, unless it is committed.
pub fn offset_cell(offset: Option<i64>, basis: Basis) -> String {
    match (offset, basis) {
        (Some(offset), Basis::Start) => format!("{offset} (start)"),
        (Some(offset), _) => offset.to_string(),
        (None, Basis::Expired) => "expired".to_owned(),
        (None, _) => "none".to_owned(),
    }
}

fn print(stage: &Stage, inputs: &[InputPosition], problems: &[String]) -> anyhow::Result<()> {
    output::text_line(format!("stage `{}`, group `{}`", stage.name, stage.group))?;
    let bound = |offset: Option<i64>| offset.map_or_else(|| "deleted".to_owned(), |offset| offset.to_string());
    let rows = inputs.iter().flat_map(positions).map(|it| {
        let name = format!("{}/{}", it.topic, it.partition);
        let offset = offset_cell(it.offset, it.basis.unwrap_or(Basis::Committed));
        [name, it.role.to_owned(), offset, bound(it.first), bound(it.end), it.waiting.to_string()]
    });
    output::table(Some(["PARTITION", "ROLE", "OFFSET", "FIRST", "END", "WAITING"]), rows)?;
    let sum = |count: fn(&InputPosition) -> u64, noun| counted(inputs.iter().map(count).sum(), noun);
    output::line(format!(
        "waiting: {}, {} and {} under {}",
        sum(InputPosition::waiting_retries, "retry"),
        sum(InputPosition::waiting_replays, "replay"),
        sum(|place| place.metadata.held_records, "held record"),
        sum(|place| place.metadata.held_keys, "key"),
    ))?;
    problems.iter().try_for_each(|problem| output::text_line(format!("! {problem}")))
}
