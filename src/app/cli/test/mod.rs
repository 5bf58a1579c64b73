//! `onceflow test`: users' own cases, over the tasks that `run` uses.

mod diff;
mod fact;
mod files;
mod runner;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::json;
use tracing::subscriber::{NoSubscriber, with_default};

use super::file::{self, FileArgs};
use super::{Usage, output};
use crate::app::cases::{Case, CaseFile};
use crate::topology::{self, Environment, LatestSchemas, Mistakes, Reach};
use runner::CaseFailure;

#[derive(clap::Args)]
pub struct TestArgs {
    #[command(flatten)]
    file: FileArgs,
    /// Files of cases, or folders of them [default: <stem>.test.yaml and tests/*.yaml, beside the topology file]
    cases: Vec<PathBuf>,
    /// Run only the cases with this text in their name
    #[arg(long, value_name = "TEXT")]
    name: Option<String>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: TestArgs) -> anyhow::Result<()> {
    let files = read(&args).inspect_err(|error| {
        if let (true, Some(mistakes)) = (args.json, error.downcast_ref::<Mistakes>()) {
            _ = output::json_line(&json!({"ok": false, "mistakes": Vec::from_iter(mistakes.located()), "cases": []}));
        }
    })?;
    let all = files.iter().flat_map(|file| file.cases.iter().map(move |case| (file, case)));
    let chosen: Vec<_> = all.filter(|(_, case)| args.chooses(case)).collect();
    anyhow::ensure!(!chosen.is_empty(), Usage("no case has that `--name` or `--stage`".to_owned()));
    // The tasks' logs would speak of outages that are only scripted.
    let play = |(file, case)| (file, case, with_default(NoSubscriber::new(), || runner::run(case)).err());
    let results: Vec<_> = chosen.into_iter().map(play).collect();
    let printed = if args.json { print_json(&results) } else { print_text(&results) };
    // This is checked first, since a reader that has had enough must not turn a failure into a pass.
    let failed = results.iter().filter(|(.., failure)| failure.is_some()).count();
    anyhow::ensure!(failed == 0, "{failed} of {} cases failed", results.len());
    printed
}

impl TestArgs {
    fn chooses(&self, case: &Case) -> bool {
        let has_stage = |name: &String| case.stages.iter().all(|part| part.name == *name);
        self.file.stage.as_ref().is_none_or(has_stage)
            && self.name.as_ref().is_none_or(|part| case.name.to_lowercase().contains(&part.to_lowercase()))
    }
}

fn read(args: &TestArgs) -> anyhow::Result<Vec<CaseFile>> {
    let (path, env, mut plans) = (&args.file.file, file::environment(), BTreeMap::new());
    let text = file::read(path)?;
    // Expressions take in their variables when they are compiled.
    let mut compile = |env: &Environment| {
        if !plans.contains_key(env) {
            let plan = topology::compile(&text, path, Arc::clone(env), Reach::Offline, &LatestSchemas::new())?;
            plans.insert(Arc::clone(env), Arc::new(args.file.choose(plan)?.plan));
        }
        Ok(Arc::clone(&plans[env]))
    };
    let paths = files::find(path, &args.cases)?;
    paths.iter().map(|path| CaseFile::read(&file::read(path)?, path, &env, &mut compile)).collect()
}

type CaseResults<'f> = [(&'f CaseFile, &'f Case, Option<CaseFailure>)];

fn print_text(results: &CaseResults<'_>) -> anyhow::Result<()> {
    for (_, case, failure) in results {
        output::text_line(format!("{}  {}", if failure.is_some() { "FAIL" } else { "ok  " }, case.name))?;
    }
    let failures = Vec::from_iter(results.iter().filter_map(|(file, case, it)| Some((file, case, it.as_ref()?))));
    for (file, case, failure) in &failures {
        output::line("")?;
        output::text_line(format!("{}:{}: {}", file.path.display(), file.line(failure.place), case.name))?;
        failure.message.lines().try_for_each(|text| output::text_line(format!("  {text}")))?;
        failure.diff.iter().try_for_each(|text| output::text_line(format!("    {text}")))?;
    }
    output::line(format!("\n{} passed, {} failed", results.len() - failures.len(), failures.len()))
}

fn print_json(results: &CaseResults<'_>) -> anyhow::Result<()> {
    let cases = results.iter().map(|(file, case, failure)| {
        let failure = failure.as_ref().map(|CaseFailure { place, message, diff }| {
            json!({"line": file.line(*place), "message": message, "diff": diff.join("\n")})
        });
        let (path, line) = (file.path.display().to_string(), file.line(case.place));
        json!({"name": case.name, "file": path, "line": line, "ok": failure.is_none(), "failure": failure})
    });
    let ok = results.iter().all(|(.., failure)| failure.is_none());
    output::json_line(&json!({"ok": ok, "mistakes": [], "cases": Vec::from_iter(cases)}))
}
