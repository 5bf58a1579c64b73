//! `from.outbox`.

use std::time::Duration;

use super::keys;
use crate::plan::read::{Fields, Node, NodeContent, YamlReader, every};
use crate::plan::{AfterRelay, Outbox, Output, SqlName, StageStep, is_identifier};
use crate::steps::postgres;

const DAY: Duration = Duration::from_secs(24 * 3600);
const NEXT_STAGE: &str = "write the rows to a topic, and do this in a stage that reads it";

/// `routes` says that the stage has no `to`.
pub fn read(reader: &mut YamlReader<'_>, node: &Node, routes: bool, receipts: Output) -> Option<Outbox> {
    let fields = if node.is_blank() { Fields::default() } else { reader.section_or("table", node, &keys::OUTBOX)? };
    let database = postgres::chosen_database(reader, node, &fields);
    let columns = reader.optional_section(fields.get("columns"), &keys::COLUMNS);
    let mut name = |fields: &Fields<'_>, key, usual: &str| {
        fields.get(key).and_then(|node| postgres::sql_name(reader, node)).unwrap_or_else(|| SqlName::new(usual))
    };
    let table = name(&fields, "table", "outbox");
    let [id, route, key, payload] =
        [("id", "id"), ("route", "aggregatetype"), ("key", "aggregateid"), ("payload", "payload")]
            .map(|(key, usual)| name(&columns, key, usual));
    let headers = match columns.get("headers") {
        None => Some(vec![SqlName::new("type")]),
        Some(Node { kind: NodeContent::List(items), .. }) => {
            every(items.iter().map(|item| postgres::sql_name(reader, item)))
        }
        Some(one) => postgres::sql_name(reader, one).map(|name| vec![name]),
    };
    let prefix = fields.get("topic_prefix").and_then(|node| {
        if !routes {
            reader.note(node, "the stage has `to`, so no row names its topic", "remove one of them");
        }
        let fix = "use letters, digits, `.`, `-` and `_`";
        reader
            .parsed(node, "the start of a topic's name", fix, |text| is_identifier(text, 200).then(|| text.to_owned()))
    });
    let after = fields.get("after").and_then(|node| reader.choice(node, &keys::AFTER_RELAY));
    let keep = fields.get("keep").and_then(|node| reader.duration(node, Duration::ZERO..=36_500 * DAY));
    let database = database?;
    reader.claim_in_database(
        node,
        format!("{}/{table}", database.name),
        "another stage relays this table, and each row goes only once",
    );
    Some(Outbox {
        headers: headers?,
        after: after.unwrap_or(AfterRelay::Delete),
        keep,
        topic_prefix: routes.then(|| prefix.unwrap_or_else(|| "outbox.event.".to_owned())),
        database,
        table,
        id,
        route,
        key,
        payload,
        receipts,
    })
}

/// Notes all that a stage with an outbox may not have.
pub fn check(
    reader: &mut YamlReader<'_>,
    [stage, from, on_error]: [&Fields<'_>; 3],
    steps: &[StageStep],
    holds_dead_letters: bool,
) {
    for key in ["topic", "topics", "start", "claim_check"] {
        if let Some(node) = from.get(key) {
            reader.note(node, format!("`{key}` does not go with `outbox`"), "remove it");
        }
    }
    for step in steps.iter().filter(|step| step.needs().calls_out() || step.needs().has_state()) {
        let message = format!("{} keeps state or calls out, which a stage with an outbox cannot", step.label);
        reader.note(stage.get("steps").expect("it has steps"), message, NEXT_STAGE);
    }
    if let Some(node) = on_error.get("retry").or(on_error.get("dead_letter").filter(|_| holds_dead_letters)) {
        reader.note(node, "a stage with an outbox neither retries nor holds keys", NEXT_STAGE);
    }
}
