//! `dlt replay --from`: the whole file is checked before anything is replayed.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::path::Path;

use anyhow::{Context, bail, ensure};
use serde::de::IgnoredAny;

use super::{DltStage, watched};
use crate::app::cases::Data;
use crate::app::cli::input;
use crate::format::registry::Purpose;
use crate::ops::dead_letters::{Amendment, CloseRequest, DeadLetterFilter, DeadLetterId};
use crate::ops::inspect::{RecordLine, Translator};

/// Limits the request to the file's dead letters, and gives it those that differ from what failed.
pub fn read(path: &Path, dlt: &DltStage, request: &mut CloseRequest) -> anyhow::Result<()> {
    let at = |line: usize| format!("nothing was replayed: {}, line {line}", path.display());
    let mut lines = BTreeMap::new();
    for (number, document) in input::json_documents(path)? {
        let (id, line) = document.and_then(|bytes| parse(&bytes)).with_context(|| at(number))?;
        if let Some((first, _)) = lines.insert(id.clone(), (number, line)) {
            bail!("{}: the dead letter {id} is on line {first} too", at(number));
        }
    }
    ensure!(!lines.is_empty(), "{} holds no dead letters", path.display());
    request.filter.ids = lines.keys().cloned().collect();
    let named = DeadLetterFilter { ids: request.filter.ids.clone(), all: true, ..DeadLetterFilter::default() };
    let mut translator = Translator::new(&dlt.loaded.plan, Purpose::Write);
    watched(|watch| {
        dlt.topics.each_detail(&named, watch, |id, detail| {
            let (number, line) = lines.remove(&id).expect("it was asked for");
            let is_whole = detail.0.letter.as_ref().is_some_and(|letter| letter.get("problem").is_none());
            let [key, value, headers] = line.likeness(&detail.0, Data::parse);
            let keeps = [key, value && is_whole];
            // An untouched record keeps its idempotency keys.
            if keeps != [true; 2] || !headers {
                let record = line.without(keeps).into_record(&detail.1, &mut translator).with_context(|| at(number))?;
                request.corrections.insert(id, Amendment { record, keeps });
            }
            Ok(ControlFlow::Continue(()))
        })
    })?;
    match lines.into_iter().min_by_key(|(_, (number, _))| *number) {
        Some((id, (number, _))) => bail!("{}: stage `{}` has no dead letter {id}", at(number), dlt.stage.name),
        None => Ok(()),
    }
}

fn parse(document: &[u8]) -> anyhow::Result<(DeadLetterId, RecordLine)> {
    let mut line: RecordLine =
        serde_json::from_slice(document).context("this is not a dead letter as `dlt export` prints it")?;
    let fields: BTreeMap<String, IgnoredAny> = serde_json::from_slice(document)?;
    ensure!(fields.contains_key("key"), "it has no `key`; write `null` for none");
    let letter = line.letter.take().unwrap_or_default();
    let id = letter["id"].as_str().context("it has no `letter.id`")?.parse().context("`letter.id`")?;
    let is_whole = letter.get("problem").is_none();
    ensure!(is_whole, "it was exported without its value; fill that in, and remove `letter.problem`");
    Ok((id, line))
}
