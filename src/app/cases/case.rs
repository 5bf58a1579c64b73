//! A case: its stages, its replies, and what it does in turn.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use super::{Expectation, Scripted, SentRecord, expectation, keys, literal, record, script};
use crate::base::record::Partition;
use crate::plan::read::yaml::Node;
use crate::plan::read::{Fields, YamlReader, listed};
use crate::plan::{Plan, Stage, file_stages};
use crate::topology::Environment;

/// 2026-01-01T00:00:00Z. It is fixed, so that a case does the same on every day.
const START_MS: i64 = 1_767_225_600_000;
const WAITS: RangeInclusive<Duration> = Duration::from_millis(1)..=Duration::from_secs(3650 * 24 * 3600);

pub struct Case {
    pub place: usize,
    pub name: String,
    /// The case runs the parts of the stage that it names, or else of all, in flow order.
    pub stages: Vec<Arc<Stage>>,
    pub env: Environment,
    pub start_ms: i64,
    pub replies: Vec<Scripted>,
    /// Each action comes with its place in the file.
    pub actions: Vec<(usize, CaseAction)>,
}

pub enum CaseAction {
    Send(Vec<SentRecord>),
    Wait(Duration),
    /// The records of this partition lie unread from now on.
    Pause(Partition),
    Resume(Partition),
    /// The list is empty if nothing at all may have happened.
    Expect(Vec<Expectation>),
}

pub fn read_all(
    reader: &mut YamlReader<'_>,
    root: &Node,
    env: &Environment,
    compile: &mut dyn FnMut(&Environment) -> anyhow::Result<Arc<Plan>>,
) -> anyhow::Result<Vec<Case>> {
    let file = reader.section(root, &keys::FILE).unwrap_or_default();
    let (env, mut cases, mut names) = (with_variables(reader, env, &file), Vec::new(), HashSet::new());
    for node in file.get("cases").map_or(&[][..], |node| reader.one_or_more(node)) {
        let Some(fields) = reader.section(node, &keys::CASE) else { continue };
        let env = with_variables(reader, &env, &fields);
        let stages = match compile(&env) {
            Ok(plan) => stages(reader, &plan, fields.get("stage")),
            // A misspelt `env` would otherwise show as a variable that is not set.
            Err(_) if !reader.mistakes.is_empty() => Vec::new(),
            Err(error) => return Err(error),
        };
        let name = fields.get("name").and_then(|node| match literal(reader, node)? {
            name if names.insert(name.clone()) => Some(name.trim().to_owned()),
            _ => reader.refuse(node, "another case has this name", "give each its own"),
        });
        cases.push(Case {
            place: node.span.start,
            name: name.unwrap_or_default(),
            start_ms: fields.get("start").and_then(|node| record::time(reader, node)).unwrap_or(START_MS),
            replies: fields.get("replies").map(|node| script::read_all(reader, node)).unwrap_or_default(),
            actions: fields.get("steps").map(|node| actions(reader, &stages, node)).unwrap_or_default(),
            stages,
            env,
        });
    }
    Ok(cases)
}

fn with_variables(reader: &mut YamlReader<'_>, env: &Environment, fields: &Fields<'_>) -> Environment {
    let mut env = Arc::clone(env);
    for (name, value) in fields.get("env").map_or(&[][..], |node| reader.mapping(node, "variable")) {
        Arc::make_mut(&mut env).insert(name.key().to_owned(), literal(reader, value).unwrap_or_default());
    }
    env
}

fn stages(reader: &mut YamlReader<'_>, plan: &Plan, node: Option<&Node>) -> Vec<Arc<Stage>> {
    let Some(node) = node else { return plan.stages.clone() };
    let named = Vec::from_iter(plan.stages.iter().filter(|stage| stage.name == node.key()).cloned());
    if named.is_empty() {
        let fix = format!("write one of {}", listed(file_stages(&plan.stages).map(|stage| stage.name.as_str())));
        reader.note(node, "the topology has no such stage", fix);
    }
    named
}

fn actions(reader: &mut YamlReader<'_>, stages: &[Arc<Stage>], node: &Node) -> Vec<(usize, CaseAction)> {
    let (noted, mut actions, mut paused) = (reader.mistakes.len(), Vec::new(), HashSet::new());
    for item in reader.one_or_more(node) {
        let Some(fields) = reader.section(item, &keys::ACTION) else { continue };
        if let [(first, _), (second, _), ..] = fields.0[..] {
            reader.note(item, format!("`{first}` and `{second}` are in one step"), "start each with its own `- `");
        } else if item.entry_count() == 0 {
            reader.note(item, "the step is empty", "write a `send`, a `wait` or an `expect`");
        }
        for (kind, body) in fields.0 {
            let action = match kind {
                "send" => CaseAction::Send(record::read_all(reader, stages, body)),
                "wait" => CaseAction::Wait(reader.duration(body, WAITS).unwrap_or_default()),
                "pause" | "resume" => match record::partition(reader, stages, body) {
                    Some(partition) if kind == "pause" => {
                        paused.insert(partition.clone());
                        CaseAction::Pause(partition)
                    }
                    Some(partition) if paused.remove(&partition) => CaseAction::Resume(partition),
                    Some(partition) => {
                        reader.note(body, format!("{partition} is not paused"), "name the one that `pause` has named");
                        continue;
                    }
                    None => continue,
                },
                _ => CaseAction::Expect(expectation::read_all(reader, body)),
            };
            actions.push((item.span.start, action));
        }
    }
    let mut after_sending = actions.iter().skip_while(|(_, action)| !matches!(action, CaseAction::Send(_)));
    if reader.mistakes.len() == noted && !after_sending.any(|(_, action)| matches!(action, CaseAction::Expect(_))) {
        reader.note(node, "this case checks nothing", "give it a `send`, and an `expect` after that");
    }
    actions
}
