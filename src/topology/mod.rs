//! Reads a topology file into a [`Plan`], or into a list of all of its mistakes.

mod admin;
mod clocks;
mod connection;
mod database_url;
mod databases;
mod fingerprint;
mod graph;
mod handover;
pub mod keys;
mod on_error;
mod outbox;
mod parts;
mod private_topics;
mod registry;
mod retry;
mod schema;
mod sides;
mod stage;
mod steps;
mod stores;
mod tables;
#[cfg(test)]
pub mod tests;
mod topics;

use std::path::Path;
use std::sync::Arc;

use sha2::{Digest, Sha256};

pub use schema::json_schema;

use crate::kafka::Connection;
use crate::plan::Plan;
pub use crate::plan::read::{Environment, LatestSchemas, MAX_FILE_BYTES, Mistakes, Reach};
use crate::plan::read::{Node, YamlReader, yaml};

/// Each is checked against all the others.
const MAX_STAGES: usize = 500;

/// `path` names the file in messages, and anchors the paths inside it.
pub fn compile(
    text: &str,
    path: &Path,
    env: Environment,
    reach: Reach,
    latest: &LatestSchemas,
) -> Result<Plan, Mistakes> {
    let text = yaml::with_line_feeds(text);
    let mut reader = YamlReader::new(&text, path.parent().unwrap_or(Path::new("")), env, reach, latest);
    let root = yaml::parse(&text, 0..text.len(), "a topology needs a `name` and `stages`", &mut reader.mistakes);
    let plan = root.and_then(|root| read_plan(&mut reader, &root));
    match plan {
        Some(plan) if reader.mistakes.is_empty() => Ok(plan),
        _ => Err(Mistakes::new(path, &text, reader.mistakes)),
    }
}

fn read_plan(reader: &mut YamlReader<'_>, root: &Node) -> Option<Plan> {
    let reach = reader.reach;
    let file = reader.section(root, &keys::FILE)?;
    let name = file.get("name").and_then(|node| reader.name(node)).unwrap_or_default();
    let kafka = match reach {
        Reach::Cluster => connection::read(reader, file.get("kafka")),
        Reach::Offline => Connection::default(),
    };
    let noted = reader.mistakes.len();
    let mut registry = file.get("schema_registry").and_then(|node| registry::read(reader, node));
    if reach == Reach::Offline && reader.mistakes.len() > noted {
        reader.mistakes.truncate(noted);
        registry = None;
    }
    reader.lacks_registry = reach == Reach::Cluster && file.get("schema_registry").is_none();
    let admin = admin::read(reader, file.get("admin"));
    reader.databases = reader.declared(file.get("databases"), "database", databases::read);
    reader.stores = reader.declared(file.get("stores"), "store", stores::read);
    reader.tables = reader.declared(file.get("tables"), "table", tables::read);
    let version = hex::encode(&Sha256::digest(reader.text.trim_end())[..6]);
    let listed = file.get("stages").map_or(&[][..], |node| reader.filled_mapping(node, "stage"));
    if let Some((extra, _)) = listed.get(MAX_STAGES) {
        return reader.refuse(extra, format!("a topology has at most {MAX_STAGES} stages"), "split the file in two");
    }
    let before = reader.mistakes.len();
    let mut stages = Vec::new();
    for (key, body) in listed {
        stages.extend(stage::read(reader, &name, &version, key, body).into_iter().flatten().map(|part| (key, part)));
    }
    let complete = reader.mistakes.len() == before;
    if complete {
        stores::check(reader, &stages);
    }
    let mut stages = graph::in_flow_order(reader, stages);
    on_error::follow_dead_letters(&mut stages);
    if reader.mistakes.len() == before {
        clocks::add(&mut stages);
    }
    private_topics::check(reader, &stages);
    let (topic_defaults, topics) = topics::read(reader, file.get("topics"), complete.then_some(&stages));
    let stages = stages.into_iter().map(Arc::new).collect();
    Some(Plan {
        name,
        kafka,
        registry,
        admin,
        topic_defaults,
        topics,
        stages,
        warnings: std::mem::take(&mut reader.warnings),
    })
}
